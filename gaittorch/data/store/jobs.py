"""Packing the records of one shard, unless it is up to date. Jobs share nothing."""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import torch

from gaittorch.data.preparation.alignment import PreparedWalk, load_kernels
from gaittorch.data.preparation.energy_images import prepare_energy_image
from gaittorch.data.preparation.image_sequences import prepare_image_sequence
from gaittorch.data.preparation.passes import prepare_video
from gaittorch.data.preparation.segmentation import load_video_kernels
from gaittorch.data.preparation.settings import Preparation, background_of
from gaittorch.data.preparation.version import PREPARATION_VERSION
from gaittorch.data.readers.filenames import is_video
from gaittorch.data.readers.walk_files import (
    Location,
    WalkReader,
    file_fingerprint,
    in_reading_order,
)
from gaittorch.data.records import UNREADABLE, Record
from gaittorch.data.store.protection import check_no_loss
from gaittorch.data.store.shards import Shard
from gaittorch.runtime.errors import DataError
from gaittorch.runtime.files import digest

MAX_SHARD_FRAMES = 4096  # A shard ends with the walk that takes it past this.


@dataclass(frozen=True)
class ShardTask:
    """The records of one shard, or one video, which may fill several.

    Attributes:
        path: The file of its first shard.
        root: The folder that the records' paths start from.
        protected: The frames of each path that the store holds, and must not lose.
        chunk_bytes: How much to decode at a time.
    """

    path: Path
    root: Path
    records: list[Record]
    locations: list[Location]
    protected: dict[str, int]
    preparation: Preparation
    device: torch.device
    chunk_bytes: int

    def readers_and_key(self) -> tuple[list[WalkReader], str]:
        """The key is taken before any file is read, so the next run sees a change in between."""
        pairs = zip(self.records, self.locations, strict=True)
        readers = [WalkReader(self.root, r.path, files, self.chunk_bytes) for r, files in pairs]
        scene = background_of(self.root, self.records[0], self.preparation)
        of_scene = isinstance(scene, Path) and file_fingerprint(str(scene))
        fingerprints = [reader.fingerprint for reader in readers], of_scene
        return readers, digest(PREPARATION_VERSION, self.path.name, fingerprints)

    def current_shards(self, key: str) -> list[Shard]:
        """Its shards, if they are there and up to date."""
        with suppress(DataError):
            shards = [Shard.read(self.path)]
            while shards[-1].continued:
                shards.append(Shard.read(self._shard_path(len(shards))))
            # An unreadable file may be a passing fault of the disk or the network.
            unreadable = any(skip.kind == UNREADABLE for shard in shards for skip in shard.skips)
            if not unreadable and all(shard.key == key for shard in shards):
                for shard in shards:
                    shard.arrays()  # Raises if it fails its checksum.
                return shards
        return []

    def write_video(self, key: str) -> Iterator[Shard]:
        parts, number = [], 0
        for part in prepare_video(self.root, self.records[0], self.preparation, self.device):
            parts.append(part)
            frames = sum(len(held.arrays["masks"]) for held in parts)
            if part.walk and part.walk.part and frames > MAX_SHARD_FRAMES:
                yield self.write(key, parts, number, continued=True)
                parts, number = [], number + 1
        yield self.write(key, parts, number)

    def write(
        self, key: str, parts: list[PreparedWalk], number: int = 0, *, continued: bool = False
    ) -> Shard:
        walks = [part.walk for part in parts if part.walk]
        skips = [skip for part in parts for skip in part.skips]
        shard = Shard(self._shard_path(number), key, walks, skips, continued)
        if not (number or continued):
            check_no_loss(self.protected, shard)
        shard.write([part.arrays for part in parts])
        return shard

    def _shard_path(self, number: int) -> Path:
        return self.path.with_stem(digest(self.path.stem, number)) if number else self.path


PackingJob = list[ShardTask]
"""One task, or all those of a compressed tar, which only one process can read."""


def needs_gpu(job: PackingJob) -> bool:
    return job[0].device.type != "cpu" and is_video(job[0].records[0].path)


def load_kernels_for(jobs: list[PackingJob]) -> None:
    """Load, or compile, the kernels that these jobs will run."""
    has_video = any(is_video(job[0].records[0].path) for job in jobs)
    load_kernels(smooth=has_video or jobs[0][0].preparation.soft)
    if has_video:
        load_video_kernels()


def shards_if_current(job: PackingJob) -> dict[Path, list[Shard]] | None:
    """What :func:`pack_job` would return, if nothing needs packing."""
    if not all(task.path.exists() for task in job):
        return None
    shards = {task.path: task.current_shards(task.readers_and_key()[1]) for task in job}
    return shards if all(shards.values()) else None


def pack_job(job: PackingJob) -> dict[Path, list[Shard]]:
    """The shards of each of the job's tasks, by the task's path."""
    shards, waiting = {}, []
    for task in job:
        readers, key = task.readers_and_key()
        if current := task.current_shards(key):
            shards[task.path] = current
        elif is_video(task.records[0].path):
            shards[task.path] = list(task.write_video(key))
        else:
            waiting += [(task, key, *pair) for pair in zip(task.records, readers, strict=True)]

    ready: dict[Path, dict[str, PreparedWalk]] = defaultdict(dict)
    for index in in_reading_order([reader for *_, reader in waiting]):
        task, key, record, reader = waiting[index]
        prepare = prepare_energy_image if task.preparation.energy else prepare_image_sequence
        ready[task.path][record.path] = prepare(record, reader, task.preparation)
        if len(ready[task.path]) == len(task.records):
            parts = ready.pop(task.path)
            shards[task.path] = [task.write(key, [parts[r.path] for r in task.records])]
    return shards
