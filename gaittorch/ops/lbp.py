"""Histograms of crisp and fuzzy local binary patterns."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from gaittorch.ops.frames import Frames, check_images, levels
from gaittorch.ops.regions import Region, body_regions, region_pixels
from gaittorch.runtime.devices import constant, full_precision
from gaittorch.runtime.errors import InputError
from gaittorch.runtime.item_kernels import ItemKernel, Workspace
from gaittorch.runtime.kernels import example_values
from gaittorch.runtime.memory import empty_output
from gaittorch.runtime.threads import tiled

Regions = int | str | Sequence[Region] | None

# The dy and dx of the neighbours that give bits 0 to 7: clockwise from the top left.
NEIGHBOURS = ((-1, -1), (-1, 0), (-1, 1), (0, 1), (1, 1), (1, 0), (1, -1), (0, -1))
_CODES = range(256)
# The codes that are a single arc of ones: edges, corners and flat ground. Around the ring, their
# bits rise from 0 to 1 at most once.
UNIFORM = [code for code in _CODES if (f"{code:08b}" * 2)[:9].count("01") <= 1]


def lbp(images: Frames, *, regions: Regions = None, uniform: bool = False) -> Tensor:
    """Histograms of crisp local binary patterns. A neighbour equal to the centre gives a 1.

    Bits run clockwise from the top left. The outermost pixels serve only as neighbours.

    Args:
        images: Masks, or values from 0 to 255, shape (N, H, W).
        regions: What :func:`body_regions` takes, or regions of your own. They divide the
            (H - 2, W - 2) pixels that are counted.
        uniform: Return only the bins of the 58 uniform codes (Ojala et al., 2002), in order.

    Returns:
        Each code's share of the pixels: shape (N, 256), or (N, R, 256) if regions are given.

    Example:
        >>> import torch
        >>> from gaittorch import ops
        >>> int(ops.lbp(torch.zeros(1, 3, 3)).argmax())
        255
    """
    return _histograms(images, regions, 0.0, uniform)


def fuzzy_lbp(
    images: Frames, *, threshold: float = 5.0, regions: Regions = None, uniform: bool = False
) -> Tensor:
    """Histograms of fuzzy local binary patterns (Iakovidis, Keramidas and Maroulis, 2008).

    A neighbour that is ``d`` brighter than the centre gives a 1 with membership
    ``clamp((threshold + d) / (2 * threshold), 0, 1)``. Each pixel adds to every code the product
    of its eight memberships. Bits run clockwise from the top left. The outermost pixels serve
    only as neighbours: pad the images to count them too.

    Args:
        images: Masks, or values from 0 to 255, shape (N, H, W).
        threshold: The difference in grey levels from which a bit is certain.
        regions: What :func:`body_regions` takes, or regions of your own. They divide the
            (H - 2, W - 2) pixels that are counted.
        uniform: Return only the bins of the 58 uniform codes (Ojala et al., 2002), in order.

    Returns:
        Each code's share of the pixels: shape (N, 256), or (N, R, 256) if regions are given.

    Example:
        >>> import torch
        >>> from gaittorch import ops
        >>> ops.fuzzy_lbp(torch.zeros(2, 64, 44), regions="16x2").shape
        torch.Size([2, 32, 256])
    """
    if not 0 < threshold < math.inf:
        raise InputError(f"threshold must be above 0, not {threshold}. For crisp codes, use lbp.")
    return _histograms(images, regions, threshold, uniform)


def _histograms(frames: Frames, regions: Regions, threshold: float, uniform: bool) -> Tensor:
    """Either kind of histogram. A ``threshold`` of 0 gives the crisp one."""
    if regions is None:
        return _histograms(frames, 1, threshold, uniform)[:, 0]
    check_images(frames, "images")
    images = levels(frames)
    count, height, width = images.shape
    if min(height, width) < 3:
        raise InputError(f"images must be at least 3x3 pixels, not {height}x{width}.")
    if isinstance(regions, int | str):
        regions = body_regions(regions, height - 2)
    boxes = region_pixels(tuple(regions), height - 2, width - 2)
    codes = constant(UNIFORM if uniform else _CODES, torch.int64, images.device)
    if KERNEL.accepts(images):
        histograms = empty_output((count, len(boxes), len(codes)), images.dtype, images.device)
        inputs = images.contiguous(), constant(boxes, torch.int64, images.device), codes
        sums = Workspace(images.dtype, len(_CODES) + (8 + 2 * 16) * 32)
        slope = min(0.5 / threshold, 1e30) if threshold else 0.0
        KERNEL.launch(count * len(boxes), *inputs, slope, sums, histograms)
        return histograms

    def describe(tile: slice) -> Tensor:
        parts = []
        for top, left, rows, columns in boxes:
            rings = _rings(images[tile, top : top + rows + 2, left : left + columns + 2])
            sums = _fuzzy_sums(rings, threshold) if threshold else _counts(rings)
            parts.append(sums[:, codes] / (rows * columns))
        return torch.stack(parts, 1)

    values = 96 * max(rows * columns for *_, rows, columns in boxes) + 512 * len(boxes)
    return tiled(describe, count, values * images.element_size(), images.device)


def _rings(images: Tensor) -> Tensor:
    """How much brighter than each inner pixel its neighbours are, shape (N, 8, pixels)."""
    _, height, width = images.shape
    views = [images[:, 1 + dy : height - 1 + dy, 1 + dx : width - 1 + dx] for dy, dx in NEIGHBOURS]
    return (torch.stack(views, 1) - images[:, None, 1:-1, 1:-1]).flatten(2)


def _counts(rings: Tensor) -> Tensor:
    """How often each crisp code occurs, shape (N, 256)."""
    bits = torch.arange(8, device=rings.device)[:, None]
    codes = ((rings >= 0).long() << bits).sum(1)
    return rings.new_zeros(len(rings), 256).scatter_add(1, codes, rings.new_ones(codes.shape))


@full_precision()
def _fuzzy_sums(rings: Tensor, threshold: float) -> Tensor:
    """The total weight of each code, shape (N, 256).

    A pixel's 256 weights are the outer product of the weights of its two half-codes, so the totals
    are one (16, pixels) by (pixels, 16) matrix product.
    """
    ones = (0.5 + rings / (2 * threshold)).clamp(0, 1)
    weights = torch.stack([1 - ones, ones], 2)  # Of each bit being 0 and being 1.
    for _ in range(2):  # Single bits join into pairs, and pairs into half-codes.
        weights = (weights[:, 1::2, :, None] * weights[:, ::2, None, :]).flatten(2, 3)
    low, high = weights.unbind(1)
    return (high @ low.mT).flatten(1)


def _example(device: torch.device) -> Tensor:
    images = (12 * example_values(device, 2, 13, 15)).floor()
    return torch.cat([lbp(images, regions="2x1"), fuzzy_lbp(images, regions="2x1")])


KERNEL = ItemKernel("lbp", "local_patterns", _example)
