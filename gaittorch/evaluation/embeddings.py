"""Another tool's embeddings, read as the features of a data set's walks."""

import zipfile
from dataclasses import dataclass
from functools import reduce
from pathlib import Path
from typing import Any, Literal

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from gaittorch.data import Skip, Store
from gaittorch.data.names import is_number
from gaittorch.data.records import Record, standard_record
from gaittorch.features import Features
from gaittorch.methods import ClassifierMethod
from gaittorch.methods.table import FeatureTable
from gaittorch.models import NearestNeighbour
from gaittorch.runtime.errors import DataError
from gaittorch.runtime.threads import tiled

_LABELS = ("subject", "condition", "take", "view", "part")


@dataclass
class Embeddings(ClassifierMethod):
    """Matches features of shape (N, channels, parts) to the nearest gallery walk.

    The distance of two walks is the mean of their parts' distances, as part-based networks are
    trained and scored.
    """

    metric: Literal["euclidean", "cosine"] = "euclidean"

    def enroll(self, features: Tensor, people: Tensor) -> None:
        walks = torch.arange(len(people), device=people.device)
        self._parts = [
            NearestNeighbour(metric=self.metric).fit(part, walks) for part in _parts_of(features)
        ]
        self._people, self._person_count = people, int(people.max()) + 1

    def score(self, features: Tensor) -> Tensor:
        def score_tile(tile: slice) -> Tensor:
            pairs = zip(self._parts, _parts_of(features[tile]), strict=True)
            nearness = reduce(Tensor.add_, (model.class_scores(part) for model, part in pairs))
            nearness /= len(self._parts)
            scores = features.new_full((len(nearness), self._person_count), -torch.inf)
            return scores.scatter_reduce_(1, self._people.expand_as(nearness), nearness, "amax")

        return tiled(score_tile, len(features), 16 * len(self._people), features.device, least=1024)


def _parts_of(features: Tensor) -> Tensor:
    return features.permute(2, 0, 1).contiguous()


def read_embeddings(file: Path, store: Store) -> Features:
    """Match the rows of a ``.npz`` file to the walks, by their labels. See docs/formats.md."""
    try:
        with np.load(file) as archive:
            arrays = {name: archive[name] for name in archive}
    except (ValueError, TypeError, EOFError, zipfile.BadZipFile) as error:
        raise DataError(f"{file} is not a NumPy .npz of numbers and text ({error}).") from error
    values = arrays.get("features", arrays.get("embeddings"))
    if values is None or "subject" not in arrays:
        raise DataError(
            f"{file} needs the arrays features and subject, but has {', '.join(arrays)}."
        )
    if values.ndim < 2 or not values.size or values.dtype.kind not in "fiu":
        raise DataError(f"the features in {file} must be numbers, with a row for each sequence.")
    columns = [arrays.get(name, np.full(len(values), "")) for name in _LABELS]
    if any(column.shape != (len(values),) for column in columns):
        raise DataError(f"each label in {file} needs one entry for each of its {len(values)} rows.")

    rows: dict[tuple[object, ...], int] = {}
    texts = [_texts(column, file) for column in columns]
    for row, (*labels, part) in enumerate(zip(*texts, strict=True)):
        record = standard_record("", *labels)
        if rows.setdefault(_key(record, part), row) != row:
            raise DataError(f"{file} has two rows for {record.name}. Give it every label.")
    parts = values.shape[2] if values.ndim == 3 else 1
    table = torch.from_numpy(values.reshape(len(values), -1, parts).astype(np.float32))
    finite = table.isfinite().flatten(1).all(1).tolist()
    walks, found, skips = [], [], []
    for walk in store.walks:
        place = rows.get(_key(walk, str(walk.part)))
        if place is not None and finite[place]:
            walks.append(walk)
            found.append(place)
        else:
            skips.append(Skip("missing embedding", walk.id, "it has no finite row in the file"))
    if not walks:
        raise DataError(
            f"no row of {file} matches a walk: it has {record.name}, and the data {walk.name}."
        )
    return Features(FeatureTable.of(table)[found], walks, skips, store.synthetic)


def _texts(labels: NDArray[Any], file: Path) -> list[str]:
    if labels.dtype.kind == "f":  # As pandas leaves a column of whole numbers that has gaps.
        return ["" if np.isnan(label) else f"{label:.15g}" for label in labels.tolist()]
    try:
        return (np.char.decode(labels) if labels.dtype.kind == "S" else labels.astype(str)).tolist()
    except UnicodeDecodeError as error:
        raise DataError(f"the labels in {file} are not UTF-8 text. Save them as str.") from error


def _key(record: Record, part: str) -> tuple[object, ...]:
    subject = int(record.subject) if is_number(record.subject) else record.subject
    return subject, record.walk, record.view, part or "0"
