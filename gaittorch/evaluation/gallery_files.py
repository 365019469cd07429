"""A gallery's folder: what it holds, and changing it safely."""

import tempfile
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import torch
from filelock import FileLock
from torch import Tensor

from gaittorch.data import Preparation, Walk
from gaittorch.data.filenames import is_clutter
from gaittorch.evaluation.calibration import LEAST_PEOPLE
from gaittorch.methods.saved import read_tensors, write_tensors
from gaittorch.runtime.errors import DataError, InputError
from gaittorch.runtime.temporary import remove_abandoned

PEOPLE, MODEL, _LOCK = "people.safetensors", "model.safetensors", ".lock"


@dataclass(frozen=True)
class Contents:
    """Everything in a gallery but its model.

    Attributes:
        entries: For each template, the person's name, and the walk's digest and kind of source.
        known: Names that the model was trained on, and which so cannot stand for strangers.
        templates: Embeddings if there is a model. Otherwise features, on which the method is
            fitted when the gallery is used, so that nothing of a removed person stays learned.
        strangers: See :func:`stranger_scores`.
    """

    name: str
    settings: dict[str, Any]
    preparation: Preparation
    has_model: bool
    entries: list[list[str]]
    known: list[str]
    templates: Tensor
    strangers: Tensor

    @staticmethod
    def empty(name: str, settings: dict[str, Any], how: Preparation, has_model: bool) -> "Contents":
        return Contents(name, settings, how, has_model, [], [], torch.empty(0), torch.empty(0))

    @staticmethod
    def read(folder: Path) -> "Contents":
        with read_tensors(folder / PEOPLE, "gallery") as (tensors, facts):
            facts.update(tensors, preparation=Preparation(**facts["preparation"]))
            return Contents(**facts)

    def write(self, folder: Path) -> None:
        facts: dict[str, Any] = vars(self) | {"preparation": asdict(self.preparation)}
        tensors = {name: facts.pop(name) for name in ("templates", "strangers")}
        write_tensors(folder / PEOPLE, "gallery", tensors, facts)

    @property
    def names(self) -> list[str]:
        return [entry[0] for entry in self.entries]

    def uncalibrated(self) -> set[str]:
        """People with walks from a kind of source that too few others share.

        Every stranger from that camera resembles them, and no calibration walk has shown how much.
        """
        people = defaultdict(set)
        for name, _, kind in self.entries:
            people[kind].add(name)
        return {name for names in people.values() if len(names) < LEAST_PEOPLE for name in names}

    def new_rows(self, walks: list[Walk]) -> list[int]:
        """Which of ``walks`` are not enrolled yet. One walk cannot belong to two people."""
        owners = {digest: name for name, digest, _ in self.entries}
        rows = []
        for row, walk in enumerate(walks):
            if walk.digest not in owners:
                owners[walk.digest] = walk.subject
                rows.append(row)
            elif (owner := owners[walk.digest]) != walk.subject:
                raise DataError(f"{walk.id} is already enrolled as {owner}, not {walk.subject}.")
        return rows

    def plus(
        self, walks: list[Walk], kinds: list[str], templates: Tensor, known: list[str]
    ) -> "Contents":
        return replace(
            self,
            entries=self.entries
            + [[w.subject, w.digest, k] for w, k in zip(walks, kinds, strict=True)],
            known=sorted({*self.known, *known}),
            templates=torch.cat([self.templates, templates]) if self.entries else templates,
        )

    def without(self, names: set[str]) -> "Contents":
        rows = [row for row, name in enumerate(self.names) if name not in names]
        return replace(
            self,
            entries=[self.entries[row] for row in rows],
            known=sorted(set(self.known) - names),
            templates=self.templates[rows],
        )


@contextmanager
def locked(folder: Path, *, create: bool) -> Iterator[None]:
    """Wait until no other process is changing the gallery."""
    if not (folder / PEOPLE).exists():
        if not create:
            raise DataError(f"there is no gallery at {folder}.")
        names = {file.name for file in folder.glob("*")}
        ours = {MODEL, PEOPLE} if _LOCK in names else set()
        if folder.is_file() or not all(map(is_clutter, names - ours)):
            raise InputError(f"{folder} exists and is not a gallery. Choose a new folder.")
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    with FileLock(folder / _LOCK):
        # What a killed writer left may hold anyone. Version 1 did not mark its files with locks.
        remove_abandoned(Path(tempfile.gettempdir()))
        remove_abandoned(folder)
        for file in (*folder.glob(".*.partial"), *folder.glob(".tmp??????")):
            file.unlink()
        yield
