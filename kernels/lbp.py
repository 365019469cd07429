"""Histograms of patterns, for ``ops.lbp`` and ``ops.fuzzy_lbp``.

An item is one region of one image. A row of ``boxes`` is its top, left, height and width among the
pixels that have eight neighbours. ``codes`` are those that are wanted, and then any padding.
"""

import numpy as np

from gaittorch.runtime.primitives import HALF, ONE, ZERO, Array, Real, at, clamp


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
    is_crisp = threshold == ZERO
    for index in range(256 if is_crisp else len(codes)):
        sums[index] = ZERO
    slope, flat = HALF / threshold, ZERO
    for y in range(top, top + rows):
        above, row, below = images[image, y], images[image, y + 1], images[image, y + 2]
        for x in range(left, left + columns):
            if _is_flat(above, row, below, x):  # As most pixels are. They all add the same.
                flat += ONE
            elif is_crisp:
                sums[at(_crisp_code(above, row, below, x))] += ONE
            else:
                _add_fuzzy(above, row, below, x, slope, codes, sums)

    histogram, pixels = histograms[image, region], np.float32(rows * columns)
    if is_crisp:
        sums[255] += flat
        for index in range(len(histogram)):
            histogram[index] = sums[at(codes[index])] / pixels
    else:
        for index in range(len(histogram)):
            histogram[index] = (sums[index] + flat / np.float32(256)) / pixels


def _ring(above: Array, row: Array, below: Array, x: int) -> tuple[Real, ...]:
    """How much brighter each neighbour is, clockwise from the top left."""
    left, middle, right = at(x), at(x + 1), at(x + 2)
    centre = row[middle]
    return (
        above[left] - centre,
        above[middle] - centre,
        above[right] - centre,
        row[right] - centre,
        below[right] - centre,
        below[middle] - centre,
        below[left] - centre,
        row[left] - centre,
    )


def _is_flat(above: Array, row: Array, below: Array, x: int) -> bool:
    ring = _ring(above, row, below, x)
    first_half = np.abs(ring[0]) + np.abs(ring[1]) + np.abs(ring[2]) + np.abs(ring[3])
    second_half = np.abs(ring[4]) + np.abs(ring[5]) + np.abs(ring[6]) + np.abs(ring[7])
    return first_half + second_half == ZERO


def _crisp_code(above: Array, row: Array, below: Array, x: int) -> int:
    ring = _ring(above, row, below, x)
    low = _bit(ring[0]) + 2 * _bit(ring[1]) + 4 * _bit(ring[2]) + 8 * _bit(ring[3])
    high = _bit(ring[4]) + 2 * _bit(ring[5]) + 4 * _bit(ring[6]) + 8 * _bit(ring[7])
    return low + 16 * high


def _bit(difference: Real) -> int:
    return 1 if difference >= ZERO else 0


def _add_fuzzy(
    above: Array, row: Array, below: Array, x: int, slope: Real, codes: Array, sums: Array
) -> None:
    ring = _ring(above, row, below, x)
    for index in range(len(codes)):
        code = codes[index]
        sums[index] += (
            _membership(ring[0] * slope, code & 1)
            * _membership(ring[1] * slope, code & 2)
            * _membership(ring[2] * slope, code & 4)
            * _membership(ring[3] * slope, code & 8)
            * _membership(ring[4] * slope, code & 16)
            * _membership(ring[5] * slope, code & 32)
            * _membership(ring[6] * slope, code & 64)
            * _membership(ring[7] * slope, code & 128)
        )


def _membership(lead: Real, bit: int) -> Real:
    of_one = clamp(HALF + lead, ZERO, ONE)
    return of_one if bit else ONE - of_one
