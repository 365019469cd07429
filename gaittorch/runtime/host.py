"""The few primitives at which NumPy is several times faster than PyTorch on a CPU.

Each is PyTorch's own call on other devices, and wherever gradients or a trace are being recorded.
"""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from gaittorch.runtime.devices import full_precision, is_plain

_MAX_MULTIPLICATIONS = 1 << 18  # Beyond this OpenBLAS starts threads, which would fight ours.
_MAX_KEPT = 0.6  # Picking out a larger share of the values costs more than it saves.


def _suits_numpy(tensor: Tensor) -> bool:
    usual = tensor.is_cpu and tensor.dtype != torch.bfloat16 and not tensor.requires_grad
    return usual and is_plain(tensor)


def small_products(first: Tensor, second: Tensor) -> Tensor:
    """``first @ second`` in full precision, for stacks of many small matrices."""
    small = first.shape[-2:].numel() * second.shape[-1] <= _MAX_MULTIPLICATIONS
    if small and _suits_numpy(first) and _suits_numpy(second):
        with np.errstate(all="ignore"):
            return torch.from_numpy(first.numpy() @ second.numpy())
    with full_precision():
        return first @ second


def row_products(matrix: Tensor, vector: Tensor) -> Tensor:
    """``matrix @ vector``."""
    if not (_suits_numpy(matrix) and _suits_numpy(vector)):
        return matrix @ vector
    with np.errstate(all="ignore"):  # NumPy's matmul would start threads of its own.
        return torch.from_numpy(np.vecdot(matrix.numpy(), vector.contiguous().numpy()))


def row_medians(values: Tensor) -> Tensor:
    """The median of each row of a matrix; of two middle values, the lower."""
    if not _suits_numpy(values):
        return values.median(1).values
    middle = (values.shape[1] - 1) // 2
    return torch.from_numpy(np.partition(values.numpy(), middle, 1)[:, middle].copy())


def root(values: Tensor) -> Tensor:
    """The square root, with a gradient of 0 at 0. PyTorch's is slow on a CPU where many are 0."""
    if _suits_numpy(values):
        with np.errstate(all="ignore"):
            return torch.from_numpy(np.asarray(np.sqrt(values.numpy())))
    if values.requires_grad:
        return values.clamp(min=torch.finfo(values.dtype).tiny).sqrt() * (values > 0)
    return values.sqrt()


def without_zeros(weights: Tensor) -> Callable[[Tensor], Tensor]:
    """A function that flattens tensors shaped like ``weights``, and may skip where those are 0.

    Most of a silhouette is blank. A GPU keeps every value, since it would have to wait for a count.
    """
    if _suits_numpy(weights):
        kept = weights.numpy() != 0
        if np.count_nonzero(kept) < _MAX_KEPT * kept.size:
            places = torch.from_numpy(np.flatnonzero(kept))
            return lambda values: values.flatten().index_select(0, places)
    return torch.flatten
