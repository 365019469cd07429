"""Spreading CPU work over processes."""

import gc
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, TypeVar

import torch
from torch.utils.data import DataLoader

from gaittorch.runtime.errors import GaitError, InputError

Task = TypeVar("Task")
Outcome = TypeVar("Outcome")


def parallel_map(
    function: Callable[[Task], Outcome], tasks: Sequence[Task], workers: int | None = None
) -> Iterator[Outcome]:
    """Yield ``function(task)`` for every task, in the order they finish.

    Args:
        workers: Processes of one thread each. By default, as many as PyTorch has threads.
    """
    if workers is not None and workers < 1:
        raise InputError(f"workers must be at least 1, not {workers}.")
    workers = min(workers or torch.get_num_threads(), len(tasks))
    if workers <= 1:
        yield from map(function, tasks)
        return
    # DataLoader's workers fork safely around PyTorch's threads, and end with their parent.
    loader: DataLoader[Any] = DataLoader(
        tasks,  # type: ignore[arg-type]
        batch_size=None,
        collate_fn=partial(_attempt, function),
        num_workers=workers,
        worker_init_fn=_start_worker,
        in_order=False,
        generator=torch.Generator(),
    )
    for outcome in loader:
        if isinstance(outcome, Exception):
            raise outcome
        yield outcome


def _start_worker(_: int) -> None:
    gc.freeze()  # A collection would touch, and so copy, every page that the parent shares.


def _attempt(function: Callable[[Task], Outcome], task: Any) -> Outcome | Exception:
    # Returned, because DataLoader would paste a traceback into the message of a raised error.
    try:
        return function(task)
    except (GaitError, OSError) as error:
        return error
