"""For ``ops.smooth``."""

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
