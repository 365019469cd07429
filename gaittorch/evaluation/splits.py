"""Applying a protocol to the walks at hand. No walk is ever on both sides of a round."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from fnmatch import fnmatchcase

import numpy as np
from numpy.typing import NDArray

from gaittorch.data import Walk
from gaittorch.data.records import counted, name_filter, natural_key, spans_of
from gaittorch.evaluation.protocols import Protocol
from gaittorch.runtime.errors import DataError
from gaittorch.runtime.files import digest

Indices = NDArray[np.int64]
HOLDOUT_SHARE = 0.7


@dataclass(frozen=True)
class Round:
    """One gallery, and the probes that are scored against it. Both index the walks."""

    view: str
    gallery: Indices
    probes: Indices


class Splits:
    """The rounds of a protocol, in folds that share one training set.

    Attributes:
        probe_set: The name of each walk's probe set, or ``""``.
        folds: The training walks (``None`` if the gallery serves) and test walks of each fold.
        needed: The walks that take part.
        notes: What the protocol lacks in this data.
    """

    def __init__(self, protocol: Protocol, walks: list[Walk], seed: int) -> None:
        self.protocol, self._walks, self._seed = protocol, walks, seed
        self.notes: list[str] = []
        self.subject = np.array([walk.subject for walk in walks])
        self.view = np.array([walk.view for walk in walks])
        names = [walk.walk for walk in walks]
        self._enrollable = _matching(names, protocol.gallery)
        self.probe_set = np.full(len(walks), "", object)
        for name, patterns in protocol.probes.items():
            members = _matching(names, patterns)
            if (shared := np.flatnonzero(members & (self.probe_set != ""))).size:
                raise DataError(f"{names[shared[0]]} is in two probe sets of {protocol.name}.")
            self.probe_set[members] = name
        if protocol.division == "walks":
            self.probe_set[self._enrollable] = ""
        else:
            self.probe_set[~self._enrollable] = ""

        takes_part = self._enrollable | (self.probe_set != "")
        trains = self._among(protocol.train_subjects, "trains", everyone=False)
        tested = self._among(protocol.test_subjects, "tests", everyone=True) & ~trains
        self._check(tested, names)
        self.needed = np.flatnonzero(trains | (tested & (takes_part | (protocol.folds > 1))))
        self.folds: list[tuple[Indices | None, Indices]] = []
        people = sorted(set(self.subject[tested]), key=natural_key)
        for fold in range(protocol.folds):
            held_out = np.isin(self.subject, people[fold :: protocol.folds])
            train = np.flatnonzero(trains | (tested & ~held_out))
            self.folds.append(
                (train if len(train) else None, np.flatnonzero(held_out & takes_part))
            )

    def rounds(self, test: Indices) -> Iterator[Round]:
        """The rounds over one fold's test walks."""
        for view in sorted(set(self.view[test]), key=natural_key):
            same = self.view[test] == view
            own = test[same]
            if self.protocol.division == "leave-one-out":
                yield from self._each_left_out(view, own)
            elif self.protocol.division == "holdout":
                enrolled = self._holdout_gallery(own)
                yield Round(view, enrolled, np.setdiff1d(own, enrolled))
            else:
                asked = test[~same] if self.protocol.cross_view else own
                yield Round(view, own[self._enrollable[own]], asked[self.probe_set[asked] != ""])

    def _each_left_out(self, view: str, own: Indices) -> Iterator[Round]:
        """Another camera's record of the probe is left out with it; another pass is not."""
        walks = [self._walks[index] for index in own]
        recording = np.array([digest(walk.recording) for walk in walks])
        path = np.array([walk.path for walk in walks])
        for place, probe in enumerate(own):
            simultaneous = (recording == recording[place]) & (path != path[place])
            yield Round(view, own[~simultaneous & (own != probe)], own[place : place + 1])

    def _holdout_gallery(self, own: Indices) -> Indices:
        """A seeded share of each person's recordings, the same in every view that has them."""
        lots = [digest(self._seed, self._walks[index].recording) for index in own]
        by_person = defaultdict(set)
        for index, lot in zip(own, lots, strict=True):
            by_person[self.subject[index]].add(lot)
        enrolled = []
        for drawn in by_person.values():
            count = max(min(int(HOLDOUT_SHARE * len(drawn) + 0.5), len(drawn) - 1), 1)
            enrolled += sorted(drawn)[:count]
        return own[np.isin(lots, enrolled)]

    def _among(self, subjects: str | None, verb: str, *, everyone: bool) -> NDArray[np.bool]:
        if subjects is None:
            return np.full(len(self.subject), everyone)
        present = set(self.subject.tolist())
        found = list(filter(name_filter(subjects), present))
        wanted = f"{self.protocol.name} {verb} on subjects {subjects}"
        if len(found) < 2 * self.protocol.folds:
            raise DataError(
                f"{wanted}, but the data holds only {spans_of(present)}. Use a protocol that "
                "needs no separate people, such as casia-b-same-view or holdout."
            )
        first, _, last = subjects.partition("-")
        if (first + last).isdigit() and last and len(found) <= int(last) - int(first):
            self.notes.append(f"{wanted}, but the data holds only {spans_of(found)} of them.")
        return np.isin(self.subject, found)

    def _check(self, tested: NDArray[np.bool], names: list[str]) -> None:
        protocol = self.protocol
        if len(people := set(self.subject[tested].tolist())) < 2:
            raise DataError(
                f"recognition needs at least two people, but the data has {spans_of(people)} only. "
                "Each person needs a folder of their own, with a folder for each walk inside it."
            )
        present = set(self.probe_set[tested])
        for side, found, patterns in (
            ("enrols", self._enrollable[tested].any(), protocol.gallery),
            ("probes with", present - {""}, sum(map(tuple, protocol.probes.values()), ())),
        ):
            if not found:
                raise DataError(
                    f"{protocol.name} {side} the walks {', '.join(patterns)}, but the data has "
                    f"{spans_of(names) or 'no named walks'}. Use --protocol holdout or "
                    "leave-one-out, which fit any data."
                )
        if lacking := [name for name in protocol.probes if name not in present]:
            self.notes.append(f"The data has no probes of the set {', '.join(lacking)}.")
        views = set(self.view[tested].tolist())
        if protocol.cross_view and len(views) < 2:
            raise DataError(
                f"{protocol.name} compares different views, but the data has "
                f"{counted(len(views), 'view')}. Use a same-view protocol."
            )


def _matching(names: list[str], patterns: Iterable[str]) -> NDArray[np.bool]:
    matches = {name for name in set(names) for pattern in patterns if fnmatchcase(name, pattern)}
    return np.array([name in matches for name in names])
