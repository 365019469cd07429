"""How raw frames become stored ones: the settings, and the steps that images and video share."""

import math
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from gaittorch.data.records import Record, Skip, Walk
from gaittorch.data.segmentation import ESTIMATE, NEIGHBOURS
from gaittorch.ops import Geometry, align
from gaittorch.runtime.errors import InputError
from gaittorch.runtime.files import digest

BACKGROUNDS = ("auto", ESTIMATE, NEIGHBOURS)
_SIDES = range(8, 2049)
_SAMPLES = 4

Planes = dict[str, NDArray[Any]]
"""Arrays with a row for each frame. docs/formats.md lists them."""


@dataclass(frozen=True)
class Preparation:
    """How raw frames become stored ones.

    Attributes:
        size: Height and width of the aligned frames.
        soft: Also keep an 8-bit plane with soft edges, at eight times the space.
        fps: Frames a second of images, which do not record it. Video has its own times.
        background: What video is compared with. ``auto`` is the empty scene if the data has one,
            or else ``estimate``: the median of nearby frames. ``neighbours`` is the frames just
            before and after. Anything else is the path of a picture or clip of the empty scene.
        energy: The source has only an energy image of each walk, which is stored as one soft
            frame. The layout decides this.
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
        if self.energy:
            return f"{self.size[0]}x{self.size[1]}, energy images"
        return f"{self.size[0]}x{self.size[1]}{', soft edges' * self.soft}, {self.fps:g} fps" + (
            f", background {self.background}" * (self.background != "auto")
        )

    def background_of(self, root: Path, record: Record) -> Path | str:
        if self.background == "auto":
            return root / record.background if record.background else ESTIMATE
        return self.background if self.background in BACKGROUNDS else Path(self.background)

    def blank(self, *, grey: bool = False) -> Planes:
        """The planes of a walk with no frames."""
        height, width = self.size
        planes: Planes = {
            "masks": np.empty((0, height, -(-width // 8)), np.uint8),
            "numbers": np.empty(0, np.int64),
            "times": np.empty(0, np.float32),
            "geometry": np.empty((0, 8), np.float32),
        }
        names = ["soft"] * self.soft + ["grey"] * grey
        return planes | {name: np.empty((0, height, width), np.uint8) for name in names}


class Prepared(NamedTuple):
    """A walk with its frames, and what was skipped on the way. It may be only the skips."""

    walk: Walk | None
    planes: Planes
    skips: list[Skip]


def joined(parts: list[Planes]) -> Planes:
    return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}


def rows_of(planes: Planes, rows: Any) -> Planes:
    return {name: plane[rows] for name, plane in planes.items()}


def aligned(masks: Tensor, body: Geometry, smooth: dict[str, Tensor], how: Preparation) -> Planes:
    """The aligned ``masks`` and ``smooth`` 8-bit planes, and their geometry."""
    # An odd width puts the centre in the middle, where mirroring leaves it.
    size = how.size[0], how.size[1] | 1
    frame_size = np.full((len(masks), 2), masks.shape[1:], np.float32)
    planes = {
        "masks": align(masks, body, size=size).cpu().numpy(),
        "geometry": np.hstack([body.table().cpu().numpy(), frame_size]),
    }
    for name, images in smooth.items():
        planes[name] = align(images, body, size=size, samples=_SAMPLES).round().byte().cpu().numpy()
    return planes


def finished(record: Record, planes: Planes, how: Preparation, part: int = 0) -> Prepared:
    """One walk's aligned planes as they are stored: leftward, packed, and timed from 0."""
    mirrored = _walks_rightward(planes["geometry"])
    start_s = float(planes["times"][0]) if part else 0.0
    planes = planes | {"times": (planes["times"] - planes["times"][0]).astype(np.float32)}
    for name in planes.keys() & {"masks", "soft", "grey"}:
        plane = torch.from_numpy(planes[name])
        planes[name] = (plane.flip(2) if mirrored else plane)[..., : how.size[1]].numpy()
    masks = planes["masks"] = _packed(planes["masks"])
    facts = {"frames": len(masks), "mirrored": mirrored, "digest": digest(masks.tobytes())}
    return Prepared(Walk(**vars(record), **facts, part=part, start_s=start_s), planes, [])  # type: ignore[arg-type]


def _packed(masks: NDArray[np.bool]) -> NDArray[np.uint8]:
    """The bits of ``ops.pack_masks``. Packing all rows as one takes a third of the time."""
    count, height, width = masks.shape
    padded = np.zeros((count, height, width + -width % 8), bool)
    padded[..., :width] = masks
    return np.packbits(padded, bitorder="little").reshape(count, height, -1)


def _walks_rightward(geometry: NDArray[np.float32]) -> bool:
    """Whether the body crosses the image to the right, and does not just approach or recede."""
    ends = max(len(geometry) // 8, 1)
    first, last = (np.sort(end, 0)[ends // 2] for end in (geometry[:ends], geometry[-ends:]))
    heights = first[1] - first[0], last[1] - last[0]
    # Perspective alone moves an approaching walker sideways, in step with their growth.
    return bool(last[4] - first[4] > max(heights) / 4 + abs(heights[1] - heights[0]))
