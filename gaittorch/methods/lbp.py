"""Local binary patterns of gait energy images, with an SVM (Binsaadoon and El-Alfy, 2016)."""

from dataclasses import dataclass
from functools import partial
from typing import Any, Literal

import torch.nn.functional as F
from torch import Tensor

from gaittorch import ops
from gaittorch.data import Batch
from gaittorch.methods.contract import learning
from gaittorch.methods.gei import EnergyImage
from gaittorch.methods.scaling import learn_scale, scaled
from gaittorch.models.base import check_positive
from gaittorch.models.svc import SVC, CentredSVC
from gaittorch.runtime.errors import InputError
from gaittorch.runtime.host import root


@dataclass
class PatternSvm(EnergyImage):
    """Histograms of patterns in each region of the energy image, and a one-against-one SVM.

    Attributes:
        regions: The paper's 1, 5, 7, 8 or 10; a grid such as ``16x2``; or ``rows`` of pixels.
        threshold: The fuzziness T in grey levels. 0 gives crisp patterns.
        crop: Crop the energy image to its bounding box first.
        uniform: Keep only the 58 uniform patterns.
        root: Take the square root of each bin, so that flat ground does not drown the edges.
        balance: See :func:`learn_scale`.
        kernel, C: The SVM's. Features have unit variance in total; ``poly`` is quadratic.
    """

    regions: str = "rows"
    threshold: float = 25.0
    crop: bool = False
    uniform: bool = True
    root: bool = True
    balance: bool = learning(True)
    kernel: Literal["linear", "poly", "rbf"] = learning("linear")
    C: float = learning(100.0)

    def __post_init__(self) -> None:
        ops.body_regions(self.regions)
        check_positive(C=self.C)
        if self.threshold < 0:
            raise InputError(f"threshold must be 0 or more, not {self.threshold}.")

    def extract(self, batch: Batch) -> Tensor:
        images = super().extract(batch)
        images = F.pad(ops.crop_to_body(images) if self.crop else images, (1, 1, 1, 1))
        patterns = partial(ops.fuzzy_lbp, threshold=self.threshold) if self.threshold else ops.lbp
        histograms = patterns(images, regions=self.regions, uniform=self.uniform)
        return root(histograms) if self.root else histograms

    def learn(self, features: Tensor, people: Tensor) -> dict[str, Tensor]:
        return learn_scale(features, balance=self.balance)

    def embed(self, features: Tensor) -> Tensor:
        return scaled(features, self.learned)

    def classifier(self) -> Any:
        model = CentredSVC if self.balance else SVC
        return model(kernel=self.kernel, C=self.C, degree=2, gamma=1.0, coef0=1.0)
