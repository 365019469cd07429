"""Methods that match gait energy images directly."""

from dataclasses import dataclass
from typing import ClassVar

from torch import Tensor

from gaittorch import ops
from gaittorch.data import Batch
from gaittorch.methods.contract import ClassifierMethod
from gaittorch.methods.settings import learning
from gaittorch.models import LDA, PCA, NearestNeighbour
from gaittorch.models.neighbours import RelativeNeighbour
from gaittorch.ops.products import inner_products
from gaittorch.ops.segments import segment_ids_of, segment_sum
from gaittorch.runtime.errors import InputError


@dataclass
class EnergyImage(ClassifierMethod):
    """The nearest gait energy image, by Euclidean distance.

    Args:
        cycles: Average whole gait cycles only. A walk with none is averaged whole.

    Example:
        >>> import gaittorch
        >>> data = gaittorch.data.write_synthetic("data", people=1)
        >>> batch = gaittorch.load(data).take([0, 1]).batch("cpu")
        >>> gaittorch.methods.EnergyImage().extract(batch).shape
        torch.Size([2, 64, 44])
    """

    thread_safe: ClassVar[bool] = True

    cycles: bool = False

    def extract(self, batch: Batch) -> Tensor:
        """Average each walk's silhouettes.

        Args:
            batch: N walks.

        Returns:
            Energy images of shape (N, H, W), from 0 to 255.
        """
        keep = None
        if self.cycles:
            period = ops.gait_period(batch.masks, batch.lengths, batch.times)
            keep = ops.gait_cycles(period, batch.lengths, batch.times) >= 0
            has_none = segment_sum(keep.long(), batch.lengths) == 0
            keep |= has_none[segment_ids_of(batch.lengths, len(keep))]
        return ops.energy_image(batch.silhouettes, batch.lengths, keep=keep)


@dataclass
class NearestEnergyImage(EnergyImage):
    """The nearest gait energy image, with scores that suit a threshold (``gei-nn``).

    Args:
        cycles: As for :class:`EnergyImage`.
        relative: Set each distance against that of the nearest other person. Otherwise a score is
            minus the distance.

    Example:
        >>> import gaittorch
        >>> data = gaittorch.data.write_synthetic("data", people=1)
        >>> batch = gaittorch.load(data).take([0, 1]).batch("cpu")
        >>> gaittorch.methods.NearestEnergyImage(cycles=True).extract(batch).shape
        torch.Size([2, 64, 44])
    """

    relative: bool = learning(True)

    def classifier(self) -> NearestNeighbour:
        """Return a new Euclidean nearest-neighbour classifier."""
        return RelativeNeighbour() if self.relative else NearestNeighbour()


@dataclass
class EnergyImageLda(EnergyImage):
    """PCA and LDA of gait energy images (Han and Bhanu, 2006), matched by cosine (``gei-lda``).

    Args:
        cycles: As for :class:`EnergyImage`.
        variance: The share of variance that PCA keeps.
        shrinkage: LDA's, from 0 to 1.

    Example:
        >>> import torch, gaittorch
        >>> images, people = torch.rand(6, 8, 4), torch.tensor([0, 0, 1, 1, 2, 2])
        >>> method = gaittorch.methods.EnergyImageLda()
        >>> method.fit(images, people)
        >>> method.embed(images).shape
        torch.Size([6, 2])
    """

    variance: float = learning(0.999)
    shrinkage: float = learning(0.1)

    def __post_init__(self) -> None:
        if not (0 < self.variance < 1 and 0 <= self.shrinkage <= 1):
            raise InputError("variance and shrinkage must each be between 0 and 1.")

    def learn(self, features: Tensor, people: Tensor) -> dict[str, Tensor]:
        """Fit PCA and LDA, and join them into one projection.

        Args:
            features: What ``extract`` gave for N training walks.
            people: Their people, numbered from 0, shape (N,).

        Returns:
            The ``mean``, shape (H * W,), and the ``axes``, at most one fewer than the people.
        """
        pca = PCA(self.variance).fit(features.flatten(1))
        lda = LDA(shrinkage=self.shrinkage).fit(pca.transform(features.flatten(1)), people)
        return {"mean": pca.mean_, "axes": inner_products(lda.components_, pca.components_.T)}

    def embed(self, features: Tensor) -> Tensor:
        """Project energy images onto the learned axes.

        Args:
            features: What ``extract`` gave for N walks.

        Returns:
            Shape (N, axes).
        """
        return inner_products(features.flatten(1) - self.learned["mean"], self.learned["axes"])

    def classifier(self) -> NearestNeighbour:
        """Return a new nearest-neighbour classifier that compares by cosine."""
        # With two people LDA leaves one dimension, in which a cosine is only a sign.
        return NearestNeighbour(metric="cosine" if len(self.learned["axes"]) > 1 else "euclidean")
