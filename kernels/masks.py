"""Counts over bit-packed masks, for energy images, the gait period and outlines."""

import numpy as np

from gaittorch.runtime.primitives import Array, at, count_bits, lowest_bit

MAX_COUNT = 127  # Of one byte of an int64.


def count_masks(item: int, bits: Array, ends: Array, spread: Array, counts: Array) -> None:
    """An item is one byte of one sequence's frames, which is eight pixels side by side.

    ``spread`` gives each bit of a byte a byte of its own, so that one addition counts all eight.
    """
    sequence, place = item // bits.shape[1], item % bits.shape[1]
    for start in range(ends[sequence], ends[sequence + 1], MAX_COUNT):
        counters = 0
        for frame in range(start, min(start + MAX_COUNT, ends[sequence + 1])):
            counters += spread[at(bits[at(frame), place])]
        for bit in range(8):
            counts[sequence, at(8 * place + bit)] += np.int32((counters >> (8 * bit)) & 255)


def count_cells(item: int, bits: Array, rows: Array, edges: Array, counts: Array) -> None:
    """An item is a frame. In each of its ``rows``, a cell runs from one edge to the next."""
    for row in range(len(rows)):
        pixels = bits[item, at(rows[row])]
        for cell in range(len(edges) - 1):
            count = 0
            for x in range(edges[cell], edges[cell + 1]):
                count += (np.int64(pixels[at(x >> 3)]) >> (x & 7)) & 1  # type: ignore[assignment]
            counts[item, row, cell] = np.float32(255 * count)


def row_reaches(item: int, bits: Array, width: int, reaches: Array) -> None:
    """An item is a frame. Its rows are read seven bytes at a time, which an int64 holds."""
    height, row_bytes, centre = bits.shape[1], bits.shape[2], width // 2
    for y in range(height):
        left, right, is_empty = centre, centre, True
        for start in range(0, row_bytes, 7):
            word = 0
            for place in range(min(7, row_bytes - start)):
                word |= np.int64(bits[item, y, at(start + place)]) << (8 * place)  # type: ignore[assignment]
            word &= (1 << min(56, width - 8 * start)) - 1  # The last byte's padding may be set.
            if word != 0:
                left = 8 * start + lowest_bit(word) if is_empty else left
                right, is_empty = 8 * start + _bit_length(word), False
        reaches[item, 0, y] = np.float32(centre - left)
        reaches[item, 1, y] = np.float32(right - centre)


def _bit_length(word: int) -> int:
    for power in range(6):
        word |= word >> (1 << power)
    return count_bits(word)
