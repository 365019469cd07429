"""Sub-pixel motion: block matching, refined by one Taylor step (Chan, Vo and Nguyen, 2010)."""

import torch
import torch.nn.functional as F
from torch import Tensor

from gaittorch.ops.filters import gradients
from gaittorch.ops.frames import Frames, check_images, levels
from gaittorch.runtime.errors import InputError
from gaittorch.runtime.memory import tiles

_MOST_RADIUS = 32
_RIDGE = 1e-3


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
    motion = levels(first[:0]).new_empty(count, height // block, width // block, 2)
    for tile in tiles(count, (32 + 4 * radius) * height * width, first.device, least=64):
        before = levels(first[tile])
        after = F.pad(levels(second[tile]).to(before)[None], (radius,) * 4, mode="replicate")[0]
        whole = _match(before, after, block, radius)
        motion[tile] = whole + _taylor_step(before, after, whole + radius, block)
    return motion


def _match(first: Tensor, padded: Tensor, block: int, radius: int) -> Tensor:
    """The whole motion of each block, shape (N, rows, columns, 2)."""
    count, rows, columns = len(first), first.shape[1] // block, first.shape[2] // block
    side, device = 2 * radius + 1, first.device
    # Sixteen-bit levels, with the images innermost, make every step a full vector operation.
    dtype = torch.int16 if block <= 16 else torch.int32
    low = first.amin((1, 2), keepdim=True).minimum(padded.amin((1, 2), keepdim=True))
    high = first.amax((1, 2), keepdim=True).maximum(padded.amax((1, 2), keepdim=True))
    scale = min(torch.iinfo(dtype).max // block**2, 2047) / (high - low).clamp(min=1e-30)
    first, padded = (
        (images.detach() - low)
        .mul_(scale)
        .to(dtype)
        .flatten(1)
        .T.contiguous()
        .view(*images.shape[1:], count)
        for images in (first[:, : rows * block, : columns * block], padded)
    )
    shifted = padded.unfold(0, rows * block, 1).unfold(1, columns * block, 1).permute(0, 1, 3, 4, 2)
    costs = first.new_empty(side, side, rows, columns, count)
    gaps = first.new_empty(side, *first.shape)
    for dy in range(side):
        torch.sub(shifted[dy, :side], first, out=gaps).abs_()
        strips = gaps.view(side, rows, block, -1).sum(2, dtype=dtype)
        torch.sum(strips.view(side, rows, columns, block, count), 3, dtype=dtype, out=costs[dy])

    steps = torch.arange(-radius, radius + 1, device=device)
    moves = torch.stack([steps.repeat(side), steps[:, None].expand(side, side).flatten()], 1)
    by_length = moves.square().sum(1).argsort(stable=True)
    wide = torch.int32 if dtype == torch.int16 else torch.int64
    keys = (
        costs.view(side**2, -1).to(wide).mul_(side**2).add_(by_length.argsort().to(wide)[:, None])
    )
    best = moves[by_length].index_select(0, keys.amin(0) % side**2)
    return best.view(rows, columns, count, 2).permute(2, 0, 1, 3)


def _taylor_step(first: Tensor, padded: Tensor, corner: Tensor, block: int) -> Tensor:
    count, rows, columns, _ = corner.shape
    image, row, column = (torch.arange(n, device=first.device) for n in (count, rows, columns))
    top, left = corner[..., 1] + block * row[:, None], corner[..., 0] + block * column
    matched = padded.unfold(1, block, 1).unfold(2, block, 1)[image[:, None, None], top, left]
    area = ..., slice(rows * block), slice(columns * block)
    error = first[area] - matched.transpose(2, 3).reshape(count, rows * block, -1)
    fx, fy = (slope[area] for slope in gradients(first))

    def total(values: Tensor) -> Tensor:
        strips = values.view(count, rows, block, columns, block).sum(2)
        return sum(strips.unbind(3)[1:], strips[..., 0])

    xx, xy, yy, ex, ey = map(total, (fx * fx, fx * fy, fy * fy, error * fx, error * fy))
    # Scaled to a trace of 1, the system is as well conditioned on any scale of grey.
    trace = (xx + yy).clamp(min=1e-30)
    xx, xy, yy = xx / trace + _RIDGE, xy / trace, yy / trace + _RIDGE
    step = torch.stack([yy * ex - xy * ey, xx * ey - xy * ex], 3)
    return (2 * step / (trace * (xx * yy - xy * xy))[..., None]).clamp(-1, 1)
