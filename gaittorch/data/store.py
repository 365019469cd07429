"""The store: aligned frames on disk, and batches of them on a device."""

import json
from collections.abc import Iterable, Iterator
from dataclasses import asdict, dataclass, replace
from functools import cached_property, partial
from itertools import groupby
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor

from gaittorch.data.batches import Batch
from gaittorch.data.description import describe
from gaittorch.data.feed import gathered, sent
from gaittorch.data.preparation import Preparation
from gaittorch.data.records import (
    Names,
    Skip,
    Walk,
    counted,
    select,
)
from gaittorch.data.shards import Shard
from gaittorch.ops import Geometry, PackedMasks
from gaittorch.ops.segments import check_lengths
from gaittorch.runtime.devices import CPU, DeviceLike, resolve_device
from gaittorch.runtime.errors import DataError
from gaittorch.runtime.files import STORE_INDEX, write_json
from gaittorch.runtime.memory import batch_bytes, tile_bytes
from gaittorch.runtime.threads import threaded_map

FORMAT = "gaittorch-store"
VERSION = 1

_MOST_BATCH_BYTES = 128 << 20  # One huge batch would leave a GPU idle until all of it was read.


class _Place(NamedTuple):
    walk: Walk
    shard: Shard
    first_row: int


@dataclass(frozen=True, eq=False)
class Store:
    """Packed walks, or a selection of them. Get one from ``gaittorch.load`` or ``gaittorch.pack``.

    Attributes:
        source: The data that was packed.
        unlisted: What was found in the source but belongs to no walk.
        chosen: The selected walks. ``None`` selects all.
        scratch: A temporary folder that must last as long as this does.
    """

    source: str
    layout: str
    synthetic: bool
    preparation: Preparation
    shards: list[Shard]
    unlisted: list[Skip]
    chosen: list[_Place] | None = None
    scratch: object = None

    @staticmethod
    def open(folder: Path) -> "Store":
        index = read_index(folder)
        shards = [Shard.read(folder / name) for name in index["shards"] or ()]
        # A long video fills several shards, of which an interrupted repack has replaced only some.
        versions = {(walk.path, shard.key) for shard in shards for walk in shard.walks if walk.part}
        if index["shards"] is None or len(versions) > len(dict(versions)):
            raise DataError(f"{folder} is unfinished. Run the same `gaittorch pack` to resume.")
        return Store(
            index["source"],
            index["layout"],
            index["synthetic"],
            index["preparation"],
            shards,
            index["unlisted"],
        )

    def write_index(self, folder: Path, *, finished: bool = True) -> None:
        index = {
            "format": FORMAT,
            "version": VERSION,
            "source": self.source,
            "layout": self.layout,
            "synthetic": self.synthetic,
            "preparation": asdict(self.preparation),
            "unlisted": [asdict(skip) for skip in self.unlisted],
            "shards": [shard.path.name for shard in self.shards] if finished else None,
        }
        write_json(folder / STORE_INDEX, index)

    @cached_property
    def _places(self) -> list[_Place]:
        if self.chosen is not None:
            return self.chosen
        places = []
        for shard in self.shards:
            row = 0
            for walk in shard.walks:
                places.append(_Place(walk, shard, row))
                row += walk.frames
        return places

    @cached_property
    def walks(self) -> list[Walk]:
        """Every walk that was found, including those left with no usable frames."""
        return [place.walk for place in self._places]

    @cached_property
    def skips(self) -> list[Skip]:
        """Everything that was left out of these walks, and why."""
        paths = {walk.path for walk in self.walks}
        return self.unlisted + [
            skip
            for shard in self.shards
            for skip in shard.skips
            if skip.path in paths or skip.path.rpartition("/")[0] in paths
        ]

    def __len__(self) -> int:
        return len(self._places)

    def __repr__(self) -> str:
        return f"<Store of {counted(len(self), 'sequence')} from {self.source}>"

    def __str__(self) -> str:
        return self.describe()

    def select(self, subjects: Names = None, views: Names = None) -> "Store":
        """The walks of some subjects and views, such as ``"001-074"`` and ``"090"``."""
        return self.take(select(self.walks, subjects, views))

    def take(self, indices: Iterable[int]) -> "Store":
        """The walks at these indices, in this order."""
        return replace(self, chosen=[self._places[index] for index in indices])

    def usable(self) -> "Store":
        """The walks that have frames."""
        return self.take(index for index, walk in enumerate(self.walks) if walk.frames)

    def stamps(self) -> list[str]:
        """For each walk, a name that changes whenever its frames might have."""
        return [
            f"{place.shard.key}.{place.first_row}.{place.walk.digest}" for place in self._places
        ]

    def kinds(self) -> list[str]:
        """For each walk, what made its silhouettes, as far as that is known."""
        kinds = []
        for walk, shard, row in self._places:
            size = shard.planes()["geometry"][row, 6:].round() if walk.part else None
            kinds.append(self.layout if size is None else "video {1:.0f}x{0:.0f}".format(*size))
        return kinds

    def batches(self, device: DeviceLike = "cpu", *, frame_bytes: int = 0) -> Iterator[Batch]:
        """All the walks, in order, in batches that fit the memory budget.

        Args:
            frame_bytes: What the caller will hold for each frame of a batch.
        """
        where = resolve_device(device)
        return (batch for _, batch in Store.fed(self.split(where, frame_bytes=frame_bytes), where))

    def split(self, device: torch.device, *, frame_bytes: int = 0) -> Iterator["Store"]:
        """The selections that :meth:`batches` reads, one for each batch."""
        height, width = self.preparation.size
        has_bytes = self.preparation.soft or any(walk.part for walk in self.walks)
        own_bytes = height * width * (6 if has_bytes else 1 / 4)
        most_frames = min(
            min(tile_bytes(device), _MOST_BATCH_BYTES) / own_bytes,
            batch_bytes(device) / (own_bytes + frame_bytes),
        )
        places: list[_Place] = []
        frames = 0
        for place in self._places:
            if places and frames + place.walk.frames > most_frames:
                yield replace(self, chosen=places)
                places, frames = [], 0
            places.append(place)
            frames += max(place.walk.frames, 32)  # Features take room however short the walk.
        if places:
            yield replace(self, chosen=places)

    def batch(self, device: DeviceLike = "cpu") -> Batch:
        """All the walks as one batch."""
        return next(Store.fed([self], resolve_device(device)))[1]

    @staticmethod
    def fed(parts: Iterable["Store"], device: torch.device) -> Iterator[tuple["Store", Batch]]:
        """Each selection with its batch. For a GPU, the next ones are read while it works."""
        reader = partial(threaded_map, device=CPU) if device != CPU else map
        for part, planes in reader(lambda part: (part, part._planes(device)), parts):
            planes = sent(planes, device)
            lengths = torch.tensor([walk.frames for walk in part.walks], device=CPU)
            batch = Batch(
                check_lengths(lengths, len(planes["masks"]), device),
                PackedMasks(planes["masks"], part.preparation.size[1]),
                planes.get("soft"),
                planes.get("grey"),
                planes["numbers"],
                planes["times"],
                Geometry(*planes["geometry"].T[:6]),
            )
            yield part, batch

    def _planes(self, device: torch.device) -> dict[str, Tensor]:
        """The stored planes that all the walks have, end to end on the host."""
        pieces = []
        for _, group in groupby(self._places, lambda place: id(place.shard)):
            spans: list[list[int]] = []
            for walk, shard, row in group:  # noqa: B007
                if not spans or spans[-1][1] != row:
                    spans.append([row, row])
                spans[-1][1] += walk.frames
            planes = shard.planes()
            pieces += [{name: planes[name][start:end] for name in planes} for start, end in spans]
        lists = {
            name: [piece[name] for piece in pieces] for name in set(pieces[0]).intersection(*pieces)
        }
        return {name: gathered(parts, device) for name, parts in lists.items()}

    def describe(self, examples: int | None = 3) -> str:
        """What was found, and what is missing or broken."""
        return describe(self, examples)


def is_store(path: Path) -> bool:
    return (path / STORE_INDEX).is_file()


def read_index(folder: Path) -> dict[str, Any]:
    """The checked contents of a store's index."""
    try:
        index = json.loads((folder / STORE_INDEX).read_bytes())
        if index["format"] != FORMAT:
            raise ValueError(f"its format is {index['format']!r}")
        if index["version"] > VERSION:
            raise DataError(
                f"{folder} is a store of version {index['version']}, and this gaittorch reads up "
                f"to version {VERSION}. Upgrade gaittorch."
            )
        return {
            **{name: index[name] for name in ("source", "layout", "synthetic")},
            "shards": index["shards"] and [Path(name).name for name in index["shards"]],
            "preparation": Preparation(**index["preparation"]),
            "unlisted": [Skip(**skip) for skip in index["unlisted"]],
        }
    except (KeyError, TypeError, ValueError) as error:
        raise DataError(
            f"the store is damaged: {folder / STORE_INDEX} cannot be read ({error}). "
            "Delete that file and pack again."
        ) from error
