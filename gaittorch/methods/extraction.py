"""Running a method's ``extract`` over a store, through the feature cache."""

import sys
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from itertools import accumulate, pairwise
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from gaittorch.data import Batch, Data, Skip, Store, load
from gaittorch.data.feature_files import Block, FeatureFolder
from gaittorch.data.records import Names
from gaittorch.data.tables import Table, opened
from gaittorch.methods.catalogue import (
    DEFAULT_METHOD,
    METHODS,
    MethodLike,
    create,
    is_built_in,
    title_of,
)
from gaittorch.methods.contract import Method
from gaittorch.methods.features import Features
from gaittorch.methods.gei import EnergyImage
from gaittorch.methods.settings import Settings, settings_of
from gaittorch.runtime import ranks
from gaittorch.runtime.devices import CPU, DeviceLike, resolve_device
from gaittorch.runtime.errors import DataError, InputError
from gaittorch.runtime.files import PACKAGE, code_digest
from gaittorch.runtime.memory import batch_bytes, budget_bytes, memory_budget
from gaittorch.runtime.progress import progress_bar
from gaittorch.runtime.threads import threaded_map

# A block is written when it reaches either. The time is the most that an interruption can cost.
_BLOCK_BYTES, _BLOCK_S = 64 << 20, 5.0

_Rows = tuple[list[str], Tensor]
"""The stamps of some walks, and their features."""


def extract(
    data: Data,
    method: MethodLike = DEFAULT_METHOD,
    *,
    settings: Settings | None = None,
    subjects: Names = None,
    views: Names = None,
    layout: str | None = None,
    device: DeviceLike = "auto",
    workers: int | None = None,
    memory: int | str | None = None,
    cache: bool = True,
) -> Features:
    """The features of every usable sequence. The arguments are those of ``evaluate``."""
    chosen, where = create(method, settings), resolve_device(device)
    with memory_budget(memory):
        store = load(
            data, layout=layout, subjects=subjects, views=views, workers=workers, cache=cache
        )
        return extract_store(store, chosen, where, cache=cache)


def extract_store(store: Store, method: Method, device: torch.device, *, cache: bool) -> Features:
    usable = store.usable()
    if not len(usable):
        raise DataError(f"none of the chosen sequences of {store.source} has usable frames.")
    if store.preparation.energy and is_built_in(method) and not isinstance(method, EnergyImage):
        able = [name for name, known in METHODS.items() if isinstance(known, EnergyImage)]
        raise DataError(
            f"{store.source} has only energy images, and this method needs frames. "
            f"Choose --method from: {', '.join(able)}."
        )
    # Nothing tells when a user's own code has changed, so its features are not cached.
    table = _Extraction(usable, method, device, cache and is_built_in(method)).table()

    firsts = table.read(table.device, lambda block: block.flatten(1)[:, 0])
    failed = [
        row
        for row in firsts.isnan().nonzero()[:, 0].tolist()
        if table[[row]].read(table.device).isnan().all()
    ]
    kept = np.setdiff1d(np.arange(len(table)), failed, assume_unique=True)
    reason = "the method cannot use it; is it under one gait cycle, or its frame rate very low?"
    skips = [Skip("unusable sequence", usable.walks[row].id, reason) for row in failed]
    walks = [usable.walks[row] for row in kept.tolist()]
    return Features(table[kept], walks, store.skips + skips, store.synthetic, store.source)


class _Extraction:
    """Finds or makes a row for each walk, and keeps them on the device, on the host or on disk."""

    def __init__(self, store: Store, method: Method, device: torch.device, cache: bool) -> None:
        self.store, self.method, self.device = store, method, device
        self.ranks = ranks.count()
        recipe = None
        if cache:
            steps = _source_of(type(method)), settings_of(method, extraction_only=True)
            recipe = code_digest(), steps, device.type, store.source, store.preparation
        self.folder = FeatureFolder(recipe, f"Features for {title_of(method)} of {store.source}")

    def table(self) -> Table:
        stamps = self.store.stamps()
        blocks = ranks.once(lambda: self._cached_blocks(stamps))
        known = {stamp for block in blocks for stamp in block.stamps}
        if missing := [row for row, stamp in enumerate(stamps) if stamp not in known]:
            own = self._batches(self.store.take(missing))
            ends = accumulate(ranks.once(lambda: [*map(len, own)]), initial=0)
            parts = (self.store.take(missing[start:end]) for start, end in pairwise(ends))
            with progress_bar("Extracting", len(missing), "seq") as bar:
                blocks += ranks.spread(lambda share: self._blocks(self._rows(share), bar), parts)
            if self.folder.is_cached:
                self.folder.tidy()
        _check_shapes(block.row_shape for block in blocks)

        places = {
            stamp: (number, row)
            for number, block in enumerate(blocks)
            for row, stamp in enumerate(block.stamps)
        }
        rows = np.array([places[stamp] for stamp in stamps])
        table = Table([block.values for block in blocks], rows, blocks[0].row_shape, self.folder)
        if home := self._home(len(places) * table.row_bytes):
            return replace(table, blocks=[opened(b).to(home) for b in table.blocks], keep=None)
        return table

    def _cached_blocks(self, stamps: list[str]) -> list[Block]:
        """One walk of each block is extracted again, and a block that differs is passed over.

        The cache's key cannot see all that a method depends on, such as a notebook's variables.
        """
        rows = {stamp: row for row, stamp in enumerate(stamps)}

        def is_current(stamp: str, cached: Tensor) -> bool:
            (fresh,) = _checked_rows(self.method, self.store.take([rows[stamp]]).batch(self.device))
            rounding = 1e-4 * float(cached.nan_to_num(0).abs().max())
            return fresh.shape == cached.shape and torch.allclose(
                fresh.cpu(), cached, rtol=0, atol=rounding, equal_nan=True
            )

        return [*self.folder.blocks(set(stamps), is_current)]

    def _batches(self, store: Store) -> Iterator[Store]:
        return store.split(self.device, frame_bytes=getattr(self.method, "frame_bytes", 4096))

    def _home(self, size: int) -> torch.device | None:
        """Where ``size`` bytes of features leave room to work with them, if anywhere."""
        return next((d for d in (self.device, CPU) if 4 * size <= budget_bytes(d)), None)

    def _rows(self, parts: Iterator[Store]) -> Iterator[_Rows]:
        extract = partial(_checked_rows, self.method)
        if self.device == CPU and is_built_in(self.method):  # A user's may not be safe in threads.
            found = threaded_map(
                lambda part: (part, extract(part.batch())),
                parts,
                CPU,
                item_bytes=2 * batch_bytes(CPU),
            )
        else:
            found = ((part, extract(batch)) for part, batch in Store.fed(parts, self.device))
        return ((part.stamps(), values) for part, values in found)

    def _blocks(self, found: Iterator[_Rows], bar: Any) -> list[Block]:
        """Files are written on a thread of their own, so that the device need not wait."""
        writes: list[Future[Block]] = []
        with ThreadPoolExecutor(1) as writer:
            for stamps, values in _grouped(found, lambda count: bar.update(count * self.ranks)):
                home = self._home(len(self.store) * values[0].nbytes)
                if writes and not home:
                    writes[-1].result()  # There is no room for blocks to queue.
                block = Block(stamps, tuple(values.shape[1:]), values.to(home or CPU))
                writes.append(writer.submit(self._kept, block, in_memory=home is not None))
        return [write.result() for write in writes]

    def _kept(self, block: Block, *, in_memory: bool) -> Block:
        """The block once it is on disk, if the cache, the budget or the other ranks need that."""
        if in_memory and self.ranks == 1 and not self.folder.is_cached:
            return block
        try:
            path = self.folder.write(block.stamps, opened(block.values))
        except OSError:
            if in_memory:  # A full disk must not cost the result that is in hand.
                return block
            raise
        return block if in_memory and self.ranks == 1 else replace(block, values=path)


def _grouped(found: Iterator[_Rows], advance: Callable[[int], object]) -> Iterator[_Rows]:
    """The rows of consecutive batches, joined into blocks."""
    max_bytes = min(_BLOCK_BYTES, budget_bytes(CPU) // 16)
    waiting: list[_Rows] = []
    since = time.monotonic()

    def joined() -> _Rows:
        _check_shapes(tuple(values.shape[1:]) for _, values in waiting)
        stamps = [stamp for part, _ in waiting for stamp in part]
        return stamps, torch.cat([values for _, values in waiting])

    for stamps, values in found:
        advance(len(stamps))
        waiting.append((stamps, values))
        size = sum(values.nbytes for _, values in waiting)
        if size > max_bytes or time.monotonic() - since > _BLOCK_S:
            yield joined()
            waiting, since = [], time.monotonic()
    if waiting:
        yield joined()


def _source_of(kind: type) -> tuple[str, list[bytes]]:
    """The name of a class's ``extract``, and the files that define the class and its bases."""
    files = (getattr(sys.modules.get(base.__module__), "__file__", None) for base in kind.__mro__)
    paths = {Path(file) for file in files if file}
    own = sorted(path for path in paths if path.is_file() and not path.is_relative_to(PACKAGE))
    return kind.extract.__qualname__, [path.read_bytes() for path in own]  # type: ignore[attr-defined]


@torch.no_grad()
def _checked_rows(method: Method, batch: Batch) -> Tensor:
    rows = torch.as_tensor(method.extract(batch), dtype=torch.float32, device=batch.lengths.device)
    if rows.ndim < 2 or len(rows) != len(batch) or not rows.numel():
        raise InputError(
            f"extract must give one row of a fixed shape for each of the {len(batch)} "
            f"sequences in its batch, but gave shape {tuple(rows.shape)}."
        )
    # A user's function may hand back the same buffer every time.
    return rows.contiguous() if is_built_in(method) else rows.detach().contiguous().clone()


def _check_shapes(shapes: Iterable[tuple[int, ...]]) -> tuple[int, ...]:
    shape, *others = set(shapes)
    if others:
        raise InputError(
            f"extract must give one row of a fixed shape, but gave {shape} and {others[0]}."
        )
    return shape
