"""Histograms of orientations, for ``ops.orientation_histograms`` and ``ops.hog``.

To count, an item is ``strip`` rows of cells of one image. Its vectors that are not zero are listed
first, since a silhouette has few: each in ``xs`` and ``ys``, with the first bin of its cell in
``slots``. ``starts`` gives that bin for each column of pixels in the top row of cells.
"""

import numpy as np

from gaittorch.runtime.primitives import HALF, ONE, ZERO, Array, Real, at, clamp, magnitude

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
        row_start, end = y // tall * row_size, len(starts)
        count = _list(ZERO, _rise(above, below, 0, 0), row_start, xs, ys, slots, count)
        groups = (min(end, width - 1) - 1) // 4
        for group in range(groups):
            x = 1 + 4 * group
            dx0, dx1, dx2, dx3 = _four_rises(row, row, x - 1, x + 1)
            dy0, dy1, dy2, dy3 = _four_rises(above, below, x, x)
            if magnitude(dx0, dx1, dx2, dx3) + magnitude(dy0, dy1, dy2, dy3) != ZERO:
                bin0, bin1, bin2, bin3 = _four(starts, x)
                _write_four(xs, count, dx0, dx1, dx2, dx3)
                _write_four(ys, count, dy0, dy1, dy2, dy3)
                _write_four(
                    slots,
                    count,
                    row_start + bin0,
                    row_start + bin1,
                    row_start + bin2,
                    row_start + bin3,
                )
                count += 4
        for x in range(1 + 4 * max(groups, 0), end):
            dx = _rise(row, row, x - 1, x + 1) if x < width - 1 else ZERO
            dy = _rise(above, below, x, x)
            count = _list(dx, dy, row_start + starts[at(x)], xs, ys, slots, count)
    _add_up(xs, ys, slots, count, bins, laps, nudge, sums[image])


def _rise(first: Array, second: Array, x1: int, x2: int) -> Real:
    return np.float32(second[at(x2)]) - np.float32(first[at(x1)])


def _four_rises(first: Array, second: Array, x1: int, x2: int) -> tuple[Real, ...]:
    return (
        _rise(first, second, x1, x2),
        _rise(first, second, x1 + 1, x2 + 1),
        _rise(first, second, x1 + 2, x2 + 2),
        _rise(first, second, x1 + 3, x2 + 3),
    )


def _four(array: Array, start: int) -> tuple[Real, ...]:
    return array[at(start)], array[at(start + 1)], array[at(start + 2)], array[at(start + 3)]


def _write_four(array: Array, start: int, a: Real, b: Real, c: Real, d: Real) -> None:
    array[at(start)] = a
    array[at(start + 1)] = b
    array[at(start + 2)] = c
    array[at(start + 3)] = d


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
    if np.abs(dx) + np.abs(dy) != ZERO:
        xs[at(count)] = dx
        ys[at(count)] = dy
        slots[at(count)] = slot
        count += 1
    return count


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
