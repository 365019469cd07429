"""Learning the weights of RBF networks from trajectories, many patterns at once.

Weights that start at zero stay in the span of the regressors that they have met. So both rules
here work on a pattern's steps-by-steps Gram matrix, and find a coefficient for each step.
"""

import math
from dataclasses import dataclass
from numbers import Integral

import torch
from torch import Tensor

from gaittorch.models.base import check_positive
from gaittorch.models.dynamics.rbf import RBFNetwork, gaussians
from gaittorch.models.dynamics.trajectories import sample_counts, steps_of
from gaittorch.runtime.cuda_kernels import WARP, CudaKernel, most_shared_bytes
from gaittorch.runtime.devices import full_precision
from gaittorch.runtime.errors import InputError
from gaittorch.runtime.kernels import example_values
from gaittorch.runtime.memory import tiles

_WARPS = 16
_MAX_KERNEL_STEPS = 160


@dataclass(frozen=True)
class AdaptiveLaw:
    """Deterministic learning: the sampled adaptive law with sigma-modification.

    With e = xhat - x, W[0] = 0 and the step T::

        xhat[k+1] = x[k] + a e[k] + T W[k]' S(x[k])
        W[k+1]    = W[k] - T (gamma S(x[k]) e[k+1]' + sigma W[k])

    The error starts from 0 at each replay and after each gap. The result is the mean of W[k] over
    the steps of the last replay.

    Args:
        gain: q = T^2 gamma max|S|^2, with the maximum taken along each pattern's own orbit.
        a: The identifier's pole.
        sigma: The weights' leak, per second.
        replays: Passes over each pattern. The time grows with their logarithm.

    Example:
        >>> import torch
        >>> from gaittorch.models import AdaptiveLaw, EstimatorBank
        >>> rising = 0.04 * torch.arange(20.0).view(1, 20, 1)  # dx/dt is 1.
        >>> bank = EstimatorBank([[0.4]], width=9.0, rule=AdaptiveLaw(gain=0.1)).fit(rising, [0])
        >>> round(bank.weights_.item(), 1)
        1.0
    """

    gain: float = 0.2
    a: float = 0.2
    sigma: float = 1e-3
    replays: int = 50

    def check(self, step_s: float) -> None:
        """Raise ``InputError`` if the weights can grow without bound at a step of ``step_s``."""
        if not abs(self.a) < 1:
            raise InputError(f"a must be above -1 and below 1, not {self.a}.")
        if not 0 <= self.sigma * step_s < 1:
            raise InputError(
                f"sigma must be 0 or more and below {1 / step_s:g}, one over the step, "
                f"not {self.sigma}."
            )
        limit = (1 - abs(self.a)) * (2 - self.sigma * step_s)
        if not 0 < self.gain < limit:
            raise InputError(
                f"gain must be above 0 and below {limit:.6g} for stable learning with a={self.a} "
                f"and sigma={self.sigma}, not {self.gain}. Lower it, or bring a nearer to 0."
            )
        if not isinstance(self.replays, Integral) or self.replays < 1:
            raise InputError(f"replays must be a whole number from 1 up, not {self.replays!r}.")

    def coefficients(self, gram: Tensor, changes: Tensor, valid: Tensor, step_s: float) -> Tensor:
        """Run the law on each pattern.

        Args:
            gram: S S' of N patterns, shape (N, K, K), with zeros at steps that are not valid.
            changes: x[k+1] - x[k], shape (N, K, D), likewise.
            valid: Which steps have both their ends, shape (N, K).
            step_s: The step T, in seconds.

        Returns:
            The alpha of shape (N, K, D) for which T W = S' alpha.
        """
        log_kept = math.log1p(-self.sigma * step_s)
        live = valid[..., None].to(gram.dtype)
        count, done = live.sum(1, keepdim=True), live.cumsum(1)
        rate = self.gain / gram.diagonal(0, 1, 2).amax(1)[:, None, None]
        if _fits_kernel(gram, changes):
            patterns, steps, signals = changes.shape
            columns, shared_bytes = _kernel_layout(steps)
            scratch, alpha = gram.new_empty(patterns, steps, columns), gram.new_empty(changes.shape)
            settings = steps, signals, self.replays, self.a, log_kept
            tensors = [part.contiguous() for part in (gram, changes, done, rate, scratch, alpha)]
            KERNEL.launch(patterns, _WARPS * WARP, *tensors, *settings, shared_bytes=shared_bytes)
            return alpha

        # Within a replay each error is linear in the earlier ones: a triangular system. Its
        # solution is the errors as an affine function of the coefficients at the replay's start.
        system = (done - 1 - done.mT).clamp_(min=0).mul_(log_kept).exp_().mul_(gram).mul_(rate)
        system.diagonal(-1, 1, 2).sub_(self.a * live[:, 1:, 0])
        sources = torch.cat([gram * ((done - 1) * log_kept).exp(), -changes], 2)
        errors = torch.linalg.solve_triangular(system, sources, upper=False, unitriangular=True)

        # So a whole replay is an affine map too: alpha -> alpha + drift @ alpha + shift.
        later = (count - done) * log_kept
        update = errors * (-rate * later.exp())
        update.diagonal(0, 1, 2).add_((count[:, 0] * log_kept).expm1())
        alpha = _iterate_from_zero(update, self.replays - 1)

        def lifetime(steps: Tensor) -> Tensor:
            """The sum, over so many steps, of what the leak leaves of 1."""
            return (steps * log_kept).expm1() / math.expm1(log_kept) if log_kept else steps

        last_errors = _apply_affine(errors, alpha)
        return (lifetime(count) * alpha - rate * lifetime(count - done) * last_errors) / count


@dataclass(frozen=True)
class RidgeFit:
    """The closed form: the least sum of |T W' S(x[k]) - (x[k+1] - x[k])|^2 and a penalty on W.

    Args:
        ridge: The weight of |T W|^2, as a share of max|S|^2 along the pattern's orbit.

    Example:
        >>> import torch
        >>> from gaittorch.models import EstimatorBank, RidgeFit
        >>> rising = 0.04 * torch.arange(20.0).view(1, 20, 1)  # dx/dt is 1.
        >>> bank = EstimatorBank([[0.4]], width=9.0, rule=RidgeFit(0.01)).fit(rising, [0])
        >>> round(bank.weights_.item(), 1)
        1.0
    """

    ridge: float = 0.1

    def check(self, step_s: float) -> None:
        """Raise ``InputError`` unless the ridge is above 0. Any ``step_s`` will do."""
        check_positive(ridge=self.ridge)

    def coefficients(self, gram: Tensor, changes: Tensor, valid: Tensor, step_s: float) -> Tensor:
        """Solve the ridge regression of each pattern.

        Args:
            gram, changes, valid, step_s: As for :meth:`AdaptiveLaw.coefficients`.

        Returns:
            The alpha of shape (N, K, D) for which T W = S' alpha.
        """
        penalty = self.ridge * gram.diagonal(0, 1, 2).amax(1, keepdim=True)
        system = gram + penalty.expand_as(valid).diag_embed()
        factor, failed = torch.linalg.cholesky_ex(system)
        if failed.any():
            raise InputError(f"ridge={self.ridge} is lost in {gram.dtype}'s rounding. Raise it.")
        return torch.cholesky_solve(changes, factor)


@full_precision()
def learn(
    network: RBFNetwork, rule: AdaptiveLaw | RidgeFit, states: Tensor, step_s: float, *, out: Tensor
) -> None:
    """Write into ``out`` (N, D, C) the weights for each trajectory of ``states`` (N, K, D)."""
    first, rest = network.factors()
    split, signals = first.shape[1], states.shape[2]
    # Patterns of like length go together, so that little of the work is on padding.
    lengths, order = sample_counts(states).sort(stable=True)
    counts = lengths.tolist()
    longest = counts[-1]
    step_values = len(rest) + (signals + 1) * len(first) + 6 * (longest + signals)
    pattern_bytes = (longest * step_values + out[0].numel()) * states.element_size()
    for tile in tiles(len(states), pattern_bytes, states.device):
        chosen = order[tile]
        points, changes, valid = steps_of(states[chosen, : counts[tile.stop - 1]])
        left = gaussians(points[..., :split], first, network.width).mul_(valid[..., None])
        right = gaussians(points[..., split:], rest, network.width)
        gram = (right @ right.mT).mul_(left @ left.mT)
        alpha = rule.coefficients(gram, changes, valid, step_s) / step_s
        left_sums = (alpha[..., None] * left[:, :, None]).flatten(2)
        out[chosen] = (left_sums.mT @ right).view(len(chosen), signals, -1)


def _apply_affine(matrix: Tensor, alpha: Tensor) -> Tensor:
    """Apply a square matrix that carries its constant term as further columns."""
    steps = matrix.shape[1]
    return torch.baddbmm(matrix[..., steps:], matrix[..., :steps], alpha)


def _iterate_from_zero(update: Tensor, times: int) -> Tensor:
    """Where ``alpha += _apply_affine(update, alpha)`` leads from 0, by repeated squaring."""
    steps = update.shape[1]
    alpha = torch.zeros_like(update[..., steps:])
    while times:
        if times % 2:
            alpha = alpha + _apply_affine(update, alpha)
        times //= 2
        if times:
            update = torch.baddbmm(update, update[..., :steps], update, beta=2)
    return alpha


def _kernel_layout(steps: int) -> tuple[int, int]:
    """The padded columns of the kernel's affine map, and all the shared memory that it takes."""
    rows, columns = math.ceil(steps / _WARPS) * _WARPS, math.ceil(steps / WARP) * WARP + WARP
    return columns, 4 * rows * (columns + WARP + _WARPS + 2)


def _fits_kernel(gram: Tensor, changes: Tensor) -> bool:
    _, steps, signals = changes.shape
    return (
        steps <= _MAX_KERNEL_STEPS
        and signals <= WARP
        and KERNEL.accepts(gram, changes)
        and _kernel_layout(steps)[1] <= most_shared_bytes(gram.device)
    )


@full_precision()
def _example(device: torch.device) -> Tensor:
    valid = torch.arange(21, device=device)[None] != 5
    # Regressors far from parallel keep the problem well conditioned.
    values = (example_values(device, 1, 21, 43) - 0.5) * valid[..., None]
    regressors, changes = values.split(40, 2)
    law = AdaptiveLaw(sigma=0.1, replays=6)
    return law.coefficients(regressors @ regressors.mT, changes, valid, 0.04)


KERNEL = CudaKernel("adaptive_law", _example, atol=1e-5)
