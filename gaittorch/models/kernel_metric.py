"""A metric learned in closed form: kernel ridge regression onto the training identities."""

import torch
import torch.nn.functional as F
from torch import Tensor

from gaittorch.models.base import class_means, evenly_spaced
from gaittorch.models.pca import PCA
from gaittorch.models.similarity import Similarity
from gaittorch.ops.products import inner_products
from gaittorch.runtime.devices import full_precision
from gaittorch.runtime.memory import require, tiles

METRIC_KEYS = ("whitening", "anchors", "weights")
_VARIANCE_OFFSET = 0.1  # Of the mean variance, added before any whitening.
_JITTER = 1e-3
_MAX_TARGETS = 512


@full_precision()
def learn_metric(
    samples: Tensor, people: Tensor, *, size: int, gamma: float, ridge: float, landmarks: int
) -> dict[str, Tensor]:
    """Learn a map under which one person's samples are close, for :func:`apply_metric`.

    The samples are half whitened within people, and brought to unit length. A Gaussian kernel
    regresses them onto who they are. Of that prediction, the ``size`` strongest directions are
    kept, and whitened within people. New people are thus described by whom they resemble.

    Args:
        samples: Centred, shape (N, D), sorted by person.
        people: Their numbers from 0, shape (N,).
        size: The most values of an embedding.
        gamma: The kernel is exp(gamma * (cosine - 1)), so a larger one is narrower.
        ridge: The weight of the regression's penalty.
        landmarks: With more samples than this, the kernel is taken against that many of them
            (Nystrom's method), in tiles, so that time is linear in N.
    """
    sizes = people.bincount()
    whitening = _whitening(samples, people, power=0.5)
    samples = F.normalize(inner_products(samples, whitening))
    count = min(landmarks, len(samples))
    require(32 * count**2, f"a kernel on {count:,} landmarks (a setting)", samples.device)
    anchors = evenly_spaced(samples, count)
    codes = _identity_codes(len(sizes), samples)
    targets = codes - (sizes.to(codes) @ codes) / len(samples)

    gram = _kernel(anchors, anchors, gamma)
    if count == len(samples):
        gram.diagonal().add_(ridge)
        weights = _solve_positive_definite(gram, targets[people])
        predicted = targets[people] - ridge * weights
    else:
        weights = _through_landmarks(samples, targets, people, anchors, gram, gamma, ridge)
        predicted = _predict(samples, anchors, weights, gamma)

    strongest = torch.linalg.eigh((predicted.T @ predicted).double()).eigenvectors
    strongest = strongest[:, -min(size, len(sizes) - 1) :].to(samples)
    weights = weights @ strongest @ _whitening(predicted @ strongest, people, power=1).T
    return dict(zip(METRIC_KEYS, (whitening, anchors, weights), strict=True))


@full_precision()
def apply_metric(samples: Tensor, learned: dict[str, Tensor], *, gamma: float) -> Tensor:
    """Embeddings of unit length, to be compared by their inner product."""
    samples = F.normalize(inner_products(samples, learned["whitening"]))
    return F.normalize(_predict(samples, learned["anchors"], learned["weights"], gamma))


def _through_landmarks(
    samples: Tensor,
    targets: Tensor,
    people: Tensor,
    anchors: Tensor,
    gram: Tensor,
    gamma: float,
    ridge: float,
) -> Tensor:
    """Solve (K'K + ridge * gram) W = K'Y, where K is the kernel of the samples with the anchors."""
    # All kernel values share a large part. Summed without it, K'K loses little to float32.
    shared = gram.mean(1, keepdim=True)
    normal = gram.to(torch.float64, copy=True).mul_(ridge)
    total = normal.new_zeros(len(gram), 1)
    moments = normal.new_zeros(len(gram), targets.shape[1])
    for tile in _tiles(samples, anchors):
        kernel = _kernel(anchors, samples[tile], gamma).sub_(shared)
        for columns, block in Similarity("linear").lower_blocks(kernel):
            normal[columns.start :, columns] += block
        total += kernel.sum(1, keepdim=True)
        # The targets add up to 0, so the shared part adds nothing here.
        moments += inner_products(kernel, targets[people[tile]].T.contiguous())
    summed = normal.diagonal().mean() - ridge
    rounding = 4 * torch.finfo(gram.dtype).eps * summed * len(gram) ** 0.5
    shared = shared.double()
    normal.addmm_(shared, (total + len(samples) * shared).T).addmm_(total, shared.T)
    normal.diagonal().add_(ridge * _JITTER + rounding)
    return _solve_positive_definite(normal, moments).to(gram)


def _solve_positive_definite(matrix: Tensor, targets: Tensor) -> Tensor:
    """For a positive definite matrix, of which only the lower triangle is read."""
    factor = torch.linalg.cholesky(matrix)  # cholesky_solve would copy it.
    half = torch.linalg.solve_triangular(factor, targets, upper=False)
    return torch.linalg.solve_triangular(factor.T, half, upper=True)


def _identity_codes(people: int, like: Tensor) -> Tensor:
    """A unit vector for each person: their own axis or, among very many, a random direction."""
    if people <= _MAX_TARGETS:
        return torch.eye(people, dtype=like.dtype, device=like.device)
    generator = torch.Generator("cpu").manual_seed(0)
    codes = torch.randn(people, _MAX_TARGETS, generator=generator, device="cpu")
    return F.normalize(codes.to(like))


def _whitening(samples: Tensor, people: Tensor, *, power: float) -> Tensor:
    """The matrix that scales each direction by its spread within people, to minus ``power``."""
    pca = PCA().fit(samples - class_means(samples, people)[people])
    axes, size = pca.components_, samples.shape[1]
    # With fewer samples than values, the directions that were never seen have only the offset.
    unseen = _VARIANCE_OFFSET ** (-power / 2)
    scales = (pca.explained_variance_ratio_ * size + _VARIANCE_OFFSET) ** (-power / 2) - unseen
    matrix = inner_products((axes.T * scales).contiguous(), axes.T.contiguous()).contiguous()
    matrix.diagonal().add_(unseen)
    return matrix


def _kernel(samples: Tensor, anchors: Tensor, gamma: float) -> Tensor:
    return inner_products(samples, anchors).sub_(1).mul_(gamma).exp_()


def _tiles(samples: Tensor, anchors: Tensor) -> list[slice]:
    return list(tiles(len(samples), 12 * len(anchors), samples.device, least=1536))


def _predict(samples: Tensor, anchors: Tensor, weights: Tensor, gamma: float) -> Tensor:
    columns, parts = weights.T.contiguous(), _tiles(samples, anchors)
    return torch.cat([inner_products(_kernel(samples[t], anchors, gamma), columns) for t in parts])
