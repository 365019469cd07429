"""The gait period and whole cycles, from any view."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

from gaittorch.ops.frames import Frames, check_images
from gaittorch.ops.legs import leg_cells, leg_power, spread_of
from gaittorch.ops.segments import (
    check_lengths,
    elapsed,
    segment_ids_of,
    segment_sum,
    starts,
)

# Candidate strides fall by equal ratios, from about 3 s to one step under the shortest.
_SHORTEST_STRIDE_S, _PER_OCTAVE, _CANDIDATES = 0.6, 20, 49
LONGEST_STRIDE_S = _SHORTEST_STRIDE_S * 2 ** ((_CANDIDATES - 2) / _PER_OCTAVE)
# A measured stride may overshoot a walk that was cut to one cycle.
_MIN_SHARE_OF_STRIDE = 0.75
# How far the legs spread from the front and from the side, as a share of the height.
_FRONT_SPREAD, _SIDE_SPREAD = 0.07, 0.12
# Weights at the stride's rate, beside 1 at the step's: of the sway from the front, and of all
# that tells one step from the other from the side.
_SWAY_WEIGHT, _SIDE_WEIGHT = 2.0, 0.55
_ALIAS_WEIGHT = 0.85
# The chosen peak is placed by the amplitudes, with this weight on the stride's, among so many
# candidates to each side.
_STRIDE_WEIGHT, _NEAR = 0.8, 2


def gait_period(frames: Frames, lengths: Tensor, times: Tensor) -> Tensor:
    """Measure the time of one stride (two steps) in each sequence.

    Each candidate is scored by the power of the lower legs at its stride and step rates. From
    the side both steps look alike, so the strongest rhythm is the step; from the front it is the
    sway between left and right, which is the stride. How far the legs spread tells which view it
    is, and no duration is preferred. The spectrum is taken at the frames' own times, so gaps and
    uneven rates do no harm. It needs about 4 frames a second or more.

    Args:
        frames: Aligned silhouettes of all sequences, end to end, shape (sum(lengths), H, W).
        lengths: Frames in each sequence, shape (N,).
        times: Seconds at each frame, rising within a sequence, shape (sum(lengths),).

    Returns:
        Seconds, from about 0.6 to 3, shape (N,). NaN where the legs do not move, or where the
        sequence lasts less than 0.6 s or three quarters of its stride.

    Example:
        >>> import torch
        >>> from gaittorch import ops
        >>> from gaittorch.data import Walker
        >>> walker = Walker.sample(1)  # Synthetic.
        >>> masks = ops.align(walker.render(frames=60, fps=25))
        >>> period = ops.gait_period(masks, torch.tensor([60]), torch.arange(60) / 25)
        >>> abs(float(period) - walker.period()) < 0.05
        True
    """
    check_images(frames, "frames")
    lengths = check_lengths(lengths, frames.shape[0], frames.device)
    times = elapsed(times, lengths, frames.shape[0])
    intervals, durations = usual_intervals(times, lengths), _durations(times, lengths)
    steps = torch.arange(_CANDIDATES + _PER_OCTAVE, dtype=times.dtype, device=frames.device)
    hertz = 2 ** (steps / _PER_OCTAVE) / LONGEST_STRIDE_S

    cells = leg_cells(frames)
    power = leg_power(cells, lengths, times, intervals, hertz)
    # A rhythm above half the frame rate looks just like a slower one, which is the likelier.
    power = power.where(hertz * intervals[:, None, None] <= 0.5, _ALIAS_WEIGHT * power)
    spread = spread_of(segment_sum(cells, lengths)) * frames.shape[2] / frames.shape[1]
    evidence = _evidence(power, spread, strides=durations[:, None] * hertz[:_CANDIDATES])

    best = _refine_peak(_highest_peak(evidence), power.sum(1))
    period = LONGEST_STRIDE_S / 2 ** (best / _PER_OCTAVE)
    needed = (_MIN_SHARE_OF_STRIDE * period).clamp(min=_SHORTEST_STRIDE_S - 1e-3)
    return period.where(durations >= needed, math.nan)


def usual_intervals(times: Tensor, lengths: Tensor) -> Tensor:
    """The median time from one frame to the next in each sequence. With no two frames, infinite.

    >>> usual_intervals(torch.tensor([0.0, 0.5, 1.0, 4.0, 0.0]), torch.tensor([4, 1]))
    tensor([0.5000,    inf])
    """
    segment_ids = segment_ids_of(lengths, len(times))
    intervals = (times.roll(-1) - times).where(segment_ids.roll(-1) == segment_ids, math.inf)
    intervals[-1:] = math.inf
    intervals, order = intervals.sort()
    ranked = F.pad(intervals[segment_ids[order].argsort(stable=True)], (0, 1))
    middle = starts(lengths) + (lengths - 2).clamp(min=0) // 2
    return ranked[middle].where(lengths > 1, math.inf)


def gait_cycles(period: Tensor, lengths: Tensor, times: Tensor) -> Tensor:
    """Number the whole gait cycles of each sequence.

    As many as fit are taken from the middle, since a walk's ends are its poorest frames. A
    sequence of at least three quarters of a stride counts as one cycle.

    Args:
        period: Seconds of a stride, from :func:`gait_period`, shape (N,).
        lengths: Frames in each sequence, shape (N,).
        times: Seconds at each frame, shape (sum(lengths),).

    Returns:
        Each frame's cycle within its sequence, from 0, or -1 outside whole cycles.

    Example:
        >>> import torch
        >>> from gaittorch import ops
        >>> ops.gait_cycles(torch.tensor([0.3]), torch.tensor([8]), torch.arange(8) / 10)
        tensor([-1,  0,  0,  0,  1,  1,  1, -1])
    """
    total = times.shape[0]
    lengths = check_lengths(lengths, total, times.device)
    times, segment_ids = elapsed(times, lengths, total), segment_ids_of(lengths, total)
    strides = _durations(times, lengths) / period
    count = (strides + 1e-3).floor().clamp(min=1).where(strides >= _MIN_SHARE_OF_STRIDE - 1e-3, 0)
    margin = (_last_times(times, lengths) - count * period) / 2
    cycle = ((times - margin[segment_ids]) / period[segment_ids]).floor()
    return cycle.where((cycle >= 0) & (cycle < count[segment_ids]), -1).long()


def key_frames(activity: Tensor, cycles: Tensor, lengths: Tensor, *, count: int) -> Tensor:
    """Keep the ``count`` frames of each gait cycle that have the most motion.

    Args:
        activity: How much each frame moves, shape (sum(lengths),). Ties go to the earlier frame.
        cycles: Each frame's cycle, from :func:`gait_cycles`, of the same shape.
        lengths: Frames in each sequence, shape (N,).
        count: Frames to keep in each cycle.

    Returns:
        Whether each frame is kept, as bool of shape (sum(lengths),).

    Example:
        >>> import torch
        >>> from gaittorch import ops
        >>> ops.key_frames(torch.tensor([9, 1, 3, 2]), torch.tensor([-1, 0, 0, 0]), [4], count=2)
        tensor([False, False,  True,  True])
    """
    total = len(cycles)
    segment_ids = segment_ids_of(check_lengths(lengths, total, cycles.device), total)
    busiest = activity.argsort(descending=True, stable=True)
    # With a number for each cycle of each sequence, a stable sort leaves its busiest frames first.
    groups, order = (segment_ids * (total + 1) + cycles + 1)[busiest].sort(stable=True)
    rank = torch.arange(total, device=cycles.device) - torch.searchsorted(groups, groups)
    kept = torch.empty_like(cycles, dtype=torch.bool).scatter_(0, busiest[order], rank < count)
    return kept & (cycles >= 0)


def _last_times(times: Tensor, lengths: Tensor) -> Tensor:
    """The time of each sequence's last frame, or 0 if it has none."""
    return F.pad(times, (1, 0))[lengths.cumsum(0)].where(lengths > 0, 0)


def _durations(times: Tensor, lengths: Tensor) -> Tensor:
    """From the start of the first frame to the end of the last."""
    return _last_times(times, lengths) * lengths / (lengths - 1).clamp(min=1)


def _evidence(power: Tensor, spread: Tensor, strides: Tensor) -> Tensor:
    """Score each candidate, of which a walk would hold this many ``strides``."""
    stride_even, stride_odd = power[..., :_CANDIDATES].unbind(1)
    step_even, step_odd = power[..., _PER_OCTAVE:].unbind(1)
    from_side = _SIDE_WEIGHT * (stride_even + stride_odd) + step_even + step_odd
    from_front = stride_even + _SWAY_WEIGHT * stride_odd + step_even
    # From the front the legs change so little that a slow drift, as the walker nears, can pass
    # for a stride or two. A rhythm counts in full once it is seen three times.
    from_front = from_front * (strides / 3).clamp(0.5, 1)
    sideways = ((spread - _FRONT_SPREAD) / (_SIDE_SPREAD - _FRONT_SPREAD)).clamp(0, 1)
    # The two rates of a stride that outlasts the walk overlap, and would count one peak twice.
    return from_front.lerp(from_side, sideways[:, None]) * strides.clamp(max=1)


def _refine_peak(column: Tensor, power: Tensor) -> Tensor:
    """Move each choice to the nearby peak of the plain spectrum, which the view does not bias."""
    amplitude = power.sqrt()
    strength = _STRIDE_WEIGHT * amplitude[:, :_CANDIDATES] + amplitude[:, _PER_OCTAVE:]
    distance = torch.arange(_CANDIDATES, device=power.device) - column.round()[:, None]
    # A peak needs both its neighbours.
    peak = _highest_peak(strength.where(distance.abs() <= _NEAR + 1, math.nan))
    return peak.where(peak.isfinite(), column)


def _highest_peak(evidence: Tensor) -> Tensor:
    """The column of each row's highest peak, refined by a parabola. NaN for a row with none."""
    before, middle, after = evidence[:, :-2], evidence[:, 1:-1], evidence[:, 2:]
    height, best = middle.where((middle > before) & (middle >= after), 0).max(1, keepdim=True)
    offsets = (after - before) / (2 * (2 * middle - before - after))
    return (1 + best + offsets.gather(1, best)).where(height > 0, math.nan)[:, 0]
