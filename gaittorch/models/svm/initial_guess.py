"""A starting point for small SVM problems that is, for gait features, usually the solution.

With more features than samples, two classes are separable and most samples are support vectors.
Their dual variables then solve a linear system. The solver checks every guess by its own stopping
rule and goes on from there, so a poor guess costs time and never changes the result.
"""

import torch
from torch import Tensor


def initial_guess(
    gram: Tensor, samples: Tensor, signs: Tensor, bounds: Tensor
) -> tuple[Tensor, Tensor]:
    """A feasible beta for each problem, and the gradient there. The terms are those of smo.py."""
    # Problems go along the last axis, so that each step of the elimination is one vector operation.
    rows, limits, signs = samples.T.contiguous(), bounds.T.abs().contiguous(), signs[:, None]
    kernel = gram.new_empty(len(rows), *rows.shape)
    for k, row in enumerate(rows):  # Below the diagonal, each value would miss the cache.
        cells = rows[k:].add(row, alpha=len(gram)).flatten()
        torch.index_select(gram.view(-1), 0, cells, out=kernel[k, k:].view(-1))
        kernel[k + 1 :, k] = kernel[k, k + 1 :]

    alpha = (_unbounded_solution(kernel, signs, limits.sign()) * signs).nan_to_num_(0, 0, 0)
    alpha = alpha.double().clamp_(min=0).mul_(limits.sign())
    alpha /= (alpha / limits).nan_to_num_(0).amax(0).clamp_(min=1)
    alpha = alpha.minimum(limits)
    # The heavier class is scaled down until the two balance.
    positive, negative = (alpha * (signs > 0)).sum(0), (alpha * (signs < 0)).sum(0)
    beta = alpha * signs * (positive.minimum(negative) / positive.where(signs > 0, negative))
    beta.nan_to_num_(0)

    outputs = torch.zeros_like(beta)
    for row, weight in zip(kernel, beta, strict=True):
        outputs.addcmul_(row, weight)
    better_than_zero = (beta * (signs - outputs / 2)).sum(0) > 0
    return (beta * better_than_zero).T, (signs - outputs * better_than_zero).T


def _unbounded_solution(kernel: Tensor, signs: Tensor, in_use: Tensor) -> Tensor:
    """Put every sample on the margin, then release those whose alpha is negative, worst first."""
    signs, in_use = signs.to(kernel), in_use.to(kernel)
    # Where sum(beta) = 0, a constant added to the kernel changes nothing but makes it invertible.
    inverse = kernel + kernel.diagonal().mean(1).abs()
    for k in range(len(kernel)):  # Gauss-Jordan elimination, in place.
        pivot = inverse[k, k].reciprocal().nan_to_num_(0, 0, 0).mul_(in_use[k])
        column = inverse[:, k].clone()
        inverse[:, k], inverse[k, k] = 0, 1
        row = inverse[k] * pivot
        inverse.addcmul_(column[:, None], row, value=-1)
        inverse[k] = row
    beta = (inverse * signs).sum(1)

    def hold_at_zero(weights: Tensor) -> None:
        """Add the constraint ``weights . beta = 0``."""
        direction = (inverse * weights).sum(1)
        unit_step = (direction / (direction * weights).sum(0)).nan_to_num_(0, 0, 0)
        beta.addcmul_(unit_step, (beta * weights).sum(0), value=-1)
        inverse.addcmul_(unit_step[:, None], direction, value=-1)

    hold_at_zero(in_use)
    for _ in range(len(kernel) - 2):
        wrong = (beta * -signs).clamp_(min=0).mul_(in_use)
        worst = wrong.amax(0)
        if not worst.any():
            break
        chosen = (wrong - worst).sign_().add_(1).mul_(worst.sign())
        hold_at_zero(chosen)
        in_use = in_use - chosen
    return beta * in_use
