"""The command line that repeats a run."""

import os
import shlex
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

from gaittorch.data import Preparation, Store
from gaittorch.data.discovery.layouts import FRAME_RATES
from gaittorch.data.selection import select
from gaittorch.data.store.index import is_store
from gaittorch.data.wording import format_ranges
from gaittorch.runtime.errors import GaitError


class Command(NamedTuple):
    """A command line, and whatever the reader must know or fill in to run it."""

    line: str
    caveats: list[str]


def command_for(store: Store, options: list[tuple[str, object]]) -> Command:
    """An option whose value is ``None`` or ``False`` is left out, and ``True`` is a flag."""
    (data, *selection), caveats = _data_arguments(store)
    words = ["gaittorch", "evaluate", data]
    for option, value in options:
        if value is True:
            words.append(f"--{option}")
        elif isinstance(value, str | os.PathLike):
            words += [f"--{option}", os.fspath(value)]
        elif value is not None and value is not False:
            words += [f"--{option}", option.upper()]
            caveats.append(f"The {option} was made in Python, so the command cannot name it.")
    return Command(shlex.join([*words, *selection]), caveats)


def _data_arguments(store: Store) -> tuple[list[str], list[str]]:
    """The path and the options that choose these walks from it, and what they cannot say."""
    folder, everything = store.shards[0].path.parent, replace(store, chosen=None).walks
    preparation, caveats = store.preparation, []
    words = [str(folder.absolute())]
    if is_raw := not is_store(folder):
        words = [store.source, "--layout", store.layout]
        default = Preparation(fps=FRAME_RATES.get(store.layout, 25), energy=preparation.energy)
        if preparation != default:
            caveats.append(f"Pack the data first, as {preparation}.")
    chosen: dict[str, str] = {}
    for field in "subject", "view", "condition":
        used = {getattr(walk, field) for walk in store.walks}
        # Raw data is selected before it is packed, so there may be more of it than the store has.
        if "" not in used and (is_raw or used != {getattr(walk, field) for walk in everything}):
            chosen[f"{field}s"] = format_ranges(used, len(used)).replace(", ", ",")
            words += [f"--{field}s", chosen[f"{field}s"]]
    found = set()
    with suppress(GaitError):
        found = {everything[index].id for index in select(everything, **chosen)}
    if found != {walk.id for walk in store.walks}:
        caveats.append("No options choose exactly the walks that were scored.")
    return words, caveats
