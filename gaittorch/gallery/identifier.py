"""Scoring walks against a gallery's contents, and deciding which scores a threshold holds for."""

from copy import deepcopy
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from gaittorch.features.features import Features
from gaittorch.gallery.appearance import (
    FOR_APPEARANCES,
    FOR_TEMPLATES,
    WITH_A_MODEL,
    Cohort,
    Likeness,
)
from gaittorch.gallery.calibration import impostor_scores, threshold_for
from gaittorch.gallery.files import GalleryContents
from gaittorch.gallery.matches import Match
from gaittorch.methods import Method, traits_of
from gaittorch.runtime.devices import seeded
from gaittorch.runtime.errors import DataError, InputError
from gaittorch.runtime.memory import tiles
from gaittorch.training.fitting import number_people

# From these values of ``Likeness.distance`` a match must lead the second candidate: the first where
# nothing has shown that the threshold holds, and the second in any case.
_FAR, _VERY_FAR = 1.0, 1.5


class Identifier:
    """One state of a gallery, ready to be asked.

    Args:
        method: Fitted if the gallery has a model. Otherwise copies are fitted on the templates.
    """

    def __init__(self, contents: GalleryContents, method: Any, device: torch.device) -> None:
        self._contents, self._method, self._device = contents, method, device
        self._names, self._people = number_people(contents.names, device)
        self._keeps_embeddings = contents.has_model and traits_of(method).embeds

    @cached_property
    def impostors(self) -> Tensor:
        """The contents' :func:`impostor_scores`, worked out if they lack them."""
        contents, people = self._contents, self._people
        if contents.impostors is not None:
            return contents.impostors
        known, templates = set(contents.known), contents.templates.to(self._device)
        eligible = people.new_tensor([name not in known for name in self._names]).bool()

        def scorer(enrolled: Tensor, probes: Tensor) -> Tensor:
            method = self._enroll(templates[enrolled], people[enrolled])
            return torch.as_tensor(method.score(templates[probes]))

        return impostor_scores(people, eligible[people], scorer)

    def unlike_people(self, rows: list[int]) -> set[str]:
        """The people whom these templates show to be recorded unlike the rest."""
        if not (rows and self.impostors.numel()):
            return set()
        numbers = self._cohort.unlike_people(self._people.new_tensor(rows))
        by_source = self._rare_sources.intersection(self._contents.entries[row][0] for row in rows)
        return by_source | {self._names[number] for number in numbers}

    def match(
        self, features: Features, appearances: Tensor | None, false_accept: float, top: int
    ) -> list[Match]:
        if top < 1:
            raise InputError(f"top must be 1 or more, not {top}.")
        names, method = self._names, self._ready
        matches = []
        probe_bytes = 4 * len(names) + features.table.row_bytes
        for tile in tiles(len(features.walks), probe_bytes, self._device, least=1024):
            templates = features.table[tile].read(self._device)
            if self._keeps_embeddings:
                templates = self._method.embed(templates)
            self._contents.check_fit(templates)
            all_scores = torch.as_tensor(method.score(templates), device=self._device).detach()
            best, places = all_scores.topk(min(max(top, 2), len(names)))
            seen = None if appearances is None else appearances[tile].to(self._device)
            verdicts = self._thresholds(best, places[:, 0], seen, templates, false_accept)
            rows = features.walks[tile], places[:, :top].tolist(), best[:, :top].tolist(), verdicts
            for walk, numbers, scores, (threshold, unlike) in zip(*rows, strict=True):
                candidates = [(names[n], score) for n, score in zip(numbers, scores, strict=True)]
                matches.append(Match(walk.id, walk.when, candidates, threshold, unlike))
        return matches

    def _thresholds(
        self,
        best: Tensor,
        people: Tensor,
        appearances: Tensor | None,
        templates: Tensor,
        false_accept: float,
    ) -> list[tuple[float | None, bool]]:
        """Each probe's ``threshold`` and ``recorded_unlike``; see :class:`Match`.

        Args:
            best, people: The probes' highest scores, and whose the very highest is.
        """
        threshold, lead = (threshold_for(scores, false_accept) for scores in self.impostors)
        if threshold is None or lead is None:
            return [(None, False)] * len(best)
        thresholds = torch.full_like(best[:, 0], threshold)
        unlike = people.new_tensor([self._names[n] in self._rare_sources for n in people.tolist()])
        unlike = unlike.bool()
        if len(passed := (best[:, 0] > threshold).nonzero()[:, 0]):
            seen = None if appearances is None else appearances[passed]
            likeness = self._judge(people[passed], seen, templates[passed])
            # Someone of unusual build is unlike the rest too, but their own walks are close.
            unlike[passed[likeness.unlike & ~likeness.close]] = True
            # A new coat or view may score high with several people, above all without a model.
            exposed = likeness.unusual | (not self._contents.has_model)
            must_lead = passed[likeness.distance > torch.where(exposed, _FAR, _VERY_FAR)]
            thresholds[must_lead] = (best[must_lead, 1] + lead).clamp(min=threshold)
        pairs = zip(thresholds.tolist(), unlike.tolist(), strict=True)
        return [(None, True) if is_unlike else (limit, False) for limit, is_unlike in pairs]

    def _judge(self, people: Tensor, appearances: Tensor | None, templates: Tensor) -> Likeness:
        """:meth:`Cohort.judge`, on whatever is known of both the gallery and the probes."""
        if self._contents.lacks_appearances:
            return self._cohort.judge(self._as_vectors(templates), people)
        if appearances is not None:
            return self._cohort.judge(appearances, people)
        numbers = self._cohort.unlike_people(torch.isin(self._people, people).nonzero()[:, 0])
        unlike = torch.isin(people, people.new_tensor(sorted(numbers)))
        distance = torch.full_like(unlike, torch.inf, dtype=torch.float32)
        return Likeness(torch.zeros_like(unlike), distance, unlike, unlike)

    @cached_property
    def _cohort(self) -> Cohort:
        contents = self._contents
        if contents.lacks_appearances:
            vectors = self._as_vectors(contents.templates.to(self._device))
            return Cohort(vectors, self._people, FOR_TEMPLATES)
        limits = WITH_A_MODEL if contents.has_model else FOR_APPEARANCES
        return Cohort(contents.appearances.to(self._device), self._people, limits)

    def _as_vectors(self, templates: Tensor) -> Tensor:
        """Templates that are padded with NaN run along time, and give their mean over it."""
        return templates.nanmean(1) if self._is_padded else templates.flatten(1).nan_to_num()

    @cached_property
    def _is_padded(self) -> bool:
        return bool(self._contents.templates.isnan().any())

    @cached_property
    def _rare_sources(self) -> set[str]:
        return self._contents.people_of_rare_sources()

    @cached_property
    def _ready(self) -> Method:
        if (count := len(self._names)) < 2:
            raise DataError(f"identifying needs two or more enrolled people, not {count}.")
        return self._enroll(self._contents.templates.to(self._device), self._people)

    def _enroll(self, templates: Tensor, people: Tensor) -> Method:
        """A method that has these people enrolled, and scores templates like theirs."""
        method = self._method.matcher() if self._keeps_embeddings else deepcopy(self._method)
        people = people.unique(return_inverse=True)[1]
        with seeded(0, self._device):
            if not self._contents.has_model:
                method.fit(templates, people)
            method.enroll(templates, people)
        return method
