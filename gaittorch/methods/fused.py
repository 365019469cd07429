"""Shape, texture and motion of each band of the body, under a metric learned in closed form."""

from dataclasses import dataclass
from typing import Any, ClassVar

import torch
import torch.nn.functional as F
from torch import Tensor

from gaittorch.data import Batch
from gaittorch.methods.band_features import BANDS, BLOCKS, DESCRIPTORS, FRAME_BYTES, band_features
from gaittorch.methods.contract import ClassifierMethod
from gaittorch.methods.settings import learning
from gaittorch.methods.table import FeatureTable
from gaittorch.models import PCA, NearestNeighbour
from gaittorch.models.base import check_positive
from gaittorch.models.kernel_metric import METRIC_KEYS, apply_metric, learn_metric
from gaittorch.ops.products import inner_products
from gaittorch.runtime.errors import check_choice

# Each band has a metric, and so has each group of bands, on their principal axes.
_GROUP, _AXES = 4, 256
_GROUPS = BANDS // _GROUP
_PART_SIZE = 1024 // (BANDS + _GROUPS)
_BAND_KEYS = ("mean", "scale", "axes")
# How much of each band, from head to foot, a coat or bag is apt to hide.
_HIDDEN = (0, 0, 0.4, 0.8, 1, 1, 1, 1, 0.8, 0.6, 0.4, 0.4, 0.4, 0.4, 0, 0)


@dataclass
class Fused(ClassifierMethod):
    """An embedding of at most 1,024 values, compared with the mean of each person's walks.

    Args:
        descriptors: Any of ``outline``, ``gradients``, ``patterns``, ``flow`` and ``texture``,
            joined by ``+``.
        gamma: Of each metric's Gaussian kernel. A larger one is narrower.
        ridge: The penalty of each metric's kernel ridge regression.
        landmarks: The most training walks that a kernel is taken against.
        torso: The weight of the bands that clothes hide most, beside 1 for the head and feet.

    Example:
        >>> import gaittorch
        >>> data = gaittorch.data.write_synthetic("data", people=1)
        >>> batch = gaittorch.load(data).take([0, 1]).batch("cpu")
        >>> gaittorch.methods.Fused().extract(batch).shape
        torch.Size([2, 16, 1284])
    """

    frame_bytes: ClassVar[int] = FRAME_BYTES
    fit_parts: ClassVar[int] = _GROUPS
    needs_frames: ClassVar[bool] = True
    thread_safe: ClassVar[bool] = True

    descriptors: str = learning("+".join(DESCRIPTORS))
    gamma: float = learning(1.5)
    ridge: float = learning(0.5)
    landmarks: int = learning(4096)
    torso: float = learning(0.6)

    def __post_init__(self) -> None:
        for name in self.descriptors.split("+"):
            check_choice("descriptor", name, DESCRIPTORS)
        check_positive(gamma=self.gamma, ridge=self.ridge)
        check_positive(landmarks=self.landmarks, torso=self.torso)

    def extract(self, batch: Batch) -> Tensor:
        """Describe each of 16 horizontal bands of the body over each walk.

        Args:
            batch: N walks.

        Returns:
            Shape (N, 16, 1284). A walk with no two frames close in time has NaN.
        """
        return band_features(batch)

    def learn(self, features: Tensor, people: Tensor) -> dict[str, Tensor]:
        """Learn a metric for each band, and one for each group of four bands.

        Args:
            features: What ``extract`` gave for N training walks.
            people: Their people, numbered from 0, shape (N,).

        Returns:
            Their tensors, with names such as ``band0.mean`` and ``group0.weights``.
        """
        learned: dict[str, Tensor] = {}
        for group in range(self.fit_parts):
            learned |= self.learn_part(group, FeatureTable.of(features), people)
        return learned

    def learn_part(self, group: int, table: FeatureTable, people: Tensor) -> dict[str, Tensor]:
        """Learn the metrics of one group of bands, reading one band at a time.

        Args:
            group: From 0, at the head, to 3.
            table: The features of N training walks.
            people: Their people, numbered from 0, shape (N,).

        Returns:
            This group's share of what ``learn`` returns.
        """
        people, order = people.sort(stable=True)
        table = table[order.cpu().numpy()]
        settings: Any = {"gamma": self.gamma, "ridge": self.ridge, "landmarks": self.landmarks}
        learned: dict[str, Tensor] = {}

        def add_metric(name: str, values: Tensor) -> None:
            metric = learn_metric(values, people, size=_PART_SIZE, **settings)
            learned.update({f"{name}.{key}": value for key, value in metric.items()})

        projections = []
        for number in _bands_of(group):
            name = f"band{number}"
            band = self._values_in_use(_read_band(table, number, people.device))
            mean, scale = band.mean(0), self._scale(band)
            band = _standardise(band, mean, scale)
            axes = PCA(min(_AXES, *band.shape)).fit(band).components_.contiguous()
            learned.update({f"{name}.mean": mean, f"{name}.scale": scale, f"{name}.axes": axes})
            add_metric(name, band)
            projections.append(inner_products(band, axes))
        add_metric(f"group{group}", torch.cat(projections, 1))
        return learned

    def embed(self, features: Tensor) -> Tensor:
        """Apply every metric, and join the results.

        Args:
            features: What ``extract`` gave for N walks.

        Returns:
            Embeddings of unit length, shape (N, at most 1024).
        """

        def part(name: str, values: Tensor, hidden: float) -> Tensor:
            metric = {key: self.learned[f"{name}.{key}"] for key in METRIC_KEYS}
            return (1 - (1 - self.torso) * hidden) * apply_metric(values, metric, gamma=self.gamma)

        def embed_group(group: int) -> Tensor:
            parts, projections = [], []
            for number in _bands_of(group):
                mean, scale, axes = (self.learned[f"band{number}.{key}"] for key in _BAND_KEYS)
                band = _standardise(self._values_in_use(features[:, number]), mean, scale)
                parts.append(part(f"band{number}", band, _HIDDEN[number]))
                projections.append(inner_products(band, axes))
            hidden = sum(_HIDDEN[number] for number in _bands_of(group)) / _GROUP
            return torch.cat([*parts, part(f"group{group}", torch.cat(projections, 1), hidden)], 1)

        return F.normalize(torch.cat([embed_group(group) for group in range(_GROUPS)], 1))

    def classifier(self) -> NearestNeighbour:
        """Return a new classifier that takes the cosine with each person's mean embedding."""
        return NearestNeighbour(metric="cosine", pooled=True)

    def _values_in_use(self, band: Tensor) -> Tensor:
        """The values of the chosen descriptors."""
        chosen = self.descriptors.split("+")
        blocks = band.split([size for _, size in BLOCKS], 1)
        kept = [block for block, (name, _) in zip(blocks, BLOCKS, strict=True) if name in chosen]
        return band if len(kept) == len(blocks) else torch.cat(kept, 1)

    def _scale(self, band: Tensor) -> Tensor:
        """Evens out the values halfway within each block, and gives all blocks one variance."""
        sizes = [size for name, size in BLOCKS if name in self.descriptors.split("+")]
        scales = []
        for spread in band.std(0).split(sizes):
            scale = (spread + 0.2 * spread.mean() + 1e-12).rsqrt()
            varies = spread.max() > 1e-4
            scales.append((scale / (spread * scale).norm()).where(varies, 0))
        return torch.cat(scales).nan_to_num_(0, 0, 0)


def _bands_of(group: int) -> range:
    return range(group * _GROUP, (group + 1) * _GROUP)


def _read_band(table: FeatureTable, number: int, device: torch.device) -> Tensor:
    return table.read(device, lambda block: block[:, number])


def _standardise(band: Tensor, mean: Tensor, scale: Tensor) -> Tensor:
    band = (band - mean).mul_(scale)
    return band.div_(band.norm(dim=1, keepdim=True).clamp_(min=1e-12))
