"""Enrolling people, removing them, and identifying new walks."""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from copy import copy
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from gaittorch.data import Data, Skip, Store, load
from gaittorch.data.packing import NothingUsable
from gaittorch.data.records import counted, natural_key, spans_of, summarise_skips
from gaittorch.data.store import is_store
from gaittorch.data.tables import Table
from gaittorch.evaluation.calibration import stranger_scores, threshold_for
from gaittorch.evaluation.gallery_files import MODEL, PEOPLE, Contents, locked
from gaittorch.evaluation.matches import Identification, Match
from gaittorch.methods.catalogue import DEFAULT_METHOD, create_named
from gaittorch.methods.extraction import extract_store
from gaittorch.methods.features import Features, embedded
from gaittorch.methods.saved import Model, check_no_settings, people_of
from gaittorch.methods.settings import Settings, settings_of
from gaittorch.ops import gait_period
from gaittorch.runtime import ranks
from gaittorch.runtime.devices import DeviceLike, resolve_device, seeded
from gaittorch.runtime.errors import DataError, InputError, check_choice
from gaittorch.runtime.files import PathLike
from gaittorch.runtime.memory import tiles


class Gallery:
    """The people enrolled in a folder. Every change is atomic, and writers take turns.

    An open gallery answers from what it last read or wrote. Nothing goes to the user's cache.
    """

    def __init__(self, folder: PathLike, *, device: DeviceLike = "auto") -> None:
        self.folder, self.device = Path(folder).expanduser(), resolve_device(device)

    @property
    def people(self) -> dict[str, int]:
        """Each person's number of enrolled walks."""
        counts = Counter(self._contents.names)
        return {name: counts[name] for name in sorted(counts, key=natural_key)}

    def __repr__(self) -> str:
        lines = [f"  {name}: {counted(count, 'walk')}" for name, count in self.people.items()]
        title = f"{counted(len(lines), 'subject')} in {self.folder}, by {self._contents.name}"
        return "\n".join([title, *lines])

    def enroll(
        self,
        data: Data,
        *,
        name: str | None = None,
        method: str | None = None,
        model: Model | PathLike | None = None,
        settings: Settings | None = None,
        **options: Any,
    ) -> str:
        """Add the walks in ``data``, and return a summary. Walks already enrolled are passed over.

        Args:
            name: The person in all of ``data``. By default the layout names them.
            method, model, settings: For a new gallery. A model is copied into it.
            options: ``subjects``, ``views``, ``layout``, ``background`` and ``workers``.
        """
        if model is not None:
            check_no_settings(method, settings)
            model = Model.load(model)
        with self._changing(create=True):
            if is_new := not (self.folder / PEOPLE).exists():
                method = model.name if model else method or DEFAULT_METHOD
                settings = model.settings if model else settings_of(create_named(method, settings))
                store = load(
                    data, like=model.preparation if model else None, cache=False, **options
                )
                contents = Contents.empty(method, dict(settings), store.preparation, bool(model))
                vars(self).update(_contents=contents, _model=model)
            else:
                self._check_same(method, model, settings)
                contents, model = self._contents, self._model
                store = load(data, like=contents.preparation, cache=False, **options)
            features = _named(self._extract(store), store, name)
            rows = contents.new_rows(features.walks)
            walks, table = [features.walks[row] for row in rows], features.table[rows]
            if walks:
                where = self.device
                values = embedded(self._method, table, where) if model else table.read(table.device)
                if model and is_new:
                    model.save(self.folder / MODEL)
                kinds = dict(zip((walk.id for walk in store.walks), store.kinds(), strict=True))
                known = model.knows(walks) if model else []
                self._write(contents.plus(walks, [kinds[w.id] for w in walks], values.cpu(), known))
        names = {walk.subject for walk in walks}
        lines = [f"Enrolled {counted(len(walks), 'walk')}" + f" of {spans_of(names)}" * bool(names)]
        if len(names) == 1:  # So that a passer-by in the clip is noticed.
            lines += [f"  {walk.id}{walk.when}" for walk in walks if walk.part]
        if repeated := len(features.walks) - len(walks):
            lines.append(f"Passed over {counted(repeated, 'walk')} already enrolled")
        if existing := names.intersection(contents.names):
            lines.append(f"Added to the walks already enrolled for {spans_of(existing)}")
        lines.append(f"{self.folder} now holds {counted(len(self.people), 'subject')}")
        return "\n".join([*lines, *summarise_skips(features.skips)])

    def remove(self, *names: str) -> str:
        """Delete these people's templates, calibrate without them, and say what may remain."""
        with self._changing(create=False):
            for name in names:
                check_choice("person", name, self.people)
            lines = [f"Removed {', '.join(names)}."]
            if trained := set(names).intersection(self._contents.known):
                lines.append(
                    f"The gallery's model was trained on {spans_of(trained)}, and still holds "
                    "their features. To be rid of those, train again and start a new gallery."
                )
            self._write(self._contents.without(set(names)))
        lines.append("If other commands have read their data, also run `gaittorch cache --clear`.")
        return "\n".join(lines)

    def identify(
        self,
        clips: Data | Sequence[Data],
        *,
        false_accept: float = 0.05,
        top: int = 5,
        **options: Any,
    ) -> Identification:
        """Say who is in each walk. Each pass of a video is answered by itself.

        Args:
            false_accept: The share of strangers' walks that may be given a name.
            top: How many candidates to list.
            options: As for :meth:`enroll`.
        """
        contents = self._contents
        threshold_for(contents.strangers, false_accept)
        matches: list[Match] = []
        skips: list[Skip] = []
        clips = [clips] if isinstance(clips, str) or not isinstance(clips, Sequence) else clips
        for clip in clips:
            if not (isinstance(clip, Store) or Path(clip).expanduser().exists()):
                raise DataError(f"{clip} does not exist.")
        for clip in clips:
            try:
                store = load(clip, like=contents.preparation, cache=False, **options)
            except NothingUsable as error:
                skips += _from(clip, error.skips)
                continue
            features = self._extract(store)
            found = self.match(features, false_accept=false_accept, top=top)
            matches += [replace(match, walk=_whole(clip, match.walk)) for match in found]
            skips += _from(clip, features.skips)
        if not matches:
            raise DataError("\n".join(["there is no usable walk.", *summarise_skips(skips)]))
        return Identification(matches, false_accept, skips)

    def match(self, features: Features, *, false_accept: float = 0.05, top: int = 5) -> list[Match]:
        """The same for features from ``extract``, with this gallery's method and settings."""
        if top < 1:
            raise InputError(f"top must be 1 or more, not {top}.")
        names, method, classifier = self._ready
        threshold = threshold_for(self._contents.strangers, false_accept)
        matches = []
        probe_bytes = 4 * len(names) + features.table.row_bytes
        for tile in tiles(len(features.walks), probe_bytes, self.device, least=1024):
            scores = classifier.class_scores(method.embed(features.table[tile].read(self.device)))
            best, places = (part.tolist() for part in scores.topk(min(top, len(names))))
            for walk, *row in zip(features.walks[tile], places, best, strict=True):
                candidates = [(names[place], score) for place, score in zip(*row, strict=True)]
                limit = None if candidates[0][0] in self._uncalibrated else threshold
                matches.append(Match(walk.id, walk.when, candidates, limit))
        return matches

    def _extract(self, store: Store) -> Features:
        """Features of the walks that hold a gait cycle. A lone pose would match somebody too."""
        skips, store = [*store.skips], store.usable()
        periods = (gait_period(b.masks, b.lengths, b.times) for b in store.batches(self.device))
        whole = np.array([ok for period in periods for ok in period.isfinite().tolist()], bool)
        whole |= store.preparation.energy
        for row in np.flatnonzero(~whole):
            skips.append(Skip("unusable sequence", store.walks[row].id, "under one gait cycle"))
        if not whole.any():
            return Features(Table.of(torch.empty(0, 0)), [], skips, store.synthetic)
        features = extract_store(
            store.take(np.flatnonzero(whole)), self._method, self.device, cache=False
        )
        return replace(features, skips=[*dict.fromkeys(skips + features.skips)])

    @cached_property
    def _uncalibrated(self) -> set[str]:
        return self._contents.uncalibrated()

    @cached_property
    def _contents(self) -> Contents:
        return Contents.read(self.folder)

    @cached_property
    def _model(self) -> Model | None:
        return Model.load(self.folder / MODEL) if self._contents.has_model else None

    @cached_property
    def _method(self) -> Any:
        if self._model:
            return self._model.method(self.device)
        return create_named(self._contents.name, self._contents.settings)

    @cached_property
    def _ready(self) -> tuple[list[str], Any, Any]:
        names, people = people_of(self._contents.names, self.device)
        if len(names) < 2:
            raise DataError(f"identifying needs two or more enrolled people, not {len(names)}.")
        return names, *self._enrolled(self._contents.templates.to(self.device), people)

    def _enrolled(self, templates: Tensor, people: Tensor) -> tuple[Any, Any]:
        """The fitted method, and its classifier for these people."""
        method, people = self._method, people.unique(return_inverse=True)[1]
        with seeded(0, self.device):
            if not self._model:
                method = copy(method)
                method.fit(templates, people)
                templates = method.embed(templates)
            return method, method.classifier().fit(templates, people)

    def _write(self, contents: Contents) -> None:
        """Calibrate for these contents, and make them the gallery's."""
        names, people = people_of(contents.names, self.device)
        known, templates = set(contents.known), contents.templates.to(self.device)
        eligible = people.new_tensor([name not in known for name in names]).bool()

        def scorer(enrolled: Tensor, probes: Tensor) -> Tensor:
            fitted, classifier = self._enrolled(templates[enrolled], people[enrolled])
            values = templates[probes]
            return classifier.class_scores(values if self._model else fitted.embed(values))

        strangers = stranger_scores(people, eligible[people], scorer)
        replace(contents, strangers=strangers).write(self.folder)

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
        for name in "_contents", "_model", "_method", "_ready", "_uncalibrated":
            vars(self).pop(name, None)

    def _check_same(
        self, method: str | None, model: Model | None, settings: Settings | None
    ) -> None:
        own = self._contents
        asked = settings_of(create_named(own.name, own.settings | dict(settings or {})))
        same_model = not model or model.is_same(self._model)
        if method not in (None, own.name) or asked != own.settings or not same_model:
            raise InputError(
                f"{self.folder} was made with another method, model or settings ({own.name}). "
                "Leave them out to add to it, or start a new gallery."
            )


def _named(features: Features, store: Store, name: str | None) -> Features:
    """The features to enrol, under ``name`` if one is given."""
    if not features.walks:
        raise DataError("\n".join(["there is no usable walk.", *summarise_skips(features.skips)]))
    # The folder around a lone walk is as likely "Downloads" as its person.
    lone = store.layout == "folders" and store.walks[0].path in (".", Path(store.source).name)
    if (lone and name is None) or (name is not None and not name.strip()):
        raise InputError(f"say who is in {store.source}, with --name.")
    if name is None:
        return features
    if len(subjects := {walk.subject for walk in features.walks}) > 1:
        raise InputError(f"--name is for one person, but the data has {spans_of(subjects)}.")
    return replace(features, walks=[replace(w, subject=name.strip()) for w in features.walks])


def _whole(clip: Data, path: str) -> str:
    """A path within ``clip`` as the user would write it, to tell several clips apart."""
    if isinstance(clip, Store) or is_store(Path(clip)):
        return path
    return str((Path(clip).parent if Path(clip).is_file() else Path(clip)) / path)


def _from(clip: Data, skips: list[Skip]) -> list[Skip]:
    return [replace(skip, path=_whole(clip, skip.path)) for skip in skips]


def enroll(gallery: PathLike, data: Data, *, device: DeviceLike = "auto", **options: Any) -> str:
    """:meth:`Gallery.enroll` in one call."""
    return Gallery(gallery, device=device).enroll(data, **options)


def identify(
    gallery: PathLike, clips: Data | Sequence[Data], *, device: DeviceLike = "auto", **options: Any
) -> Identification:
    """:meth:`Gallery.identify` in one call."""
    return Gallery(gallery, device=device).identify(clips, **options)
