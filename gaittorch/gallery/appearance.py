"""Whether a walk was recorded like the rest of a gallery.

A threshold holds only for strangers who were recorded as the people behind it were. If one person
alone is enrolled from another angle or in a coat, every stranger who shares that resembles them.
"""

import math
from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from gaittorch.data import Batch
from gaittorch.ops import edge_signals, energy_image
from gaittorch.runtime.devices import full_precision
from gaittorch.runtime.memory import tiles

_BANDS, _QUANTILES, _GRID = 16, (0.2, 0.5, 0.8), (16, 11)
APPEARANCE_SIZE = 2 * _BANDS * len(_QUANTILES) + 2 * math.prod(_GRID)
_OUTLINE_WEIGHT = 11.5  # At which outline and image differ equally between people.
_NEIGHBOURS = 48  # The walks of other people from which a walk is predicted.
_MAX_POOL = 4096  # The walks among which those are sought, so that time is linear in a gallery.
_MAX_SAMPLE = 256  # The walks from which the gallery's usual values are taken.
# A probe is close to a walk within 1.5 times the distance to that person's next walk. That limit is
# kept between 0.8 and 1 times the distance within which 5% of walks have another person's.
_CLOSE_SPACINGS, _MIN_CLOSE, _CLOSE_SHARE = 1.5, 0.8, 0.05


def appearances(batch: Batch) -> Tensor:
    """A coarse picture of each walk, which shows its view, clothes and segmentation.

    It is the same for every method, since a good embedding hides just these things.

    Returns:
        Shape (N, APPEARANCE_SIZE): quantiles over time of the outline's reach in each band, and
        the mean and standard deviation of each pixel on a coarse grid.
    """
    reaches = edge_signals(batch.masks, bands=_BANDS).split(batch.lengths.tolist())
    padded = pad_sequence(list(reaches), batch_first=True, padding_value=math.nan)
    outline = padded.nanquantile(padded.new_tensor(_QUANTILES), dim=1).transpose(0, 1)
    mean = energy_image(batch.silhouettes, batch.lengths) / 255
    deviation = (mean * (1 - mean)).clamp(min=0).sqrt()
    image = F.adaptive_avg_pool2d(torch.stack([mean, 2 * deviation], 1), _GRID)
    return torch.cat([_OUTLINE_WEIGHT * outline.flatten(1), image.flatten(1)], 1)


class Limits(NamedTuple):
    """The novelty that makes a walk unusual, in multiples of the gallery's median.

    Attributes:
        alone, in_group: Against all other people, and with the nearest of them left out.
        unlike: At how many times those limits it counts as recorded unlike the rest.
    """

    alone: float
    in_group: float
    unlike: float = 1.0


# All were chosen on CASIA-B subjects 001-074.
FOR_APPEARANCES = Limits(alone=2.2, in_group=2.6)
WITH_A_MODEL = FOR_APPEARANCES._replace(unlike=1.5)  # Small differences mislead a model less.
FOR_TEMPLATES = Limits(alone=1.5, in_group=2.0)


class Likeness(NamedTuple):
    """How probes stand to the enrolled walks that they match. Each field has shape (P,).

    Attributes:
        close: The two are as close as different people hardly ever come.
        distance: Between them, in multiples of a walk's usual distance to another person.
        unusual, unlike: What the enrolled walk is, beside the rest; see :class:`Limits`.
    """

    close: Tensor
    distance: Tensor
    unusual: Tensor
    unlike: Tensor


class Cohort:
    """The enrolled walks, each set against those of other people.

    A walk is predicted as a blend of other people's walks. What is left is its residual, whose
    squared length is its novelty. People differ in ways that other people show too, so novelty is
    small; another view or a coat is not among those ways. A few people who share one would predict
    each other, so the prediction is repeated without ever more of the nearest people.

    Args:
        values: A vector for each enrolled walk, shape (N, D).
        people: The number of each walk's person, from 0, shape (N,).
    """

    def __init__(self, values: Tensor, people: Tensor, limits: Limits) -> None:
        self._origin = values.mean(0)  # Distances about the mean lose the least to rounding.
        self._values, self._people = values - self._origin, people
        shuffled = torch.randperm(
            len(values), generator=torch.Generator("cpu").manual_seed(0), device="cpu"
        )
        shuffled = shuffled.to(people.device)
        pool, sample = shuffled[:_MAX_POOL], shuffled[:_MAX_SAMPLE]
        self._pool, self._pool_people = self._values[pool], people[pool]
        present, self._pool_codes = self._pool_people.unique(return_inverse=True)
        self._count = len(present)
        minority = 2 * self._count // 5
        self._left_out = sorted({min(count, minority) for count in (0, 3, 12, minority)})
        self._unlike = limits.unlike

        nearest = torch.cat([self._distances(rows)[1].amin(1) for rows in self._tiles(sample)])
        self._close, self._usual = nearest.quantile(_CLOSE_SHARE), nearest.median()
        self._ridge = self._usual.square().clamp(min=1e-12)
        multiples = [limits.in_group if count else limits.alone for count in self._left_out]
        self._limits = self._novelty(sample).median(0).values * values.new_tensor(multiples)

    def unlike_people(self, rows: Tensor) -> set[int]:
        """The people of whom at least half of the walks in ``rows`` are unlike the rest."""
        people, unlike = self._people[rows], self._excess(rows) > self._unlike
        totals, counts = Counter(people.tolist()), Counter(people[unlike].tolist())
        return {person for person, count in counts.items() if 2 * count >= totals[person]}

    @full_precision()
    def judge(self, probes: Tensor, people: Tensor) -> Likeness:
        """Set each probe against the nearest walk of the person whom it matches best.

        Args:
            probes, people: Shapes (P, D) and (P,).
        """
        nearest = []
        for tile in self._tiles(torch.arange(len(probes), device=probes.device)):
            distances = torch.cdist(probes[tile] - self._origin, self._values)
            nearest.append(
                distances.masked_fill_(self._people != people[tile, None], math.inf).min(1)
            )
        distance, rows = (torch.cat(parts) for parts in zip(*nearest, strict=True))
        # People differ less from some views, which shows in how little one person's walks do.
        spacing = torch.cat([self._spacing(tile) for tile in self._tiles(rows)])
        close = distance <= (_CLOSE_SPACINGS * spacing).clamp(_MIN_CLOSE * self._close, self._close)
        excess = self._excess(rows)
        return Likeness(close, distance / self._usual, excess > 1, excess > self._unlike)

    def _spacing(self, rows: Tensor) -> Tensor:
        """From these walks to the nearest other of the same person, or infinity."""
        distances = torch.cdist(self._values[rows], self._values)
        distances.masked_fill_(self._people != self._people[rows, None], math.inf)
        return distances.scatter_(1, rows[:, None], math.inf).amin(1)

    def _excess(self, rows: Tensor) -> Tensor:
        """These walks' novelty, in multiples of its limit."""
        distinct, places = rows.unique(return_inverse=True)
        return (self._novelty(distinct) / self._limits).amax(1)[places]

    def _tiles(self, rows: Tensor) -> Iterator[Tensor]:
        count, size = self._values.shape
        row_bytes = 4 * (5 * count + 2 * _NEIGHBOURS * size)
        return (rows[tile] for tile in tiles(len(rows), row_bytes, rows.device, least=16))

    def _novelty(self, rows: Tensor) -> Tensor:
        return torch.cat([self._residuals(tile).square().sum(2) for tile in self._tiles(rows)])

    @full_precision()
    def _distances(self, rows: Tensor) -> tuple[Tensor, Tensor]:
        """From these walks to the pool's walks and people. Their own are infinitely far."""
        to_walks = torch.cdist(self._values[rows], self._pool)
        to_walks.masked_fill_(self._pool_people == self._people[rows, None], math.inf)
        to_people = to_walks.new_full((len(rows), self._count), math.inf)
        to_people.scatter_reduce_(1, self._pool_codes.expand_as(to_walks), to_walks, "amin")
        return to_walks, to_people

    @full_precision()
    def _residuals(self, rows: Tensor) -> Tensor:
        """Shape (rows, numbers of people left out, D)."""
        to_walks, to_people = self._distances(rows)
        residuals = []
        for count in self._left_out:
            nearest_kept = to_people.kthvalue(count + 1, keepdim=True).values
            left_out = (to_people < nearest_kept)[:, self._pool_codes]
            distances, neighbours = to_walks.masked_fill(left_out, math.inf).topk(
                min(_NEIGHBOURS, len(self._pool)), largest=False
            )
            usable = distances.isfinite()[..., None]
            offsets = (self._values[rows, None] - self._pool[neighbours]) * usable
            # The weights that add up to 1 and leave the least, under a ridge penalty.
            gram = (offsets @ offsets.mT).double()
            gram.diagonal(dim1=1, dim2=2).add_(self._ridge)
            weights = torch.linalg.solve(gram, usable.double()).to(offsets)
            residuals.append((weights.mT @ offsets)[:, 0] / weights.sum(1))
        return torch.stack(residuals, 1)
