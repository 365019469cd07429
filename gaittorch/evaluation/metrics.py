"""Measures of identification, over trials of one probe against one gallery."""

from collections.abc import Iterator
from dataclasses import dataclass, fields
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from sklearn.metrics import precision_recall_fscore_support
from torch import Tensor

from gaittorch.data.records import natural_key

NO_RANK = np.iinfo(np.int64).max


def true_ranks(scores: Tensor, truth: Tensor) -> Tensor:
    """Where each probe's own person comes, from 1. Of equal scores, the first person leads."""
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
    """

    probe: NDArray[np.str_]
    probe_set: NDArray[np.str_]
    view: NDArray[np.str_]
    gallery_view: NDArray[np.str_]
    subject: NDArray[np.str_]
    predicted: NDArray[np.str_]
    rank: NDArray[np.int64]
    enrolled: NDArray[np.bool]

    @staticmethod
    def joined(parts: list["Trials"]) -> "Trials":
        return Trials(
            *(np.concatenate([getattr(p, f.name) for p in parts]) for f in fields(Trials))
        )

    def __len__(self) -> int:
        return len(self.rank)

    def __getitem__(self, rows: NDArray[Any]) -> "Trials":
        return Trials(*(getattr(self, field.name)[rows] for field in fields(self)))

    def by(self, column: str) -> dict[str, "Trials"]:
        values = getattr(self, column)
        names = sorted(np.unique(values).tolist(), key=natural_key)
        return {name: self[values == name] for name in names}

    def cells(self) -> Iterator["Trials"]:
        """The trials of each pair of views. Every figure is a mean over these."""
        for trials in self.by("view").values():
            yield from trials.by("gallery_view").values()

    def probes(self) -> int:
        return len(np.unique(self.probe))

    def rank_k(self, k: int = 1) -> float:
        """The percentage of probes whose person is among the first ``k``."""
        return 100 * float(np.mean([np.mean(cell.rank <= k) for cell in self.cells()]))

    def macro(self) -> dict[str, float]:
        """Precision, recall and F-measure in percent, each a mean over the probes' people."""
        figures = [
            precision_recall_fscore_support(
                cell.subject,
                cell.predicted,
                labels=np.unique(cell.subject),
                average="macro",
                zero_division=0,
            )[:3]
            for cell in self.cells()
        ]
        means = (100 * np.mean(figures, 0)).tolist()
        return dict(zip(("precision", "recall", "f_measure"), means, strict=True))
