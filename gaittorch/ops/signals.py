"""Signals that describe the body's shape in each frame, and their resampling to an even rate."""

import torch
import torch.nn.functional as F
from torch import Tensor

from gaittorch.ops.alignment import Geometry
from gaittorch.ops.bits import PackedMasks, pack_masks
from gaittorch.ops.frames import Frames, as_float, check_images, levels
from gaittorch.ops.segments import check_lengths, elapsed, segment_ids_of, segment_sum, starts
from gaittorch.runtime.errors import InputError
from gaittorch.runtime.item_kernels import ItemKernel
from gaittorch.runtime.kernels import example_values
from gaittorch.runtime.threads import tiled

_TICKS_PER_S = 10_000  # Whole ticks compare exactly, wherever a sequence lies in its batch.
_SEQUENCE_TICKS = 1 << 40


def shape_signals(frames: Frames, geometry: Geometry) -> Tensor:
    """The three signals of Zeng and Wang (2015), in the original frames' pixels.

    Args:
        frames: Aligned silhouettes, shape (F, H, W).
        geometry: Where the body was in each original frame.

    Returns:
        Shape (F, 3): the bounding box's width over its height; the width of the lower limbs,
        which is the outline's mean over the lowest quarter of the rows; and the area.
        A blank frame's first signal is NaN.

    Example:
        >>> import torch
        >>> from gaittorch import ops
        >>> masks = torch.zeros(1, 80, 100, dtype=torch.bool)
        >>> masks[0, 8:72, 40:56] = True
        >>> ops.shape_signals(ops.align(masks), ops.locate_body(masks)).tolist()
        [[0.25, 16.0, 1024.0]]
    """
    left, right = edge_signals(frames, bands=4).chunk(2, 1)
    if len(geometry.area) != len(left):
        raise InputError(f"there are {len(left)} frames, but geometry for {len(geometry.area)}.")
    limbs = (left[:, -1] + right[:, -1]) * geometry.height
    return torch.stack([geometry.width / geometry.height, limbs, geometry.area], 1)


def edge_signals(frames: Frames, *, bands: int = 16) -> Tensor:
    """How far the outline reaches to each side of the body's centre, in body heights.

    Holes in the silhouette change nothing, and neither does the walker's size in the image.

    Args:
        frames: Aligned silhouettes, shape (F, H, W).
        bands: Horizontal bands of equal height, over whose rows the reach is averaged.

    Returns:
        Shape (F, 2 * bands): the left reaches from head to foot, and then the right ones.

    Example:
        >>> import torch
        >>> from gaittorch import ops
        >>> ops.edge_signals(torch.tensor([[[0, 1, 1, 0], [1, 0, 0, 1]]]).bool(), bands=2)
        tensor([[0.5000, 1.0000, 0.5000, 1.0000]])
    """
    check_images(frames, "frames")
    if bands < 1:
        raise InputError(f"bands must be 1 or more, not {bands}.")
    total, height, width = frames.shape

    def signals(tile: slice) -> Tensor:
        part = frames[tile]
        masks = part if isinstance(part, PackedMasks) else pack_masks(levels(part) > 127.5)
        return F.adaptive_avg_pool1d(row_reaches(masks) / height, bands).flatten(1)

    pixel_bytes = 2 if isinstance(frames, PackedMasks) else 6
    return tiled(signals, total, pixel_bytes * height * width, frames.device)


def row_reaches(masks: PackedMasks) -> Tensor:
    """Pixels to the left and right of the centre in each row, as floats of shape (F, 2, H)."""
    count, height, width = masks.shape
    if KERNEL.accepts(masks.bits):
        reaches = masks.bits.new_empty(count, 2, height, dtype=torch.float32)
        KERNEL.launch(count, masks.bits.contiguous(), width, reaches)
        return reaches

    pixels = masks.unpack().byte()
    left, right = pixels.argmax(2), width - pixels.flip(2).argmax(2)
    reaches = torch.stack([width // 2 - left, right - width // 2], 1)
    return (reaches * pixels.amax(2)[:, None]).float()  # An empty row reaches nowhere.


def clipped_frames(geometry: Geometry, lengths: Tensor) -> Tensor:
    """Find the frames that a margin inside the image may have cut.

    Some sets blank the image's sides, so a walker who enters is cut without touching its edge.
    Such frames reach exactly as far as the furthest of their sequence. Nothing is marked unless
    the walker moves sideways by more than their height, so a treadmill or aligned data loses none.

    Args:
        geometry: Where the body was in the original frames of all sequences, end to end.
        lengths: Frames in each sequence, shape (N,).

    Returns:
        Whether each frame may be cut, as bool of shape (sum(lengths),).

    Example:
        >>> import torch
        >>> from gaittorch import ops
        >>> masks = torch.zeros(4, 8, 40)
        >>> for frame, left in enumerate([0, 10, 20, 30]):
        ...     masks[frame, :, left : left + 4] = 1
        >>> ops.clipped_frames(ops.locate_body(masks), [4])
        tensor([ True, False, False,  True])
    """
    total = len(geometry.area)
    segment_ids = segment_ids_of(check_lengths(lengths, total, geometry.area.device), total)
    # The maximum of a negated position is the one furthest to the left.
    sides = torch.stack([-geometry.left, geometry.right, -geometry.centre, geometry.centre], 1)
    furthest = _segment_max(sides, segment_ids, len(lengths))[segment_ids]
    travel, is_furthest = furthest[:, 2] + furthest[:, 3], (sides == furthest)[:, :2].any(1)
    return is_furthest & (travel > geometry.height)


def resample(
    values: Tensor,
    lengths: Tensor,
    times: Tensor,
    *,
    steps: int,
    step_s: float,
    longest_gap_s: float | Tensor,
) -> Tensor:
    """Interpolate each sequence's signals at even times.

    Of a sequence that is too long, the stretch with the most frames is taken, and of several
    such, the most central.

    Args:
        values: Signals of all sequences, end to end, shape (sum(lengths), D). A frame with NaN
            among its signals counts as missing.
        lengths: Frames in each sequence, shape (N,).
        times: Seconds at each frame, rising within a sequence, shape (sum(lengths),).
        steps: How many samples to take.
        step_s: Seconds from one sample to the next.
        longest_gap_s: Nothing is made up between frames that lie further apart than this. A
            tensor gives one value for each sequence.

    Returns:
        Shape (N, steps, D), with NaN in longer gaps and after the sequence's end.

    Example:
        >>> import torch
        >>> from gaittorch import ops
        >>> values, times = torch.tensor([[0.0], [4.0], [9.0]]), torch.tensor([0.0, 0.2, 0.5])
        >>> ops.resample(values, [3], times, steps=7, step_s=0.1, longest_gap_s=0.2).flatten()
        tensor([0., 2., 4., nan, nan, 9., nan])
    """
    if values.ndim != 2:
        raise InputError(f"values must have shape (frames, signals), not {tuple(values.shape)}.")
    is_valid_gap = isinstance(longest_gap_s, Tensor) or longest_gap_s >= 0
    if not (steps >= 1 and step_s * _TICKS_PER_S >= 1 and is_valid_gap):
        raise InputError(
            f"steps must be 1 or more, step_s {1 / _TICKS_PER_S} or more, and longest_gap_s 0 or "
            f"more, not {steps}, {step_s} and {longest_gap_s}."
        )
    values, total, device = as_float(values), len(values), values.device
    lengths = check_lengths(lengths, total, device)
    ticks = _ticks(elapsed(times, lengths, total))
    if not total:
        return values.new_full((len(lengths), steps, values.shape[1]), torch.nan)
    segment_ids, present = segment_ids_of(lengths, total), values.isfinite().all(1)
    # One rising clock for the batch, on which sequences lie far apart and missing frames last.
    clock, order = (ticks + segment_ids * _SEQUENCE_TICKS).where(present, 2**62).sort(stable=True)
    offsets = _ticks(torch.arange(steps, dtype=torch.float64, device=device) * step_s)
    wanted = _best_starts(clock, offsets[-1], segment_sum(present.long(), lengths)) + offsets

    # A tick either way is the rounding of the times, and counts as a hit.
    before = (torch.searchsorted(clock, wanted + 1, right=True) - 1).clamp(min=0)
    after = torch.searchsorted(clock, wanted - 1).clamp(max=total - 1).maximum(before)
    early, late = clock[before], clock[after]
    known = (early <= wanted + 1) & (late >= wanted - 1)
    longest_gaps = _ticks(clock.new_zeros(len(lengths), dtype=torch.float64) + longest_gap_s)
    known &= late - early <= longest_gaps[:, None] + 1
    share = ((wanted - early) / (late - early).clamp(min=1).double()).to(values.dtype)
    samples = values[order[before]].lerp(values[order[after]], share[..., None])
    return samples.where(known[..., None], torch.nan)


def _ticks(seconds: Tensor) -> Tensor:
    return (seconds.double() * _TICKS_PER_S).round().long()


def _best_starts(clock: Tensor, span: Tensor, counts: Tensor) -> Tensor:
    """When each sequence's fullest stretch of ``span`` begins, shape (N, 1).

    Args:
        counts: The frames that each sequence has on the clock.
    """
    total, sequences = clock.shape[0], counts.shape[0]
    row = torch.arange(total, device=clock.device)
    # Missing frames make one more sequence.
    segment_ids = (clock // _SEQUENCE_TICKS).clamp(max=sequences)
    end = torch.searchsorted(clock, clock + span + 1, right=True)
    twice_centre = F.pad(2 * starts(counts) + counts, (0, 1))[segment_ids]
    # A single frame more outweighs any distance from the centre.
    merit = (end - row) * 2 * total - (row + end - twice_centre).abs()
    best = merit == _segment_max(merit, segment_ids, sequences + 1)[segment_ids]
    first = _segment_max(clock.where(best, -1), segment_ids, sequences + 1)[:-1]
    return first.where(counts > 0, -_SEQUENCE_TICKS)[:, None]


def _segment_max(values: Tensor, segment_ids: Tensor, count: int) -> Tensor:
    index = segment_ids.view(-1, *[1] * (values.ndim - 1)).expand_as(values)
    greatest = values.new_zeros(count, *values.shape[1:])
    return greatest.scatter_reduce_(0, index, values, "amax", include_self=False)


def _example(device: torch.device) -> Tensor:
    return row_reaches(pack_masks(example_values(device, 2, 9, 70) < 0.02))


KERNEL = ItemKernel("masks", "row_reaches", _example)
