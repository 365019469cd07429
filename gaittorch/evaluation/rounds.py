"""Fitting, enrolling and scoring through the rounds of a protocol."""

from copy import copy, deepcopy
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from gaittorch.data import Walk
from gaittorch.data.records import counted, spans_of
from gaittorch.evaluation.metrics import NO_RANK, RIVALS, Trials, true_ranks
from gaittorch.evaluation.splits import Indices, Round, Splits
from gaittorch.methods import Features, Method
from gaittorch.methods.catalogue import is_built_in
from gaittorch.runtime.clock import Clock
from gaittorch.runtime.errors import DataError, InputError
from gaittorch.runtime.files import replacing
from gaittorch.runtime.memory import tiles
from gaittorch.runtime.progress import progress_bar


class _Table(NamedTuple):
    """Values, the row of each walk among them, and the device that is to receive them."""

    values: Tensor
    row: Indices
    device: torch.device

    def of(self, walks: Indices) -> Tensor:
        rows = torch.from_numpy(self.row[walks]).to(self.values.device)
        return self.values.index_select(0, rows).to(self.device)


class Rounds:
    """Plays a protocol's rounds with one method's features.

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
        rows = {walk.id: row for row, walk in enumerate(features.walks)}
        self._row = np.array([rows.get(walk.id, -1) for walk in walks])
        self._table = _Table(features.values, self._row, device)
        self._id = np.array([walk.id for walk in walks])
        self._content = np.unique([w.digest or w.id for w in walks], return_inverse=True)[1]
        self._file = np.unique([walk.path for walk in walks], return_inverse=True)[1]
        self._shares_a_video: Any = False
        self._scores: list[Any] | None = [] if keep_scores else None
        self._copies: set[str] = set()
        self.notes: list[str] = []

    def play(self, method: Method, *, fit: bool = True) -> Trials:
        """Without ``fit``, the method is taken as already fitted."""
        splits = self._splits
        parts, thin_views = [], set()
        total = sum(len(r.probes) for _, test in splits.folds for r in splits.rounds(test))
        with progress_bar("Scoring", total, "probe") as bar:
            for train, test in splits.folds:
                fitted, table = method, self._table
                if train is not None:
                    fitted = self._fitted(method, self._learnable(train, test))
                if (train is not None or not fit) and is_built_in(fitted):
                    fitted, table = self._embedded(fitted, test)
                for round_ in splits.rounds(test):
                    gallery = self._learnable(round_.gallery, round_.probes)
                    if len(set(splits.subject[gallery])) < 2:
                        thin_views.add(round_.label)
                    elif len(round_.probes):
                        if fit and train is None:
                            fitted = self._fitted(method, gallery)
                        parts.append(
                            self._trials(fitted, table, Round(round_.label, gallery, round_.probes))
                        )
                    bar.update(len(round_.probes))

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
        if thin_views:
            where = f" for {spans_of(thin_views)}" if spans_of(thin_views) else ""
            self.notes.append(f"Not scored: a gallery{where} held fewer than two people.")
        if not any(part.enrolled.any() for part in parts):
            raise DataError(
                f"{splits.protocol.name} finds nothing to score: it needs two or more people who "
                f"each have a usable walk to enrol and another to probe. {' '.join(self.notes)}"
            )
        return Trials.joined(parts)

    def _learnable(self, walks: Indices, probes: Indices) -> Indices:
        """Those of ``walks`` that have features and are not a probe under another name."""
        walks = walks[self._row[walks] >= 0]
        copied = np.isin(self._content[walks], self._content[probes])
        self._copies.update(self._id[walks[copied]].tolist())
        return walks[~copied]

    def _embedded(self, method: Any, test: Indices) -> tuple[Method, _Table]:
        """Embed each test walk once, and not again for every gallery that it meets."""
        test = test[self._row[test] >= 0]
        with self._clock.stage("embed"):
            parts = tiles(len(test), self._table.values[0].nbytes, self._device, least=2048)
            values = torch.cat([method.embed(self._table.of(test[part])) for part in parts])
        row = np.full(len(self._row), -1)
        row[test] = np.arange(len(test))
        method = copy(method)
        method.embed = lambda embedded: embedded
        return method, _Table(values, row, self._device)

    def _people(self, walks: Indices) -> Tensor:
        codes = np.unique(self._splits.subject[walks], return_inverse=True)[1]
        return torch.from_numpy(codes).to(self._device)

    def _fitted(self, method: Method, train: Indices) -> Method:
        if len(set(self._splits.subject[train])) < 2:
            raise DataError("fewer than two of the training people have a usable walk.")
        with self._clock.stage("fit"):
            fitted = deepcopy(method)  # So that nothing learned in one round reaches the next.
            fitted.fit(self._table.of(train), self._people(train))
        return fitted

    def _trials(self, method: Method, table: _Table, round_: Round) -> Trials:
        with self._clock.stage("enroll"):
            method.enroll(table.of(round_.gallery), self._people(round_.gallery))
        self._shares_a_video |= np.isin(self._file[round_.probes], self._file[round_.gallery]).any()
        probes, people = round_.probes, np.unique(self._splits.subject[round_.gallery])
        subjects = self._splits.subject[probes]
        truth = np.searchsorted(people, subjects).clip(max=len(people) - 1)
        enrolled = people[truth] == subjects
        predicted, rank = np.full(len(probes), "", people.dtype), np.full(len(probes), NO_RANK)

        genuine, best = (np.full(len(probes), -np.inf, np.float32) for _ in range(2))
        # A spread of the other people stands for them all in the verification curves.
        rivals = np.linspace(0, len(people) - 1, min(len(people), RIVALS), dtype=int)
        impostors = np.full((len(probes), RIVALS), np.nan, np.float32)
        if self._scores is not None:
            self._scores.append((people, np.full((len(probes), len(people)), np.nan, np.float32)))

        usable = np.flatnonzero(self._row[probes] >= 0)
        probe_bytes = 2 * table.values[0].nbytes + 16 * len(people)
        with self._clock.stage("score"):
            for tile in tiles(len(usable), probe_bytes, self._device, least=1024):
                rows = usable[tile]
                scores = torch.as_tensor(method.score(table.of(probes[rows])))
                if scores.shape != (len(rows), len(people)) or scores.isnan().any():
                    raise InputError(
                        f"score must give a number for each of {len(rows)} probes and "
                        f"{len(people)} people, but gave NaN or shape {tuple(scores.shape)}."
                    )
                own = torch.from_numpy(truth[rows]).to(scores.device)
                predicted[rows] = people[scores.argmax(1).cpu().numpy()]
                rank[rows] = true_ranks(scores, own).cpu().numpy()
                genuine[rows] = scores.gather(1, own[:, None])[:, 0].cpu().numpy()
                best[rows] = scores.amax(1).cpu().numpy()
                is_own = (rivals == truth[rows, None]) & enrolled[rows, None]
                impostors[rows, : len(rivals)] = np.where(
                    is_own, np.nan, scores[:, rivals].cpu().numpy()
                )
                if self._scores is not None:
                    self._scores[-1][1][rows] = scores.cpu().numpy()
        return Trials(
            probe=self._id[probes],
            probe_set=self._splits.probe_set[probes].astype(str),
            view=self._splits.label[probes],
            gallery_view=np.full(len(probes), round_.label),
            subject=subjects,
            predicted=predicted,
            rank=np.where(enrolled, rank, NO_RANK),
            enrolled=enrolled,
            genuine=genuine,
            best=best,
            impostors=impostors,
        )

    def save_scores(self, file: Path, trials: Trials) -> None:
        """A row for each trial and a column for each person; NaN where they were not enrolled."""
        assert self._scores is not None
        everyone = np.unique(np.concatenate([people for people, _ in self._scores]))
        table, row = np.full((len(trials), len(everyone)), np.nan, np.float32), 0
        for people, scores in self._scores:
            table[row : row + len(scores), np.searchsorted(everyone, people)] = scores
            row += len(scores)
        labels = {
            name: getattr(trials, name)
            for name in ("probe", "probe_set", "subject", "gallery_view")
        }
        with replacing(file) as partial, partial.open("wb") as stream:
            np.savez(stream, scores=table, people=everyone, **labels)
