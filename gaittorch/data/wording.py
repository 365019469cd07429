"""How counts, labels and skips are written in messages."""

from collections import defaultdict
from collections.abc import Iterable

from gaittorch.data.names import is_number, natural_key
from gaittorch.data.records import Skip


def summarise_skips(skips: Iterable[Skip], examples: int | None = 3) -> list[str]:
    """A count for each kind, each followed by its first ``examples`` (or all, with ``None``)."""
    by_kind = defaultdict(list)
    for skip in skips:
        by_kind[skip.kind].append(skip)
    lines = []
    for kind, group in by_kind.items():
        lines.append(f"Skipped {format_count(sum(skip.count for skip in group), kind)}:")
        for skip in group[:examples]:
            lines.append(f"  {skip.path}: {skip.reason or format_count(skip.count, 'frame')}")
        if more := len(group) - len(group[:examples]):
            lines.append(f"  and {more:,} more")
    return lines


def mark_synthetic(title: str, synthetic: bool) -> str:
    return f"{title} (SYNTHETIC data)" if synthetic else title


def format_count(count: int, noun: str) -> str:
    """Such as ``1 walk``, ``1,200 walks`` or ``2 parts of a video``."""
    head, of, rest = noun.partition(" of ")
    return f"{count:,} {head}{'' if count == 1 else 's'}{of}{rest}"


def format_ranges(names: Iterable[str], limit: int = 12) -> str:
    """Names in short form, such as ``001-074, 080``."""
    runs: list[list[str]] = []  # Each has its first name and, if that is another, its last.
    for name in sorted(set(names) - {""}, key=natural_key):
        before = runs[-1][-1] if runs else ""
        if is_number(name) and is_number(before) and int(name) == int(before) + 1:
            runs[-1] = [runs[-1][0], name]
        else:
            runs.append([name])
    more = ", ..." if len(runs) > limit else ""
    return ", ".join("-".join(run) for run in runs[:limit]) + more
