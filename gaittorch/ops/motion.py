"""Sub-pixel motion: block matching, refined by one Taylor step (Chan, Vo and Nguyen, 2010)."""

from functools import cache
from itertools import product

import torch
import torch.nn.functional as F
from torch import Tensor

from gaittorch.ops.filters import gradients
from gaittorch.ops.frames import (
    Frames,
    as_float,
    check_images,
    kernel_pixels,
    levels,
    stored_values,
)
from gaittorch.runtime.devices import constant
from gaittorch.runtime.errors import InputError
from gaittorch.runtime.item_kernels import Constants, ItemKernel, Workspace
from gaittorch.runtime.kernels import example_values
from gaittorch.runtime.threads import tiled

_MAX_RADIUS = 32
_USUAL_BLOCKS = 4, 8, 12, 16  # Each is compiled by itself, and runs five times as fast.
_RIDGE = 1e-3


def subpixel_motion(first: Frames, second: Frames, *, block: int = 8, radius: int = 3) -> Tensor:
    """How far each block of ``first`` has moved in ``second``.

    Each block is matched by the sum of absolute differences, with ties going to the least motion.
    One least-squares Taylor step, of at most a pixel, then gives the fraction. It is regularised,
    so that a straight edge moves only across itself, and flat or still blocks give exactly zero.

    Args:
        first: Masks or grey images on any scale, shape (N, H, W). Masks match better when they
            are smoothed first.
        second: The later images, of the same shape.
        block: The side of a block. Pixels beyond the last whole block are left out.
        radius: The largest whole motion tried along each axis.

    Returns:
        ``dx`` and ``dy``, in pixels rightward and downward, shape (N, H // block, W // block, 2).

    Example:
        >>> import torch
        >>> from gaittorch import ops
        >>> image = torch.rand(1, 24, 24)
        >>> ops.subpixel_motion(image, image.roll(2, 2))[0, 1, 1]
        tensor([2., 0.])
    """
    check_images(first, "first")
    check_images(second, "second")
    count, height, width = first.shape
    if tuple(second.shape) != (count, height, width):
        raise InputError(f"first has shape {tuple(first.shape)}, but second {tuple(second.shape)}.")
    check_search(block, radius, height, width)
    like = levels(first[:0])  # No pixels, but the dtype and device of the result.
    if not count:
        return like.new_empty(0, height // block, width // block, 2)

    has_kernel = KERNEL.accepts(stored_values(first), stored_values(second))

    def estimate(tile: slice) -> Tensor:
        if has_kernel:
            return _launch(kernel_pixels(first[tile]), kernel_pixels(second[tile]), block, radius)
        return _estimate(levels(first[tile]), levels(second[tile]).to(like), block, radius)

    pixels = (height + 2 * radius) * (width + 2 * radius)
    return tiled(estimate, count, (4 if has_kernel else 96) * pixels, first.device)


def check_search(block: int, radius: int, height: int, width: int) -> None:
    if not (2 <= block <= min(height, width) and 0 <= radius <= _MAX_RADIUS):
        raise InputError(
            f"block must be from 2 to {min(height, width)} and radius from 0 to {_MAX_RADIUS}, "
            f"not {block} and {radius}."
        )


def _estimate(first: Tensor, second: Tensor, block: int, radius: int) -> Tensor:
    low, spread = (values[:, None, None] for values in _grey_range(first, second))
    first, second = (first - low) / spread, (second - low) / spread
    whole = _match_blocks(first.detach(), second.detach(), block, radius)
    return whole + _taylor_step(first, second, whole, block)


def _grey_range(first: Tensor, second: Tensor) -> tuple[Tensor, Tensor]:
    """The least value of each pair of images, and how far above it the greatest is."""
    first, second = first.detach(), second.detach()
    low = as_float(torch.minimum(first.amin((1, 2)), second.amin((1, 2))))
    high = torch.maximum(first.amax((1, 2)), second.amax((1, 2)))
    return low, (high - low).clamp(min=1e-30)


def _top_level(block: int) -> int:
    """Blocks are matched on whole levels up to this, so that ties are exact on every device."""
    return min(32767 // block**2, 2047) if block <= 16 else min((2**31 - 1) // block**2, 2047)


@cache
def _moves(radius: int) -> list[tuple[int, int]]:
    """Every (dx, dy), from the shortest up."""
    steps = range(-radius, radius + 1)
    return sorted(product(steps, steps), key=lambda move: move[0] ** 2 + move[1] ** 2)


def _block_sums(values: Tensor, block: int) -> Tensor:
    """From shape (..., H, W) to (..., H // block, W // block)."""
    return values.unfold(-2, block, block).unfold(-2, block, block).sum((-2, -1))


def _match_blocks(first: Tensor, second: Tensor, block: int, radius: int) -> Tensor:
    """The whole motion of each block, shape (N, rows, columns, 2), for images from 0 to 1."""
    _, height, width = first.shape
    padded = F.pad(second[:, None], (radius,) * 4, mode="replicate")[:, 0]
    first, padded = ((images * _top_level(block)).int() for images in (first, padded))

    def cost(dx: int, dy: int) -> Tensor:
        moved = padded.narrow(1, radius + dy, height).narrow(2, radius + dx, width)
        return _block_sums((first - moved).abs(), block)

    moves = _moves(radius)
    least = cost(0, 0)
    best = torch.zeros_like(least)
    for number, move in enumerate(moves[1:], 1):
        costs = cost(*move)
        best, least = best.masked_fill(costs < least, number), least.minimum(costs)
    return constant(moves, torch.int64, first.device)[best]


def _taylor_step(first: Tensor, second: Tensor, whole: Tensor, block: int) -> Tensor:
    """The fraction to add to ``whole``: the least-squares solution of gradient . step = error."""
    _, height, width = first.shape
    moves = whole.repeat_interleave(block, 1).repeat_interleave(block, 2)  # Of each pixel.
    y, x = (torch.arange(size, device=first.device) for size in moves.shape[1:3])
    to_x, to_y = x + moves[..., 0], y[:, None] + moves[..., 1]
    places = to_y.clamp(0, height - 1) * width + to_x.clamp(0, width - 1)
    matched = second.flatten(1).gather(1, places.flatten(1)).view(places.shape)
    error = first[:, : len(y), : len(x)] - matched

    is_seen = _is_seen(x, to_x, width) & _is_seen(y[:, None], to_y, height)
    dx, dy = (gradient[:, : len(y), : len(x)] * is_seen for gradient in gradients(first))
    xx, xy, yy = (_block_sums(product, block) for product in (dx * dx, dx * dy, dy * dy))
    error_x, error_y = _block_sums(error * dx, block), _block_sums(error * dy, block)
    # Scaled to a trace of 1, the system is as well conditioned on any scale of grey.
    trace = (xx + yy).clamp(min=1e-30)
    xx, xy, yy = xx / trace + _RIDGE, xy / trace, yy / trace + _RIDGE
    step = torch.stack([yy * error_x - xy * error_y, xx * error_y - xy * error_x], 3)
    divisor = trace * (xx * yy - xy * xy) / 2  # dx and dy span two pixels.
    return (step / divisor[..., None]).clamp(-1, 1)


def _is_seen(origin: Tensor, target: Tensor, size: int) -> Tensor:
    """Whether a pixel has a gradient, being off the border, and a match inside the image."""
    return (origin > 0) & (origin < size - 1) & (target >= 0) & (target < size)


def _launch(first: Tensor, second: Tensor, block: int, radius: int) -> Tensor:
    count, height, width = first.shape
    motion = first.new_empty(count, height // block, width // block, 2, dtype=torch.float32)
    if first.dtype != second.dtype:
        first, second = first.float(), second.float()
    inputs = first, second, *_grey_range(first, second)
    settings, constants = kernel_settings(block, radius, first.device)
    pixels = (2 * block + 2 + 2 * radius) * (width + 2 * max(radius, 1))
    spaces = Workspace(torch.float32, pixels), Workspace(torch.int16, pixels)
    KERNEL.launch(motion.shape[:2].numel(), *inputs, *settings, *spaces, motion, **constants)
    return motion


def kernel_settings(
    block: int, radius: int, device: torch.device
) -> tuple[tuple[object, ...], Constants]:
    """The arguments that both kernels of ``kernels/motion.py`` take, and their constants."""
    moves = constant(_moves(radius), torch.int64, device)
    constants = {"BLOCK": block if block in _USUAL_BLOCKS else 0}
    return (moves, block, radius, float(_top_level(block)), _RIDGE), constants


def _example(device: torch.device) -> Tensor:
    # One move is clearly the best, so that no rounding decides between two.
    first, noise = example_values(device, 2, 1, 13, 19)
    return subpixel_motion(first, first.roll((1, -1), (1, 2)) + noise / 8, block=6, radius=2)


KERNEL = ItemKernel("motion", "subpixel_motion", _example, atol=1e-4)
