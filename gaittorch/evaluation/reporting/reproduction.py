"""The command line that repeats a result."""

import shlex
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import TYPE_CHECKING

from gaittorch.data import Preparation, Store
from gaittorch.data.layouts import FRAME_RATES
from gaittorch.data.records import select, spans_of
from gaittorch.data.store import is_store
from gaittorch.runtime.errors import GaitError

if TYPE_CHECKING:
    from gaittorch.evaluation.results import Result


def commands(results: Sequence["Result"]) -> tuple[str, list[str]]:
    """A line for each result, and whatever the reader must know or fill in to run them."""
    lines, caveats = [], []
    for result in results:
        (data, *selection), missing = _data(result.store)
        words = ["gaittorch", "evaluate", data]
        for option, value in result.options:
            words += [f"--{option}"] if value == "" else [f"--{option}", value or option.upper()]
            if value is None:
                missing.append(f"The {option} was made in Python, so the command cannot name it.")
        lines.append(shlex.join([*words, *selection]))
        caveats += missing
    return "\n".join(lines), [*dict.fromkeys(caveats)]


def _data(store: Store) -> tuple[list[str], list[str]]:
    """The path and the options that choose these walks from it, and what they cannot say."""
    folder, everything = store.shards[0].path.parent, replace(store, chosen=None).walks
    how, caveats = store.preparation, []
    words = [str(folder.absolute())]
    if raw := not is_store(folder):
        words = [store.source, "--layout", store.layout]
        if how != Preparation(fps=FRAME_RATES.get(store.layout, 25), energy=how.energy):
            caveats.append(f"Pack the data first, as {how}.")
    chosen: dict[str, str | None] = {"subject": None, "view": None}
    for field in chosen:
        used = {getattr(walk, field) for walk in store.walks}
        # Raw data is selected before it is packed, so there may be more of it than the store has.
        if "" not in used and (raw or used != {getattr(walk, field) for walk in everything}):
            chosen[field] = names = spans_of(used, len(used)).replace(", ", ",")
            words += [f"--{field}s", names]
    found = set()
    with suppress(GaitError):
        found = {everything[index].id for index in select(everything, *chosen.values())}
    if found != {walk.id for walk in store.walks}:
        caveats.append("No options choose exactly the walks that were scored.")
    return words, caveats
