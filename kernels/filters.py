"""For ``ops.smooth`` and ``ops.dynamic_images``."""

import numpy as np

from gaittorch.runtime.primitives import Array, Real, at


def smooth(item: int, images: Array, scale: Real, sums: Array, smoothed: Array) -> None:
    """An item is a row of pixels. ``images`` may have further columns, which are ignored."""
    height, width = smoothed.shape[1], smoothed.shape[2]
    image, y = item // height, item % height
    above, below = images[image, max(y - 1, 0)], images[image, min(y + 1, height - 1)]
    row, result = images[image, y], smoothed[image, y]
    for x in range(width):
        centre = np.float32(row[x])
        sums[at(x + 1)] = np.float32(above[x]) + np.float32(below[x]) + (centre + centre)
    sums[0] = sums[1]
    sums[at(width + 1)] = sums[at(width)]
    for x in range(width):
        centre = sums[at(x + 1)]
        result[x] = (sums[x] + sums[at(x + 2)] + (centre + centre)) * scale


def moving_edges(
    item: int, images: Array, motion: Array, block: int, speeds: Array, pictures: Array
) -> None:
    """An item is a row of blocks. Pixels beyond the last whole block move with it."""
    height, width = images.shape[1], images.shape[2]
    rows, columns = motion.shape[1], motion.shape[2]
    image, row = item // rows, item % rows
    for column in range(columns):
        dx, dy = motion[image, row, column, 0], motion[image, row, column, 1]
        speed = np.sqrt(dx * dx + dy * dy)
        for x in range(column * block, width if column == columns - 1 else (column + 1) * block):
            speeds[at(x)] = speed
    for y in range(row * block, height if row == rows - 1 else (row + 1) * block):
        reach = 1 if (y > 0) & (y < height - 1) else 0  # On the border, a gradient is 0.
        above, pixels, below = images[image, y - reach], images[image, y], images[image, y + reach]
        picture = pictures[image, y]
        for x in range(1, width - 1):
            dx, dy = pixels[at(x + 1)] - pixels[at(x - 1)], below[x] - above[x]
            picture[x] = np.sqrt(dx * dx + dy * dy) * speeds[x]
        for side in range(2):
            x = side * (width - 1)
            picture[x] = np.abs(below[x] - above[x]) * speeds[x]
