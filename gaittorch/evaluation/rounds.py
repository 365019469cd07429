"""Fitting, enrolling and scoring through the rounds of a protocol."""

from copy import deepcopy
from typing import Any

import numpy as np
import torch
from torch import Tensor

from gaittorch.data import Walk
from gaittorch.data.records import counted, spans_of
from gaittorch.evaluation.metrics import NO_RANK, Trials, true_ranks
from gaittorch.evaluation.splits import Indices, Round, Splits
from gaittorch.methods import Features, Method
from gaittorch.runtime.clock import Clock
from gaittorch.runtime.errors import DataError, InputError
from gaittorch.runtime.memory import tiles
from gaittorch.runtime.progress import progress_bar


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
    ) -> None:
        self._splits, self._values, self._device, self._clock = (
            splits,
            features.values,
            device,
            clock,
        )
        rows = {walk.id: row for row, walk in enumerate(features.walks)}
        self._row = np.array([rows.get(walk.id, -1) for walk in walks])
        self._id = np.array([walk.id for walk in walks])
        self._content = np.unique([walk.digest for walk in walks], return_inverse=True)[1]
        self._file = np.unique([walk.path for walk in walks], return_inverse=True)[1]
        self._shares_a_video: Any = False
        self._copies: set[str] = set()
        self.notes: list[str] = []

    def play(self, method: Method) -> Trials:
        splits = self._splits
        parts, thin_views = [], set()
        total = sum(len(r.probes) for _, test in splits.folds for r in splits.rounds(test))
        with progress_bar("Scoring", total, "probe") as bar:
            for train, test in splits.folds:
                if train is not None:
                    fitted = self._fitted(method, self._learnable(train, test))
                for round_ in splits.rounds(test):
                    gallery = self._learnable(round_.gallery, round_.probes)
                    if len(set(splits.subject[gallery])) < 2:
                        thin_views.add(round_.view)
                    elif len(round_.probes):
                        if train is None:
                            fitted = self._fitted(method, gallery)
                        parts.append(
                            self._trials(fitted, Round(round_.view, gallery, round_.probes))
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
            where = f" in view {spans_of(thin_views)}" if spans_of(thin_views) else ""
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

    def _features(self, walks: Indices) -> Tensor:
        rows = torch.from_numpy(self._row[walks]).to(self._values.device)
        return self._values.index_select(0, rows).to(self._device)

    def _people(self, walks: Indices) -> Tensor:
        codes = np.unique(self._splits.subject[walks], return_inverse=True)[1]
        return torch.from_numpy(codes).to(self._device)

    def _fitted(self, method: Method, train: Indices) -> Method:
        if len(set(self._splits.subject[train])) < 2:
            raise DataError("fewer than two of the training people have a usable walk.")
        with self._clock.stage("fit"):
            fitted = deepcopy(method)  # So that nothing learned in one round reaches the next.
            fitted.fit(self._features(train), self._people(train))
        return fitted

    def _trials(self, method: Method, round_: Round) -> Trials:
        with self._clock.stage("enroll"):
            method.enroll(self._features(round_.gallery), self._people(round_.gallery))
        self._shares_a_video |= np.isin(self._file[round_.probes], self._file[round_.gallery]).any()
        probes, people = round_.probes, np.unique(self._splits.subject[round_.gallery])
        subjects = self._splits.subject[probes]
        truth = np.searchsorted(people, subjects).clip(max=len(people) - 1)
        enrolled = people[truth] == subjects
        predicted, rank = np.full(len(probes), "", people.dtype), np.full(len(probes), NO_RANK)

        usable = np.flatnonzero(self._row[probes] >= 0)
        probe_bytes = 2 * self._values[0].nbytes + 16 * len(people)
        with self._clock.stage("score"):
            for tile in tiles(len(usable), probe_bytes, self._device, least=1024):
                rows = usable[tile]
                scores = torch.as_tensor(method.score(self._features(probes[rows])))
                if scores.shape != (len(rows), len(people)) or scores.isnan().any():
                    raise InputError(
                        f"score must give a number for each of {len(rows)} probes and "
                        f"{len(people)} people, but gave NaN or shape {tuple(scores.shape)}."
                    )
                own = torch.from_numpy(truth[rows]).to(scores.device)
                predicted[rows] = people[scores.argmax(1).cpu().numpy()]
                rank[rows] = true_ranks(scores, own).cpu().numpy()
        return Trials(
            probe=self._id[probes],
            probe_set=self._splits.probe_set[probes].astype(str),
            view=self._splits.view[probes],
            gallery_view=np.full(len(probes), round_.view),
            subject=subjects,
            predicted=predicted,
            rank=np.where(enrolled, rank, NO_RANK),
            enrolled=enrolled,
        )
