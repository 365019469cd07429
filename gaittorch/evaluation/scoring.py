"""Fitting, enrolling and scoring through the splits of a protocol."""

from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from copy import copy, deepcopy
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from gaittorch.data.wording import format_count, format_ranges, summarise_skips
from gaittorch.evaluation.measures import MAX_IMPOSTORS, NO_RANK, Trials, true_ranks
from gaittorch.features import Features
from gaittorch.methods import Method, traits_of
from gaittorch.methods.table import FeatureTable
from gaittorch.protocols.splits import Indices, Split, Splits
from gaittorch.runtime import ranks
from gaittorch.runtime.clock import Clock
from gaittorch.runtime.devices import CPU, seeded
from gaittorch.runtime.errors import DataError, InputError
from gaittorch.runtime.files import replacing
from gaittorch.runtime.memory import require, tiles
from gaittorch.runtime.progress import progress_bar
from gaittorch.runtime.threads import threaded_map
from gaittorch.training.fitting import embed_all, fit_on

_FIT_BYTES = 256 << 20  # Allowed for fitting on one gallery, beside its features.


class _Outcome(NamedTuple):
    """One split's trials and times and, if they were asked for, its scores for ``people``."""

    trials: Trials
    clock: Clock
    people: NDArray[np.str_]
    scores: NDArray[np.float32] | None


class _Answers(NamedTuple):
    """For each probe: its best candidate, its own person's rank and score, and other scores."""

    first: Indices
    rank: Indices
    genuine: NDArray[np.float32]
    best: NDArray[np.float32]
    columns: NDArray[np.float32]


class Scorer:
    """Scores a protocol's splits with one method's features. Threads and ranks share the splits.

    Attributes:
        notes: What had to be left out, once ``score`` has run.
    """

    def __init__(
        self,
        splits: Splits,
        features: Features,
        device: torch.device,
        clock: Clock,
        *,
        keep_scores: bool = False,
    ) -> None:
        self._splits, self._features = splits, features
        self._device, self._clock, self._keep_scores = device, clock, keep_scores
        walks = splits.walks
        rows = {walk.id: row for row, walk in enumerate(features.walks)}
        self._row = np.array([rows.get(walk.id, -1) for walk in walks])
        self._usable = self._row >= 0
        self._id = np.array([walk.id for walk in walks])
        self._content = _number_alike([walk.digest or walk.id for walk in walks])
        self._clip = _number_alike([(walk.recording, walk.view) for walk in walks])
        self._names, self._person = np.unique(splits.subject, return_inverse=True)
        self._took_part = np.zeros(len(walks), bool)
        self._shares_a_clip = False
        self._copies: set[str] = set()
        self._outcomes: list[_Outcome] = []
        self.notes: list[str] = []

    def score(self, method: Method, *, fit: bool = True) -> Trials:
        """Without ``fit``, the method is taken as already fitted."""
        if self._usable.any():
            for train, test in self._splits.folds:
                self._outcomes += self._score_fold(method, train, test, fit)
        if self._copies:
            self.notes.append(
                f"Kept {format_count(len(self._copies), 'sequence')} out of the gallery or "
                f"training for being identical to a probe, such as {min(self._copies)}."
            )
        if self._shares_a_clip:
            self.notes.append(
                "Passes of one recording are on both sides, with the same clothes, light and "
                "camera. That checks the pipeline, but overstates accuracy."
            )
        self.notes += self._left_out()
        if not any(outcome.trials.enrolled.any() for outcome in self._outcomes):
            raise self._error(
                f"{self._splits.protocol.name} finds nothing to score: it needs two or more people "
                "who each have a usable recording to enrol and another to probe."
            )
        return Trials.concatenate([outcome.trials for outcome in self._outcomes])

    def save_scores(self, file: Path, trials: Trials) -> None:
        """A row for each trial and a column for each person; NaN where they were not enrolled."""
        everyone = np.unique(np.concatenate([outcome.people for outcome in self._outcomes]))
        table, start = np.full((len(trials), len(everyone)), np.nan, np.float32), 0
        for outcome in self._outcomes:
            stop = start + len(outcome.trials)
            table[start:stop, np.searchsorted(everyone, outcome.people)] = outcome.scores
            start = stop
        names = "probe", "probe_set", "subject", "gallery_view"
        labels = {name: getattr(trials, name) for name in names}
        with replacing(file) as path, path.open("wb") as stream:
            np.savez(stream, scores=table, people=everyone, **labels)

    def _score_fold(
        self, method: Any, train: Indices | None, test: Indices, fit: bool
    ) -> list[_Outcome]:
        # A row for every walk, of which only the usable ones are ever read.
        table, traits = self._features.table[self._row.clip(0)], traits_of(method)
        if train is not None:
            self._took_part[train] = True
            method = self._fit(method, table, self._learnable(train, test), self._clock)
        fits_on_gallery = fit and train is None
        if traits.embeds and not fits_on_gallery and (usable := test[self._usable[test]]).size:
            # Each test walk is embedded once, and not again for every gallery that it meets.
            with self._clock.stage("embed"):
                embeddings = FeatureTable.of(embed_all(method, table[usable], self._device))
            rows = np.searchsorted(usable, np.arange(len(table))).clip(max=len(usable) - 1)
            method, table = method.matcher(), embeddings[rows]

        sizes = [(len(split.gallery), len(split.probes)) for split in self._scorable(test)]
        largest, probes = max(sizes, default=(0, 0))[0], sum(count for _, count in sizes)
        if self._keep_scores:
            size = 8 * probes * len(np.unique(self._person[test]))
            require(size, f"keeping the scores of {probes:,} trials", CPU)
        # A shallow copy can enrol by itself only if all that it enrols is in its classifier.
        in_threads = traits.thread_safe and traits.embeds
        seed, rank_count = torch.initial_seed(), ranks.count()

        def score_split(numbered: tuple[int, Split]) -> tuple[int, _Outcome]:
            number, split = numbered
            clock, own = Clock(self._device), copy(method) if in_threads else method
            if fits_on_gallery:
                own = self._fit(method, table, split.gallery, clock)
            outcome = self._score_split(own, table, split, clock)
            bar.update(rank_count * len(split.probes))
            return number, outcome

        def score_seeded(numbered: tuple[int, Split]) -> tuple[int, _Outcome]:
            with seeded(seed, self._device):  # So that it does not matter which rank has it.
                return score_split(numbered)

        work: Any = partial(map, score_seeded)
        if in_threads:
            split_bytes = largest * (16 * table.row_bytes + 64 * largest)
            split_bytes += _FIT_BYTES if fits_on_gallery else 0
            work = partial(threaded_map, score_split, device=self._device, item_bytes=split_bytes)
        with progress_bar("Scoring", probes, "probe") as bar, self._clock.overlapping() as clocks:
            found: dict[int, _Outcome] = dict(ranks.spread(work, enumerate(self._scorable(test))))
            clocks += [outcome.clock for outcome in found.values()]
        return [found[number] for number in sorted(found)]

    def _scorable(self, test: Indices) -> Iterator[Split]:
        """The splits that have probes, and two people to tell apart."""
        for split in self._splits.of_fold(test):
            gallery, probes = self._learnable(split.gallery, split.probes), split.probes
            if len(probes) and len(np.unique(self._person[gallery])) >= 2:
                self._took_part[split.gallery] = self._took_part[probes] = True
                self._shares_a_clip |= bool(np.isin(self._clip[probes], self._clip[gallery]).any())
                yield Split(split.label, gallery, probes)

    def _learnable(self, walks: Indices, probes: Indices) -> Indices:
        """Those of ``walks`` that have features and are not a probe under another name."""
        walks = walks[self._usable[walks]]
        copied = np.isin(self._content[walks], self._content[probes])
        self._copies.update(self._id[walks[copied]].tolist())
        return walks[~copied]

    def _left_out(self) -> Iterator[str]:
        """A count of the walks that took no part, for each reason. Skips explain the unusable."""
        skipped = ~self._usable & np.isin(np.arange(len(self._id)), self._splits.needed)
        by_reason = defaultdict(list)
        for index in np.flatnonzero(~self._took_part & ~skipped).tolist():
            if reason := self._splits.why_left_out(index):
                by_reason[reason].append(index)
        for reason, walks in by_reason.items():
            views = format_ranges(self._splits.view[walks].tolist())
            where = f" (view {views})" if views else ""
            yield (
                f"Left out {format_count(len(walks), 'sequence')}{where}, such as "
                f"{self._id[walks[0]]}: {reason}."
            )

    def _error(self, message: str) -> DataError:
        """With what was skipped, which is often the real cause."""
        return DataError("\n".join([message, *self.notes, *summarise_skips(self._features.skips)]))

    def _people(self, walks: Indices) -> Tensor:
        numbers = np.unique(self._person[walks], return_inverse=True)[1]
        return torch.from_numpy(numbers).to(self._device, non_blocking=True)

    def _fit(self, method: Method, table: FeatureTable, train: Indices, clock: Clock) -> Method:
        if len(np.unique(self._person[train])) < 2:
            raise self._error("fewer than two of the training people have a usable walk.")
        with clock.stage("fit"):
            fitted = deepcopy(method)  # So that nothing learned in one split reaches the next.
            fit_on(fitted, table[train], self._people(train))
        return fitted

    def _score_split(
        self, method: Method, table: FeatureTable, split: Split, clock: Clock
    ) -> _Outcome:
        with clock.stage("enroll"):
            method.enroll(table[split.gallery].read(self._device), self._people(split.gallery))
        probes, numbers = split.probes, np.unique(self._person[split.gallery])
        people, count = self._names[numbers], len(probes)
        truth = np.searchsorted(numbers, self._person[probes]).clip(max=len(people) - 1)
        # Each probe starts as one that could not be processed.
        trials = Trials(
            probe=self._id[probes],
            probe_set=self._splits.probe_set[probes].astype(str),
            view=self._splits.label[probes],
            gallery_view=np.full(count, split.label),
            subject=self._splits.subject[probes],
            predicted=np.full(count, "", people.dtype),
            rank=np.full(count, NO_RANK),
            enrolled=numbers[truth] == self._person[probes],
            genuine=np.full(count, -np.inf, np.float32),
            best=np.full(count, -np.inf, np.float32),
            impostors=np.full((count, MAX_IMPOSTORS), np.nan, np.float32),
        )
        scores = np.full((count, len(people)), np.nan, np.float32) if self._keep_scores else None
        if not (rows := np.flatnonzero(self._usable[probes])).size:
            return _Outcome(trials, clock, people, scores)

        # A spread of the other people stands for them all in the verification curves.
        impostors = np.linspace(0, len(people) - 1, min(len(people), MAX_IMPOSTORS), dtype=int)
        columns = np.arange(len(people)) if self._keep_scores else impostors
        with clock.stage("score"):
            found = self._answer(method, table[probes[rows]], truth[rows], len(people), columns)
        enrolled, impostor_scores = trials.enrolled[rows], found.columns
        if scores is not None:
            scores[rows], impostor_scores = found.columns, found.columns[:, impostors]
        trials.predicted[rows] = people[found.first]
        trials.rank[rows] = np.where(enrolled, found.rank, NO_RANK)
        trials.genuine[rows], trials.best[rows] = found.genuine, found.best
        is_own = (impostors == truth[rows, None]) & enrolled[:, None]
        trials.impostors[rows, : len(impostors)] = np.where(is_own, np.nan, impostor_scores)
        return _Outcome(trials, clock, people, scores)

    def _answer(
        self, method: Method, probes: FeatureTable, truth: Indices, people: int, columns: Indices
    ) -> _Answers:
        """Nothing is read back until all tiles are queued, so a GPU is waited for only once."""
        device = self._device
        own, chosen = (torch.from_numpy(a).to(device, non_blocking=True) for a in (truth, columns))
        parts = []
        for tile in tiles(len(probes), 2 * probes.row_bytes + 16 * people, device, least=1024):
            features = probes[tile].read(device)
            scores = torch.as_tensor(method.score(features), device=device).detach()
            if scores.shape != (len(features), people):
                raise InputError(
                    f"score must give a number for each of {len(features)} probes and "
                    f"{people} people, but gave shape {tuple(scores.shape)}."
                )
            best, first = scores.max(1)
            genuine = scores.gather(1, own[tile, None])[:, 0]
            rank = true_ranks(scores, own[tile], first)
            parts.append((first, rank, genuine, best, scores.index_select(1, chosen)))
        found = _Answers(*(torch.cat(column).cpu().numpy() for column in zip(*parts, strict=True)))
        if np.isnan(found.best).any():
            raise InputError("score must give a number for each probe and person, but gave NaN.")
        return found


def _number_alike(keys: Sequence[Hashable]) -> Indices:
    """Equal keys get equal numbers."""
    numbers: dict[Hashable, int] = {}
    return np.array([numbers.setdefault(key, len(numbers)) for key in keys])
