"""Principal component analysis."""

import math
from dataclasses import KW_ONLY, dataclass
from numbers import Integral, Real
from typing import Self

import torch
import torch.nn.functional as F
from sklearn.base import TransformerMixin
from torch import Tensor

from gaittorch.models.base import Array, Estimator, fix_signs, like_input
from gaittorch.models.similarity import Similarity
from gaittorch.ops.products import inner_products
from gaittorch.runtime.devices import DeviceLike, is_asynchronous
from gaittorch.runtime.errors import InputError, check_choice
from gaittorch.runtime.memory import require


@dataclass(eq=False, repr=False)
class PCA(TransformerMixin, Estimator):
    """Exact PCA, from the covariance matrix or the Gram matrix, whichever is smaller.

    Signs follow scikit-learn: the largest entry of each component is positive. A component whose
    variance is lost in rounding is all zeros, so it never turns noise into a feature.

    Args:
        n_components: A count, or a share between 0 and 1. All by default.
        share_of: What a share is of: the ``variance``, or the number of ``components``.
        whiten: Give every component unit variance.
        device: Where to compute. By default, where the tensors are, or the best device for arrays.

    Attributes:
        mean_, components_, explained_variance_, explained_variance_ratio_, n_components_:
            As in scikit-learn, but tensors if the training data was one.

    Example:
        >>> import torch
        >>> from gaittorch.models import PCA
        >>> X = torch.tensor([[0.0, 0.0], [3.0, 4.0], [6.0, 8.0]])
        >>> PCA(1).fit(X).components_
        tensor([[0.6000, 0.8000]])
    """

    n_components: float | None = None
    _: KW_ONLY
    share_of: str = "variance"
    whiten: bool = False
    device: DeviceLike | None = None

    def fit(self, X: Array, y: Array = None) -> Self:
        """Find the components.

        Args:
            X: Shape (samples, features).
            y: Ignored.

        Returns:
            This estimator.
        """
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
        products = Similarity("linear").gram(centred if by_gram else centred.T.contiguous())
        values, vectors = _eigenpairs(products)
        values = values.flip(0).clamp(min=0)
        ratio = values / values.sum().clamp(min=torch.finfo(values.dtype).tiny)
        kept = self.n_components_ = self._count_to_keep(ratio)

        components = vectors.flip(1)[:, :kept].T
        if by_gram:
            columns = centred.T.to(samples.dtype, memory_format=torch.contiguous_format)
            components = F.normalize(inner_products(components.to(samples), columns), eps=1e-30)
        noise = max(8 * torch.finfo(values.dtype).eps, (4 * torch.finfo(samples.dtype).eps) ** 2)
        above_noise = values[:kept] > values[0] * noise
        if by_gram:
            above_noise[count - 1 :] = False  # Centring takes away one dimension.
        self._components = (fix_signs(components) * above_noise[:, None]).to(samples)
        variance = (values[:kept] / (count - 1)).to(samples)
        self._scale = variance.sqrt().where(above_noise & self.whiten, 1)
        self.mean_ = like_input(self._mean, X)
        self.components_ = like_input(self._components, X)
        self.explained_variance_ = like_input(variance, X)
        self.explained_variance_ratio_ = like_input(ratio[:kept].to(samples), X)
        return self

    def transform(self, X: Array) -> Array:
        """Centre samples and project them.

        Args:
            X: Shape (samples, features).

        Returns:
            Shape (samples, ``n_components_``).
        """
        centred = self._input(X, "_mean") - self._mean
        return like_input(inner_products(centred, self._components) / self._scale, X)

    def _count_to_keep(self, ratio: Tensor) -> int:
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
