"""Spatio-temporal power spectra of sub-pixel motion (Masood and Farooq, 2022)."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar, Literal

import torch
from torch import Tensor

from gaittorch import ops
from gaittorch.data import Batch
from gaittorch.methods.contract import ClassifierMethod, learning
from gaittorch.methods.scaling import learn_scale, scaled
from gaittorch.models import MLP, PCA
from gaittorch.models.base import check_positive
from gaittorch.models.svc import SVC, CentredSVC
from gaittorch.ops.filters import gradients
from gaittorch.ops.products import inner_products
from gaittorch.ops.segments import owners, segment_sum, starts
from gaittorch.runtime.devices import is_asynchronous
from gaittorch.runtime.errors import DataError, InputError
from gaittorch.runtime.host import root
from gaittorch.runtime.threads import tiled

_LONGEST_INTERVAL_S = 0.11
_MOTION_GROWTH = 0.35  # Between sparse frames, most limbs outrun the block matching's radius.


@dataclass
class MotionSpectra(ClassifierMethod):
    """What the forms of STPS share: pictures of motion, then PCA and a quadratic SVM.

    Attributes:
        source: Measure motion on the masks, or on the grey foreground of video.
        block, radius: Of the block matching.
        cell_height, cell_width, bins: Of the HOG.
        balance: See :func:`learn_scale`.
        keep, share_of: PCA keeps this share of the ``components`` or ``variance``. 1 skips it.
    """

    frame_bytes: ClassVar[int] = 8192

    source: Literal["masks", "grey"] = "masks"
    block: int = 8
    radius: int = 2
    cell_height: int = 2
    cell_width: int = 22
    bins: int = 12
    balance: bool = learning(True)
    keep: float = learning(1.0)
    share_of: Literal["components", "variance"] = learning("components")

    def __post_init__(self) -> None:
        if not 0 < self.keep <= 1:
            raise InputError(f"keep must be a share above 0 and up to 1, not {self.keep}.")

    def learn(self, features: Tensor, people: Tensor) -> dict[str, Tensor]:
        learned = learn_scale(features, balance=self.balance)
        if self.keep < 1:
            pca = PCA(self.keep, share_of=self.share_of).fit(scaled(features, learned))
            learned |= {"origin": pca.mean_, "axes": pca.components_}
        return learned

    def embed(self, features: Tensor) -> Tensor:
        values = scaled(features, self.learned)
        if self.keep < 1:
            return inner_products(values - self.learned["origin"], self.learned["axes"])
        return values

    def classifier(self) -> Any:
        model = CentredSVC if self.balance else SVC
        return model(kernel="poly", degree=2, gamma=1.0, coef0=1.0, C=100.0)

    def describe(
        self, batch: Batch, function: Callable[[Tensor, Tensor], Tensor], only: Tensor | None = None
    ) -> tuple[Tensor, Tensor]:
        """``function`` of each frame's picture and motion, and whether a next frame was near.

        Speeds are for 25 frames a second, whatever the real rate. The last frame counts as still.

        Args:
            only: The frames whose values will be read. The others may be passed over.
        """
        frames = batch.silhouettes if self.source == "masks" else batch.grey
        if frames is None:
            raise DataError("source=grey needs video, and these walks are from silhouettes.")
        total, height, width = frames.shape
        usable, rate = batch.successors(_LONGEST_INTERVAL_S, growth=_MOTION_GROWTH)
        rate, places = rate[:, None, None], None
        if only is not None and not is_asynchronous(frames.device):  # A GPU would have to wait.
            needed = only | only.roll(1)
            needed[0] = True
            frames, rate, total = frames[needed], rate[needed], int(needed.sum())
            places = needed.cumsum(0) - 1

        def described(tile: slice) -> Tensor:
            rows = torch.arange(tile.start, tile.stop + 1, device=frames.device).clamp(
                max=total - 1
            )
            pictures, motion = ops.dynamic_images(
                frames[rows], block=self.block, radius=self.radius
            )
            return function(pictures.mul_(rate[tile]), motion * rate[tile, ..., None])

        sizes = {"least": 32, "multiple": 32}
        values = tiled(described, total, 22 * height * width, frames.device, **sizes)
        return values if places is None else values[places], usable


@dataclass
class TimeSpectra(MotionSpectra):
    """The spectrum along time of every HOG channel, at the stride's harmonics.

    Attributes:
        harmonics: Amplitudes kept beside the mean. The first is the stride, the second the step.
    """

    harmonics: int = 2

    def __post_init__(self) -> None:
        super().__post_init__()
        if not 1 <= self.harmonics <= 10:
            raise InputError(f"harmonics must be from 1 to 10, not {self.harmonics}.")

    def histograms(self, pictures: Tensor, motion: Tensor) -> Tensor:
        cell = self.cell_height, self.cell_width
        slopes = gradients(pictures)
        return root(ops.orientation_histograms(*slopes, cell=cell, bins=self.bins, signed=True))

    def extract(self, batch: Batch) -> Tensor:
        channels, usable = self.describe(batch, self.histograms)
        period = ops.gait_period(batch.masks, batch.lengths, batch.times)
        phase = batch.times / period.nan_to_num(1)[owners(batch.lengths, len(usable))]
        count = self.harmonics
        series = ops.harmonics(
            channels.flatten(1), batch.lengths, phase, usable.float(), count=count
        )
        amplitudes = torch.hypot(series[:, 1 : count + 1], series[:, count + 1 :])
        # A group for each harmonic of each row of cells.
        features = torch.cat([series[:, :1], amplitudes], 1).view(
            len(batch), -1, channels[0, 0].numel()
        )
        measured = period.isfinite() & (segment_sum(usable.long(), batch.lengths) > 2 * count)
        return features.where(measured[:, None, None], math.nan)


@dataclass
class TimeSpectraMlp(TimeSpectra):
    """The same features, with the paper's small network in place of the SVM."""

    layers: int = learning(1)
    neurons: int = learning(10)
    activation: Literal["relu", "tanh", "logistic", "identity"] = learning("tanh")
    iterations: int = learning(100)
    alpha: float = learning(0.1)

    def __post_init__(self) -> None:
        super().__post_init__()
        check_positive(layers=self.layers, neurons=self.neurons, iterations=self.iterations)

    def classifier(self) -> Any:
        sizes = (self.neurons,) * self.layers
        return MLP(
            sizes,
            activation=self.activation,
            max_iter=self.iterations,
            alpha=self.alpha,
            # The run's seed, not a draw from it, so that the order of rounds does not matter.
            random_state=torch.initial_seed(),
        )


@dataclass
class SignatureSpectrum(MotionSpectra):
    """The paper's form: Welch's spectrum along the joined HOG descriptors of a cycle's key frames.

    Attributes:
        key_frames: The frames with the most motion that are kept of the first whole cycle.
    """

    cell_height: int = 16
    cell_width: int = 16
    bins: int = 9
    balance: bool = learning(False)
    keep: float = learning(0.75)
    key_frames: int = 5

    def __post_init__(self) -> None:
        super().__post_init__()
        check_positive(key_frames=self.key_frames)

    def signatures(self, batch: Batch) -> Tensor:
        """The descriptors of each walk's key frames, shape (N, key frames, values), or NaN."""

        def with_activity(pictures: Tensor, motion: Tensor) -> Tensor:
            cell = self.cell_height, self.cell_width
            hog = ops.hog(pictures, orientations=self.bins, pixels_per_cell=cell, cells_per_block=2)
            return torch.cat([motion.norm(dim=3).sum((1, 2))[:, None], hog], 1)

        period = ops.gait_period(batch.masks, batch.lengths, batch.times)
        cycles = ops.gait_cycles(period, batch.lengths, batch.times)
        values, usable = self.describe(batch, with_activity, only=cycles == 0)
        kept = ops.key_frames(values[:, 0], cycles, batch.lengths, count=self.key_frames) & (
            cycles == 0
        )
        counts = segment_sum(kept.long(), batch.lengths)
        # At a low frame rate a cycle may hold too few frames, and then some are taken twice.
        places = torch.arange(self.key_frames, device=kept.device) * counts[:, None]
        wanted = starts(counts)[:, None] + places // self.key_frames + 1
        rows = torch.searchsorted(kept.cumsum(0), wanted).clamp(max=len(kept) - 1)
        has_motion = segment_sum((usable & (cycles == 0)).long(), batch.lengths) > 0
        return values[:, 1:][rows].where(has_motion[:, None, None], math.nan)

    def extract(self, batch: Batch) -> Tensor:
        signature = self.signatures(batch).flatten(1)
        # MATLAB's defaults: eight Hamming segments that overlap by half.
        size = int(signature.shape[1] / 4.5)
        taper = torch.hamming_window(size, periodic=False, device=signature.device)
        nfft = max(256, 1 << (size - 1).bit_length())
        return ops.welch(signature, window=taper, nfft=nfft, detrend=False)[:, None]
