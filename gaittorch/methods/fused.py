"""Shape, texture and motion of each band of the body, under a metric learned in closed form."""

from dataclasses import dataclass
from typing import Any, ClassVar, Literal

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from gaittorch.data import Batch
from gaittorch.methods.band_features import BANDS, BLOCKS, DESCRIPTORS, FRAME_BYTES, band_features
from gaittorch.methods.contract import ClassifierMethod
from gaittorch.methods.settings import learning
from gaittorch.methods.table import FeatureTable
from gaittorch.models import NearestNeighbour
from gaittorch.models.base import check_positive
from gaittorch.models.kernel_metric import apply_metric, learn_metric
from gaittorch.models.whitening import learn_whitening
from gaittorch.ops.products import inner_products
from gaittorch.runtime.errors import check_choice

# Each band has a metric, and so has each group of bands, on the first whitened axes of each.
_GROUP, _SHARED_AXES = 4, 128
_GROUPS = BANDS // _GROUP
_PART_SIZE = 1024 // (BANDS + _GROUPS)
# How much of each band, from head to foot, a coat or bag is apt to hide.
_HIDDEN = (0, 0, 0.4, 0.8, 1, 1, 1, 1, 0.8, 0.6, 0.4, 0.4, 0.4, 0.4, 0, 0)


@dataclass
class Fused(ClassifierMethod):
    """An embedding of at most 1,024 values, compared by its cosine.

    Args:
        descriptors: Any of ``outline``, ``gradients``, ``patterns``, ``flow`` and ``texture``,
            joined by ``+``.
        gamma: Of each metric's Gaussian kernel. A larger one is narrower.
        ridge: The penalty of each metric's kernel ridge regression.
        landmarks: The most training walks that a kernel is taken against.
        torso: The weight of the bands that clothes hide most, beside 1 for the head and feet.
        axes: The most directions of a band that its kernel sees.
        match: Compare a probe with the ``mean`` of a person's walks, or with the ``nearest`` one.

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
    gamma: float = learning(1.2)
    ridge: float = learning(0.15)
    landmarks: int = learning(2560)
    torso: float = learning(0.6)
    axes: int = learning(512)
    match: Literal["mean", "nearest"] = learning("mean")

    def __post_init__(self) -> None:
        for name in self.descriptors.split("+"):
            check_choice("descriptor", name, DESCRIPTORS)
        check_choice("match", self.match, ("mean", "nearest"))
        check_positive(gamma=self.gamma, ridge=self.ridge)
        check_positive(landmarks=self.landmarks, torso=self.torso, axes=self.axes)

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
        for group in range(_GROUPS):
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

        def add_metric(name: str, values: Tensor) -> Tensor:
            whitening = learn_whitening(values, people, axes=self.axes)
            whitened = F.normalize(inner_products(values, whitening))
            anchors, weights = learn_metric(whitened, people, size=_PART_SIZE, **settings)
            # These two are most of a model. They are only kept in half precision, never multiplied.
            learned[f"{name}.whitening"] = whitening.half().contiguous()
            learned[f"{name}.anchors"] = anchors.half()
            learned[f"{name}.weights"] = weights
            return whitened

        shared = []
        for number in _bands_of(group):
            name = f"band{number}"
            band = self._values_in_use(_read_band(table, number, people.device))
            mean = band.mean(0)
            scale = self._scale(_spread(band.sub_(mean)))
            learned.update({f"{name}.mean": mean, f"{name}.scale": scale})
            whitened = add_metric(name, _standardise(band, scale))
            shared.append(whitened[:, :_SHARED_AXES].contiguous())
        add_metric(f"group{group}", torch.cat(shared, 1))
        return learned

    def embed(self, features: Tensor) -> Tensor:
        """Apply every metric, and join the results.

        Args:
            features: What ``extract`` gave for N walks.

        Returns:
            Embeddings of unit length, shape (N, at most 1024).
        """

        def learned(name: str, key: str) -> Tensor:
            return self.learned[f"{name}.{key}"].to(features.dtype)

        def whiten(name: str, values: Tensor) -> Tensor:
            return F.normalize(inner_products(values, learned(name, "whitening")))

        def part(name: str, whitened: Tensor, hidden: float) -> Tensor:
            anchors, weights = learned(name, "anchors"), learned(name, "weights")
            embedded = apply_metric(whitened, anchors, weights, gamma=self.gamma)
            return (1 - (1 - self.torso) * hidden) * embedded

        def embed_group(group: int) -> Tensor:
            parts, shared = [], []
            for number in _bands_of(group):
                name, band = f"band{number}", self._values_in_use(features[:, number])
                band = _standardise(band - learned(name, "mean"), learned(name, "scale"))
                whitened = whiten(name, band)
                parts.append(part(name, whitened, _HIDDEN[number]))
                if f"{name}.axes" in self.learned:  # A model of version 1 has axes for its groups.
                    shared.append(inner_products(band, learned(name, "axes")))
                else:
                    shared.append(whitened[:, :_SHARED_AXES])
            name = f"group{group}"
            hidden = sum(_HIDDEN[number] for number in _bands_of(group)) / _GROUP
            return torch.cat([*parts, part(name, whiten(name, torch.cat(shared, 1)), hidden)], 1)

        return F.normalize(torch.cat([embed_group(group) for group in range(_GROUPS)], 1))

    def classifier(self) -> NearestNeighbour:
        """Return a new classifier that takes the cosine with each person, as ``match`` says."""
        return NearestNeighbour(metric="cosine", pooled=self.match == "mean")

    def _values_in_use(self, band: Tensor) -> Tensor:
        """The values of the chosen descriptors."""
        chosen = self.descriptors.split("+")
        blocks = band.split([size for _, size in BLOCKS], 1)
        kept = [block for block, (name, _) in zip(blocks, BLOCKS, strict=True) if name in chosen]
        return band if len(kept) == len(blocks) else torch.cat(kept, 1)

    def _scale(self, spread: Tensor) -> Tensor:
        """Evens out the spreads halfway within each block, and gives all blocks one variance."""
        sizes = [size for name, size in BLOCKS if name in self.descriptors.split("+")]
        blocks = pad_sequence(list(spread.split(sizes)), batch_first=True, padding_value=torch.nan)
        scales = (blocks + 0.2 * blocks.nanmean(1, keepdim=True) + 1e-12).rsqrt()
        scales /= (blocks * scales).square().nansum(1, keepdim=True).sqrt()
        scales = scales.where((blocks > 1e-4).any(1, keepdim=True), 0)
        return torch.cat([row[:size] for row, size in zip(scales, sizes, strict=True)])


def _bands_of(group: int) -> range:
    return range(group * _GROUP, (group + 1) * _GROUP)


def _read_band(table: FeatureTable, number: int, device: torch.device) -> Tensor:
    return table.read(device, lambda block: block[:, number])


def _spread(centred: Tensor) -> Tensor:
    """Each column's standard deviation. ``std`` takes many times as long down the columns."""
    squares = torch.stack([rows.square().sum(0) for rows in centred.split(512)]).sum(0)
    return (squares / len(centred)).sqrt()


def _standardise(centred: Tensor, scale: Tensor) -> Tensor:
    """Scale the columns, and bring the rows to unit length, in place."""
    band = centred.mul_(scale)
    return band.div_(band.norm(dim=1, keepdim=True).clamp_(min=1e-12))
