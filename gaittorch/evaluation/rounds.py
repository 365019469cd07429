"""Fitting, enrolling and scoring through the rounds of a protocol."""

from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from copy import copy, deepcopy
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from gaittorch.data import Walk
from gaittorch.data.records import counted, spans_of, summarise_skips
from gaittorch.data.tables import Table
from gaittorch.evaluation.metrics import NO_RANK, RIVALS, Trials, true_ranks
from gaittorch.evaluation.splits import Indices, Round, Splits
from gaittorch.methods import Features, Method
from gaittorch.methods.catalogue import is_built_in
from gaittorch.methods.contract import Embedded, fit_on
from gaittorch.methods.features import embedded
from gaittorch.runtime import ranks
from gaittorch.runtime.clock import Clock
from gaittorch.runtime.devices import seeded
from gaittorch.runtime.errors import DataError, InputError
from gaittorch.runtime.files import replacing
from gaittorch.runtime.memory import require, tiles
from gaittorch.runtime.progress import progress_bar
from gaittorch.runtime.threads import threaded_map


@dataclass(frozen=True)
class _Played:
    """One round's trials and times and, if they were asked for, its scores for ``people``."""

    trials: Trials
    clock: Clock
    people: NDArray[np.str_]
    scores: NDArray[np.float32] | None


class _Scored(NamedTuple):
    """For each probe: its best candidate, its own person's rank and score, and other scores."""

    first: Indices
    rank: Indices
    genuine: NDArray[np.float32]
    best: NDArray[np.float32]
    columns: NDArray[np.float32]


class Rounds:
    """Plays a protocol's rounds with one method's features. Threads and ranks share the rounds.

    Attributes:
        notes: What had to be left out, once ``play`` has run.
    """

    def __init__(
        self,
        walks: list[Walk],
        splits: Splits,
        features: Features,
        device: torch.device,
        clock: Clock,
        *,
        keep_scores: bool = False,
    ) -> None:
        self._splits, self._device, self._clock = splits, device, clock
        rows, ids = {w.id: row for row, w in enumerate(features.walks)}, [w.id for w in walks]
        row = np.array([rows.get(name, -1) for name in ids])
        # A row for every walk, of which only the usable ones are ever read.
        self._usable, self._table = row >= 0, features.table[row.clip(0)] if rows else None
        self._id = np.array(ids)
        self._content = _numbered([walk.digest or walk.id for walk in walks])
        self._clip = _numbered([(walk.recording, walk.view) for walk in walks])
        self._in_a_round = np.zeros(len(walks), bool)
        self._skips = features.skips
        self._names, self._person = np.unique(splits.subject, return_inverse=True)
        self._keep_scores, self._shares_a_video = keep_scores, False
        self._played: list[_Played] = []
        self._copies: set[str] = set()
        self.notes: list[str] = []

    def play(self, method: Method, *, fit: bool = True) -> Trials:
        """Without ``fit``, the method is taken as already fitted."""
        for train, test in self._splits.folds if self._table else ():
            self._played += self._fold(method, train, test, fit)
        if self._copies:
            self.notes.append(
                f"Kept {counted(len(self._copies), 'sequence')} out of the gallery or training for "
                f"being identical to a probe, such as {min(self._copies)}."
            )
        if self._shares_a_video:
            self.notes.append(
                "Passes of one recording are on both sides, with the same clothes, light and "
                "camera. That checks the pipeline, but overstates accuracy."
            )
        if not any(played.trials.enrolled.any() for played in self._played):
            raise self._error(
                f"{self._splits.protocol.name} finds nothing to score: it needs two or more people "
                "who each have a usable recording to enrol and another to probe.",
                *self._left_out(),
            )
        self.notes += self._left_out()
        return Trials.joined([played.trials for played in self._played])

    def _left_out(self) -> Iterator[str]:
        """A count of the walks that took no part, for each reason. Skips explain the unusable."""
        skipped = ~self._usable & np.isin(np.arange(len(self._id)), self._splits.needed)
        by_reason = defaultdict(list)
        for index in np.flatnonzero(~self._in_a_round & ~skipped).tolist():
            if reason := self._splits.why_left_out(index):
                by_reason[reason].append(index)
        for reason, walks in by_reason.items():
            views = spans_of(self._splits.view[walks].tolist())
            where = f" (view {views})" if views else ""
            yield (
                f"Left out {counted(len(walks), 'sequence')}{where}, such as "
                f"{self._id[walks[0]]}: {reason}."
            )

    def _error(self, *lines: str) -> DataError:
        """With what was skipped, which is often the real cause."""
        return DataError("\n".join([*lines, *self.notes, *summarise_skips(self._skips)]))

    def _fold(self, method: Any, train: Indices | None, test: Indices, fit: bool) -> list[_Played]:
        table, built_in = self._table, is_built_in(method)
        assert table is not None
        if train is not None:
            self._in_a_round[train] = True
            method = self._fitted(method, table, self._learnable(train, test), self._clock)
        refit = fit and train is None
        if built_in and not refit and (known := test[self._usable[test]]).size:
            # Each test walk is embedded once, and not again for every gallery that it meets.
            with self._clock.stage("embed"):
                values = Table.of(embedded(method, table[known], self._device))
            table = values[np.searchsorted(known, np.arange(len(table))).clip(max=len(known) - 1)]
            method = Embedded(method)

        sizes = [(len(r.gallery), len(r.probes)) for r in self._playable(test)]
        largest, probes = max(sizes, default=(0, 0))[0], sum(count for _, count in sizes)
        if self._keep_scores:
            size = 8 * probes * len(np.unique(self._person[test]))
            require(size, f"keeping the scores of {probes:,} trials", torch.device("cpu"))
        seed, shares = torch.initial_seed(), ranks.count()

        def one(numbered: tuple[int, Round]) -> tuple[int, _Played]:
            number, round_ = numbered
            clock = Clock(self._device)
            if refit:
                own = self._fitted(method, table, round_.gallery, clock)
            else:
                own = copy(method) if built_in else method
            played = self._trials(own, table, round_, clock)
            bar.update(shares * len(round_.probes))
            return number, played

        def one_seeded(numbered: tuple[int, Round]) -> tuple[int, _Played]:
            with seeded(seed, self._device):  # So that it does not matter which rank has it.
                return one(numbered)

        round_bytes = largest * (16 * table.row_bytes + 64 * largest) + (refit << 28)
        work: Any = partial(map, one_seeded)
        if built_in:  # A user's method may not be safe in threads.
            work = partial(threaded_map, one, device=self._device, item_bytes=round_bytes)
        with progress_bar("Scoring", probes, "probe") as bar, self._clock.overlapping() as clocks:
            found: dict[int, _Played] = dict(ranks.spread(work, enumerate(self._playable(test))))
            played = [found[number] for number in sorted(found)]
            clocks += [part.clock for part in played]
        return played

    def _playable(self, test: Indices) -> Iterator[Round]:
        """The rounds that have something to score."""
        for round_ in self._splits.rounds(test):
            gallery, probes = self._learnable(round_.gallery, round_.probes), round_.probes
            if len(probes) and len(np.unique(self._person[gallery])) >= 2:
                self._in_a_round[round_.gallery] = self._in_a_round[probes] = True
                self._shares_a_video |= bool(np.isin(self._clip[probes], self._clip[gallery]).any())
                yield Round(round_.label, gallery, probes)

    def _learnable(self, walks: Indices, probes: Indices) -> Indices:
        """Those of ``walks`` that have features and are not a probe under another name."""
        walks = walks[self._usable[walks]]
        copied = np.isin(self._content[walks], self._content[probes])
        self._copies.update(self._id[walks[copied]].tolist())
        return walks[~copied]

    def _people(self, walks: Indices) -> Tensor:
        codes = np.unique(self._person[walks], return_inverse=True)[1]
        return torch.from_numpy(codes).to(self._device, non_blocking=True)

    def _fitted(self, method: Method, table: Table, train: Indices, clock: Clock) -> Method:
        if len(np.unique(self._person[train])) < 2:
            raise self._error("fewer than two of the training people have a usable walk.")
        with clock.stage("fit"):
            fitted = deepcopy(method)  # So that nothing learned in one round reaches the next.
            fit_on(fitted, table[train], self._people(train), self._device)
        return fitted

    def _trials(self, method: Method, table: Table, round_: Round, clock: Clock) -> _Played:
        with clock.stage("enroll"):
            method.enroll(table[round_.gallery].read(self._device), self._people(round_.gallery))
        probes, codes = round_.probes, np.unique(self._person[round_.gallery])
        people = self._names[codes]
        truth = np.searchsorted(codes, self._person[probes]).clip(max=len(people) - 1)
        enrolled = codes[truth] == self._person[probes]
        predicted, rank = np.full(len(probes), "", people.dtype), np.full(len(probes), NO_RANK)

        genuine, best = (np.full(len(probes), -np.inf, np.float32) for _ in range(2))
        # A spread of the other people stands for them all in the verification curves.
        rivals = np.linspace(0, len(people) - 1, min(len(people), RIVALS), dtype=int)
        impostors = np.full((len(probes), RIVALS), np.nan, np.float32)
        kept = np.full((len(probes), len(people)), np.nan, "f4") if self._keep_scores else None

        usable = np.flatnonzero(self._usable[probes])
        if len(usable):
            with clock.stage("score"):
                columns = np.arange(len(people)) if self._keep_scores else rivals
                found = self._scored(method, table[probes[usable]], truth[usable], people, columns)
            predicted[usable], rank[usable] = people[found.first], found.rank
            genuine[usable], best[usable] = found.genuine, found.best
            if kept is not None:
                kept[usable] = found.columns
            is_own = (rivals == truth[usable, None]) & enrolled[usable, None]
            rival_scores = found.columns if kept is None else found.columns[:, rivals]
            impostors[usable, : len(rivals)] = np.where(is_own, np.nan, rival_scores)
        trials = Trials(
            probe=self._id[probes],
            probe_set=self._splits.probe_set[probes].astype(str),
            view=self._splits.label[probes],
            gallery_view=np.full(len(probes), round_.label),
            subject=self._splits.subject[probes],
            predicted=predicted,
            rank=np.where(enrolled, rank, NO_RANK),
            enrolled=enrolled,
            genuine=genuine,
            best=best,
            impostors=impostors,
        )
        return _Played(trials, clock, people, kept)

    def _scored(
        self, method: Method, probes: Table, truth: Indices, people: Any, columns: Indices
    ) -> _Scored:
        """Nothing is read back until all tiles are queued, so a GPU is waited for only once."""
        device = self._device
        own, chosen = (torch.from_numpy(a).to(device, non_blocking=True) for a in (truth, columns))
        parts = []
        for tile in tiles(len(probes), 2 * probes.row_bytes + 16 * len(people), device, least=1024):
            features = probes[tile].read(device)
            scores = torch.as_tensor(method.score(features), device=device).detach()
            if scores.shape != (len(features), len(people)):
                raise InputError(
                    f"score must give a number for each of {len(features)} probes and "
                    f"{len(people)} people, but gave shape {tuple(scores.shape)}."
                )
            best, first = scores.max(1)
            genuine = scores.gather(1, own[tile, None])[:, 0]
            rank = true_ranks(scores, own[tile], first)
            parts.append((first, rank, genuine, best, scores.index_select(1, chosen)))
        found = _Scored(*(torch.cat(column).cpu().numpy() for column in zip(*parts, strict=True)))
        if np.isnan(found.best).any():
            raise InputError("score must give a number for each probe and person, but gave NaN.")
        return found

    def save_scores(self, file: Path, trials: Trials) -> None:
        """A row for each trial and a column for each person; NaN where they were not enrolled."""
        everyone = np.unique(np.concatenate([played.people for played in self._played]))
        table, row = np.full((len(trials), len(everyone)), np.nan, np.float32), 0
        for played in self._played:
            rows = slice(row, row := row + len(played.trials))
            table[rows, np.searchsorted(everyone, played.people)] = played.scores
        labels = {
            name: getattr(trials, name)
            for name in ("probe", "probe_set", "subject", "gallery_view")
        }
        with replacing(file) as path, path.open("wb") as stream:
            np.savez(stream, scores=table, people=everyone, **labels)


def _numbered(names: Sequence[Hashable]) -> Indices:
    """Equal names get equal numbers."""
    numbers: dict[Hashable, int] = {}
    return np.array([numbers.setdefault(name, len(numbers)) for name in names])
