"""The nearest-neighbour classifier."""

from typing import Self

import torch
import torch.nn.functional as F
from torch import Tensor

from gaittorch.models.base import Array, Classifier, in_kind
from gaittorch.ops.products import inner_products
from gaittorch.ops.segments import segment_sum
from gaittorch.runtime.devices import DeviceLike
from gaittorch.runtime.errors import check_choice
from gaittorch.runtime.memory import tiles


def relative_scores(distances: Tensor) -> Tensor:
    """Scores that compare between probes, from the distances (probes, classes) that rank them.

    A noisy probe is far from every class, so its distances alone do not suit a threshold. Each
    distance d is set against r, the least to any other class, as (r - d) / (r + d). The order of
    the classes stays, and only the nearest scores above 0.

    >>> relative_scores(torch.tensor([[1.0, 3.0, 4.0], [10.0, 30.0, 40.0]]))
    tensor([[ 0.5000, -0.5000, -0.6000],
            [ 0.5000, -0.5000, -0.6000]])
    """
    least = distances.topk(min(2, distances.shape[1]), largest=False).values
    first, second = least[:, :1], least[:, -1:]
    others = torch.where(distances == first, second, first)
    total = (others + distances).clamp_(min=torch.finfo(distances.dtype).tiny)
    return others.sub_(distances).div_(total)


class NearestNeighbour(Classifier):
    """Gives a sample the class of the training sample nearest to it.

    Args:
        metric: ``euclidean`` or ``cosine``.
        pooled: Replace each class's samples by their mean.
    """

    def __init__(
        self, *, metric: str = "euclidean", pooled: bool = False, device: DeviceLike | None = None
    ) -> None:
        self.metric = metric
        self.pooled = pooled
        self.device = device

    def fit(self, X: Array, y: Array) -> Self:
        check_choice("metric", self.metric, ("euclidean", "cosine"))
        samples = self._training_input(X)
        self._codes = self._encode_classes(y, samples)
        # With one row for each class, in order, the nearness is already the score.
        self._one_each = self.pooled or len(samples) == len(self.classes_)
        if self._one_each:
            sizes = self._codes.bincount()
            samples = segment_sum(samples[self._codes.argsort(stable=True)], sizes) / sizes[:, None]
            self._codes = torch.arange(len(sizes), device=sizes.device)
        self._origin = samples.mean(0)
        self._samples = self._placed(samples)
        self._squares = self._samples.norm(dim=1) ** 2
        return self

    def predict(self, X: Array) -> Array:
        return self._labels(self._scores(X).argmax(1), X)

    def class_scores(self, X: Array) -> Array:
        """The cosine with, or minus the distance to, each class's nearest sample."""
        return in_kind(self._scores(X), X)

    def _placed(self, samples: Tensor) -> Tensor:
        # Distances about the mean lose the least to rounding.
        return F.normalize(samples) if self.metric == "cosine" else samples - self._origin

    def _scores(self, X: Array) -> Tensor:
        probes = self._input(X, "_samples")
        parts = []
        probe_bytes = (2 * len(self._samples) + probes.shape[1]) * probes.element_size()
        for tile in tiles(len(probes), probe_bytes, probes.device, least=1024):
            placed = self._placed(probes[tile])
            nearness = inner_products(placed, self._samples)
            if self.metric == "euclidean":
                nearness.mul_(-2).add_(self._squares).add_(placed.norm(dim=1, keepdim=True) ** 2)
                nearness.clamp_(min=0).sqrt_().neg_()
            parts.append(nearness if self._one_each else self._nearest(nearness))
        return parts[0] if len(parts) == 1 else torch.cat(parts)

    def _nearest(self, nearness: Tensor) -> Tensor:
        scores = nearness.new_full((len(nearness), len(self.classes_)), -torch.inf)
        return scores.scatter_reduce_(1, self._codes.expand_as(nearness), nearness, "amax")


class RelativeNeighbour(NearestNeighbour):
    """The Euclidean nearest neighbour, scored by :func:`relative_scores`."""

    def __init__(self, *, device: DeviceLike | None = None) -> None:
        super().__init__(device=device)

    def class_scores(self, X: Array) -> Array:
        return in_kind(relative_scores(self._scores(X).neg_()), X)
