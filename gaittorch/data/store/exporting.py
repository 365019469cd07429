"""Writing aligned masks as the tree of pickles that OpenGait reads."""

import pickle
import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, Unpack

import numpy as np
from numpy.typing import NDArray

from gaittorch.data.readers.filenames import EXPORT_MARK, SYNTHETIC_MARK, SYNTHETIC_NOTICE
from gaittorch.data.records import Walk
from gaittorch.data.store.loading import Data, load
from gaittorch.data.store.store import Store
from gaittorch.runtime.errors import InputError
from gaittorch.runtime.files import PathLike, replacing, write_json
from gaittorch.runtime.options import DataOptions, with_options
from gaittorch.runtime.progress import progress_bar

_MAX_NAME_LENGTH = 56  # Characters of up to four bytes, with room for a count within 255 bytes.


@with_options
def export(data: Data, folder: PathLike, **options: Unpack[DataOptions]) -> Path:
    """Write each usable walk to ``folder/subject/walk/view/view.pkl``.

    A pickle holds uint8 masks of 0 and 255, shape (T, 64, 64), with the store's 44 columns in the
    middle. A store of another height gives squares of that height.

    Args:
        data: Raw data or a store.
        folder: A new or empty folder.

    Returns:
        The folder.

    Example:
        >>> import gaittorch
        >>> from gaittorch.data import export
        >>> data = gaittorch.data.write_synthetic("data", people=4)
        >>> (export(data, "tree", subjects="001") / "001/nm-01/090/090.pkl").exists()
        True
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
        (root / SYNTHETIC_MARK).write_text(SYNTHETIC_NOTICE)
    origins = ([walk.subject, walk.id, walk.recording[1]] for walk in store.walks)
    write_json(root / EXPORT_MARK, dict(zip(paths, origins, strict=True)))
    with progress_bar("Exporting", len(store), "seq") as bar:
        for path, frames in zip(paths, _squares(store), strict=True):
            (root / path).parent.mkdir(parents=True)
            with replacing(root / path) as partial:
                partial.write_bytes(pickle.dumps(_PortableArray(frames), 4))
            bar.update()
    return root


def _squares(store: Store) -> Iterator[NDArray[np.uint8]]:
    """Each walk's masks, padded at the sides to a square."""
    height, width = store.preparation.size
    left = height // 2 - width // 2
    for batch in store.batches(frame_bytes=height * (width + height)):
        for masks in batch.masks.unpack().split(batch.lengths.tolist()):
            frames = np.zeros((len(masks), height, height), np.uint8)
            frames[:, :, left : left + width] = masks.numpy() * np.uint8(255)
            yield frames


class _PortableArray:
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
    people = {subject: unique(_safe_name(subject, "person"), str.casefold) for subject in subjects}
    for walk in walks:
        person, view = people[walk.subject], _safe_name(walk.view, "000")
        label = _safe_name(walk.walk, "walk")
        if walk.part:
            label += f"-pass{walk.part}"
        label = unique(label, lambda name: f"{person}/{_label_key(name)}/{_label_key(view)}")  # noqa: B023
        yield f"{person}/{label}/{view}/{view}.pkl"


def _safe_name(label: str, default: str) -> str:
    plain = re.sub(r"[^\w-]+", "_", unicodedata.normalize("NFKC", label))
    return plain[:_MAX_NAME_LENGTH].strip("_") or default


def _label_key(label: str) -> str:
    """What remains of a label when case, separators and leading zeros make no difference."""
    return re.sub(r"[-_]|(?<![0-9])0+(?=[0-9])", "", label.casefold())
