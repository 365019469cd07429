"""Gaussian radial basis function networks, and where to put their centres."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from gaittorch.models.base import check_positive, class_means, evenly_spaced
from gaittorch.ops.products import inner_products
from gaittorch.runtime.devices import DeviceLike
from gaittorch.runtime.errors import InputError
from gaittorch.runtime.memory import tiles

MAX_CENTRES = 1 << 16
_LLOYD_STEPS = 10
_POINTS_PER_CENTRE = 256


@dataclass(frozen=True)
class RBFNetwork:
    """The function W' S(x), where S(x) holds exp(-|x - c|^2 / width^2) for each centre c.

    The weights are an argument, because every pattern of a bank shares one S(x).

    Args:
        centres: Shape (C, D).
        width: Of every Gaussian, in the units of x.

    Example:
        >>> import torch
        >>> from gaittorch.models import RBFNetwork
        >>> network = RBFNetwork(torch.tensor([[-1.0], [0.0], [1.0]]), width=1.0)
        >>> network(torch.zeros(1, 1), weights=torch.tensor([[0.0, 2.0, 0.0]]))
        tensor([[2.]])
    """

    centres: Tensor
    width: float

    def __post_init__(self) -> None:
        check_positive(width=self.width)
        if self.centres.ndim != 2 or not self.centres.numel():
            raise InputError(
                f"centres must have shape (centres, signals), not {tuple(self.centres.shape)}."
            )

    def __call__(self, states: Tensor, weights: Tensor) -> Tensor:
        """The outputs (K, ...) at ``states`` (K, D), for ``weights`` of shape (..., C)."""
        return network_outputs(self.regressors(states), weights)

    def regressors(self, states: Tensor) -> Tensor:
        """Evaluate every Gaussian.

        Args:
            states: Shape (..., D).

        Returns:
            S(x), shape (..., C).
        """
        return gaussians(states, self.centres, self.width)

    def factors(self) -> tuple[Tensor, Tensor]:
        """Split a lattice of centres into those along the first signal and along the rest.

        A Gaussian is the product of its two parts, so sums over a lattice take far less work.

        Returns:
            Centres of shapes (A, 1) and (C / A, D - 1), whose pairs are the network's. If they form
            no lattice, the shapes are (1, 0) and (C, D): a Gaussian of no signals is 1.
        """
        first = self.centres[:, :1].unique_consecutive()[:, None]
        rest = self.centres[: len(self.centres) // len(first), 1:]
        if len(first) * len(rest) == len(self.centres):
            pairs = [first.repeat_interleave(len(rest), 0), rest.repeat(len(first), 1)]
            if torch.equal(torch.cat(pairs, 1), self.centres):
                return first, rest
        return self.centres[:1, :0], self.centres


def gaussians(states: Tensor, centres: Tensor, width: float) -> Tensor:
    """Shape (..., C), for ``states`` (..., D) and ``centres`` (C, D)."""
    # Distances about the centres' mean lose the least to rounding.
    centres = centres.to(states)
    origin = centres.mean(0)
    exponents = _closeness((states.flatten(0, -2) - origin) / width, (centres - origin) / width)
    # Further out, a product of three would be subnormal, which slows a CPU many times over.
    lowest = math.log(torch.finfo(exponents.dtype).tiny) / 3
    return exponents.clamp_(lowest, 0).exp_().unflatten(0, states.shape[:-1])


def network_outputs(regressors: Tensor, weights: Tensor) -> Tensor:
    """Every weighted sum of ``regressors`` (K, C), shape (K, ...) for ``weights`` (..., C)."""
    sums = inner_products(regressors, weights.reshape(-1, weights.shape[-1]))
    return sums.reshape(len(regressors), *weights.shape[:-1])


def lattice(side: int, dimensions: int, *, device: DeviceLike = "cpu") -> Tensor:
    """A regular lattice on [-1, 1], with ``side`` points along each axis, in float64."""
    if side < 2 or side**dimensions > MAX_CENTRES:
        raise InputError(
            f"a lattice needs 2 or more points a side and at most {MAX_CENTRES:,} in all, not "
            f"{side} a side in {dimensions} dimensions. Take the centres from the data instead."
        )
    axis = torch.linspace(-1, 1, side, dtype=torch.float64, device=device)
    return torch.cartesian_prod(*[axis] * dimensions).view(-1, dimensions)


def cluster_centres(points: Tensor, count: int) -> Tensor:
    """Up to ``count`` k-means centres of ``points`` (K, D). Nothing in it is random."""
    points = evenly_spaced(points, _POINTS_PER_CENTRE * count)
    centres = evenly_spaced(points, count)
    for _ in range(_LLOYD_STEPS):
        parts = tiles(len(points), len(centres) * points.element_size(), points.device)
        nearest = torch.cat([_closeness(points[part], centres).argmax(1) for part in parts])
        means = class_means(points, nearest, len(centres))
        centres = centres.where(means.isnan(), means)  # A centre that has no points stays.
    return centres


def _closeness(first: Tensor, second: Tensor) -> Tensor:
    """Minus the squared distances, in one product with the squared lengths as further columns."""
    a, b = (points.square().sum(1, keepdim=True) for points in (first, second))
    return inner_products(
        torch.cat([first, a, torch.ones_like(a)], 1),
        torch.cat([2 * second, -torch.ones_like(b), -b], 1),
    )
