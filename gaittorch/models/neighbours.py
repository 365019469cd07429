"""The nearest-neighbour classifier."""

from dataclasses import dataclass
from typing import Self

import torch
import torch.nn.functional as F
from torch import Tensor

from gaittorch.models.base import Array, Classifier, class_means, like_input
from gaittorch.ops.products import inner_products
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
    nearest = distances.topk(min(2, distances.shape[1]), largest=False).values
    first, second = nearest[:, :1], nearest[:, -1:]
    others = torch.where(distances == first, second, first)
    total = (others + distances).clamp_(min=torch.finfo(distances.dtype).tiny)
    return others.sub_(distances).div_(total)


@dataclass(eq=False, repr=False, kw_only=True)
class NearestNeighbour(Classifier):
    """Gives a sample the class of the training sample nearest to it.

    Args:
        metric: ``euclidean`` or ``cosine``.
        pooled: Replace each class's samples by their mean.
        device: Where to compute. By default, where the tensors are, or the best device for arrays.

    Example:
        >>> from gaittorch.models import NearestNeighbour
        >>> model = NearestNeighbour().fit([[0.0], [4.0]], ["ann", "bo"])
        >>> model.predict([[3.0]]).tolist(), model.class_scores([[3.0]]).tolist()
        (['bo'], [[-3.0, -1.0]])
    """

    metric: str = "euclidean"
    pooled: bool = False
    device: DeviceLike | None = None

    def fit(self, X: Array, y: Array) -> Self:
        """Keep the training samples.

        Args:
            X: Shape (samples, features).
            y: A label for each sample, shape (samples,).

        Returns:
            This estimator.
        """
        check_choice("metric", self.metric, ("euclidean", "cosine"))
        samples = self._training_input(X)
        self._codes = self._encode_classes(y, samples)
        # With one row for each class, in order, the nearness is already the score.
        self._one_each = self.pooled or len(samples) == len(self.classes_)
        if self._one_each:
            samples = class_means(samples, self._codes)
        self._origin = samples.mean(0)
        self._samples = self._normalise(samples)
        self._squares = self._samples.norm(dim=1) ** 2
        return self

    def class_scores(self, X: Array) -> Array:
        """Score each class by its nearest training sample.

        Args:
            X: Shape (samples, features).

        Returns:
            The cosine, or minus the distance, shape (samples, classes).
        """
        return like_input(self._scores(X), X)

    def _normalise(self, samples: Tensor) -> Tensor:
        # Distances about the mean lose the least to rounding.
        return F.normalize(samples) if self.metric == "cosine" else samples - self._origin

    def _scores(self, X: Array) -> Tensor:
        probes = self._input(X, "_samples")
        parts = []
        probe_bytes = (2 * len(self._samples) + probes.shape[1]) * probes.element_size()
        for tile in tiles(len(probes), probe_bytes, probes.device, least=1024):
            rows = self._normalise(probes[tile])
            nearness = inner_products(rows, self._samples)
            if self.metric == "euclidean":
                nearness.mul_(-2).add_(self._squares).add_(rows.norm(dim=1, keepdim=True) ** 2)
                nearness.clamp_(min=0).sqrt_().neg_()
            parts.append(nearness if self._one_each else self._best_of_each_class(nearness))
        return parts[0] if len(parts) == 1 else torch.cat(parts)


class RelativeNeighbour(NearestNeighbour):
    """The Euclidean nearest neighbour, scored by :func:`relative_scores`."""

    def class_scores(self, X: Array) -> Array:
        return like_input(relative_scores(self._scores(X).neg_()), X)
