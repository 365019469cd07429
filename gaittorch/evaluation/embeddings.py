"""Another tool's embeddings, read as the features of a data set's walks."""

import zipfile
from pathlib import Path

import numpy as np
import torch

from gaittorch.data import Skip, Store
from gaittorch.data.records import Record, is_number
from gaittorch.data.tables import Table
from gaittorch.methods import Features
from gaittorch.runtime.errors import DataError

_LABELS = ("subject", "condition", "take", "view", "part")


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
    for row, (*labels, part) in enumerate(
        zip(*(c.astype(str).tolist() for c in columns), strict=True)
    ):
        record = Record.labelled("", *labels)
        if rows.setdefault(_key(record, part), row) != row:
            raise DataError(f"{file} has two rows for {record.name}. Give it every label.")
    table = torch.from_numpy(values.reshape(len(values), -1).astype(np.float32))
    finite = table.isfinite().all(1).tolist()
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
    return Features(Table.of(table)[found], walks, skips, store.synthetic)


def _key(record: Record, part: str) -> tuple[object, ...]:
    subject = int(record.subject) if is_number(record.subject) else record.subject
    return subject, record.walk, record.view, part or "0"
