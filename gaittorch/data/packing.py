"""Packing raw data into a store, in parallel, redoing only what has changed."""

import re
from collections import Counter
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import chain, groupby, repeat
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import torch

from gaittorch.data.layouts import FRAME_RATES, Listing, discover
from gaittorch.data.passes import prepare_video
from gaittorch.data.preparation import BACKGROUNDS, Preparation, Prepared
from gaittorch.data.records import UNREADABLE, Names, Record, counted, select, summarise_skips
from gaittorch.data.segmentation import NEIGHBOURS
from gaittorch.data.shards import SUFFIX, Shard
from gaittorch.data.sources import Source, is_clutter, is_video, stamp
from gaittorch.data.stills import prepare_stills
from gaittorch.data.store import Store, is_store, read_index
from gaittorch.runtime.devices import DeviceLike, resolve_device
from gaittorch.runtime.errors import DataError, InputError
from gaittorch.runtime.files import PathLike, cache_folder, code_digest, digest
from gaittorch.runtime.progress import progress_bar
from gaittorch.runtime.workers import parallel_map

Data = PathLike | Store
"""A folder of raw data, a CSV manifest, the folder of a store, or an open store."""

_SHARD_FILES, _SHARD_WALKS = 4096, 128
_USUAL_FILES = 100
_SHARD_NAME = re.compile(r"[0-9a-f]{24}" + re.escape(SUFFIX))


class NothingUsable(DataError):
    """Every walk that was found had to be skipped."""

    def __init__(self, store: Store) -> None:
        self.walks, self.skips = store.walks, store.skips
        super().__init__(
            "\n".join([f"{store.source} has no usable sequence.", *summarise_skips(self.skips)])
        )


def pack(
    data: PathLike,
    store: PathLike,
    *,
    size: str | tuple[int, int] = (64, 44),
    soft: bool = False,
    fps: float | None = None,
    background: PathLike = "auto",
    layout: str | None = None,
    subjects: Names = None,
    views: Names = None,
    workers: int | None = None,
    device: DeviceLike = "cpu",
    overwrite: bool = False,
) -> Store:
    """Decode and align raw data into the folder ``store``.

    Run again, it resumes, and repacks only the shards whose source files have changed.

    Args:
        size, soft, fps, background: See :class:`Preparation`. The rate defaults to the layout's.
        layout: By default it is recognised from the paths.
        workers: Decoding processes. By default, one for each core.
        device: Where video is segmented. On a GPU, clips go one at a time.
        overwrite: Go ahead even if the store holds walks or settings that this would replace.
    """
    source, folder = Path(data).expanduser(), Path(store).expanduser()
    how, where = (
        preparation_of(size, soft, 25.0 if fps is None else fps, background),
        resolve_device(device),
    )
    if is_store(source):
        raise InputError(f"{source} is already a store. Give `pack` the raw data.")
    listing = _listed(source, layout, subjects, views)
    if fps is None:
        how = _at_usual_rate(how, listing)
    if source.is_dir() and folder.resolve().is_relative_to(source.resolve()):
        raise InputError(f"{folder} is inside the data, which is never written to. Put it beside.")
    protected = _protected(folder, listing, how, overwrite)

    folder.mkdir(parents=True, exist_ok=True)
    if not is_store(folder):
        _store_of(listing, how, []).write_index(folder, finished=False)
    packed = _pack(listing, folder, how, workers, protected, where)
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
    background: PathLike = "auto",
    like: Preparation | None = None,
    cache: bool = True,
) -> Store:
    """Open a store, or pack raw data with the default settings into the user's cache.

    Args:
        background: What raw video is compared with; see :class:`Preparation`.
        like: A model's preparation. Raw data gets it; a store must have its size and edges.
        cache: If false, raw data goes to a temporary folder instead.
    """
    if not isinstance(data, Store):
        path = Path(data).expanduser()
        if not is_store(path):
            listing = _listed(path, layout, subjects, views)
            scratch = None if cache else TemporaryDirectory(prefix="gaittorch-")
            folder = Path(scratch.name) if scratch else cache_folder("shards")
            like = like or Preparation()
            if background == "auto" and like.background == NEIGHBOURS:
                background = NEIGHBOURS  # An empty scene, unlike this, belongs to one place.
            how = _at_usual_rate(
                preparation_of(like.size, like.soft, like.fps, background), listing
            )
            return replace(
                _pack(listing, folder, how, workers, {}, torch.device("cpu")), scratch=scratch
            )
        data = Store.open(path)
    if like and (like.size, like.soft) != (data.preparation.size, data.preparation.soft):
        raise InputError(
            f"the model takes frames of {like}, but the store holds {data.preparation}. Give it "
            "the raw data, or pack that again with the same --size and --soft."
        )
    if background != "auto":
        raise InputError("a background applies to raw video, and this is a store.")
    if layout not in (None, data.layout):
        raise InputError(f"the store was packed with the {data.layout} layout, not {layout}.")
    return data if subjects is None and views is None else data.select(subjects, views)


def preparation_of(
    size: Any = (64, 44), soft: bool = False, fps: float = 25.0, background: PathLike = "auto"
) -> Preparation:
    """The checked settings, with a background's path made absolute."""
    if background not in BACKGROUNDS:
        if not Path(background).is_file():
            raise InputError(
                f"background must be {', '.join(BACKGROUNDS)} or a file, not {str(background)!r}."
            )
        background = Path(background).resolve()
    return Preparation(size, soft, fps, str(background))


def _at_usual_rate(how: Preparation, listing: Listing) -> Preparation:
    return replace(how, fps=FRAME_RATES.get(listing.layout, how.fps))


def _listed(source: Path, layout: str | None, subjects: Names, views: Names) -> Listing:
    listing = discover(source, layout)
    chosen = select(listing.records, subjects, views)
    return replace(listing, records=[listing.records[index] for index in chosen])


def _protected(folder: Path, listing: Listing, how: Preparation, overwrite: bool) -> Counter[str]:
    """The frames in ``folder`` of each path. Raises if packing would plainly lose any of them."""
    if not is_store(folder):
        names = [file.name for file in folder.iterdir()] if folder.is_dir() else []
        foreign = [name for name in names if not (is_clutter(name) or _SHARD_NAME.fullmatch(name))]
        if foreign or folder.is_file():
            raise InputError(f"{folder} exists and is not a store. Choose a new or empty folder.")
        return Counter()
    index = read_index(folder)
    if overwrite or not index["shards"]:
        return Counter()
    stored: Counter[str] = Counter()
    for name in index["shards"]:
        with suppress(DataError):  # A damaged shard has nothing left to lose.
            for walk in Shard.read(folder / name).walks:
                stored[walk.path] += walk.frames
    if index["source"] != str(listing.source):
        loss = f"was packed from {index['source']}"
    elif index["preparation"] != how:
        loss = f"was packed as {index['preparation']}"
    elif lost := (+stored).keys() - {record.path for record in listing.records}:
        loss = f"holds {counted(len(lost), 'sequence')} that this would drop, such as {min(lost)}"
    else:
        return stored
    raise InputError(f"{folder} {loss}. Choose another folder, or pass --overwrite.")


@dataclass(frozen=True)
class _Job:
    """The records of one shard, or one video, which may fill several."""

    root: Path
    records: list[Record]
    how: Preparation
    path: Path
    protected: dict[str, int]
    device: torch.device

    def shard_path(self, number: int) -> Path:
        return self.path.with_stem(digest(self.path.stem, number)) if number else self.path


def _pack(
    listing: Listing,
    folder: Path,
    how: Preparation,
    workers: int | None,
    protected: Mapping[str, int],
    device: torch.device,
) -> Store:
    jobs = {}
    for group in _groups(listing):
        path = folder / (digest(str(listing.root), group, how) + SUFFIX)
        guarded = {r.path: protected[r.path] for r in group if r.path in protected}
        jobs[path] = _Job(listing.root, group, how, path, guarded, device)
    code_digest()  # Once here, and not in every worker.
    # Forked workers cannot use a GPU, so this process segments whatever video is to run on one.
    here = {p for p, job in jobs.items() if device.type != "cpu" and is_video(job.records[0].path)}
    spread = parallel_map(_pack_job, [job for p, job in jobs.items() if p not in here], workers)
    shards = {}
    with progress_bar("Packing", len(listing.records), "seq") as bar:
        for path, written in chain(spread, (_pack_job(jobs[path]) for path in here)):
            shards[path] = written
            bar.update(len(jobs[path].records))
    store = _store_of(listing, how, [shard for path in jobs for shard in shards[path]])
    if not any(walk.frames for walk in store.walks):
        raise NothingUsable(store)
    return store


def _store_of(listing: Listing, how: Preparation, shards: list[Shard]) -> Store:
    return Store(str(listing.source), listing.layout, listing.synthetic, how, shards, listing.skips)


def _groups(listing: Listing) -> list[list[Record]]:
    """The records of each shard. None spans subjects, so adding one leaves the rest valid."""
    groups: list[list[Record]] = []
    for _, records in groupby(listing.records, lambda record: record.subject):
        files = _SHARD_FILES
        for record in records:
            if files >= _SHARD_FILES or len(groups[-1]) == _SHARD_WALKS or is_video(record.path):
                groups.append([])
                files = 0
            groups[-1].append(record)
            files += (
                _SHARD_FILES
                if is_video(record.path)
                else listing.files.get(record.path, _USUAL_FILES)
            )
    return groups


def _pack_job(job: _Job) -> tuple[Path, list[Shard]]:
    # The files are stamped before they are read, so a change in between is caught by the next run.
    sources = [Source(job.root, record.path) for record in job.records]
    scene = job.how.background_of(job.root, job.records[0])
    stamps = [source.stamp for source in sources], isinstance(scene, Path) and stamp(str(scene))
    key = digest(code_digest(), job.path.name, stamps)
    with suppress(DataError):
        shards = [Shard.read(job.path)]
        while shards[-1].continued:
            shards.append(Shard.read(job.shard_path(len(shards))))
        # An unreadable file may be a passing fault of the disk or the network.
        if all(s.key == key and all(skip.kind != UNREADABLE for skip in s.skips) for s in shards):
            return job.path, shards

    if is_video(job.records[0].path):
        prepared = prepare_video(job.root, job.records[0], job.how, job.device)
    else:
        prepared = map(prepare_stills, job.records, sources, repeat(job.how))
    shards, parts = [], []
    for part in prepared:
        parts.append(part)
        if (
            part.walk
            and part.walk.part
            and sum(len(p.planes["masks"]) for p in parts) > _SHARD_FILES
        ):
            shards.append(_written(job, key, parts, len(shards), continued=True))
            parts = []
    return job.path, [*shards, _written(job, key, parts, len(shards), continued=False)]


def _written(job: _Job, key: str, parts: list[Prepared], number: int, *, continued: bool) -> Shard:
    walks = [part.walk for part in parts if part.walk]
    skips = [skip for part in parts for skip in part.skips]
    for path, stored in job.protected.items() if not (number or continued) else ():
        frames = sum(walk.frames for walk in walks if walk.path == path)
        own = [skip for skip in skips if path in (skip.path, skip.path.rpartition("/")[0])]
        broken = [skip for skip in own if skip.kind in (UNREADABLE, "damaged video") or not frames]
        if frames < stored and broken:
            raise InputError(
                f"the store holds {stored} frames of {path}, but its source now gives {frames} "
                f"({broken[0].path}: {broken[0].reason}). Restore it, or pass --overwrite."
            )
    shard = Shard(job.shard_path(number), key, walks, skips, continued)
    shard.write([part.planes for part in parts])
    return shard
