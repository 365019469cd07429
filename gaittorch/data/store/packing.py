"""Packing raw data into a store, in parallel, redoing only what has changed."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import partial
from itertools import groupby
from pathlib import Path
from typing import Unpack

import torch

from gaittorch.data.discovery.layouts import FRAME_RATES, Listing, discover
from gaittorch.data.preparation.settings import BACKGROUNDS, NEIGHBOURS, Preparation
from gaittorch.data.readers.filenames import is_video
from gaittorch.data.records import Record
from gaittorch.data.selection import select
from gaittorch.data.store.index import StoreIndex, is_store
from gaittorch.data.store.jobs import (
    MAX_SHARD_FRAMES,
    PackingJob,
    ShardTask,
    load_kernels_for,
    needs_gpu,
    pack_job,
    shards_if_current,
)
from gaittorch.data.store.protection import SHARD_NAME, protected_frames
from gaittorch.data.store.shards import SUFFIX, Shard
from gaittorch.data.store.store import Store
from gaittorch.data.wording import summarise_skips
from gaittorch.runtime import ranks
from gaittorch.runtime.devices import CPU, DeviceLike, resolve_device
from gaittorch.runtime.errors import DataError, InputError
from gaittorch.runtime.files import PathLike, digest
from gaittorch.runtime.memory import tile_bytes
from gaittorch.runtime.options import SourceOptions, with_options
from gaittorch.runtime.progress import progress_bar
from gaittorch.runtime.temporary import remove_abandoned
from gaittorch.runtime.workers import parallel_map, shared_workers

_MAX_SHARD_WALKS = 128
_MAX_FILES_CHECKED_ALONE = 200_000  # About a second of asking for files' sizes and times.


class NothingUsable(DataError):
    """Every walk that was found had to be skipped."""

    def __init__(self, store: Store) -> None:
        self.walks, self.skips = store.walks, store.skips
        lines = [f"{store.source} has no usable sequence.", *summarise_skips(self.skips)]
        super().__init__("\n".join(lines))


@with_options
@shared_workers()
def pack(
    data: PathLike,
    store: PathLike,
    *,
    size: str | tuple[int, int] = (64, 44),
    soft: bool = False,
    device: DeviceLike = "cpu",
    overwrite: bool = False,
    **options: Unpack[SourceOptions],
) -> Store:
    """Decode and align raw data into a store.

    Run again, it resumes, and repacks only the shards whose source files have changed.

    Args:
        data: A folder or archive of videos or silhouettes, or a CSV manifest.
        store: The folder to write.
        size: Height and width of the aligned frames, such as ``"128x88"``.
        soft: Also keep 8-bit soft edges.
        device: Where video is segmented. On a GPU, clips go one at a time.
        overwrite: Go ahead even if the store holds walks or settings that this would replace.

    Returns:
        The open store.

    Example:
        >>> import gaittorch
        >>> data = gaittorch.data.write_synthetic("data", people=4)
        >>> len(gaittorch.pack(data, "store", size="128x88"))
        40
    """
    source, folder = Path(data).expanduser(), Path(store).expanduser()
    asked, device = Preparation(size, soft), resolve_device(device)  # type: ignore[arg-type]
    if is_store(source):
        raise InputError(f"{source} is already a store. Give `pack` the raw data.")
    listing = list_chosen(source, options)
    preparation = preparation_for(listing, asked, options)
    if source.is_dir() and folder.resolve().is_relative_to(source.resolve()):
        raise InputError(f"{folder} is inside the data, which is never written to. Put it beside.")

    origin = str(listing.source), listing.layout, listing.synthetic
    index = StoreIndex(*origin, preparation, listing.skips)

    def begin() -> tuple[Mapping[str, int], set[Path]]:
        protected = protected_frames(folder, listing, preparation, overwrite)
        folder.mkdir(parents=True, exist_ok=True)
        if not is_store(folder):
            index.write(folder)
        return protected, set(folder.glob(".*.partial"))

    def end() -> None:
        names = [shard.path.name for shard in packed.shards]
        replace(index, shards=names).write(folder)
        current = set(names)
        for file in folder.iterdir():
            if file in abandoned or (SHARD_NAME.fullmatch(file.name) and file.name not in current):
                file.unlink(missing_ok=True)

    protected, abandoned = ranks.once(begin)
    folder = ranks.shared(folder, "the store")
    packed = pack_listing(listing, folder, preparation, options["workers"], protected, device)
    ranks.once(end)
    return packed


def preparation_for(listing: Listing, like: Preparation, options: SourceOptions) -> Preparation:
    """The size and edges of ``like``, with what the options and the layout decide."""
    background, fps = options["background"], options["fps"]
    if background == "auto" and like.background == NEIGHBOURS:
        background = NEIGHBOURS  # An empty scene, unlike this, belongs to one place.
    if background not in BACKGROUNDS:
        if not Path(background).is_file():
            raise InputError(
                f"background must be {', '.join(BACKGROUNDS)} or a file, and there is no file "
                f"{str(background)!r}."
            )
        background = Path(background).resolve()
    if fps is None:
        fps = FRAME_RATES.get(listing.layout, like.fps)
    return replace(like, fps=fps, background=str(background), energy=listing.energy)


def list_chosen(source: Path, options: SourceOptions) -> Listing:
    """The listing of raw data, with only the records that the options choose."""
    # Once, so that the ranks deal out the same jobs even if files come and go.
    listing = ranks.once(lambda: discover(source, options["layout"], options["workers"]))
    rows = select(listing.records, options["subjects"], options["views"], options["conditions"])
    return replace(listing, records=[listing.records[row] for row in rows])


def pack_listing(
    listing: Listing,
    folder: Path,
    preparation: Preparation,
    workers: int | None,
    protected: Mapping[str, int],
    device: torch.device,
) -> Store:
    """Bring the listing's shards in ``folder`` up to date. No index is written."""
    remove_abandoned(folder)
    root, chunk_bytes = listing.root, tile_bytes(CPU)  # Spawned workers do not inherit the budget.
    sizes = {}  # The number of records of each task, in the store's order.
    jobs: dict[Path, PackingJob] = defaultdict(list)
    for records in _records_by_shard(listing):
        locations = [listing.locations[record.path] for record in records]
        archives = [location.members.archive.name for location in locations if location.members]
        path = folder / (digest(str(root), records, preparation, archives) + SUFFIX)
        guarded = {r.path: protected[r.path] for r in records if r.path in protected}
        task = ShardTask(path, root, records, locations, guarded, preparation, device, chunk_bytes)
        jobs[locations[0].sequential_archive or path].append(task)
        sizes[path] = len(records)

    def work(share: Iterator[PackingJob]) -> Iterator[tuple[Path, list[Shard]]]:
        for written in _run_jobs(list(share), workers):
            bar.update(sum(sizes[path] for path in written) * ranks.count())
            yield from written.items()

    with progress_bar("Packing", len(listing.records), "seq") as bar:
        by_task = dict(ranks.spread(work, list(jobs.values())))
    source, shards = str(listing.source), [shard for path in sizes for shard in by_task[path]]
    store = Store(source, listing.layout, listing.synthetic, preparation, shards, listing.skips)
    if not any(walk.frames for walk in store.walks):
        raise NothingUsable(store)
    return store


def _records_by_shard(listing: Listing) -> Iterator[list[Record]]:
    """The records of each shard. None spans subjects, so adding one leaves the rest valid."""

    def subject_and_archive(record: Record) -> tuple[str, Path | None]:
        return record.subject, listing.locations[record.path].sequential_archive

    for _, records in groupby(listing.records, subject_and_archive):
        run: list[Record] = []
        files = 0
        for record in records:
            alone = is_video(record.path)
            if run and (alone or files >= MAX_SHARD_FRAMES or len(run) == _MAX_SHARD_WALKS):
                yield run
                run, files = [], 0
            run.append(record)
            files += MAX_SHARD_FRAMES if alone else listing.locations[record.path].files
        yield run


def _run_jobs(jobs: list[PackingJob], workers: int | None) -> Iterator[dict[Path, list[Shard]]]:
    """:func:`pack_job` of each job. No worker starts only to find a small store up to date."""
    files = sum(location.files for job in jobs for task in job for location in task.locations)
    was_checked, to_pack = files <= _MAX_FILES_CHECKED_ALONE, []
    for job in jobs:
        if was_checked and (shards := shards_if_current(job)):
            yield shards
        else:
            to_pack.append(job)
    on_cpu = [job for job in to_pack if not needs_gpu(job)]
    # A large store's shards have not been checked yet, and most often need no kernel.
    stale = [job for job in on_cpu if was_checked or not job[0].path.exists()]
    preload = partial(load_kernels_for, stale) if stale else None
    yield from parallel_map(pack_job, on_cpu, workers, preload=preload)
    # Workers cannot use a GPU, so this process segments the video that is to run on one.
    yield from (pack_job(job) for job in to_pack if needs_gpu(job))
