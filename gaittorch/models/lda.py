"""Linear discriminant analysis, as a projection."""

from numbers import Integral
from typing import Any, Self

import torch
from sklearn.base import TransformerMixin
from torch import Tensor

from gaittorch.models.base import Array, Model, in_kind
from gaittorch.ops.products import inner_products
from gaittorch.ops.segments import segment_sum
from gaittorch.runtime.devices import DeviceLike
from gaittorch.runtime.errors import InputError
from gaittorch.runtime.memory import require


class LDA(TransformerMixin, Model):
    """Project onto the directions that best part the classes, with unit variance within them.

    Args:
        n_components: At most one fewer than the classes, which is the default.
        shrinkage: From 0 to 1: how far to move the covariance within classes toward a multiple of
            the identity. Without it, directions in which no class varies are left out.
    """

    components_: Array
    _mean: Tensor
    _directions: Tensor

    def __init__(
        self,
        n_components: int | None = None,
        *,
        shrinkage: float | None = None,
        device: DeviceLike | None = None,
    ) -> None:
        self.n_components = n_components
        self.shrinkage = shrinkage
        self.device = device

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = True
        return tags

    def fit(self, X: Array, y: Array) -> Self:
        samples = self._training_input(X)
        codes = self._encode_classes(y, samples)
        count, features = samples.shape
        most = min(len(self.classes_) - 1, features)
        kept = most if self.n_components is None else self.n_components
        if not most:
            raise InputError("LDA needs at least two classes, but y holds only one class.")
        if not (isinstance(kept, Integral) and 1 <= kept <= most):
            raise InputError(f"n_components must be a count from 1 to {most}, not {kept!r}.")
        shrinkage: Any = self.shrinkage or 0.0
        if isinstance(shrinkage, str) or not 0 <= shrinkage <= 1:
            raise InputError(f"shrinkage must be a number from 0 to 1, not {shrinkage!r}.")
        require(
            32 * features**2 + 2 * samples.nbytes,
            f"LDA of {features:,} features (PCA can reduce them first)",
            samples.device,
        )

        sizes = codes.bincount()
        self._mean = samples.mean(0)
        means = segment_sum(samples[codes.argsort(stable=True)], sizes) / sizes[:, None]
        spread = (samples - means[codes]).T.contiguous()
        within = inner_products(spread, spread).double() / count
        if not within.trace():  # One sample of each class says nothing of the spread within them.
            within.fill_diagonal_(1)
        level = within.diagonal().mean()
        within.mul_(1 - shrinkage).diagonal().add_(shrinkage * level)
        # As correlations, so that no feature is lost for being on a small scale.
        scale = within.diagonal().rsqrt().nan_to_num(posinf=0)
        values, vectors = torch.linalg.eigh(within * scale * scale[:, None])
        real = values > values[-1] * 8 * torch.finfo(samples.dtype).eps
        whitening = scale[:, None] * vectors * values.rsqrt().where(real, 0)

        between = (
            (means - self._mean) * (sizes[:, None].double() / count).sqrt()
        ).double() @ whitening
        directions = torch.linalg.svd(between, full_matrices=False).Vh[:kept] @ whitening.T
        signs = directions.gather(1, directions.abs().argmax(1, keepdim=True)).sign()
        self._directions = (directions * signs).to(samples)
        self.components_ = in_kind(self._directions, X)
        return self

    def transform(self, X: Array) -> Array:
        return in_kind(inner_products(self._input(X, "_mean") - self._mean, self._directions), X)
