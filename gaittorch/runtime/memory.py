"""The memory budget, from which every stage takes its tile size."""

import math
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from functools import cache
from pathlib import Path

import numpy as np
import psutil
import torch

from gaittorch.runtime.errors import BudgetError, InputError

# Larger tiles gain nothing: a CPU wants them in its cache, and a GPU is already saturated.
_BEST_TILE_BYTES = {"cpu": 8 << 20, "cuda": 1 << 30}
_SMALLEST_BUDGET = 1 << 20
_HUGE_BYTES = 32 << 20  # Smaller blocks reuse freed memory.
_budget: ContextVar[int | None] = ContextVar("memory_budget", default=None)


def parse_bytes(size: int | str) -> int:
    """Read a size such as ``4GB`` or ``500M``. Units are powers of 1024."""
    match = re.fullmatch(r"(\d+\.?\d*)\s*([KMGT]?)I?B?", str(size).strip().upper())
    count = int(float(match[1]) * 1024 ** " KMGT".index(match[2] or " ")) if match else 0
    if count < _SMALLEST_BUDGET:
        raise InputError(f"memory must be a size of at least 1MB, such as 4GB, not {size!r}.")
    return count


def format_bytes(count: float) -> str:
    return f"{count / 2**30:.1f} GB" if count >= 2**30 else f"{count / 2**20:.1f} MB"


@contextmanager
def memory_budget(size: int | str | None) -> Iterator[None]:
    """Limit the working memory of everything inside the block.

    Args:
        size: Bytes, or text such as ``"4GB"``. ``None`` changes nothing.

    Returns:
        A context manager. Work inside it is cut into tiles that fit, or refused if it cannot be.

    Example:
        >>> import gaittorch
        >>> data = gaittorch.data.write_synthetic("data", people=4)
        >>> with gaittorch.memory_budget("500MB"):
        ...     features = gaittorch.extract(data, "gei-nn")
    """
    token = _budget.set(_budget.get() if size is None else parse_bytes(size))
    try:
        yield
    finally:
        _budget.reset(token)


def budget_bytes(device: torch.device) -> int:
    """The budget in force: the user's, or else half of this process's share of the device."""
    return _budget.get() or _memory_of(device) // 2


@cache  # Tiles that changed with other programs' use would change the rounding within a run.
def _memory_of(device: torch.device) -> int:
    if device.type == "cuda":
        return torch.cuda.mem_get_info(device)[0] + torch.cuda.memory_reserved(device)
    allowed = min([psutil.virtual_memory().total, *_group_limits(Path("/"))])
    return allowed // int(os.environ.get("LOCAL_WORLD_SIZE", 1))


def _group_limits(root: Path) -> Iterator[int]:
    """What a container or a scheduler allows: the limits of our cgroup and of its parents."""
    with suppress(OSError):
        listing = (root / "proc/self/cgroup").read_text()
        for controller, group in re.findall(r"^\d+:(memory|):/(.*)", listing, re.MULTILINE):
            name = "memory.limit_in_bytes" if controller else "memory.max"
            for folder in Path(group), *Path(group).parents:
                with suppress(OSError, ValueError):  # It is hidden, or says "max".
                    yield int((root / "sys/fs/cgroup" / controller / folder / name).read_text())


def tile_bytes(device: torch.device) -> int:
    """How much one tile of work may hold."""
    best = _BEST_TILE_BYTES.get(device.type, _BEST_TILE_BYTES["cpu"])
    return min(best, budget_bytes(device) // 4)


def batch_bytes(device: torch.device) -> int:
    """How much the work on one batch of walks may hold. It is done a tile at a time."""
    return min(8 * tile_bytes(device), budget_bytes(device) // 8)


def tiles(
    count: int, item_bytes: int, device: torch.device, *, least: int = 1, multiple: int = 1
) -> Iterator[slice]:
    """Cut ``count`` items into even slices whose working memory fits one tile.

    Args:
        least: Items that a tile should hold even if they outgrow the cache, as a matrix product
            wants. The budget still comes first.
        multiple: Sizes are multiples of this where they can be, as vector instructions want.
    """
    _keep_freed_memory()
    item_bytes = max(item_bytes, 1)
    size = tile_bytes(device) // item_bytes
    if size < least:
        size = max(1, min(least, budget_bytes(device) // 4 // item_bytes))
    unit = multiple if size >= multiple else 1
    units = -(-count // unit)
    parts = -(-units // (size // unit))
    for part in range(parts):
        yield slice(units * part // parts * unit, min(units * (part + 1) // parts * unit, count))


@cache
def _keep_freed_memory() -> None:
    """glibc gives freed memory back to the system until it has once freed a larger block.

    Without this untouched one, just under the limit in mallopt(3), every tile faults its pages in
    anew.
    """
    np.empty(31 << 20, np.uint8)


def empty_output(shape: tuple[int, ...], dtype: torch.dtype, device: torch.device) -> torch.Tensor:
    """``torch.empty`` for a kernel's large result.

    NumPy asks for huge pages, and PyTorch does not. Faulting in small ones takes as long as a
    quick kernel does to fill them.
    """
    size = math.prod(shape) * dtype.itemsize
    if device.type != "cpu" or size < _HUGE_BYTES:
        return torch.empty(shape, dtype=dtype, device=device)
    return torch.from_numpy(np.empty(size, np.uint8)).view(dtype).view(shape)


def require(count: int, what: str, device: torch.device) -> None:
    """Refuse, before allocating it, a block that has to be whole and exceeds the budget."""
    if count > (budget := budget_bytes(device)):
        raise BudgetError(
            f"{what} needs {format_bytes(count)}, but the memory budget is "
            f"{format_bytes(budget)}. Raise it with --memory, or use less data."
        )
