"""Dividing a listing into shards, and those into jobs that share nothing."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path

import torch

from gaittorch.data.filenames import is_video
from gaittorch.data.layouts import Listing
from gaittorch.data.preparation import Preparation
from gaittorch.data.records import Record
from gaittorch.data.scanning import Place
from gaittorch.data.shards import SUFFIX
from gaittorch.runtime.files import digest
from gaittorch.runtime.memory import tile_bytes

_SHARD_WALKS = 128


@dataclass(frozen=True)
class Group:
    """The records of one shard, or one video, which may fill several.

    Attributes:
        protected: The frames of each path that the store holds, and must not lose.
    """

    path: Path
    records: list[Record]
    places: list[Place]
    protected: dict[str, int]

    @property
    def is_video(self) -> bool:
        return is_video(self.records[0].path)

    def shard_path(self, number: int) -> Path:
        return self.path.with_stem(digest(self.path.stem, number)) if number else self.path


@dataclass(frozen=True)
class Job:
    """One group, or all those of a compressed tar, which only one process can read."""

    root: Path
    groups: list[Group]
    how: Preparation
    device: torch.device
    chunk_bytes: int

    @property
    def needs_gpu(self) -> bool:
        return self.device.type != "cpu" and self.groups[0].is_video


def plan(
    listing: Listing,
    folder: Path,
    how: Preparation,
    protected: Mapping[str, int],
    device: torch.device,
    shard_files: int,
) -> tuple[list[Group], list[Job]]:
    """The groups in the store's order, and the jobs that pack them."""
    chunk_bytes = tile_bytes(torch.device("cpu"))  # Spawned workers do not inherit the budget.
    groups = []
    jobs: dict[Path, Job] = {}
    for records in _runs(listing, shard_files):
        places = [listing.places[record.path] for record in records]
        archives = [place.members.archive.name for place in places if place.members]
        path = folder / (digest(str(listing.root), records, how, archives) + SUFFIX)
        guarded = {r.path: protected[r.path] for r in records if r.path in protected}
        groups.append(Group(path, records, places, guarded))
        job = Job(listing.root, [], how, device, chunk_bytes)
        jobs.setdefault(_stream(places[0]) or path, job).groups.append(groups[-1])
    return groups, list(jobs.values())


def _stream(place: Place) -> Path | None:
    return place.members.archive if place.members and place.members.sequential else None


def _runs(listing: Listing, shard_files: int) -> Iterator[list[Record]]:
    """The records of each shard. None spans subjects, so adding one leaves the rest valid."""
    places = listing.places
    for _, records in groupby(listing.records, lambda r: (r.subject, _stream(places[r.path]))):
        run: list[Record] = []
        files = 0
        for record in records:
            alone = is_video(record.path)
            if run and (alone or files >= shard_files or len(run) == _SHARD_WALKS):
                yield run
                run, files = [], 0
            run.append(record)
            files += shard_files if alone else places[record.path].files
        yield run
