"""Packing raw data into a store, in parallel, redoing only what has changed."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch

from gaittorch.data.energy import prepare_energy
from gaittorch.data.jobs import Group, Job, plan
from gaittorch.data.layouts import FRAME_RATES, Listing, discover
from gaittorch.data.passes import prepare_video
from gaittorch.data.preparation import BACKGROUNDS, Preparation, Prepared
from gaittorch.data.protection import SHARD_NAME, check_no_loss, protected_frames
from gaittorch.data.records import UNREADABLE, Names, select, summarise_skips
from gaittorch.data.shards import Shard
from gaittorch.data.sources import Source, in_reading_order, stamp
from gaittorch.data.stills import prepare_stills
from gaittorch.data.store import Store, is_store
from gaittorch.data.version import PREPARATION_VERSION
from gaittorch.runtime import ranks
from gaittorch.runtime.devices import DeviceLike, resolve_device
from gaittorch.runtime.errors import DataError, InputError
from gaittorch.runtime.files import PathLike, digest
from gaittorch.runtime.memory import memory_budget
from gaittorch.runtime.progress import progress_bar
from gaittorch.runtime.workers import parallel_map, shared_workers

_SHARD_FILES = 4096
_MAX_FILES_CHECKED_ALONE = 200_000  # About a second of asking for files' sizes and times.


class NothingUsable(DataError):
    """Every walk that was found had to be skipped."""

    def __init__(self, store: Store) -> None:
        self.walks, self.skips = store.walks, store.skips
        super().__init__(
            "\n".join([f"{store.source} has no usable sequence.", *summarise_skips(self.skips)])
        )


@shared_workers()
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
    memory: int | str | None = None,
) -> Store:
    """Decode and align raw data into the folder ``store``.

    Run again, it resumes, and repacks only the shards whose source files have changed.

    Args:
        size, soft, fps, background: See :class:`Preparation`. The rate defaults to the layout's.
        layout: By default it is recognised from the paths.
        workers: Decoding processes. By default, one for each core.
        device: Where video is segmented. On a GPU, clips go one at a time.
        overwrite: Go ahead even if the store holds walks or settings that this would replace.
        memory: The memory budget. It limits the frames that a worker holds at once.
    """
    source, folder = Path(data).expanduser(), Path(store).expanduser()
    how, where = (
        preparation_of(size, soft, 25.0 if fps is None else fps, background),
        resolve_device(device),
    )
    if is_store(source):
        raise InputError(f"{source} is already a store. Give `pack` the raw data.")
    listing = listed(source, layout, subjects, views, workers)
    how = suited(how, listing, fps)
    if source.is_dir() and folder.resolve().is_relative_to(source.resolve()):
        raise InputError(f"{folder} is inside the data, which is never written to. Put it beside.")

    def begin() -> tuple[Mapping[str, int], set[Path]]:
        protected = protected_frames(folder, listing, how, overwrite)
        folder.mkdir(parents=True, exist_ok=True)
        if not is_store(folder):
            _store_of(listing, how, []).write_index(folder, finished=False)
        return protected, {*folder.glob(".*.partial")}

    def end() -> None:
        packed.write_index(folder)
        current = {shard.path.name for shard in packed.shards}
        for file in folder.iterdir():
            if file in abandoned or (SHARD_NAME.fullmatch(file.name) and file.name not in current):
                file.unlink(missing_ok=True)

    protected, abandoned = ranks.once(begin)
    folder = ranks.shared(folder, "the store")
    with memory_budget(memory):
        packed = pack_listing(listing, folder, how, workers, protected, where)
    ranks.once(end)
    return packed


def preparation_of(
    size: Any = (64, 44), soft: bool = False, fps: float = 25.0, background: PathLike = "auto"
) -> Preparation:
    """The checked settings, with a background's path made absolute."""
    if background not in BACKGROUNDS:
        if not Path(background).is_file():
            raise InputError(
                f"background must be {', '.join(BACKGROUNDS)} or a file, and there is no file "
                f"{str(background)!r}."
            )
        background = Path(background).resolve()
    return Preparation(size, soft, fps, str(background))


def suited(how: Preparation, listing: Listing, fps: float | None = None) -> Preparation:
    """``how`` with what the layout decides: the rate, unless one is given, and ``energy``."""
    fps = fps or FRAME_RATES.get(listing.layout, how.fps)
    return replace(how, fps=fps, energy=listing.energy)


def listed(
    source: Path, layout: str | None, subjects: Names, views: Names, workers: int | None
) -> Listing:
    # Once, so that the ranks deal out the same jobs even if files come and go.
    listing = ranks.once(lambda: discover(source, layout, workers))
    chosen = select(listing.records, subjects, views)
    return replace(listing, records=[listing.records[index] for index in chosen])


def pack_listing(
    listing: Listing,
    folder: Path,
    how: Preparation,
    workers: int | None,
    protected: Mapping[str, int],
    device: torch.device,
) -> Store:
    """Bring the listing's shards in ``folder`` up to date. No index is written."""
    groups, jobs = plan(listing, folder, how, protected, device, _SHARD_FILES)
    sizes = {group.path: len(group.records) * ranks.count() for group in groups}

    def work(share: Iterator[Job]) -> Iterator[tuple[Path, list[Shard]]]:
        for written in _run_jobs(list(share), workers):
            bar.update(sum(sizes[path] for path in written))
            yield from written.items()

    with progress_bar("Packing", len(listing.records), "seq") as bar:
        shards = dict(ranks.spread(work, jobs))
    store = _store_of(listing, how, [shard for group in groups for shard in shards[group.path]])
    if not any(walk.frames for walk in store.walks):
        raise NothingUsable(store)
    return store


def _store_of(listing: Listing, how: Preparation, shards: list[Shard]) -> Store:
    return Store(str(listing.source), listing.layout, listing.synthetic, how, shards, listing.skips)


def _run_jobs(jobs: list[Job], workers: int | None) -> Iterator[dict[Path, list[Shard]]]:
    """:func:`_pack_job` of each job. No worker starts only to find a small store up to date."""
    files = sum(place.files for job in jobs for group in job.groups for place in group.places)
    to_pack = []
    for job in jobs:
        if files <= _MAX_FILES_CHECKED_ALONE and (shards := _up_to_date(job)):
            yield shards
        else:
            to_pack.append(job)
    yield from parallel_map(_pack_job, [job for job in to_pack if not job.needs_gpu], workers)
    # Workers cannot use a GPU, so this process segments the video that is to run on one.
    yield from (_pack_job(job) for job in to_pack if job.needs_gpu)


def _up_to_date(job: Job) -> dict[Path, list[Shard]] | None:
    """The shards of each of the job's groups, if none needs packing."""
    if not all(group.path.exists() for group in job.groups):
        return None
    shards = {group.path: _current(group, _sources_and_key(job, group)[1]) for group in job.groups}
    return shards if all(shards.values()) else None


def _sources_and_key(job: Job, group: Group) -> tuple[list[Source], str]:
    # Files are stamped before they are read, so a change in between is caught by the next run.
    sources = [
        Source(job.root, record.path, place, job.chunk_bytes)
        for record, place in zip(group.records, group.places, strict=True)
    ]
    scene = job.how.background_of(job.root, group.records[0])
    stamps = [source.stamp for source in sources], isinstance(scene, Path) and stamp(str(scene))
    return sources, digest(PREPARATION_VERSION, group.path.name, stamps)


def _pack_job(job: Job) -> dict[Path, list[Shard]]:
    """The shards of each of the job's groups, by the group's path."""
    shards, waiting = {}, []
    for group in job.groups:
        sources, key = _sources_and_key(job, group)
        if current := _current(group, key):
            shards[group.path] = current
        elif group.is_video:
            shards[group.path] = list(_video_shards(job, group, key))
        else:
            waiting += [(group, key, *pair) for pair in zip(group.records, sources, strict=True)]

    prepare = prepare_energy if job.how.energy else prepare_stills
    ready: dict[Path, dict[str, Prepared]] = defaultdict(dict)
    for index in in_reading_order([source for *_, source in waiting]):
        group, key, record, source = waiting[index]
        ready[group.path][record.path] = prepare(record, source, job.how)
        if len(ready[group.path]) == len(group.records):
            parts = ready.pop(group.path)
            shards[group.path] = [_written(group, key, [parts[r.path] for r in group.records])]
    return shards


def _current(group: Group, key: str) -> list[Shard]:
    """The group's shards, if they are there and up to date."""
    with suppress(DataError):
        shards = [Shard.read(group.path)]
        while shards[-1].continued:
            shards.append(Shard.read(group.shard_path(len(shards))))
        # An unreadable file may be a passing fault of the disk or the network.
        if all(s.key == key and all(skip.kind != UNREADABLE for skip in s.skips) for s in shards):
            for shard in shards:
                shard.planes()  # Raises if it fails its checksum.
            return shards
    return []


def _video_shards(job: Job, group: Group, key: str) -> Iterator[Shard]:
    parts, number = [], 0
    for part in prepare_video(job.root, group.records[0], job.how, job.device):
        parts.append(part)
        frames = sum(len(p.planes["masks"]) for p in parts)
        if part.walk and part.walk.part and frames > _SHARD_FILES:
            yield _written(group, key, parts, number, continued=True)
            parts, number = [], number + 1
    yield _written(group, key, parts, number)


def _written(
    group: Group, key: str, parts: list[Prepared], number: int = 0, *, continued: bool = False
) -> Shard:
    walks = [part.walk for part in parts if part.walk]
    skips = [skip for part in parts for skip in part.skips]
    shard = Shard(group.shard_path(number), key, walks, skips, continued)
    if not (number or continued):
        check_no_loss(group.protected, shard)
    shard.write([part.planes for part in parts])
    return shard
