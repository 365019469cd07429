"""Running tiles side by side on a CPU, each on a thread of its own.

PyTorch splits every small operation over all cores, which then spend their time meeting. A core
that takes a whole tile keeps it in its own cache, and waits for nobody.
"""

import os
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextvars import ContextVar, copy_context
from functools import cache
from itertools import chain, islice

import torch
from torch import Tensor

from gaittorch.runtime.devices import is_traced
from gaittorch.runtime.memory import budget_bytes, tile_bytes, tiles

_MOST_LANES = 8  # More would queue for the interpreter's lock, so further cores join a lane.
_in_lane = ContextVar("in_lane", default=False)


def threaded_map[Item, Outcome](
    function: Callable[[Item], Outcome],
    items: Iterable[Item],
    device: torch.device,
    *,
    item_bytes: int = 0,
) -> Iterator[Outcome]:
    """Yield ``function(item)`` in order. On a GPU, or inside another such map, it is ``map``.

    Args:
        item_bytes: What one call holds, if that is more than a tile. It limits the calls at once.
    """
    threads, items = torch.get_num_threads(), iter(items)
    first = [*islice(items, 2)]
    alone = device.type != "cpu" or is_traced() or _in_lane.get()
    lanes = 1 if alone else min(threads, _MOST_LANES)
    if lanes > 1 and len(first) > 1:
        lanes = min(lanes, budget_bytes(device) // max(item_bytes, 4 * tile_bytes(device)))
    if lanes < 2 or len(first) < 2:
        yield from map(function, chain(first, items))
        return

    pool, gradients = _pool(lanes, threads), torch.is_grad_enabled()

    def call(item: Item) -> Outcome:
        _in_lane.set(True)
        with torch.set_grad_enabled(gradients):
            return function(item)

    pending: deque[Future[Outcome]] = deque()
    try:
        for item in chain(first, items):
            pending.append(pool.submit(copy_context().run, call, item))
            if len(pending) > 2 * lanes:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        wait([future for future in pending if not future.cancel()])


def tiled(
    function: Callable[[slice], Tensor],
    count: int,
    item_bytes: int,
    device: torch.device,
    **sizes: int,
) -> Tensor:
    """``function`` of each of the :func:`tiles` of ``count`` items, end to end."""
    parts = [*tiles(count, item_bytes, device, **sizes)]
    if len(parts) < 2:
        return function(slice(0, count))
    if is_traced():
        return torch.cat([*map(function, parts)])
    whole: list[Tensor] = []
    lock = threading.Lock()

    def fill(tile: slice) -> Tensor | None:
        part = function(tile)
        if part.requires_grad:  # Threads cannot record their writes to one tensor.
            return part
        with lock:
            if not whole:
                whole.append(part.new_empty(count, *part.shape[1:]))
        whole[0][tile] = part
        return None

    filled = threaded_map(fill, parts, device, item_bytes=item_bytes * count // len(parts))
    kept = [part for part in filled if part is not None]
    return torch.cat(kept) if kept else whole[0]


@cache
def _pool(lanes: int, threads: int) -> ThreadPoolExecutor:
    """Kept for good: a thread that is ending holds a lock in MKL, which a fork would inherit."""
    pool, started = ThreadPoolExecutor(lanes, "gaittorch"), threading.Barrier(lanes)

    def start(lane: int) -> None:
        torch.get_num_threads()  # A thread's first call takes the default, whatever it has set.
        started.wait()
        torch.set_num_threads((threads + lane) // lanes)

    list(pool.map(start, range(lanes)))
    torch.set_num_threads(threads)  # The lanes' calls also changed the default for new threads.
    return pool


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_pool.cache_clear)
