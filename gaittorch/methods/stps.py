"""Spatio-temporal power spectra of sub-pixel motion (Masood and Farooq, 2022)."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar, Literal

import torch
from torch import Tensor

from gaittorch import ops
from gaittorch.data import Batch
from gaittorch.methods.contract import ClassifierMethod
from gaittorch.methods.scaling import apply_scale, learn_scale
from gaittorch.methods.settings import learning
from gaittorch.models import MLP, PCA
from gaittorch.models.base import check_positive
from gaittorch.models.svm.classifier import SVC, CentredSVC
from gaittorch.ops.frames import root
from gaittorch.ops.hog import gradient_histograms
from gaittorch.ops.products import inner_products
from gaittorch.ops.segments import segment_ids_of, segment_sum, starts
from gaittorch.runtime.devices import is_asynchronous
from gaittorch.runtime.errors import DataError, InputError
from gaittorch.runtime.memory import require
from gaittorch.runtime.threads import tiled

_MAX_INTERVAL_S = 0.11
_MOTION_GROWTH = 0.35  # Between sparse frames, most limbs outrun the block matching's radius.


@dataclass
class MotionSpectra(ClassifierMethod):
    """What the forms of STPS share: pictures of motion, then PCA and a quadratic SVM.

    :class:`TimeSpectra` describes the settings.
    """

    frame_bytes: ClassVar[int] = 8192
    needs_frames: ClassVar[bool] = True
    thread_safe: ClassVar[bool] = True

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
        """Find how to centre and scale the features and, if ``keep`` is under 1, their PCA.

        Args:
            features: What ``extract`` gave for N training walks.
            people: Their people, numbered from 0, shape (N,).

        Returns:
            The features' ``mean``; without ``balance``, their ``spread``; and PCA's ``origin`` and
            ``axes``.
        """
        learned = learn_scale(features, balance=self.balance)
        if self.keep < 1:
            pca = PCA(self.keep, share_of=self.share_of).fit(apply_scale(features, learned))
            learned |= {"origin": pca.mean_, "axes": pca.components_}
        return learned

    def embed(self, features: Tensor) -> Tensor:
        """Centre, scale and project the features.

        Args:
            features: What ``extract`` gave for N walks.

        Returns:
            Shape (N, values), or (N, components) with PCA.
        """
        values = apply_scale(features, self.learned)
        if self.keep < 1:
            return inner_products(values - self.learned["origin"], self.learned["axes"])
        return values

    def classifier(self) -> Any:
        """Return a new SVM with a quadratic kernel."""
        model = CentredSVC if self.balance else SVC
        return model(kernel="poly", degree=2, gamma=1.0, coef0=1.0, C=100.0)

    def describe(
        self, batch: Batch, function: Callable[[Tensor, Tensor], Tensor], only: Tensor | None = None
    ) -> tuple[Tensor, Tensor]:
        """Describe the motion in each frame, a tile of frames at a time.

        Speeds are for 25 frames a second, whatever the real rate. The last frame counts as still.

        Args:
            batch: Walks with F frames in all.
            function: It takes the two results of ``ops.dynamic_images``, the pictures and the
                motion, and gives a row for each frame.
            only: The frames whose values will be read, shape (F,). The others may be passed over.

        Returns:
            The rows, shape (F, ...), and whether each frame has a next one near enough, shape (F,).
        """
        frames = batch.silhouettes if self.source == "masks" else batch.grey
        if frames is None:
            raise DataError("source=grey needs video, and these walks are from silhouettes.")
        (total, height, width), device = frames.shape, frames.device
        usable, rate = batch.successors(_MAX_INTERVAL_S, growth=_MOTION_GROWTH)
        places = None
        if only is not None and not is_asynchronous(device):  # A GPU would have to wait.
            needed = only | only.roll(1)
            needed[0] = True
            frames, rate, total = frames[needed], rate[needed], int(needed.sum())
            places = needed.cumsum(0) - 1

        def describe_tile(tile: slice) -> Tensor:
            rows = torch.arange(tile.start, tile.stop + 1, device=device)
            with_next = frames[rows.clamp(max=total - 1)]
            settings: Any = {"block": self.block, "radius": self.radius, "rates": rate[tile]}
            return function(*ops.dynamic_images(with_next, **settings))

        values = tiled(describe_tile, total, 10 * height * width, device, least=512)
        return (values if places is None else values[places]), usable


@dataclass
class TimeSpectra(MotionSpectra):
    """The spectrum along time of every HOG channel, at the stride's harmonics (``stps-svm``).

    Args:
        source: Measure motion on the ``masks``, or on the ``grey`` foreground of video.
        block, radius: The size of a block, and how far it is searched for, in pixels.
        cell_height, cell_width, bins: The size of a HOG cell in pixels, and its orientations.
        balance: Scale each region to the same length, so that one under a coat or a bag cannot
            outweigh the others.
        keep, share_of: PCA keeps this share of the ``components`` or ``variance``. 1 skips it.
        harmonics: Amplitudes kept beside the mean. The first is the stride, the second the step.

    Example:
        >>> import gaittorch
        >>> data = gaittorch.data.write_synthetic("data", people=1)
        >>> batch = gaittorch.load(data).take([0, 1]).batch("cpu")
        >>> gaittorch.methods.TimeSpectra().extract(batch).shape
        torch.Size([2, 96, 24])
    """

    harmonics: int = 2

    def __post_init__(self) -> None:
        super().__post_init__()
        if not 1 <= self.harmonics <= 10:
            raise InputError(f"harmonics must be from 1 to 10, not {self.harmonics}.")

    def histograms(self, pictures: Tensor, motion: Tensor) -> Tensor:
        """Compute the HOG channels, as a ``function`` for :meth:`describe`.

        Args:
            pictures: Pictures of motion, shape (F, H, W).
            motion: Not used.

        Returns:
            The root of each cell's histogram, shape (F, rows of cells, columns of cells, bins).
        """
        cell = self.cell_height, self.cell_width
        return root(gradient_histograms(pictures, cell=cell, bins=self.bins, signed=True))

    def extract(self, batch: Batch) -> Tensor:
        """Measure the mean and the harmonics of each channel over each walk.

        Args:
            batch: N walks.

        Returns:
            Shape (N, (1 + harmonics) * rows of cells, columns of cells * bins). A walk with no
            period has NaN.
        """
        frames, device = len(batch.times), batch.times.device
        require(frames * self.frame_bytes, f"the motion of {frames:,} frames", device)
        channels, usable = self.describe(batch, self.histograms)
        period = ops.gait_period(batch.masks, batch.lengths, batch.times)
        phase = batch.times / period.nan_to_num(1)[segment_ids_of(batch.lengths, len(usable))]
        count, weights = self.harmonics, usable.float()
        series = ops.harmonics(channels.flatten(1), batch.lengths, phase, weights, count=count)
        amplitudes = torch.hypot(series[:, 1 : count + 1], series[:, count + 1 :])
        # A group for each harmonic of each row of cells.
        features = torch.cat([series[:, :1], amplitudes], 1)
        features = features.view(len(batch), -1, channels[0, 0].numel())
        measured = period.isfinite() & (segment_sum(usable.long(), batch.lengths) > 2 * count)
        return features.where(measured[:, None, None], math.nan)


@dataclass
class TimeSpectraMlp(TimeSpectra):
    """The features of :class:`TimeSpectra`, with the paper's small network (``stps-mlp``).

    Args:
        layers, neurons: The hidden layers, and the neurons in each.
        activation: Of the hidden layers.
        iterations: The most steps of L-BFGS.
        alpha: The weight of the L2 penalty.

    Example:
        >>> import gaittorch
        >>> gaittorch.methods.TimeSpectraMlp(layers=2).classifier().hidden_layer_sizes
        (10, 10)
    """

    layers: int = learning(1)
    neurons: int = learning(10)
    activation: Literal["relu", "tanh", "logistic", "identity"] = learning("tanh")
    iterations: int = learning(100)
    alpha: float = learning(0.1)

    def __post_init__(self) -> None:
        super().__post_init__()
        check_positive(layers=self.layers, neurons=self.neurons, iterations=self.iterations)

    def classifier(self) -> Any:
        """Return a new :class:`MLP` with this method's settings."""
        return MLP(
            (self.neurons,) * self.layers,
            activation=self.activation,
            max_iter=self.iterations,
            alpha=self.alpha,
            # The run's seed, not a draw from it, so that the order of splits does not matter.
            random_state=torch.initial_seed(),
        )


@dataclass
class SignatureSpectrum(MotionSpectra):
    """The paper's form: Welch's spectrum along the joined HOG descriptors of a cycle's key frames.

    It is ``stps-paper``. Its other settings are those of :class:`TimeSpectra`.

    Args:
        key_frames: The frames with the most motion that are kept of the first whole cycle.

    Example:
        >>> import gaittorch
        >>> data = gaittorch.data.write_synthetic("data", people=1)
        >>> batch = gaittorch.load(data).take([0, 1]).batch("cpu")
        >>> gaittorch.methods.SignatureSpectrum().extract(batch).shape
        torch.Size([2, 1, 129])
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
        """Compute the HOG descriptors of each walk's key frames.

        Args:
            batch: N walks.

        Returns:
            Shape (N, key_frames, values). A walk with no whole cycle has NaN.
        """

        def with_activity(pictures: Tensor, motion: Tensor) -> Tensor:
            cell = self.cell_height, self.cell_width
            hog = ops.hog(pictures, orientations=self.bins, pixels_per_cell=cell, cells_per_block=2)
            return torch.cat([motion.norm(dim=3).sum((1, 2))[:, None], hog], 1)

        period = ops.gait_period(batch.masks, batch.lengths, batch.times)
        cycles = ops.gait_cycles(period, batch.lengths, batch.times)
        in_first = cycles == 0
        values, usable = self.describe(batch, with_activity, only=in_first)
        kept = in_first & ops.key_frames(values[:, 0], cycles, batch.lengths, count=self.key_frames)
        counts = segment_sum(kept.long(), batch.lengths)
        # At a low frame rate a cycle may hold too few frames, and then some are taken twice.
        places = torch.arange(self.key_frames, device=kept.device) * counts[:, None]
        wanted = starts(counts)[:, None] + places // self.key_frames + 1
        rows = torch.searchsorted(kept.cumsum(0), wanted).clamp(max=len(kept) - 1)
        has_motion = segment_sum((usable & in_first).long(), batch.lengths) > 0
        return values[:, 1:][rows].where(has_motion[:, None, None], math.nan)

    def extract(self, batch: Batch) -> Tensor:
        """Compute the power spectrum of each walk's signature.

        Args:
            batch: N walks.

        Returns:
            Shape (N, 1, frequencies). A walk with no whole cycle has NaN.
        """
        signature = self.signatures(batch).flatten(1)
        # MATLAB's defaults: eight Hamming segments that overlap by half.
        size = int(signature.shape[1] / 4.5)
        taper = torch.hamming_window(size, periodic=False, device=signature.device)
        nfft = max(256, 1 << (size - 1).bit_length())
        return ops.welch(signature, window=taper, nfft=nfft, detrend=False)[:, None]
