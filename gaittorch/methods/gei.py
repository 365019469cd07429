"""Methods that match gait energy images directly."""

from dataclasses import dataclass
from typing import Any

from torch import Tensor

from gaittorch import ops
from gaittorch.data import Batch
from gaittorch.methods.contract import ClassifierMethod, learning
from gaittorch.models import LDA, PCA, NearestNeighbour
from gaittorch.models.neighbours import RelativeNeighbour
from gaittorch.ops.products import inner_products
from gaittorch.ops.segments import owners, segment_sum
from gaittorch.runtime.errors import InputError


@dataclass
class EnergyImage(ClassifierMethod):
    """The nearest gait energy image, by Euclidean distance.

    Attributes:
        cycles: Average whole gait cycles only. A walk with none is averaged whole.
    """

    cycles: bool = False

    def extract(self, batch: Batch) -> Tensor:
        keep = None
        if self.cycles:
            period = ops.gait_period(batch.masks, batch.lengths, batch.times)
            keep = ops.gait_cycles(period, batch.lengths, batch.times) >= 0
            has_none = segment_sum(keep.long(), batch.lengths) == 0
            keep |= has_none[owners(batch.lengths, len(keep))]
        return ops.energy_image(batch.silhouettes, batch.lengths, keep=keep)


@dataclass
class NearestEnergyImage(EnergyImage):
    """The same, with scores that suit a threshold.

    Attributes:
        relative: Set each distance against that of the nearest other person. Otherwise a score is
            minus the distance.
    """

    relative: bool = learning(True)

    def classifier(self) -> Any:
        return RelativeNeighbour() if self.relative else NearestNeighbour()


@dataclass
class EnergyImageLda(EnergyImage):
    """PCA and then LDA of gait energy images (Han and Bhanu, 2006), matched by cosine.

    Attributes:
        variance: The share of variance that PCA keeps.
        shrinkage: LDA's, from 0 to 1.
    """

    variance: float = learning(0.999)
    shrinkage: float = learning(0.1)

    def __post_init__(self) -> None:
        if not (0 < self.variance < 1 and 0 <= self.shrinkage <= 1):
            raise InputError("variance and shrinkage must each be between 0 and 1.")

    def learn(self, features: Tensor, people: Tensor) -> dict[str, Tensor]:
        pca = PCA(self.variance).fit(features.flatten(1))
        lda = LDA(shrinkage=self.shrinkage).fit(pca.transform(features.flatten(1)), people)
        return {"mean": pca.mean_, "axes": inner_products(lda.components_, pca.components_.T)}

    def embed(self, features: Tensor) -> Tensor:
        return inner_products(features.flatten(1) - self.learned["mean"], self.learned["axes"])

    def classifier(self) -> Any:
        # With two people LDA leaves one dimension, in which a cosine is only a sign.
        return NearestNeighbour(metric="cosine" if len(self.learned["axes"]) > 1 else "euclidean")
