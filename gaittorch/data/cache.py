"""The feature cache: a file for each method and data set, with a row for each walk."""

from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import Tensor

from gaittorch.data.store import Store
from gaittorch.runtime.files import cache_folder, digest, replacing

MOST_BYTES = 4 << 30


def through_cache(store: Store, recipe: object, compute: Callable[[Store], Tensor]) -> Tensor:
    """``compute(store)``, called only for the walks that ``recipe`` has not been applied to."""
    path = (
        cache_folder("features") / f"{digest(recipe, store.source, store.preparation)}.safetensors"
    )
    stamps, (known, values) = store.stamps(), _read(path)
    rows = {stamp: row for row, stamp in enumerate(known)}
    if missing := [index for index, stamp in enumerate(stamps) if stamp not in rows]:
        new = compute(store.take(missing))
        values = torch.cat([values.to(new), new]) if known else new
        known += [stamps[index] for index in missing]
        rows = {stamp: row for row, stamp in enumerate(known)}
        _write(path, known, values)
    return values if known == stamps else values[[rows[stamp] for stamp in stamps]]


def _read(path: Path) -> tuple[list[str], Tensor]:
    with suppress(OSError, SafetensorError, KeyError, TypeError), safe_open(path, "pt") as file:
        found = file.metadata()["walks"].split(), file.get_tensor("features")
        path.touch()
        return found
    return [], torch.empty(0)


def _write(path: Path, stamps: list[str], values: Tensor) -> None:
    """Keep the file if there is room, and drop those least recently used beyond the limit."""
    # A full disk, or another run's tidying, must not cost the result that is already in hand.
    with suppress(OSError, SafetensorError):
        if values.nbytes > MOST_BYTES:
            path.unlink()
            return
        with replacing(path) as partial:
            save_file({"features": values.cpu()}, partial, {"walks": " ".join(stamps)})
        total = 0
        for file in sorted(path.parent.glob("*.safetensors"), key=lambda f: -f.stat().st_mtime_ns):
            total += file.stat().st_size
            if total > MOST_BYTES:
                file.unlink()
