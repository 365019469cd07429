"""Sub-pixel motion: block matching, refined by one Taylor step (Chan, Vo and Nguyen, 2010)."""

from functools import cache, reduce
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
# A tile has whole vectors of images: two if they are small, to spread the cost of each call.
_VECTOR, _SMALL_IMAGE = 64, 4096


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
        after = _padded(after, radius)
        whole = _match(before.detach(), after.detach(), block, radius)
        return (whole + _taylor_step(before, after, whole, block)).permute(3, 1, 2, 0).contiguous()

    if warp_bytes <= SHARED_BYTES and KERNEL.accepts(like, levels(second[:0])):
        return tiled(launched, count, 8 * height * width, first.device)
    pair_bytes = (56 + 6 * radius) * (height + 2 * radius) * (width + 2 * radius)
    least = _VECTOR * (2 if height * width <= _SMALL_IMAGE else 1)
    return tiled(defined, count, pair_bytes, first.device, least=least, multiple=_VECTOR)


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


def _padded(images: Tensor, radius: int) -> Tensor:
    """Images of shape (H, W, N), with their rim repeated outward."""
    height, width, count = images.shape
    y, x = (
        torch.arange(-radius, size + radius, device=images.device).clamp_(0, size - 1)
        for size in (height, width)
    )
    pixels = images.view(-1, count).index_select(0, (y[:, None] * width + x).flatten())
    return pixels.view(len(y), len(x), count)


@cache
def _moves(radius: int) -> tuple[list[tuple[int, int]], list[int]]:
    """Every move from the shortest up, and the place among them of each move in reading order."""
    steps = range(-radius, radius + 1)
    moves = sorted(product(steps, steps), key=lambda move: move[0] ** 2 + move[1] ** 2)
    return moves, sorted(range(len(moves)), key=lambda rank: moves[rank][::-1])


def _match(first: Tensor, padded: Tensor, block: int, radius: int) -> Tensor:
    """The whole motion of each block, shape (2, rows, columns, N), for images from 0 to 1.

    Since |a - b| = a + b - 2 min(a, b), and a block's own sum is the same for every move, the
    only work for each pixel and move is a minimum and its sum.
    """
    height, width, count = first.shape
    rows, columns, side = height // block, width // block, 2 * radius + 1
    tall, wide = rows * block, columns * block
    dtype, scale = _quantisation(block)
    first, padded = ((part * scale).to(dtype) for part in (first[:tall, :wide], padded))
    first, padded = first.view(rows, block, wide, count), padded[:, : wide + side - 1]
    key_type = torch.int32 if dtype == torch.int16 else torch.int64
    moves, ranks = (constant(table, key_type, first.device) for table in _moves(radius))
    least, keys = first.new_empty(side, *first.shape), []

    def shifts(values: Tensor) -> Tensor:
        return values.unfold(-2, wide, 1).movedim(-3, 0).mT

    for dy, rank in enumerate(ranks.view(side, side, 1, 1, 1)):
        strips = padded[dy : dy + tall].unflatten(0, (rows, block))
        costs = torch.minimum(shifts(strips), first, out=least).sum(2, dtype=dtype)
        torch.sub(shifts(strips.sum(1, dtype=dtype)), costs, alpha=2, out=costs)
        costs = costs.view(side, rows, columns, block, count).sum(3, dtype=dtype)
        # A move's rank by length goes in the low digits of its cost, and so breaks ties.
        keys.append(rank.add(costs, alpha=side**2).amin(0))
    best = reduce(torch.minimum, keys) % side**2
    return moves.index_select(0, best.flatten()).T.int().reshape(2, *best.shape).contiguous()


def _taylor_step(first: Tensor, padded: Tensor, whole: Tensor, block: int) -> Tensor:
    height, width, count = first.shape
    _, rows, columns, _ = whole.shape
    pitch, radius = padded.shape[1], (len(padded) - height) // 2
    index_type = torch.int32 if padded.numel() < 2**31 else torch.int64
    y, x, image = (
        torch.arange(size, dtype=index_type, device=first.device)
        for size in (rows * block, columns * block, count)
    )
    y, x = y.view(rows, block, 1, 1, 1), x.view(columns, block, 1)
    to_x, to_y = x + whole[0, :, None, :, None], y + whole[1, :, None, :, None]
    cells = to_y * (pitch * count) + (to_x * count + (image + radius * (pitch + 1) * count))
    matched = padded.flatten().index_select(0, cells.flatten()).view(cells.shape)

    # Pixels on the rim have no slope, and those that left the image have no match.
    seen_x, seen_y = (
        (to + 1).minimum(size - to).minimum(at.minimum(size - 1 - at)).clamp_(0, 1).to(first)
        for at, to, size in ((x, to_x, width), (y, to_y, height))
    )
    area = slice(rows * block), slice(columns * block)
    across, down = (slope[0, *area] for slope in gradients(first[None]))
    terms = torch.stack([across, down, first[area] - matched.view(down.shape)])
    terms = terms.view(3, *matched.shape)
    slopes = terms[:2] * seen_y

    # Sums are taken in a fixed order, so that they round alike in any batch.
    (left, right), *others = zip(terms[:, None].unbind(3), slopes.unbind(2), strict=True)
    strips = left * right
    for left, right in others:
        strips.addcmul_(left, right)
    (xx, xy), (_, yy), (ex, ey) = reduce(torch.add, strips.mul_(seen_x[:, 0]).unbind(4))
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
