"""Running a method's ``fit`` and ``embed`` on a table of features, however large."""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor

from gaittorch.methods import traits_of
from gaittorch.methods.table import FeatureTable
from gaittorch.runtime import ranks
from gaittorch.runtime.memory import budget_bytes, tiles
from gaittorch.runtime.progress import progress_bar
from gaittorch.runtime.threads import threaded_map

_PART_BYTES = 256 << 20  # Allowed for learning one part, beside its share of the features.


def number_people(subjects: Iterable[str], device: torch.device) -> tuple[list[str], Tensor]:
    """The distinct names, sorted, and each subject's number among them."""
    names, numbers = np.unique(np.array([*subjects], str), return_inverse=True)
    return names.tolist(), torch.from_numpy(numbers).to(device, non_blocking=True)


def fit_on(method: Any, table: FeatureTable, people: Tensor) -> None:
    """Fit on the device of ``people``. Ranks and threads share a method's parts, if any."""
    if not (count := traits_of(method).fit_parts):
        method.fit(table.read(people.device), people)
        return

    def learn_part(part: int) -> dict[str, Tensor]:
        return method.learn_part(part, table, people)

    def learn(parts: Iterator[int]) -> Iterator[dict[str, Tensor]]:
        shares: Iterator[dict[str, Tensor]] = map(learn_part, parts)
        if traits_of(method).thread_safe:
            held = _PART_BYTES + len(table) * table.row_bytes // count
            # With no more threads than parts, the other cores share their operations.
            held = max(held, budget_bytes(people.device) // count)
            shares = threaded_map(learn_part, parts, people.device, item_bytes=held)
        for share in shares:
            yield share
            bar.update(ranks_at_work)

    ranks_at_work = ranks.count()
    with progress_bar("Training", count, "part") as bar:
        shares = ranks.spread(learn, range(count))
    method.learned = {name: tensor for share in shares for name, tensor in share.items()}


def embed_all(method: Any, table: FeatureTable, device: torch.device) -> Tensor:
    """A fitted method's embedding of every row, made in tiles that ranks and threads share."""

    def embed(tile: slice) -> tuple[int, Tensor]:
        return tile.start, method.embed(table[tile].read(device))

    def embed_own(own: Iterator[slice]) -> Iterator[tuple[int, Tensor]]:
        if not traits_of(method).thread_safe:
            return map(embed, own)
        return threaded_map(embed, own, device, item_bytes=2 * parts[0].stop * table.row_bytes)

    parts = ranks.once(lambda: [*tiles(len(table), table.row_bytes, device, least=1024)])
    found = dict(ranks.spread(embed_own, parts))
    return torch.cat([found[start] for start in sorted(found)])
