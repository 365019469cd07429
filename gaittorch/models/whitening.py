"""Linear maps that shrink the directions in which one person's samples vary.

They take only matrix products and Cholesky factors, which cost a tenth of an eigendecomposition.
"""

import torch
from torch import Tensor

from gaittorch.models.base import class_means
from gaittorch.models.similarity import Similarity
from gaittorch.ops.products import inner_products
from gaittorch.runtime.devices import full_precision
from gaittorch.runtime.memory import require

# A direction with variance v within people, in multiples of the mean, has its square weighted by
# 1 / (v + offset) + floor. The floor keeps some of what varies most, such as the view, which a
# kernel needs in order to compare like with like.
_OFFSET, _FLOOR = 0.3, 0.2
_MIN_AXES = 256
_SAMPLES_PER_AXIS = 5  # More would find the axes no better.


@full_precision()
def learn_whitening(samples: Tensor, people: Tensor, *, axes: int) -> Tensor:
    """One matrix that projects onto the strongest axes, and partly whitens them within people.

    Args:
        samples: Centred, shape (N, D).
        people: Their numbers from 0, shape (N,).
        axes: The most rows of the matrix. Few samples get fewer, since they pin down fewer.

    Returns:
        Shape (at most ``axes``, D). If that is fewer than D, the stronger axes come first.
    """
    count, size = samples.shape
    axes = min(axes, size, count, max(count // 2, _MIN_AXES))
    what = f"whitening {count:,} samples with {size:,} features"
    require(2 * samples.nbytes + 24 * axes * size, what, samples.device)
    if axes == size:
        return _partial_whitening(within_people(samples, people, size))
    basis = _strongest_axes(samples, axes)
    covariance = within_people(inner_products(samples, basis), people, size)
    return inner_products(_partial_whitening(covariance), basis.T)


def within_people(samples: Tensor, people: Tensor, trace: float) -> Tensor:
    """The covariance about each person's mean, scaled to this trace unless it is 0."""
    residuals = samples - class_means(samples, people)[people]
    covariance = Similarity("linear").gram(residuals.T.contiguous())
    return covariance.mul_(trace / covariance.trace().clamp(min=1e-20))


def cholesky(matrix: Tensor, jitter: float | Tensor) -> Tensor:
    """The lower factor of ``matrix`` plus ``jitter`` on its diagonal, which is added in place.

    Only the lower triangle is read. If rounding has left it indefinite, the jitter grows.
    """
    for _ in range(8):
        matrix.diagonal().add_(jitter)
        factor, failed = torch.linalg.cholesky_ex(matrix)
        if not failed:
            return factor
        jitter = 10 * jitter
    return torch.linalg.cholesky(matrix)


def _partial_whitening(covariance: Tensor) -> Tensor:
    """Upper triangular, so that its first rows still stand for the first axes."""
    weights = torch.cholesky_inverse(cholesky(covariance, _OFFSET))
    return cholesky(weights, _FLOOR).T


def _strongest_axes(samples: Tensor, count: int) -> Tensor:
    """Orthonormal rows near the principal axes: some samples, after a step of power iteration.

    Rows beyond the samples' rank are close to 0.
    """
    generator = torch.Generator("cpu").manual_seed(0)
    shuffled = torch.randperm(len(samples), generator=generator, device="cpu")
    chosen = samples.index_select(0, shuffled[: _SAMPLES_PER_AXIS * count].to(samples.device))
    rows = inner_products(chosen.T, inner_products(chosen[:count], chosen)).T.contiguous()
    gram = Similarity("linear").gram(rows.double())  # Squaring loses half the digits.
    factor = cholesky(gram, 1e-10 * gram.diagonal().mean() + 1e-30)
    identity = torch.eye(count, dtype=gram.dtype, device=gram.device)
    inverse = torch.linalg.solve_triangular(factor, identity, upper=False)
    return inner_products(inverse.to(rows), rows.T)
