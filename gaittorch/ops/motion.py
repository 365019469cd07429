"""Sub-pixel motion: block matching, refined by one Taylor step (Chan, Vo and Nguyen, 2010)."""

import math
from functools import cache, partial, reduce
from itertools import product

import torch
from torch import Tensor

from gaittorch.ops.filters import gradients
from gaittorch.ops.frames import Frames, check_images, levels
from gaittorch.runtime.devices import constant
from gaittorch.runtime.errors import InputError
from gaittorch.runtime.kernels import SHARED_BYTES, WARP, Kernel, example_values
from gaittorch.runtime.threads import tiled

_MAX_RADIUS = 32
_RIDGE = 1e-3
_MAX_WARPS = 4
# A tile has whole vectors of images: two if they are small, to spread the cost of each call.
_VECTOR, _SMALL_IMAGE = 64, 4096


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
    if not (2 <= block <= min(height, width) and 0 <= radius <= _MAX_RADIUS):
        raise InputError(
            f"block must be from 2 to {min(height, width)} and radius from 0 to {_MAX_RADIUS}, "
            f"not {block} and {radius}."
        )
    like = levels(first[:0])  # No pixels, but the dtype and device of the result.
    if not count:
        return like.new_empty(0, height // block, width // block, 2)

    _, warp_bytes = _search_window(block, radius)
    if warp_bytes <= SHARED_BYTES and KERNEL.accepts(like, levels(second[:0])):
        estimate, pair_bytes, sizes = _launch_kernel, 8 * height * width, {}
    else:
        estimate = _estimate_motion
        pair_bytes = (56 + 6 * radius) * (height + 2 * radius) * (width + 2 * radius)
        vectors = 2 if height * width <= _SMALL_IMAGE else 1
        sizes = {"least": vectors * _VECTOR, "multiple": _VECTOR}

    def estimate_tile(tile: slice) -> Tensor:
        return estimate(levels(first[tile]), levels(second[tile]).to(like), block, radius)

    return tiled(estimate_tile, count, pair_bytes, first.device, **sizes)


def _estimate_motion(first: Tensor, second: Tensor, block: int, radius: int) -> Tensor:
    """The definition in PyTorch. With the images innermost, every step fills whole vectors."""
    low, spread = _grey_range(first, second)
    first, second = (
        (images.flatten(1).T.contiguous() - low).div_(spread).unflatten(0, images.shape[1:])
        for images in (first, second)
    )
    padded = _pad(second, radius)
    whole = _match_blocks(first.detach(), padded.detach(), block, radius)
    return (whole + _taylor_step(first, padded, whole, block)).permute(3, 1, 2, 0).contiguous()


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


def _pad(images: Tensor, radius: int) -> Tensor:
    """Images of shape (H, W, N), with their border repeated outward."""
    height, width, _ = images.shape
    y = torch.arange(-radius, height + radius, device=images.device).clamp_(0, height - 1)
    x = torch.arange(-radius, width + radius, device=images.device).clamp_(0, width - 1)
    pixels = images.flatten(0, 1).index_select(0, (y[:, None] * width + x).flatten())
    return pixels.unflatten(0, (len(y), len(x)))


@cache
def _moves(radius: int) -> tuple[list[tuple[int, int]], list[int]]:
    """Every (dx, dy) from the shortest up, and the rank among them of each in reading order."""
    steps = range(-radius, radius + 1)
    moves = sorted(product(steps, steps), key=lambda move: move[0] ** 2 + move[1] ** 2)
    return moves, sorted(range(len(moves)), key=lambda rank: moves[rank][::-1])


def _match_blocks(first: Tensor, padded: Tensor, block: int, radius: int) -> Tensor:
    """The whole motion of each block, shape (2, rows, columns, N), for images from 0 to 1.

    Since |a - b| = a + b - 2 min(a, b), and a block's own sum is the same for every move, the
    only work for each pixel and move is a minimum and its sum.
    """
    height, width, count = first.shape
    rows, columns, side = height // block, width // block, 2 * radius + 1
    tall, wide = rows * block, columns * block
    dtype, top_level = _quantisation(block)
    first = (first[:tall, :wide] * top_level).to(dtype).view(rows, block, wide, count)
    padded = (padded * top_level).to(dtype)[:, : wide + side - 1]
    key_type = torch.int32 if dtype == torch.int16 else torch.int64
    moves, ranks = (constant(table, key_type, first.device) for table in _moves(radius))
    minima, keys = first.new_empty(side, *first.shape), []

    def at_every_dx(values: Tensor) -> Tensor:
        return values.unfold(-2, wide, 1).movedim(-3, 0).mT

    for dy, rank in enumerate(ranks.view(side, side, 1, 1, 1)):
        strips = padded[dy : dy + tall].unflatten(0, (rows, block))
        overlap = torch.minimum(at_every_dx(strips), first, out=minima).sum(2, dtype=dtype)
        costs = torch.sub(at_every_dx(strips.sum(1, dtype=dtype)), overlap, alpha=2, out=overlap)
        costs = costs.view(side, rows, columns, block, count).sum(3, dtype=dtype)
        # A move's rank by length goes in the low digits of its cost, and so breaks ties.
        keys.append(rank.add(costs, alpha=side**2).amin(0))
    best = reduce(torch.minimum, keys) % side**2
    return moves.index_select(0, best.flatten()).T.int().reshape(2, *best.shape).contiguous()


def _taylor_step(first: Tensor, padded: Tensor, whole: Tensor, block: int) -> Tensor:
    """The fraction to add to ``whole``: the least-squares solution of gradient . step = error."""
    height, width, count = first.shape
    _, rows, columns, _ = whole.shape
    pitch, radius = padded.shape[1], (len(padded) - height) // 2
    # Pixels are laid out as (rows, block, columns, block, N).
    index_type = torch.int32 if padded.numel() < 2**31 else torch.int64
    arange = partial(torch.arange, dtype=index_type, device=first.device)
    y = arange(rows * block).view(rows, block, 1, 1, 1)
    x = arange(columns * block).view(columns, block, 1)
    to_x, to_y = x + whole[0, :, None, :, None], y + whole[1, :, None, :, None]
    index = (to_y + radius) * (pitch * count) + ((to_x + radius) * count + arange(count))
    matched = padded.flatten().index_select(0, index.flatten())

    area = slice(rows * block), slice(columns * block)
    dx, dy = (gradient[0, *area] for gradient in gradients(first[None]))
    terms = torch.stack([dx, dy, first[area] - matched.view(dx.shape)]).view(3, *index.shape)
    seen_gradients = terms[:2] * _is_seen(y, to_y, height).to(first)

    # Each term times each gradient, summed over a block's rows and then over its columns. The
    # order is fixed, so that the sums round alike in any batch.
    products = terms[:, None, :, 0] * seen_gradients[:, :, 0]
    for row in range(1, block):
        products.addcmul_(terms[:, None, :, row], seen_gradients[:, :, row])
    products.mul_(_is_seen(x, to_x, width).to(first)[:, 0])
    (xx, xy), (_, yy), (error_x, error_y) = reduce(torch.add, products.unbind(4))
    # Scaled to a trace of 1, the system is as well conditioned on any scale of grey.
    trace = (xx + yy).clamp(min=1e-30)
    xx, xy, yy = xx / trace + _RIDGE, xy / trace, yy / trace + _RIDGE
    step = torch.stack([yy * error_x - xy * error_y, xx * error_y - xy * error_x])
    return (2 * step / (trace * (xx * yy - xy * xy))).clamp(-1, 1)  # dx and dy span two pixels.


def _is_seen(origin: Tensor, target: Tensor, size: int) -> Tensor:
    """1 for a pixel that has a gradient, being off the border, and a match inside the image."""
    has_gradient, has_match = origin.minimum(size - 1 - origin), (target + 1).minimum(size - target)
    return has_match.minimum(has_gradient).clamp_(0, 1)  # Each is above 0 where it is true.


def _search_window(block: int, radius: int) -> tuple[int, int]:
    """The pitch of the kernel's search window, and the bytes that it takes with its block."""
    pitch = 2 * radius + 1 + math.ceil((block - 1) / WARP) * WARP
    return pitch, 4 * (block**2 + (block + 2 * radius) * pitch)


def _launch_kernel(first: Tensor, second: Tensor, block: int, radius: int) -> Tensor:
    count, height, width = first.shape
    motion = first.new_empty(count, height // block, width // block, 2)
    pitch, warp_bytes = _search_window(block, radius)
    warps = min(SHARED_BYTES // warp_bytes, _MAX_WARPS)
    tensors = first.contiguous(), second.contiguous(), *_grey_range(first, second), motion
    settings = count, height, width, block, radius, pitch, _quantisation(block)[1], _RIDGE
    blocks = math.ceil(motion.numel() / (2 * warps))
    KERNEL.launch(blocks, warps * WARP, *tensors, *settings, shared_bytes=warps * warp_bytes)
    return motion


def _example(device: torch.device) -> Tensor:
    # One move is clearly the best, so that no rounding decides between two.
    first, noise = example_values(device, 2, 1, 13, 19)
    return subpixel_motion(first, first.roll((1, -1), (1, 2)) + noise / 8, block=6, radius=2)


KERNEL = Kernel("subpixel_motion", _example, atol=1e-4)
