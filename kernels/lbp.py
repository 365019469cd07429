"""Histograms of patterns, for ``ops.lbp`` and ``ops.fuzzy_lbp``.

An item is one region of one image. A row of ``boxes`` is its top, left, height and width among the
pixels that have eight neighbours. A membership rises by ``slope`` for each grey level; 0 is crisp.
"""

import numpy as np

from gaittorch.runtime.primitives import HALF, ONE, ZERO, Array, Real, at, clamp, magnitude


def local_patterns(
    item: int,
    images: Array,
    boxes: Array,
    codes: Array,
    slope: Real,
    sums: Array,
    histograms: Array,
) -> None:
    image, region = item // len(boxes), item % len(boxes)
    box = boxes[region]
    top, left, rows, columns = box[0], box[1], box[2], box[3]
    for code in range(256):
        sums[code] = ZERO
    is_crisp, flat = slope == ZERO, 0
    for y in range(top, top + rows):
        above, row, below = images[image, y], images[image, y + 1], images[image, y + 2]
        for x in range(left, left + columns):
            # How much brighter each neighbour is, clockwise from the top left.
            west, middle, east = at(x), at(x + 1), at(x + 2)
            centre = row[middle]
            a, b, c = above[west] - centre, above[middle] - centre, above[east] - centre
            d, e, f = row[east] - centre, below[east] - centre, below[middle] - centre
            g, h = below[west] - centre, row[west] - centre
            if magnitude(a, b, c, d) + magnitude(e, f, g, h) == ZERO:  # As for most pixels.
                flat += 1
            elif is_crisp:
                sums[at(_half_code(a, b, c, d) + 16 * _half_code(e, f, g, h))] += ONE
            else:
                a, b, c, d = _memberships(a, b, c, d, slope)
                e, f, g, h = _memberships(e, f, g, h, slope)
                for high in range(16):
                    weight = _weight(e, f, g, h, high)
                    for low in range(16):
                        sums[16 * high + low] += weight * _weight(a, b, c, d, low)

    # A flat pixel is all ones when crisp, and every code alike when fuzzy.
    sums[255] += np.float32(flat if is_crisp else 0)
    everywhere = np.float32(0 if is_crisp else flat) / np.float32(256)
    histogram, pixels = histograms[image, region], np.float32(rows * columns)
    for index in range(len(codes)):
        histogram[index] = (sums[at(codes[index])] + everywhere) / pixels


def _half_code(a: Real, b: Real, c: Real, d: Real) -> int:
    low = (1 if a >= ZERO else 0) + (2 if b >= ZERO else 0)
    return low + (4 if c >= ZERO else 0) + (8 if d >= ZERO else 0)


def _memberships(a: Real, b: Real, c: Real, d: Real, slope: Real) -> tuple[Real, ...]:
    """How far each neighbour gives a 1."""
    return (
        clamp(HALF + a * slope, ZERO, ONE),
        clamp(HALF + b * slope, ZERO, ONE),
        clamp(HALF + c * slope, ZERO, ONE),
        clamp(HALF + d * slope, ZERO, ONE),
    )


def _weight(a: Real, b: Real, c: Real, d: Real, half_code: int) -> Real:
    first_two = (a if half_code & 1 else ONE - a) * (b if half_code & 2 else ONE - b)
    return first_two * (c if half_code & 4 else ONE - c) * (d if half_code & 8 else ONE - d)
