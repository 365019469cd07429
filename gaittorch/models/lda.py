"""Linear discriminant analysis, as a projection."""

from dataclasses import KW_ONLY, dataclass
from numbers import Integral
from typing import Any, Self

import torch
from sklearn.base import TransformerMixin
from torch import Tensor

from gaittorch.models.base import Array, Estimator, class_means, fix_signs, like_input
from gaittorch.ops.products import inner_products
from gaittorch.runtime.devices import DeviceLike
from gaittorch.runtime.errors import InputError
from gaittorch.runtime.memory import require


@dataclass(eq=False, repr=False)
class LDA(TransformerMixin, Estimator):
    """Project onto the directions that best separate the classes, with unit variance within them.

    Args:
        n_components: At most one fewer than the classes, which is the default.
        shrinkage: From 0 to 1: how far to move the covariance within classes toward a multiple of
            the identity. Without it, directions in which no class varies are left out.
        device: Where to compute. By default, where the tensors are, or the best device for arrays.

    Attributes:
        classes_: The labels, sorted.
        components_: The directions, shape (n_components, features).

    Example:
        >>> import torch
        >>> from gaittorch.models import LDA
        >>> X = torch.tensor([[0.0], [2.0], [10.0], [12.0]])
        >>> LDA().fit(X, [0, 0, 1, 1]).transform(X).flatten()
        tensor([-6., -4.,  4.,  6.])
    """

    n_components: int | None = None
    _: KW_ONLY
    shrinkage: float | None = None
    device: DeviceLike | None = None

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = True
        return tags

    def fit(self, X: Array, y: Array) -> Self:
        """Find the directions.

        Args:
            X: Shape (samples, features).
            y: A label for each sample, shape (samples,).

        Returns:
            This estimator.
        """
        samples = self._training_input(X)
        codes = self._encode_classes(y, samples)
        count, features = samples.shape
        limit = min(len(self.classes_) - 1, features)
        kept = limit if self.n_components is None else self.n_components
        if not limit:
            raise InputError("LDA needs at least two classes, but y holds only one class.")
        if not (isinstance(kept, Integral) and 1 <= kept <= limit):
            raise InputError(f"n_components must be a count from 1 to {limit}, not {kept!r}.")
        shrinkage: Any = self.shrinkage or 0.0
        if isinstance(shrinkage, str) or not 0 <= shrinkage <= 1:
            raise InputError(f"shrinkage must be a number from 0 to 1, not {shrinkage!r}.")
        require(
            32 * features**2 + 2 * samples.nbytes,
            f"LDA of {features:,} features (PCA can reduce them first)",
            samples.device,
        )

        self._mean: Tensor = samples.mean(0)
        means = class_means(samples, codes)
        residuals = (samples - means[codes]).T.contiguous()
        within = inner_products(residuals, residuals).double() / count
        if not within.trace():  # One sample of each class says nothing of the spread within it.
            within.fill_diagonal_(1)
        mean_variance = within.diagonal().mean()
        within.mul_(1 - shrinkage).diagonal().add_(shrinkage * mean_variance)
        # As correlations, so that no feature is lost for being on a small scale.
        scale = within.diagonal().rsqrt().nan_to_num(posinf=0)
        values, vectors = torch.linalg.eigh(within * scale * scale[:, None])
        above_noise = values > values[-1] * 8 * torch.finfo(samples.dtype).eps
        whitening = scale[:, None] * vectors * values.rsqrt().where(above_noise, 0)

        shares = codes.bincount()[:, None].double() / count
        between = ((means - self._mean) * shares.sqrt()) @ whitening
        directions = torch.linalg.svd(between, full_matrices=False).Vh[:kept] @ whitening.T
        self._directions: Tensor = fix_signs(directions).to(samples)
        self.components_: Array = like_input(self._directions, X)
        return self

    def transform(self, X: Array) -> Array:
        """Centre samples and project them.

        Args:
            X: Shape (samples, features).

        Returns:
            Shape (samples, n_components).
        """
        return like_input(inner_products(self._input(X, "_mean") - self._mean, self._directions), X)
