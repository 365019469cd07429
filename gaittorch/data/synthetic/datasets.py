"""Whole synthetic data sets, laid out like CASIA-B and marked as synthetic."""

import pickle
from collections.abc import Iterable
from functools import partial
from pathlib import Path
from typing import Any

from PIL import Image

from gaittorch.data.readers.filenames import SYNTHETIC_MARK, SYNTHETIC_NOTICE
from gaittorch.data.synthetic.walkers import Walker
from gaittorch.runtime.errors import InputError
from gaittorch.runtime.files import PathLike
from gaittorch.runtime.progress import progress_bar
from gaittorch.runtime.workers import parallel_map

_TAKES = {"nm": 6, "bg": 2, "cl": 2}


def write_synthetic(
    folder: PathLike,
    *,
    people: int = 20,
    views: Iterable[int] = (90,),
    frames: int = 40,
    png: bool = False,
    seed: int = 0,
    workers: int | None = None,
    **filming: Any,
) -> Path:
    """Write six normal walks, two with a bag and two in a coat, for each person and view.

    Args:
        folder: A new or empty folder.
        people: How many people to draw.
        views: The camera angles in degrees, as in :meth:`Walker.render`.
        frames: The length of each walk.
        png: Write a PNG for each frame, in place of a pickle for each sequence.
        seed: Another seed gives other people.
        workers: The number of processes that draw. By default, one for each core.
        filming: Further arguments of :meth:`Walker.render`, such as ``size`` and ``travel``.

    Returns:
        The folder, which is laid out like CASIA-B and marked as synthetic.

    Example:
        >>> from gaittorch.data import write_synthetic
        >>> data = write_synthetic("data", people=2, views=(0, 90), frames=10)
        >>> sorted(view.name for view in (data / "002/nm-06").iterdir())
        ['000', '090']
    """
    root = Path(folder)
    if root.exists() and any(root.iterdir()):
        raise InputError(f"{root} is not empty. Choose a new or empty folder.")
    root.mkdir(parents=True, exist_ok=True)
    (root / SYNTHETIC_MARK).write_text(SYNTHETIC_NOTICE)
    write = partial(_write_person, root, tuple(views), png, seed, {"frames": frames, **filming})
    with progress_bar("Drawing", people, "person") as bar:
        for _ in parallel_map(write, range(1, people + 1), workers):
            bar.update()
    return root


def _write_person(
    root: Path, views: tuple[int, ...], png: bool, seed: int, filming: dict[str, Any], person: int
) -> None:
    walker = Walker.sample(person, seed)
    walks = [(name, take + 1) for name, takes in _TAKES.items() for take in range(takes)]
    for condition, take in walks:
        for view in views:
            coat, bag = condition == "cl", condition == "bg"
            masks = walker.render(view=view, coat=coat, bag=bag, take=take, **filming)
            images = (masks.byte() * 255).numpy()
            labels = f"{person:03d}", f"{condition}-{take:02d}", f"{view:03d}"
            folder = root.joinpath(*labels)
            folder.mkdir(parents=True)
            if png:
                for number, image in enumerate(images, 1):
                    Image.fromarray(image).save(folder / f"{'-'.join(labels)}-{number:03d}.png")
            else:
                (folder / f"{labels[2]}.pkl").write_bytes(pickle.dumps(images))
