"""The estimators' errors, before and after the product with the patterns' weights.

The estimators are linear and share their pole. So their input, the drive, is filtered once, in
place of each one's error, and an error is then a product with the pattern's weights.
"""

import math

import torch
from torch import Tensor

from gaittorch.ops.segments import segment_sum, starts
from gaittorch.runtime.cuda_kernels import CudaKernel
from gaittorch.runtime.kernels import example_values

_THREADS = 256


def drive_of(regressors: Tensor, changes: Tensor, valid: Tensor, step_s: float) -> Tensor:
    """T S(x[k]) beside x[k+1] - x[k], shape (N, K, C + D). It is 0 at steps that are not valid."""
    drive = torch.cat([regressors, changes], 2)
    drive[..., : regressors.shape[2]].mul_(valid[..., None].to(drive) * step_s)
    return drive


def filter_step(drive: Tensor, previous: Tensor, valid: Tensor, b: float) -> None:
    """One step of the filter, in place, for a ``drive`` of shape (N, C + D)."""
    drive.addcmul_(previous, valid[:, None].to(drive.dtype), value=b)


def filtered_drive(
    regressors: Tensor, changes: Tensor, valid: Tensor, *, step_s: float, b: float, rows: int
) -> Tensor:
    """The filtered drive at the valid steps, end to end, shape (rows, C + D).

    Args:
        regressors, changes, valid: Shapes (N, K, C), (N, K, D) and (N, K).
        rows: How many steps are valid. Counting them here would make a GPU wait.
    """
    (count, steps, centres), signals = regressors.shape, changes.shape[2]
    if FILTER_KERNEL.accepts(regressors, changes):
        drive = regressors.new_empty(rows, centres + signals)
        inputs = (part.contiguous() for part in (regressors, changes, valid))
        arguments = starts(valid.sum(1)), drive, count, steps, centres, signals, step_s, b
        blocks = math.ceil(count * drive.shape[1] / _THREADS)
        FILTER_KERNEL.launch(blocks, _THREADS, *inputs, *arguments)
        return drive
    drive = drive_of(regressors, changes, valid, step_s)
    for step in range(1, steps):
        filter_step(drive[:, step], drive[:, step - 1], valid[:, step], b)
    return drive[valid]


def deviations(predicted: Tensor, drive: Tensor) -> Tensor:
    """|r|, in place of ``predicted`` (rows, patterns, D): the drive's product with the weights."""
    return predicted.sub_(drive[:, None, -predicted.shape[2] :]).abs_()


def mean_norms(predicted: Tensor, drive: Tensor, counts: Tensor) -> Tensor:
    """The mean L1 norm of r over each probe's ``counts`` rows, shape (N, patterns).

    It may overwrite ``predicted``.
    """
    _, patterns, signals = predicted.shape
    if signals <= _THREADS and NORMS_KERNEL.accepts(predicted, drive):
        means = predicted.new_empty(len(counts), patterns)
        parts = math.ceil(patterns / (_THREADS // signals))
        inputs = (part.contiguous() for part in (predicted, drive, starts(counts), counts))
        arguments = means, patterns, drive.shape[1] - signals, signals, parts
        NORMS_KERNEL.launch(len(counts) * parts, _THREADS, *inputs, *arguments)
        return means
    sums = segment_sum(deviations(predicted, drive).flatten(1), counts)
    return sums.unflatten(1, (patterns, signals)).sum(2) / counts[:, None]


def _filter_example(device: torch.device) -> Tensor:
    valid = (torch.arange(33, device=device) % 7 > 0).view(3, 11)
    regressors, changes = example_values(device, 3, 11, 9).split(6, 2)
    changes = changes * valid[..., None]
    return filtered_drive(regressors, changes, valid, step_s=0.25, b=0.5, rows=28)


def _norms_example(device: torch.device) -> Tensor:
    predicted, drive = example_values(device, 15, 5, 3), example_values(device, 15, 7)
    return mean_norms(predicted, drive, torch.tensor([11, 4], device=device))


FILTER_KERNEL = CudaKernel("estimator_filter", _filter_example)
NORMS_KERNEL = CudaKernel("estimator_norms", _norms_example)
