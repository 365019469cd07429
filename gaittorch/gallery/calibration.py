"""The threshold below which a match is answered "unknown"."""

import math
from collections.abc import Callable

import torch
from torch import Tensor

from gaittorch.ops.segments import starts
from gaittorch.runtime.errors import InputError

MIN_PEOPLE = 20  # One person's walks score alike, so it takes this many to see a share of 5%.
_FOLDS = 8
_MAX_IMPOSTOR_WALKS = 4000
# On CASIA-B subjects 001-074, `fused` gave the same threshold with this many walks as with 2,200.
_THINNED_WALKS, _MIN_THINNED_PER_PERSON = 768, 4

ScoreFunction = Callable[[Tensor, Tensor], Tensor]
"""From the rows to enrol and the rows to probe with, to the probes' scores for each person."""


def impostor_scores(people: Tensor, eligible: Tensor, scorer: ScoreFunction) -> Tensor:
    """How walks score when their person is left out of the gallery.

    Args:
        people: The number of each row's person.
        eligible: The rows that can stand for a stranger's.

    Returns:
        Shape (2, walks): the best scores, and their margins over the second best, each sorted.
    """
    candidates = people[eligible].unique()
    if len(candidates) < MIN_PEOPLE:
        return torch.empty(2, 0)
    best = []
    for fold in range(_FOLDS):
        out = torch.isin(people, candidates[fold::_FOLDS])
        probes = (out & eligible).nonzero()[:, 0]
        probes = probes[:: math.ceil(len(probes) * _FOLDS / _MAX_IMPOSTOR_WALKS)]
        best.append(scorer((~out).nonzero()[:, 0], probes).topk(2).values.cpu())
    first, second = torch.cat(best).T
    return torch.stack([first, first - second]).sort().values


def thinned(rows: Tensor, people: Tensor) -> Tensor:
    """A random share of each person's ``rows``, in order, for a method that is slow to fit."""
    generator = torch.Generator("cpu").manual_seed(0)
    shuffled = rows[torch.randperm(len(rows), generator=generator, device="cpu").to(rows.device)]
    owners, order = people[shuffled].sort(stable=True)
    sizes = owners.bincount()
    quotas = (sizes * _THINNED_WALKS // len(rows)).clamp(min=_MIN_THINNED_PER_PERSON)
    places = torch.arange(len(rows), device=rows.device) - starts(sizes)[owners]
    return shuffled[order][places < quotas[owners]].sort().values


def check_false_accept(false_accept: float) -> None:
    if not 0 < false_accept < 1:
        raise InputError(f"the false-accept rate must be between 0 and 1, not {false_accept}.")


def threshold_for(impostors: Tensor, false_accept: float) -> float | None:
    """The score that this share of strangers exceed, or ``None`` with too few to tell."""
    check_false_accept(false_accept)
    # The strangers met a gallery that was a fold short, which gave them fewer chances.
    share = 1 - (1 - false_accept) ** (1 - 1 / _FOLDS)
    above = math.floor(share * (len(impostors) + 1))
    return float(impostors[-above]) if above else None
