"""What every estimator shares: it takes arrays or tensors, and returns the same kind."""

import math
from numbers import Real
from typing import Any

import numpy as np
import torch
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, column_or_1d, validate_data
from torch import Tensor

from gaittorch.ops.segments import segment_sum
from gaittorch.runtime.devices import DeviceLike, resolve_device
from gaittorch.runtime.errors import InputError

Array = Any
"""A tensor, or anything that scikit-learn takes as a dense array."""


class Estimator(BaseEstimator):
    """A scikit-learn estimator that computes in PyTorch.

    With ``device=None``, tensors are fitted where they are, and arrays on a GPU if there is one.
    Work is in float64 if the training data is, and otherwise in float32.
    """

    device: DeviceLike | None

    def _training_input(self, X: Array) -> Tensor:
        tensor = self._validate(X, reset=True)
        default_device = X.device if isinstance(X, Tensor) else "auto"
        device = resolve_device(self.device or default_device)
        return tensor.to(device, torch.promote_types(tensor.dtype, torch.float32))

    def _input(self, X: Array, fitted: str) -> Tensor:
        """``X`` with the device and type of the attribute named ``fitted``."""
        check_is_fitted(self, fitted)
        return self._validate(X, reset=False).to(getattr(self, fitted))

    def _validate(self, X: Array, *, reset: bool) -> Tensor:
        if isinstance(X, Tensor):
            if X.ndim != 2 or not X.numel():
                raise InputError(f"X must have shape (samples, features), not {tuple(X.shape)}.")
            tensor = validate_data(self, X, reset=reset, skip_check_array=True).detach()
        else:
            types = [np.float64, np.float32]
            # Converting an array that needs none would take longer than scoring one sample.
            ready = type(X) is np.ndarray and X.ndim == 2 and X.size > 0 and X.dtype in types
            array = validate_data(
                self, X, reset=reset, skip_check_array=ready, dtype=types, ensure_all_finite=False
            )
            tensor = torch.from_numpy(np.require(array, requirements=["C", "W"]))
        if not math.isfinite(tensor.sum()) and not tensor.isfinite().all():
            raise InputError("X contains NaN or infinity.")
        return tensor

    def _encode_classes(self, y: Array, X: Tensor) -> Tensor:
        """Set ``classes_``, and return each sample's index into it."""
        labels = column_or_1d(to_numpy(y), warn=True)
        if len(labels) != len(X):
            raise InputError(f"X has {len(X)} samples, but y has {len(labels)}.")
        if labels.dtype.kind not in "biuSU":
            # For whole numbers and text it would only warn that classes are many, as they are here.
            check_classification_targets(np.unique(labels))
        self.classes_, codes = np.unique(labels, return_inverse=True)
        return torch.from_numpy(codes).to(X.device)

    def _labels(self, codes: Tensor, X: Array) -> Array:
        """The classes at ``codes``: a tensor if ``X`` is one and the classes are numbers."""
        labels = self.classes_[codes.cpu().numpy()]
        numeric = isinstance(X, Tensor) and labels.dtype.kind in "biuf"
        return torch.from_numpy(labels).to(X.device) if numeric else labels


class Classifier(ClassifierMixin, Estimator):
    """An estimator that scores every class. A subclass gives ``fit`` and ``_scores``."""

    def predict(self, X: Array) -> Array:
        """Classify samples.

        Args:
            X: Samples in the form that ``fit`` takes.

        Returns:
            The label with the best score for each, shape (samples,).
        """
        return self._labels(self._scores(X).argmax(1), X)

    def score(self, X: Array, y: Array) -> float:
        """Measure accuracy.

        Args:
            X: Samples in the form that ``fit`` takes.
            y: Their true labels, shape (samples,).

        Returns:
            The share of samples that ``predict`` gets right, from 0 to 1.
        """
        return float(np.mean(column_or_1d(to_numpy(y)) == to_numpy(self.predict(X))))

    def _best_of_each_class(self, scores: Tensor) -> Tensor:
        """From (probes, training samples) to (probes, classes). ``_codes`` holds their classes."""
        best = scores.new_full((len(scores), len(self.classes_)), -torch.inf)
        return best.scatter_reduce_(1, self._codes.expand_as(scores), scores, "amax")


def to_numpy(values: Array) -> Array:
    """A tensor as an array. Anything else is left for scikit-learn to convert."""
    return values.cpu().numpy() if isinstance(values, Tensor) else values


def class_means(samples: Tensor, codes: Tensor, classes: int = 0) -> Tensor:
    """The mean of the samples (N, D) with each code. It is NaN for an empty one of ``classes``."""
    sizes = codes.bincount(minlength=classes)
    return segment_sum(samples[codes.argsort(stable=True)], sizes) / sizes[:, None]


def evenly_spaced(samples: Tensor, count: int) -> Tensor:
    """``count`` of the rows, spread evenly over them, or all if there are fewer."""
    count = min(count, len(samples))
    return samples[torch.arange(count, device=samples.device) * len(samples) // count]


def fix_signs(axes: Tensor) -> Tensor:
    """Flip rows so that the largest entry of each is positive, as scikit-learn does."""
    return axes * axes.gather(1, axes.abs().argmax(1, keepdim=True)).sign()


def like_input(result: Tensor, X: Array) -> Array:
    """``result`` as the caller gave ``X``: a tensor on its device, or else a NumPy array."""
    return result.to(X.device) if isinstance(X, Tensor) else result.cpu().numpy()


def check_positive(**values: object) -> None:
    """Refuse any of these settings that is not a finite number above 0."""
    for name, value in values.items():
        if not (isinstance(value, Real) and 0 < float(value) < math.inf):
            raise InputError(f"{name} must be a number above 0, not {value!r}.")
