"""Block matching and its Taylor step, for ``ops.subpixel_motion``.

An item is a row of blocks of one pair of images. The rows that it needs of both are copied end to
end, so a block is known by the place of its first pixel there, and its rows lie ``pitch`` apart.
"""

import numpy as np

from gaittorch.runtime.primitives import HALF, ONE, ZERO, Array, Real, at, clamp

BLOCK = 0  # If the size is given here, a block is unrolled into vector instructions.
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
    if BLOCK:
        block = BLOCK
    pair, row = item // motion.shape[1], item % motion.shape[1]
    height, width, rim = first.shape[1], first.shape[2], max(radius, 1)
    pitch, top = width + 2 * rim, row * block
    _copy_rows(first[pair], top - 1, block + 2, rim, values, 0)
    _copy_rows(second[pair], top - radius, block + 2 * radius, rim, values, block + 2)
    low, spread = lows[pair], spreads[pair]
    for index in range(len(values)):
        value = (values[index] - low) / spread
        values[index] = value
        levels[index] = np.int16(value * top_level if value > ZERO else ZERO)

    for column in range(motion.shape[2]):
        left = column * block
        here = pitch + rim + left
        there = (block + 2 + radius) * pitch + rim + left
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
        motion[pair, row, column, 0] = np.float32(dx) + step_x
        motion[pair, row, column, 1] = np.float32(dy) + step_y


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
        start, cost = there + moves[move, 1] * pitch + moves[move, 0], np.int32(0)
        for y in range(block):
            for x in range(block):
                error = levels[at(here + y * pitch + x)] - levels[at(start + y * pitch + x)]
                cost = np.int32(cost + np.abs(np.int16(error)))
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
