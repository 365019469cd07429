"""An interior-point method for the SVM problems on which sequential minimal optimisation crawls.

Changing two variables at a time takes millions of steps when features differ widely in scale, or
when classes overlap and C is large. Newton's method (Mehrotra's predictor-corrector) takes a few
dozen whatever the scale, but each costs the cube of the variables. It minimises

    alpha' Q alpha / 2 - sum(alpha),    y . alpha = 0,    0 <= alpha <= C,    Q = y y' * K.

The distances of alpha from its two bounds are its ``slacks``, and each has a multiplier.
"""

import torch
from torch import Tensor

BYTES_PER_KERNEL_VALUE = 40
_MAX_ITERATIONS = 200
_SHARE_OF_LONGEST_STEP = 0.99
_MIN_SHIFT, _SHIFT_GROWTH = 1e-15, 4


def interior_point(kernel: Tensor, bounds: Tensor, tolerance: float) -> Tensor:
    """Beta for P problems with n variables each. The terms are those of smo.py.

    Args:
        kernel: In float64, shape (P, n, n).
        bounds: y * C, or 0 for padding, shape (P, n).
    """
    # With y = 0, a variable that pads a problem touches no other.
    signs, costs = bounds.sign(), bounds.abs().where(bounds != 0, 1)
    hessian = (kernel * signs[:, None]).mul_(signs[..., None])
    # The most that one alpha can change a gradient. It makes slacks and gradients comparable.
    scale = hessian.abs().amax((1, 2)).maximum(1 / costs.amax(1))[:, None, None]

    positive, negative = bounds.clamp(min=0).sum(1, True), -bounds.clamp(max=0).sum(1, True)
    alpha = costs / 2 * positive.minimum(negative) / positive.where(signs > 0, negative)
    slacks = torch.stack([alpha, costs - alpha], 1)
    gradient = _product(hessian, alpha) - 1
    multipliers = torch.stack([gradient, -gradient], 1).clamp(min=0)
    multipliers += 1 + multipliers.mean((1, 2), keepdim=True)
    bias = alpha.new_zeros(len(alpha), 1)

    for _ in range(_MAX_ITERATIONS):
        # Solved, when of each slack and its multiplier one or the other is too small to matter.
        unsolved = (slacks * scale).minimum(multipliers).amax((1, 2)) > tolerance / 1000
        active = unsolved.nonzero()[:, 0]
        if not len(active):
            break
        slacks[active], multipliers[active], bias[active] = _newton_step(
            hessian[active], signs[active], slacks[active], multipliers[active], bias[active]
        )

    at_zero, at_cost = (slacks * scale < multipliers).unbind(1)
    beta = signs * slacks[:, 0].where(~at_cost, costs).where(~at_zero, 0)
    # The free variables make up what rounding the others to their bounds took from sum(beta).
    room = slacks.amin(1) * signs.abs() * ~(at_zero | at_cost)
    beta -= beta.sum(1, True) * (room / room.sum(1, True)).nan_to_num(0)
    return beta.clamp(bounds.clamp(max=0), bounds.clamp(min=0))


def _newton_step(
    hessian: Tensor, signs: Tensor, slacks: Tensor, multipliers: Tensor, bias: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    """The next slacks and multipliers, each of shape (P, 2, n), and the next bias."""
    alpha, products = slacks[:, 0], slacks * multipliers
    gradient = _product(hessian, alpha) - 1 + bias * signs
    imbalance = (signs * alpha).sum(1, True)
    factor = _shifted_cholesky(hessian, (multipliers / slacks).sum(1))
    along_signs = _cholesky_solve(factor, signs)

    def direction(wanted_products: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        barrier = wanted_products / slacks
        free = _cholesky_solve(factor, barrier[:, 0] - barrier[:, 1] - gradient)
        d_bias = ((signs * free).sum(1, True) + imbalance) / (signs * along_signs).sum(1, True)
        d_alpha = free - d_bias * along_signs
        d_slacks = torch.stack([d_alpha, -d_alpha], 1)
        d_multipliers = barrier - multipliers - multipliers * d_slacks / slacks
        shrinkage = -(d_slacks / slacks).minimum(d_multipliers / multipliers).amin((1, 2), True)
        length = (_SHARE_OF_LONGEST_STEP / shrinkage.clamp(min=0)).clamp(max=1)
        return d_slacks, d_multipliers, d_bias, length

    # How near a step straight at the solution gets tells how far to keep from the bounds.
    d_slacks, d_multipliers, _, length = direction(torch.zeros_like(products))
    gap = products.mean((1, 2), keepdim=True)
    new_products = (slacks + length * d_slacks) * (multipliers + length * d_multipliers)
    wanted = gap * (new_products.mean((1, 2), keepdim=True) / gap).clamp(max=1) ** 3
    d_slacks, d_multipliers, d_bias, length = direction(wanted - length * d_slacks * d_multipliers)
    return (
        slacks + length * d_slacks,
        multipliers + length * d_multipliers,
        bias + length[:, 0] * d_bias,
    )


def _shifted_cholesky(hessian: Tensor, diagonal: Tensor) -> Tensor:
    """Factor their sum, with as little added to the diagonal as makes it positive definite.

    Rounding leaves a singular kernel slightly indefinite, and a precomputed one can be far off.
    """
    shift = _MIN_SHIFT * hessian.diagonal(dim1=1, dim2=2).abs().amax(1, True) + 1e-300
    while True:
        factor, failed = torch.linalg.cholesky_ex((diagonal + shift).diag_embed().add_(hessian))
        retry = (failed[:, None] > 0) & shift.isfinite()
        if not retry.any():
            return factor
        shift = shift.where(~retry, _SHIFT_GROWTH * shift)


def _cholesky_solve(factor: Tensor, vectors: Tensor) -> Tensor:
    return torch.cholesky_solve(vectors[..., None], factor)[..., 0]


def _product(matrices: Tensor, vectors: Tensor) -> Tensor:
    return (matrices @ vectors[..., None])[..., 0]
