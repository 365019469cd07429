"""What ``inspect`` says of a store."""

from collections import Counter

from gaittorch.data.names import natural_key
from gaittorch.data.preparation.settings import Preparation
from gaittorch.data.records import Walk
from gaittorch.data.wording import format_count, format_ranges


def describe_walks(
    source: str, layout: str, preparation: Preparation, walks: list[Walk], examples: int | None
) -> list[str]:
    usable = [walk for walk in walks if walk.frames]
    lengths = sorted(walk.frames for walk in usable) or [0]
    subjects = {walk.subject for walk in walks}
    conditions = Counter(walk.condition for walk in usable if walk.condition)
    mirrored = sum(walk.mirrored for walk in usable)
    passes = Counter(walk.path for walk in usable if walk.part)
    rows = {
        "Source": source,
        "Layout": layout,
        "Subjects": f"{len(subjects):,} ({format_ranges(subjects)})",
        "Sequences": f"{len(usable):,} usable of {len(walks):,}",
        "Conditions": ", ".join(f"{name} ({count:,})" for name, count in conditions.items()),
        "Views": format_ranges((walk.view for walk in usable), limit=20),
        "Frames": f"{sum(lengths):,} ({lengths[0]} to {lengths[-1]:,} a sequence)",
        "Stored as": str(preparation),
        "Mirrored": f"{format_count(mirrored, 'sequence')} that walked rightward"
        if mirrored
        else "",
        "Passes": _first_few([f"{path} ({count})" for path, count in passes.items()], examples),
    }
    for title, names in ("Missing", _missing_walks(walks)), ("Identical", _copies(walks)):
        if names:
            rows[title] = f"{len(names):,} ({_first_few(names, examples)})"
    return [f"{title:<11} {text}" for title, text in rows.items() if text]


def _first_few(names: list[str], count: int | None) -> str:
    shown = names[:count]
    return ", ".join(shown if shown == names else [*shown, "..."])


def _missing_walks(walks: list[Walk]) -> list[str]:
    """Sequences that most subjects have and some do not."""
    subjects = sorted({walk.subject for walk in walks}, key=natural_key)
    names = {walk.name for walk in walks}
    slots = Counter(walk.name.removeprefix(walk.subject) for walk in walks)
    usual = [slot for slot, count in slots.items() if 2 * count > len(subjects)]
    return [who + slot for who in subjects for slot in usual if who + slot not in names]


def _copies(walks: list[Walk]) -> list[str]:
    """Each walk that has the same frames as an earlier one."""
    first = {walk.digest: walk for walk in reversed(walks)}
    copies = [walk for walk in walks if walk.frames and first[walk.digest] is not walk]
    return [f"{first[walk.digest].id} = {walk.id}" for walk in copies]
