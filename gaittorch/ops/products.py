"""Inner products of all rows with all rows, the costliest step of every kernel method."""

import torch
from torch import Tensor
from torch.backends import mkldnn

from gaittorch.runtime.devices import full_precision

_MIN_MULTIPLICATIONS = 1 << 24
_MIN_VALUES = 1 << 20  # Of a large matrix that a few rows are multiplied with.
_FEW_ROWS = 64


@full_precision()
def inner_products(first: Tensor, second: Tensor) -> Tensor:
    """``first @ second.T`` in full precision, for shapes (M, D) and (N, D)."""
    if not (first.is_cpu and first.dtype == torch.float32 and mkldnn.is_available()):
        return first @ second.T
    if len(first) >= _FEW_ROWS:
        if first.numel() * len(second) >= _MIN_MULTIPLICATIONS:
            return _by_convolution(first, second)
    elif len(first) > 1 and second.numel() >= _MIN_VALUES and second.is_contiguous():
        return _by_convolution(second, first).T.contiguous()
    return first @ second.T


def _by_convolution(first: Tensor, second: Tensor) -> Tensor:
    """As a 1x1 convolution the product goes to oneDNN, which uses AVX-512 on every make of CPU.

    The matmul's MKL does so only on Intel's, and takes twice as long on AMD's. Only ``second`` is
    copied.
    """
    pixels = first.contiguous()[None, :, None, :].permute(0, 3, 1, 2)
    # conv2d itself would pass oneDNN by on a single thread.
    filters, ones = second[:, :, None, None], (1, 1)
    return torch.mkldnn_convolution(pixels, filters, None, (0, 0), ones, ones, 1)[0, :, :, 0].T
