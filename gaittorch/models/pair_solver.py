"""The dual problems of a one-against-one SVM, all solved together.

The objective, the second-order choice of the working set, the stopping rule and the bias are
LIBSVM's (Fan, Chen and Lin, 2005). Each problem is written in beta = y * alpha, with

    lower <= beta <= upper,    sum(beta) = 0,    slope = y - K @ beta,

and is solved when no beta that can rise has a slope above that of one that can fall.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import combinations_with_replacement

import torch
from torch import Tensor

from gaittorch.models.pair_guess import first_guess
from gaittorch.ops.segments import starts
from gaittorch.runtime.memory import tiles

_LEAST_CURVATURE = 1e-12
_FAR = 1e30
_STEPS_BETWEEN_CHECKS = 4
_BYTES_PER_VARIABLE = 128
# A guess costs the cube of a problem's variables, and stepping about their square.
_MOST_TO_GUESS = 40


@dataclass(frozen=True)
class PairSolution:
    """The binary classifiers of all pairs of C classes, over N samples sorted by class.

    Class i beats class j by ``own(i, j) - own(j, i) + bias[i, j]``, where ``own(i, j)`` sums
    ``alpha[j, s] * K(x, s)`` over the samples ``s`` of class i.

    Attributes:
        alpha: Each sample's dual variable against each class, shape (C, N).
        bias: Antisymmetric, shape (C, C).
        sizes: Samples in each class, shape (C,).
        steps: The most steps that any pair took.
        unfinished: Pairs that were stopped before they met the tolerance.
    """

    alpha: Tensor
    bias: Tensor
    sizes: Tensor
    steps: int
    unfinished: int


def solve_pairs(
    gram: Tensor, sizes: Tensor, costs: Tensor, *, tolerance: float, most_steps: int
) -> PairSolution:
    """Solve every pair of classes.

    Args:
        gram: The kernel matrix of samples sorted by class, shape (N, N).
        sizes: Samples in each class, shape (C,).
        costs: The bound C on each class's dual variables, shape (C,).
    """
    classes = len(sizes)
    alpha, bias = gram.new_zeros(classes, len(gram)), gram.new_zeros(classes, classes)
    first_sample = starts(sizes)
    steps = unfinished = 0
    for first, second, widths in _pair_tiles(sizes):
        # Each variable's place in its class. Those past the end pad the tile, and are held at 0.
        place = torch.cat([torch.arange(width, device=gram.device) for width in widths])
        side = (torch.arange(len(place), device=gram.device) >= widths[0]).long()
        pair = torch.stack([first, second], 1)
        own, rival = pair[:, side], pair[:, 1 - side]
        real = place < sizes[own]
        samples = first_sample[own] + place * real
        signs = (1 - 2 * side).double()
        bounds = costs[own].double() * real * signs

        beta, offset, taken, stopped = _solve(gram, samples, signs, bounds, tolerance, most_steps)
        alpha.view(-1).index_add_(
            0, (rival * len(gram) + samples).flatten(), beta.abs().flatten().to(alpha)
        )
        bias[first, second], bias[second, first] = offset.to(bias), -offset.to(bias)
        steps, unfinished = max(steps, taken), unfinished + stopped
    return PairSolution(alpha, bias, sizes, steps, unfinished)


def _pair_tiles(sizes: Tensor) -> Iterator[tuple[Tensor, Tensor, tuple[int, int]]]:
    """Tiles of pairs, with the padded size of each side. No class grows to twice its size."""
    groups = []
    remaining = sizes.argsort(descending=True, stable=True)
    while len(remaining):
        width = int(sizes[remaining[0]])
        alike = int((2 * sizes[remaining] > width).sum())
        groups.append((remaining[:alike].sort().values, width))
        remaining = remaining[alike:]
    for (rows, row_width), (columns, column_width) in combinations_with_replacement(groups, 2):
        # Within one group, each class meets those after it; across two, all of the other's.
        skipped = torch.arange(1, len(rows) + 1, device=sizes.device) * (rows is columns)
        ends = (len(columns) - skipped).cumsum(0)
        width = row_width + column_width
        pair_bytes = width * max(_BYTES_PER_VARIABLE, 16 * min(width, _MOST_TO_GUESS))
        for tile in tiles(int(ends[-1]), pair_bytes, sizes.device, least=64):
            pair = torch.arange(tile.start, tile.stop, device=sizes.device)
            row = torch.searchsorted(ends, pair, right=True)
            yield rows[row], columns[pair - ends[row] + len(columns)], (row_width, column_width)


def _solve(
    gram: Tensor, samples: Tensor, signs: Tensor, bounds: Tensor, tolerance: float, most_steps: int
) -> tuple[Tensor, Tensor, int, int]:
    """Sequential minimal optimisation of P problems with n variables each, in step.

    Args:
        samples: The rows of ``gram`` in each problem, shape (P, n).
        signs: y, shape (n,).
        bounds: y * C, shape (P, n).

    Returns:
        Beta, the biases, the steps taken, and the number of problems left unfinished.
    """
    if len(signs) <= _MOST_TO_GUESS:
        beta, slope = first_guess(gram, samples, signs, bounds)
    else:
        beta, slope = torch.zeros_like(bounds), signs.expand_as(bounds).clone()
    all_beta, all_slope = beta.clone(), slope.clone()
    lower, upper = bounds.clamp(max=0), bounds.clamp(min=0)
    diagonal = gram.diagonal()[samples].double()
    active = torch.arange(len(samples), device=gram.device)

    def kernel_row(index: Tensor) -> Tensor:
        return gram.take(samples.gather(1, index) * len(gram) + samples).double()

    step = 0
    while True:
        rise, fall = upper - beta, beta - lower
        highest, i = _masked(slope, rise).max(1, keepdim=True)
        # How far each variable that can fall is below the highest one that can rise.
        gap = (highest - slope).mul_(fall.sign()).clamp_(min=0)
        unsolved = gap.amax(1, keepdim=True) >= tolerance

        if step % _STEPS_BETWEEN_CHECKS == 0 or step == most_steps:
            left = int(unsolved.sum())
            if 4 * left <= 3 * len(active) or step == most_steps:
                all_beta[active], all_slope[active] = beta, slope
                if not left or step == most_steps:
                    return all_beta, _bias(all_beta, all_slope, bounds), step, left
                keep = unsolved[:, 0].nonzero()[:, 0]
                active, samples, diagonal, lower, upper, beta, slope = (
                    state.index_select(0, keep)
                    for state in (active, samples, diagonal, lower, upper, beta, slope)
                )
                continue

        row_i = kernel_row(i)
        curvature = (diagonal + diagonal.gather(1, i)).sub_(row_i, alpha=2)
        length = gap / curvature.clamp_(min=_LEAST_CURVATURE)
        j = (gap * length).max(1, keepdim=True).indices
        move = length.gather(1, j).minimum(rise.gather(1, i)).minimum(fall.gather(1, j)) * unsolved
        beta.scatter_add_(1, i, move).scatter_add_(1, j, -move).clamp_(lower, upper)
        slope.addcmul_(kernel_row(j).sub_(row_i), move)
        step += 1


def _masked(values: Tensor, room: Tensor) -> Tensor:
    """``values``, but far below any of them where ``room`` is 0. Much faster than ``where``."""
    return torch.add(values, room.sign().sub_(1), alpha=_FAR)


def _bias(beta: Tensor, slope: Tensor, bounds: Tensor) -> Tensor:
    """The mean slope of the free variables or, with none, the middle of what is allowed."""
    rise, fall = bounds.clamp(min=0) - beta, beta - bounds.clamp(max=0)
    # A variable that rounding left a hair from its bound is not free.
    hair = 1e-12 * beta.abs().amax(1, keepdim=True)
    rise, fall = (rise - hair).clamp_(min=0), (fall - hair).clamp_(min=0)
    free = rise.sign() * fall.sign()
    middle = (_masked(slope, rise).amax(1) - _masked(-slope, fall).amax(1)) / 2
    return torch.where(free.amax(1) > 0, (slope * free).sum(1) / free.sum(1), middle)
