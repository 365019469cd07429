"""Applying a protocol to the walks at hand. No walk is ever on both sides of a split."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from fnmatch import fnmatchcase
from itertools import chain

import numpy as np
from numpy.typing import NDArray

from gaittorch.data import Walk
from gaittorch.data.names import natural_key
from gaittorch.data.selection import count_names, name_filter
from gaittorch.data.wording import format_ranges
from gaittorch.protocols.definitions import PROTOCOLS, Protocol
from gaittorch.runtime.errors import DataError
from gaittorch.runtime.files import digest

Indices = NDArray[np.int64]
HOLDOUT_SHARE = 0.7


@dataclass(frozen=True)
class Split:
    """One gallery, and the probes that are scored against it. Both index the walks."""

    label: str
    gallery: Indices
    probes: Indices


class Splits:
    """The splits of a protocol, in folds that share one training set.

    Attributes:
        label: Each walk's view or, across conditions, its condition.
        probe_set: The name of each walk's probe set, or ``""``.
        folds: The training walks (``None`` if the gallery serves) and test walks of each fold.
        needed: The walks that take part.
        notes: What the protocol lacks in this data.
    """

    def __init__(
        self, protocol: Protocol, walks: list[Walk], seed: int, *, trains: bool = True
    ) -> None:
        """Without ``trains``, no walk is needed for training."""
        self.protocol, self.walks, self._seed = protocol, walks, seed
        self.notes: list[str] = []
        self.subject = np.array([walk.subject for walk in walks])
        self.view = np.array([walk.view for walk in walks])
        self.label = np.array([getattr(walk, protocol.across or "view") for walk in walks])
        names = [walk.walk for walk in walks]
        self._enrollable = _matching(names, protocol.gallery)
        self.probe_set = np.full(len(walks), "", object)
        for name, patterns in protocol.probes.items():
            members = _matching(names, patterns)
            if (shared := np.flatnonzero(members & (self.probe_set != ""))).size:
                raise DataError(f"{names[shared[0]]} is in two probe sets of {protocol.name}.")
            self.probe_set[members] = name
        if protocol.division != "walks":
            self.probe_set[~self._enrollable] = ""
        elif protocol.diagonal or not protocol.across:
            self.probe_set[self._enrollable] = ""

        takes_part = self._enrollable | (self.probe_set != "")
        if trains:
            trainers = self._among(protocol.train_subjects, "trains", everyone=False)
        else:
            trainers = _named(self.subject, protocol.train_subjects or "")
        tested = self._among(protocol.test_subjects, "tests", everyone=True)
        if protocol.test_subjects and (both := set(self.subject[tested & trainers].tolist())):
            self.notes.append(f"Subjects {format_ranges(both)} train, and so are not tested.")
        tested &= ~trainers
        self._trainers, self._tested = trainers, tested
        self._check(tested, names)
        if protocol.across == "view":
            self._check_ranges(tested)
        self.needed = np.flatnonzero(
            (trainers & trains) | (tested & (takes_part | (protocol.folds > 1)))
        )
        self.folds: list[tuple[Indices | None, Indices]] = []
        people = sorted(set(self.subject[tested].tolist()), key=natural_key)
        if len(people) < protocol.folds:
            raise DataError(
                f"{protocol.name} has {protocol.folds} folds for {len(people)} people. Use fewer."
            )
        if protocol.open_set:
            self._enrollable &= np.isin(self.subject, people[::2])
        for fold in range(protocol.folds):
            held_out = np.isin(self.subject, people[fold :: protocol.folds])
            train = np.flatnonzero((trainers | (tested & ~held_out)) & trains)
            self.folds.append(
                (train if len(train) else None, np.flatnonzero(held_out & takes_part))
            )

    def of_fold(self, test: Indices) -> Iterator[Split]:
        """The splits over one fold's test walks."""
        for view in sorted(set(self.view[test].tolist()), key=natural_key):
            own = test[self.view[test] == view]
            if self.protocol.division == "leave-one-out":
                yield from self._each_left_out(view, own)
            elif self.protocol.division == "holdout":
                enrolled = self._holdout_gallery(own)
                yield Split(view, enrolled, np.setdiff1d(own, enrolled))
            else:
                asked = test if self.protocol.across == "view" else own
                asked = asked[self.probe_set[asked] != ""]
                for label in sorted(set(self.label[own].tolist()), key=natural_key):
                    gallery = own[self._enrollable[own] & (self.label[own] == label)]
                    crossing = self.protocol.across and not self.protocol.diagonal
                    yield Split(
                        label, gallery, asked[self.label[asked] != label] if crossing else asked
                    )

    def __iter__(self) -> Iterator[Split]:
        return (split for _, test in self.folds for split in self.of_fold(test))

    def gallery_of(self, probe: int, label: str) -> Indices:
        """The gallery with this label that a probe meets."""
        test = next(test for _, test in self.folds if probe in test)
        splits = self.of_fold(test)
        return next(s.gallery for s in splits if s.label == label and probe in s.probes)

    def why_left_out(self, index: int) -> str | None:
        """The reason that a walk is in no split, unless it is there for training."""
        protocol = self.protocol
        if self._trainers[index]:
            return None
        if not self._tested[index]:
            return "their people neither train nor are tested"
        if self.probe_set[index] == "" and not self._enrollable[index]:
            if protocol.open_set and _matching([self.walks[index].walk], protocol.gallery)[0]:
                return "their people are kept out of the gallery, to stand for strangers"
            return "they match neither the gallery's patterns nor a probe set's"
        if protocol.division != "walks":
            return "their view does not have two people, one of them recorded twice"
        if self._enrollable[index]:
            return "they meet no probes, or no second person is enrolled with them"
        return "no gallery of two or more people is there for them to meet"

    def _each_left_out(self, view: str, own: Indices) -> Iterator[Split]:
        """A recording is left out whole, with its other passes and its other cameras."""
        recordings = defaultdict(list)
        for index in own.tolist():
            recordings[self.walks[index].recording].append(index)
        if len(recordings) > len(set(self.subject[own].tolist())):
            for probes in recordings.values():
                yield Split(view, np.setdiff1d(own, probes), np.array(probes))

    def _holdout_gallery(self, own: Indices) -> Indices:
        """A seeded share of each person's recordings, the same in every view that has them."""
        lots = [digest(self._seed, self.walks[index].recording) for index in own]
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
        wanted = f"{self.protocol.name} {verb} on subjects {format_ranges(subjects.split(','))}"
        if len(found) < 2 * self.protocol.folds:
            raise DataError(
                f"{wanted}, but the data holds only {format_ranges(present)}. Use a protocol that "
                "needs no separate people, such as casia-b-same-view or holdout."
            )
        if len(found) < count_names(subjects):
            self.notes.append(f"{wanted}, but the data holds only {format_ranges(found)} of them.")
        return np.isin(self.subject, found)

    def _check(self, tested: NDArray[np.bool], names: list[str]) -> None:
        protocol = self.protocol
        if len(people := set(self.subject[tested].tolist())) < 2:
            raise DataError(
                f"recognition needs at least two people, but the data has {format_ranges(people)} "
                "only. Each person needs a folder of their own, with a folder for each walk "
                "inside it."
            )
        present = set(self.probe_set[tested])
        for side, found, patterns in (
            ("enrols", self._enrollable[tested].any(), protocol.gallery),
            ("probes with", present - {""}, sum(map(tuple, protocol.probes.values()), ())),
        ):
            if not found:
                raise DataError(
                    f"{protocol.name} {side} the walks {', '.join(patterns)}, but the data has "
                    f"{format_ranges(names) or 'no named walks'}. Use --protocol holdout or "
                    "leave-one-out, which fit any data."
                )
        if lacking := [name for name in protocol.probes if name not in present]:
            self.notes.append(f"The data has no probes of the set {', '.join(lacking)}.")
        if protocol is not PROTOCOLS.get(protocol.name):  # A user's pattern may hold a slip.
            listed = chain(protocol.gallery, *protocol.probes.values())
            distinct = list(set(names))
            if idle := [one for one in listed if not _matching(distinct, [one]).any()]:
                self.notes.append(f"No walk matches {format_ranges(idle)}.")
        if protocol.across and not protocol.diagonal and len(set(self.label[tested])) < 2:
            raise DataError(
                f"{protocol.name} compares different {protocol.across}s, but the data has "
                f"1 {protocol.across}. Use another protocol, such as holdout."
            )

    def _check_ranges(self, tested: NDArray[np.bool]) -> None:
        """Views that are ranges of one folder are parts of one sequence, and may share frames."""
        enrolled, asked = (
            {self.walks[index].cut_from for index in np.flatnonzero(tested & side)}
            for side in (self._enrollable, self.probe_set != "")
        )
        if both := (enrolled & asked) - {""}:
            raise DataError(
                f"{self.protocol.name} would put parts of {min(both)} on both sides. Enrol the "
                "walks gallery and probe with the walks probe, as ou-lp does."
            )


def training_walks(protocol: Protocol, walks: list[Walk]) -> Indices:
    """What a model for this protocol may train on: its training people, or else its gallery."""
    if protocol.train_subjects:
        subjects = np.array([walk.subject for walk in walks])
        chosen = np.flatnonzero(_named(subjects, protocol.train_subjects))
    elif protocol.division == "walks" and protocol.folds == 1 and not protocol.across:
        chosen = gallery_walks(protocol, walks)
    else:
        raise DataError(f"{protocol.name} has no one training set. Choose people with --subjects.")
    if not chosen.size:
        raise DataError(f"the data has none of the walks that {protocol.name} trains on.")
    return chosen


def gallery_walks(protocol: Protocol, walks: list[Walk]) -> Indices:
    """Those that match the protocol's patterns for the gallery."""
    return np.flatnonzero(_matching([walk.walk for walk in walks], protocol.gallery))


def _named(subjects: NDArray[np.str_], names: str) -> NDArray[np.bool]:
    return np.isin(subjects, list(filter(name_filter(names), set(subjects.tolist()))))


def _matching(names: list[str], patterns: Iterable[str]) -> NDArray[np.bool]:
    """Case makes no difference, as conditions are lower-cased when they are read."""
    lower = [pattern.lower() for pattern in patterns]
    matches = {name for name in set(names) if any(fnmatchcase(name.lower(), p) for p in lower)}
    return np.array([name in matches for name in names])
