"""Running a method's ``extract`` over a store, through the feature cache."""

import time
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import partial
from itertools import accumulate, pairwise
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
from gaittorch.runtime.files import code_digest
from gaittorch.runtime.memory import budget_bytes, memory_budget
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
    return Features(table[kept], walks, store.skips + skips, store.synthetic)


class _Extraction:
    """Finds or makes a row for each walk, and keeps them on the device, on the host or on disk."""

    def __init__(self, store: Store, method: Method, device: torch.device, cache: bool) -> None:
        self.store, self.method, self.device = store, method, device
        self.ranks = ranks.count()
        recipe = None
        if cache:
            steps = type(method).extract.__qualname__, settings_of(method, extraction_only=True)
            recipe = code_digest(), steps, device.type, store.source, store.preparation
        self.folder = FeatureFolder(recipe, f"Features for {title_of(method)} of {store.source}")

    def table(self) -> Table:
        stamps = self.store.stamps()
        blocks = ranks.once(lambda: [*self.folder.blocks(set(stamps))])
        known = {stamp for block in blocks for stamp in block.stamps}
        if missing := [row for row, stamp in enumerate(stamps) if stamp not in known]:
            frame_bytes = getattr(self.method, "frame_bytes", 0)
            own = self.store.take(missing).split(self.device, frame_bytes=frame_bytes)
            ends = accumulate(ranks.once(lambda: [*map(len, own)]), initial=0)
            parts = (self.store.take(missing[start:end]) for start, end in pairwise(ends))
            with progress_bar("Extracting", len(missing), "seq") as bar:
                blocks += ranks.spread(lambda share: self._blocks(self._rows(share, bar)), parts)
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

    def _home(self, size: int) -> torch.device | None:
        """Where ``size`` bytes of features leave room to work with them, if anywhere."""
        return next((d for d in (self.device, CPU) if 4 * size <= budget_bytes(d)), None)

    def _rows(self, parts: Iterator[Store], bar: Any) -> Iterator[_Rows]:
        extract = partial(_checked_rows, self.method)
        if self.device == CPU and is_built_in(self.method):  # A user's may not be safe in threads.
            found = threaded_map(lambda part: (part, extract(part.batch())), parts, CPU)
        else:
            found = ((part, extract(batch)) for part, batch in Store.fed(parts, self.device))
        for part, values in found:
            bar.update(len(part) * self.ranks)
            yield part.stamps(), values

    def _blocks(self, found: Iterator[_Rows]) -> Iterator[Block]:
        waiting: list[_Rows] = []
        since, most = time.monotonic(), min(_BLOCK_BYTES, budget_bytes(CPU) // 8)
        for stamps, values in found:
            home = self._home(len(self.store) * values[0].nbytes)
            if home and not (self.folder.is_cached or self.ranks > 1):
                yield Block(stamps, tuple(values.shape[1:]), values.to(home))
                continue
            waiting.append((stamps, values))
            if sum(v.nbytes for _, v in waiting) > most or time.monotonic() - since > _BLOCK_S:
                yield self._written(waiting, home)
                waiting, since = [], time.monotonic()
        if waiting:
            yield self._written(waiting, home)

    def _written(self, waiting: list[_Rows], home: torch.device | None) -> Block:
        shape = _check_shapes(tuple(values.shape[1:]) for _, values in waiting)
        stamps = [stamp for part, _ in waiting for stamp in part]
        values = torch.cat([values for _, values in waiting])
        try:
            path = self.folder.write(stamps, values)
            if self.ranks > 1 or not home:
                return Block(stamps, shape, path)
        except OSError:
            if not home:  # Otherwise a full disk must not cost the result that is in hand.
                raise
        return Block(stamps, shape, values.to(CPU if self.ranks > 1 else home))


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
