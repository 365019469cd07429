"""A result's worst mistakes, with the energy images that show them."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import Tensor

from gaittorch import ops
from gaittorch.data import Walk
from gaittorch.evaluation.metrics import Trials
from gaittorch.evaluation.splits import Indices, Splits

if TYPE_CHECKING:
    from gaittorch.evaluation.results import Result

_MOST = 12
_MOST_STRANGERS = 3  # Under an open-set protocol they would crowd out the rest.
_MOST_CANDIDATES = 32


@dataclass(frozen=True)
class Picture:
    walk: Walk
    image: Tensor


@dataclass(frozen=True)
class Mistake:
    """A probe, and the gallery walks of the person who was named and of its own.

    Methods score people and not walks, so each is that person's nearest by energy image.

    Attributes:
        rank, truth: Of the probe's own person, or ``None`` if they are not enrolled.
    """

    rank: int | None
    probe: Picture
    match: Picture
    truth: Picture | None


def worst_mistakes(result: "Result") -> list[Mistake]:
    """At most one for each person: lowest ranks first, and then the surest of the strangers."""
    trials, walks = result.trials, result.store.walks
    wrong = (trials.rank > 1) & (trials.predicted != "")
    strangers = _worst(trials, wrong & ~trials.enrolled)[:_MOST_STRANGERS]
    rows = _worst(trials, wrong & trials.enrolled)[: _MOST - len(strangers)] + strangers
    if not rows:
        return []
    index = {walk.id: place for place, walk in enumerate(walks)}
    asked = [(index[trials.probe[row]], trials.gallery_view[row]) for row in rows]
    splits = Splits(result.protocol, walks, result.split["seed"], trains=False)
    galleries = {
        (probe, label): round_.gallery
        for _, test in splits.folds
        for round_ in splits.rounds(test)
        for probe, label in asked
        if label == round_.label and probe in round_.probes
    }
    skipped = {skip.path for skip in result.skips}

    def nearest(probe: Picture, gallery: Indices, person: str) -> Picture:
        own = [i for i in gallery[splits.subject[gallery] == person].tolist() if walks[i].frames]
        # Such walks were kept out of the gallery, unless they only lost some of their frames.
        used = [i for i in own if walks[i].id not in skipped and not _copies(walks[i], probe.walk)]
        pictures = _pictures(result, (used or own)[:_MOST_CANDIDATES])
        return min(pictures, key=lambda picture: float(picture.image.dist(probe.image)))

    mistakes = []
    for row, key in zip(rows, asked, strict=True):
        (probe,), enrolled = _pictures(result, [key[0]]), trials.enrolled[row]
        mistakes.append(
            Mistake(
                int(trials.rank[row]) if enrolled else None,
                probe,
                nearest(probe, galleries[key], trials.predicted[row]),
                nearest(probe, galleries[key], trials.subject[row]) if enrolled else None,
            )
        )
    return mistakes


def _worst(trials: Trials, among: np.ndarray) -> list[int]:
    rows = np.flatnonzero(among)
    rows = rows[np.lexsort((-trials.best[rows], -trials.rank[rows]))]
    firsts = np.unique(trials.subject[rows], return_index=True)[1]
    return rows[np.sort(firsts)].tolist()


def _copies(first: Walk, second: Walk) -> bool:
    return bool(first.digest) and first.digest == second.digest


def _pictures(result: "Result", indices: list[int]) -> list[Picture]:
    store = result.store.take(indices)
    images = torch.cat([ops.energy_image(b.silhouettes, b.lengths) for b in store.batches()])
    return [Picture(*pair) for pair in zip(store.walks, images, strict=True)]
