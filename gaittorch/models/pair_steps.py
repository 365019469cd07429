"""Sequential minimal optimisation of many SVM problems of one size, in step.

The objective, the second-order choice of the working set, the stopping rule and the bias are
LIBSVM's (Fan, Chen and Lin, 2005). Each problem is written in beta = y * alpha, with

    lower <= beta <= upper,    sum(beta) = 0,    slope = y - K @ beta,

and is solved when no beta that can rise has a slope above that of one that can fall.
"""

import torch
from torch import Tensor

from gaittorch.models.pair_guess import first_guess
from gaittorch.models.pair_interior import BYTES_PER_KERNEL_VALUE, interior_point
from gaittorch.runtime.memory import budget_bytes, tiles

LEAST_CURVATURE = 1e-12
# A guess costs the cube of a problem's variables, and stepping about their square.
MOST_TO_GUESS = 40
_FAR = 1e30
_STEPS_BETWEEN_CHECKS = 4
# After so many steps, the interior-point method costs about as much as has been spent already.
_MIN_PATIENCE, _PATIENCE_PER_VARIABLE = 1000, 10


def solve_problems(
    gram: Tensor, samples: Tensor, signs: Tensor, bounds: Tensor, tolerance: float, most_steps: int
) -> tuple[Tensor, Tensor, int, int]:
    """Solve P problems with n variables each.

    In float64, those that converge slowly jump to the interior-point method's solution, and go on
    from there. A float32 kernel is too coarse for such problems.

    Args:
        samples: The rows of ``gram`` in each problem, shape (P, n).
        signs: y, shape (n,).
        bounds: y * C, shape (P, n).

    Returns:
        Beta, the biases, the steps taken, and the number of problems left unfinished.
    """
    if len(signs) <= MOST_TO_GUESS:
        beta, slope = first_guess(gram, samples, signs, bounds)
    else:
        beta, slope = torch.zeros_like(bounds), signs.expand_as(bounds).clone()
    patience = max(_MIN_PATIENCE, _PATIENCE_PER_VARIABLE * len(signs))
    fits = BYTES_PER_KERNEL_VALUE * len(signs) ** 2 <= budget_bytes(gram.device)
    can_jump = gram.dtype == torch.float64 and fits and patience < most_steps

    state = gram, samples, bounds, beta, slope
    steps, unsolved = _take_steps(*state, tolerance, patience if can_jump else most_steps)
    if can_jump and len(unsolved):
        for tile in tiles(len(unsolved), BYTES_PER_KERNEL_VALUE * len(signs) ** 2, gram.device):
            _jump(*state, signs, unsolved[tile], tolerance)
        further, unsolved = _take_steps(*state, tolerance, most_steps - steps)
        steps += further
    return beta, _bias(beta, slope, bounds), steps, len(unsolved)


def _jump(
    gram: Tensor,
    samples: Tensor,
    bounds: Tensor,
    beta: Tensor,
    slope: Tensor,
    signs: Tensor,
    chosen: Tensor,
    tolerance: float,
) -> None:
    """Move the ``chosen`` problems to the interior-point solution, in place, where it is better."""
    rows = samples[chosen]
    kernel = gram[rows[:, :, None], rows[:, None]]
    new_beta = interior_point(kernel, bounds[chosen], tolerance)
    new_slope = signs - (kernel @ new_beta[..., None])[..., 0]
    balanced = new_beta.sum(1).abs() <= 1e-12 * new_beta.abs().sum(1)
    gain = (new_beta * (signs + new_slope) - beta[chosen] * (signs + slope[chosen])).sum(1)
    better = balanced & (gain > 0)
    beta[chosen[better]], slope[chosen[better]] = new_beta[better], new_slope[better]


def _take_steps(
    gram: Tensor,
    samples: Tensor,
    bounds: Tensor,
    beta: Tensor,
    slope: Tensor,
    tolerance: float,
    most_steps: int,
) -> tuple[int, Tensor]:
    """Improve ``beta`` and ``slope`` in place. Returns the steps, and the problems left over."""
    all_beta, all_slope = beta, slope
    lower, upper = bounds.clamp(max=0), bounds.clamp(min=0)
    active = (_violation(slope, upper - beta, beta - lower) >= tolerance).nonzero()[:, 0]
    if not len(active):
        return 0, active
    samples, lower, upper, beta, slope = (
        state.index_select(0, active) for state in (samples, lower, upper, beta, slope)
    )
    diagonal = gram.diagonal()[samples].double()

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
                    return step, active[unsolved[:, 0]]
                keep = unsolved[:, 0].nonzero()[:, 0]
                active, samples, diagonal, lower, upper, beta, slope = (
                    state.index_select(0, keep)
                    for state in (active, samples, diagonal, lower, upper, beta, slope)
                )
                continue

        row_i = kernel_row(i)
        curvature = (diagonal + diagonal.gather(1, i)).sub_(row_i, alpha=2)
        length = gap / curvature.clamp_(min=LEAST_CURVATURE)
        j = (gap * length).max(1, keepdim=True).indices
        move = length.gather(1, j).minimum(rise.gather(1, i)).minimum(fall.gather(1, j)) * unsolved
        beta.scatter_add_(1, i, move).scatter_add_(1, j, -move).clamp_(lower, upper)
        slope.addcmul_(kernel_row(j).sub_(row_i), move)
        step += 1


def _masked(values: Tensor, room: Tensor) -> Tensor:
    """``values``, but far below any of them where ``room`` is 0. Much faster than ``where``."""
    return torch.add(values, room.sign().sub_(1), alpha=_FAR)


def _violation(slope: Tensor, rise: Tensor, fall: Tensor) -> Tensor:
    """How far the highest slope that can rise is above the lowest that can fall."""
    return _masked(slope, rise).amax(1) + _masked(-slope, fall).amax(1)


def _bias(beta: Tensor, slope: Tensor, bounds: Tensor) -> Tensor:
    """The mean slope of the free variables or, with none, the middle of what is allowed."""
    rise, fall = bounds.clamp(min=0) - beta, beta - bounds.clamp(max=0)
    # A variable that rounding left a hair from its bound is not free.
    hair = 1e-12 * beta.abs().amax(1, keepdim=True)
    rise, fall = (rise - hair).clamp_(min=0), (fall - hair).clamp_(min=0)
    free = rise.sign() * fall.sign()
    middle = (_masked(slope, rise).amax(1) - _masked(-slope, fall).amax(1)) / 2
    return torch.where(free.amax(1) > 0, (slope * free).sum(1) / free.sum(1), middle)
