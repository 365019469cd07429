"""Measures of identification and verification, over trials of one probe against one gallery."""

from collections.abc import Iterator
from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.special import betaincinv
from torch import Tensor

from gaittorch.data.names import natural_key
from gaittorch.reports.charts import Curves
from gaittorch.runtime.devices import is_asynchronous
from gaittorch.runtime.errors import InputError

NO_RANK = np.iinfo(np.int64).max
MAX_IMPOSTORS = 64


def true_ranks(scores: Tensor, truth: Tensor, first: Tensor | None = None) -> Tensor:
    """Where each probe's own person comes, from 1. Of equal scores, the first person leads.

    Args:
        first: Each probe's best candidate, which spares a CPU the ranking of those that are right.
    """
    if first is not None and not is_asynchronous(scores.device):
        wrong = (first != truth).nonzero()[:, 0]
        return torch.ones_like(truth).index_put_((wrong,), true_ranks(scores[wrong], truth[wrong]))
    own = scores.gather(1, truth[:, None])
    earlier = torch.arange(scores.shape[1], device=scores.device) < truth[:, None]
    return 1 + ((scores > own) | ((scores == own) & earlier)).sum(1)


@dataclass(frozen=True)
class Trials:
    """One row for each probe and each gallery that it met.

    Attributes:
        probe: The path of the probe.
        predicted: The best candidate, or ``""`` if the probe could not be processed.
        rank: Of the probe's own person, or ``NO_RANK``.
        enrolled: Whether that person was in the gallery.
        genuine, best: That person's score, and the highest of anyone.
        impostors: The scores of up to ``MAX_IMPOSTORS`` other people, padded with NaN.
    """

    probe: NDArray[np.str_]
    probe_set: NDArray[np.str_]
    view: NDArray[np.str_]
    gallery_view: NDArray[np.str_]
    subject: NDArray[np.str_]
    predicted: NDArray[np.str_]
    rank: NDArray[np.int64]
    enrolled: NDArray[np.bool]
    genuine: NDArray[np.float32]
    best: NDArray[np.float32]
    impostors: NDArray[np.float32]

    def __post_init__(self) -> None:
        if len(lengths := {len(getattr(self, field.name)) for field in fields(self)}) > 1:
            raise InputError(f"the columns of trials must be of one length, not {sorted(lengths)}.")

    @staticmethod
    def concatenate(parts: list["Trials"]) -> "Trials":
        columns = ([getattr(part, field.name) for part in parts] for field in fields(Trials))
        return Trials(*map(np.concatenate, columns))

    def __len__(self) -> int:
        return len(self.rank)

    def __getitem__(self, rows: NDArray[Any]) -> "Trials":
        return Trials(*(getattr(self, field.name)[rows] for field in fields(self)))

    def by(self, column: str) -> dict[str, "Trials"]:
        values = getattr(self, column)
        names = sorted(set(values.tolist()), key=natural_key)
        return {name: self[values == name] if len(names) > 1 else self for name in names}

    def cells(self) -> Iterator["Trials"]:
        """The trials of each pair of views. Every figure is a mean over these."""
        for trials in self.by("view").values():
            yield from trials.by("gallery_view").values()

    def probes(self) -> int:
        return len(set(self.probe.tolist()))

    @cached_property
    def _cell(self) -> NDArray[np.intp]:
        first, second = (
            np.unique(views, return_inverse=True)[1] for views in (self.view, self.gallery_view)
        )
        return np.unique(first * len(self) + second, return_inverse=True)[1]

    def _percent(self, values: NDArray[Any], weights: Any = 1.0) -> float:
        """The mean over cells of each cell's weighted mean."""
        weights = np.broadcast_to(weights, len(self))
        sums, counts = np.bincount(self._cell, values * weights), np.bincount(self._cell, weights)
        return 100 * float(np.mean(sums[counts > 0] / counts[counts > 0]))

    def rank_k(self, k: int = 1) -> float:
        """The percentage of probes whose person is among the first ``k``."""
        return self._percent(self.rank <= k)

    def cmc(self, ranks: int = 20) -> list[float]:
        return [self.rank_k(k) for k in range(1, ranks + 1)]

    def mean_average_precision(self) -> float:
        """People are ranked, and one is right, so a probe's average precision is 1 / rank."""
        return self._percent(1 / self.rank)

    def interval(self, draws: int = 1000) -> list[float]:
        """The 95% bootstrap interval of rank-1, drawing the probes' people with replacement.

        A bootstrap sees no doubt where everyone scores alike, as they do at 100%, so it is widened
        to take in the exact binomial interval (Clopper and Pearson) of as many probes.
        """
        people, person = np.unique(self.subject, return_inverse=True)
        sums, counts = (np.zeros((len(people), self._cell.max() + 1)) for _ in range(2))
        np.add.at(sums, (person, self._cell), self.rank == 1)
        np.add.at(counts, (person, self._cell), 1)
        drawn = np.random.default_rng(0).multinomial(
            len(people), np.full(len(people), 1 / len(people)), draws
        )
        sums, counts = drawn @ sums, drawn @ counts
        figures = (sums / counts.clip(1)).sum(1) / (counts > 0).sum(1)
        low, high = np.quantile(figures, [0.025, 0.975])
        probes, share = self.probes(), self.rank_k() / 100
        right, wrong = probes * share, probes * (1 - share)
        if right:
            low = min(low, betaincinv(right, wrong + 1, 0.025))
        if wrong:
            high = max(high, betaincinv(right + 1, wrong, 0.975))
        return [100 * float(low), 100 * float(high)]

    def roc(self) -> tuple[NDArray[Any], NDArray[Any]]:
        """The shares of impostor and of genuine claims that are accepted, at each threshold."""
        genuine, impostors = self.genuine[self.enrolled], self.impostors[~np.isnan(self.impostors)]
        if not (len(genuine) and len(impostors)):
            return np.array([0.0, 1.0]), np.array([0.0, 1.0])
        # The curve turns only at a genuine score. Ranking all the claims, as scikit-learn does,
        # would take gigabytes for the 60 million of OU-MVLP.
        thresholds, shares = np.unique(genuine), []
        for scores in impostors, genuine:
            scores.sort()
            below = np.c_[scores.searchsorted(thresholds), scores.searchsorted(thresholds, "right")]
            shares.append(np.r_[0, 1 - below.ravel()[::-1] / len(scores), 1])
        return shares[0], shares[1]

    def equal_error_rate(self) -> float:
        false, true = self.roc()
        return 100 * float(np.interp(1, false + true, false))

    def open_set_rate(self, false_accept: float = 0.05) -> float | None:
        """Enrolled probes named rightly, at the threshold that this share of the others pass.

        ``None`` unless there are enough probes of people who are not enrolled.
        """
        unenrolled = np.sort(self.best[~self.enrolled])
        if not (passing := int(false_accept * len(unenrolled))) or not self.enrolled.any():
            return None
        return self._percent(
            (self.rank == 1) & (self.best > unenrolled[-passing - 1]), self.enrolled
        )

    def roc_points(self) -> NDArray[np.float64]:
        """Percentages of false and of true accepts, in rows that are even on a logarithmic axis."""
        rates = np.logspace(-4, 0, 41)
        return 100 * np.stack([rates, np.interp(rates, *self.roc())], 1)

    def curves(self, name: str) -> Curves:
        return Curves(name, self.cmc(), self.roc_points())

    def figures(self) -> dict[str, Any]:
        """The measures of identification, under their keys in the JSON record."""
        ranks = {f"rank{k}": self.rank_k(k) for k in (1, 5, 10)}
        return {"probes": self.probes(), **ranks, **self.macro()}

    def further_figures(self) -> dict[str, Any]:
        """Likewise, those of uncertainty, retrieval and verification."""
        return {
            "rank1_interval": self.interval(),
            "cmc": self.cmc(),
            "map": self.mean_average_precision(),
            "eer": self.equal_error_rate(),
            "roc": self.roc_points().tolist(),
            "open_set_rate": self.open_set_rate(),
        }

    def macro(self) -> dict[str, float]:
        """Precision, recall and F-measure in percent, each a mean over the probes' people."""
        figures = []
        for cell in self.cells():
            # Importing scikit-learn's own would take a tenth of a short command.
            names, (true, given) = np.unique([cell.subject, cell.predicted], return_inverse=True)
            probes, claims, hits = (
                np.bincount(people, minlength=len(names))[np.unique(true)]
                for people in (true, given, true[true == given])
            )
            shares = hits / claims.clip(1), hits / probes, 2 * hits / (probes + claims)
            figures.append(np.mean(shares, 1))
        means = (100 * np.mean(figures, 0)).tolist()
        return dict(zip(("precision", "recall", "f_measure"), means, strict=True))
