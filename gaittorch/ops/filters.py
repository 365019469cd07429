"""Small separable filters on batches of images, shape (N, H, W)."""

from collections.abc import Callable

import torch
from torch import Tensor

from gaittorch.runtime.devices import is_traced
from gaittorch.runtime.host import root

Join = Callable[..., Tensor]


def smooth(images: Tensor) -> Tensor:
    """Blur floats with [1, 2, 1] / 4 along both axes. The rim repeats outward."""
    return binomial_sums(images).mul_(1 / 16)


def binomial_sums(images: Tensor) -> Tensor:
    """Sixteen times :func:`smooth`, which whole numbers hold exactly."""
    for dim in 1, 2:
        images = _flanks(torch.add, images, dim).add_(images, alpha=2)
    return images


def gradients(images: Tensor) -> tuple[Tensor, Tensor]:
    """Twice the slope rightward and downward, by central differences. It is 0 on the rim."""
    return _flanks(torch.sub, images, 2, rim=False), _flanks(torch.sub, images, 1, rim=False)


def length(across: Tensor, down: Tensor) -> Tensor:
    return root((across * across).addcmul_(down, down))


def dilate(images: Tensor, radius: int, *, down: int | None = None) -> Tensor:
    """The maximum within ``radius`` pixels, or within ``down`` of them vertically."""
    return _spread(torch.maximum, Tensor.clamp_min_, images, radius, down)


def erode(images: Tensor, radius: int, *, down: int | None = None) -> Tensor:
    """The minimum, likewise. What lies outside the image does not count."""
    return _spread(torch.minimum, Tensor.clamp_max_, images, radius, down)


def _spread(join: Join, fold: Join, images: Tensor, radius: int, down: int | None) -> Tensor:
    """``fold`` is ``join`` in place."""
    for dim in [2] * radius + [1] * (radius if down is None else down):
        images = fold(_flanks(join, images, dim), images)
    return images


def _flanks(join: Join, images: Tensor, dim: int, *, rim: bool = True) -> Tensor:
    """``join(next pixel, previous pixel)`` along ``dim``.

    The batch is taken as one long row, since rows as short as a silhouette's run at a fraction of
    the speed. That is wrong only on the rim, which is then written again.

    Args:
        rim: Let a pixel on the rim stand in for the one beyond it. Otherwise the result there is 0.
    """
    result = torch.empty_like(images, memory_format=torch.contiguous_format)
    if not images.numel():
        return result
    last, step, flat = images.shape[dim] - 1, result.stride(dim), images.reshape(-1)
    _write(result.view(-1)[step:-step], join, flat[2 * step :], flat[: -2 * step])
    for place, after, before in (0, min(1, last), 0), (last, last, max(last - 1, 0)):
        edge = result.select(dim, place)
        if rim:
            _write(edge, join, images.select(dim, after), images.select(dim, before))
        else:
            edge.zero_()
    return result


def _write(target: Tensor, join: Join, first: Tensor, second: Tensor) -> None:
    if first.requires_grad or is_traced():  # Neither can follow ``out``.
        target.copy_(join(first, second))
    else:
        join(first, second, out=target)
