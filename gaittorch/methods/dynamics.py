"""Gait as a dynamical system, by deterministic learning (Zeng and Wang, 2015)."""

from dataclasses import dataclass
from typing import ClassVar, Literal

import torch
from torch import Tensor

from gaittorch.data import Batch
from gaittorch.methods.contract import ClassifierMethod
from gaittorch.methods.settings import learning
from gaittorch.models.base import check_positive
from gaittorch.models.dynamics.adaptation import AdaptiveLaw, RidgeFit
from gaittorch.models.dynamics.estimator_bank import EstimatorBank, check_estimators
from gaittorch.models.dynamics.rbf import cluster_centres, lattice
from gaittorch.models.dynamics.trajectories import valid_steps
from gaittorch.ops.signals import clipped_frames, edge_signals, resample, shape_signals
from gaittorch.runtime.devices import full_precision
from gaittorch.runtime.errors import InputError

_OUTLIERS = 0.01  # At each end of a signal's range. One broken mask must not set the scale.


@dataclass
class Dynamics(ClassifierMethod):
    """An RBF network for the dynamics of each gallery walk, and a bank of estimators.

    It is ``dynamics`` and, with other settings, ``dynamics-paper``.

    Args:
        signals: ``paper`` is the paper's three, scaled to [-1, 1] under a lattice of centres.
            ``edges`` is both sides of the outline, projected, with centres from the data.
        bands: Of ``edges``: horizontal bands, each of which gives two signals.
        step_s, steps: Walks are resampled at this step, to at most so many samples.
        longest_gap_s: Frames further apart are not bridged, and the estimators restart there.
            See :meth:`Batch.longest_gaps` for low frame rates.
        side: Of ``paper``: the lattice's points along each axis.
        dimensions: Of ``edges``: the size of the state, whose variances add up to 1.
        shrinkage: Of ``edges``: from whitening the change between samples (0) to plain PCA (1).
        centres: Of ``edges``: how many k-means centres.
        width: The Gaussians' eta, in the state's units.
        rule: The ``adaptive`` law, or its closed-form stand-in, ``ridge``.
        gain, a, sigma, replays: Those of :class:`AdaptiveLaw`.
        ridge: That of :class:`RidgeFit`.
        b: The estimators' pole.

    Example:
        >>> import gaittorch
        >>> data = gaittorch.data.write_synthetic("data", people=1)
        >>> batch = gaittorch.load(data).take([0, 1]).batch("cpu")
        >>> gaittorch.methods.Dynamics(bands=8, steps=50).extract(batch).shape
        torch.Size([2, 50, 16])
    """

    needs_frames: ClassVar[bool] = True
    thread_safe: ClassVar[bool] = True

    signals: Literal["paper", "edges"] = "edges"
    bands: int = 16
    step_s: float = 0.04
    steps: int = 160
    longest_gap_s: float = 0.17
    side: int = learning(9)
    dimensions: int = learning(24)
    shrinkage: float = learning(0.3)
    centres: int = learning(192)
    width: float = learning(1.4)
    rule: Literal["adaptive", "ridge"] = learning("adaptive")
    gain: float = learning(0.1)
    a: float = learning(0.2)
    sigma: float = learning(0.001)
    replays: int = learning(128)
    ridge: float = learning(0.05)
    b: float = learning(0.2)

    def __post_init__(self) -> None:
        names = "bands", "longest_gap_s", "dimensions", "centres", "width", "shrinkage"
        check_positive(**{name: getattr(self, name) for name in names})
        check_estimators(self._rule(), self.step_s, self.b)
        lattice(self.side, 3)  # It refuses a side that is too small or too large.
        if self.shrinkage > 1:
            raise InputError(f"shrinkage must be above 0 and at most 1, not {self.shrinkage}.")
        if self.steps < 2:
            raise InputError(f"steps must be 2 or more, not {self.steps}.")

    def extract(self, batch: Batch) -> Tensor:
        """Measure the signals of each walk, and resample them at even steps.

        Args:
            batch: N walks.

        Returns:
            Shape (N, steps, signals), with NaN in gaps and after a walk's end.
        """
        if self.signals == "paper":
            signals = shape_signals(batch.masks, batch.geometry)
        else:
            signals = edge_signals(batch.masks, bands=self.bands)
        samples = resample(
            signals.masked_fill_(clipped_frames(batch.geometry, batch.lengths)[:, None], torch.nan),
            batch.lengths,
            batch.times,
            steps=self.steps,
            step_s=self.step_s,
            longest_gap_s=batch.longest_gaps(self.longest_gap_s),
        )
        return samples.where(valid_steps(samples).any(1)[:, None, None], torch.nan)

    @full_precision()
    def learn(self, features: Tensor, people: Tensor) -> dict[str, Tensor]:
        """Choose the state space, and the centres of the networks in it.

        Args:
            features: What ``extract`` gave for N training walks.
            people: Their people, numbered from 0, shape (N,).

        Returns:
            The ``origin`` (signals,), ``projection`` (signals, D) and ``centres`` (C, D).
        """
        points = features[features[..., 0].isfinite()]
        if self.signals == "paper":
            origin, projection = _range_scaling(points)
            centres = lattice(self.side, 3, device=points.device).to(points)
        else:
            changes = features.diff(dim=1)[valid_steps(features)]
            origin = points.mean(0)
            projection = _steady_axes(points, changes, self.dimensions, self.shrinkage)
            centres = cluster_centres((points - origin) @ projection, self.centres)
        return {"origin": origin, "projection": projection, "centres": centres}

    @full_precision()
    def embed(self, features: Tensor) -> Tensor:
        """Project signals into the state space.

        Args:
            features: Shape (..., signals): what ``extract`` gave, or one frame's signals.

        Returns:
            The states x, shape (..., D).
        """
        projection = self.learned["projection"]
        return (features @ projection).sub_(self.learned["origin"] @ projection)

    def classifier(self) -> EstimatorBank:
        """Return a new, empty :class:`EstimatorBank` on the learned centres."""
        return EstimatorBank(
            self.learned["centres"],
            width=self.width,
            step_s=self.step_s,
            rule=self._rule(),
            b=self.b,
            relative=True,
        )

    @property
    def bank(self) -> EstimatorBank:
        """The estimators of the enrolled walks. They take what :meth:`embed` gives."""
        return self._classifier

    def add(self, features: Tensor, people: Tensor) -> None:
        """Enrol more walks, of known people or new ones, and leave the rest as they are.

        Args:
            features: What ``extract`` gave for N walks.
            people: Their people's numbers, shape (N,).
        """
        self.bank.partial_fit(self.embed(features), people)

    def _rule(self) -> AdaptiveLaw | RidgeFit:
        if self.rule == "ridge":
            return RidgeFit(self.ridge)
        return AdaptiveLaw(self.gain, self.a, self.sigma, self.replays)


def _range_scaling(points: Tensor) -> tuple[Tensor, Tensor]:
    """The origin and matrix that take each signal's range to [-1, 1], and a constant one to 0."""
    outliers = int(_OUTLIERS * len(points))
    low, high = (points.kthvalue(k, 0).values for k in (outliers + 1, len(points) - outliers))
    return (low + high) / 2, (2 / (high - low)).where(high > low, 0).diag()


def _steady_axes(points: Tensor, changes: Tensor, count: int, shrinkage: float) -> Tensor:
    """The axes along which ``points`` spread the most for their change between samples.

    Segmentation noise changes with every frame, while build and posture last.
    """
    spread = points.double().T.cov(correction=0)
    noise = changes.double().T.cov(correction=0)
    values, axes = torch.linalg.eigh(noise)
    values = values.lerp(values.mean(), shrinkage)
    if not values[0] > 0:
        raise InputError("no training walk shows any movement, so there are no dynamics to learn.")
    whitening = axes / values.sqrt()
    values, axes = torch.linalg.eigh(whitening.T @ spread @ whitening)
    return (whitening @ axes[:, -count:] / values[-count:].sum().sqrt()).to(points.dtype)
