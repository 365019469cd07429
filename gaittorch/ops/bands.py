"""Descriptors of each horizontal band of the body in each frame.

Masks are uint8, 0 or 1, of shape (F, H, W), with H a multiple of twice the bands. Each descriptor
has shape (F, bands, values).
"""

import torch
import torch.nn.functional as F
from torch import Tensor

from gaittorch.ops.bits import PackedMasks, pack_masks
from gaittorch.ops.filters import binomial_sums, gradients
from gaittorch.ops.frames import root
from gaittorch.ops.hog import orientation_histograms
from gaittorch.ops.lbp import NEIGHBOURS, UNIFORM
from gaittorch.ops.signals import row_reaches
from gaittorch.runtime.devices import constant

_REACH, _TALL_REACH = 2, 5  # How far the patterns reach, and how far the tall one does vertically.
# The point that gives each bit of a pattern: 0 in this frame or 1 in the next, then dy and dx.
_SMALL_RING = [(0, _REACH * dy, _REACH * dx) for dy, dx in NEIGHBOURS]
_TALL_RING = [(0, _TALL_REACH * dy, _REACH * dx) for dy, dx in NEIGHBOURS]
_CHANGE = [(t, dy, dx) for t in (0, 1) for dy, dx in ((0, -_REACH), (0, _REACH), (-_REACH, 0))]


def band_descriptors(
    masks: Tensor, later: Tensor, following: Tensor, rates: Tensor, bands: int
) -> Tensor:
    """The outlines, gradients, patterns and flow, side by side.

    Args:
        later: The mask of each one's next frame.
        following: The masks that the patterns' change is taken toward.
        rates: What the change toward ``later`` is multiplied by, shape (F,).
    """
    images, later_images = (binomial_sums(part).float() / 16 for part in (masks, later))
    gradient, change = gradients(images), (later_images - images) * rates[:, None, None]
    parts = (
        band_outlines(masks, bands),
        band_gradients(gradient, bands),
        band_patterns(masks, following, bands),
        band_flow(gradient, change, bands),
    )
    return torch.cat(parts, 2)


def band_outlines(masks: Tensor, bands: int) -> Tensor:
    """For each row: its reach to both sides, width and area, and each side's gradient and bend.

    Lengths are in band heights. A band holds its rows' four sizes, and then their four turns.
    """
    band_height = masks.shape[1] // bands
    reach = row_reaches(pack_masks(masks.view(torch.bool)))
    width, area = reach.sum(1, keepdim=True), masks.float().sum(2)[:, None]
    sizes = torch.cat([reach, width, area], 1) / band_height
    padded = F.pad(reach, (band_height, band_height), mode="replicate")
    above, below = padded[..., : -2 * band_height], padded[..., 2 * band_height :]
    turns = torch.cat([below - above, below + above - 2 * reach], 1).div_(band_height).tanh_()
    shape = len(masks), bands, 4 * band_height
    return torch.cat([sizes.mT.reshape(shape), turns.mT.reshape(shape)], 2)


def band_gradients(gradient: tuple[Tensor, Tensor], bands: int) -> Tensor:
    """Signed HOG of smoothed masks, in two cells of full width, so sideways shifts do not show."""
    count, height, width = gradient[0].shape
    cell = height // (2 * bands), width
    histograms = orientation_histograms(*gradient, cell=cell, bins=24, signed=True)
    return root(histograms).view(count, bands, 2 * 24)


def band_flow(gradient: tuple[Tensor, Tensor], change: Tensor, bands: int) -> Tensor:
    """The directions of the edges that advance and of those that retreat, on each side."""
    dx, dy = gradient
    cell = change.shape[1] // bands, change.shape[2] // 2
    advance, retreat = (
        orientation_histograms(dx * weight, dy * weight, cell=cell, bins=8, signed=True)
        for weight in (change.clamp(min=0), change.neg().clamp_(min=0))
    )
    return root(torch.cat([advance, retreat], 3)).flatten(2)


def band_patterns(masks: Tensor, following: Tensor, bands: int) -> Tensor:
    """Counts of binary patterns around the body's pixels: its corners, curves and their change.

    They are the uniform codes on a small ring and on a tall one, and all codes of the points to the
    left, right and above, now and in the ``following`` masks. Each count is under a square root.
    """
    count, height, width = masks.shape
    padded = F.pad(torch.stack([masks, following]), (_REACH, _REACH, _TALL_REACH, _TALL_REACH))
    body = masks.reshape(count, bands, height // bands * width).float()

    def count_codes(points: list[tuple[int, int, int]]) -> Tensor:
        codes = torch.zeros_like(masks)
        for bit, (frame, dy, dx) in enumerate(points):
            rows = padded[frame].narrow(1, _TALL_REACH + dy, height)
            codes += rows.narrow(2, _REACH + dx, width) << bit
        slots = codes.reshape(body.shape).long()
        return body.new_zeros(count, bands, 2 ** len(points)).scatter_add(2, slots, body)

    uniform = constant(UNIFORM, torch.int64, masks.device)
    rings = [count_codes(ring)[..., uniform] for ring in (_SMALL_RING, _TALL_RING)]
    return root(torch.cat([*rings, count_codes(_CHANGE)], 2))


def leg_spread(masks: PackedMasks) -> Tensor:
    """How far the lower legs are from the body's centre, shape (F,). It rises with every step."""
    _, height, width = masks.shape
    legs = PackedMasks(masks.bits[:, 23 * height // 32 :], width).unpack()
    column_areas = legs.view(torch.uint8).sum(1, dtype=torch.int16).float()
    offsets = torch.arange(width, device=masks.device) - width // 2
    return ((column_areas * offsets**2).sum(1) / column_areas.sum(1).clamp(min=1)).sqrt()
