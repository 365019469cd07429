"""Spreading CPU work over processes.

On Linux the workers are forked. They then start in milliseconds, share the parent's copy of
PyTorch, and do not run the caller's script again. Python's default, a fork server, would import
PyTorch a second time, which takes longer than packing a small data set. Forking is safe here
because a worker uses one thread and no GPU, so it needs no lock that another thread may have held.
"""

import gc
import multiprocessing
import os
import signal
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor, as_completed
from concurrent.futures.process import BrokenProcessPool
from contextlib import contextmanager
from contextvars import ContextVar
from multiprocessing.connection import Connection, wait

import joblib
import torch

from gaittorch.runtime.errors import GaitError, InputError

_START_METHOD = "fork" if sys.platform == "linux" else "spawn"


class _Pool:
    """Processes that start when they are first needed."""

    def __init__(self) -> None:
        self._executor: ProcessPoolExecutor | None = None
        self._size = 0

    def executor(self, size: int) -> ProcessPoolExecutor:
        if self._executor is None or size > self._size:
            self.close()
            self._stop_reader, self._stop_writer = multiprocessing.Pipe(duplex=False)
            context = multiprocessing.get_context(_START_METHOD)
            self._executor = ProcessPoolExecutor(size, context, _start_worker, (self._stop_reader,))
            self._size = size
        return self._executor

    def close(self, *, wait_for_tasks: bool = True) -> None:
        if self._executor:
            if not wait_for_tasks:
                self._stop_writer.send_bytes(b"stop")
            self._executor.shutdown(cancel_futures=True)
            self._executor = None


_current_pool: ContextVar[_Pool | None] = ContextVar("worker_pool", default=None)


@contextmanager
def shared_workers() -> Iterator[None]:
    """Let every :func:`parallel_map` inside the block use the same processes."""
    pool = _Pool()
    token = _current_pool.set(pool)
    try:
        yield
    finally:
        _current_pool.reset(token)
        pool.close()


def parallel_map[Task, Outcome](
    function: Callable[[Task], Outcome],
    tasks: Sequence[Task],
    workers: int | None = None,
    *,
    preload: Callable[[], object] | None = None,
) -> Iterator[Outcome]:
    """Yield ``function(task)`` for every task, in the order they finish.

    Args:
        workers: Processes of one thread each. By default, as many as PyTorch has threads, within
            a container's CPU quota.
        preload: Called here before workers are forked, so that they share what it loads.
    """
    if workers is not None and workers < 1:
        raise InputError(f"workers must be at least 1, not {workers}.")
    size = min(workers or min(torch.get_num_threads(), joblib.cpu_count()), len(tasks))
    if size <= 1:
        yield from map(function, tasks)
        return
    pool = _current_pool.get() or _Pool()
    if preload and _START_METHOD == "fork":
        pool.close()
        preload()
    try:
        executor = pool.executor(size)
        for future in as_completed([executor.submit(function, task) for task in tasks]):
            yield future.result()
    except BaseException as error:
        pool.close(wait_for_tasks=False)
        if isinstance(error, BrokenProcessPool):
            raise GaitError(_why_workers_die()) from error
        raise
    finally:
        if pool is not _current_pool.get():
            pool.close()


def _why_workers_die() -> str:
    message = "a worker process died. If the machine ran out of memory, lower --workers."
    if _START_METHOD == "spawn":
        message += ' In a script, put the calls under `if __name__ == "__main__":`.'
    return message


def _start_worker(stop: Connection) -> None:
    torch.set_num_threads(1)
    gc.freeze()  # A collection would touch, and so copy, every page that the parent shares.
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The parent answers Ctrl-C for all.
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    threading.Thread(target=_exit_with_parent, args=(stop,), daemon=True).start()


def _exit_with_parent(stop: Connection) -> None:
    """End this worker as soon as its parent asks, or is killed."""
    parent = multiprocessing.parent_process()
    assert parent is not None
    wait([parent.sentinel, stop])
    os._exit(1)
