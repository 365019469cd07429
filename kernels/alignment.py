"""For ``ops.locate_body`` and ``ops.align``."""

import numpy as np

from gaittorch.runtime.primitives import HALF, ONE, ZERO, Array, Real, at

ROWS_AT_ONCE = 8  # Adding up several rows in a register keeps up with the memory.


def locate_body(
    item: int, masks: Array, gap_per_size: Real, columns: Array, rows: Array, table: Array
) -> None:
    """An item is a frame. ``columns`` and ``rows`` come to hold the body's area in each."""
    mask, height, width = masks[item], masks.shape[1], masks.shape[2]
    for x in range(width):
        columns[x] = 0
    whole = height - height % ROWS_AT_ONCE
    for y in range(0, whole, ROWS_AT_ONCE):
        _count_columns(mask, y, ROWS_AT_ONCE, columns, rows)
    for y in range(whole, height):
        _count_columns(mask, y, 1, columns, rows)
    left, right = _main_span(columns, gap_per_size, HALF)
    for y in range(height):
        if rows[y] != 0:
            pixels, count = mask[y], np.int16(0)
            for x in range(left, right):
                count = np.int16(count + np.int16(pixels[at(x)] != 0))
            rows[y] = count
    top, bottom = _main_span(rows, gap_per_size, ONE)

    area = 0
    for y in range(height):
        if (y >= top) & (y < bottom):
            area += rows[y]
        elif rows[y] != 0:
            for x in range(left, right):
                columns[at(x)] -= np.int16(mask[y, at(x)] != 0)
    first, last, running, centre = 0, 0, 0, ZERO
    for x in range(left, right):
        column = columns[at(x)]
        if column != 0:
            first, last = x if running == 0 else first, x + 1
            if (2 * running <= area) & (2 * (running + column) > area):
                beyond = np.float32(2 * (running + column) - area) / np.float32(column)
                centre = np.float32(1024 * last - np.int64(np.rint(np.float32(512) * beyond)))
            running += column
    body = table[item]
    body[0], body[1] = np.float32(top), np.float32(bottom)
    body[2], body[3] = np.float32(first), np.float32(last)
    body[4], body[5] = centre / np.float32(1024), np.float32(area)


def _count_columns(mask: Array, top: int, height: int, columns: Array, rows: Array) -> None:
    """Add some rows to ``columns``. If they are all blank, ``rows`` gets 0 for each."""
    found = np.uint8(0)
    for x in range(len(columns)):
        count = np.uint8(0)
        for y in range(height):
            count = np.uint8(count + np.uint8(mask[at(top + y), x] != 0))
        columns[x] += np.int16(count)
        found = np.uint8(found | count)
    for y in range(height):
        rows[at(top + y)] = found


def _main_span(profile: Array, gap_per_size: Real, max_gap: Real) -> tuple[int, int]:
    """One turn finds the heaviest run, and the next those near it. ``gaps`` labels the runs."""
    main_size, main_run, start, end = ZERO, 0, 0, 0
    for turn in range(2):
        area, gaps, first = 0, 0, 0
        for place in range(len(profile) + 1):
            if place < len(profile):  # noqa: SIM102  (CuPy's `and` would evaluate both.)
                if profile[place] != 0:
                    area += profile[place]
                    continue
            if area != 0:
                size = np.sqrt(np.float32(area))
                reach = min(gap_per_size * size, max_gap * main_size)
                if (turn == 0) & (size > main_size):
                    main_size, main_run = size, gaps
                elif (turn == 1) & (np.float32(np.abs(gaps - main_run)) < reach):
                    start, end = first if end == 0 else start, place
            area, gaps, first = 0, gaps + 1, place + 1
    return start, end


def sample_bodies(
    item: int, images: Array, table: Array, samples: int, strip: int, rows: Array, sums: Array
) -> None:
    """An item is ``strip`` rows of one result. Each pixel of ``sums`` adds up its samples."""
    height, width = sums.shape[1], sums.shape[2]
    strips = (height + strip - 1) // strip
    frame, top = item // strips, item % strips * strip
    image, body, result = images[frame], table[frame], sums[frame]
    scale, count = (body[1] - body[0]) / np.float32(height), min(strip, height - top)
    for point in range(count * samples):
        y = (np.float32(top * samples + point) + HALF) / np.float32(samples)
        rows[point] = min(max(np.int64(body[0] + y * scale), 0), image.shape[0] - 1)
    for row in range(top, top + count):
        for x in range(width):
            result[at(row), x] = False

    # Going down each column asks the memory for many rows at once.
    for point in range(width * samples):
        offset = (np.float32(point - width // 2 * samples) + HALF) / np.float32(samples) - HALF
        place = np.floor(body[4] + offset * scale)
        if (place >= body[2]) & (place < body[3]):
            column = at(min(max(np.int64(place), 0), image.shape[1] - 1))
            if samples == 1:
                for row in range(count):
                    result[at(top + row), point] = image[at(rows[row]), column]
            else:
                for row in range(count):
                    total = 0
                    for sample in range(row * samples, (row + 1) * samples):
                        total += image[at(rows[at(sample)]), column]
                    result[at(top + row), at(point // samples)] += np.uint32(total)
