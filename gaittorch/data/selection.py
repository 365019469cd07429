"""Choosing records by lists and ranges of labels, such as ``001-074,080``."""

import re
from collections.abc import Callable, Iterable, Sequence

from gaittorch.data.names import is_number, name_key
from gaittorch.data.records import Record
from gaittorch.data.wording import format_ranges
from gaittorch.runtime.errors import InputError
from gaittorch.runtime.options import Names

_SPAN = re.compile(r"([0-9]{1,18})(?:-([0-9]{1,18})(?:/([1-9][0-9]{0,17}))?)?")
_SHORT_SPAN = 256


def _parts(names: str | int | Iterable[str | int]) -> list[str]:
    if isinstance(names, str) or not isinstance(names, Iterable):
        names = str(names).split(",")
    return [str(part).strip() for part in names]


def _span(part: str) -> range:
    """The numbers that ``7``, ``001-074`` or, in steps of two, ``1-9/2`` stands for."""
    if not (match := _SPAN.fullmatch(part)):
        return range(0)
    return range(int(match[1]), int(match[2] or match[1]) + 1, int(match[3] or 1))


def count_names(names: str) -> int:
    """How many subjects or views ``names`` asks for, if none is named twice."""
    return sum(len(_span(part)) or 1 for part in set(_parts(names)) - {""})


def name_filter(names: Names) -> Callable[[str], bool]:
    """A test for being among ``names``. Leading zeros, case and spacing make no difference."""
    if names is None:
        return lambda name: True
    keys = {name_key(part) for part in _parts(names)}
    spans = [_span(part) for part in keys]
    # Short spans are spelled out, so that a list of thousands costs one look-up a name.
    numbers = {number for span in spans if len(span) <= _SHORT_SPAN for number in span}
    long_spans = [span for span in spans if len(span) > _SHORT_SPAN]

    def is_wanted(name: str) -> bool:
        if (is_named := name_key(name) in keys) or not is_number(name):
            return is_named
        return int(name) in numbers or any(int(name) in span for span in long_spans)

    return is_wanted


def select(
    records: Sequence[Record], subjects: Names = None, views: Names = None, conditions: Names = None
) -> list[int]:
    """Indices of the records with these labels. Every name must match one."""
    chosen = list(range(len(records)))
    for label, names in ("subject", subjects), ("view", views), ("condition", conditions):
        if names is None:
            continue
        parts = _parts(names)
        present = {getattr(records[index], label) for index in chosen}
        numbers = {int(name) for name in present if is_number(name)}
        keys = {name_key(name) for name in present}
        for part in parts or [""]:
            if name_key(part) not in keys and not _overlaps(_span(part), numbers):
                known = format_ranges(present) or "none"
                raise InputError(f"no {label} matches {part!r}. The data has: {known}.")
        wanted = set(filter(name_filter(parts), present))
        chosen = [index for index in chosen if getattr(records[index], label) in wanted]
    return chosen


def _overlaps(span: range, numbers: set[int]) -> bool:
    """Goes through the shorter of the two, since a span may hold billions."""
    if len(span) < len(numbers):
        return not numbers.isdisjoint(span)
    return any(number in span for number in numbers)
