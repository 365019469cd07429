"""Sums along time, for ``ops.harmonics`` and ``ops.gait_period``."""

import numpy as np

from gaittorch.runtime.primitives import ZERO, Array, at


def weighted_sums(
    item: int, values: Array, weights: Array, ends: Array, totals: Array, sums: Array
) -> None:
    """An item is one column of weights, over one sequence, for as many values as ``totals``."""
    chunks = (values.shape[1] + len(totals) - 1) // len(totals)
    first, row = item % chunks * len(totals), item // chunks
    sequence, column = row // weights.shape[1], row % weights.shape[1]
    count = min(len(totals), values.shape[1] - first)
    for index in range(count):
        totals[index] = ZERO
    for frame in range(ends[sequence], ends[sequence + 1]):
        weight, signals = weights[at(frame), column], values[at(frame)]
        for index in range(count):
            totals[index] += weight * np.float32(signals[at(first + index)])
    for index in range(count):
        sums[sequence, column, at(first + index)] = totals[index]


def window_power(
    item: int, signals: Array, waves: Array, rows: Array, sizes: Array, totals: Array, power: Array
) -> None:
    """An item is one signal in one window. A row of ``waves`` is cosines, sines and any padding."""
    window, channel = item // signals.shape[1], item % signals.shape[1]
    frames, size, spectrum = rows[window], sizes[window], power[window, channel]
    first, mean, is_still = signals[at(frames[0]), channel], ZERO, True
    for step in range(size):
        change = signals[at(frames[step]), channel] - first
        mean += change
        is_still = is_still & (change == ZERO)
    for index in range(len(totals)):
        totals[index] = ZERO
    if not is_still:  # The legs never reach many of the cells.
        mean /= np.float32(size)
        for step in range(size):
            value, wave = signals[at(frames[step]), channel] - first - mean, waves[at(frames[step])]
            for index in range(len(totals)):
                totals[index] += value * wave[index]
    for index in range(len(spectrum)):
        real, imaginary = totals[index], totals[at(len(spectrum) + index)]
        spectrum[index] = real * real + imaginary * imaginary
