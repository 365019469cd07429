"""Histograms of crisp and fuzzy local binary patterns."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from gaittorch.ops.frames import check_images, levels
from gaittorch.ops.regions import Region, body_regions, region_pixels
from gaittorch.runtime.devices import full_precision
from gaittorch.runtime.errors import InputError
from gaittorch.runtime.kernels import Kernel, example_values
from gaittorch.runtime.memory import tiles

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
        table = _table(boxes, torch.int32, images.device)
        result = images.new_empty(count, len(boxes), len(_CODES))
        arguments = images.contiguous(), table, result, height, width, len(boxes), threshold
        KERNEL.launch(count * len(boxes), 64, *arguments)
        return result[..., _table(codes, torch.int64, images.device)] if uniform else result

    result = images.new_empty(count, len(boxes), len(codes))
    cells = _table([_CELL[code] for code in codes], torch.int64, images.device)
    for numbers in _stacks(boxes):
        top, left, rows, columns = boxes[numbers[0]]
        strip = images[:, top : top + len(numbers) * rows + 2, left : left + columns + 2]
        image_bytes = len(numbers) * (64 * rows * columns + len(_CODES)) * images.element_size()
        places = _table(numbers, torch.int64, images.device)
        for tile in tiles(count, image_bytes, images.device):
            sums = _band_sums(strip[tile], len(numbers), threshold).index_select(1, cells)
            shares = sums.div_(rows * columns).view(-1, len(numbers), len(codes))
            result[tile].index_copy_(1, places, shares)
    return result


def _table(values: Sequence[object], dtype: torch.dtype, device: torch.device) -> Tensor:
    """A tensor made on a GPU itself would wait for all the work that is queued there."""
    return torch.tensor(values, dtype=dtype, device="cpu").to(device, non_blocking=True)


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


@full_precision()
def _band_sums(strips: Tensor, bands: int, threshold: float) -> Tensor:
    """The total weight of each code in equal bands of each strip, shape (N * bands, 256).

    A pixel's 256 weights are the outer product of the weights of its two half-codes, so a band's
    totals are one (16, pixels) by (pixels, 16) matrix product.
    """
    count, rows, columns = strips.shape[0], strips.shape[1] - 2, strips.shape[2] - 2
    strips = strips / (2 * threshold) if threshold else strips
    weights = strips.new_empty(3, 3, 2, count, rows, columns)
    one = weights[:, :, 1].copy_(strips.unfold(1, rows, 1).unfold(2, columns, 1).movedim(0, 2))
    centre = strips[:, 1:-1, 1:-1]
    if threshold:
        one.sub_(centre - 0.5).clamp_(0, 1)
    else:
        one.sub_(centre).sign_().add_(1).clamp_(0, 1)
    weights[:, :, 0].fill_(1).sub_(one)
    # The four neighbours before the centre and the four after it each make a half-code.
    weights = weights.view(9, 2, -1).unfold(0, 4, 5).permute(0, 3, 1, 2)
    for _ in range(2):  # Single bits join into pairs, and pairs into half-codes.
        weights = (weights[:, 1::2, :, None] * weights[:, ::2, None, :]).flatten(2, 3)
    low, high = weights.view(2, 16, count * bands, -1).transpose(1, 2)
    return (high @ low.mT).flatten(1)


def _example(device: torch.device) -> Tensor:
    images = (12 * example_values(device, 2, 13, 15)).floor()
    return torch.cat([lbp(images, regions="2x1"), fuzzy_lbp(images, regions="2x1")])


KERNEL = Kernel("fuzzy_lbp", _example)
