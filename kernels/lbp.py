"""Histograms of patterns, for ``ops.lbp`` and ``ops.fuzzy_lbp``.

An item is one region of one image. A row of ``boxes`` is its top, left, height and width among the
pixels that have eight neighbours.
"""

import numpy as np

from gaittorch.runtime.primitives import HALF, ONE, ZERO, Array, Real, at, clamp

# After the total of each code, ``sums`` holds a pixel's weights for each half of a code. In one
# array the compiler can see that they do not overlap, and so vectorises.
LOW, HIGH = 256, 272


def local_patterns(
    item: int,
    images: Array,
    boxes: Array,
    codes: Array,
    threshold: Real,
    sums: Array,
    histograms: Array,
) -> None:
    image, region = item // len(boxes), item % len(boxes)
    box = boxes[region]
    top, left, rows, columns = box[0], box[1], box[2], box[3]
    for code in range(256):
        sums[code] = ZERO
    is_crisp, slope, flat = threshold == ZERO, HALF / threshold, 0
    for y in range(top, top + rows):
        above, row, below = images[image, y], images[image, y + 1], images[image, y + 2]
        for x in range(left, left + columns):
            # How much brighter each neighbour is, clockwise from the top left.
            west, middle, east = at(x), at(x + 1), at(x + 2)
            centre = row[middle]
            a, b, c = above[west] - centre, above[middle] - centre, above[east] - centre
            d, e, f = row[east] - centre, below[east] - centre, below[middle] - centre
            g, h = below[west] - centre, row[west] - centre
            if _size(a, b, c, d) + _size(e, f, g, h) == ZERO:  # As for most pixels.
                flat += 1
            elif is_crisp:
                sums[at(_half_code(a, b, c, d) + 16 * _half_code(e, f, g, h))] += ONE
            else:
                _weigh_half_codes(a * slope, b * slope, c * slope, d * slope, sums, LOW)
                _weigh_half_codes(e * slope, f * slope, g * slope, h * slope, sums, HIGH)
                for high in range(16):
                    for low in range(16):
                        sums[16 * high + low] += sums[HIGH + high] * sums[LOW + low]

    # A flat pixel is all ones when crisp, and every code alike when fuzzy.
    sums[255] += np.float32(flat if is_crisp else 0)
    everywhere = np.float32(0 if is_crisp else flat) / np.float32(256)
    histogram, pixels = histograms[image, region], np.float32(rows * columns)
    for index in range(len(codes)):
        histogram[index] = (sums[at(codes[index])] + everywhere) / pixels


def _size(a: Real, b: Real, c: Real, d: Real) -> Real:
    return np.abs(a) + np.abs(b) + np.abs(c) + np.abs(d)


def _half_code(a: Real, b: Real, c: Real, d: Real) -> int:
    low = (1 if a >= ZERO else 0) + (2 if b >= ZERO else 0)
    return low + (4 if c >= ZERO else 0) + (8 if d >= ZERO else 0)


def _weigh_half_codes(a: Real, b: Real, c: Real, d: Real, sums: Array, start: int) -> None:
    for code in range(16):
        first_two = _membership(a, code & 1) * _membership(b, code & 2)
        sums[start + code] = first_two * (_membership(c, code & 4) * _membership(d, code & 8))


def _membership(lead: Real, bit: int) -> Real:
    of_one = clamp(HALF + lead, ZERO, ONE)
    return of_one if bit else ONE - of_one
