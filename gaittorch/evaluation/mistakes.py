"""A result's worst mistakes, with the energy images that show them."""

import numpy as np
import torch

from gaittorch import ops
from gaittorch.data import Skip, Store
from gaittorch.evaluation.measures import Trials
from gaittorch.protocols.splits import Indices, Splits
from gaittorch.reports.page import Mistake, Picture

_MAX_MISTAKES = 12
_MAX_UNENROLLED = 3  # Under an open-set protocol they would crowd out the rest.
_MAX_CANDIDATES = 32


def worst_mistakes(
    trials: Trials, store: Store, splits: Splits, skips: list[Skip]
) -> list[Mistake]:
    """At most one for each person: lowest ranks first, and then the surest of the unenrolled.

    Methods score people and not walks, so a person is shown by their nearest energy image.
    """
    wrong = (trials.rank > 1) & (trials.predicted != "")
    unenrolled = _worst_rows(trials, wrong & ~trials.enrolled)[:_MAX_UNENROLLED]
    enrolled = _worst_rows(trials, wrong & trials.enrolled)[: _MAX_MISTAKES - len(unenrolled)]
    walks, skipped = store.walks, {skip.path for skip in skips}
    indices = {walk.id: index for index, walk in enumerate(walks)}

    def nearest(probe: Picture, gallery: Indices, person: str) -> Picture:
        own = [i for i in gallery[splits.subject[gallery] == person].tolist() if walks[i].frames]
        # Such walks were kept out of the gallery, unless they only lost some of their frames.
        used = [
            i for i in own if walks[i].id not in skipped and walks[i].digest != probe.walk.digest
        ]
        pictures = _pictures(store.take((used or own)[:_MAX_CANDIDATES]))
        return min(pictures, key=lambda picture: float(picture.image.dist(probe.image)))

    mistakes = []
    for row in enrolled + unenrolled:
        index = indices[trials.probe[row]]
        (probe,) = _pictures(store.take([index]))
        gallery = splits.gallery_of(index, trials.gallery_view[row])
        match = nearest(probe, gallery, trials.predicted[row])
        if trials.enrolled[row]:
            truth = nearest(probe, gallery, trials.subject[row])
            mistakes.append(Mistake(int(trials.rank[row]), probe, match, truth))
        else:
            mistakes.append(Mistake(None, probe, match, None))
    return mistakes


def _worst_rows(trials: Trials, among: np.ndarray) -> list[int]:
    rows = np.flatnonzero(among)
    rows = rows[np.lexsort((-trials.best[rows], -trials.rank[rows]))]
    firsts = np.unique(trials.subject[rows], return_index=True)[1]
    return rows[np.sort(firsts)].tolist()


def _pictures(store: Store) -> list[Picture]:
    images = [ops.energy_image(batch.silhouettes, batch.lengths) for batch in store.batches()]
    return [Picture(*pair) for pair in zip(store.walks, torch.cat(images), strict=True)]
