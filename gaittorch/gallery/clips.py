"""Choosing walks from several clips as if they were one data set."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from gaittorch.data import Data, Store, load
from gaittorch.data.discovery.layouts import discover
from gaittorch.data.records import Record
from gaittorch.data.selection import select
from gaittorch.data.store.index import is_store
from gaittorch.runtime.options import SourceOptions

_LABELS = {"subjects": "subject", "views": "view", "conditions": "condition"}


def options_of_each(clips: Sequence[Data], options: SourceOptions) -> list[tuple[Data, Any]]:
    """The clips that have chosen walks, each with options that name only labels that it has."""
    asked: dict[str, Any] = {
        key: names for key in _LABELS if (names := options.get(key)) is not None
    }
    if len(clips) < 2 or not asked:
        return [(clip, options) for clip in clips]
    listings = [_records_of(clip, options) for clip in clips]
    records = [record for listing in listings for record in listing]
    chosen = {records[row] for row in select(records, **asked)}
    found: list[tuple[Data, Any]] = []
    for clip, listing in zip(clips, listings, strict=True):
        if own := chosen.intersection(listing):
            names = {key: {getattr(record, _LABELS[key]) for record in own} for key in asked}
            found.append((clip, {**options, **names}))
    return found


def _records_of(clip: Data, options: SourceOptions) -> Sequence[Record]:
    if isinstance(clip, Store) or is_store(path := Path(clip).expanduser()):
        return load(clip).walks
    return discover(path, options["layout"], options["workers"]).records
