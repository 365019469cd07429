"""Histograms of patterns, for ``ops.lbp`` and ``ops.fuzzy_lbp``.

An item is one region of one image. A row of ``boxes`` is its top, left, height and width among the
pixels that have eight neighbours. A membership rises by ``slope`` for each grey level; 0 is crisp.
"""

import numpy as np

from gaittorch.runtime.primitives import HALF, ONE, ZERO, Array, Real, at, clamp, magnitude

# Fuzzy pixels wait in ``sums``, after the total of each code, until there is a chunk of them. There
# is a row for each neighbour's membership, and then one for the weight of each half of a code.
CHUNK = 32
MEMBERSHIPS = 256
HALVES = MEMBERSHIPS + 8 * CHUNK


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
    is_crisp, flat, waiting = slope == ZERO, 0, 0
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
                _list_four(a, b, c, d, slope, sums, MEMBERSHIPS + waiting)
                _list_four(e, f, g, h, slope, sums, MEMBERSHIPS + 4 * CHUNK + waiting)
                waiting += 1
                if waiting == CHUNK:
                    _add_chunk(waiting, codes, sums)
                    waiting = 0
    if waiting:
        _add_chunk(waiting, codes, sums)

    # A flat pixel is all ones when crisp, and every code alike when fuzzy.
    sums[255] += np.float32(flat if is_crisp else 0)
    everywhere = np.float32(0 if is_crisp else flat) / np.float32(256)
    histogram, pixels = histograms[image, region], np.float32(rows * columns)
    for index in range(len(codes)):
        histogram[index] = (sums[at(codes[index])] + everywhere) / pixels


def _half_code(a: Real, b: Real, c: Real, d: Real) -> int:
    low = (1 if a >= ZERO else 0) + (2 if b >= ZERO else 0)
    return low + (4 if c >= ZERO else 0) + (8 if d >= ZERO else 0)


def _list_four(a: Real, b: Real, c: Real, d: Real, slope: Real, sums: Array, place: int) -> None:
    sums[at(place)] = a * slope
    sums[at(place + CHUNK)] = b * slope
    sums[at(place + 2 * CHUNK)] = c * slope
    sums[at(place + 3 * CHUNK)] = d * slope


def _add_chunk(count: int, codes: Array, sums: Array) -> None:
    """A code's weight is the product of its halves' weights. Each loop is along the pixels."""
    for half in range(2):
        first, start = MEMBERSHIPS + 4 * CHUNK * half, HALVES + 16 * CHUNK * half
        for pixel in range(CHUNK):
            is_listed = pixel < count
            a = _membership(sums[first + pixel] if is_listed else ZERO)
            b = _membership(sums[first + CHUNK + pixel] if is_listed else ZERO)
            c = _membership(sums[first + 2 * CHUNK + pixel] if is_listed else ZERO)
            d = _membership(sums[first + 3 * CHUNK + pixel] if is_listed else ZERO)
            for code in range(16):
                first_two = (a if code & 1 else ONE - a) * (b if code & 2 else ONE - b)
                last_two = (c if code & 4 else ONE - c) * (d if code & 8 else ONE - d)
                sums[start + CHUNK * code + pixel] = first_two * last_two if is_listed else ZERO
    for index in range(len(codes)):
        code, total = codes[index], ZERO
        low, high = HALVES + CHUNK * (code & 15), HALVES + CHUNK * (16 + (code >> 4))
        for pixel in range(CHUNK):
            total += sums[at(low + pixel)] * sums[at(high + pixel)]
        sums[at(code)] += total


def _membership(lead: Real) -> Real:
    return clamp(HALF + lead, ZERO, ONE)
