"""A metric between people, learned in closed form by kernel ridge regression onto identities."""

import torch
import torch.nn.functional as F
from torch import Tensor

from gaittorch.models.base import evenly_spaced
from gaittorch.models.similarity import Similarity
from gaittorch.models.whitening import cholesky, within_people
from gaittorch.ops.products import inner_products
from gaittorch.ops.segments import starts
from gaittorch.runtime.devices import full_precision
from gaittorch.runtime.memory import require, tiles

_VARIANCE_OFFSET = 0.1  # Of the mean variance, added before the predictions are whitened.
_JITTER = 1e-3
_MAX_TARGETS = 512
_MAX_PER_PERSON = 32  # Enough of their samples to show how their predictions vary.


@full_precision()
def learn_metric(
    samples: Tensor, people: Tensor, *, size: int, gamma: float, ridge: float, landmarks: int
) -> tuple[Tensor, Tensor]:
    """Learn a map under which one person's samples are close, for :func:`apply_metric`.

    A Gaussian kernel regresses the samples onto who they are. Of that prediction, the ``size``
    strongest directions are kept, and whitened within people. New people are thus described by
    whom they resemble.

    Args:
        samples: Of unit length, shape (N, D), sorted by person.
        people: Their numbers from 0, shape (N,).
        size: The most values of an embedding.
        gamma: The kernel is exp(gamma * (cosine - 1)), so a larger one is narrower.
        ridge: The weight of the regression's penalty.
        landmarks: With more samples than this, the kernel is taken against that many of them
            (Nystrom's method), in tiles, so that time is linear in N.

    Returns:
        The anchors that the kernel is taken against, shape (M, D), and their weights (M, size).
    """
    sizes = people.bincount()
    count = min(landmarks, len(samples))
    require(16 * count**2, f"a kernel on {count:,} landmarks (a setting)", samples.device)
    anchors = evenly_spaced(samples, count)
    codes = _identity_codes(len(sizes), samples)
    targets = codes - (sizes.to(codes) @ codes) / len(samples)

    gram = _gaussian(Similarity("linear").gram(anchors), gamma)
    if count == len(samples):
        weights = _solve(cholesky(gram, ridge), targets[people])
        predicted = targets[people] - ridge * weights
    else:
        weights = _through_landmarks(samples, targets, people, anchors, gram, gamma, ridge)
        rows = _few_of_each(people, sizes)
        predicted, people = _predict(samples[rows], anchors, weights, gamma), people[rows]

    size = min(size, len(sizes) - 1, targets.shape[1])
    strongest = torch.linalg.eigh((predicted.T @ predicted).double()).eigenvectors
    strongest = strongest[:, -size:].to(samples)
    factor = cholesky(within_people(predicted @ strongest, people, size), _VARIANCE_OFFSET)
    whitened = torch.linalg.solve_triangular(factor, strongest.T, upper=False)
    return anchors, weights @ whitened.T


@full_precision()
def apply_metric(samples: Tensor, anchors: Tensor, weights: Tensor, *, gamma: float) -> Tensor:
    """Embeddings of unit length, to be compared by their inner product."""
    return F.normalize(_predict(samples, anchors, weights, gamma))


def _through_landmarks(
    samples: Tensor,
    targets: Tensor,
    people: Tensor,
    anchors: Tensor,
    gram: Tensor,
    gamma: float,
    ridge: float,
) -> Tensor:
    """Solve (K'K + ridge * gram) W = K'Y, where K is the kernel of the samples with the anchors.

    All rows of K share a large part, whose square would swamp float32. So W is held to predict 0
    for that part, as suits centred targets, and then it can be left out of K.
    """
    shared = gram.mean(1, keepdim=True)
    normal = gram.mul_(ridge)
    moments = gram.new_zeros(len(gram), targets.shape[1])
    for tile in _tiles(samples, anchors):
        kernel = _gaussian(inner_products(anchors, samples[tile]), gamma).sub_(shared)
        for columns, block in Similarity("linear").lower_blocks(kernel):
            normal[columns.start :, columns] += block
        moments += inner_products(kernel, targets[people[tile]].T)
    rounding = 4 * torch.finfo(gram.dtype).eps * normal.diagonal().mean() * len(gram) ** 0.5
    solved = _solve(cholesky(normal, ridge * _JITTER + rounding), torch.cat([moments, shared], 1))
    free, correction = solved[:, :-1], solved[:, -1:]
    return free - correction * (shared.T @ free) / (shared.T @ correction)


def _few_of_each(people: Tensor, sizes: Tensor) -> Tensor:
    """Evenly spaced rows of each person."""
    places = torch.arange(len(people), device=people.device) - starts(sizes)[people]
    steps = (sizes + _MAX_PER_PERSON - 1) // _MAX_PER_PERSON
    return (places % steps[people] == 0).nonzero()[:, 0]


def _solve(factor: Tensor, targets: Tensor) -> Tensor:
    """As ``cholesky_solve``, which would copy the factor."""
    half = torch.linalg.solve_triangular(factor, targets, upper=False)
    return torch.linalg.solve_triangular(factor.T, half, upper=True)


def _identity_codes(people: int, like: Tensor) -> Tensor:
    """A unit vector for each person: their own axis or, among very many, a random direction."""
    if people <= _MAX_TARGETS:
        return torch.eye(people, dtype=like.dtype, device=like.device)
    generator = torch.Generator("cpu").manual_seed(0)
    codes = torch.randn(people, _MAX_TARGETS, generator=generator, device="cpu")
    return F.normalize(codes.to(like))


def _gaussian(cosines: Tensor, gamma: float) -> Tensor:
    return cosines.sub_(1).mul_(gamma).exp_()


def _tiles(samples: Tensor, anchors: Tensor) -> list[slice]:
    return list(tiles(len(samples), 12 * len(anchors), samples.device, least=1536))


def _predict(samples: Tensor, anchors: Tensor, weights: Tensor, gamma: float) -> Tensor:
    def predict(tile: slice) -> Tensor:
        return inner_products(_gaussian(inner_products(samples[tile], anchors), gamma), weights.T)

    return torch.cat([predict(tile) for tile in _tiles(samples, anchors)])
