"""Principal component analysis."""

import math
from numbers import Integral, Real
from typing import Self

import torch
import torch.nn.functional as F
from sklearn.base import TransformerMixin
from torch import Tensor

from gaittorch.models.base import Array, Model, in_kind
from gaittorch.models.similarity import Similarity
from gaittorch.ops.products import inner_products
from gaittorch.runtime.devices import DeviceLike, is_asynchronous
from gaittorch.runtime.errors import InputError, check_choice
from gaittorch.runtime.memory import require


class PCA(TransformerMixin, Model):
    """Exact PCA, from the covariance matrix or the Gram matrix, whichever is smaller.

    Signs follow scikit-learn: the largest entry of each component is positive. A component whose
    variance is lost in rounding is all zeros, so it never turns noise into a feature.

    Args:
        n_components: A count, or a share between 0 and 1. All by default.
        share_of: What a share is of: the ``variance``, or the number of ``components``.
        whiten: Give every component unit variance.

    Attributes:
        mean_, components_, explained_variance_, explained_variance_ratio_, n_components_:
            As in scikit-learn, in the kind of the training data.
    """

    def __init__(
        self,
        n_components: float | None = None,
        *,
        share_of: str = "variance",
        whiten: bool = False,
        device: DeviceLike | None = None,
    ) -> None:
        self.n_components = n_components
        self.share_of = share_of
        self.whiten = whiten
        self.device = device

    def fit(self, X: Array, y: Array = None) -> Self:
        check_choice("share_of", self.share_of, ("variance", "components"))
        samples = self._training_input(X)
        count, features = samples.shape
        if count < 2:
            raise InputError("PCA needs at least two samples, but X has 1 sample.")
        side = min(count, features)
        require(
            (64 if is_asynchronous(samples.device) else 32) * side**2 + 3 * samples.nbytes,
            f"PCA of {count:,} samples with {features:,} features",
            samples.device,
        )
        self._mean = samples.mean(0)
        # Squaring loses half the digits, so float64 is used wherever it costs little.
        centred = (samples - self._mean).to(torch.float64 if side <= 1024 else samples.dtype)
        centred.mul_(samples.amax(0) > samples.amin(0))  # Rounding must not make a constant vary.
        by_gram = features > count
        values, vectors = _eigenpairs(
            Similarity("linear").gram(centred if by_gram else centred.T.contiguous())
        )
        values = values.flip(0).clamp(min=0)
        ratio = values / values.sum().clamp(min=torch.finfo(values.dtype).tiny)
        kept = self.n_components_ = self._count(ratio)

        components = vectors.flip(1)[:, :kept].T
        if by_gram:
            columns = centred.T.to(samples.dtype, memory_format=torch.contiguous_format)
            components = F.normalize(inner_products(components.to(samples), columns), eps=1e-30)
        signs = components.gather(1, components.abs().argmax(1, keepdim=True)).sign()
        noise = max(8 * torch.finfo(values.dtype).eps, (4 * torch.finfo(samples.dtype).eps) ** 2)
        real = values[:kept] > values[0] * noise
        if by_gram:
            real[count - 1 :] = False  # Centring takes away one dimension.
        self._components = (components * signs * real[:, None]).to(samples)
        variance = (values[:kept] / (count - 1)).to(samples)
        self._scale = variance.sqrt().where(real & self.whiten, 1)
        self.mean_, self.components_ = in_kind(self._mean, X), in_kind(self._components, X)
        self.explained_variance_ = in_kind(variance, X)
        self.explained_variance_ratio_ = in_kind(ratio[:kept].to(samples), X)
        return self

    def transform(self, X: Array) -> Array:
        centred = self._input(X, "_mean") - self._mean
        return in_kind(inner_products(centred, self._components) / self._scale, X)

    def _count(self, ratio: Tensor) -> int:
        wanted = len(ratio) if self.n_components is None else self.n_components
        if isinstance(wanted, Integral) and 1 <= wanted <= len(ratio):
            return int(wanted)
        if isinstance(wanted, Real) and 0 < wanted < 1:
            if self.share_of == "components":
                return math.ceil(wanted * len(ratio))
            return min(int((ratio.cumsum(0) <= wanted).sum()) + 1, len(ratio))
        raise InputError(
            f"n_components must be a count from 1 to {len(ratio)}, or a share "
            f"between 0 and 1, not {wanted!r}."
        )


def _eigenpairs(products: Tensor) -> tuple[Tensor, Tensor]:
    """``eigh`` of a matrix of inner products, with zero vectors for its rows that are all zero.

    Each constant feature gives such a row, and so an eigenvalue of exactly 0. cuSOLVER can fail to
    converge on many equal eigenvalues, above all in float32. So those rows are left out, and a GPU
    solves the rest in float64.
    """
    rows = products.diagonal().nonzero()[:, 0]
    dtype = torch.float64 if is_asynchronous(products.device) else products.dtype
    if len(rows) == len(products):
        values, vectors = torch.linalg.eigh(products.to(dtype))
        return values.to(products), vectors.to(products)
    found = torch.linalg.eigh(products[rows[:, None], rows].to(dtype))
    zeros = len(products) - len(rows)
    vectors = torch.zeros_like(products)
    vectors[rows, zeros:] = found.eigenvectors.to(products)
    return F.pad(found.eigenvalues.to(products), (zeros, 0)), vectors
