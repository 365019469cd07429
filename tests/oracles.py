"""Slow and obvious definitions in float64, written from the papers and not from the source."""

import math
from itertools import product

import numpy as np
from scipy import ndimage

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


def direction_histogram(dx, dy, bins):
    """The mean length of vectors by their direction. One on a boundary goes to the upper bin."""
    histogram = np.zeros(bins)
    for x, y in zip(dx.ravel().tolist(), dy.ravel().tolist(), strict=True):
        degrees = round(math.degrees(math.atan2(y, x)), 9) % 360
        histogram[int(degrees * bins / 360)] += math.hypot(x, y)
    return histogram / dx.size


def row_reach(row):
    """How far a row's foreground reaches to the left and to the right of the centre."""
    columns, centre = np.flatnonzero(row), len(row) // 2
    return np.array([centre - columns[0], columns[-1] + 1 - centre] if len(columns) else [0, 0])


def body_geometry(mask):
    """Top, bottom, left, right, centre and area of the largest connected blob."""
    blobs, count = ndimage.label(mask)
    if not count:
        return np.zeros(6)
    rows, columns = np.nonzero(blobs == 1 + np.bincount(blobs.ravel())[1:].argmax())
    area_before = [np.sum(columns < x) for x in range(mask.shape[1] + 1)]
    centre = np.interp(len(rows) / 2, area_before, range(len(area_before)))
    box = rows.min(), rows.max() + 1, columns.min(), columns.max() + 1
    return np.array([*box, round(centre * 1024) / 1024, len(rows)])


def aligned_body(image, height, width):
    """The pixel nearest to each point of a grid over the body, whose centre is at ``width / 2``."""
    top, bottom, left, right, centre, _ = body_geometry(image)
    scale, result = (bottom - top) / height, np.zeros((height, width))
    for y, x in np.ndindex(height, width):
        column = math.floor(centre + (x + 0.5 - width / 2) * scale)
        if left <= column < right:
            result[y, x] = image[int(top + (y + 0.5) * scale), column]
    return result


def block_motion(first, second, block, radius):
    """Exhaustive matching, and one ridge-regularised Taylor step (Chan, Vo and Nguyen)."""
    height, width = first.shape
    gradient = np.stack(np.gradient(first)[::-1], 2)
    motion = np.zeros((height // block, width // block, 2))
    moves = list(product(range(-radius, radius + 1), repeat=2))
    for row, column in np.ndindex(motion.shape[:2]):
        y, x = np.mgrid[row * block : (row + 1) * block, column * block : (column + 1) * block]
        errors = [
            first[y, x] - second[(y + dy).clip(0, height - 1), (x + dx).clip(0, width - 1)]
            for dx, dy in moves
        ]
        best = np.abs(errors).sum((1, 2)).argmin()
        dx, dy = moves[best]
        has_gradient = (y > 0) & (y < height - 1) & (x > 0) & (x < width - 1)
        seen = has_gradient & (y + dy >= 0) & (y + dy < height) & (x + dx >= 0) & (x + dx < width)
        system = gradient[y, x][seen]
        normal = system.T @ system
        normal += 1e-3 * normal.trace() * np.eye(2)
        step = np.linalg.solve(normal, system.T @ errors[best][seen])
        motion[row, column] = step.clip(-1, 1) + moves[best]
    return motion
