"""The descriptors of each band of the body, pooled over each walk."""

from functools import cache
from itertools import product
from math import sumprod

import torch
import torch.nn.functional as F
from torch import Tensor

from gaittorch.ops.bands import band_descriptors
from gaittorch.ops.bits import PackedMasks, pack_masks
from gaittorch.ops.frames import root
from gaittorch.ops.hog import direction_bins
from gaittorch.ops.lbp import NEIGHBOURS, UNIFORM
from gaittorch.ops.segments import boundaries, segment_ids_of, segment_sum
from gaittorch.ops.signals import row_reaches
from gaittorch.runtime.devices import CPU, constant
from gaittorch.runtime.item_kernels import ItemKernel, Workspace
from gaittorch.runtime.kernels import example_values
from gaittorch.runtime.memory import tiles

BAND_ROWS, CHANNELS = 4, 292
MAX_WIDTH = 56
_NOT_UNIFORM = 256  # The kernel counts such codes this far on, past the descriptors' end.


def pool_bands(
    masks: PackedMasks, following: PackedMasks, rates: Tensor, references: Tensor, lengths: Tensor
) -> Tensor:
    """Each descriptor's mean, its deviation, and its covariance with two standardised references.

    Against the legs' spread and its rate of change, the covariances say when in the step a
    descriptor rises, with no need to find the cycles.

    Args:
        masks: The frames of all walks, shape (F, H, W), with W even and up to ``MAX_WIDTH``.
        following, rates: As for ``band_descriptors``.
        references: Shape (F, 2).
        lengths: Frames in each walk, shape (N,).

    Returns:
        Shape (N, H / BAND_ROWS, 4, CHANNELS).
    """
    (total, height, width), device = masks.shape, masks.device
    bands, references = height // BAND_ROWS, _standardise(references, lengths)
    if KERNEL.accepts(masks.bits, rates, references):
        pooled = rates.new_empty(len(lengths), bands, 4, CHANNELS)
        frames = _words(masks), _words(following), row_reaches(masks), rates.contiguous()
        tables = (table.to(device, non_blocking=True) for table in _tables(width))
        spaces = Workspace(torch.float32, 2 * _NOT_UNIFORM), Workspace(torch.float64, 4 * CHANNELS)
        inputs = *frames, references.contiguous(), boundaries(lengths), width, *tables
        KERNEL.launch(len(lengths) * bands, *inputs, *spaces, pooled.flatten(2))
        return pooled

    # In float64, a variance can be taken from a sum of squares.
    sums = rates.new_zeros(len(lengths), bands, 4, CHANNELS, dtype=torch.float64)
    frame_numbers, edges = torch.arange(total, device=device), boundaries(lengths)
    for tile in tiles(total, 128 * height * width, device):
        later = (frame_numbers[tile] + 1).clamp(max=total - 1)
        now, then, target = (
            part.unpack().byte() for part in (masks[tile], masks[later], following[tile])
        )
        values = band_descriptors(now, then, target, rates[tile], bands).double()
        first, second = references[tile].T[..., None, None]
        terms = torch.stack([values, values * values, values * first, values * second], 2)
        sums += segment_sum(terms, edges.clamp(tile.start, tile.stop).diff())
    mean, mean_square, *covariances = (sums / lengths.clamp(min=1)[:, None, None, None]).unbind(2)
    deviation = root((mean_square - mean * mean).clamp(min=0))
    return torch.stack([mean, deviation, *covariances], 2).to(rates.dtype)


def _standardise(values: Tensor, lengths: Tensor) -> Tensor:
    """To a mean of 0 within each walk, and to a deviation of about 1 unless they stand still."""
    segment_ids, counts = segment_ids_of(lengths, len(values)), lengths.clamp(min=1)[:, None]
    precise = values.double()
    centred = precise - (segment_sum(precise, lengths) / counts)[segment_ids]
    deviation = root(segment_sum(centred * centred, lengths) / counts)
    return (centred / (deviation[segment_ids] + 1e-3)).to(values.dtype)


def _words(masks: PackedMasks) -> Tensor:
    """Each row as one int64, shape (F, H)."""
    words = F.pad(masks.bits, (0, 8 - masks.bits.shape[2])).contiguous().view(torch.int64)
    return words[..., 0] & (2**masks.width - 1)


@cache
def _tables(width: int) -> tuple[Tensor, ...]:
    """The kernel's lookup tables, in the order of its parameters."""

    def code(points: int, places: list[int]) -> int:
        return sum((points >> place & 1) << bit for bit, place in enumerate(places))

    # The kernel interleaves three points of each row, from bits 0, 1 and 6 on.
    ring_places = [(0, 1, 6)[dy + 1] + 2 * (dx + 1) for dy, dx in NEIGHBOURS]
    ranks = {uniform: rank for rank, uniform in enumerate(UNIFORM)}
    ring_ranks = [ranks.get(code(points, ring_places), _NOT_UNIFORM) for points in range(2048)]
    change_codes = [code(points, [0, 4, 2, 1, 5, 3]) for points in range(64)]
    windows = [
        _window_entry(pixels, row, has_dx=has_dx, has_dy=has_dy)
        for has_dy, has_dx, row, pixels in product(
            (True, False), (True, False), range(5), range(32)
        )
    ]
    offsets = constant(range(-2 * MAX_WIDTH, 2 * MAX_WIDTH + 1), torch.float32, CPU)
    steps = constant(range(-16, 17), torch.float32, CPU) / 16
    dy, dx = torch.cartesian_prod(steps, steps).T
    lengths = torch.hypot(dx, dy) / (2 * width)  # Every cell holds two rows' worth of pixels.
    bins = direction_bins(dx, dy, bins=24, signed=True)
    indices = (constant(table, torch.int64, CPU) for table in (ring_ranks, change_codes, windows))
    return (offsets / BAND_ROWS).tanh(), *indices, lengths, bins


def _window_entry(pixels: int, row: int, *, has_dx: bool, has_dy: bool) -> int:
    """What five ``pixels`` in one ``row`` of a 5x5 window add to its level and its gradient."""
    smooth, slope = (0, 1, 2, 1, 0), (-1, -2, 0, 2, 1)
    is_set = [pixels >> x & 1 for x in range(5)]
    level, rise = sumprod(is_set, smooth), sumprod(is_set, slope)
    dx = smooth[row] * rise if has_dx else 0
    dy = slope[row] * level if has_dy else 0
    # Gradients are numbered from (-16, -16) on, and the middle row carries that offset.
    number = 33 * dy + dx + (33 * 16 + 16 if row == 2 else 0)
    return int(256 * number + smooth[row] * level)


def _example(device: torch.device) -> Tensor:
    masks, following = (pack_masks(part < 0.7) for part in example_values(device, 2, 5, 12, 10))
    values, lengths = example_values(device, 5, 3), constant([3, 2], torch.int64, device)
    return pool_bands(masks, following, values[:, 2], values[:, :2], lengths)


KERNEL = ItemKernel("bands", "pool_bands", _example, atol=1e-5)
