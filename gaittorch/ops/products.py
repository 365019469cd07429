"""Inner products of all rows with all rows, the costliest step of every kernel method."""

import torch
from torch import Tensor
from torch.backends import mkldnn

from gaittorch.runtime.devices import full_precision

_LEAST_MULTIPLICATIONS = 1 << 26


@full_precision()
def inner_products(first: Tensor, second: Tensor) -> Tensor:
    """``first @ second.T`` in full precision, for shapes (M, D) and (N, D)."""
    large = len(first) >= 64 and first.numel() * len(second) >= _LEAST_MULTIPLICATIONS
    if first.is_cpu and first.dtype == torch.float32 and large and mkldnn.is_available():
        # As a 1x1 convolution the product goes to oneDNN, which uses AVX-512 on every make of CPU.
        # The matmul's MKL does so only on Intel's, and takes twice as long on AMD's.
        pixels = first.contiguous()[None, :, None, :].permute(0, 3, 1, 2)
        # conv2d itself would pass oneDNN by on a single thread.
        filters, ones = second[:, :, None, None], (1, 1)
        return torch.mkldnn_convolution(pixels, filters, None, (0, 0), ones, ones, 1)[0, :, :, 0].T
    return first @ second.T
