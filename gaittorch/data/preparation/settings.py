"""The settings by which raw frames become stored ones."""

import math
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from gaittorch.data.records import Record
from gaittorch.runtime.errors import InputError

ESTIMATE, NEIGHBOURS = "estimate", "neighbours"
BACKGROUNDS = ("auto", ESTIMATE, NEIGHBOURS)
_SIDES = range(8, 2049)


@dataclass(frozen=True)
class Preparation:
    """How raw frames become stored ones. Every store and every model has one.

    Attributes:
        size: Height and width of the aligned frames.
        soft: Also keep 8-bit frames with soft edges, at eight times the space.
        fps: Frames a second of images, which do not record it. Video has its own times.
        background: What video is compared with. ``auto`` is the empty scene if the data has one,
            or else ``estimate``: the median of nearby frames. ``neighbours`` is the frames just
            before and after. Anything else is the path of a picture or clip of the empty scene.
        energy: The source has only an energy image of each walk, which is stored as one soft
            frame. The layout decides this.

    Example:
        >>> from gaittorch.data import Preparation
        >>> print(Preparation(size=(128, 88), soft=True))
        128x88, soft edges, 25 fps
    """

    size: tuple[int, int] = (64, 44)
    soft: bool = False
    fps: float = 25.0
    background: str = "auto"
    energy: bool = False

    def __post_init__(self) -> None:
        size: Any = self.size
        if isinstance(size, str) and (match := re.fullmatch(r"(\d{1,9})x(\d{1,9})", size.lower())):
            size = int(match[1]), int(match[2])
        if len(size) != 2 or not all(isinstance(side, int) and side in _SIDES for side in size):
            raise InputError(
                f"size must be height x width, each from 8 to 2048, such as 64x44, not {size!r}."
            )
        if not 0 < self.fps < math.inf:
            raise InputError(f"fps must be above 0, not {self.fps}.")
        object.__setattr__(self, "size", tuple(size))
        object.__setattr__(self, "fps", float(self.fps))
        object.__setattr__(self, "soft", self.soft or self.energy)

    def __str__(self) -> str:
        size = f"{self.size[0]}x{self.size[1]}"
        if self.energy:
            return f"{size}, energy images"
        edges = ", soft edges" if self.soft else ""
        background = "" if self.background == "auto" else f", background {self.background}"
        return f"{size}{edges}, {self.fps:g} fps{background}"


def background_of(root: Path, record: Record, preparation: Preparation) -> Path | str:
    """What a record's video is compared with: an empty scene's file, or a way to do without."""
    background = preparation.background
    if background == "auto":
        return root / record.background if record.background else ESTIMATE
    return background if background in BACKGROUNDS else Path(background)
