"""Writing aligned masks as the tree of pickles that OpenGait reads."""

import pickle
import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gaittorch.data.filenames import EXPORT_MARK, SYNTHETIC_MARK
from gaittorch.data.loading import Data, load
from gaittorch.data.records import Walk
from gaittorch.data.store import Store
from gaittorch.runtime.errors import InputError
from gaittorch.runtime.files import PathLike, replacing, write_json
from gaittorch.runtime.progress import progress_bar

_LONGEST_NAME = 56  # Characters of up to four bytes, with room for a count within 255 bytes.


def export(data: Data, folder: PathLike, **options: Any) -> Path:
    """Write each usable walk to ``folder/subject/walk/view/view.pkl``, and return the folder.

    A pickle holds uint8 masks of 0 and 255, shape (T, 64, 64), with the store's 44 columns in the
    middle. A store of another height gives squares of that height.

    Args:
        folder: A new or empty folder.
        options: Those of ``gaittorch.load``, such as ``subjects``.
    """
    root = Path(folder).expanduser()
    if root.is_file() or (root.exists() and any(root.iterdir())):
        raise InputError(f"{root} is not an empty folder. Choose a new or empty one.")
    source = Path(data.source if isinstance(data, Store) else data).expanduser()
    if root.resolve().is_relative_to(source.resolve()):
        raise InputError(f"{root} is inside the data, which is never written to. Put it beside.")
    store = load(data, **options).usable()
    height, width = store.preparation.size
    if store.preparation.energy:
        raise InputError(f"{store.source} has only energy images, and an export holds frames.")
    if width > height:
        raise InputError(
            f"frames of {height}x{width} do not fit a square of their height. Pack with a --size "
            "such as 64x44."
        )

    paths = list(_paths(store.walks))
    root.mkdir(parents=True, exist_ok=True)
    # The marks go first, so that they also cover an export that is interrupted.
    if store.synthetic:
        (root / SYNTHETIC_MARK).write_text("Synthetic walkers from gaittorch: not real people.\n")
    origins = {
        path: [walk.subject, walk.id, walk.recording[1]]
        for path, walk in zip(paths, store.walks, strict=True)
    }
    write_json(root / EXPORT_MARK, origins)
    with progress_bar("Exporting", len(store), "seq") as bar:
        for path, frames in zip(paths, _squares(store), strict=True):
            (root / path).parent.mkdir(parents=True)
            with replacing(root / path) as partial:
                partial.write_bytes(pickle.dumps(_Portable(frames), 4))
            bar.update()
    return root


def _squares(store: Store) -> Iterator[NDArray[np.uint8]]:
    height, width = store.preparation.size
    left = height // 2 - width // 2
    for batch in store.batches(frame_bytes=height * (width + height)):
        for masks in batch.masks.unpack().split(batch.lengths.tolist()):
            frames = np.zeros((len(masks), height, height), np.uint8)
            frames[:, :, left : left + width] = masks.numpy() * np.uint8(255)
            yield frames


class _Portable:
    """Pickles as an array by a public name, as NumPy 1 cannot load what NumPy 2 writes."""

    def __init__(self, frames: NDArray[np.uint8]) -> None:
        self._frames = frames

    def __reduce__(self) -> tuple[Any, ...]:
        return np.ndarray, ((0,), "b"), self._frames.__reduce__()[2]


def _paths(walks: list[Walk]) -> Iterator[str]:
    """A path for each walk that no file system, and no reader of labels, takes for another's."""
    taken: Counter[str] = Counter()

    def unique(name: str, key: Callable[[str], str]) -> str:
        free = name
        while taken[key(free)]:
            taken[key(name)] += 1
            free = f"{name}_{taken[key(name)]}"
        taken[key(free)] += 1
        return free

    subjects = dict.fromkeys(walk.subject for walk in walks)
    people = {subject: unique(_safe(subject, "person"), str.casefold) for subject in subjects}
    for walk in walks:
        person, view = people[walk.subject], _safe(walk.view, "000")
        label = _safe(walk.walk, "walk") + f"-pass{walk.part}" * bool(walk.part)
        label = unique(label, lambda name: f"{person}/{_as_read(name)}/{_as_read(view)}")  # noqa: B023
        yield f"{person}/{label}/{view}/{view}.pkl"


def _safe(label: str, default: str) -> str:
    plain = re.sub(r"[^\w-]+", "_", unicodedata.normalize("NFKC", label))
    return plain[:_LONGEST_NAME].strip("_") or default


def _as_read(label: str) -> str:
    """What remains of a label when case, separators and leading zeros make no difference."""
    return re.sub(r"[-_]|(?<![0-9])0+(?=[0-9])", "", label.casefold())
