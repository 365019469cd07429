"""The store: aligned frames on disk, and batches of them on a device."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import groupby
from pathlib import Path
from typing import NamedTuple

import torch
from torch import Tensor

from gaittorch.data.batches import Batch
from gaittorch.data.preparation.settings import Preparation
from gaittorch.data.records import Skip, Walk
from gaittorch.data.selection import select
from gaittorch.data.store.description import describe_walks
from gaittorch.data.store.index import read_index
from gaittorch.data.store.shards import Shard
from gaittorch.data.store.transfer import concatenate_pinned, to_device
from gaittorch.data.wording import format_count, mark_synthetic, summarise_skips
from gaittorch.ops import Geometry, PackedMasks
from gaittorch.ops.segments import check_lengths
from gaittorch.runtime.devices import CPU, DeviceLike, resolve_device
from gaittorch.runtime.errors import DataError
from gaittorch.runtime.memory import batch_bytes, tile_bytes
from gaittorch.runtime.options import Names
from gaittorch.runtime.threads import threaded_map

_MAX_BATCH_BYTES = 128 << 20  # One huge batch would leave a GPU idle until all of it was read.


class _StoredWalk(NamedTuple):
    """A walk, and where its frames begin in its shard."""

    walk: Walk
    shard: Shard
    first_row: int


@dataclass(frozen=True, eq=False)
class Store:
    """Packed walks, or a selection of them. Get one from ``gaittorch.load`` or ``gaittorch.pack``.

    Attributes:
        source: The path of the data that was packed.
        layout: How its paths were read as labels, such as ``casia-b``.
        synthetic: Whether it shows drawn walkers, and not real people.
        preparation: The size of the frames, and how else they were made.
        shards: The files that hold the frames.
        unlisted: What was found in the source but belongs to no walk.
        chosen: The selected walks. ``None`` selects all.
        scratch: A temporary folder that must last as long as this does.

    Example:
        >>> import gaittorch
        >>> data = gaittorch.data.write_synthetic("data", people=2, frames=20)
        >>> store = gaittorch.load(data).select(subjects="002", conditions="bg,cl")
        >>> [walk.name for walk in store.walks]
        ['002/bg-01/090', '002/bg-02/090', '002/cl-01/090', '002/cl-02/090']
        >>> sum(len(batch) for batch in store.batches())
        4
    """

    source: str
    layout: str
    synthetic: bool
    preparation: Preparation
    shards: list[Shard]
    unlisted: list[Skip]
    chosen: list[_StoredWalk] | None = None
    scratch: object = None

    @staticmethod
    def open(folder: Path) -> "Store":
        """Open the store in ``folder``. ``gaittorch.load`` does this, and also takes raw data."""
        index = read_index(folder)
        shards = [Shard.read(folder / name) for name in index.shards or ()]
        # A long video fills several shards, of which an interrupted repack has replaced only some.
        versions = {(walk.path, shard.key) for shard in shards for walk in shard.walks if walk.part}
        if index.shards is None or len(versions) > len(dict(versions)):
            raise DataError(f"{folder} is unfinished. Run the same `gaittorch pack` to resume.")
        origin = index.source, index.layout, index.synthetic
        return Store(*origin, index.preparation, shards, index.unlisted)

    @cached_property
    def _stored(self) -> list[_StoredWalk]:
        if self.chosen is not None:
            return self.chosen
        stored = []
        for shard in self.shards:
            row = 0
            for walk in shard.walks:
                stored.append(_StoredWalk(walk, shard, row))
                row += walk.frames
        return stored

    @cached_property
    def walks(self) -> list[Walk]:
        """Every walk that was found, including those left with no usable frames."""
        return [stored.walk for stored in self._stored]

    @cached_property
    def skips(self) -> list[Skip]:
        """Everything that was left out of these walks, and why."""
        paths = {walk.path for walk in self.walks}
        skips = (skip for shard in self.shards for skip in shard.skips)
        own = [skip for skip in skips if {skip.path, skip.path.rpartition("/")[0]} & paths]
        return self.unlisted + own

    def __len__(self) -> int:
        return len(self._stored)

    def __repr__(self) -> str:
        return f"<Store of {format_count(len(self), 'sequence')} from {self.source}>"

    def __str__(self) -> str:
        return self.describe()

    def select(
        self, subjects: Names = None, views: Names = None, conditions: Names = None
    ) -> "Store":
        """Choose walks by their labels. A label that is left out chooses all.

        Args:
            subjects, views, conditions: A list, or text such as ``"001-074"`` or ``"nm,bg"``.
                Each name must match some walk.

        Returns:
            A store of those walks, which shares this one's files.
        """
        return self.take(select(self.walks, subjects, views, conditions))

    def take(self, indices: Iterable[int]) -> "Store":
        """A store of the walks at these ``indices`` of :attr:`walks`, in that order."""
        return replace(self, chosen=[self._stored[index] for index in indices])

    def usable(self) -> "Store":
        """A store of only the walks that have frames."""
        return self.take(index for index, walk in enumerate(self.walks) if walk.frames)

    def fingerprints(self) -> list[str]:
        """For each walk, a name that changes whenever its frames might have, to key a cache."""
        return [f"{shard.key}.{row}.{walk.digest}" for walk, shard, row in self._stored]

    def batches(self, device: DeviceLike = "cpu", *, frame_bytes: int = 0) -> Iterator[Batch]:
        """Read all the walks, in order, in batches that fit the memory budget.

        Args:
            device: Where the batches go. For a GPU, the next is read while it works.
            frame_bytes: The memory that the caller will hold for each frame of a batch.

        Returns:
            An iterator over the batches. No walk is divided between two.
        """
        device = resolve_device(device)
        parts = split_by_budget(self, device, frame_bytes=frame_bytes)
        return (batch for _, batch in prefetch(parts, device))

    def batch(self, device: DeviceLike = "cpu") -> Batch:
        """All the walks as one batch on ``device``, whatever the memory budget."""
        return next(prefetch([self], resolve_device(device)))[1]

    def describe(self, examples: int | None = 3) -> str:
        """Say what was found, and what is missing or broken, as ``print`` does.

        Args:
            examples: How many to name of each kind of problem. ``None`` names all.

        Returns:
            Several lines of text.
        """
        source = mark_synthetic(self.source, self.synthetic)
        lines = describe_walks(source, self.layout, self.preparation, self.walks, examples)
        return "\n".join(lines + summarise_skips(self.skips, examples))


def silhouette_kinds(store: Store) -> dict[str, str]:
    """By each walk's id, what made its silhouettes, as far as that is known."""
    kinds = {walk.id: store.layout for walk in store.walks}
    for walk, shard, row in store._stored:
        if walk.part:
            height, width = shard.arrays()["geometry"][row, 6:].round()
            kinds[walk.id] = f"video {width:.0f}x{height:.0f}"
    return kinds


def split_by_budget(store: Store, device: torch.device, *, frame_bytes: int = 0) -> Iterator[Store]:
    """The selections that :meth:`Store.batches` reads, one for each batch."""
    height, width = store.preparation.size
    has_bytes = store.preparation.soft or any(walk.part for walk in store.walks)
    own_bytes = height * width * (6 if has_bytes else 1 / 4)
    max_frames = min(
        min(tile_bytes(device), _MAX_BATCH_BYTES) / own_bytes,
        batch_bytes(device) / (own_bytes + frame_bytes),
    )
    start, frames = 0, 0
    for index, walk in enumerate(store.walks):
        if index > start and frames + walk.frames > max_frames:
            yield store.take(range(start, index))
            start, frames = index, 0
        frames += max(walk.frames, 32)  # Features take room however short the walk.
    if store.walks:
        yield store.take(range(start, len(store)))


def prefetch(parts: Iterable[Store], device: torch.device) -> Iterator[tuple[Store, Batch]]:
    """Each selection with its batch. For a GPU, the next ones are read while it works."""
    read_ahead = partial(threaded_map, device=CPU) if device != CPU else map
    for part, arrays in read_ahead(lambda part: (part, _read_arrays(part, device)), parts):
        arrays = to_device(arrays, device)
        lengths = torch.tensor([walk.frames for walk in part.walks], device=CPU)
        lengths = check_lengths(lengths, len(arrays["masks"]), device)
        masks = PackedMasks(arrays["masks"], part.preparation.size[1])
        soft, grey = arrays.get("soft"), arrays.get("grey")
        geometry = Geometry(*arrays["geometry"].T[:6])
        yield part, Batch(lengths, masks, soft, grey, arrays["numbers"], arrays["times"], geometry)


def _read_arrays(store: Store, device: torch.device) -> dict[str, Tensor]:
    """The stored arrays that all the walks have, end to end on the host."""
    pieces = []
    for _, run in groupby(store._stored, lambda stored: id(stored.shard)):
        spans: list[list[int]] = []  # Walks that follow each other in the shard are one slice.
        for walk, shard, row in run:  # noqa: B007
            if not spans or spans[-1][1] != row:
                spans.append([row, row])
            spans[-1][1] += walk.frames
        arrays = shard.arrays()
        pieces += [{name: arrays[name][start:end] for name in arrays} for start, end in spans]
    names = set(pieces[0]).intersection(*pieces)
    return {name: concatenate_pinned([piece[name] for piece in pieces], device) for name in names}
