"""Running a method's ``extract`` over a store, through the feature cache."""

from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from gaittorch.data import Data, Skip, Store, Walk, load
from gaittorch.data.cache import through_cache
from gaittorch.data.records import Names, counted, summarise_skips
from gaittorch.methods.catalogue import DEFAULT_METHOD, MethodLike, create, is_built_in
from gaittorch.methods.contract import Method
from gaittorch.methods.settings import Settings, settings_of
from gaittorch.runtime.devices import DeviceLike, resolve_device
from gaittorch.runtime.errors import DataError, InputError
from gaittorch.runtime.files import PathLike, code_digest, replacing
from gaittorch.runtime.memory import budget_bytes, memory_budget, require
from gaittorch.runtime.progress import progress_bar

_CPU = torch.device("cpu")


@dataclass(frozen=True, repr=False)
class Features:
    """A row of ``values`` for each of ``walks``, and what was left out on the way.

    The values are on the device that made them, or on the CPU if they would crowd it.
    """

    values: Tensor
    walks: list[Walk]
    skips: list[Skip]
    synthetic: bool

    def __repr__(self) -> str:
        count, values = self.values.flatten(1).shape
        title = f"Features of {counted(count, 'sequence')}, {values:,} values each"
        return "\n".join(
            [title + " (SYNTHETIC data)" * self.synthetic, *summarise_skips(self.skips)]
        )

    def save(self, file: PathLike) -> None:
        """Write a NumPy archive: ``features`` of shape (N, D), and a vector for each label."""
        labels = {
            name: np.array([getattr(walk, name) for walk in self.walks])
            for name in ("subject", "condition", "take", "view", "path", "part")
        }
        values = self.values.flatten(1).cpu().numpy()
        with replacing(Path(file)) as path, path.open("wb") as stream:
            np.savez(stream, features=values, synthetic=self.synthetic, **labels)  # type: ignore[arg-type]


def extract(
    data: Data,
    method: MethodLike = DEFAULT_METHOD,
    *,
    settings: Settings | None = None,
    subjects: Names = None,
    views: Names = None,
    layout: str | None = None,
    device: DeviceLike = "auto",
    workers: int | None = None,
    memory: int | str | None = None,
    cache: bool = True,
) -> Features:
    """The features of every usable sequence. The arguments are those of ``evaluate``."""
    chosen, where = create(method, settings), resolve_device(device)
    with memory_budget(memory):
        store = load(
            data, layout=layout, subjects=subjects, views=views, workers=workers, cache=cache
        )
        return extract_store(store, chosen, where, cache=cache)


def extract_store(store: Store, method: Method, device: torch.device, *, cache: bool) -> Features:
    usable = store.usable()
    if not len(usable):
        raise DataError(f"none of the chosen sequences of {store.source} has usable frames.")
    compute = partial(_compute, method=method, device=device)
    if cache and is_built_in(method):  # Nothing tells when a user's own code has changed.
        steps = type(method).extract.__qualname__, settings_of(method, extraction_only=True)
        values = through_cache(usable, (code_digest(), steps, device.type), compute)
    else:
        values = compute(usable)
    values = values.to(_home(values.nbytes, device))

    rows = values.flatten(1)
    failed = set()
    for index in rows[:, 0].isnan().nonzero()[:, 0].tolist():
        if rows[index].isnan().all():
            failed.add(index)
    kept = [index for index in range(len(usable)) if index not in failed]
    reason = "the method cannot use it; is it under one gait cycle, or 8 frames a second?"
    skips = [Skip("unusable sequence", usable.walks[i].id, reason) for i in sorted(failed)]
    walks = [usable.walks[index] for index in kept]
    return Features(values[kept] if failed else values, walks, store.skips + skips, store.synthetic)


def _home(size: int, device: torch.device) -> torch.device:
    """Where to keep ``size`` bytes of features."""
    if 2 * size <= budget_bytes(device):
        return device
    require(size, "holding the features", _CPU)
    return _CPU


@torch.no_grad()
def _compute(store: Store, method: Method, device: torch.device) -> Tensor:
    values = torch.empty(0)
    done = 0
    with progress_bar("Extracting", len(store), "seq") as bar:
        for batch in store.batches(device, frame_bytes=getattr(method, "frame_bytes", 0)):
            rows = torch.as_tensor(method.extract(batch), device=device)
            if (
                rows.ndim < 2
                or len(rows) != len(batch)
                or (done and rows[0].shape != values[0].shape)
            ):
                raise InputError(
                    f"extract must give one row of a fixed shape for each of the {len(batch)} "
                    f"sequences in its batch, but gave shape {tuple(rows.shape)}."
                )
            if not done:
                home = _home(4 * len(store) * rows[0].numel(), device)
                values = torch.empty(len(store), *rows.shape[1:], dtype=torch.float32, device=home)
            values[done : done + len(rows)] = rows
            done += len(rows)
            bar.update(len(rows))
    return values
