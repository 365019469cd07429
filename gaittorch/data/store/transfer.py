"""Getting frames to a GPU while it is still busy with the last ones."""

from functools import cache

import torch
from torch import Tensor


def concatenate_pinned(pieces: list[Tensor], device: torch.device) -> Tensor:
    """The pieces end to end in host memory, which for a GPU is pinned so that it can be copied."""
    if device.type != "cuda":
        return torch.cat(pieces)
    shape = sum(map(len, pieces)), *pieces[0].shape[1:]
    with torch.cuda.device(device):  # A new thread would otherwise open GPU 0.
        pinned = torch.empty(shape, dtype=pieces[0].dtype, device="cpu", pin_memory=True)
    return torch.cat(pieces, out=pinned)


def to_device(tensors: dict[str, Tensor], device: torch.device) -> dict[str, Tensor]:
    """Copy pinned tensors on a side stream. Later work waits for them; the host does not."""
    if device.type != "cuda":
        return tensors
    copying, working = _copy_stream(device), torch.cuda.current_stream(device)
    with torch.cuda.stream(copying):
        copies = {name: tensor.to(device, non_blocking=True) for name, tensor in tensors.items()}
    working.wait_stream(copying)
    for copy in copies.values():
        copy.record_stream(working)  # Or its memory could go to the next copy while still read.
    return copies


@cache
def _copy_stream(device: torch.device) -> torch.cuda.Stream:
    return torch.cuda.Stream(device)
