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

from gaittorch.runtime.devices import is_plain, is_traced
from gaittorch.runtime.memory import budget_bytes, empty_output, tile_bytes, tiles

# More would queue for the interpreter's lock, so further cores share a thread's operations.
_MAX_THREADS = 8
_in_pool = ContextVar("in_pool", default=False)


def free_threads(device: torch.device) -> int:
    """The most threads that a :func:`threaded_map` could use from here."""
    alone = device.type != "cpu" or is_traced() or _in_pool.get()
    return 1 if alone else min(torch.get_num_threads(), _MAX_THREADS)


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
    cores, items = torch.get_num_threads(), iter(items)
    first = [*islice(items, 2)]
    threads = free_threads(device)
    if threads > 1 and len(first) > 1:
        threads = min(threads, budget_bytes(device) // max(item_bytes, 4 * tile_bytes(device)))
    if threads < 2 or len(first) < 2:
        yield from map(function, chain(first, items))
        return

    pool = _pool(threads, cores)
    gradients, inference = torch.is_grad_enabled(), torch.is_inference_mode_enabled()

    def call(item: Item) -> Outcome:
        _in_pool.set(True)
        with torch.inference_mode(inference), torch.set_grad_enabled(gradients):
            return function(item)

    pending: deque[Future[Outcome]] = deque()
    try:
        for item in chain(first, items):
            pending.append(pool.submit(copy_context().run, call, item))
            if len(pending) > 2 * threads:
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
    first = function(parts[0])
    if not is_plain(first):  # PyTorch would miss what other threads do.
        return torch.cat([first, *map(function, parts[1:])])
    whole = empty_output((count, *first.shape[1:]), first.dtype, first.device)
    whole[parts[0]] = first

    def fill(tile: slice) -> None:
        whole[tile] = function(tile)

    list(threaded_map(fill, parts[1:], device, item_bytes=item_bytes * count // len(parts)))
    return whole


@cache
def _pool(threads: int, cores: int) -> ThreadPoolExecutor:
    """Kept for good: a thread that is ending holds a lock in MKL, which a fork would inherit."""
    pool, started = ThreadPoolExecutor(threads, "gaittorch"), threading.Barrier(threads)

    def start(number: int) -> None:
        torch.get_num_threads()  # A thread's first call takes the default, whatever it has set.
        started.wait()
        torch.set_num_threads((cores + number) // threads)

    list(pool.map(start, range(threads)))
    torch.set_num_threads(cores)  # Those calls also changed the default for new threads.
    return pool


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_pool.cache_clear)
