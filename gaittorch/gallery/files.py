"""A gallery's folder: what it holds, and changing it safely."""

import tempfile
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field, fields, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F
from filelock import FileLock
from torch import Tensor

from gaittorch.data import Preparation, Walk
from gaittorch.data.names import usual_spellings
from gaittorch.data.readers.filenames import is_clutter
from gaittorch.gallery.appearance import APPEARANCE_SIZE
from gaittorch.gallery.calibration import MIN_PEOPLE
from gaittorch.runtime.errors import DataError, InputError
from gaittorch.runtime.temporary import remove_abandoned
from gaittorch.runtime.tensor_files import read_tensors, write_tensors
from gaittorch.training.behaviour import Behaviour
from gaittorch.training.model import Model, settings_in

PEOPLE, MODEL, _LOCK = "people.safetensors", "model.safetensors", ".lock"
# Without a model, a calibration lasts until the people or the walks have grown by more than one in
# this many. A gallery of under MIN_PEOPLE thus never gains a person without a new one.
_GROWTH = MIN_PEOPLE
_LEARNED = "learned."
_ANOTHER_MODEL = (
    f"the gallery's {MODEL} is not the model that its people were enrolled with. Put that one "
    "back, or enrol everyone in a new gallery."
)


@dataclass(frozen=True)
class GalleryContents:
    """Everything in a gallery but its model.

    Attributes:
        model_fingerprint: Of the model that made the templates. Version 1 did not record it.
        entries: For each template, the person's name, and the walk's digest and kind of source.
        known: Names that the model was trained on, and which so cannot stand for strangers.
        templates: Embeddings if there is a model. Otherwise features, from which the method can be
            fitted again, so that nothing of a removed person stays learned.
        appearances: See :func:`appearances`. NaN for a walk that version 1 enrolled.
        impostors: See :func:`impostor_scores`. ``None`` until these contents are calibrated.
        calibrated_on: How many of the first entries there were at that time.
        learned: What a method that is fitted in parts learned from those entries, without a model.
        embeddings: What it then makes of the templates. Those just added have none yet.
        behaviour: Of the method, if there is no model to keep it.
    """

    name: str
    settings: dict[str, Any]
    preparation: Preparation
    has_model: bool
    model_fingerprint: str = ""
    entries: list[list[str]] = field(default_factory=list)
    known: list[str] = field(default_factory=list)
    templates: Tensor = field(default_factory=lambda: torch.empty(0))
    appearances: Tensor = field(default_factory=lambda: torch.empty(0, APPEARANCE_SIZE))
    impostors: Tensor | None = None
    calibrated_on: int = 0
    learned: dict[str, Tensor] = field(default_factory=dict)
    embeddings: Tensor = field(default_factory=lambda: torch.empty(0))
    behaviour: Behaviour = None

    @staticmethod
    def read(folder: Path) -> "GalleryContents":
        with read_tensors(folder / PEOPLE, "gallery") as (tensors, metadata):
            preparation = Preparation(**metadata["preparation"])
            metadata["impostors"] = tensors.pop("strangers", None)
            names = [name for name in tensors if name.startswith(_LEARNED)]
            metadata["learned"] = {name.removeprefix(_LEARNED): tensors.pop(name) for name in names}
            metadata.update(tensors, preparation=preparation, settings=settings_in(metadata))
            metadata.setdefault("calibrated_on", len(metadata["entries"]))
            contents = GalleryContents(**metadata)
            return contents if "appearances" in tensors else contents._from_version_1()

    def _from_version_1(self) -> "GalleryContents":
        """It took each spelling of a name for a person, and calibrated on scores since changed."""
        names = usual_spellings([*self.names, *self.known])
        return replace(
            self,
            entries=[[name, *entry[1:]] for name, entry in zip(names, self.entries, strict=False)],
            known=sorted(set(names[len(self.entries) :])),
            appearances=torch.full((len(self.entries), APPEARANCE_SIZE), torch.nan),
        ).uncalibrated()

    def write(self, folder: Path) -> None:
        metadata = {item.name: getattr(self, item.name) for item in fields(self)}
        tensors = {name: metadata.pop(name) for name in ("templates", "appearances", "embeddings")}
        tensors |= {_LEARNED + name: tensor for name, tensor in metadata.pop("learned").items()}
        if (impostors := metadata.pop("impostors")) is not None:
            tensors["strangers"] = impostors
        metadata["preparation"] = asdict(self.preparation)
        write_tensors(folder / PEOPLE, "gallery", tensors, metadata)

    @property
    def names(self) -> list[str]:
        return [entry[0] for entry in self.entries]

    @property
    def newcomers(self) -> set[str]:
        """The people who came after the fit that is kept."""
        names = self.names if self.learned else []
        return set(names).difference(names[: self.calibrated_on])

    @cached_property
    def lacks_appearances(self) -> int:
        """How many walks have none."""
        return int(self.appearances[:, 0].isnan().sum())

    def bound_to(self, model: Model) -> "GalleryContents":
        """These contents, tied to ``model``. Raises unless it may have made the templates."""
        if self.model_fingerprint == model.fingerprint:
            return self
        if self.model_fingerprint or (self.name, self.settings) != (model.name, model.settings):
            raise DataError(_ANOTHER_MODEL)
        known = sorted({*self.known, *model.knows(self._walks())})
        return replace(self, model_fingerprint=model.fingerprint, known=known)

    def check_fit(self, templates: Tensor) -> None:
        """Raise unless ``templates`` can be compared with these."""
        if self.entries and templates.shape[1:] != self.templates.shape[1:]:
            raise DataError(
                _ANOTHER_MODEL
                if self.has_model
                else "these features are not from the gallery's method and settings."
            )

    def people_of_rare_sources(self) -> set[str]:
        """People with walks from a kind of source that too few others share.

        Every stranger from that camera resembles them, and no calibration walk has shown how much.
        """
        people = defaultdict(set)
        for name, _, kind in self.entries:
            people[kind].add(name)
        return {name for names in people.values() if len(names) < MIN_PEOPLE for name in names}

    def rows_of(self, walks: list[Walk]) -> list[int]:
        """The rows of the entries that hold any of ``walks``."""
        digests = {walk.digest for walk in walks}
        return [row for row, (_, digest, _) in enumerate(self.entries) if digest in digests]

    def new_rows(self, walks: list[Walk]) -> list[int]:
        """Which of ``walks`` are not enrolled yet. One walk cannot belong to two people."""
        name_by_digest = {digest: name for name, digest, _ in self.entries}
        rows = []
        for row, walk in enumerate(walks):
            if walk.digest not in name_by_digest:
                name_by_digest[walk.digest] = walk.subject
                rows.append(row)
            elif (name := name_by_digest[walk.digest]) != walk.subject:
                raise DataError(f"{walk.id} is already enrolled as {name}, not {walk.subject}.")
        return rows

    def plus(self, walks: list[Walk], kinds: list[str], templates: Tensor) -> "GalleryContents":
        """With these new walks, whose appearances :meth:`with_appearances` fills in."""
        self.check_fit(templates)
        entries = [[w.subject, w.digest, kind] for w, kind in zip(walks, kinds, strict=True)]
        grown = replace(
            self,
            entries=self.entries + entries,
            templates=torch.cat([self.templates, templates]) if self.entries else templates,
            appearances=F.pad(self.appearances, (0, 0, 0, len(walks)), value=torch.nan),
        )
        return (
            grown.uncalibrated() if self.has_model or grown._has_outgrown_calibration() else grown
        )

    def _has_outgrown_calibration(self) -> bool:
        now, then = self.names, self.names[: self.calibrated_on]
        counts = (len(now), len(then)), (len(set(now)), len(set(then)))
        return any(count > earlier + earlier // _GROWTH for count, earlier in counts)

    def uncalibrated(self) -> "GalleryContents":
        """Without anything that was worked out from the templates."""
        return replace(self, impostors=None, calibrated_on=0, learned={}, embeddings=torch.empty(0))

    def with_appearances(self, walks: list[Walk], appearances: Tensor) -> "GalleryContents":
        """With the appearances of these walks, all of which are enrolled."""
        places = {walk.digest: place for place, walk in enumerate(walks)}
        rows, filled = self.rows_of(walks), self.appearances.clone()
        filled[rows] = appearances[[places[self.entries[row][1]] for row in rows]]
        return replace(self, appearances=filled)

    def with_known(
        self, walks: list[Walk], model: Model, different_people: bool
    ) -> "GalleryContents":
        """With the people of these enrolled walks marked as trained on by ``model``, or not."""
        names = {walk.subject for walk in walks}
        theirs = [walk for walk in self._walks() if walk.subject in names]
        trained = model.knows(theirs, different_people=different_people)
        known = sorted(set(self.known).difference(names).union(trained))
        return self if known == self.known else replace(self, known=known).uncalibrated()

    def _walks(self) -> list[Walk]:
        return [Walk(name, "", "", "", "", digest=digest) for name, digest, _ in self.entries]

    def without(self, names: set[str]) -> "GalleryContents":
        rows = [row for row, name in enumerate(self.names) if name not in names]
        return replace(
            self,
            entries=[self.entries[row] for row in rows],
            known=sorted(set(self.known) - names),
            templates=self.templates[rows],
            appearances=self.appearances[rows],
        ).uncalibrated()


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
