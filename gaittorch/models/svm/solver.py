"""The dual problems of a one-vs-one SVM, all solved together.

Pairs of like size go in tiles, to the CUDA kernel or to its definition in smo.py.
"""

import math
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import combinations_with_replacement, pairwise
from typing import NamedTuple

import torch
from torch import Tensor

from gaittorch.models.svm.smo import MAX_GUESS_VARIABLES, MIN_CURVATURE, solve_problems
from gaittorch.ops.segments import starts
from gaittorch.runtime.cuda_kernels import SHARED_BYTES, WARP, CudaKernel, team_size
from gaittorch.runtime.kernels import example_values
from gaittorch.runtime.memory import tiles

_BYTES_PER_VARIABLE = 128
_CLASSES_FOR_OWN_GROUP = 256
_MAX_WARPS = 4
_VARIABLES_PER_THREAD = 4
_KERNEL_BYTES_PER_VARIABLE = 20
_KERNEL_BYTES_PER_PAIR = 64
_MAX_KERNEL_VARIABLES = SHARED_BYTES // (WARP * _KERNEL_BYTES_PER_VARIABLE) * WARP


@dataclass(frozen=True)
class PairSolution:
    """The binary classifiers of all pairs of C classes, over N samples sorted by class.

    Class i beats class j by ``own(i, j) - own(j, i) + bias[i, j]``, where ``own(i, j)`` sums
    ``alpha[j, s] * K(x, s)`` over the samples ``s`` of class i.

    Attributes:
        alpha: Each sample's dual variable against each class, shape (C, N).
        bias: Antisymmetric, shape (C, C).
        sizes: Samples in each class, shape (C,).
        steps: The most steps that any pair took.
        unfinished: Pairs that were stopped before they met the tolerance.
    """

    alpha: Tensor
    bias: Tensor
    sizes: Tensor
    steps: int
    unfinished: int


class _Problem(NamedTuple):
    """The arguments of :func:`solve_pairs`, and the ``alpha`` and ``bias`` to fill in."""

    gram: Tensor
    sizes: Tensor
    costs: Tensor
    alpha: Tensor
    bias: Tensor
    tolerance: float
    max_steps: int


def solve_pairs(
    gram: Tensor, sizes: Tensor, costs: Tensor, *, tolerance: float, max_steps: int
) -> PairSolution:
    """Solve every pair of classes.

    Args:
        gram: The kernel matrix of samples sorted by class, shape (N, N).
        sizes: Samples in each class, shape (C,).
        costs: The bound C on each class's dual variables, shape (C,).
    """
    classes = len(sizes)
    alpha, bias = gram.new_zeros(classes, len(gram)), gram.new_zeros(classes, classes)
    costs = costs.double().contiguous()
    problem = _Problem(
        gram.contiguous(), sizes.contiguous(), costs, alpha, bias, tolerance, max_steps
    )
    steps, unfinished = sizes.new_zeros(()), sizes.new_zeros(())
    for (rows, tall), (columns, wide) in combinations_with_replacement(_size_groups(sizes), 2):
        width = tall + wide
        if width <= _MAX_KERNEL_VARIABLES and KERNEL.accepts(gram):
            solve, pair_bytes = _launch, _KERNEL_BYTES_PER_PAIR
        else:
            solve = _solve_tile
            pair_bytes = width * max(_BYTES_PER_VARIABLE, 16 * min(width, MAX_GUESS_VARIABLES))
        for first, second in _pair_tiles(rows, columns, pair_bytes):
            taken, stopped = solve(problem, first, second, (tall, wide))
            steps.clamp_(min=taken)
            unfinished += stopped
    return PairSolution(alpha, bias, sizes, int(steps), int(unfinished))


def _size_groups(sizes: Tensor) -> list[tuple[Tensor, int]]:
    """Groups of classes, each with the size to pad them to.

    No class grows to twice its size, and a size that is common enough to fill tiles does not grow.
    """
    widths: list[int] = []
    for size, count in sorted(Counter(sizes.tolist()).items(), reverse=True):
        if not widths or 2 * size <= widths[-1] or count >= _CLASSES_FOR_OWN_GROUP:
            widths.append(size)
    return [
        (((below < sizes) & (sizes <= width)).nonzero()[:, 0], width)
        for width, below in pairwise([*widths, 0])
    ]


def _pair_tiles(rows: Tensor, columns: Tensor, pair_bytes: int) -> Iterator[tuple[Tensor, Tensor]]:
    """Within one group, each class meets those after it; across two, all of the other's."""
    partners, count = torch.full_like(rows, len(columns)), len(rows) * len(columns)
    if rows is columns:
        partners -= torch.arange(1, len(rows) + 1, device=rows.device)
        count = math.comb(len(rows), 2)
    ends = partners.cumsum(0)
    for tile in tiles(count, pair_bytes, rows.device, least=64):
        pair = torch.arange(tile.start, tile.stop, device=rows.device)
        row = torch.searchsorted(ends, pair, right=True)
        yield rows[row], columns[pair - ends[row] + len(columns)]


def _solve_tile(
    problem: _Problem, first: Tensor, second: Tensor, widths: tuple[int, int]
) -> tuple[Tensor, Tensor]:
    """Fill in these pairs' ``alpha`` and ``bias``. Returns the most steps, and the unfinished."""
    gram, sizes, costs, alpha, bias, tolerance, max_steps = problem
    # Pairs go along the last axis, so that each operation on small problems is a vector operation.
    samples = first.new_empty(sum(widths), len(first))
    bounds = costs.new_empty(samples.shape)
    signs = costs.new_ones(len(samples))
    signs[widths[0] :] = -1
    sides = (slice(widths[0]), first, second), (slice(widths[0], None), second, first)
    for (side, own, _), width in zip(sides, widths, strict=True):
        # Each variable's place in its class. Those past the end pad the tile, and are held at 0.
        place = torch.arange(width, device=gram.device)[:, None]
        last = sizes.index_select(0, own) - 1
        torch.add(place.minimum(last), starts(sizes).index_select(0, own), out=samples[side])
        torch.mul(costs.index_select(0, own), place <= last, out=bounds[side])
    bounds *= signs[:, None]

    beta, offset, steps, stopped = solve_problems(
        gram, samples.T, signs, bounds.T, tolerance, max_steps
    )
    weights = beta.T.to(alpha).abs()
    for side, _, other in sides:
        cells = (samples[side] + other * len(gram)).flatten()
        alpha.view(-1).scatter_add_(0, cells, weights[side].flatten())
    bias[first, second], bias[second, first] = offset.to(bias), -offset.to(bias)
    return sizes.new_full((), steps), sizes.new_full((), stopped)


def _launch(
    problem: _Problem, first: Tensor, second: Tensor, widths: tuple[int, int]
) -> tuple[Tensor, Tensor]:
    """As :func:`_solve_tile`, by the CUDA kernel."""
    gram, sizes, costs, alpha, bias, tolerance, max_steps = problem
    team = team_size(sum(widths), _VARIABLES_PER_THREAD, WARP)
    slots = math.ceil(sum(widths) / team)
    warp_bytes = slots * WARP * _KERNEL_BYTES_PER_VARIABLE
    warps = min(SHARED_BYTES // warp_bytes, _MAX_WARPS)
    blocks = math.ceil(len(first) * team / (warps * WARP))
    steps, stopped = torch.empty_like(first), torch.empty_like(first, dtype=torch.bool)
    tensors = gram, starts(sizes), sizes, costs, first, second, alpha, bias, steps, stopped
    settings = len(first), len(gram), len(sizes), team, slots, tolerance, max_steps, MIN_CURVATURE
    KERNEL.launch(blocks, warps * WARP, *tensors, *settings, shared_bytes=warps * warp_bytes)
    return steps.max(), stopped.sum()


def _example(device: torch.device) -> Tensor:
    # The two paths take different steps. A heavy diagonal and a tight tolerance bring both to the
    # one solution, in which some variables are at their bound and some are free.
    noise = example_values(device, 11, 11)
    gram = (noise + noise.T) / 4 + 2 * torch.eye(11, dtype=noise.dtype, device=device)
    sizes = torch.tensor([4, 3, 4], device=device)
    solution = solve_pairs(gram, sizes, noise.new_full((3,), 0.55), tolerance=1e-6, max_steps=999)
    return torch.cat([solution.alpha, solution.bias], 1)


KERNEL = CudaKernel("pair_solver", _example, atol=1e-4)
