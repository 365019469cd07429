"""Histograms of crisp and fuzzy local binary patterns."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from gaittorch.ops.frames import Frames, check_images, levels
from gaittorch.ops.regions import Box, Region, body_regions, region_pixels
from gaittorch.runtime.devices import constant
from gaittorch.runtime.errors import InputError
from gaittorch.runtime.host import small_products
from gaittorch.runtime.kernels import Kernel, example_values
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
        table = constant(boxes, torch.int32, images.device)
        result = images.new_empty(count, len(boxes), len(_CODES))
        arguments = images.contiguous(), table, result, height, width, len(boxes), threshold
        KERNEL.launch(count * len(boxes), 64, *arguments)
        return result[..., codes] if uniform else result

    stacks = _stack_boxes(boxes)
    stacked_order = [number for stack in stacks for number in stack]
    given_order = constant(stacked_order, torch.int64, images.device).argsort()

    def describe(tile: slice) -> Tensor:
        parts = []
        for stack in stacks:
            top, left, rows, columns = boxes[stack[0]]
            bands = len(stack)
            strips = images[tile, top : top + bands * rows + 2, left : left + columns + 2]
            sums = _fuzzy_sums(strips, bands, threshold) if threshold else _counts(strips, bands)
            sums = sums.index_select(1, codes) if uniform else sums
            parts.append(sums.div_(rows * columns).view(-1, bands, len(codes)))
        return torch.cat(parts, 1).index_select(1, given_order) if len(parts) > 1 else parts[0]

    if not count:
        return images.new_empty(0, len(boxes), len(codes))
    stack_pixels = max(len(stack) * math.prod(boxes[stack[0]][2:]) for stack in stacks)
    values = (64 if threshold else 6) * stack_pixels + 2 * len(boxes) * len(_CODES)
    return tiled(describe, count, values * images.element_size(), images.device)


def _stack_boxes(boxes: list[Box]) -> list[list[int]]:
    """Group the boxes' numbers into stacks of equal boxes, each directly below the last.

    A stack is described in one go, which is far quicker than box by box.
    """
    stacks: list[list[int]] = []
    waiting_for: dict[Box, list[int]] = {}
    for number, (top, left, rows, columns) in enumerate(boxes):
        if not (stack := waiting_for.pop(boxes[number], [])):
            stacks.append(stack)
        stack.append(number)
        waiting_for[top + rows, left, rows, columns] = stack
    return stacks


def _neighbours(strips: Tensor) -> list[Tensor]:
    """For each bit, the view that holds that neighbour of every inner pixel."""
    _, height, width = strips.shape
    return [strips[:, 1 + dy : height - 1 + dy, 1 + dx : width - 1 + dx] for dy, dx in NEIGHBOURS]


def _counts(strips: Tensor, bands: int) -> Tensor:
    """How often each crisp code occurs in equal bands of each strip, shape (N * bands, 256)."""
    centre = strips.detach()[:, 1:-1, 1:-1].contiguous()
    codes, scratch = torch.zeros_like(centre), torch.empty_like(centre)
    for bit, neighbour in enumerate(_neighbours(strips.detach())):
        # A comparison that writes floats is several times faster than one that writes bools.
        codes.add_(torch.ge(neighbour, centre, out=scratch), alpha=2**bit)
    codes = codes.int().long().view(len(strips) * bands, -1)
    ones = scratch.fill_(1).view(codes.shape)
    return centre.new_zeros(len(codes), len(_CODES)).scatter_add_(1, codes, ones)


def _fuzzy_sums(strips: Tensor, bands: int, threshold: float) -> Tensor:
    """The total weight of each code in equal bands of each strip, shape (N * bands, 256).

    A pixel's 256 weights are the outer product of the weights of its two half-codes, so a band's
    totals are one (16, pixels) by (pixels, 16) matrix product.
    """
    strips = strips / (2 * threshold)
    ones = torch.stack(_neighbours(strips)).sub_(strips[:, 1:-1, 1:-1] - 0.5).clamp_(0, 1)
    weights = torch.stack([1 - ones, ones], 1).flatten(2)  # Of each bit being 0 and being 1.
    for _ in range(2):  # Single bits join into pairs, and pairs into half-codes.
        weights = (weights[1::2, :, None] * weights[::2, None, :]).flatten(1, 2)
    low, high = weights.view(2, 16, len(strips) * bands, -1).transpose(1, 2)
    return small_products(high, low.mT).flatten(1)


def _example(device: torch.device) -> Tensor:
    images = (12 * example_values(device, 2, 13, 15)).floor()
    return torch.cat([lbp(images, regions="2x1"), fuzzy_lbp(images, regions="2x1")])


KERNEL = Kernel("fuzzy_lbp", _example)
