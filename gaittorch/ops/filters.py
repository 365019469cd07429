"""Small separable filters on batches of images, shape (N, H, W)."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor


def smooth(images: Tensor, passes: int = 1) -> Tensor:
    """Blur floats with [1, 2, 1] / 4 along both axes; each pass adds a variance of half a pixel."""
    if not passes or not images.numel():
        return images
    images = F.pad(images[None], (passes,) * 4, mode="replicate")[0]
    for _ in range(2 * passes):
        images = images[:, 1:] + images[:, :-1]
        images = images[:, :, 1:] + images[:, :, :-1]
    return images.mul_(16.0**-passes)


def gradients(images: Tensor) -> tuple[Tensor, Tensor]:
    """Twice the slope rightward and downward, by central differences. It is 0 on the rim."""
    across, down = torch.zeros_like(images), torch.zeros_like(images)
    across[:, :, 1:-1].copy_(images[:, :, 2:]).sub_(images[:, :, :-2])
    down[:, 1:-1].copy_(images[:, 2:]).sub_(images[:, :-2])
    return across, down


def root(values: Tensor) -> Tensor:
    """The square root. ``sqrt`` is several times slower on a CPU where many values are zero."""
    return (values + torch.finfo(values.dtype).tiny).rsqrt_() * values


def length(across: Tensor, down: Tensor) -> Tensor:
    return root((across * across).addcmul_(down, down))


def dilate(images: Tensor, radius: int, *, down: int | None = None) -> Tensor:
    """The maximum within ``radius`` pixels, or within ``down`` of them vertically."""
    return _spread(images, radius, radius if down is None else down, Tensor.clamp_min_)


def erode(images: Tensor, radius: int, *, down: int | None = None) -> Tensor:
    """The minimum, likewise. What lies outside the image does not count."""
    return _spread(images, radius, radius if down is None else down, Tensor.clamp_max_)


def _spread(images: Tensor, across: int, down: int, join: Any) -> Tensor:
    for dim, radius in (2, across), (1, down):
        reached = 0
        while reached < min(radius, images.shape[dim] - 1):  # The reach doubles with each step.
            step = min(radius - reached, reached + 1, images.shape[dim] - 1)
            size = images.shape[dim] - step
            source, images = images, images.clone()
            join(images.narrow(dim, 0, size), source.narrow(dim, step, size))
            join(images.narrow(dim, step, size), source.narrow(dim, 0, size))
            reached += step
    return images
