"""Slow and obvious definitions in float64, written from the papers and not from the source."""

import numpy as np

CLOCKWISE = [(-1, -1), (-1, 0), (-1, 1), (0, 1), (1, 1), (1, 0), (1, -1), (0, -1)]


def pattern_histogram(image, threshold):
    """Equations 2 to 5 of Binsaadoon and El-Alfy. A threshold of 0 gives crisp patterns."""
    image = np.asarray(image, np.float64)
    bits = (np.arange(256)[:, None] >> np.arange(8)) & 1
    histogram = np.zeros(256)
    for y in range(1, image.shape[0] - 1):
        for x in range(1, image.shape[1] - 1):
            steps = np.array([image[y + dy, x + dx] - image[y, x] for dy, dx in CLOCKWISE])
            one = np.clip((threshold + steps) / (2 * threshold), 0, 1) if threshold else steps >= 0
            histogram += np.where(bits, one, 1.0 - one).prod(1)
    return histogram / histogram.sum()
