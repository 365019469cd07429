"""What every model shares: it takes arrays or tensors, and answers in kind."""

import math
from numbers import Real
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, column_or_1d, validate_data
from torch import Tensor

from gaittorch.runtime.devices import DeviceLike, resolve_device
from gaittorch.runtime.errors import InputError

Array = Any
"""A tensor, or anything that scikit-learn takes as a dense array."""


class Model(BaseEstimator):
    """A scikit-learn estimator that computes in PyTorch.

    With ``device=None``, tensors are fitted where they are, and arrays on a GPU if there is one.
    Work is in float64 if the training data is, and otherwise in float32.
    """

    device: DeviceLike | None

    def _training_input(self, X: Array) -> Tensor:
        tensor = self._checked(X, reset=True)
        device = resolve_device(self.device or (X.device if isinstance(X, Tensor) else "auto"))
        return tensor.to(device, torch.promote_types(tensor.dtype, torch.float32))

    def _input(self, X: Array, fitted: str) -> Tensor:
        """``X`` with the device and type of the attribute named ``fitted``."""
        check_is_fitted(self, fitted)
        return self._checked(X, reset=False).to(getattr(self, fitted))

    def _checked(self, X: Array, *, reset: bool) -> Tensor:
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
        labels = column_or_1d(y.cpu() if isinstance(y, Tensor) else y, warn=True)
        if len(labels) != len(X):
            raise InputError(f"X has {len(X)} samples, but y has {len(labels)}.")
        if labels.dtype.kind not in "biuSU":
            # For whole numbers and text it would only warn that classes are many, as they are here.
            check_classification_targets(np.unique(labels))
        self.classes_, codes = np.unique(labels, return_inverse=True)
        return torch.from_numpy(codes).to(X.device)

    def _labels(self, codes: Tensor, X: Array) -> Array:
        """The classes at ``codes``: a tensor if ``X`` is one and the classes are numbers."""
        labels: NDArray[Any] = self.classes_[codes.cpu().numpy()]
        numeric = isinstance(X, Tensor) and labels.dtype.kind in "biuf"
        return torch.from_numpy(labels).to(X.device) if numeric else labels


class Classifier(ClassifierMixin, Model):
    def score(self, X: Array, y: Array) -> float:
        """The share of samples that ``predict`` gets right."""
        predicted, true = (
            value.cpu().numpy() if isinstance(value, Tensor) else np.asarray(value)
            for value in (self.predict(X), y)
        )
        return float(np.mean(column_or_1d(true) == predicted))


def in_kind(result: Tensor, X: Array) -> Array:
    """``result`` as the caller gave ``X``: a tensor on its device, or else a NumPy array."""
    return result.to(X.device) if isinstance(X, Tensor) else result.cpu().numpy()


def check_positive(**values: object) -> None:
    for name, value in values.items():
        if not (isinstance(value, Real) and 0 < float(value) < math.inf):
            raise InputError(f"{name} must be a number above 0, not {value!r}.")
