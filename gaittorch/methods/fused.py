"""Shape, texture and motion of each band of the body, under a metric learned in closed form."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import compress
from typing import Any, ClassVar

import torch
import torch.nn.functional as F
from torch import Tensor

from gaittorch import ops
from gaittorch.data import Batch
from gaittorch.methods.contract import ClassifierMethod, learning
from gaittorch.models import NearestNeighbour
from gaittorch.models.base import check_positive
from gaittorch.models.kernel_metric import apply_metric, learn_metric
from gaittorch.ops import bands
from gaittorch.ops.filters import root
from gaittorch.ops.segments import owners
from gaittorch.runtime.errors import check_choice
from gaittorch.runtime.memory import tiles
from gaittorch.runtime.progress import progress_bar

_HEIGHT, _WIDTH, _BANDS, _BAND_SIZE = 64, 44, 16, 64
_INTERVAL_S, _LONGEST_INTERVAL_S = 0.04, 0.13
# Values for each band of a frame. Each is pooled in four ways; the texture is of the whole walk.
_PER_FRAME = {"outline": 32, "gradients": 48, "patterns": 58, "flow": 32}
_BLOCKS = [*_PER_FRAME.items()] * 4 + [("texture", 116)]
DESCRIPTORS = (*_PER_FRAME, "texture")
# How much of each band, from head to foot, a coat or bag is apt to hide.
_HIDDEN = (0, 0, 0.4, 0.8, 1, 1, 1, 1, 0.8, 0.6, 0.4, 0.4, 0.4, 0.4, 0, 0)


@dataclass
class Fused(ClassifierMethod):
    """An embedding of at most 1,024 values, compared with the mean of each person's walks.

    Attributes:
        descriptors: Those to use, joined by ``+``.
        gamma, ridge, landmarks: See :func:`learn_metric`.
        torso: The weight of the bands that clothes hide most, beside 1 for the head and feet.
    """

    frame_bytes: ClassVar[int] = 4 * _BANDS * sum(_PER_FRAME.values())

    descriptors: str = learning("+".join(DESCRIPTORS))
    gamma: float = learning(1.5)
    ridge: float = learning(0.5)
    landmarks: int = learning(4096)
    torso: float = learning(0.6)

    def __post_init__(self) -> None:
        for name in self.descriptors.split("+"):
            check_choice("descriptor", name, DESCRIPTORS)
        check_positive(
            gamma=self.gamma, ridge=self.ridge, landmarks=self.landmarks, torso=self.torso
        )

    def extract(self, batch: Batch) -> Tensor:
        masks = _standard_size(batch.masks.unpack()).view(torch.uint8)
        total, device = len(masks), masks.device
        owner = owners(batch.lengths, total)
        interval = batch.times.roll(-1) - batch.times
        followed = (owner.roll(-1) == owner) & (interval > 0) & (interval < _LONGEST_INTERVAL_S)
        rate = (_INTERVAL_S / interval).where(followed, 0)

        channels = rate.new_empty(total, _BANDS, sum(_PER_FRAME.values()))
        for tile in tiles(total, 40 * _HEIGHT * _WIDTH, device):
            rows = torch.arange(tile.start, tile.stop + 1, device=device).clamp(max=total - 1)
            images = ops.smooth(masks.index_select(0, rows).float())
            change = images.diff(dim=0).mul_(rate[tile, None, None])
            parts = [
                bands.band_outlines(masks[tile], _BANDS),
                bands.band_gradients(images[:-1], _BANDS),
                bands.band_patterns(masks[tile], _BANDS),
                bands.band_flow(images[:-1], change, _BANDS),
            ]
            channels[tile] = torch.cat(parts, 2)

        spread = bands.leg_spread(masks)
        ahead = (spread.roll(-1) - spread) * rate
        references = torch.stack([spread, ahead + ahead.roll(1)], 1)
        pooled = bands.pool_over_time(channels.flatten(1), batch.lengths, references)
        pooled = pooled.unflatten(2, (_BANDS, -1)).transpose(1, 2).flatten(2)
        energy = F.pad(ops.energy_image(masks.view(torch.bool), batch.lengths), (1, 1, 1, 1))
        texture = ops.fuzzy_lbp(energy, threshold=20, regions=f"{2 * _BANDS}x1", uniform=True)
        return torch.cat([pooled, root(texture).view(len(batch), _BANDS, -1)], 2)

    def learn(self, features: Tensor, people: Tensor) -> dict[str, Tensor]:
        people, order = people.sort(stable=True)
        learned = []
        with progress_bar("Training", _BANDS, "band") as bar:
            for band in self._bands(features, order.to(features.device), people.device):
                scaling = {"mean": band.mean(0), "scale": self._scale(band)}
                metric = learn_metric(
                    (band - scaling["mean"]).mul_(scaling["scale"]),
                    people,
                    size=_BAND_SIZE,
                    gamma=self.gamma,
                    ridge=self.ridge,
                    landmarks=self.landmarks,
                )
                learned.append(scaling | metric)
                bar.update()
        return {
            f"{band}.{name}": value
            for band, part in enumerate(learned)
            for name, value in part.items()
        }

    def embed(self, features: Tensor) -> Tensor:
        parts = []
        for number, band in enumerate(self._bands(features, slice(None), features.device)):
            prefix = f"{number}."
            learned = {
                k.removeprefix(prefix): v for k, v in self.learned.items() if k.startswith(prefix)
            }
            embedding = apply_metric(
                (band - learned["mean"]).mul_(learned["scale"]), learned, gamma=self.gamma
            )
            parts.append(embedding * (1 - (1 - self.torso) * _HIDDEN[number]))
        return F.normalize(torch.cat(parts, 1))

    def classifier(self) -> Any:
        return NearestNeighbour(metric="cosine", pooled=True)

    def _blocks(self) -> list[bool]:
        return [name in self.descriptors.split("+") for name, _ in _BLOCKS]

    def _bands(self, features: Tensor, rows: Any, device: torch.device) -> Iterator[Tensor]:
        """The chosen descriptors of one band at a time, which is all that the device need hold."""
        for band in features.unbind(1):
            blocks = band.split([size for _, size in _BLOCKS], 1)
            yield torch.cat([*compress(blocks, self._blocks())], 1)[rows].to(device)

    def _scale(self, band: Tensor) -> Tensor:
        """Evens out the values halfway within each block, and gives all blocks one variance."""
        scales = []
        for spread in band.std(0).split([*compress((size for _, size in _BLOCKS), self._blocks())]):
            scale = (spread + 0.2 * spread.mean() + 1e-12).rsqrt()
            scales.append(scale / (spread * scale).norm() * (spread.max() > 1e-4))
        return torch.cat(scales).nan_to_num_(0, 0, 0)


def _standard_size(masks: Tensor) -> Tensor:
    """Frames of another size are resampled about their centre column, keeping proportions."""
    _, height, width = masks.shape
    if (height, width) == (_HEIGHT, _WIDTH):
        return masks.contiguous()
    box = masks.new_ones(len(masks), dtype=torch.float32)
    body = ops.Geometry(0 * box, height * box, 0 * box, width * box, (width // 2 + 0.5) * box, box)
    return ops.align(masks.contiguous(), body, size=(_HEIGHT, _WIDTH))
