"""Packing raw data into a store, in parallel, redoing only what has changed."""

import re
from collections.abc import Container
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import groupby
from pathlib import Path
from tempfile import TemporaryDirectory

from gaittorch.data.layouts import Listing, discover
from gaittorch.data.preparation import Preparation, prepare
from gaittorch.data.records import Names, Record, counted, select, summarise_skips
from gaittorch.data.shards import SUFFIX, Shard
from gaittorch.data.sources import UNREADABLE, Source, is_clutter
from gaittorch.data.store import Store, is_store, read_index
from gaittorch.runtime.errors import DataError, InputError
from gaittorch.runtime.files import PathLike, cache_folder, code_digest, digest
from gaittorch.runtime.progress import progress_bar
from gaittorch.runtime.workers import parallel_map

Data = PathLike | Store
"""A folder of raw data, a CSV manifest, the folder of a store, or an open store."""

_SHARD_FILES, _SHARD_WALKS = 4096, 128
_USUAL_FILES = 100
_SHARD_NAME = re.compile(r"[0-9a-f]{24}" + re.escape(SUFFIX))


def pack(
    data: PathLike,
    store: PathLike,
    *,
    size: str | tuple[int, int] = (64, 44),
    soft: bool = False,
    fps: float = 25.0,
    layout: str | None = None,
    subjects: Names = None,
    views: Names = None,
    workers: int | None = None,
    overwrite: bool = False,
) -> Store:
    """Decode and align raw data into the folder ``store``.

    Run again, it resumes, and repacks only the shards whose source files have changed.

    Args:
        size, soft, fps: See :class:`Preparation`.
        layout: By default it is recognised from the paths.
        workers: Decoding processes. By default, one for each core.
        overwrite: Go ahead even if the store holds walks or settings that this would replace.
    """
    source, folder = Path(data).expanduser(), Path(store).expanduser()
    how = Preparation(size, soft, fps)  # type: ignore[arg-type]
    if is_store(source):
        raise InputError(f"{source} is already a store. Give `pack` the raw data.")
    listing = _listed(source, layout, subjects, views)
    if source.is_dir() and folder.resolve().is_relative_to(source.resolve()):
        raise InputError(f"{folder} is inside the data, which is never written to. Put it beside.")
    protected = _protected(folder, listing, how, overwrite)

    folder.mkdir(parents=True, exist_ok=True)
    if not is_store(folder):
        _store_of(listing, how, []).write_index(folder, finished=False)
    packed = _pack(listing, folder, how, workers, protected)
    packed.write_index(folder)
    current = {shard.path.name for shard in packed.shards}
    for file in folder.iterdir():
        if _SHARD_NAME.fullmatch(file.name) and file.name not in current:
            file.unlink()
    return packed


def load(
    data: Data,
    *,
    layout: str | None = None,
    subjects: Names = None,
    views: Names = None,
    workers: int | None = None,
    cache: bool = True,
) -> Store:
    """Open a store, or pack raw data with the default settings into the user's cache.

    Args:
        cache: If false, raw data goes to a temporary folder instead.
    """
    if not isinstance(data, Store):
        path = Path(data).expanduser()
        if not is_store(path):
            listing = _listed(path, layout, subjects, views)
            scratch = None if cache else TemporaryDirectory(prefix="gaittorch-")
            folder = Path(scratch.name) if scratch else cache_folder("shards")
            return replace(_pack(listing, folder, Preparation(), workers), scratch=scratch)
        data = Store.open(path)
    if layout not in (None, data.layout):
        raise InputError(f"the store was packed with the {data.layout} layout, not {layout}.")
    return data if subjects is None and views is None else data.select(subjects, views)


def _listed(source: Path, layout: str | None, subjects: Names, views: Names) -> Listing:
    listing = discover(source, layout)
    chosen = select(listing.records, subjects, views)
    return replace(listing, records=[listing.records[index] for index in chosen])


def _protected(folder: Path, listing: Listing, how: Preparation, overwrite: bool) -> set[str]:
    """The paths of the walks in ``folder``. Raises if packing would plainly lose anything there."""
    if not is_store(folder):
        names = [file.name for file in folder.iterdir()] if folder.is_dir() else []
        foreign = [name for name in names if not (is_clutter(name) or _SHARD_NAME.fullmatch(name))]
        if foreign or folder.is_file():
            raise InputError(f"{folder} exists and is not a store. Choose a new or empty folder.")
        return set()
    index = read_index(folder)
    if overwrite or not index["shards"]:
        return set()
    stored = set()
    for name in index["shards"]:
        with suppress(DataError):  # A damaged shard has nothing left to lose.
            stored |= {walk.path for walk in Shard.read(folder / name).walks if walk.frames}
    if index["source"] != str(listing.source):
        loss = f"was packed from {index['source']}"
    elif index["preparation"] != how:
        loss = f"was packed as {index['preparation']}"
    elif lost := stored - {record.path for record in listing.records}:
        loss = f"holds {counted(len(lost), 'sequence')} that this would drop, such as {min(lost)}"
    else:
        return stored
    raise InputError(f"{folder} {loss}. Choose another folder, or pass --overwrite.")


@dataclass(frozen=True)
class _Job:
    root: Path
    records: list[Record]
    how: Preparation
    path: Path
    protected: set[str]


def _pack(
    listing: Listing,
    folder: Path,
    how: Preparation,
    workers: int | None,
    protected: Container[str] = (),
) -> Store:
    jobs = []
    for group in _groups(listing):
        path = folder / (digest(str(listing.root), group, how) + SUFFIX)
        guarded = {record.path for record in group if record.path in protected}
        jobs.append(_Job(listing.root, group, how, path, guarded))
    code_digest()  # Once here, and not in every worker.
    shards = {}
    with progress_bar("Packing", len(listing.records), "seq") as bar:
        for shard in parallel_map(_pack_shard, jobs, workers):
            shards[shard.path] = shard
            bar.update(len(shard.walks))
    store = _store_of(listing, how, [shards[job.path] for job in jobs])
    if not any(walk.frames for walk in store.walks):
        found = "\n".join(summarise_skips(store.skips))
        raise DataError(f"{listing.source} has no usable sequence.\n{found}")
    return store


def _store_of(listing: Listing, how: Preparation, shards: list[Shard]) -> Store:
    return Store(str(listing.source), listing.layout, listing.synthetic, how, shards, listing.skips)


def _groups(listing: Listing) -> list[list[Record]]:
    """The records of each shard. None spans subjects, so adding one leaves the rest valid."""
    groups: list[list[Record]] = []
    for _, records in groupby(listing.records, lambda record: record.subject):
        files = _SHARD_FILES
        for record in records:
            if files >= _SHARD_FILES or len(groups[-1]) == _SHARD_WALKS:
                groups.append([])
                files = 0
            groups[-1].append(record)
            files += listing.files.get(record.path, _USUAL_FILES)
    return groups


def _pack_shard(job: _Job) -> Shard:
    # The files are stamped before they are read, so a change in between is caught by the next run.
    sources = [Source(job.root, record.path) for record in job.records]
    key = digest(code_digest(), job.path.name, [source.stamp for source in sources])
    with suppress(DataError):
        shard = Shard.read(job.path)
        # An unreadable file may be a passing fault of the disk or the network.
        if shard.key == key and all(skip.kind != UNREADABLE for skip in shard.skips):
            return shard
    walks, planes, skips = zip(
        *(prepare(r, source, job.how) for r, source in zip(job.records, sources, strict=True)),
        strict=True,
    )
    for walk in walks:
        if not walk.frames and walk.path in job.protected:
            raise InputError(
                f"the store holds {walk.path}, but its source is no longer usable. Restore the "
                "files, or pass --overwrite to drop it."
            )
    shard = Shard(job.path, key, list(walks), [skip for group in skips for skip in group])
    shard.write(list(planes))
    return shard
