"""The rhythms of the lower legs, from which the gait period is read."""

import math

import torch
from torch import Tensor

from gaittorch.ops.bits import PackedMasks, pack_masks
from gaittorch.ops.frames import Frames, levels
from gaittorch.ops.segments import segment_ids_of, segment_sum, starts, windows
from gaittorch.runtime.devices import constant, full_precision
from gaittorch.runtime.item_kernels import ItemKernel, Workspace
from gaittorch.runtime.kernels import example_values
from gaittorch.runtime.threads import tiled

_WINDOW, _WINDOW_FPS = 128, 25
_ROWS, _COLUMNS = 6, 11


@full_precision()
def leg_cells(frames: Frames) -> Tensor:
    """The foreground in a grid of cells on the lower legs, shape (F, rows, columns)."""
    total, height, width = frames.shape
    device = frames.device
    rows = (torch.linspace(0.66, 0.97, _ROWS, dtype=torch.float32, device=device) * height).long()
    cell = torch.arange(width, device=device) * _COLUMNS // width  # Of each column of pixels.
    if isinstance(frames, PackedMasks) and CELLS_KERNEL.accepts(frames.bits):
        cells = frames.bits.new_empty(total, _ROWS, _COLUMNS, dtype=torch.float32)
        edges = torch.searchsorted(cell, torch.arange(_COLUMNS + 1, device=device))
        CELLS_KERNEL.launch(total, frames.bits.contiguous(), rows, edges, cells)
        return cells

    pool = (cell[:, None] == torch.arange(_COLUMNS, device=device)).float()
    return tiled(
        lambda tile: levels(frames[tile, rows]).float() @ pool, total, 8 * _ROWS * width, device
    )


def spread_of(cells: Tensor) -> Tensor:
    """The standard deviation of the shins and feet across the image, as a share of its width."""
    mass = cells[:, _ROWS // 2 :].sum(1)
    mass = mass / mass.sum(1, keepdim=True).clamp(min=1e-12)
    x = torch.arange(_COLUMNS, dtype=cells.dtype, device=cells.device) / _COLUMNS
    centre = (mass * x).sum(1, keepdim=True)
    return (mass * (x - centre) ** 2).sum(1).sqrt()


def leg_power(
    cells: Tensor, lengths: Tensor, times: Tensor, intervals: Tensor, hertz: Tensor
) -> Tensor:
    """The spectra of the cells' even (left-right symmetric) and odd parts, shape (N, 2, hertz)."""
    rows, inside, counts = _timed_windows(lengths, intervals, len(cells))
    middle = _COLUMNS // 2
    left, right = cells[..., :middle], cells[..., middle + 1 :].flip(2)
    # The middle column is its own mirror image, and is scaled so that it too counts twice.
    parts = left - right, left + right, math.sqrt(2) * cells[..., middle]
    signals, odd_count = torch.cat([part.flatten(1) for part in parts], 1), _ROWS * middle
    phase = 2 * math.pi * hertz * times[:, None]
    padding = phase.new_zeros(len(phase), -2 * len(hertz) % 16)  # To whole vectors.
    waves = torch.cat([phase.cos(), phase.sin(), padding], 1)

    def power_of(tile: slice) -> Tensor:
        power = window_power(signals, waves, rows[tile], inside[tile], len(hertz))
        return torch.stack([power[:, odd_count:].sum(1), power[:, :odd_count].sum(1)], 1)

    window_bytes = 4 * signals.shape[1] * len(hertz)
    if not POWER_KERNEL.accepts(signals, waves):
        window_bytes += 12 * _WINDOW * (waves.shape[1] + signals.shape[1])
    return segment_sum(tiled(power_of, len(rows), window_bytes, cells.device), counts)


@full_precision()
def window_power(
    signals: Tensor, waves: Tensor, rows: Tensor, inside: Tensor, count: int
) -> Tensor:
    """The power of each signal about its mean in each window, shape (windows, signals, count).

    Args:
        signals: Shape (F, signals).
        waves: The cosines of ``count`` frequencies at each frame, then their sines, then padding.
        rows, inside: The frames of each window, as from :func:`windows`.
    """
    if POWER_KERNEL.accepts(signals, waves):
        power = signals.new_empty(len(rows), signals.shape[1], count)
        inputs = signals.contiguous(), waves.contiguous(), rows.contiguous(), inside.sum(1)
        totals = Workspace(waves.dtype, waves.shape[1])
        POWER_KERNEL.launch(power.shape[:2].numel(), *inputs, totals, power)
        return power

    # From its first value, so that a still cell is exactly 0 however its mean would round.
    weight = inside[..., None]
    changes = (signals[rows] - signals[rows[:, :1]]) * weight
    mean = changes.sum(1, keepdim=True) / weight.sum(1, keepdim=True).clamp(min=1)
    squares = ((changes - mean * weight).mT @ waves[rows]).square()
    return squares[..., :count] + squares[..., count : 2 * count]


def _timed_windows(lengths: Tensor, intervals: Tensor, total: int) -> tuple[Tensor, Tensor, Tensor]:
    """As :func:`windows`, but frames are skipped or doubled so that a window lasts about 5 s.

    A shorter one would blur slow strides, and a longer one has peaks that fall between candidates.
    """
    hop = 2 ** (-torch.log2(intervals * _WINDOW_FPS)).round().nan_to_num(0).clamp(-1, 8)
    taken = (lengths / hop).ceil().long()
    places, inside, counts = windows(taken, _WINDOW, 2 * total)
    segment_ids = segment_ids_of(counts, len(places))[:, None]
    offsets = ((places - starts(taken)[segment_ids]) * hop[segment_ids]).floor().long()
    return (starts(lengths)[segment_ids] + offsets).clamp(min=0), inside, counts


def _cells_example(device: torch.device) -> Tensor:
    return leg_cells(pack_masks(example_values(device, 2, 20, 27) < 0.5))


def _power_example(device: torch.device) -> Tensor:
    values = example_values(device, 9, 7)
    rows, inside, _ = windows(constant([6, 3], torch.int64, device), 4, 9)
    return window_power(values[:, :3].round(), values, rows, inside, 3)


CELLS_KERNEL = ItemKernel("masks", "count_cells", _cells_example)
POWER_KERNEL = ItemKernel("spectra", "window_power", _power_example)
