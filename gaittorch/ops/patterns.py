"""Histograms of crisp and fuzzy local binary patterns."""

import math
from collections import defaultdict
from collections.abc import Sequence

import torch
from torch import Tensor

from gaittorch.ops.frames import check_images, levels
from gaittorch.ops.regions import Region, body_regions, region_pixels
from gaittorch.runtime.devices import full_precision
from gaittorch.runtime.errors import InputError
from gaittorch.runtime.kernels import Kernel
from gaittorch.runtime.memory import tiles

Regions = int | str | Sequence[Region] | None

# Row and column in the 3x3 neighbourhood of bits 0 to 7: clockwise from the top left.
_NEIGHBOURS = ((0, 0), (0, 1), (0, 2), (1, 2), (2, 2), (2, 1), (2, 0), (1, 0))
_BINS = 256
_UNIFORM = [
    code for code in range(_BINS) if (code ^ (code >> 1 | (code & 1) << 7)).bit_count() <= 2
]
_UNIFORM_BINS = [
    _UNIFORM.index(code) if code in _UNIFORM else len(_UNIFORM) for code in range(_BINS)
]


def lbp(images: Tensor, *, regions: Regions = None) -> Tensor:
    """Histograms of crisp local binary patterns. A neighbour equal to the centre gives a 1.

    Arguments and result are those of :func:`fuzzy_lbp`.

    >>> int(lbp(torch.zeros(1, 3, 3)).argmax())
    255
    """
    return _histograms(images, regions, 0.0)


def fuzzy_lbp(images: Tensor, *, threshold: float = 5.0, regions: Regions = None) -> Tensor:
    """Histograms of fuzzy local binary patterns (Iakovidis, Keramidas and Maroulis, 2008).

    A neighbour that is ``d`` brighter than the centre gives a 1 with membership
    ``clamp((threshold + d) / (2 * threshold), 0, 1)``. Each pixel adds to every code the product
    of its eight memberships. Bits run clockwise from the top left. The outermost pixels serve
    only as neighbours: pad the images to count them too.

    Args:
        images: Values from 0 to 255, shape (N, H, W).
        threshold: The difference in grey levels from which a bit is certain.
        regions: What :func:`body_regions` takes, or regions of your own. They divide the
            (H - 2, W - 2) pixels that are counted.

    Returns:
        Histograms that each sum to 1: shape (N, 256), or (N, R, 256) if regions are given.

    >>> fuzzy_lbp(torch.zeros(2, 64, 44), regions="16x2").shape
    torch.Size([2, 32, 256])
    """
    if not 0 < threshold < math.inf:
        raise InputError(f"threshold must be above 0, not {threshold}. For crisp codes, use lbp.")
    return _histograms(images, regions, threshold)


@full_precision()
def uniform_patterns(histograms: Tensor) -> Tensor:
    """Keep the 58 codes that are a single arc of ones, in rising order, and pool the others last.

    These are the uniform patterns of Ojala, Pietikainen and Maenpaa (2002): edges, corners and
    flat ground. The last axis goes from 256 bins to 59.
    """
    pooling = torch.tensor(_UNIFORM_BINS)[:, None] == torch.arange(len(_UNIFORM) + 1)
    return histograms @ pooling.to(histograms)


def _histograms(images: Tensor, regions: Regions, threshold: float) -> Tensor:
    check_images(images, "images")
    images = levels(images)
    count, height, width = images.shape
    if min(height, width) < 3:
        raise InputError(f"images must be at least 3x3 pixels, not {height}x{width}.")
    if regions is None:
        return _histograms(images, 1, threshold)[:, 0]
    shares = body_regions(regions) if isinstance(regions, int | str) else tuple(regions)
    boxes = region_pixels(shares, height - 2, width - 2)
    result = images.new_empty(count, len(boxes), _BINS)
    if images.dtype == torch.float32 and KERNEL.accepts(images):
        table = torch.tensor(boxes, dtype=torch.int32, device=images.device)
        arguments = images.contiguous(), table, result, height, width, len(boxes), threshold
        KERNEL.launch(count * len(boxes), 64, *arguments)
        return result

    by_shape = defaultdict(list)
    for number, (top, left, rows, columns) in enumerate(boxes):
        by_shape[rows, columns].append((number, top, left))
    for (rows, columns), members in by_shape.items():
        numbers, tops, lefts = torch.tensor(members, device=images.device).T
        views = images.unfold(1, rows + 2, 1).unfold(2, columns + 2, 1)
        pixel_bytes = 72 * images.element_size()
        for tile in tiles(count, len(members) * rows * columns * pixel_bytes, images.device):
            patches = views[tile, tops, lefts].flatten(0, 1)
            result[tile, numbers] = _patch_histograms(patches, threshold).view(
                -1, len(members), _BINS
            )
    return result


@full_precision()
def _patch_histograms(patches: Tensor, threshold: float) -> Tensor:
    """A pixel's 256 weights are the outer product of the weights of its two half-codes.

    So a histogram is one (16, pixels) by (pixels, 16) matrix product.
    """
    count, rows, columns = patches.shape[0], patches.shape[1] - 2, patches.shape[2] - 2
    around = torch.stack([patches[:, y : y + rows, x : x + columns] for y, x in _NEIGHBOURS])
    step = around.flatten(1).sub_(patches[:, 1:-1, 1:-1].flatten())
    one = step.div_(2 * threshold).add_(0.5).clamp(0, 1) if threshold else (step >= 0).to(step)
    weights = torch.stack([1 - one, one], 1)
    for _ in range(2):  # Single bits join into pairs, and pairs into half-codes.
        weights = (weights[1::2, :, None] * weights[::2, None, :]).flatten(1, 2)
    low, high = weights.unflatten(2, (count, rows * columns)).transpose(1, 2)
    return (high @ low.mT).flatten(1) / (rows * columns)


def _example(device: torch.device) -> Tensor:
    images = torch.randint(12, (2, 13, 15), generator=torch.Generator().manual_seed(0)).to(device)
    return torch.cat([lbp(images, regions="2x1"), fuzzy_lbp(images, regions="2x1")])


KERNEL = Kernel("fuzzy_lbp", _example)
