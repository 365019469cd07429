"""Scoring walks against a gallery's contents, and deciding which scores a threshold holds for."""

from copy import deepcopy
from dataclasses import replace
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from gaittorch.features.features import Features
from gaittorch.gallery.appearance import ORDINARY_NOVELTY, Cohort
from gaittorch.gallery.calibration import impostor_scores, thinned, threshold_for
from gaittorch.gallery.files import GalleryContents
from gaittorch.gallery.matches import Match
from gaittorch.methods import Method, traits_of
from gaittorch.methods.table import FeatureTable
from gaittorch.runtime.devices import seeded
from gaittorch.runtime.errors import DataError, InputError
from gaittorch.runtime.memory import tiles
from gaittorch.training.fitting import embed_all, fit_on, number_people

# For each unit of novelty above the ordinary, a match must beat the second candidate by this many
# times the margin that impostors reach. Both values were chosen on CASIA-B subjects 001-074.
_MARGINS_PER_NOVELTY = 3.0
_UNLIKE_NOVELTY = 2.25  # Above this, a walk counts as recorded unlike the rest.


class Identifier:
    """One state of a gallery, ready to be asked.

    Args:
        method: Fitted if the gallery has a model. Otherwise copies are fitted on the templates.
            What one that is fitted in parts learns is kept in the contents, since that is slow.
    """

    def __init__(self, contents: GalleryContents, method: Any, device: torch.device) -> None:
        traits = traits_of(method)
        self._keeps_fit = traits.embeds and traits.fit_parts > 0 and not contents.has_model
        self._matches_embeddings = traits.embeds and (contents.has_model or self._keeps_fit)
        if self._keeps_fit and not contents.learned:
            contents = contents.uncalibrated()  # A threshold holds only for the fit beside it.
        self._contents, self._method, self._device = contents, method, device
        self._names, self._people = number_people(contents.names, device)
        self._table = FeatureTable.of(contents.templates)

    def completed(self) -> GalleryContents:
        """The contents with all that is worked out from them, as they are to be written."""
        contents = self._contents
        if contents.impostors is None:
            count = len(contents.entries)
            contents = replace(contents, impostors=self.impostors, calibrated_on=count)
        if self._keeps_fit and len(self._names) > 1:
            contents = replace(contents, learned=self._fitted.learned, embeddings=self._enrolled)
        return contents

    @cached_property
    def impostors(self) -> Tensor:
        """The contents' :func:`impostor_scores`, worked out if they lack them."""
        contents, people = self._contents, self._people
        if contents.impostors is not None:
            return contents.impostors
        known = set(contents.known)
        eligible = people.new_tensor([name not in known for name in self._names]).bool()
        return impostor_scores(people, eligible[people], self._score_left_out)

    def _score_left_out(self, enrolled: Tensor, probes: Tensor) -> Tensor:
        if self._keeps_fit:
            enrolled = thinned(enrolled, self._people)
        table = self._table[torch.cat([enrolled, probes]).cpu().numpy()]
        count, people = len(enrolled), self._people[enrolled]
        if self._keeps_fit:
            values = embed_all(self._fit(table[:count], people), table, self._device)
        else:
            values = table.read(self._device)
        return torch.as_tensor(self._enroll(values[:count], people).score(values[count:]))

    def unlike_people(self, rows: list[int]) -> set[str]:
        """The people whom these templates show to be recorded unlike the rest."""
        if not (rows and self.impostors.numel()):
            return set()
        novelty = self._cohort.mean_novelty(self._people.new_tensor(rows))
        numbers = (novelty > _UNLIKE_NOVELTY).nonzero()[:, 0].tolist()
        by_source = self._rare_sources.intersection(self._contents.entries[row][0] for row in rows)
        return by_source | {self._names[number] for number in numbers}

    def match(
        self, features: Features, appearances: Tensor, false_accept: float, top: int
    ) -> list[Match]:
        if top < 1:
            raise InputError(f"top must be 1 or more, not {top}.")
        names, method = self._names, self._ready
        matches = []
        probe_bytes = 4 * len(names) + features.table.row_bytes
        for tile in tiles(len(features.walks), probe_bytes, self._device, least=1024):
            templates = features.table[tile].read(self._device)
            if self._matches_embeddings and self._contents.has_model:
                templates = self._method.embed(templates)
            self._contents.check_fit(templates)
            values = self._fitted.embed(templates) if self._keeps_fit else templates
            all_scores = torch.as_tensor(method.score(values), device=self._device).detach()
            best, places = all_scores.topk(min(max(top, 2), len(names)))
            if self._contents.lacks_appearances:
                seen = self._as_vectors(templates)
            else:
                seen = appearances[tile].to(self._device)
            verdicts = self._thresholds(best, places, seen, false_accept)
            rows = features.walks[tile], places[:, :top].tolist(), best[:, :top].tolist(), verdicts
            for walk, numbers, scores, (threshold, unlike) in zip(*rows, strict=True):
                candidates = [(names[n], score) for n, score in zip(numbers, scores, strict=True)]
                matches.append(Match(walk.id, walk.when, candidates, threshold, unlike))
        return matches

    def _thresholds(
        self, best: Tensor, places: Tensor, seen: Tensor, false_accept: float
    ) -> list[tuple[float | None, bool]]:
        """Each probe's ``threshold`` and ``recorded_unlike``; see :class:`Match`.

        Args:
            best, places: The probes' highest scores, and whose they are.
            seen: The probes' appearances or, if the gallery has none, their templates.
        """
        threshold, margin = (threshold_for(scores, false_accept) for scores in self.impostors)
        if threshold is None or margin is None:
            return [(None, False)] * len(best)
        first, second, people = best[:, 0], best[:, 1], places[:, 0]
        doubt, is_far = torch.zeros_like(first), torch.zeros_like(first, dtype=torch.bool)
        if len(passed := (first > threshold).nonzero()[:, 0]):
            judged, is_far[passed] = self._cohort.judge(seen[passed], people[passed])
            doubt[passed] = judged.to(doubt)
            if self._contents.has_model:  # Then only an odd second candidate is a warning.
                second_doubt, _ = self._cohort.judge(seen[passed], places[passed, 1])
                is_far[passed] &= second_doubt > _UNLIKE_NOVELTY
        margins = _MARGINS_PER_NOVELTY * (doubt - ORDINARY_NOVELTY)
        # A new coat or view may suit several people.
        margins[is_far] = margins[is_far].clamp(min=1)
        raised = (second + margins * margin).clamp(min=threshold)
        thresholds = raised.where(margins > 0, threshold)
        rare = [self._names[number] in self._rare_sources for number in people.tolist()]
        falls_short = ~(first > thresholds)
        unlike = (falls_short & (doubt > _UNLIKE_NOVELTY)) | people.new_tensor(rare).bool()
        pairs = zip(thresholds.tolist(), unlike.tolist(), strict=True)
        return [(None, True) if is_unlike else (limit, False) for limit, is_unlike in pairs]

    @cached_property
    def _cohort(self) -> Cohort:
        contents = self._contents
        if contents.lacks_appearances:
            vectors = self._as_vectors(contents.templates.to(self._device))
            return Cohort(vectors, self._people, are_templates=True)
        return Cohort(contents.appearances.to(self._device), self._people)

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
        return self._enroll(self._enrolled, self._people)

    @cached_property
    def _enrolled(self) -> Tensor:
        """What probes are compared with: the templates, or their embeddings under a kept fit."""
        if not self._keeps_fit:
            return self._contents.templates.to(self._device)
        kept = self._contents.embeddings.to(self._device)
        if len(kept) == len(self._table):
            return kept
        return torch.cat([kept, embed_all(self._fitted, self._table[len(kept) :], self._device)])

    @cached_property
    def _fitted(self) -> Any:
        """The method with the fit that the contents keep, or else with a new one."""
        if not (learned := self._contents.learned):
            return self._fit(self._table, self._people)
        method = deepcopy(self._method)
        method.learned = {name: tensor.to(self._device) for name, tensor in learned.items()}
        return method

    def _fit(self, table: FeatureTable, people: Tensor) -> Any:
        method = deepcopy(self._method)
        with seeded(0, self._device):
            fit_on(method, table, people.unique(return_inverse=True)[1])
        return method

    def _enroll(self, values: Tensor, people: Tensor) -> Method:
        """A method that has these people enrolled, and scores values like theirs."""
        method = self._method.matcher() if self._matches_embeddings else deepcopy(self._method)
        people = people.unique(return_inverse=True)[1]
        with seeded(0, self._device):
            if not (self._contents.has_model or self._keeps_fit):
                method.fit(values, people)
            method.enroll(values, people)
        return method
