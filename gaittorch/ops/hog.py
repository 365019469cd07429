"""Histograms of orientations: of gradients (HOG), or of any field of vectors."""

import math
from functools import partial

import torch
from torch import Tensor

from gaittorch.ops.filters import gradients
from gaittorch.ops.frames import (
    Frames,
    as_float,
    check_images,
    kernel_pixels,
    levels,
    root,
    stored_values,
)
from gaittorch.runtime.errors import InputError, check_choice
from gaittorch.runtime.item_kernels import ItemKernel, Workspace
from gaittorch.runtime.kernels import example_values
from gaittorch.runtime.threads import tiled

Cell = int | tuple[int, int]
_EPSILON = 1e-5
_STRIP_PIXELS = 1024  # A kernel's item has enough vectors for its loops, and fits a CPU's cache.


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
    if dy.shape != dx.shape:
        raise InputError(f"dx has shape {tuple(dx.shape)}, but dy {tuple(dy.shape)}.")
    count, rows, columns, _ = shape = _histogram_shape(dx, cell, bins)
    tall, wide = _pair(cell)
    dx = as_float(dx)
    dy = dy.to(dx.dtype)
    if KERNEL.accepts(dx, dy):
        return _launch(KERNEL, [dx.contiguous(), dy.contiguous()], cell, bins, signed)

    dx, dy = (part[:, : rows * tall, : columns * wide] for part in (dx, dy))
    y, x = (torch.arange(size, device=dx.device) for size in dx.shape[1:])
    cells = (y // tall * columns)[:, None] + x // wide
    slots = cells * bins + direction_bins(dx, dy, bins=bins, signed=signed)
    lengths = root(dx * dx + dy * dy)
    sums = dx.new_zeros(count, rows * columns * bins)
    return sums.scatter_add(1, slots.flatten(1), lengths.flatten(1)).view(shape) / (tall * wide)


def gradient_histograms(images: Frames, *, cell: Cell, bins: int, signed: bool = False) -> Tensor:
    """The :func:`orientation_histograms` of the images' gradients."""
    if GRADIENT_KERNEL.accepts(stored_values(images)):
        return _launch(GRADIENT_KERNEL, [kernel_pixels(images)], cell, bins, signed)
    return orientation_histograms(*gradients(levels(images)), cell=cell, bins=bins, signed=signed)


def direction_bins(dx: Tensor, dy: Tensor, *, bins: int, signed: bool) -> Tensor:
    """The bin of each vector, as int64."""
    laps = torch.atan2(dy.detach(), dx.detach()) / (2 * math.pi if signed else math.pi)
    return ((laps + 1 + _nudge(dx.dtype)).frac() * bins).nan_to_num(0).long()


def _nudge(dtype: torch.dtype) -> float:
    """It keeps a direction that lies exactly on a boundary in the upper bin."""
    return 16 * torch.finfo(dtype).eps


def _histogram_shape(images: Tensor, cell: Cell, bins: int) -> tuple[int, int, int, int]:
    (count, height, width), (tall, wide) = images.shape, _pair(cell)
    if not (1 <= tall <= height and 1 <= wide <= width and bins >= 1):
        raise InputError(f"cannot fit cells of {tall}x{wide} with {bins} bins in {height}x{width}.")
    return count, height // tall, width // wide, bins


def _launch(
    kernel: ItemKernel, inputs: list[Tensor], cell: Cell, bins: int, signed: bool
) -> Tensor:
    count, rows, columns, _ = shape = _histogram_shape(inputs[0], cell, bins)
    (tall, wide), width, device = _pair(cell), inputs[0].shape[2], inputs[0].device
    starts = torch.arange(columns * wide, dtype=torch.int32, device=device) // wide * bins
    strip = max(_STRIP_PIXELS // (tall * width), 1)
    laps = 1.0 if signed else 2.0
    settings = starts, tall, strip, columns * bins, bins, laps, 1 + _nudge(torch.float32)
    dtypes = torch.float32, torch.float32, torch.int32
    spaces = [Workspace(dtype, strip * tall * width) for dtype in dtypes]
    sums = torch.zeros(shape, dtype=torch.float32, device=device)
    kernel.launch(count * math.ceil(rows / strip), *inputs, *settings, *spaces, sums.flatten(1))
    return sums.div_(tall * wide)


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
        pixels = root(levels(images[tile])) if transform_sqrt else images[tile]
        cells = gradient_histograms(pixels, cell=pixels_per_cell, bins=orientations)
        if not (1 <= block[0] <= cells.shape[1] and 1 <= block[1] <= cells.shape[2]):
            raise InputError(f"a block of {block} cells does not fit in {height}x{width} pixels.")
        return normalise_blocks(cells, block, block_norm)

    pixel_bytes = 8 if GRADIENT_KERNEL.accepts(stored_values(images)) else 48
    descriptors = tiled(describe, count, pixel_bytes * height * width, images.device)
    return descriptors.flatten(1) if feature_vector else descriptors


def _pair(sides: Cell) -> tuple[int, int]:
    return (sides, sides) if isinstance(sides, int) else sides


def normalise_blocks(cells: Tensor, block: tuple[int, int], norm: str) -> Tensor:
    """From cells of shape (N, rows, columns, bins) to the blocks that :func:`hog` describes."""
    power, limit = int(norm[1]), 0.2 if norm == "L2-Hys" else 1.0
    blocks = cells.unfold(1, block[0], 1).unfold(2, block[1], 1).movedim(3, 5)
    if BLOCKS_KERNEL.accepts(cells):
        values = cells.new_empty(blocks.shape).flatten(3)
        settings = block[0], cells.shape[3], power, limit, _EPSILON
        BLOCKS_KERNEL.launch(
            blocks.shape[:3].numel(), cells.flatten(2).contiguous(), *settings, values
        )
    else:
        values = _scale(blocks.flatten(3), power)
        if limit < 1:
            values = _scale(values.clamp(max=limit), power)
    return (root(values) if norm == "L1-sqrt" else values).view(blocks.shape)


def _scale(blocks: Tensor, power: int) -> Tensor:
    return blocks / ((blocks**power).sum(3, keepdim=True) + _EPSILON**power) ** (1 / power)


def _blocks_example(device: torch.device) -> Tensor:
    cells = example_values(device, 2, 3, 4, 5)
    return torch.cat([normalise_blocks(cells, (2, 3), norm) for norm in ("L1", "L2-Hys")])


def _example(device: torch.device, *, of_images: bool) -> Tensor:
    # Small whole numbers point exactly along a boundary or far from any, and some are zero.
    dx, dy = (5 * example_values(device, 2, 2, 9, 15)).floor() - 2
    histograms = (
        partial(gradient_histograms, dx) if of_images else partial(orientation_histograms, dx, dy)
    )
    return torch.cat([histograms(cell=(4, 7), bins=8, signed=signed) for signed in (False, True)])


KERNEL = ItemKernel("histograms", "orientation_histograms", partial(_example, of_images=False))
GRADIENT_KERNEL = ItemKernel("histograms", "gradient_histograms", partial(_example, of_images=True))
BLOCKS_KERNEL = ItemKernel("histograms", "normalise_blocks", _blocks_example)
