"""What is known about a walk apart from its pixels."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import lru_cache

from gaittorch.runtime.errors import InputError

UNREADABLE = "unreadable file"
NOT_READ = "other file"
_SPAN = re.compile(r"([0-9]{1,18})(?:-([0-9]{1,18})(?:/([1-9][0-9]{0,17}))?)?")
_SHORT_SPAN = 256
_FRAME_RANGE = re.compile(r"(.+):[0-9]+-[0-9]+")

Names = str | Iterable[str | int] | None
"""Subjects or views: a list, or text such as ``001-074,080`` or ``1-9/2``. ``None`` means all."""


@dataclass(frozen=True)
class Record:
    """One walk seen by one camera. Labels that the data does not have are empty.

    Attributes:
        path: The folder of frames, array or video, relative to the data's root. A range of a
            folder's frames follows it, as in ``Seq00/0000024:12-45``.
        background: Likewise, a picture or clip of a video's empty scene.
        recording_id: Names its recording where the other labels do not.
    """

    subject: str
    condition: str
    take: str
    view: str
    path: str
    background: str = ""
    recording_id: str = field(default="", kw_only=True)

    @staticmethod
    def labelled(
        path: str,
        subject: str,
        condition: str = "",
        take: str = "",
        view: str = "",
        background: str = "",
    ) -> "Record":
        """A record with its labels in standard form: ``NM, 1, 90`` becomes ``nm, 01, 090``."""
        take = f"{int(take):02d}" if is_number(take) else take
        view = f"{int(view):03d}" if is_number(view) else view
        return Record(subject, condition.lower(), take, view, path, background)

    @property
    def walk(self) -> str:
        """Such as ``nm-01``. The views of one walk share it."""
        return "-".join(filter(None, (self.condition, self.take)))

    @property
    def recording(self) -> tuple[str, str]:
        """Shared by the simultaneous views of a walk, and by the passes of a video."""
        return self.subject, self.recording_id or (self.walk if self.take else self.path)

    @property
    def cut_from(self) -> str:
        """The folder that its frames are a range of, or nothing if they are all of one."""
        return match[1] if (match := _FRAME_RANGE.fullmatch(self.path)) else ""

    @property
    def name(self) -> str:
        """Such as ``001/nm-01/090``."""
        return "/".join(filter(None, (self.subject, self.walk, self.view)))


@dataclass(frozen=True)
class Walk(Record):
    """A record once it is packed: one sequence.

    Attributes:
        frames: Usable frames. A walk with none stays listed, since as a probe it counts as wrong.
        mirrored: Whether it was flipped to walk leftward.
        digest: Of its pixels. Walks that share one are copies of each other.
        part: Which pass of its video it is, from 1. Other walks have 0.
        start_s: When that pass begins in its video.
    """

    frames: int = 0
    mirrored: bool = False
    digest: str = ""
    part: int = 0
    start_s: float = 0.0

    @property
    def when(self) -> str:
        """Where to find a pass in its video, to follow its name."""
        return f" (from {self.start_s:.1f} s)" if self.part else ""

    @property
    def id(self) -> str:
        """Its path, and for a pass its number, as in ``alice/monday.mp4#2``."""
        return f"{self.path}#{self.part}" if self.part else self.path


@dataclass(frozen=True)
class Skip:
    """Something that was left out, and why.

    Attributes:
        kind: What it was, for counting: ``unreadable file``, ``blank frame`` and so on.
    """

    kind: str
    path: str
    reason: str = ""
    count: int = 1


def summarise_skips(skips: Iterable[Skip], examples: int | None = 3) -> list[str]:
    """A count for each kind, each followed by its first ``examples`` (or all, with ``None``)."""
    by_kind = defaultdict(list)
    for skip in skips:
        by_kind[skip.kind].append(skip)
    lines = []
    for kind, group in by_kind.items():
        lines.append(f"Skipped {counted(sum(skip.count for skip in group), kind)}:")
        for skip in group[:examples]:
            lines.append(f"  {skip.path}: {skip.reason or counted(skip.count, 'frame')}")
        if more := len(group) - len(group[:examples]):
            lines.append(f"  and {more:,} more")
    return lines


def counted(count: int, noun: str) -> str:
    head, of, rest = noun.partition(" of ")
    return f"{count:,} {head}{'' if count == 1 else 's'}{of}{rest}"


def is_number(text: str) -> bool:
    return text.isascii() and text.isdigit() and len(text) <= 18


@lru_cache(maxsize=1 << 14)
def natural_key(text: str) -> tuple[str, ...]:
    """Sorts ``2`` before ``10``."""
    return tuple(part.zfill(24) if part.isdigit() else part for part in re.split(r"(\d+)", text))


def _parts(names: str | Iterable[str | int]) -> list[str]:
    return [str(part).strip() for part in (names.split(",") if isinstance(names, str) else names)]


def _span(part: str) -> range:
    """The numbers that ``7``, ``001-074`` or, in steps of two, ``1-9/2`` stands for."""
    if not (match := _SPAN.fullmatch(part)):
        return range(0)
    return range(int(match[1]), int(match[2] or match[1]) + 1, int(match[3] or 1))


def count_names(names: str) -> int:
    """How many subjects or views ``names`` asks for, if none is named twice."""
    return sum(len(_span(part)) or 1 for part in set(_parts(names)) - {""})


def name_filter(names: Names) -> Callable[[str], bool]:
    """A test for being among ``names``. Numbers match whatever their leading zeros."""
    if names is None:
        return lambda name: True
    exact = set(_parts(names))
    # Short spans are spelled out, so that a list of thousands costs one look-up a name.
    numbers = {number for span in map(_span, exact) if len(span) <= _SHORT_SPAN for number in span}
    spans = [span for span in map(_span, exact) if len(span) > _SHORT_SPAN]
    return lambda name: (
        name in exact
        or (is_number(name) and (int(name) in numbers or any(int(name) in s for s in spans)))
    )


def select(records: list[Record] | list[Walk], subjects: Names, views: Names) -> list[int]:
    """Indices of the records with these subjects and views. Every name must match one."""
    chosen = list(range(len(records)))
    for label, names in ("subject", subjects), ("view", views):
        if names is None:
            continue
        parts = _parts(names)
        present = {getattr(records[index], label) for index in chosen}
        numbers = {int(name) for name in present if is_number(name)}
        for part in parts or [""]:
            if part not in present and not _meets(_span(part), numbers):
                raise InputError(
                    f"no {label} matches {part!r}. The data has: {spans_of(present) or 'none'}."
                )
        wanted = set(filter(name_filter(parts), present))
        chosen = [index for index in chosen if getattr(records[index], label) in wanted]
    return chosen


def _meets(span: range, numbers: set[int]) -> bool:
    if len(span) < len(numbers):
        return not numbers.isdisjoint(span)
    return any(number in span for number in numbers)


def spans_of(names: Iterable[str], most: int = 12) -> str:
    """Names in short form, such as ``001-074, 080``."""
    runs: list[list[str]] = []
    for name in sorted(set(names) - {""}, key=natural_key):
        before = runs[-1][-1] if runs else ""
        if is_number(name) and is_number(before) and int(name) == int(before) + 1:
            runs[-1][1:] = [name]
        else:
            runs.append([name])
    more = ", ..." if len(runs) > most else ""
    return ", ".join("-".join(run) for run in runs[:most]) + more
