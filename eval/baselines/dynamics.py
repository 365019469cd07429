"""Deterministic learning on a lattice in NumPy, one pattern at a time. None uses gaittorch.

All are in float32, build the lattice's Gaussians from three short factors, and keep clear of
subnormal numbers. Each takes a share of the patterns, so that a process pool can use every core.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.signal import lfilter

Array = NDArray[Any]
Settings = dict[str, Any]
_CACHED_PROBES = 3  # Their regressors stay in a core's own cache while the patterns pass.


def regressors(states: Array, config: Settings) -> Array:
    axis = np.linspace(-1, 1, config["side"], dtype=np.float32)
    squares = ((states[..., None] - axis) / config["width"]) ** 2
    x, y, z = np.moveaxis(np.exp(-np.minimum(squares, 20)), -2, 0)
    plane = (y[..., :, None] * z[..., None, :]).reshape(*states.shape[:-1], 1, -1)
    values = (x[..., None] * plane).reshape(*states.shape[:-1], -1)
    return np.maximum(values, 1e-13, out=values)


def learn(patterns: Array, config: Settings) -> Array:
    """The adaptive law, with every step vectorised over the lattice."""
    a, kept = config["a"], 1 - config["step_s"] * config["sigma"]
    learned = []
    for states in patterns:
        inputs = regressors(states[:-1], config)
        scaled = inputs * (config["gain"] / (inputs**2).sum(1).max())
        steps = list(zip(inputs, scaled, np.diff(states, axis=0), strict=True))
        weights, total = np.zeros((2, 3, inputs.shape[1]), np.float32)
        for replay in range(config["replays"], 0, -1):
            error = np.zeros(3, np.float32)
            for regressor, update, change in steps:
                if replay == 1:
                    total += weights
                error = a * error + weights.dot(regressor) - change
                weights *= kept
                weights -= error[:, None] * update
        learned.append(total / (len(steps) * config["step_s"]))
    return np.stack(learned)


def errors_separately(weights: Array, probes: Array, config: Settings) -> Array:
    """Each pattern's estimator evaluates its own network, vectorised over frames and probes."""
    errors = np.empty((len(weights), len(probes)), np.float32)
    changes = np.diff(probes, axis=1)
    for row, pattern in zip(errors, weights * config["step_s"], strict=True):
        outputs = [
            regressors(probes[first : first + _CACHED_PROBES, :-1], config) @ pattern.T
            for first in range(0, len(probes), _CACHED_PROBES)
        ]
        residuals = lfilter([1], [1, -config["b"]], np.concatenate(outputs) - changes, axis=1)
        row[:] = np.abs(residuals).sum((1, 2))
    return errors / changes.shape[1]


def errors_shared(weights: Array, probes: Array, config: Settings) -> Array:
    """With the bank's own algebra: regressors are made and filtered once, for all patterns."""
    errors = np.empty((len(weights), len(probes)), np.float32)
    weights = np.ascontiguousarray(weights.transpose(0, 2, 1) * config["step_s"])
    for first in range(0, len(probes), _CACHED_PROBES):
        block = probes[first : first + _CACHED_PROBES]
        inputs, changes = regressors(block[:, :-1], config), np.diff(block, axis=1)
        for step in range(1, inputs.shape[1]):
            inputs[:, step] += config["b"] * inputs[:, step - 1]
            changes[:, step] += config["b"] * changes[:, step - 1]
        inputs = inputs.reshape(-1, inputs.shape[2])
        outputs = np.stack([inputs @ pattern for pattern in weights])
        residuals = outputs.reshape(len(weights), *changes.shape) - changes
        errors[:, first : first + len(block)] = np.abs(residuals).sum((2, 3))
    return errors / (probes.shape[1] - 1)
