"""Local binary patterns of gait energy images, with an SVM (Binsaadoon and El-Alfy, 2016)."""

from dataclasses import dataclass
from functools import partial
from typing import Literal

import torch.nn.functional as F
from torch import Tensor

from gaittorch import ops
from gaittorch.data import Batch
from gaittorch.methods.gei import EnergyImage
from gaittorch.methods.scaling import apply_scale, learn_scale
from gaittorch.methods.settings import learning
from gaittorch.models.base import check_positive
from gaittorch.models.svm.classifier import SVC, CentredSVC
from gaittorch.ops.frames import root
from gaittorch.runtime.errors import InputError


@dataclass
class PatternSvm(EnergyImage):
    """Histograms of patterns in each region of the energy image, and a one-vs-one SVM.

    It is ``flbp-svm`` and, with other settings, ``lbp-svm`` and ``flbp-paper``.

    Args:
        cycles: As for :class:`EnergyImage`.
        regions: The paper's 1, 5, 7, 8 or 10; a grid such as ``16x2``; or ``rows`` of pixels.
        threshold: The fuzziness T in grey levels. 0 gives crisp patterns.
        crop: Crop the energy image to its bounding box first.
        uniform: Keep only the 58 uniform patterns.
        root: Take the square root of each bin, so that flat ground does not drown the edges.
        balance: Scale each region to the same length, so that one under a coat or a bag cannot
            outweigh the others.
        kernel, C: The SVM's. Features have unit variance in total; ``poly`` is quadratic.

    Example:
        >>> import gaittorch
        >>> data = gaittorch.data.write_synthetic("data", people=1)
        >>> batch = gaittorch.load(data).take([0, 1]).batch("cpu")
        >>> gaittorch.methods.PatternSvm(regions="5").extract(batch).shape
        torch.Size([2, 5, 58])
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
        """Count the patterns in each region of each walk's energy image.

        Args:
            batch: N walks.

        Returns:
            Histograms of shape (N, regions, 58), or (N, regions, 256) unless ``uniform``.
        """
        images = super().extract(batch)
        images = F.pad(ops.crop_to_body(images) if self.crop else images, (1, 1, 1, 1))
        patterns = partial(ops.fuzzy_lbp, threshold=self.threshold) if self.threshold else ops.lbp
        histograms = patterns(images, regions=self.regions, uniform=self.uniform)
        return root(histograms) if self.root else histograms

    def learn(self, features: Tensor, people: Tensor) -> dict[str, Tensor]:
        """Find how to centre and scale the histograms.

        Args:
            features: What ``extract`` gave for N training walks.
            people: Their people, numbered from 0, shape (N,).

        Returns:
            Their ``mean``, shape (regions, bins), and without ``balance`` their total ``spread``.
        """
        return learn_scale(features, balance=self.balance)

    def embed(self, features: Tensor) -> Tensor:
        """Centre and scale the histograms.

        Args:
            features: What ``extract`` gave for N walks.

        Returns:
            Shape (N, regions * bins).
        """
        return apply_scale(features, self.learned)

    def classifier(self) -> SVC:
        """Return a new SVM with this method's ``kernel`` and ``C``."""
        model = CentredSVC if self.balance else SVC
        return model(kernel=self.kernel, C=self.C, degree=2, gamma=1.0, coef0=1.0)
