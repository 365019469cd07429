"""The descriptors of ``ops.bands``, pooled as they are made. An item is one band of one walk.

Each row of a mask is one int64, with pixel x at bit x. Only the pixels near an outline are
visited, by their set bits.
"""

import numpy as np

from gaittorch.runtime.primitives import ONE, ZERO, Array, Real, at, count_bits, lowest_bit

ROWS = 4  # In a band.
# Where each descriptor starts among a frame's values.
SIZES, TURNS, GRADIENTS = 0, 16, 32
SMALL_RING, TALL_RING, CHANGE = 80, 138, 196
FLOW, END = 260, 292
COPY = 5 * 32
EVERY_OTHER = 0b10101  # Of a row from two pixels to the left: the left, centre and right points.


def pool_bands(
    item: int,
    masks: Array,
    following: Array,
    reaches: Array,
    rates: Array,
    references: Array,
    ends: Array,
    width: int,
    tanh: Array,
    ring_ranks: Array,
    change_codes: Array,
    windows: Array,
    edge_lengths: Array,
    edge_bins: Array,
    values: Array,
    sums: Array,
    pooled: Array,
) -> None:
    walk, band = item // pooled.shape[1], item % pooled.shape[1]
    for index in range(4 * END):
        sums[index] = 0
    for frame in range(ends[walk], ends[walk + 1]):
        for index in range(END):
            values[index] = ZERO
        mask, later = masks[at(frame)], masks[at(min(frame + 1, len(masks) - 1))]
        for y in range(ROWS * band, ROWS * band + ROWS):
            _outline(mask, reaches[at(frame)], y, tanh, values)
            _count_ring(mask, y, 2, ring_ranks, values, SMALL_RING)
            _count_ring(mask, y, 5, ring_ranks, values, TALL_RING)
            _count_change(mask, following[at(frame)], y, change_codes, values)
            _add_edges(
                mask, later, y, width, rates[at(frame)], windows, edge_lengths, edge_bins, values
            )
        for index in range(GRADIENTS, END):
            values[index] = np.sqrt(values[index])
        first, second = np.float64(references[frame, 0]), np.float64(references[frame, 1])
        for index in range(END):
            value = np.float64(values[index])
            sums[index] += value
            sums[END + index] += value * value
            sums[2 * END + index] += value * first
            sums[3 * END + index] += value * second

    share, result = 1 / max(ends[walk + 1] - ends[walk], 1), pooled[walk, band]
    for index in range(4 * END):
        result[index] = np.float32(sums[index] * share)
    for index in range(END):
        mean = sums[index] * share
        result[END + index] = np.sqrt(np.float32(max(sums[END + index] * share - mean * mean, 0.0)))


def _outline(mask: Array, reaches: Array, y: int, tanh: Array, values: Array) -> None:
    """``tanh`` is a table for whole numbers of pixels, with 0 in its middle."""
    place, scale, middle = 4 * (y % ROWS), ONE / np.float32(ROWS), len(tanh) // 2
    for side in range(2):
        reach = reaches[side, at(y)]
        above = reaches[side, at(max(y - ROWS, 0))]
        below = reaches[side, at(min(y + ROWS, len(mask) - 1))]
        values[at(SIZES + place + side)] = reach * scale
        values[at(TURNS + place + side)] = tanh[at(middle + np.int64(below - above))]
        bend = np.int64(below + above - reach - reach)
        values[at(TURNS + place + 2 + side)] = tanh[at(middle + bend)]
    values[at(SIZES + place + 2)] = (reaches[0, at(y)] + reaches[1, at(y)]) * scale
    values[at(SIZES + place + 3)] = np.float32(count_bits(mask[at(y)])) * scale


def _padded(mask: Array, y: int) -> int:
    """A row with two blank pixels before it. Rows outside the mask are blank."""
    return mask[at(y)] << 2 if (y >= 0) & (y < len(mask)) else 0


def _count_ring(mask: Array, y: int, reach: int, ranks: Array, values: Array, start: int) -> None:
    """``ranks`` sends the codes that are not uniform past the end of the descriptors."""
    above, row, below = _padded(mask, y - reach), _padded(mask, y), _padded(mask, y + reach)
    filled = above & row & below
    inside = filled & (filled >> 2) & (filled >> 4)
    values[at(start + ranks[len(ranks) - 1])] += np.float32(count_bits(inside))
    rim = (row >> 2) & ~inside
    while rim != 0:
        x = lowest_bit(rim)
        rim &= rim - 1
        points = (above >> x) & EVERY_OTHER | ((row >> x) & EVERY_OTHER) << 1
        points |= ((below >> x) & EVERY_OTHER) << 6
        values[at(start + ranks[at(points)])] += ONE


def _count_change(mask: Array, following: Array, y: int, codes: Array, values: Array) -> None:
    above, row = _padded(mask, y - 2), _padded(mask, y)
    next_above, next_row = _padded(following, y - 2), _padded(following, y)
    both = row & next_row
    inside = (row >> 2) & both & (both >> 4) & ((above & next_above) >> 2)
    values[FLOW - 1] += np.float32(count_bits(inside))
    rim = (row >> 2) & ~inside
    while rim != 0:
        x = lowest_bit(rim)
        rim &= rim - 1
        now = (row >> x) & 0b10001 | (above >> x) & 0b100
        then = (next_row >> x) & 0b10001 | (next_above >> x) & 0b100
        values[at(CHANGE + codes[at(now | then << 1)])] += ONE


def _extended(mask: Array, y: int, width: int) -> int:
    """A row with two more pixels at each end. Beyond the mask, its border repeats."""
    row = mask[at(min(max(y, 0), len(mask) - 1))]
    return 3 * (row & 1) | row << 2 | 3 * (row >> (width - 1)) << (width + 2)


def _add_edges(
    mask: Array,
    later: Array,
    y: int,
    width: int,
    rate: Real,
    windows: Array,
    lengths: Array,
    bins: Array,
    values: Array,
) -> None:
    """Add a row's gradients, and their flow toward the ``later`` mask.

    ``windows`` says what each value of five pixels adds in each of the five rows around a pixel:
    to its smoothed level in the low byte, and above that to the number of its gradient. Its three
    further copies leave out dx, dy and both, which are 0 on the border. The gradient's number finds
    its length over the pixels of a cell in ``lengths``, and one of 24 directions in ``bins``.
    """
    top, above = _extended(mask, y - 2, width), _extended(mask, y - 1, width)
    row = _extended(mask, y, width)
    below, bottom = _extended(mask, y + 1, width), _extended(mask, y + 2, width)
    some, every = top | above | row | below | bottom, top & above & row & below & bottom
    some, every = some | some >> 1, every & every >> 1
    edge = (some | some >> 2 | some >> 3) & ~(every & every >> 2 & every >> 3) & ((1 << width) - 1)
    next_above, next_row = _extended(later, y - 1, width), _extended(later, y, width)
    next_below = _extended(later, y + 1, width)
    cell = GRADIENTS + 24 * (y % ROWS // 2)
    flow_scale = rate / np.float32(16)  # Levels are in sixteenths.
    inner = 0 if (y > 0) & (y < len(mask) - 1) else 2 * COPY
    while edge != 0:
        x = lowest_bit(edge)
        edge &= edge - 1
        copy = inner if (x > 0) & (x < width - 1) else inner + COPY
        now = _window(windows, copy, top, x) + _window(windows, copy + 128, bottom, x)
        now += _window(windows, copy + 32, above, x) + _window(windows, copy + 96, below, x)
        now += _window(windows, copy + 64, row, x)
        then = _window(windows, 32, next_above, x) + _window(windows, 96, next_below, x)
        then += _window(windows, 64, next_row, x)
        length, direction = lengths[at(now >> 8)], bins[at(now >> 8)]
        values[at(cell + direction)] += length
        change = (then & 255) - (now & 255)
        flow = FLOW + (16 if x >= width // 2 else 0) + (8 if change < 0 else 0)
        eighth = direction * 11 >> 5  # A third of it, without a division.
        values[at(flow + eighth)] += length * np.abs(np.float32(change)) * flow_scale


def _window(windows: Array, start: int, row: int, x: int) -> int:
    return windows[at(start + ((row >> x) & 31))]
