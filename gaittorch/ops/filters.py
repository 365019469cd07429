"""Small separable filters on batches of images, shape (N, H, W).

They are several times faster than kornia's on a CPU, and take whole numbers (eval/libraries.py).
"""

from collections.abc import Callable

import torch
from torch import Tensor

from gaittorch.ops.frames import Frames, check_images, levels
from gaittorch.runtime.devices import is_plain

Combine = Callable[..., Tensor]


def smooth(images: Frames) -> Tensor:
    """Blur with [1, 2, 1] / 4 along both axes. The border repeats outward.

    Args:
        images: Shape (N, H, W). Bool and packed masks count as 0 and 255.

    Returns:
        Floats of the same shape.

    Example:
        >>> import torch
        >>> from gaittorch import ops
        >>> ops.smooth(torch.tensor([[[0.0, 0.0, 8.0, 0.0, 0.0]]]))
        tensor([[[0., 2., 4., 2., 0.]]])
    """
    check_images(images, "images")
    return binomial_sums(levels(images)).mul_(1 / 16)


def binomial_sums(images: Tensor) -> Tensor:
    """Sixteen times :func:`smooth`, which whole numbers hold exactly."""
    for dim in 1, 2:
        images = _combine_sides(torch.add, images, dim).add_(images, alpha=2)
    return images


def gradients(images: Tensor) -> tuple[Tensor, Tensor]:
    """``dx`` and ``dy``: the next pixel less the previous one. They are 0 on the border."""
    dx = _combine_sides(torch.sub, images, 2, zero_border=True)
    return dx, _combine_sides(torch.sub, images, 1, zero_border=True)


def dilate(images: Tensor, radius: int, *, radius_y: int | None = None) -> Tensor:
    """The maximum within ``radius`` pixels, or within ``radius_y`` of them vertically."""
    for dim in [2] * radius + [1] * (radius if radius_y is None else radius_y):
        images = _combine_sides(torch.maximum, images, dim).clamp_min_(images)
    return images


def erode(images: Tensor, radius: int, *, radius_y: int | None = None) -> Tensor:
    """The minimum, likewise. What lies outside the image does not count."""
    for dim in [2] * radius + [1] * (radius if radius_y is None else radius_y):
        images = _combine_sides(torch.minimum, images, dim).clamp_max_(images)
    return images


def _combine_sides(combine: Combine, images: Tensor, dim: int, zero_border: bool = False) -> Tensor:
    """``combine(next pixel, previous pixel)`` along ``dim``.

    The batch is taken as one long row, since rows as short as a silhouette's run at a fraction of
    the speed. That is wrong only on the border, which is then written again: as 0, or with each
    pixel standing in for the one beyond it.
    """
    result = torch.empty_like(images, memory_format=torch.contiguous_format)
    if not images.numel():
        return result
    last, step, long_row = images.shape[dim] - 1, result.stride(dim), images.reshape(-1)
    _write(result.view(-1)[step:-step], combine, long_row[2 * step :], long_row[: -2 * step])
    for edge in 0, last:
        if zero_border:
            result.select(dim, edge).zero_()
        else:
            sides = images.select(dim, min(edge + 1, last)), images.select(dim, max(edge - 1, 0))
            _write(result.select(dim, edge), combine, *sides)
    return result


def _write(target: Tensor, combine: Combine, first: Tensor, second: Tensor) -> None:
    if is_plain(first):
        combine(first, second, out=target)
    else:  # Gradients and traces cannot follow ``out``.
        target.copy_(combine(first, second))
