"""Histograms of crisp and fuzzy local binary patterns."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from gaittorch.ops.frames import check_images, levels
from gaittorch.ops.regions import Region, body_regions, region_pixels
from gaittorch.runtime.devices import constant
from gaittorch.runtime.errors import InputError
from gaittorch.runtime.host import small_products
from gaittorch.runtime.kernels import Kernel, example_values
from gaittorch.runtime.threads import tiled

Regions = int | str | Sequence[Region] | None

# Row and column in the 3x3 neighbourhood of bits 0 to 7, and those bits in reading order.
NEIGHBOURS = ((0, 0), (0, 1), (0, 2), (1, 2), (2, 2), (2, 1), (2, 0), (1, 0))
_BITS = sorted(range(8), key=NEIGHBOURS.__getitem__)
_CODES = range(256)
# The codes that are a single arc of ones: edges, corners and flat ground.
UNIFORM = [code for code in _CODES if (code ^ (code >> 1 | (code & 1) << 7)).bit_count() <= 2]
# Where each code is found when its bits are taken in reading order.
_CELL = [sum((code >> bit & 1) << place for place, bit in enumerate(_BITS)) for code in _CODES]


def lbp(images: Tensor, *, regions: Regions = None, uniform: bool = False) -> Tensor:
    """Histograms of crisp local binary patterns. A neighbour equal to the centre gives a 1.

    Arguments and result are those of :func:`fuzzy_lbp`.

    >>> int(lbp(torch.zeros(1, 3, 3)).argmax())
    255
    """
    return _histograms(images, regions, 0.0, uniform)


def fuzzy_lbp(
    images: Tensor, *, threshold: float = 5.0, regions: Regions = None, uniform: bool = False
) -> Tensor:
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
        uniform: Return only the bins of the 58 uniform codes (Ojala et al., 2002), in order.

    Returns:
        Each code's share of the pixels: shape (N, 256), or (N, R, 256) if regions are given.

    >>> fuzzy_lbp(torch.zeros(2, 64, 44), regions="16x2").shape
    torch.Size([2, 32, 256])
    """
    if not 0 < threshold < math.inf:
        raise InputError(f"threshold must be above 0, not {threshold}. For crisp codes, use lbp.")
    return _histograms(images, regions, threshold, uniform)


def _histograms(images: Tensor, regions: Regions, threshold: float, uniform: bool) -> Tensor:
    check_images(images, "images")
    images = levels(images)
    count, height, width = images.shape
    if min(height, width) < 3:
        raise InputError(f"images must be at least 3x3 pixels, not {height}x{width}.")
    if regions is None:
        return _histograms(images, 1, threshold, uniform)[:, 0]
    if isinstance(regions, int | str):
        regions = body_regions(regions, height - 2)
    boxes = region_pixels(tuple(regions), height - 2, width - 2)
    codes = UNIFORM if uniform else _CODES
    if KERNEL.accepts(images):
        table = constant(boxes, torch.int32, images.device)
        result = images.new_empty(count, len(boxes), len(_CODES))
        arguments = images.contiguous(), table, result, height, width, len(boxes), threshold
        KERNEL.launch(count * len(boxes), 64, *arguments)
        return result[..., constant(codes, torch.int64, images.device)] if uniform else result

    stacks = _stacks(boxes)
    order = sorted(range(len(boxes)), key=[n for numbers in stacks for n in numbers].__getitem__)
    cells = constant([_CELL[code] for code in codes], torch.int64, images.device)
    places = constant(order, torch.int64, images.device)

    def shares(tile: slice) -> Tensor:
        parts = []
        for numbers in stacks:
            top, left, rows, columns = boxes[numbers[0]]
            bands = len(numbers)
            strips = images[tile, top : top + bands * rows + 2, left : left + columns + 2]
            sums = _fuzzy_sums(strips, bands, threshold) if threshold else _counts(strips, bands)
            parts.append(
                sums.index_select(1, cells).div_(rows * columns).view(-1, bands, len(codes))
            )
        return torch.cat(parts, 1).index_select(1, places) if len(parts) > 1 else parts[0]

    largest = max(len(numbers) * math.prod(boxes[numbers[0]][2:]) for numbers in stacks)
    values = (64 if threshold else 6) * largest + 2 * len(boxes) * len(_CODES)
    if not count:
        return images.new_empty(0, len(boxes), len(codes))
    return tiled(shares, count, values * images.element_size(), images.device)


def _stacks(boxes: list[tuple[int, int, int, int]]) -> list[list[int]]:
    """Group the boxes into stacks of equal ones, each directly below the last."""
    stacks: list[list[int]] = []
    open_ends: dict[tuple[int, int, int, int], list[int]] = {}
    for number, box in enumerate(boxes):
        if not (stack := open_ends.pop(box, [])):
            stacks.append(stack)
        stack.append(number)
        open_ends[(box[0] + box[2], *box[1:])] = stack
    return stacks


def _counts(strips: Tensor, bands: int) -> Tensor:
    """How often each crisp code occurs in equal bands of each strip, shape (N * bands, 256)."""
    strips = strips.detach()
    centre = strips[:, 1:-1, 1:-1].contiguous()
    (_, rows, columns), codes, bit = (
        centre.shape,
        torch.zeros_like(centre),
        torch.empty_like(centre),
    )
    for place, (y, x) in enumerate(sorted(NEIGHBOURS)):
        # A comparison that writes floats is several times faster than one that writes bools.
        torch.ge(strips[:, y : y + rows, x : x + columns], centre, out=bit)
        codes.add_(bit, alpha=1 << place)
    index = codes.int().long().view(len(strips) * bands, -1)
    counts = strips.new_zeros(len(index), len(_CODES))
    return counts.scatter_add_(1, index, bit.fill_(1).view(index.shape))


def _fuzzy_sums(strips: Tensor, bands: int, threshold: float) -> Tensor:
    """The total weight of each code in equal bands of each strip, shape (N * bands, 256).

    A pixel's 256 weights are the outer product of the weights of its two half-codes, so a band's
    totals are one (16, pixels) by (pixels, 16) matrix product.
    """
    count, rows, columns = strips.shape[0], strips.shape[1] - 2, strips.shape[2] - 2
    strips = strips / (2 * threshold)
    weights = strips.new_empty(3, 3, 2, count, rows, columns)
    one = weights[:, :, 1].copy_(strips.unfold(1, rows, 1).unfold(2, columns, 1).movedim(0, 2))
    one.sub_(strips[:, 1:-1, 1:-1] - 0.5).clamp_(0, 1)
    weights[:, :, 0].fill_(1).sub_(one)
    # The four neighbours before the centre and the four after it each make a half-code.
    weights = weights.view(9, 2, -1).unfold(0, 4, 5).permute(0, 3, 1, 2)
    for _ in range(2):  # Single bits join into pairs, and pairs into half-codes.
        weights = (weights[:, 1::2, :, None] * weights[:, ::2, None, :]).flatten(2, 3)
    low, high = weights.view(2, 16, count * bands, -1).transpose(1, 2)
    return small_products(high, low.mT).flatten(1)


def _example(device: torch.device) -> Tensor:
    images = (12 * example_values(device, 2, 13, 15)).floor()
    return torch.cat([lbp(images, regions="2x1"), fuzzy_lbp(images, regions="2x1")])


KERNEL = Kernel("fuzzy_lbp", _example)
