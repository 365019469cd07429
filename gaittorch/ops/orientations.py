"""Histograms of orientations: of gradients (HOG), or of any field of vectors."""

import math

import torch
from torch import Tensor

from gaittorch.ops.filters import gradients
from gaittorch.ops.frames import Frames, check_images, levels
from gaittorch.runtime.errors import InputError, check_choice
from gaittorch.runtime.host import root, without_zeros
from gaittorch.runtime.kernels import SHARED_BYTES, Kernel, example_values, team_size
from gaittorch.runtime.threads import tiled

Cell = int | tuple[int, int]
_EPSILON = 1e-5
_THREADS = 128
_PIXELS_PER_THREAD = 8


def orientation_histograms(
    across: Tensor, down: Tensor, *, cell: Cell, bins: int, signed: bool = False
) -> Tensor:
    """The mean length of the vectors in each cell, split by their direction.

    Args:
        across, down: The vectors' components, shape (N, H, W).
        cell: Its side, or its height and width. Pixels beyond the last whole cell are left out.
        signed: Divide the full turn, and not the half turn, into ``bins``.

    Returns:
        Shape (N, rows, columns, bins).
    """
    tall, wide = (cell, cell) if isinstance(cell, int) else cell
    count, height, width = across.shape
    if down.shape != across.shape:
        raise InputError(f"across has shape {tuple(across.shape)}, but down {tuple(down.shape)}.")
    if not (1 <= tall <= height and 1 <= wide <= width and bins >= 1):
        raise InputError(f"cannot fit cells of {tall}x{wide} with {bins} bins in {height}x{width}.")
    rows, columns = height // tall, width // wide
    turns_per_radian = 1 / (2 * math.pi if signed else math.pi)
    # The nudge keeps a direction that lies exactly on a boundary in the upper bin.
    nudged_turn = 1 + 16 * torch.finfo(across.dtype).eps
    if (shared_bytes := 4 * bins * _THREADS) <= SHARED_BYTES and KERNEL.accepts(across, down):
        result = across.new_empty(count, rows, columns, bins)
        cells, team = count * rows * columns, team_size(tall * wide, _PIXELS_PER_THREAD, _THREADS)
        tensors = across.contiguous(), down.contiguous(), result
        settings = cells, height, width, tall, wide, bins, team, turns_per_radian, nudged_turn
        blocks = -(-cells * team // _THREADS)
        KERNEL.launch(blocks, _THREADS, *tensors, *settings, shared_bytes=shared_bytes)
        return result

    # Pixels beyond the last whole cell fall into further cells, which are cut off at the end.
    starts, grid = cell_starts(across, (tall, wide), bins)
    squares = (across * across).addcmul_(down, down)
    pick = without_zeros(squares)
    turns = torch.atan2(pick(down), pick(across)).detach().mul_(turns_per_radian).add_(nudged_turn)
    first_bins = pick(starts)
    index = turns.frac_().mul_(bins).nan_to_num_(0).to(first_bins.dtype).add_(first_bins).long()
    sums = across.new_zeros(grid.numel() * bins)
    sums.scatter_add_(0, index, root(pick(squares)))
    return sums.view(*grid, bins)[:, :rows, :columns] / (tall * wide)


def cell_starts(images: Tensor, cell: tuple[int, int], bins: int) -> tuple[Tensor, torch.Size]:
    """Where the bins of each pixel's cell start, and the shape of all cells, whole or not."""
    count, height, width = images.shape
    rows, columns = -(-height // cell[0]), -(-width // cell[1])
    dtype = torch.int32 if count * rows * columns * bins < 2**31 else torch.int64
    image, y, x = (torch.arange(size, dtype=dtype, device=images.device) for size in images.shape)
    inside = ((y // cell[0] * columns)[:, None] + x // cell[1]) * bins
    starts = (image * (rows * columns * bins))[:, None, None] + inside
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
    """Histograms of oriented gradients (Dalal and Triggs, 2005) of images of shape (N, H, W).

    The arguments, their defaults and the conventions are those of ``skimage.feature.hog``.

    Returns:
        Shape (N, features) or, without ``feature_vector``, (N, block rows, block columns, cell
        rows, cell columns, orientations).

    >>> hog(torch.zeros(1, 1200, 451), pixels_per_cell=16, cells_per_block=2).shape
    torch.Size([1, 71928])
    """
    check_images(images, "images")
    check_choice("block_norm", block_norm, ("L1", "L1-sqrt", "L2", "L2-Hys"))
    count, height, width = images.shape
    block = (cells_per_block,) * 2 if isinstance(cells_per_block, int) else cells_per_block

    def descriptors(tile: slice) -> Tensor:
        pixels = levels(images[tile])
        slopes = gradients(pixels.sqrt() if transform_sqrt else pixels)
        cells = orientation_histograms(*slopes, cell=pixels_per_cell, bins=orientations)
        if not (1 <= block[0] <= cells.shape[1] and 1 <= block[1] <= cells.shape[2]):
            raise InputError(f"a block of {block} cells does not fit in {height}x{width} pixels.")
        blocks = cells.unfold(1, block[0], 1).unfold(2, block[1], 1).movedim(3, 5)
        return _normalised(blocks.flatten(3), block_norm).view(blocks.shape)

    whole = tiled(descriptors, count, 24 * height * width, images.device)
    return whole.flatten(1 if feature_vector else 5)


def _normalised(blocks: Tensor, norm: str) -> Tensor:
    if norm.startswith("L1"):
        blocks = blocks / (blocks.sum(3, keepdim=True) + _EPSILON)
        return blocks.sqrt() if norm == "L1-sqrt" else blocks
    blocks = blocks * (blocks.square().sum(3, keepdim=True) + _EPSILON**2).rsqrt()
    return _normalised(blocks.clamp(max=0.2), "L2") if norm == "L2-Hys" else blocks


def _example(device: torch.device) -> Tensor:
    # Small whole numbers point exactly along a boundary or far from any, and some are zero.
    across, down = (5 * example_values(device, 2, 2, 9, 15)).floor() - 2
    parts = (
        orientation_histograms(across, down, cell=(4, 7), bins=8, signed=signed)
        for signed in (False, True)
    )
    return torch.cat(list(parts))


KERNEL = Kernel("orientation_histograms", _example)
