"""A one-vs-one support vector classifier that solves all class pairs at once."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass
from numbers import Integral
from typing import Any, Self

import numpy as np
import torch
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.class_weight import compute_class_weight
from torch import Tensor

from gaittorch.models.base import Array, Classifier, check_positive, like_input
from gaittorch.models.similarity import KERNEL_NAMES, Similarity
from gaittorch.models.svm.solver import PairSolution, solve_pairs
from gaittorch.models.svm.votes import OneVsOneVote
from gaittorch.runtime.devices import DeviceLike
from gaittorch.runtime.errors import InputError, check_choice
from gaittorch.runtime.memory import require, tiles


@dataclass(eq=False, repr=False, kw_only=True)
class SVC(Classifier):
    """LIBSVM's C-SVC in PyTorch, built for many classes with a few samples each.

    The parameters are those of ``sklearn.svm.SVC``, and once converged so are the results, to
    within ``tol``. There are no sample weights or probabilities.

    Args:
        C: The cost of a sample on the wrong side of its margin.
        kernel: ``linear``, ``poly``, ``rbf`` or ``precomputed``.
        degree, coef0: Of ``poly``, which is (gamma * <x, y> + coef0) ** degree.
        gamma: A number; ``auto`` for 1 / features; or ``scale`` for that over the variance.
        tol: The tolerance of the stopping rule.
        class_weight: A factor of C for each label, or ``balanced``.
        decision_function_shape: ``ovr`` for a value for each class, or ``ovo`` for each pair.
        max_iter: The most steps for any pair, after which a ``ConvergenceWarning`` is given.
            With -1 it is 100 for each sample of the two largest classes, and at least 20,000.
            Slow pairs are finished well before that by an interior-point method, for which
            float32 data is fitted again in float64.
        device: Where to compute. By default where the tensors are, and for arrays the best one.

    Attributes:
        classes_: The labels, sorted.
        support_: Indices of the support vectors, by class.
        n_iter_: The most steps that any pair took.

    Example:
        >>> from gaittorch.models import SVC
        >>> model = SVC(kernel="linear").fit([[0.0], [1.0], [4.0]], ["a", "b", "c"])
        >>> model.rank([[3.5]]).tolist()
        [['c', 'b', 'a']]
    """

    C: float = 1.0
    kernel: str = "rbf"
    degree: int = 3
    gamma: float | str = "scale"
    coef0: float = 0.0
    tol: float = 1e-3
    class_weight: dict[Any, float] | str | None = None
    max_iter: int = -1
    decision_function_shape: str = "ovr"
    device: DeviceLike | None = None

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.pairwise = self.kernel == "precomputed"
        return tags

    def fit(self, X: Array, y: Array) -> Self:
        """Train a binary SVM for every pair of classes.

        Args:
            X: Shape (samples, features), or (samples, samples) for a ``precomputed`` kernel.
            y: A label for each sample, shape (samples,), of at least two classes.

        Returns:
            This estimator.
        """
        self._check_parameters()
        samples = self._training_input(X)
        codes = self._encode_classes(y, samples)
        if len(self.classes_) < 2:
            raise InputError("an SVM needs at least two classes, but y holds only one class.")
        self._order = codes.argsort(stable=True)
        solution = self._solve(samples, codes)
        if solution.unfinished and self.max_iter == -1 and samples.dtype == torch.float32:
            # What makes a pair slow to converge also makes its kernel too coarse in float32.
            solution = self._solve(samples.double(), codes)
        if solution.unfinished:
            warnings.warn(
                f"{solution.unfinished} class pairs had not converged after {solution.steps} "
                "steps. Scale the features, lower C, or raise max_iter.",
                ConvergenceWarning,
                stacklevel=2,
            )
        self._vote = OneVsOneVote(solution)
        self.n_iter_ = solution.steps
        self.support_ = self._order[solution.alpha.amax(0) > 0].cpu().numpy()
        return self

    def predict(self, X: Array) -> Array:
        """Classify by the one-vs-one vote. A tie goes to the first in ``classes_``.

        Args:
            X: Shape (samples, features), or (samples, training samples) if ``precomputed``.

        Returns:
            Labels of shape (samples,).
        """
        return self._labels(self._each_tile(X, lambda kernel: self._vote.winners(kernel)), X)

    def class_scores(self, X: Array) -> Array:
        """Score each class by its smallest margin against any other.

        That is above 0 only for a class that beats them all. Where none does, the winner of the
        vote is raised just above the rest, so that the best score is always that of ``predict``.

        Args:
            X: As for :meth:`predict`.

        Returns:
            Continuous scores of shape (samples, classes).
        """
        return like_input(self._each_tile(X, self._margins), X)

    def rank(self, X: Array, k: int | None = None) -> Array:
        """List the likeliest labels for each sample.

        Args:
            X: As for :meth:`predict`.
            k: How many to list. By default, all.

        Returns:
            Labels of shape (samples, k), best first.
        """
        order = self._each_tile(X, self._margins).argsort(dim=1, descending=True, stable=True)
        return self._labels(order[:, :k], X)

    def decision_function(self, X: Array) -> Array:
        """Compute decision values, with the signs of scikit-learn's.

        Args:
            X: As for :meth:`predict`.

        Returns:
            Shape (samples, classes) for ``ovr``, (samples, pairs) for ``ovo``, and (samples,) if
            there are only two classes.
        """
        return like_input(self._each_tile(X, self._decisions), X)

    def _check_parameters(self) -> None:
        check_choice("kernel", self.kernel, KERNEL_NAMES)
        check_choice("decision_function_shape", self.decision_function_shape, ("ovr", "ovo"))
        check_positive(C=self.C, tol=self.tol)
        if isinstance(self.gamma, str):
            check_choice("gamma", self.gamma, ("scale", "auto"))
        else:
            check_positive(gamma=self.gamma)
        for name, value, low in ("degree", self.degree, 0), ("max_iter", self.max_iter, -1):
            if not isinstance(value, Integral) or value < low:
                raise InputError(f"{name} must be a whole number from {low} up, not {value!r}.")

    def _solve(self, samples: Tensor, codes: Tensor) -> PairSolution:
        count, classes = len(samples), len(self.classes_)
        require(
            (count * (count + 2 * classes) + classes**2) * samples.element_size(),
            f"an SVM on {count:,} samples of {classes:,} classes",
            samples.device,
        )
        gram = self._gram(samples)
        if not gram.sum(1).isfinite().all():
            raise InputError("the kernel overflows. Scale the features, or lower gamma or degree.")
        sizes = codes.bincount()
        max_steps = max(20_000, 100 * int(sizes.topk(2).values.sum()))
        return solve_pairs(
            gram,
            sizes,
            self._costs(codes),
            tolerance=self.tol,
            max_steps=max_steps if self.max_iter == -1 else self.max_iter,
        )

    def _costs(self, codes: Tensor) -> Tensor:
        weights = np.ones(len(self.classes_))
        if self.class_weight is not None:
            labels = self.classes_[codes.cpu().numpy()]
            weights = compute_class_weight(self.class_weight, classes=self.classes_, y=labels)
            check_positive(class_weight=weights.min())
        return torch.from_numpy(self.C * weights).to(codes.device)

    def _gram(self, samples: Tensor) -> Tensor:
        if self.kernel == "precomputed":
            if samples.shape[0] != samples.shape[1]:
                raise InputError(
                    f"a precomputed kernel must be square, not {tuple(samples.shape)}."
                )
            self._samples = samples.new_empty(len(samples), 0)
            return samples[self._order[:, None], self._order]
        self._similarity = Similarity(self.kernel, self._gamma(samples), self.coef0, self.degree)
        # The other kernels give the same classifier about any origin, and round least at the mean.
        self._origin = 0 if self.kernel == "poly" else samples.mean(0)
        self._samples = samples.index_select(0, self._order).sub_(self._origin)
        return self._similarity.gram(self._samples)

    def _gamma(self, samples: Tensor) -> float:
        if not isinstance(self.gamma, str):
            return self.gamma
        if self.gamma == "auto" or self.kernel == "linear":
            return 1 / samples.shape[1]
        return 1 / (samples.shape[1] * (float(samples.var(correction=0)) or 1))

    def _each_tile(self, X: Array, function: Callable[[Tensor], Tensor]) -> Tensor:
        """Apply ``function`` to the kernel of each tile of ``X`` with the training samples."""
        probes = self._input(X, "_samples")
        results = []
        probe_bytes = (6 * len(self._samples) + probes.shape[1]) * probes.element_size()
        for tile in tiles(len(probes), probe_bytes, probes.device, least=1024):
            if self.kernel == "precomputed":
                kernel = probes[tile, self._order]
            else:
                kernel = self._similarity(probes[tile] - self._origin, self._samples)
            results.append(function(kernel))
        return torch.cat(results)

    def _pair_tiles(self, kernel: Tensor) -> list[slice]:
        probe_bytes = 2 * len(self.classes_) ** 2 * kernel.element_size()
        return list(tiles(len(kernel), probe_bytes, kernel.device, least=16))

    def _margins(self, kernel: Tensor) -> Tensor:
        scores = torch.cat([self._vote.margins(kernel[tile]) for tile in self._pair_tiles(kernel)])
        best = scores.amax(1)
        undecided = (best <= 0).nonzero()[:, 0]
        raised = best[undecided].nextafter(best.new_ones(()))
        scores[undecided, self._vote.winners(kernel[undecided])] = raised
        return scores

    def _decisions(self, kernel: Tensor) -> Tensor:
        count = len(self.classes_)
        first, second = torch.triu_indices(count, count, 1, device=kernel.device)
        results = []
        for tile in self._pair_tiles(kernel):
            values = self._vote.decisions(kernel[tile])
            if count == 2:
                results.append(values[1, 0])
            elif self.decision_function_shape == "ovo":
                results.append(values[first, second].T)
            else:
                earlier = (self._vote.classes[:, None] < self._vote.classes)[..., None]
                votes = ((values > 0) | ((values == 0) & earlier)).sum(1)
                confidence = values.sum(1)
                results.append((votes + confidence / (3 * (confidence.abs() + 1))).T)
        return torch.cat(results)


class CentredSVC(SVC):
    """For features of unit length about their mean, where some classes have more samples.

    In many dimensions, LIBSVM's boundary lies closer to the class with fewer samples, which then
    loses most doubtful probes. Here the boundary between unequal classes passes through the mean.
    """

    def fit(self, X: Array, y: Array) -> Self:
        super().fit(X, y)
        sizes = self._vote.sizes
        self._vote.bias *= sizes[:, None] == sizes
        return self
