"""Keeping ``pack`` from destroying what a folder already holds."""

import re
from collections import Counter
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from gaittorch.data.discovery.layouts import Listing
from gaittorch.data.preparation.settings import Preparation
from gaittorch.data.readers.filenames import is_clutter
from gaittorch.data.records import UNREADABLE
from gaittorch.data.store.index import is_store, read_index
from gaittorch.data.store.shards import SUFFIX, Shard
from gaittorch.data.wording import format_count
from gaittorch.runtime.errors import DataError, InputError

SHARD_NAME = re.compile(r"[0-9a-f]{24}" + re.escape(SUFFIX))


def protected_frames(
    folder: Path, listing: Listing, preparation: Preparation, overwrite: bool
) -> Counter[str]:
    """The frames in ``folder`` of each path. Raises if packing would plainly lose any of them."""
    if not is_store(folder):
        names = [file.name for file in folder.iterdir()] if folder.is_dir() else []
        foreign = [name for name in names if not (is_clutter(name) or SHARD_NAME.fullmatch(name))]
        if foreign or folder.is_file():
            raise InputError(f"{folder} exists and is not a store. Choose a new or empty folder.")
        return Counter()
    index = read_index(folder)
    if overwrite or not index.shards:
        return Counter()
    stored: Counter[str] = Counter()
    for name in index.shards:
        with suppress(DataError):  # A damaged shard has nothing left to lose.
            for walk in Shard.read(folder / name).walks:
                if walk.frames:
                    stored[walk.path] += walk.frames
    if index.source != str(listing.source):
        loss = f"was packed from {index.source}"
    elif index.preparation != preparation:
        loss = f"was packed as {index.preparation}"
    elif lost := stored.keys() - {record.path for record in listing.records}:
        count = format_count(len(lost), "sequence")
        loss = f"holds {count} that this would drop, such as {min(lost)}"
    else:
        return stored
    raise InputError(f"{folder} {loss}. Choose another folder, or pass --overwrite.")


def check_no_loss(protected: Mapping[str, int], shard: Shard) -> None:
    """Raise if ``shard`` has fewer frames of a stored walk because its source has broken."""
    for path, stored in protected.items():
        frames = sum(walk.frames for walk in shard.walks if walk.path == path)
        own = [skip for skip in shard.skips if path in (skip.path, skip.path.rpartition("/")[0])]
        broken = [skip for skip in own if skip.kind in (UNREADABLE, "damaged video") or not frames]
        if frames < stored and broken:
            raise InputError(
                f"the store holds {stored} frames of {path}, but its source now gives {frames} "
                f"({broken[0].path}: {broken[0].reason}). Restore it, or pass --overwrite."
            )
