"""Enrolling people, removing them, and identifying new walks."""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any, Unpack

import numpy as np
import torch
from torch import Tensor

from gaittorch.data import Data, Skip, Store, load
from gaittorch.data.names import name_key, natural_key
from gaittorch.data.store.index import is_store
from gaittorch.data.store.packing import NothingUsable
from gaittorch.data.store.store import silhouette_kinds
from gaittorch.data.wording import format_count, summarise_skips
from gaittorch.features.extraction import extract_store
from gaittorch.features.features import Features
from gaittorch.gallery.appearance import appearances
from gaittorch.gallery.calibration import check_false_accept
from gaittorch.gallery.clips import options_of_each
from gaittorch.gallery.enrolment import Enrolment, Removal, check_people_are_named, with_names
from gaittorch.gallery.files import MODEL, PEOPLE, GalleryContents, locked
from gaittorch.gallery.identifier import Identifier
from gaittorch.gallery.matches import Identification, Match
from gaittorch.methods import MethodLike, create, traits_of
from gaittorch.methods.registry import DEFAULT_METHOD, create_saved, name_for_file
from gaittorch.methods.settings import Settings, settings_of
from gaittorch.methods.table import FeatureTable
from gaittorch.ops import gait_period
from gaittorch.runtime import ranks
from gaittorch.runtime.devices import CPU, DeviceLike, resolve_device
from gaittorch.runtime.errors import DataError, GaitError, InputError, check_choice
from gaittorch.runtime.files import PathLike
from gaittorch.runtime.options import SourceOptions, with_options
from gaittorch.training.behaviour import behaviour_of, check_behaviour
from gaittorch.training.fitting import embed_all
from gaittorch.training.model import Model, check_no_settings


class Gallery:
    """The people enrolled in a folder. Every change is atomic, and writers take turns.

    An open gallery answers from what it last read or wrote. Nothing goes to the user's cache.

    Args:
        folder: The first ``enroll`` makes it.
        device: ``auto``, ``cpu`` or ``cuda[:N]``.

    Example:
        >>> import gaittorch
        >>> data = gaittorch.data.write_synthetic("data", people=4)
        >>> gallery = gaittorch.Gallery("gallery")
        >>> _ = gallery.enroll(data, method="gei-nn", subjects="001-003", conditions="nm")
        >>> gallery.identify(data / "002/nm-01/090").matches[0].candidates[0][0]
        '002'
        >>> _ = gallery.remove("003")
        >>> gallery.people
        {'001': 6, '002': 6}
    """

    def __init__(self, folder: PathLike, *, device: DeviceLike = "auto") -> None:
        self.folder, self.device = Path(folder).expanduser(), resolve_device(device)

    @property
    def people(self) -> dict[str, int]:
        """Each person's number of enrolled walks."""
        counts = Counter(self._stored.names)
        return {name: counts[name] for name in sorted(counts, key=natural_key)}

    def __repr__(self) -> str:
        lines = [f"  {name}: {format_count(count, 'walk')}" for name, count in self.people.items()]
        title = f"{format_count(len(lines), 'subject')} in {self.folder}, by {self._stored.name}"
        return "\n".join([title, *lines])

    @with_options
    def enroll(
        self,
        data: Data,
        *,
        name: str | None = None,
        method: MethodLike | None = None,
        model: Model | PathLike | None = None,
        settings: Settings | None = None,
        different_people: bool = False,
        **options: Unpack[SourceOptions],
    ) -> Enrolment:
        """Add the walks in ``data``. Walks already enrolled are passed over.

        Args:
            data: Videos or silhouettes, a manifest, or a store.
            name: The person in all of ``data``. By default the layout names them.
            method, model, settings: For a new gallery. A model is copied into it.
            different_people: These people only share their names with those the model trained on.

        Returns:
            What was added. ``print`` gives the report.
        """
        if model is not None:
            check_no_settings(method, settings)
            model = Model.load(model)
            # Its method may have been registered since it was trained.
            model = replace(model, name=name_for_file(model.unfitted, model.name))
        with self._changing(create=True):
            if is_new := not (self.folder / PEOPLE).exists():
                unfitted = model.unfitted if model else create(method or DEFAULT_METHOD, settings)
                like = model.preparation if model else None
                label = name_for_file(unfitted, model.name if model else method)
                store = load(data, like=like, cache=False, **options)
                in_use = model.settings if model else settings_of(unfitted)
                empty = GalleryContents(label, in_use, store.preparation, bool(model))
                if not model:
                    behaviour = behaviour_of(unfitted, store.preparation, self.device, fitted=False)
                    empty = replace(empty, behaviour=behaviour)
                vars(self).update(_stored=empty, _model=model)
            else:
                self._check_same(method, model, settings)
                store = load(data, like=self._stored.preparation, cache=False, **options)
            before, model = self._contents, self._model
            check_people_are_named(store, name)
            features, seen = self._extract(store)
            if not features.walks:
                raise _no_usable_walk(features.skips)

            walks = with_names(features.walks, name, before.names)
            rows = before.new_rows(walks)
            added, contents = [walks[row] for row in rows], before
            if added:
                kinds = silhouette_kinds(store)
                templates = self._templates(features.table[rows])
                contents = contents.plus(added, [kinds[walk.id] for walk in added], templates)
            elif before.newcomers:
                contents = before.uncalibrated()
            contents = contents.with_appearances(walks, seen)
            if model:
                contents = contents.with_known(walks, model, different_people)
                if is_new:
                    model.write(self.folder / MODEL)
            identifier = Identifier(contents, self._method, self.device)
            # Until a gallery was calibrated, none of its walks had been judged.
            was_calibrated = before.impostors is not None and before.impostors.numel() > 0
            judged = contents.rows_of(walks) if was_calibrated else range(len(contents.entries))
            enrolment = Enrolment(
                folder=self.folder,
                people=len(set(contents.names)),
                walks=added,
                repeated=len(walks) - len(added),
                extended={walk.subject for walk in added}.intersection(before.names),
                unlike=identifier.unlike_people(list(judged)),
                newcomers={walk.subject for walk in walks} & contents.newcomers,
                known={walk.subject for walk in walks}.intersection(contents.known),
                calibrated=identifier.impostors.numel() > 0,
                without_appearance=contents.lacks_appearances,
                skips=features.skips,
            )
            if added or before.lacks_appearances or identifier.impostors is not before.impostors:
                identifier.completed().write(self.folder)
        return enrolment

    def remove(self, *names: str) -> Removal:
        """Delete the people with these ``names``, calibrate again, and return what may remain.

        They are deleted even if the gallery's model or method is not at hand.
        """
        with self._changing(create=False):
            spellings = {name_key(name): name for name in self.people}
            for name in names:
                if name_key(name) not in spellings:
                    check_choice("person", name, self.people)
            removed = list(dict.fromkeys(spellings[name_key(name)] for name in names))
            before = self._stored
            rest = before.without(set(removed))
            try:
                with suppress(GaitError):  # Then it is calibrated whenever it is used.
                    before = self._contents
                    rest = before.without(set(removed))
                    rest = Identifier(rest, self._method, self.device).completed()
            finally:
                rest.write(self.folder)
        return Removal(removed, set(removed).intersection(before.known))

    @with_options
    def identify(
        self,
        clips: Data | Sequence[Data],
        *,
        false_accept: float = 0.05,
        top: int = 5,
        **options: Unpack[SourceOptions],
    ) -> Identification:
        """Say who is in each walk. Each pass of a video is answered by itself.

        Args:
            clips: Videos, folders of frames or stores; one or several.
            false_accept: The share of strangers' walks that may be given a name.
            top: How many candidates to list.

        Returns:
            A match for each usable walk. ``print`` gives the report.
        """
        contents = self._contents
        check_false_accept(false_accept)
        matches: list[Match] = []
        skips: list[Skip] = []
        clips = [clips] if isinstance(clips, str) or not isinstance(clips, Sequence) else clips
        for clip in clips:
            if not (isinstance(clip, Store) or Path(clip).expanduser().exists()):
                raise DataError(f"{clip} does not exist.")
        for clip, own in options_of_each(clips, options):
            try:
                store = load(clip, like=contents.preparation, cache=False, **own)
            except NothingUsable as error:
                skips += _skips_in(clip, error.skips)
                continue
            features, seen = self._extract(store)
            found = self._identifier.match(features, seen, false_accept, top)
            matches += [replace(match, walk=_path_in(clip, match.walk)) for match in found]
            skips += _skips_in(clip, features.skips)
        if not matches:
            raise _no_usable_walk(skips)
        return Identification(matches, false_accept, skips)

    def _extract(self, store: Store) -> tuple[Features, Tensor]:
        """Features and appearances of the walks that hold a gait cycle.

        A lone pose would match somebody too.
        """
        skips, store = [*store.skips], store.usable()
        has_cycle, seen = [], []
        for batch in store.batches(self.device):
            has_cycle += gait_period(batch.masks, batch.lengths, batch.times).isfinite().tolist()
            seen.append(appearances(batch).cpu())
        whole = np.array(has_cycle, bool) | store.preparation.energy
        for row in np.flatnonzero(~whole):
            skips.append(Skip("unusable sequence", store.walks[row].id, "under one gait cycle"))
        if not whole.any():
            nothing = torch.empty(0, 0)
            return Features(FeatureTable.of(nothing), [], skips, store.synthetic), nothing
        usable = store.take(np.flatnonzero(whole))
        features = extract_store(usable, self._method, self.device, cache=False)
        rows = {walk: row for row, walk in enumerate(store.walks)}
        kept = torch.cat(seen)[[rows[walk] for walk in features.walks]]
        return replace(features, skips=[*dict.fromkeys(skips + features.skips)]), kept

    def _templates(self, features: FeatureTable) -> Tensor:
        if self._model and traits_of(self._method).embeds:
            return embed_all(self._method, features, self.device).cpu()
        return features.read(CPU)

    @cached_property
    def _stored(self) -> GalleryContents:
        return GalleryContents.read(self.folder)

    @cached_property
    def _model(self) -> Model | None:
        return Model.load(self.folder / MODEL) if self._stored.has_model else None

    @cached_property
    def _contents(self) -> GalleryContents:
        """What is stored, once it is checked against the model."""
        return self._stored.bound_to(self._model) if self._model else self._stored

    @cached_property
    def _method(self) -> Any:
        if self._model:
            return self._model.method(self.device)
        stored = self._stored
        method = create_saved(stored.name, stored.settings)
        now = behaviour_of(method, stored.preparation, self.device, fitted=False)
        check_behaviour(stored.name, stored.behaviour, now)
        return method

    @cached_property
    def _identifier(self) -> Identifier:
        return Identifier(self._contents, self._method, self.device)

    @contextmanager
    def _changing(self, *, create: bool) -> Iterator[None]:
        """Hold the lock, with nothing remembered from before it or kept after."""
        if ranks.count() > 1:
            raise InputError("change a gallery from one process, outside gaittorch.distributed().")
        with locked(self.folder, create=create):
            self._forget()
            try:
                yield
            finally:
                self._forget()

    def _forget(self) -> None:
        for name in "_stored", "_model", "_contents", "_method", "_identifier":
            vars(self).pop(name, None)

    def _check_same(
        self, method: MethodLike | None, model: Model | None, settings: Settings | None
    ) -> None:
        own = self._contents
        # The gallery's own name stands for its settings too, and an object for its own.
        asked = create(self._method if method in (None, own.name) else method, settings)
        same_method = type(asked) is type(self._method)
        same_settings = settings_of(asked) == settings_of(self._method)
        same_model = not model or model.fingerprint == own.model_fingerprint
        if not (same_method and same_settings and same_model):
            raise InputError(
                f"{self.folder} was made with another method, model or settings ({own.name}). "
                "Leave them out to add to it, or start a new gallery."
            )


def _no_usable_walk(skips: list[Skip]) -> DataError:
    return DataError("\n".join(["there is no usable walk.", *summarise_skips(skips)]))


def _path_in(clip: Data, path: str) -> str:
    """A path within ``clip`` as the user would write it, to tell several clips apart."""
    if isinstance(clip, Store) or is_store(Path(clip)):
        return path
    return str((Path(clip).parent if Path(clip).is_file() else Path(clip)) / path)


def _skips_in(clip: Data, skips: list[Skip]) -> list[Skip]:
    return [replace(skip, path=_path_in(clip, skip.path)) for skip in skips]
