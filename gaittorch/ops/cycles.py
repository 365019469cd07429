"""The gait period and whole cycles, from any view."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

from gaittorch.ops.frames import Frames, check_images, levels
from gaittorch.ops.segments import check_lengths, elapsed, owners, segment_sum, windows
from gaittorch.runtime.devices import is_asynchronous
from gaittorch.runtime.host import small_products
from gaittorch.runtime.threads import tiled

LONGEST_STRIDE_S = 2.4
_OCTAVES = 2  # The shortest stride is a quarter of the longest.
_PER_OCTAVE = 20
_USUAL_STRIDE_S, _USUAL_SPREAD = 1.1, 0.5
_STRIDE_WEIGHT = 0.8
_WINDOW = 128
_ROWS, _COLUMNS = 6, 11


def gait_period(frames: Frames, lengths: Tensor, times: Tensor) -> Tensor:
    """Measure the time of one stride (two steps) in each sequence.

    From the side, the legs' outline repeats with every step; from the front, it shifts between
    left and right with every stride. Each candidate is scored by the strength of both. A mild
    preference for usual strides settles the factor of two that can remain. The spectrum is taken
    at the frames' own times, so gaps and uneven rates do no harm.

    Args:
        frames: Aligned silhouettes of all sequences, end to end, shape (sum(lengths), H, W).
        lengths: Frames in each sequence, shape (N,).
        times: Seconds at each frame, rising within a sequence, shape (sum(lengths),).

    Returns:
        Seconds, from 0.6 to 2.4, shape (N,). NaN where the legs do not move, or where the
        sequence is shorter than its stride.
    """
    check_images(frames, "frames")
    lengths = check_lengths(lengths, frames.shape[0], frames.device)
    times = elapsed(times, lengths, frames.shape[0])
    steps = torch.arange((_OCTAVES + 1) * _PER_OCTAVE + 1, device=frames.device)
    hertz = 2 ** (steps / _PER_OCTAVE) / LONGEST_STRIDE_S
    amplitude = _leg_power(frames, lengths, times, hertz).sqrt()
    evidence = _STRIDE_WEIGHT * amplitude[:, :-_PER_OCTAVE] + amplitude[:, _PER_OCTAVE:]
    unusual = torch.log(hertz[:-_PER_OCTAVE] * _USUAL_STRIDE_S) / _USUAL_SPREAD
    best = (evidence * torch.exp(-(unusual**2) / 2)).argmax(1, keepdim=True)

    # The peak is refined without the preference, which would pull it toward the usual stride.
    best = best.clamp(1, evidence.shape[1] - 2)
    before, peak, after = (evidence.gather(1, best + shift)[:, 0] for shift in (-1, 0, 1))
    offset = (after - before) / (2 * (2 * peak - before - after)).clamp(min=1e-12)
    period = LONGEST_STRIDE_S / 2 ** ((best[:, 0] + offset.clamp(-1, 1)) / _PER_OCTAVE)
    return period.where((peak > 0) & (period <= _durations(times, lengths)), math.nan)


def gait_cycles(period: Tensor, lengths: Tensor, times: Tensor) -> Tensor:
    """Number the whole gait cycles of each sequence.

    As many as fit are taken from the middle, since a walk's ends are its poorest frames.

    Args:
        period: Seconds of a stride, from :func:`gait_period`, shape (N,).
        lengths: Frames in each sequence, shape (N,).
        times: Seconds at each frame, shape (sum(lengths),).

    Returns:
        Each frame's cycle within its sequence, from 0, or -1 outside whole cycles.

    >>> gait_cycles(torch.tensor([0.3]), torch.tensor([8]), torch.arange(8) / 10)
    tensor([-1,  0,  0,  0,  1,  1,  1, -1])
    """
    total = times.shape[0]
    lengths = check_lengths(lengths, total, times.device)
    times, owner = elapsed(times, lengths, total), owners(lengths, total)
    count = (_durations(times, lengths) / period + 1e-3).floor()
    margin = (_last(times, lengths) - count * period) / 2
    cycle = ((times - margin[owner]) / period[owner]).floor()
    return cycle.where((cycle >= 0) & (cycle < count[owner]), -1).long()


def key_frames(activity: Tensor, cycles: Tensor, lengths: Tensor, *, count: int) -> Tensor:
    """Keep the ``count`` frames of each gait cycle that have the most motion.

    Args:
        activity: How much each frame moves, shape (sum(lengths),). Ties go to the earlier frame.
        cycles: From :func:`gait_cycles`.

    Returns:
        Whether each frame is kept, as bool.

    >>> key_frames(torch.tensor([9, 1, 3, 2]), torch.tensor([-1, 0, 0, 0]), [4], count=2)
    tensor([False, False,  True,  True])
    """
    total = len(cycles)
    owner = owners(check_lengths(lengths, total, cycles.device), total)
    busiest = activity.argsort(descending=True, stable=True)
    groups, order = (owner * (total + 1) + cycles + 1)[busiest].sort(stable=True)
    place = torch.arange(total, device=cycles.device) - torch.searchsorted(groups, groups)
    kept = torch.empty_like(cycles, dtype=torch.bool).scatter_(0, busiest[order], place < count)
    return kept & (cycles >= 0)


def _last(times: Tensor, lengths: Tensor) -> Tensor:
    return torch.cat([times.new_zeros(1), times])[lengths.cumsum(0) * (lengths > 0)]


def _durations(times: Tensor, lengths: Tensor) -> Tensor:
    """From the start of the first frame to the end of the last."""
    return _last(times, lengths) * lengths / (lengths - 1).clamp(min=1)


def _leg_power(frames: Frames, lengths: Tensor, times: Tensor, hertz: Tensor) -> Tensor:
    """Power at each frequency, summed over cells on the lower legs and over windows of time."""
    total, height, width = frames.shape
    device = frames.device
    leg_rows = (torch.linspace(0.66, 0.97, _ROWS, device=device) * height).long()
    cell = torch.arange(width, device=device) * _COLUMNS // width
    pool = (cell[:, None] == torch.arange(_COLUMNS, device=device)).float()

    def leg_cells(tile: slice) -> Tensor:
        legs = levels(frames[tile, leg_rows]).float()
        return small_products(legs, pool).flatten(1)

    cells = tiled(leg_cells, total, 8 * _ROWS * width, device)
    rows, inside, counts = windows(lengths, _WINDOW, total)

    def power_of(tile: slice) -> Tensor:
        weight = inside[tile, :, None].float()
        signal = F.embedding(rows[tile], cells).mul_(weight)
        mean = signal.sum(1, keepdim=True) / weight.sum(1, keepdim=True).clamp(min=1)
        signal = signal.addcmul(mean, weight, value=-1)
        moments = times[rows[tile]]
        if is_asynchronous(device):  # A GPU would have to wait for the count of distinct times.
            waves = _waves(moments, hertz)
        else:
            distinct, places = moments.unique(return_inverse=True)
            waves = _waves(distinct, hertz).index_select(0, places.flatten())
            waves = waves.unflatten(0, places.shape)
        # In halves, each product is small enough for the quick route.
        halves = waves.movedim(1, 3).tensor_split(2, 2)
        sums = torch.cat([small_products(half, signal[:, None]) for half in halves], 2)
        return sums.square().sum(3).sum(1)

    power = tiled(power_of, len(rows), 12 * _WINDOW * (len(hertz) + _ROWS * _COLUMNS), device)
    return segment_sum(power, counts)


def _waves(times: Tensor, hertz: Tensor) -> Tensor:
    """The cosine and sine of each frequency at each time, shape (..., 2, len(hertz))."""
    phase = 2 * math.pi * hertz * times[..., None]
    return torch.stack([phase.cos(), phase.sin()], -2)
