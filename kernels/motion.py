"""Block matching and its Taylor step, for ``ops.subpixel_motion`` and ``ops.dynamic_images``.

Rows of both images are copied end to end into ``values``, with a rim around them, and rounded into
``levels``. A block is then known by the place of its first pixel, and its rows lie ``pitch`` apart.
"""

import numpy as np

from gaittorch.runtime.primitives import HALF, ONE, ZERO, Array, Real, at, clamp

BLOCK = 0  # If a size up to 16 is given here, a block is unrolled into vector instructions.
UNCHANGED = -1
TINY = np.float32(1e-30)


def subpixel_motion(
    item: int,
    first: Array,
    second: Array,
    lows: Array,
    spreads: Array,
    moves: Array,
    block: int,
    radius: int,
    top_level: Real,
    ridge: Real,
    values: Array,
    levels: Array,
    motion: Array,
) -> None:
    """An item is a row of blocks of one pair of images."""
    pair, row = item // motion.shape[1], item % motion.shape[1]
    height, width, rim = first.shape[1], first.shape[2], max(radius, 1)
    pitch, top = width + 2 * rim, row * block
    _copy_rows(first[pair], top - 1, block + 2, rim, values, 0)
    _copy_rows(second[pair], top - radius, block + 2 * radius, rim, values, block + 2)
    low, spread = lows[pair], spreads[pair]
    for index in range(len(values)):
        values[index] = (values[index] - low) / spread
        levels[index] = _level(values[index], top_level)
    here, there = pitch + rim, (block + 2 + radius) * pitch + rim
    _follow_row(
        values,
        levels,
        here,
        there,
        pitch,
        top,
        height,
        width,
        block,
        moves,
        ridge,
        motion[pair, row],
    )


def dynamic_images(
    item: int,
    frames: Array,
    rates: Array,
    scale: Real,
    run: int,
    moves: Array,
    block: int,
    radius: int,
    top_level: Real,
    ridge: Real,
    raw: Array,
    values: Array,
    levels: Array,
    speeds: Array,
    motion: Array,
    pictures: Array,
) -> None:
    """An item is a ``run`` of pairs, whose smoothed frames take the halves of ``values`` in turn.

    ``frames`` may have further columns, which are ignored. ``scale`` takes their sums to 0..1.
    """
    height, width, rim = pictures.shape[1], pictures.shape[2], max(radius, 1)
    pitch, size, start = width + 2 * rim, len(raw), item * run
    lowest, highest, last_low, last_spread = ZERO, ZERO, ZERO, ZERO
    for frame in range(start, min(start + run, len(pictures)) + 1):
        later, earlier = frame % 2 * size, (frame + 1) % 2 * size
        low, high = _smooth(frames[frame], width, rim, raw, values, later)
        if frame > start:
            pair, least = frame - 1, min(low, lowest)
            spread = max(max(high, highest) - least, TINY)
            _round(values, levels, later, size, least, spread, top_level)
            if (least != last_low) | (spread != last_spread):
                _round(values, levels, earlier, size, least, spread, top_level)
            last_low, last_spread = least, spread
            for row in range(motion.shape[1]):
                top, moved = row * block, motion[pair, row]
                first = (top + rim) * pitch + rim
                here, there = earlier + first, later + first
                _follow_row(
                    values,
                    levels,
                    here,
                    there,
                    pitch,
                    top,
                    height,
                    width,
                    block,
                    moves,
                    ridge,
                    moved,
                )
                _spread_speeds(moved, rates[pair], scale, block, speeds)
                end = height if row == motion.shape[1] - 1 else top + block
                _draw_edges(values, here, pitch, top, end, speeds, pictures[pair])
        lowest, highest = low, high


def _smooth(
    image: Array, width: int, rim: int, raw: Array, values: Array, start: int
) -> tuple[Real, Real]:
    """Write sixteen times the smoothed image, with its rim. Returns its least and greatest."""
    height, pitch = image.shape[0], width + 2 * rim
    for y in range(height):
        pixels, first = image[y], (y + rim) * pitch + rim
        for x in range(width):
            values[at(start + first + x)] = np.float32(pixels[x])
    _repeat_border(values, start, height, width, 1, rim)
    # The image is taken as one long row. What that writes into the rim is then replaced.
    first, end = rim * pitch, (height + rim) * pitch
    for index in range(first, end):
        centre = values[at(start + index)]
        sides = values[at(start + index - pitch)] + values[at(start + index + pitch)]
        raw[at(index)] = sides + (centre + centre)
    for index in range(first + 1, end - 1):
        centre = raw[at(index)]
        values[at(start + index)] = raw[at(index - 1)] + raw[at(index + 1)] + (centre + centre)
    _repeat_border(values, start, height, width, rim, rim)
    low = np.int32(values[at(start)])
    high = low
    for index in range(len(raw)):
        low = min(low, np.int32(values[at(start + index)]))
        high = max(high, np.int32(values[at(start + index)]))
    return np.float32(low), np.float32(high)


def _repeat_border(
    values: Array, start: int, height: int, width: int, depth: int, rim: int
) -> None:
    pitch = width + 2 * rim
    for y in range(height):
        first = start + (y + rim) * pitch + rim
        left, right = values[at(first)], values[at(first + width - 1)]
        for x in range(depth):
            values[at(first - 1 - x)] = left
            values[at(first + width + x)] = right
    top, bottom = start + rim * pitch, start + (rim + height - 1) * pitch
    for y in range(1, depth + 1):
        for x in range(pitch):
            values[at(top - y * pitch + x)] = values[at(top + x)]
            values[at(bottom + y * pitch + x)] = values[at(bottom + x)]


def _round(
    values: Array, levels: Array, start: int, size: int, low: Real, spread: Real, top_level: Real
) -> None:
    for index in range(size):
        levels[at(start + index)] = _level((values[at(start + index)] - low) / spread, top_level)


def _level(value: Real, top_level: Real) -> Real:
    return np.int16(value * top_level if value > ZERO else ZERO)


def _spread_speeds(moved: Array, rate: Real, scale: Real, block: int, speeds: Array) -> None:
    """Scale a row's motion by ``rate``, and give each column of pixels its block's speed."""
    for column in range(len(moved)):
        dx, dy = moved[column, 0] * rate, moved[column, 1] * rate
        moved[column, 0], moved[column, 1] = dx, dy
        speed = np.sqrt(dx * dx + dy * dy) * scale
        for x in range(
            column * block, len(speeds) if column == len(moved) - 1 else (column + 1) * block
        ):
            speeds[at(x)] = speed


def _draw_edges(
    values: Array, start: int, pitch: int, top: int, end: int, speeds: Array, picture: Array
) -> None:
    height, width = picture.shape[0], picture.shape[1]
    for y in range(top, end):
        first, row = start + (y - top) * pitch, picture[y]
        reach = pitch if (y > 0) & (y < height - 1) else 0  # On the border, a gradient is 0.
        for x in range(width):
            dx = values[at(first + x + 1)] - values[at(first + x - 1)]
            dy = values[at(first + x + reach)] - values[at(first + x - reach)]
            row[x] = np.sqrt(dx * dx + dy * dy) * speeds[x]
        for side in range(2):
            x = side * (width - 1)
            dy = values[at(first + x + reach)] - values[at(first + x - reach)]
            row[at(x)] = np.abs(dy) * speeds[at(x)]


def _follow_row(
    values: Array,
    levels: Array,
    first: int,
    second: int,
    pitch: int,
    top: int,
    height: int,
    width: int,
    size: int,
    moves: Array,
    ridge: Real,
    motion: Array,
) -> None:
    """The motion of a row of blocks, which starts at ``first`` and ``second`` in the two images."""
    block = size
    if BLOCK:
        block = BLOCK
    for column in range(len(motion)):
        left = column * block
        here, there = first + left, second + left
        best = _best_move(values, levels, here, there, pitch, block, moves)
        dx, dy, step_x, step_y = 0, 0, ZERO, ZERO
        if best != UNCHANGED:
            dx, dy = moves[at(best), 0], moves[at(best), 1]
            there += dy * pitch + dx
            # Only pixels count that are off the border, and have a match inside the image.
            x0, x1 = max(1, -dx) - left, width - max(1, dx) - left
            y0, y1 = max(1, -dy) - top, height - max(1, dy) - top
            sums = _taylor_sums(values, here, there, pitch, block, x0, x1, y0, y1)
            step_x, step_y = _solve(sums[0], sums[1], sums[2], sums[3], sums[4], ridge)
        motion[column, 0] = np.float32(dx) + step_x
        motion[column, 1] = np.float32(dy) + step_y


def _copy_rows(image: Array, top: int, rows: int, rim: int, values: Array, start_row: int) -> None:
    """With ``rim`` more pixels at each side. Beyond the image, its border repeats."""
    height, width = image.shape[0], image.shape[1]
    for row in range(rows):
        pixels = image[at(min(max(top + row, 0), height - 1))]
        start = (start_row + row) * (width + 2 * rim) + rim
        for x in range(width):
            values[at(start + x)] = np.float32(pixels[x])
        for x in range(rim):
            values[at(start - 1 - x)] = np.float32(pixels[0])
            values[at(start + width + x)] = np.float32(pixels[at(width - 1)])


def _best_move(
    values: Array, levels: Array, here: int, there: int, pitch: int, block: int, moves: Array
) -> int:
    """Of the block at ``here``, which would be at ``there`` if it were still."""
    change = ZERO
    for y in range(block):
        for x in range(block):
            change += np.abs(values[at(here + y * pitch + x)] - values[at(there + y * pitch + x)])
    if change == ZERO:  # Most blocks of a silhouette end here.
        return UNCHANGED

    best, least = 0, np.int32(2**31 - 1)
    for move in range(len(moves)):
        start = there + moves[move, 1] * pitch + moves[move, 0]
        cost, short_cost = np.int32(0), np.int16(0)
        for y in range(block):
            for x in range(block):
                error = levels[at(here + y * pitch + x)] - levels[at(start + y * pitch + x)]
                cost = np.int32(cost + np.abs(np.int16(error)))
                short_cost = np.int16(short_cost + np.abs(np.int16(error)))
        if BLOCK:  # The sum then fits 16 bits, and the compiler drops the other.
            cost = np.int32(short_cost)
        best = move if cost < least else best
        least = min(cost, least)
    return best


def _taylor_sums(
    values: Array, here: int, there: int, pitch: int, block: int, x0: int, x1: int, y0: int, y1: int
) -> tuple[Real, ...]:
    """The terms of the least-squares problem, over those columns and rows of the block."""
    xx, xy, yy, error_x, error_y = ZERO, ZERO, ZERO, ZERO, ZERO
    for y in range(max(y0, 0), min(y1, block)):
        for x in range(block):
            pixel = here + y * pitch + x
            weight = ONE if (x >= x0) & (x < x1) else ZERO
            dx = weight * (values[at(pixel + 1)] - values[at(pixel - 1)])
            dy = weight * (values[at(pixel + pitch)] - values[at(pixel - pitch)])
            error = values[at(pixel)] - values[at(there + y * pitch + x)]
            xx += dx * dx
            xy += dx * dy
            yy += dy * dy
            error_x += error * dx
            error_y += error * dy
    return xx, xy, yy, error_x, error_y


def _solve(
    xx: Real, xy: Real, yy: Real, error_x: Real, error_y: Real, ridge: Real
) -> tuple[Real, Real]:
    trace = TINY if xx + yy < TINY else xx + yy
    xx, xy, yy = xx / trace + ridge, xy / trace, yy / trace + ridge
    divisor = HALF * trace * (xx * yy - xy * xy)
    step_x, step_y = (
        (yy * error_x - xy * error_y) / divisor,
        (xx * error_y - xy * error_x) / divisor,
    )
    return clamp(step_x, -ONE, ONE), clamp(step_y, -ONE, ONE)
