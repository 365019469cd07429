"""A bank of dynamical estimators, which recognises a trajectory by the dynamics behind it."""

from collections.abc import Iterator
from dataclasses import KW_ONLY, dataclass
from typing import Self

import numpy as np
import torch
from sklearn.utils.validation import check_is_fitted
from torch import Tensor

from gaittorch.models.base import Array, Classifier, check_positive, like_input, to_numpy
from gaittorch.models.dynamics.adaptation import AdaptiveLaw, RidgeFit, learn
from gaittorch.models.dynamics.estimator_errors import (
    deviations,
    drive_of,
    filter_step,
    filtered_drive,
    mean_norms,
)
from gaittorch.models.dynamics.rbf import RBFNetwork, network_outputs
from gaittorch.models.dynamics.trajectories import sample_counts, steps_of, valid_steps
from gaittorch.models.neighbours import relative_scores
from gaittorch.runtime.devices import DeviceLike
from gaittorch.runtime.errors import InputError
from gaittorch.runtime.memory import require, tiles

_MIN_ROWS = 2048  # Steps to score together, so that each weight is fetched for many.


@dataclass(eq=False, repr=False)
class EstimatorBank(Classifier):
    """One constant RBF network and one estimator for each pattern (Wang and Hill).

    ``X`` has shape (sequences, samples, signals), with samples ``step_s`` apart. NaN marks a
    missing sample, and pads the shorter sequences. Against pattern m, a probe x leaves the error::

        r[k+1] = b r[k] + T W_m' S(x[k]) - (x[k+1] - x[k])

    which starts from 0, and again after each gap. The least mean L1 norm of r wins.

    Args:
        centres, width: Those of the :class:`RBFNetwork` that all patterns share.
        step_s: The step T.
        rule: How weights are learned. By default, ``AdaptiveLaw()``.
        b: The estimators' pole, between -1 and 1.
        relative: Give class scores that compare between sequences; see :meth:`class_scores`.
        device: Where to compute. By default, where the tensors are, or the best device for arrays.

    Attributes:
        classes_: The labels, sorted.
        network_: The shared network. ``network_(x, weights_)`` is every pattern's dx/dt.
        weights_: Shape (patterns, signals, centres).

    Example:
        >>> import torch
        >>> from gaittorch.models import EstimatorBank
        >>> phase = torch.tensor([[4.0], [6.0], [5.8]]) * torch.arange(50) * 0.04
        >>> X = torch.stack([phase.cos(), phase.sin()], 2)
        >>> bank = EstimatorBank(X[0, ::2], width=0.25).fit(X[:2], ["slow", "fast"])
        >>> bank.predict(X[2:]).tolist()
        ['fast']
    """

    centres: Array
    _: KW_ONLY
    width: float
    step_s: float = 0.04
    rule: AdaptiveLaw | RidgeFit | None = None
    b: float = 0.5
    relative: bool = False
    device: DeviceLike | None = None

    def fit(self, X: Array, y: Array) -> Self:
        """Learn a pattern from each sequence, in place of any learned before.

        Args:
            X: Shape (sequences, samples, signals).
            y: A label for each sequence, shape (sequences,).

        Returns:
            This estimator.
        """
        check_estimators(self.rule or AdaptiveLaw(), self.step_s, self.b)
        states = self._training_input(X)
        self._codes = self._encode_classes(y, states)
        centres = torch.as_tensor(self.centres, dtype=states.dtype, device=states.device)
        self.network_ = RBFNetwork(centres, self.width)
        self._check_signals(states)
        self.weights_ = self._learn_weights(states, room=0)
        return self

    def partial_fit(self, X: Array, y: Array) -> Self:
        """Add patterns, of known classes or new ones. The old weights are not learned again.

        Args:
            X: Shape (sequences, samples, signals).
            y: A label for each sequence, shape (sequences,).

        Returns:
            This estimator.
        """
        if not hasattr(self, "weights_"):
            return self.fit(X, y)
        states = self._input(X, "weights_")
        old = self.classes_[self._codes.cpu().numpy()]
        new = np.asarray(to_numpy(y))
        if new.shape != (len(states),) or (new.dtype.kind in "OSU") != (old.dtype.kind in "OSU"):
            raise InputError(
                f"y must hold a label for each of the {len(states)} sequences, of the same kind "
                f"as those in the bank, such as {old[:1].tolist()[0]!r}."
            )
        weights = self._learn_weights(states, room=len(old))
        weights[: len(old)] = self.weights_
        self._codes = self._encode_classes(np.concatenate([old, new]), weights)
        self.weights_ = weights
        return self

    def class_scores(self, X: Array) -> Array:
        """Score each class by minus the smallest error among its patterns.

        With ``relative``, a class's error d is set against r, the least of any other class, as
        (r - d) / (r + d).

        Args:
            X: Shape (sequences, samples, signals).

        Returns:
            Shape (sequences, classes).
        """
        return like_input(self._final_scores(self._scores(X)), X)

    def errors(self, X: Array) -> Array:
        """The mean L1 norm of each estimator's error on ``X``, shape (sequences, patterns)."""
        return like_input(self._scores(X, by_class=False).neg_(), X)

    def error_curves(self, X: Array) -> Array:
        """The L1 norms at each step of ``X``, shape (sequences, samples - 1, patterns), or NaN."""
        states = self._input(X, "weights_")
        shape = len(states), states.shape[1] - 1, len(self.weights_)
        require(int(np.prod(shape)) * states.element_size(), "the error curves", states.device)
        curves = states.new_full(shape, torch.nan)
        for probes, drive, valid in self._drives(states):
            steps = valid.nonzero(as_tuple=True)
            for patterns in self._pattern_tiles(drive):
                norms = deviations(self._predict_changes(drive, patterns), drive).sum(2)
                curves[probes, :, patterns][steps] = norms
        return like_input(curves, X)

    def watch(self) -> "LiveEstimators":
        """Return estimators whose ``update`` takes a live sequence, one sample at a time."""
        check_is_fitted(self, "weights_")
        return LiveEstimators(self)

    def _validate(self, X: Array, *, reset: bool) -> Tensor:
        states = _as_tensor(X)
        if states.ndim != 3 or not states.numel():
            raise InputError(
                f"X must have shape (sequences, samples, signals), not {tuple(states.shape)}."
            )
        if not reset:
            self._check_signals(states)
        for tile in tiles(len(states), states[0].nbytes, states.device):
            usable = valid_steps(states[tile]).any(1)
            if not usable.all():
                raise InputError(
                    f"sequence {tile.start + int(usable.byte().argmin())} of X has no two "
                    "finite samples in a row, so it shows no dynamics. Leave it out."
                )
        return states

    def _check_signals(self, states: Tensor) -> None:
        wanted = self.network_.centres.shape[1]
        if states.shape[-1] != wanted:
            raise InputError(f"the centres have {wanted} signals, but X has {states.shape[-1]}.")

    def _learn_weights(self, states: Tensor, room: int) -> Tensor:
        """The weights of these patterns, after ``room`` rows that are left for others."""
        centres, signals = self.network_.centres.shape
        count, size = room + len(states), states.element_size()
        require(count * signals * centres * size, f"a bank of {count:,} patterns", states.device)
        weights = states.new_empty(count, signals, centres)
        learn(self.network_, self.rule or AdaptiveLaw(), states, self.step_s, out=weights[room:])
        return weights

    def _drives(self, states: Tensor) -> Iterator[tuple[slice, Tensor, Tensor]]:
        """Tiles of probes, with their filtered drive and which of their steps it holds."""
        # One read from the device serves all the tiles.
        samples, rows = torch.stack([sample_counts(states), valid_steps(states).sum(1)]).tolist()
        longest = max(samples)
        probe_bytes = 4 * longest * sum(self.weights_.shape[1:]) * states.element_size()
        for tile in tiles(len(states), probe_bytes, states.device, least=_MIN_ROWS // longest):
            points, changes, valid = steps_of(states[tile, : max(samples[tile])])
            inputs = self.network_.regressors(points), changes, valid
            drive = filtered_drive(*inputs, step_s=self.step_s, b=self.b, rows=sum(rows[tile]))
            del inputs  # The regressors are as large as the drive.
            yield tile, drive, valid

    def _predict_changes(self, drive: Tensor, patterns: slice) -> Tensor:
        """The filtered T W' S(x) for each row of ``drive``, shape (rows, patterns, signals)."""
        return network_outputs(drive[:, : self.weights_.shape[2]], self.weights_[patterns])

    def _pattern_tiles(self, drive: Tensor) -> list[slice]:
        count, signals, _ = self.weights_.shape
        return list(tiles(count, 2 * len(drive) * signals * drive.element_size(), drive.device))

    def _scores(self, X: Array, *, by_class: bool = True) -> Tensor:
        """Minus the mean errors: of each pattern, or the best of each class."""
        states = self._input(X, "weights_")
        columns = len(self.classes_ if by_class else self.weights_)
        scores = states.new_empty(len(states), columns)
        for probes, drive, valid in self._drives(states):
            counts = valid.sum(1)
            # A list of small results would pin the heap between the tiles, and take gigabytes.
            errors = states.new_empty(len(counts), len(self.weights_))
            for patterns in self._pattern_tiles(drive):
                errors[:, patterns] = mean_norms(
                    self._predict_changes(drive, patterns), drive, counts
                )
            scores[probes] = self._best_of_each_class(-errors) if by_class else -errors
        return scores

    def _final_scores(self, scores: Tensor) -> Tensor:
        return relative_scores(scores.neg_()) if self.relative else scores


class LiveEstimators:
    """A bank's estimators on one live sequence. Memory and the time of a step stay constant.

    Attributes:
        steps: How many steps have been measured.
    """

    def __init__(self, bank: EstimatorBank) -> None:
        self._bank, self._weights = bank, bank.weights_
        count, signals, centres = bank.weights_.shape
        self._state = bank.weights_.new_full((signals,), torch.nan)
        self._drive = bank.weights_.new_zeros(1, centres + signals)
        self._sums = bank.weights_.new_zeros(count, dtype=torch.float64)
        self._last: Array = None
        self.steps = 0

    def update(self, state: Array) -> Array:
        """Take the next sample, shape (signals,), or NaN for a missing one.

        Returns:
            The next point of each pattern's error curve. NaN unless this sample and the one
            before it are both there.
        """
        bank, sample = self._current_bank(), _as_tensor(state).to(self._state, copy=True)
        if sample.shape != self._state.shape:
            raise InputError(
                f"a sample must have shape {tuple(self._state.shape)}, not {tuple(sample.shape)}."
            )
        points, changes, valid = steps_of(torch.stack([self._state, sample])[None])
        drive = drive_of(bank.network_.regressors(points), changes, valid, bank.step_s)[0]
        filter_step(drive, self._drive, valid[0], bank.b)
        self._state, self._drive, self._last = sample, drive, state
        if not valid:
            return like_input(torch.full_like(self._weights[:, 0, 0], torch.nan), state)
        norms = deviations(bank._predict_changes(drive, slice(None)), drive)[0].sum(1)
        self._sums += norms
        self.steps += 1
        return like_input(norms, state)

    def errors(self) -> Array:
        """The bank's ``errors`` for the sequence so far, shape (patterns,)."""
        return like_input(self._means(), self._last)

    def class_scores(self) -> Array:
        """The bank's ``class_scores`` for the sequence so far, shape (classes,)."""
        return like_input(self._scores()[0], self._last)

    def predict(self) -> Array:
        """The class with the smallest error so far."""
        return self._bank._labels(self._scores().argmax(1), self._last)[0]

    def _scores(self) -> Tensor:
        bank = self._current_bank()
        return bank._final_scores(bank._best_of_each_class(-self._means()[None]))

    def _means(self) -> Tensor:
        if not self.steps:
            raise InputError("there is no error yet: update with two finite samples in a row.")
        return (self._sums / self.steps).to(self._weights.dtype)

    def _current_bank(self) -> EstimatorBank:
        if self._bank.weights_ is not self._weights:
            raise InputError("the bank's patterns have changed. Call watch() again.")
        return self._bank


def check_estimators(rule: AdaptiveLaw | RidgeFit, step_s: float, b: float) -> None:
    """Refuse settings under which learning or recognition is unstable."""
    check_positive(step_s=step_s)
    rule.check(step_s)
    if not abs(b) < 1:
        raise InputError(f"b must be above -1 and below 1 for stable estimators, not {b}.")


def _as_tensor(values: Array) -> Tensor:
    if isinstance(values, Tensor):
        return values.detach()
    try:
        array = np.asarray(values)
        kind = np.float32 if array.dtype == np.float32 else np.float64
        return torch.from_numpy(np.require(array, kind, ["C", "W"]))
    except (TypeError, ValueError) as error:
        raise InputError("states must be numbers, with short sequences padded by NaN.") from error
