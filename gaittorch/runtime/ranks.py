"""Sharing work among the processes that ``torchrun`` starts.

Every process, or rank, runs the same program. They part only inside :func:`spread`, and all leave
it with the same result. Outside :func:`distributed`, there is one rank and nothing is sent.
"""

import io
import os
import pickle
import uuid
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from datetime import timedelta
from itertools import chain, islice
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

from gaittorch.runtime.devices import DeviceLike, resolve_device
from gaittorch.runtime.errors import GaitError, InputError
from gaittorch.runtime.files import Scratch

# A rank may wait for hours while another packs.
_PATIENCE = timedelta(days=7)


@dataclass(frozen=True)
class _ProcessGroup:
    rank: int = 0
    size: int = 1
    channel: Any = None
    scratch: list[Scratch] = field(default_factory=list)


_ALONE = _ProcessGroup()
_group = ContextVar("ranks", default=_ALONE)


@contextmanager
def distributed(device: DeviceLike = "auto") -> Iterator[None]:
    """Under ``torchrun``, share the work inside the block. In a plain run it changes nothing.

    Every rank must make the same calls. Each takes the GPU of its local rank, unless the caller
    has made a process group, which is then used as it is and left open.

    Args:
        device: ``auto``, ``cpu`` or ``cuda``.

    Returns:
        A context manager.

    Example:
        >>> import gaittorch
        >>> data = gaittorch.data.write_synthetic("data", people=4)
        >>> with gaittorch.distributed("cpu"):
        ...     features = gaittorch.extract(data, "gei-nn", device="cpu")
    """
    if "LOCAL_RANK" not in os.environ or int(os.environ.get("WORLD_SIZE", 1)) == 1:
        yield
        return
    if ours := not dist.is_initialized():
        on_gpu = resolve_device(device).type == "cuda"
        if on_gpu and ":" in str(device):
            raise InputError(f"under torchrun each process takes its own GPU: drop {device}.")
        if on_gpu:
            torch.cuda.set_device(resolve_device(f"cuda:{os.environ['LOCAL_RANK']}"))
        dist.init_process_group("gloo")
    # Ranks exchange only finished results. Gloo takes none of a GPU's memory for that, and notices
    # at once when a rank has died, which NCCL may not.
    channel = dist.new_group(backend="gloo", timeout=_PATIENCE)
    group = _ProcessGroup(dist.get_rank(), dist.get_world_size(), channel)
    token = _group.set(group)
    try:
        yield
        _gathered(None)  # No rank's folders go while another still reads them.
    finally:
        _group.reset(token)
    # After an error this could wait for ranks that never come.
    dist.destroy_process_group(None if ours else channel)


def count() -> int:
    """The ranks that share the work in hand. Inside :func:`spread`, that is one."""
    return _group.get().size


def is_first() -> bool:
    """Whether this is the rank that prints and saves."""
    return _group.get().rank == 0


def spread[Item, Outcome](
    work: Callable[[Iterator[Item]], Iterable[Outcome]], items: Iterable[Item]
) -> list[Outcome]:
    """Deal ``items`` to the ranks, and give each of them all that ``work`` yields, rank by rank.

    Tensors from another rank's GPU arrive on this rank's. The items must be the same on every rank.
    Where a memory budget shapes them, use :func:`once`.
    """
    group = _group.get()
    token = _group.set(_ALONE)  # The others are busy with their own share.
    try:
        outcomes = [*work(islice(items, group.rank, None, group.size))]
    finally:
        _group.reset(token)
    return [*chain.from_iterable(_gathered(outcomes))]


def once[Outcome](function: Callable[[], Outcome]) -> Outcome:
    """Call ``function`` on the first rank, and give every rank its result or its error."""

    def attempt(_: None) -> Outcome | Exception:
        try:
            return function()
        except (GaitError, OSError) as error:
            return error

    (outcome,) = spread(lambda turns: map(attempt, turns), [None])
    if isinstance(outcome, Exception):
        raise outcome
    return outcome


def shared(folder: Path, setting: str) -> Path:
    """The first rank's ``folder``, once all are known to see it. ``setting`` is what moves it."""
    if count() == 1:
        return folder

    def marked() -> Path:
        mark = folder.absolute() / f".{uuid.uuid4().hex}.mark"
        mark.touch()
        return mark

    mark = once(marked)
    seen = _gathered(mark.exists())
    if is_first():
        mark.unlink()
    if not all(seen):
        raise InputError(
            f"rank {seen.index(False)} cannot see {mark.parent}. Put {setting} on a file system "
            "that all the machines share."
        )
    return mark.parent


def scratch_folder() -> tuple[Path, object]:
    """A temporary folder that all ranks see, and an object to keep for as long as it is needed."""
    folder = Scratch()
    path = shared(folder.path, "TMPDIR")
    if count() > 1:  # The first rank may be done with it before the others are.
        _group.get().scratch[:] = [folder]
    return path, folder


def _gathered[Outcome](value: Outcome) -> list[Outcome]:
    if count() == 1:
        return [value]
    group = _group.get()
    try:
        dist.barrier(group.channel)
        return [
            _send(value, group) if rank == group.rank else _receive(rank, group)
            for rank in range(group.size)
        ]
    except (torch.OutOfMemoryError, torch.AcceleratorError):
        raise
    except RuntimeError as error:
        raise GaitError(
            "lost touch with another process of this job. Run it again to resume. "
            f"({str(error).splitlines()[0]})"
        ) from error


def _send[Value](value: Value, group: _ProcessGroup) -> Value:
    """Pickle all but the tensors, which follow one at a time, so that no large copy is made."""
    tensors: list[Tensor] = []

    class Sender(pickle.Pickler):
        def persistent_id(self, part: object) -> object:
            if not isinstance(part, Tensor):
                return None
            tensors.append(part)
            return part.shape, part.dtype, part.device.type

    stream = io.BytesIO()
    Sender(stream).dump(value)
    dist.broadcast_object_list([stream.getvalue()], group.rank, group.channel)
    for tensor in tensors:
        dist.broadcast(tensor.detach().cpu().contiguous(), group.rank, group.channel)
    return value


def _receive(sender: int, group: _ProcessGroup) -> Any:
    class Receiver(pickle.Unpickler):
        def persistent_load(self, description: Any) -> Tensor:
            shape, dtype, device_type = description
            tensor = torch.empty(shape, dtype=dtype, device="cpu")
            dist.broadcast(tensor, sender, group.channel)
            return tensor.to(device_type)

    pickled = [b""]
    dist.broadcast_object_list(pickled, sender, group.channel)
    return Receiver(io.BytesIO(pickled[0])).load()
