"""Running a method's ``extract`` over a store, through the feature cache."""

import sys
import time
from collections.abc import Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from itertools import accumulate, chain, pairwise
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from gaittorch.data import Batch, Skip, Store
from gaittorch.data.store.store import prefetch, split_by_budget
from gaittorch.features.blocks import Block, FeatureFolder
from gaittorch.features.features import Features
from gaittorch.methods import METHODS, Method, traits_of
from gaittorch.methods.contract import has_built_in_features, outside_classes
from gaittorch.methods.registry import name_of
from gaittorch.methods.settings import digest_of, extraction_arguments
from gaittorch.methods.table import FeatureTable, load_block
from gaittorch.runtime import ranks
from gaittorch.runtime.devices import CPU
from gaittorch.runtime.errors import DataError, InputError
from gaittorch.runtime.files import code_digest
from gaittorch.runtime.memory import batch_bytes, budget_bytes
from gaittorch.runtime.progress import progress_bar
from gaittorch.runtime.threads import threaded_map

# A block is written when it reaches either. The time is the most that an interruption can cost.
_BLOCK_BYTES, _BLOCK_S = 64 << 20, 5.0

_Rows = tuple[list[str], Tensor]
"""The fingerprints of some walks, and their features."""


def extract_store(store: Store, method: Method, device: torch.device, *, cache: bool) -> Features:
    usable = store.usable()
    if not len(usable):
        raise DataError(f"none of the chosen sequences of {store.source} has usable frames.")
    if store.preparation.energy and traits_of(method).needs_frames:
        able = [name for name, known in METHODS.items() if not traits_of(known).needs_frames]
        raise DataError(
            f"{store.source} has only energy images, and this method needs frames. "
            f"Choose --method from: {', '.join(able)}."
        )
    table = _Extraction(usable, method, device, cache).table()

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
        self.traits, self.ranks = traits_of(method), ranks.count()
        code = _features_key(method) if cache else None
        key = None if code is None else (code, device.type, store.source, store.preparation)
        self.folder = FeatureFolder(key, f"Features for {name_of(method)} of {store.source}")

    def table(self) -> FeatureTable:
        fingerprints = self.store.fingerprints()
        blocks = ranks.once(lambda: [*self.folder.blocks(set(fingerprints))])
        known = {fingerprint for block in blocks for fingerprint in block.fingerprints}
        if missing := [
            row for row, fingerprint in enumerate(fingerprints) if fingerprint not in known
        ]:
            wanted = self.store.take(missing)
            own = split_by_budget(wanted, self.device, frame_bytes=self.traits.frame_bytes)
            ends = accumulate(ranks.once(lambda: [*map(len, own)]), initial=0)
            parts = (self.store.take(missing[start:end]) for start, end in pairwise(ends))
            with progress_bar("Extracting", len(missing), "seq") as bar:
                blocks += ranks.spread(lambda share: self._blocks(self._rows(share, bar)), parts)
            if self.folder.is_cached:
                self.folder.tidy()
        _check_shapes(block.row_shape for block in blocks)

        places = {
            fingerprint: (number, row)
            for number, block in enumerate(blocks)
            for row, fingerprint in enumerate(block.fingerprints)
        }
        rows = np.array([places[fingerprint] for fingerprint in fingerprints])
        table = FeatureTable(
            [block.values for block in blocks], rows, blocks[0].row_shape, self.folder
        )
        if home := self._home(len(places) * table.row_bytes):
            return replace(table, blocks=[load_block(b).to(home) for b in table.blocks], keep=None)
        return table

    def _home(self, size: int) -> torch.device | None:
        """Where ``size`` bytes of features leave room to work with them, if anywhere."""
        return next((d for d in (self.device, CPU) if 4 * size <= budget_bytes(d)), None)

    def _rows(self, parts: Iterator[Store], bar: Any) -> Iterator[_Rows]:
        extract = partial(_checked_rows, self.method)
        if self.device == CPU and self.traits.thread_safe:
            found = threaded_map(
                lambda part: (part, extract(part.batch())),
                parts,
                CPU,
                item_bytes=2 * batch_bytes(CPU),
            )
        else:
            found = ((part, extract(batch)) for part, batch in prefetch(parts, self.device))
        for part, values in found:
            bar.update(len(part) * self.ranks)
            yield part.fingerprints(), values

    def _blocks(self, found: Iterator[_Rows]) -> list[Block]:
        """Files are written on a thread of their own, so that the device need not wait."""
        if (first := next(found, None)) is None:
            return []
        found, home = chain([first], found), self._home(len(self.store) * first[1][0].nbytes)
        if home and self.ranks == 1 and not self.folder.is_cached:
            return [Block(names, tuple(rows.shape[1:]), rows.to(home)) for names, rows in found]

        def write(fingerprints: list[str], values: Tensor) -> Block:
            block = Block(fingerprints, tuple(values.shape[1:]), values)
            try:
                path = self.folder.write(fingerprints, values)
            except OSError:
                if home:  # A full disk must not cost the result that is in hand.
                    return block
                raise
            return block if home and self.ranks == 1 else replace(block, values=path)

        writes: list[Future[Block]] = []
        with ThreadPoolExecutor(1) as writer:
            for fingerprints, values in _join_batches(found):
                if writes and not home:
                    writes[-1].result()  # There is no room for blocks to queue.
                writes.append(writer.submit(write, fingerprints, values.to(home or CPU)))
        return [future.result() for future in writes]


def _join_batches(found: Iterator[_Rows]) -> Iterator[_Rows]:
    """The rows of consecutive batches, joined into blocks."""
    max_bytes = min(_BLOCK_BYTES, budget_bytes(CPU) // 16)
    while True:
        fingerprints, parts, deadline = [], [], time.monotonic() + _BLOCK_S
        for names, rows in found:
            fingerprints += names
            parts.append(rows)
            if len(fingerprints) * rows[0].nbytes > max_bytes or time.monotonic() > deadline:
                break
        if not parts:
            return
        _check_shapes(tuple(rows.shape[1:]) for rows in parts)
        yield fingerprints, torch.cat(parts)


def _features_key(method: Method) -> object | None:
    """What tells a method's features from any others, or ``None`` if they cannot be cached.

    Only a version can speak for all that a user's code reads, such as a notebook's variables.
    """
    version, arguments = traits_of(method).version, digest_of(extraction_arguments(method))
    if arguments is None or (version is None and not has_built_in_features(method)):
        return None
    classes = outside_classes(method)
    files = (Path(getattr(sys.modules.get(base.__module__), "__file__", "")) for base in classes)
    sources = [file.read_bytes() for file in files if file.is_file()]
    names = [getattr(part, "__qualname__", "") for part in (method.extract, *classes)]
    return code_digest(), names, sources, version, arguments


@torch.no_grad()
def _checked_rows(method: Method, batch: Batch) -> Tensor:
    rows = torch.as_tensor(method.extract(batch), dtype=torch.float32, device=batch.lengths.device)
    if rows.ndim < 2 or len(rows) != len(batch) or not rows.numel():
        raise InputError(
            f"extract must give one row of a fixed shape for each of the {len(batch)} "
            f"sequences in its batch, but gave shape {tuple(rows.shape)}."
        )
    rows = rows.detach().contiguous()
    # Any other method may hand back the same buffer every time.
    return rows if traits_of(method).thread_safe else rows.clone()


def _check_shapes(shapes: Iterable[tuple[int, ...]]) -> tuple[int, ...]:
    shape, *others = set(shapes)
    if others:
        raise InputError(
            f"extract must give one row of a fixed shape, but gave {shape} and {others[0]}."
        )
    return shape
