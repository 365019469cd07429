"""Histograms of orientations: of gradients (HOG), or of any field of vectors."""

import math

import torch
from torch import Tensor

from gaittorch.ops.filters import gradients
from gaittorch.ops.frames import Frames, as_float, check_images, levels
from gaittorch.runtime.errors import InputError, check_choice
from gaittorch.runtime.host import root, without_zeros
from gaittorch.runtime.kernels import SHARED_BYTES, Kernel, example_values, team_size
from gaittorch.runtime.threads import tiled

Cell = int | tuple[int, int]
_EPSILON = 1e-5
_THREADS = 128
_PIXELS_PER_THREAD = 8


def orientation_histograms(
    dx: Tensor, dy: Tensor, *, cell: Cell, bins: int, signed: bool = False
) -> Tensor:
    """The mean length of the vectors in each cell, split by their direction.

    Args:
        dx: The vectors' rightward components, shape (N, H, W).
        dy: Their downward components, of the same shape.
        cell: Its side, or its height and width. Pixels beyond the last whole cell are left out.
        bins: The number of directions. The first starts rightward, and the others follow clockwise.
        signed: Divide the full turn, and not the half turn, into ``bins``.

    Returns:
        Floats of shape (N, rows, columns, bins).

    Example:
        >>> import torch
        >>> from gaittorch import ops
        >>> dx, dy = torch.zeros(1, 8, 8), torch.ones(1, 8, 8)  # Every vector points down.
        >>> ops.orientation_histograms(dx, dy, cell=8, bins=4, signed=True)
        tensor([[[[0., 1., 0., 0.]]]])
    """
    check_images(dx, "dx", allow_packed=False)
    tall, wide = _pair(cell)
    count, height, width = dx.shape
    if dy.shape != dx.shape:
        raise InputError(f"dx has shape {tuple(dx.shape)}, but dy {tuple(dy.shape)}.")
    if not (1 <= tall <= height and 1 <= wide <= width and bins >= 1):
        raise InputError(f"cannot fit cells of {tall}x{wide} with {bins} bins in {height}x{width}.")
    dx = as_float(dx)
    dy = dy.to(dx.dtype)
    rows, columns = height // tall, width // wide
    turns_per_radian = 1 / (2 * math.pi if signed else math.pi)
    # The nudge keeps a direction that lies exactly on a boundary in the upper bin.
    nudged_turn = 1 + 16 * torch.finfo(dx.dtype).eps
    if (shared_bytes := 4 * bins * _THREADS) <= SHARED_BYTES and KERNEL.accepts(dx, dy):
        result = dx.new_empty(count, rows, columns, bins)
        cells, team = count * rows * columns, team_size(tall * wide, _PIXELS_PER_THREAD, _THREADS)
        tensors = dx.contiguous(), dy.contiguous(), result
        settings = cells, height, width, tall, wide, bins, team, turns_per_radian, nudged_turn
        blocks = math.ceil(cells * team / _THREADS)
        KERNEL.launch(blocks, _THREADS, *tensors, *settings, shared_bytes=shared_bytes)
        return result

    # Pixels beyond the last whole cell fall into further cells, which are cut off at the end.
    starts, grid = cell_starts(dx, (tall, wide), bins)
    squares = (dx * dx).addcmul_(dy, dy)
    pick = without_zeros(squares)
    turns = torch.atan2(pick(dy), pick(dx)).detach().mul_(turns_per_radian).add_(nudged_turn)
    directions = turns.frac_().mul_(bins).nan_to_num_(0).to(starts.dtype)
    slots = directions.add_(pick(starts)).long()
    sums = dx.new_zeros(grid.numel() * bins).scatter_add_(0, slots, root(pick(squares)))
    return sums.view(*grid, bins)[:, :rows, :columns] / (tall * wide)


def cell_starts(images: Tensor, cell: tuple[int, int], bins: int) -> tuple[Tensor, torch.Size]:
    """Where the bins of each pixel's cell start, and the shape of all cells, whole or not."""
    count, height, width = images.shape
    rows, columns = math.ceil(height / cell[0]), math.ceil(width / cell[1])
    dtype = torch.int32 if count * rows * columns * bins < 2**31 else torch.int64
    image, y, x = (torch.arange(size, dtype=dtype, device=images.device) for size in images.shape)
    cell_in_image = (y // cell[0] * columns)[:, None] + x // cell[1]
    starts = (image * (rows * columns * bins))[:, None, None] + cell_in_image * bins
    return starts, torch.Size((count, rows, columns))


def hog(
    images: Frames,
    *,
    orientations: int = 9,
    pixels_per_cell: Cell = 8,
    cells_per_block: Cell = 3,
    block_norm: str = "L2-Hys",
    transform_sqrt: bool = False,
    feature_vector: bool = True,
) -> Tensor:
    """Histograms of oriented gradients (Dalal and Triggs, 2005).

    The arguments, their defaults and the conventions are those of ``skimage.feature.hog``.

    Args:
        images: Masks or grey images, shape (N, H, W).
        orientations: The number of bins in a half turn.
        pixels_per_cell: The side of a cell, or its height and width.
        cells_per_block: The side of a block, or its height and width. Blocks lie one cell apart.
        block_norm: How each block is normalised: ``L1``, ``L1-sqrt``, ``L2`` or ``L2-Hys``.
        transform_sqrt: Take the square root of the images first.
        feature_vector: Flatten the descriptor of each image.

    Returns:
        Shape (N, features) or, without ``feature_vector``, (N, block rows, block columns, cell
        rows, cell columns, orientations).

    Example:
        >>> import torch
        >>> from gaittorch import ops
        >>> ops.hog(torch.zeros(1, 1200, 451), pixels_per_cell=16, cells_per_block=2).shape
        torch.Size([1, 71928])
    """
    check_images(images, "images")
    check_choice("block_norm", block_norm, ("L1", "L1-sqrt", "L2", "L2-Hys"))
    count, height, width = images.shape
    block = _pair(cells_per_block)

    def describe(tile: slice) -> Tensor:
        pixels = levels(images[tile])
        dx, dy = gradients(root(pixels) if transform_sqrt else pixels)
        cells = orientation_histograms(dx, dy, cell=pixels_per_cell, bins=orientations)
        if not (1 <= block[0] <= cells.shape[1] and 1 <= block[1] <= cells.shape[2]):
            raise InputError(f"a block of {block} cells does not fit in {height}x{width} pixels.")
        blocks = cells.unfold(1, block[0], 1).unfold(2, block[1], 1).movedim(3, 5)
        return _normalise(blocks.flatten(3), block_norm).view(blocks.shape)

    descriptors = tiled(describe, count, 24 * height * width, images.device)
    return descriptors.flatten(1) if feature_vector else descriptors


def _pair(sides: Cell) -> tuple[int, int]:
    return (sides, sides) if isinstance(sides, int) else sides


def _normalise(blocks: Tensor, norm: str) -> Tensor:
    if norm.startswith("L1"):
        blocks = blocks / (blocks.sum(3, keepdim=True) + _EPSILON)
        return root(blocks) if norm == "L1-sqrt" else blocks
    blocks = blocks * (blocks.square().sum(3, keepdim=True) + _EPSILON**2).rsqrt()
    return _normalise(blocks.clamp(max=0.2), "L2") if norm == "L2-Hys" else blocks


def _example(device: torch.device) -> Tensor:
    # Small whole numbers point exactly along a boundary or far from any, and some are zero.
    dx, dy = (5 * example_values(device, 2, 2, 9, 15)).floor() - 2
    unsigned = orientation_histograms(dx, dy, cell=(4, 7), bins=8)
    return torch.cat([unsigned, orientation_histograms(dx, dy, cell=(4, 7), bins=8, signed=True)])


KERNEL = Kernel("orientation_histograms", _example)
