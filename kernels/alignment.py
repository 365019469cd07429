"""For ``ops.locate_body`` and ``ops.align``."""

import numpy as np

from gaittorch.runtime.primitives import HALF, ONE, ZERO, Array, Real, at


def locate_body(
    item: int, masks: Array, gap_per_size: Real, columns: Array, rows: Array, table: Array
) -> None:
    """An item is a frame. ``columns`` and ``rows`` come to hold the body's area in each."""
    mask, height, width = masks[item], masks.shape[1], masks.shape[2]
    for x in range(width):
        columns[x] = 0
    for y in range(height):
        pixels = mask[y]
        for x in range(width):
            columns[x] += np.int16(pixels[x] != 0)
    left, right = _main_span(columns, gap_per_size, HALF)
    for y in range(height):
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
    item: int, images: Array, table: Array, samples: int, strip: int, columns: Array, sums: Array
) -> None:
    """An item is ``strip`` rows of one result. ``sums`` starts at 0, and gains each sample."""
    height, width = sums.shape[1], sums.shape[2]
    strips = (height + strip - 1) // strip
    frame, first_row = item // strips, item % strips * strip
    image, body = images[frame], table[frame]
    scale = (body[1] - body[0]) / np.float32(height)
    start, end = 0, 0  # Of the points that are inside the box.
    for point in range(width * samples):
        offset = (np.float32(point - width // 2 * samples) + HALF) / np.float32(samples) - HALF
        column = np.floor(body[4] + offset * scale)
        columns[point] = min(max(np.int64(column), 0), image.shape[1] - 1)
        if (column >= body[2]) & (column < body[3]):
            start, end = point if end == 0 else start, point + 1

    for y in range(first_row, first_row + min(strip, height - first_row)):
        result = sums[frame, at(y)]
        for point in range(y * samples, (y + 1) * samples):
            row = np.int64(body[0] + (np.float32(point) + HALF) / np.float32(samples) * scale)
            pixels = image[at(min(max(row, 0), image.shape[0] - 1))]
            if samples == 1:
                for x in range(start, end):
                    result[at(x)] = pixels[at(columns[at(x)])]
            else:
                for x in range(start // samples, (end + samples - 1) // samples):
                    total = 0
                    for place in range(max(x * samples, start), min((x + 1) * samples, end)):
                        total += pixels[at(columns[at(place)])]
                    result[at(x)] += np.uint32(total)
