"""A small fully connected network."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from itertools import pairwise
from numbers import Integral
from typing import Self

import torch
import torch.nn.functional as F
from torch import Tensor

from gaittorch.models.base import Array, Classifier, like_input
from gaittorch.runtime.devices import DeviceLike, full_precision
from gaittorch.runtime.errors import InputError, check_choice
from gaittorch.runtime.memory import tiles

ACTIVATIONS = {"relu": F.relu, "tanh": F.tanh, "logistic": F.sigmoid, "identity": torch.positive}


@dataclass(eq=False, repr=False)
class MLP(Classifier):
    """A multilayer perceptron, trained by L-BFGS on the cross-entropy of all samples at once.

    The parameters and the objective are those of scikit-learn's ``MLPClassifier(solver="lbfgs")``.

    Args:
        hidden_layer_sizes: The neurons in each hidden layer.
        activation: ``relu``, ``tanh``, ``logistic`` or ``identity``.
        alpha: The weight of the L2 penalty.
        max_iter: The most iterations of L-BFGS.
        random_state: The seed of the first weights. By default, PyTorch's generator draws them.
        device: Where to compute. By default, where the tensors are, or the best device for arrays.

    Attributes:
        loss_, n_iter_: The objective, and the iterations taken, when training stopped.

    Example:
        >>> from gaittorch.models import MLP
        >>> model = MLP((4,), activation="tanh", max_iter=10, random_state=0)
        >>> model.fit([[-1.0], [1.0]], ["left", "right"]).predict([[0.9]]).tolist()
        ['right']
    """

    hidden_layer_sizes: Sequence[int] = (10,)
    _: KW_ONLY
    activation: str = "relu"
    alpha: float = 1e-4
    max_iter: int = 100
    random_state: int | None = None
    device: DeviceLike | None = None

    @full_precision()
    def fit(self, X: Array, y: Array) -> Self:
        """Train the network from new weights.

        Args:
            X: Shape (samples, features).
            y: A label for each sample, shape (samples,).

        Returns:
            This estimator.
        """
        check_choice("activation", self.activation, ACTIVATIONS)
        counts = (*self.hidden_layer_sizes, self.max_iter)
        if self.alpha < 0 or not all(isinstance(n, Integral) and n >= 1 for n in counts):
            raise InputError("layer sizes and max_iter must be 1 or more, and alpha 0 or more.")
        samples = self._training_input(X)
        codes = self._encode_classes(y, samples)
        self._sizes = [samples.shape[1], *self.hidden_layer_sizes, len(self.classes_)]
        # Drawn on the CPU, so that every device starts from the same weights.
        seed = self.random_state
        generator = None if seed is None else torch.Generator("cpu").manual_seed(seed)
        # Glorot's bounds, for the real number of features.
        bounds = [(6 / (before + after)) ** 0.5 for before, after in pairwise(self._sizes)]
        inputs = _coordinates(samples) if 2 * len(samples) <= samples.shape[1] else samples
        self._sizes[0] = inputs.shape[1]
        draws = [
            (2 * torch.rand(after * (before + 1), generator=generator, device="cpu") - 1) * bound
            for (before, after), bound in zip(pairwise(self._sizes), bounds, strict=True)
        ]
        self._weights = torch.cat(draws).to(samples).requires_grad_()
        self._minimise(inputs.to(samples), codes)
        self._weights = self._weights.detach()
        if inputs is not samples:  # Take the first layer from the coordinates back to the features.
            first, _ = self._layers()[0]
            mixture = torch.linalg.solve_triangular(inputs, first.double(), upper=False, left=False)
            matrix = (mixture @ samples.double()).to(samples)
            self._weights = torch.cat([matrix.flatten(), self._weights[first.numel() :]])
            self._sizes[0] = samples.shape[1]
        return self

    def _minimise(self, samples: Tensor, codes: Tensor) -> None:
        optimiser = torch.optim.LBFGS(
            [self._weights], max_iter=self.max_iter, history_size=10, line_search_fn="strong_wolfe"
        )

        def objective() -> Tensor:
            self._weights.grad = None
            penalty = sum(matrix.square().sum() for matrix, _ in self._layers()) * self.alpha / 2
            total = samples.new_zeros(())
            for tile in self._tiles(samples):
                loss = F.cross_entropy(self._logits(samples[tile]), codes[tile], reduction="sum")
                loss = (loss + (penalty if tile.start == 0 else 0)) / len(samples)
                loss.backward()
                total += loss.detach()
            return total

        with torch.enable_grad():
            optimiser.step(objective)
            self.loss_ = float(objective())
        self.n_iter_ = optimiser.state[self._weights]["n_iter"]

    def predict_proba(self, X: Array) -> Array:
        """Estimate the probability of each class.

        Args:
            X: Shape (samples, features).

        Returns:
            Shape (samples, classes), in the order of ``classes_``. Each row adds up to 1.
        """
        return like_input(self._scores(X).softmax(1), X)

    def class_scores(self, X: Array) -> Array:
        """Score each class.

        Args:
            X: Shape (samples, features).

        Returns:
            The logarithms of ``predict_proba``, shape (samples, classes).
        """
        return like_input(self._scores(X).log_softmax(1), X)

    def _layers(self) -> list[tuple[Tensor, Tensor]]:
        """The matrix and the bias of each layer, as views of the one vector of weights."""
        shapes = list(pairwise(self._sizes))
        parts = self._weights.split([size for m, n in shapes for size in (m * n, n)])
        return [(parts[2 * k].view(n, m), parts[2 * k + 1]) for k, (m, n) in enumerate(shapes)]

    def _logits(self, values: Tensor) -> Tensor:
        *hidden, last = self._layers()
        for layer in hidden:
            values = ACTIVATIONS[self.activation](F.linear(values, *layer))
        return F.linear(values, *last)

    def _tiles(self, samples: Tensor) -> list[slice]:
        sample_bytes = 4 * sum(self._sizes[1:]) * samples.element_size()
        return list(tiles(len(samples), sample_bytes, samples.device, least=1024))

    @full_precision()
    def _scores(self, X: Array) -> Tensor:
        probes = self._input(X, "_weights")
        return torch.cat([self._logits(probes[tile]) for tile in self._tiles(probes)])


def _coordinates(samples: Tensor) -> Tensor:
    """The samples in an orthonormal basis of their span: a lower triangle, in float64.

    Weights outside that span change no output and only add to the penalty. So with few samples,
    the same objective can be minimised over far fewer numbers.
    """
    samples = samples.double()
    gram = samples @ samples.T
    gram.diagonal().add_(1e-10 * gram.diagonal().mean() + 1e-30)  # Samples may repeat.
    return torch.linalg.cholesky(gram)
