"""Sub-pixel motion: block matching, refined by one Taylor step (Chan, Vo and Nguyen, 2010)."""

from itertools import product

import torch
from torch import Tensor

from gaittorch.ops.filters import gradients
from gaittorch.ops.frames import Frames, check_images, levels
from gaittorch.runtime.devices import constant
from gaittorch.runtime.errors import InputError
from gaittorch.runtime.kernels import SHARED_BYTES, WARP, Kernel, example_values
from gaittorch.runtime.threads import tiled

_MOST_RADIUS = 32
_RIDGE = 1e-3
_MOST_WARPS = 4


def subpixel_motion(first: Frames, second: Frames, *, block: int = 8, radius: int = 3) -> Tensor:
    """How far each block of ``first`` has moved in ``second``.

    Each block is matched by the sum of absolute differences, with ties going to the least motion.
    One least-squares Taylor step, of at most a pixel, then gives the fraction. It is regularised,
    so that a straight edge moves only across itself, and flat or still blocks give exactly zero.

    Args:
        first, second: Masks or grey images on any scale, shape (N, H, W). Masks match better
            when they are smoothed first.
        block: The side of a block. Pixels beyond the last whole block are left out.
        radius: The largest whole motion tried along each axis.

    Returns:
        Pixels rightward and downward, shape (N, H // block, W // block, 2).

    >>> image = torch.rand(1, 24, 24)
    >>> subpixel_motion(image, image.roll(2, 2))[0, 1, 1]
    tensor([2., 0.])
    """
    check_images(first, "first")
    check_images(second, "second")
    count, height, width = first.shape
    if tuple(second.shape) != (count, height, width):
        raise InputError(f"first has shape {tuple(first.shape)}, but second {tuple(second.shape)}.")
    if not (2 <= block <= min(height, width) and 0 <= radius <= _MOST_RADIUS):
        raise InputError(
            f"block must be from 2 to {min(height, width)} and radius from 0 to {_MOST_RADIUS}, "
            f"not {block} and {radius}."
        )
    like, (_, warp_bytes) = levels(first[:0]), _window(block, radius)
    shape = height // block, width // block, 2
    if not count:
        return like.new_empty(0, *shape)

    def launched(tile: slice) -> Tensor:
        before, after = levels(first[tile]), levels(second[tile]).to(like)
        motion = like.new_empty(len(before), *shape)
        _launch(before, after, block, radius, out=motion)
        return motion

    def defined(tile: slice) -> Tensor:
        pair = [levels(images[tile]).to(like) for images in (first, second)]
        low, spread = _grey_range(*pair)
        # With the images innermost, every step below is a full vector operation.
        before, after = (
            (images.flatten(1).T.contiguous() - low).div_(spread).view(height, width, -1)
            for images in pair
        )
        whole = _match(before.detach(), after.detach(), block, radius)
        return (whole + _taylor_step(before, after, whole, block)).permute(3, 1, 2, 0).contiguous()

    if warp_bytes <= SHARED_BYTES and KERNEL.accepts(like, levels(second[:0])):
        return tiled(launched, count, 8 * height * width, first.device)
    return tiled(defined, count, 22 * height * width, first.device, least=32, multiple=32)


def _grey_range(first: Tensor, second: Tensor) -> tuple[Tensor, Tensor]:
    """The least value of each pair of images, and how far above it the greatest is."""
    first, second = first.detach(), second.detach()
    low = torch.minimum(first.amin((1, 2)), second.amin((1, 2)))
    high = torch.maximum(first.amax((1, 2)), second.amax((1, 2)))
    return low, (high - low).clamp(min=1e-30)


def _quantisation(block: int) -> tuple[torch.dtype, int]:
    """The type in which blocks are matched, and the top level, at which their sums still fit it."""
    dtype = torch.int16 if block <= 16 else torch.int32
    return dtype, min(torch.iinfo(dtype).max // block**2, 2047)


def _block_sums(values: Tensor, block: int) -> Tensor:
    """Of shape (..., H, W, N) with whole blocks."""
    for dim in -3, -2:
        first, second, *others = values.unflatten(dim, (-1, block)).unbind(dim)
        values = first + second
        for other in others:
            values += other
    return values


def _match(first: Tensor, second: Tensor, block: int, radius: int) -> Tensor:
    """The whole motion of each block, shape (2, rows, columns, N), for images from 0 to 1."""
    height, width, _ = first.shape
    tall, wide, side = height // block * block, width // block * block, 2 * radius + 1
    dtype, scale = _quantisation(block)
    key_type = torch.int32 if dtype == torch.int16 else torch.int64
    first, second = ((part * scale).to(dtype) for part in (first[:tall, :wide], second))
    for dim, size in enumerate((height, width)):
        places = torch.arange(-radius, size + radius, device=first.device)
        second = second.index_select(dim, places.clamp_(0, size - 1))

    # A move's rank by length goes in the low digits of its cost, and so breaks ties.
    steps = range(-radius, radius + 1)
    moves = sorted(product(steps, steps), key=lambda move: move[0] ** 2 + move[1] ** 2)
    table = constant(moves, key_type, first.device)
    ranks = (table[:, 1] * side + table[:, 0]).argsort().view(side, side).to(key_type)
    gaps, least = first.new_empty(side, *first.shape), []
    for dy, rank in enumerate(ranks):
        shifted = second[dy : dy + tall, : wide + side - 1].unfold(1, wide, 1).permute(1, 0, 3, 2)
        costs = _block_sums(torch.sub(shifted, first, out=gaps).abs_(), block)
        least.append(rank[:, None, None, None].add(costs.to(key_type), alpha=side**2).amin(0))
    best = torch.stack(least).amin(0) % side**2
    return table.T.index_select(1, best.flatten()).view(2, *best.shape)


def _taylor_step(first: Tensor, second: Tensor, whole: Tensor, block: int) -> Tensor:
    height, width, count = first.shape
    _, rows, columns, _ = whole.shape
    y = torch.arange(rows * block, device=first.device).view(rows, block, 1, 1, 1)
    x = torch.arange(columns * block, device=first.device).view(1, 1, columns, block, 1)
    to_x, to_y = x + whole[0, :, None, :, None], y + whole[1, :, None, :, None]
    cells = to_y.clamp(0, height - 1) * width + to_x.clamp(0, width - 1)
    matched = second.view(-1, count).gather(0, cells.view(-1, count))
    error = first[: rows * block, : columns * block] - matched.view(rows * block, -1, count)

    # Pixels on the rim have no slope, and those that left the image have no match.
    seen_x, seen_y = (
        (to + 1).minimum(size - to).minimum(at.minimum(size - 1 - at)).clamp_(0, 1).to(first)
        for at, to, size in ((x, to_x, width), (y, to_y, height))
    )
    seen = (seen_x * seen_y).view(error.shape)
    fx, fy = (
        slope[0, : rows * block, : columns * block] * seen for slope in gradients(first[None])
    )

    products = (fx, fx), (fx, fy), (fy, fy), (error, fx), (error, fy)
    xx, xy, yy, ex, ey = (_block_sums(left * right, block) for left, right in products)
    # Scaled to a trace of 1, the system is as well conditioned on any scale of grey.
    trace = (xx + yy).clamp(min=1e-30)
    xx, xy, yy = xx / trace + _RIDGE, xy / trace, yy / trace + _RIDGE
    step = torch.stack([yy * ex - xy * ey, xx * ey - xy * ex])
    return (2 * step / (trace * (xx * yy - xy * xy))).clamp(-1, 1)


def _window(block: int, radius: int) -> tuple[int, int]:
    """The pitch of the kernel's search window, and the bytes that it takes with its block."""
    pitch = 2 * radius + 1 + -(-(block - 1) // WARP) * WARP
    return pitch, 4 * (block**2 + (block + 2 * radius) * pitch)


def _launch(first: Tensor, second: Tensor, block: int, radius: int, *, out: Tensor) -> None:
    pitch, warp_bytes = _window(block, radius)
    warps = min(SHARED_BYTES // warp_bytes, _MOST_WARPS)
    tensors = first.contiguous(), second.contiguous(), *_grey_range(first, second), out
    settings = *first.shape, block, radius, pitch, _quantisation(block)[1], _RIDGE
    blocks = -(-out.numel() // (2 * warps))
    KERNEL.launch(blocks, warps * WARP, *tensors, *settings, shared_bytes=warps * warp_bytes)


def _example(device: torch.device) -> Tensor:
    # One move is clearly the best, so that no rounding decides between two.
    first, noise = example_values(device, 2, 1, 13, 19)
    return subpixel_motion(first, first.roll((1, -1), (1, 2)) + noise / 8, block=6, radius=2)


KERNEL = Kernel("subpixel_motion", _example, atol=1e-4)
