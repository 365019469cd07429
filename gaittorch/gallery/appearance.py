"""Whether a walk was recorded like the rest of a gallery.

A threshold holds only for strangers who were recorded as the people behind it were. If one person
alone is enrolled from another angle or in a coat, every stranger who shares that resembles them.
"""

import math
from collections.abc import Iterator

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

# These were chosen on CASIA-B subjects 001-074.
ORDINARY_NOVELTY = 1.5  # Up to this, a walk raises no doubt.
_GROUP_ALLOWANCE = 2.0  # With its nearest people left out, a walk may have this much more error.
# A probe is close to a walk within this many spacings, but at least and at most these shares of
# the usual distance.
_CLOSE_APPEARANCES, _CLOSE_TEMPLATES = (1.5, 0.6, 0.9), (1.3, 0.6, 1.0)
_TIGHT = 0.8  # Of the median spacing.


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


class Cohort:
    """The enrolled walks, each set against those of other people.

    A walk is predicted as a blend of other people's walks. Its novelty is the squared error, in
    multiples of the gallery's median. People differ in ways that other people show too, so novelty
    is near 1; another view or a coat is not among those ways. A few people who share one would
    predict each other, so the prediction is repeated without ever more of the nearest people.

    A walk's spacing is its distance to the nearest other walk of the same person. The usual
    distance is the median one from a walk to the nearest other person.

    Args:
        values: A vector for each enrolled walk, shape (N, D).
        people: The number of each walk's person, from 0, shape (N,).
        are_templates: The vectors are templates, for want of appearances.
    """

    def __init__(self, values: Tensor, people: Tensor, *, are_templates: bool = False) -> None:
        self._are_templates = are_templates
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

        nearest = [self._distances(rows)[1].amin(1) for rows in self._tiles(sample)]
        self._usual = torch.cat(nearest).median()
        self._ridge = self._usual.square().clamp(min=1e-12)
        errors = self._errors(sample)
        self._usual_errors = errors.median(0).values.clamp(min=1e-12)
        self._usual_errors[1:] *= _GROUP_ALLOWANCE
        self._usual_spacing = self._spacing(sample).nanmedian().nan_to_num(float(self._usual) / 2)
        is_even = errors[:, 0].quantile(0.95) < ORDINARY_NOVELTY * self._usual_errors[0]
        self._hides_novelty = are_templates and bool(is_even)

    def mean_novelty(self, rows: Tensor) -> Tensor:
        """For each person, that of their walks among ``rows``, or 0 if they have none there."""
        means = self._values.new_zeros(int(self._people.max()) + 1)
        novelty = self._novelty(rows)
        return means.scatter_reduce_(0, self._people[rows], novelty, "mean", include_self=False)

    @full_precision()
    def judge(self, probes: Tensor, people: Tensor) -> tuple[Tensor, Tensor]:
        """Set each probe, shape (P, D), against the nearest walk of the person whom it matches.

        Returns:
            The doubt, which is that walk's novelty, and whether the probe is farther from it than
            the usual distance. Someone of unusual build is novel too, but their own walks are
            closer than a stranger's, so a close probe has no doubt.
        """
        nearest = []
        for tile in self._tiles(torch.arange(len(probes), device=probes.device)):
            distances = torch.cdist(probes[tile] - self._origin, self._values)
            nearest.append(
                distances.masked_fill_(self._people != people[tile, None], math.inf).min(1)
            )
        distance, rows = (torch.cat(parts) for parts in zip(*nearest, strict=True))
        # People differ less from some views, which shows in how little one person's walks do.
        spacing = self._spacing(rows).nan_to_num(float(self._usual_spacing))
        spacings, least, most = _CLOSE_TEMPLATES if self._are_templates else _CLOSE_APPEARANCES
        reach = spacings * spacing
        is_close = distance <= reach.clamp(least * self._usual, most * self._usual)
        doubt = self._novelty(rows).masked_fill(is_close, 0)
        if self._are_templates:  # They understate novelty, so no margin makes up for it.
            doubt[doubt > ORDINARY_NOVELTY] = math.inf
        if self._hides_novelty:
            # A model draws together the walks from a view that it never saw, so they are tight.
            doubt[(spacing < _TIGHT * self._usual_spacing) & (distance > reach)] = math.inf
        return doubt, distance > self._usual

    @full_precision()
    def _spacing(self, rows: Tensor) -> Tensor:
        """That of these walks, or NaN for one with no other within the usual distance."""
        spacings = []
        for tile in self._tiles(rows):
            distances = torch.cdist(self._values[tile], self._values)
            distances.masked_fill_(self._people != self._people[tile, None], math.inf)
            spacings.append(distances.scatter_(1, tile[:, None], math.inf).amin(1))
        spacing = torch.cat(spacings)
        return spacing.where(spacing < self._usual, math.nan)

    def _novelty(self, rows: Tensor) -> Tensor:
        distinct, places = rows.unique(return_inverse=True)
        return (self._errors(distinct) / self._usual_errors).amax(1)[places]

    def _tiles(self, rows: Tensor) -> Iterator[Tensor]:
        count, size = self._values.shape
        row_bytes = 4 * (5 * count + 2 * _NEIGHBOURS * size)
        return (rows[tile] for tile in tiles(len(rows), row_bytes, rows.device, least=16))

    def _errors(self, rows: Tensor) -> Tensor:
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
