"""Sequential minimal optimisation of many SVM problems of one size, in step.

The objective, the second-order choice of the working set, the stopping rule and the bias are
LIBSVM's (Fan, Chen and Lin, 2005). Each problem is written in beta = y * alpha, with

    lower <= beta <= upper,    sum(beta) = 0,    gradient = y - K @ beta,

where the gradient is that of the dual objective, which is maximised. A problem is solved when
no beta that can rise has a gradient above that of one that can fall.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from gaittorch.models.svm.initial_guess import initial_guess
from gaittorch.models.svm.interior_point import BYTES_PER_KERNEL_VALUE, interior_point
from gaittorch.runtime.memory import budget_bytes, tiles

MIN_CURVATURE = 1e-12
# A guess costs the cube of a problem's variables, and stepping about their square.
MAX_GUESS_VARIABLES = 40
_HUGE = 1e30
_STEPS_BETWEEN_CHECKS = 4
# After so many steps, the interior-point method costs about as much as has been spent already.
_MIN_PATIENCE, _PATIENCE_PER_VARIABLE = 1000, 10


class _State(NamedTuple):
    """P problems of n variables. All but the kernel matrix have shape (P, n)."""

    gram: Tensor
    samples: Tensor
    bounds: Tensor
    beta: Tensor
    gradient: Tensor


def solve_problems(
    gram: Tensor, samples: Tensor, signs: Tensor, bounds: Tensor, tolerance: float, max_steps: int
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
    if len(signs) <= MAX_GUESS_VARIABLES:
        beta, gradient = initial_guess(gram, samples, signs, bounds)
    else:
        beta, gradient = torch.zeros_like(bounds), signs.expand_as(bounds).clone()
    patience = max(_MIN_PATIENCE, _PATIENCE_PER_VARIABLE * len(signs))
    jump_bytes = BYTES_PER_KERNEL_VALUE * len(signs) ** 2
    fits = jump_bytes <= budget_bytes(gram.device)
    can_jump = gram.dtype == torch.float64 and fits and patience < max_steps

    state = _State(gram, samples, bounds, beta, gradient)
    steps, unsolved = _take_steps(state, tolerance, patience if can_jump else max_steps)
    if can_jump and len(unsolved):
        for tile in tiles(len(unsolved), jump_bytes, gram.device):
            _jump_to_interior_point(state, signs, unsolved[tile], tolerance)
        further, unsolved = _take_steps(state, tolerance, max_steps - steps)
        steps += further
    return beta, _bias(beta, gradient, bounds), steps, len(unsolved)


def _jump_to_interior_point(state: _State, signs: Tensor, chosen: Tensor, tolerance: float) -> None:
    """Move the ``chosen`` problems to the interior-point solution, in place, where it is better."""
    gram, samples, bounds, beta, gradient = state
    rows = samples[chosen]
    kernel = gram[rows[:, :, None], rows[:, None]]
    new_beta = interior_point(kernel, bounds[chosen], tolerance)
    new_gradient = signs - (kernel @ new_beta[..., None])[..., 0]
    balanced = new_beta.sum(1).abs() <= 1e-12 * new_beta.abs().sum(1)
    gain = (new_beta * (signs + new_gradient) - beta[chosen] * (signs + gradient[chosen])).sum(1)
    better = balanced & (gain > 0)
    beta[chosen[better]], gradient[chosen[better]] = new_beta[better], new_gradient[better]


def _take_steps(state: _State, tolerance: float, max_steps: int) -> tuple[int, Tensor]:
    """Improve ``beta`` and ``gradient`` in place. Returns the steps, and the problems left over."""
    gram, samples, bounds, beta, gradient = state
    lower, upper = bounds.clamp(max=0), bounds.clamp(min=0)
    active = (_violation(gradient, upper - beta, beta - lower) >= tolerance).nonzero()[:, 0]
    if not len(active):
        return 0, active
    samples, lower, upper, beta, gradient = (
        part.index_select(0, active) for part in (samples, lower, upper, beta, gradient)
    )
    diagonal = gram.diagonal()[samples].double()

    def kernel_row(index: Tensor) -> Tensor:
        return gram.take(samples.gather(1, index) * len(gram) + samples).double()

    step = 0
    while True:
        rise, fall = upper - beta, beta - lower
        highest, i = _mask(gradient, rise).max(1, keepdim=True)
        # How far each variable that can fall is below the highest one that can rise.
        gap = (highest - gradient).mul_(fall.sign()).clamp_(min=0)
        unsolved = gap.amax(1, keepdim=True) >= tolerance

        if step % _STEPS_BETWEEN_CHECKS == 0 or step == max_steps:
            left = int(unsolved.sum())
            # Solved problems are dropped once they are a quarter of those in hand.
            if 4 * left <= 3 * len(active) or step == max_steps:
                state.beta[active], state.gradient[active] = beta, gradient
                if not left or step == max_steps:
                    return step, active[unsolved[:, 0]]
                keep = unsolved[:, 0].nonzero()[:, 0]
                active, samples, diagonal, lower, upper, beta, gradient = (
                    part.index_select(0, keep)
                    for part in (active, samples, diagonal, lower, upper, beta, gradient)
                )
                continue

        row_i = kernel_row(i)
        curvature = (diagonal + diagonal.gather(1, i)).sub_(row_i, alpha=2)
        length = gap / curvature.clamp_(min=MIN_CURVATURE)
        j = (gap * length).max(1, keepdim=True).indices
        move = length.gather(1, j).minimum(rise.gather(1, i)).minimum(fall.gather(1, j)) * unsolved
        beta.scatter_add_(1, i, move).scatter_add_(1, j, -move).clamp_(lower, upper)
        gradient.addcmul_(kernel_row(j).sub_(row_i), move)
        step += 1


def _mask(values: Tensor, room: Tensor) -> Tensor:
    """``values``, but far below any of them where ``room`` is 0. Much faster than ``where``."""
    return torch.add(values, room.sign().sub_(1), alpha=_HUGE)


def _violation(gradient: Tensor, rise: Tensor, fall: Tensor) -> Tensor:
    """How far the highest gradient that can rise is above the lowest that can fall."""
    return _mask(gradient, rise).amax(1) + _mask(-gradient, fall).amax(1)


def _bias(beta: Tensor, gradient: Tensor, bounds: Tensor) -> Tensor:
    """The mean gradient of the free variables or, with none, the middle of what is allowed."""
    rise, fall = bounds.clamp(min=0) - beta, beta - bounds.clamp(max=0)
    # A variable that only rounding keeps from its bound is not free.
    rounding = 1e-12 * beta.abs().amax(1, keepdim=True)
    rise, fall = (rise - rounding).clamp_(min=0), (fall - rounding).clamp_(min=0)
    free = rise.sign() * fall.sign()
    middle = (_mask(gradient, rise).amax(1) - _mask(-gradient, fall).amax(1)) / 2
    return torch.where(free.amax(1) > 0, (gradient * free).sum(1) / free.sum(1), middle)
