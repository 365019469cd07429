"""Histograms of orientations, for ``ops.orientation_histograms`` and ``ops.hog``.

To count, an item is ``strip`` rows of cells of one image. Its vectors that are not zero are listed
first, since a silhouette has few: each in ``xs`` and ``ys``, with the first bin of its cell in
``slots``. ``starts`` gives that bin for each column of pixels in the top row of cells.
"""

import numpy as np

from gaittorch.runtime.primitives import HALF, ONE, ZERO, Array, Real, at, clamp

QUARTER = np.float32(0.25)
# atan(t) / (2 * pi * t) as a polynomial in t * t. From 0 to 1, it errs by under 1e-7 of a turn.
ATAN = (
    np.float32(0.15915482),
    np.float32(-0.053045608),
    np.float32(0.03174039),
    np.float32(-0.022109818),
    np.float32(0.015281369),
    np.float32(-0.00881407),
    np.float32(0.00342316),
    np.float32(-0.0006302533),
)


def orientation_histograms(
    item: int,
    dx: Array,
    dy: Array,
    starts: Array,
    tall: int,
    strip: int,
    row_size: int,
    bins: int,
    laps: Real,
    nudge: Real,
    xs: Array,
    ys: Array,
    slots: Array,
    sums: Array,
) -> None:
    image, first_row, end_row = _strip_of(item, strip, dx.shape[1] // tall)
    count = 0
    for y in range(first_row * tall, end_row * tall):
        row_x, row_y, row_start = dx[image, y], dy[image, y], y // tall * row_size
        for x in range(len(starts)):
            count = _list(row_x[x], row_y[x], row_start + starts[x], xs, ys, slots, count)
    _add_up(xs, ys, slots, count, bins, laps, nudge, sums[image])


def gradient_histograms(
    item: int,
    images: Array,
    starts: Array,
    tall: int,
    strip: int,
    row_size: int,
    bins: int,
    laps: Real,
    nudge: Real,
    xs: Array,
    ys: Array,
    slots: Array,
    sums: Array,
) -> None:
    height, width = images.shape[1], images.shape[2]
    image, first_row, end_row = _strip_of(item, strip, height // tall)
    count = 0
    for y in range(first_row * tall, end_row * tall):
        reach = 1 if (y > 0) & (y < height - 1) else 0  # On the border, a gradient is 0.
        above, row, below = images[image, y - reach], images[image, y], images[image, y + reach]
        # The row is worked out just past the end of the list, and then joins it.
        end = count
        for x in range(1, width - 1):
            xs[at(end + x)] = np.float32(row[at(x + 1)]) - np.float32(row[at(x - 1)])
        xs[at(end)] = ZERO
        xs[at(end + width - 1)] = ZERO
        first, last = np.int32(width), np.int32(0)
        for x in range(len(starts)):
            dy = np.float32(below[x]) - np.float32(above[x])
            ys[at(end + x)] = dy
            is_edge = (dy != ZERO) | (xs[at(end + x)] != ZERO)
            first = min(first, np.int32(x if is_edge else width))
            last = max(last, np.int32(x + 1 if is_edge else 0))
        row_start = y // tall * row_size
        for x in range(np.int64(first), np.int64(last)):
            dx, dy = xs[at(end + x)], ys[at(end + x)]
            count = _list(dx, dy, row_start + starts[at(x)], xs, ys, slots, count)
    _add_up(xs, ys, slots, count, bins, laps, nudge, sums[image])


def normalise_blocks(
    item: int,
    cells: Array,
    tall: int,
    bins: int,
    power: int,
    limit: Real,
    epsilon: Real,
    blocks: Array,
) -> None:
    """An item is a block of ``tall`` rows of ``cells``, which have shape (images, rows, values).

    Its norm is of that ``power``. With a ``limit`` under 1, it is then clipped and scaled again.
    """
    rows, columns = blocks.shape[1], blocks.shape[2]
    image, row, column = item // (rows * columns), item // columns % rows, item % columns
    block = blocks[image, row, column]
    span = len(block) // tall
    for y in range(tall):
        values = cells[image, row + y]
        for x in range(span):
            block[at(y * span + x)] = values[at(column * bins + x)]
    _scale(block, power, epsilon, limit)
    if limit < ONE:
        _scale(block, power, epsilon, ONE)


def _scale(block: Array, power: int, epsilon: Real, limit: Real) -> None:
    total = ZERO
    for index in range(len(block)):
        total += block[index] * (block[index] if power == 2 else ONE)
    factor = ONE / (np.sqrt(total + epsilon * epsilon) if power == 2 else total + epsilon)
    for index in range(len(block)):
        block[index] = clamp(block[index] * factor, ZERO, limit)


def _strip_of(item: int, strip: int, rows: int) -> tuple[int, int, int]:
    """The item's image, its first row of cells, and the row after its last."""
    strips = (rows + strip - 1) // strip
    first_row = item % strips * strip
    return item // strips, first_row, min(first_row + strip, rows)


def _list(dx: Real, dy: Real, slot: int, xs: Array, ys: Array, slots: Array, count: int) -> int:
    """Every vector is written, and a zero is then overwritten: a branch would be mispredicted."""
    xs[at(count)] = dx
    ys[at(count)] = dy
    slots[at(count)] = slot
    return count + (1 if np.abs(dx) + np.abs(dy) != ZERO else 0)


def _add_up(
    xs: Array, ys: Array, slots: Array, count: int, bins: int, laps: Real, nudge: Real, sums: Array
) -> None:
    """Add each listed vector's length to its bin. The bins make ``laps`` laps in a full turn."""
    for index in range(count):
        dx, dy = xs[index], ys[index]
        phase = _turns(dx, dy) * laps + nudge
        phase = phase - np.floor(phase)
        slots[index] += np.int32(phase * np.float32(bins) if phase < ONE else ZERO)
        xs[index] = np.sqrt(dx * dx + dy * dy)
    for index in range(count):
        sums[at(slots[index])] += xs[index]


def _turns(dx: Real, dy: Real) -> Real:
    """``atan2(dy, dx)`` in turns. Unlike a library's, it vectorises."""
    is_steep = np.abs(dy) > np.abs(dx)
    ratio = np.abs((dx if is_steep else dy) / (dy if is_steep else dx))
    square = ratio * ratio
    high = ATAN[4] + square * (ATAN[5] + square * (ATAN[6] + square * ATAN[7]))
    low = ATAN[1] + square * (ATAN[2] + square * (ATAN[3] + square * high))
    turns = ratio * (ATAN[0] + square * low)
    turns = QUARTER - turns if is_steep else turns
    turns = HALF - turns if dx < ZERO else turns
    return -turns if dy < ZERO else turns
