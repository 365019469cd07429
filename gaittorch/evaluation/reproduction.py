"""The command line that repeats a result."""

import shlex
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from gaittorch.data import Store
from gaittorch.data.layouts import discover
from gaittorch.data.records import select, spans_of
from gaittorch.data.store import is_store
from gaittorch.evaluation.protocols import PROTOCOLS
from gaittorch.methods import METHODS
from gaittorch.methods.contract import Embeddings
from gaittorch.methods.settings import settings_of
from gaittorch.runtime.errors import GaitError

if TYPE_CHECKING:
    from gaittorch.evaluation.results import Result

Words = tuple[list[str], list[str]]
"""Arguments, and what they cannot say."""


def commands(results: Sequence["Result"]) -> tuple[str, list[str]]:
    """A line for each result, and whatever the reader must know or fill in to run them."""
    lines, caveats = [], []
    known: dict[object, Words] = {}  # Listing raw data takes seconds, so once must do.
    for result in results:
        key = result.source, tuple(result.store.walks)
        if key not in known:
            known[key] = _data(result.store)
        (data, *selection), missing = known[key]
        words, more = _method(result)
        words += ["--protocol", result.protocol.name]
        if PROTOCOLS.get(result.protocol.name) != result.protocol:
            more.append("The protocol was made in Python, so only Python can repeat this run.")
        seed = ["--seed", str(result.split["seed"])]
        lines.append(shlex.join(["gaittorch", "evaluate", data, *words, *selection, *seed]))
        caveats += missing + more
    return "\n".join(lines), [*dict.fromkeys(caveats)]


def _method(result: "Result") -> Words:
    defaults = settings_of(METHODS.get(result.method))
    fitted = "fit" in result.seconds
    if not fitted and result.settings.keys() == settings_of(Embeddings()).keys():
        words = ["--embeddings", result.method, *_changes(result, settings_of(Embeddings()))]
        return words, ["Run it in the folder that holds the embeddings."]
    if not fitted:
        return ["--model", "MODEL"], [f"MODEL is the file of the trained {result.method} model."]
    if result.method not in METHODS or result.settings.keys() != defaults.keys():
        caveat = "The method was made in Python, so only Python can repeat this run."
        return ["--method", result.method], [caveat]
    return ["--method", result.method, *_changes(result, defaults)], []


def _changes(result: "Result", defaults: dict[str, Any]) -> list[str]:
    changed = [f"{key}={value}" for key, value in result.settings.items() if value != defaults[key]]
    return [word for pair in changed for word in ("--set", pair)]


def _data(store: Store) -> Words:
    """The path, and then the options that choose these walks from it."""
    folder = store.shards[0].path.parent
    everything: list[Any] = replace(store, chosen=None).walks
    caveats = []
    if is_store(folder):
        words = [str(folder.absolute())]
    else:  # Raw data is selected before it is packed, so only its source tells what was left out.
        words, source = [store.source], Path(store.source)
        try:
            everything = discover(source, store.layout).records
            recognised = None
            with suppress(GaitError):
                recognised = discover(source, None).layout
            words += ["--layout", store.layout] * (recognised != store.layout)
        except (GaitError, OSError):
            caveats.append("The data is no longer where it was.")
        if store.preparation.background != "auto":
            caveats.append(f"Pack the data first, as {store.preparation}.")
    chosen: dict[str, str | None] = {}
    for field in "subject", "view":
        used = {getattr(walk, field) for walk in store.walks}
        chosen[field] = None
        if used != {getattr(record, field) for record in everything}:
            chosen[field] = names = spans_of(used, len(used)).replace(", ", ",")
            words += [f"--{field}s", names]
    found = set()
    with suppress(GaitError):
        found = {everything[index].path for index in select(everything, *chosen.values())}
    if found != {walk.path for walk in store.walks}:
        caveats.append("No options choose exactly the walks that were scored.")
    return words, caveats
