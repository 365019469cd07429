"""What ``inspect`` says of a store."""

from collections import Counter
from typing import TYPE_CHECKING

from gaittorch.data.records import Walk, counted, natural_key, spans_of, summarise_skips

if TYPE_CHECKING:
    from gaittorch.data.store import Store


def describe(store: "Store", examples: int | None) -> str:
    usable = [walk for walk in store.walks if walk.frames]
    lengths = sorted(walk.frames for walk in usable) or [0]
    subjects = {walk.subject for walk in store.walks}
    conditions = Counter(walk.condition for walk in usable if walk.condition)
    rows = {
        "Source": store.source + " (SYNTHETIC data)" * store.synthetic,
        "Layout": store.layout,
        "Subjects": f"{len(subjects):,} ({spans_of(subjects)})",
        "Sequences": f"{len(usable):,} usable of {len(store):,}",
        "Conditions": ", ".join(f"{name} ({count:,})" for name, count in conditions.items()),
        "Views": spans_of((walk.view for walk in usable), most=20),
        "Frames": f"{sum(lengths):,} ({lengths[0]} to {lengths[-1]:,} a sequence)",
        "Stored as": str(store.preparation),
        "Mirrored": "",
    }
    if mirrored := sum(walk.mirrored for walk in usable):
        rows["Mirrored"] = f"{counted(mirrored, 'sequence')} that walked rightward"
    passes = Counter(walk.path for walk in usable if walk.part)
    shown = [f"{path} ({count})" for path, count in list(passes.items())[:examples]]
    rows["Passes"] = ", ".join(shown + ["..."] * (len(shown) < len(passes)))
    lines = [f"{name:<11} {value}" for name, value in rows.items() if value]
    for title, names in ("Missing", _missing(store.walks)), ("Identical", _copies(store.walks)):
        if names:
            more = ", ..." * (len(names[:examples]) < len(names))
            lines.append(f"{title:<11} {len(names):,} ({', '.join(names[:examples])}{more})")
    return "\n".join(lines + summarise_skips(store.skips, examples))


def _missing(walks: list[Walk]) -> list[str]:
    """Sequences that most subjects have and some do not."""
    subjects = sorted({walk.subject for walk in walks}, key=natural_key)
    names = {walk.name for walk in walks}
    slots = Counter(walk.name.removeprefix(walk.subject) for walk in walks)
    usual = [slot for slot, count in slots.items() if 2 * count > len(subjects)]
    return [who + slot for who in subjects for slot in usual if who + slot not in names]


def _copies(walks: list[Walk]) -> list[str]:
    first: dict[str, Walk] = {}
    return [
        f"{first[walk.digest].id} = {walk.id}"
        for walk in walks
        if walk.frames and first.setdefault(walk.digest, walk) is not walk
    ]
