"""Shape, texture and motion of each band of the body, under a metric learned in closed form."""

from dataclasses import dataclass
from typing import Any, ClassVar

import torch
import torch.nn.functional as F
from torch import Tensor

from gaittorch import ops
from gaittorch.data import Batch
from gaittorch.methods.contract import ClassifierMethod
from gaittorch.methods.settings import learning
from gaittorch.methods.table import FeatureTable
from gaittorch.models import PCA, NearestNeighbour
from gaittorch.models.base import check_positive
from gaittorch.models.kernel_metric import METRIC_KEYS, apply_metric, learn_metric
from gaittorch.ops import bands
from gaittorch.ops.filters import binomial_sums, gradients
from gaittorch.ops.morphing import morph
from gaittorch.ops.products import inner_products
from gaittorch.ops.segments import segment_sum
from gaittorch.runtime.errors import check_choice
from gaittorch.runtime.host import root
from gaittorch.runtime.memory import batch_bytes
from gaittorch.runtime.threads import tiled

_HEIGHT, _WIDTH, _BANDS = 64, 44, 16
# Each band has a metric, and so has each group of bands, on their principal axes.
_GROUP, _AXES = 4, 256
_GROUPS = _BANDS // _GROUP
_PART_SIZE = 1024 // (_BANDS + _GROUPS)
_BAND_KEYS = ("mean", "scale", "axes")
_MAX_INTERVAL_S = 0.13
_CHANGE_GROWTH = 0.5  # Between sparse frames, a limb moves by more than its width.
# Values for each band of a frame. Each is pooled in four ways; the texture is of the whole walk.
_PER_FRAME = {"outline": (16, 16), "gradients": (48,), "patterns": (58, 58, 64), "flow": (32,)}
_CHANNELS = sum(sum(sizes) for sizes in _PER_FRAME.values())
_BLOCKS = [(name, size) for name, sizes in _PER_FRAME.items() for size in sizes] * 4
_BLOCKS.append(("texture", 116))
DESCRIPTORS = (*_PER_FRAME, "texture")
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

    frame_bytes: ClassVar[int] = 16 * _BANDS * _CHANNELS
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
        packed = _standard_size(batch.masks)
        total, device = packed.shape[0], packed.device
        followed, rate = batch.successors(_MAX_INTERVAL_S, growth=_CHANGE_GROWTH)
        share = rate.where(batch.sparse, 1)  # Of the way to the next frame, in 0.04 s.

        def leg_spread(tile: slice) -> Tensor:
            return bands.leg_spread(packed[tile].unpack().view(torch.uint8))

        spread = tiled(leg_spread, total, 2 * _HEIGHT * _WIDTH, device)
        # Pooling sets each channel against the legs' spread, and against its change.
        ahead = (spread.roll(-1) - spread) * rate
        references = torch.stack([spread, ahead + ahead.roll(1)], 1)
        # Only a walk that is too long for a batch makes more than one piece.
        size = max(batch_bytes(device) // self.frame_bytes, 16)
        pieces = (slice(start, min(start + size, total)) for start in range(0, total, size))
        channels = (
            _channels(packed, piece, followed[piece], rate[piece], share[piece]) for piece in pieces
        )
        pooled = bands.pool_over_time(channels, batch.lengths, references)
        pooled = pooled.unflatten(2, (_BANDS, -1)).transpose(1, 2).flatten(2)
        energy = F.pad(ops.energy_image(packed, batch.lengths), (1, 1, 1, 1))
        texture = ops.fuzzy_lbp(energy, threshold=20, regions=f"{2 * _BANDS}x1", uniform=True)
        features = torch.cat([pooled, root(texture).view(len(batch), _BANDS, -1)], 2)
        has_motion = segment_sum(followed.long(), batch.lengths) > 0
        return features.where(has_motion[:, None, None], torch.nan)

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
        blocks = band.split([size for _, size in _BLOCKS], 1)
        kept = [block for block, (name, _) in zip(blocks, _BLOCKS, strict=True) if name in chosen]
        return band if len(kept) == len(blocks) else torch.cat(kept, 1)

    def _scale(self, band: Tensor) -> Tensor:
        """Evens out the values halfway within each block, and gives all blocks one variance."""
        sizes = [size for name, size in _BLOCKS if name in self.descriptors.split("+")]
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


def _channels(
    packed: ops.PackedMasks, piece: slice, followed: Tensor, rate: Tensor, share: Tensor
) -> Tensor:
    """Every descriptor of each frame in ``piece``, band after band.

    ``followed``, ``rate`` and ``share`` are those of these frames; see ``Fused.extract``.
    """
    count, device = len(followed), packed.device
    rows = torch.arange(piece.start, piece.stop + 1, device=device).clamp(max=packed.shape[0] - 1)
    masks = packed[rows].unpack().contiguous().view(torch.uint8)  # With the frame that follows.
    later = torch.arange(count, device=device) + followed

    def patterns(tile: slice) -> Tensor:
        following = morph(masks[tile], masks.index_select(0, later[tile]), share[tile])
        return bands.band_patterns(masks[tile], following, _BANDS)

    def edges(tile: slice) -> Tensor:
        images = binomial_sums(masks[tile.start : tile.stop + 1]).float().mul_(1 / 16)
        dx_dy = gradients(images[:-1])
        change = images.diff(dim=0).mul_(rate[tile, None, None])
        parts = bands.band_gradients(dx_dy, _BANDS), bands.band_flow(dx_dy, change, _BANDS)
        return torch.cat(parts, 2)

    pixels, sizes = _HEIGHT * _WIDTH, _PER_FRAME["gradients"] + _PER_FRAME["flow"]
    shape, flow = tiled(edges, count, 32 * pixels, device).split(sizes, 2)
    counts = tiled(patterns, count, 20 * pixels, device)
    return torch.cat([bands.band_outlines(masks[:-1], _BANDS), shape, counts, flow], 2).flatten(1)


def _standard_size(packed: ops.PackedMasks) -> ops.PackedMasks:
    """Frames of another size are resampled about their centre column, keeping proportions."""
    total, height, width = packed.shape
    if (height, width) == (_HEIGHT, _WIDTH):
        return packed

    def resample(tile: slice) -> Tensor:
        masks = packed[tile].unpack().contiguous()
        one = masks.new_ones(len(masks), dtype=torch.float32)
        zero, centre = torch.zeros_like(one), (width // 2 + 0.5) * one
        body = ops.Geometry(zero, height * one, zero, width * one, centre, one)  # The whole frame.
        return ops.pack_masks(ops.align(masks, body, size=(_HEIGHT, _WIDTH))).bits

    return ops.PackedMasks(tiled(resample, total, 4 * height * width, packed.device), _WIDTH)
