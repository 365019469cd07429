"""From one record's images to its aligned frames."""

import math
import re
from dataclasses import dataclass
from statistics import median
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from gaittorch.data.images import foreground
from gaittorch.data.records import Record, Skip, Walk, counted
from gaittorch.data.sources import UNREADABLE, Chunk, Source
from gaittorch.ops import align, locate_body, pack_masks
from gaittorch.runtime.errors import DataError, InputError
from gaittorch.runtime.files import digest

LEAST_FRAMES = 5
_LEAST_BODY_HEIGHT = 8
_SIDES = range(8, 1025)
_SOFT_SAMPLES = 4
_LONGEST_FRAME_STEP = 10

Planes = dict[str, NDArray[Any]]
"""Arrays with a row for each frame: ``masks``, ``numbers``, ``times``, ``geometry``, ``soft``."""


@dataclass(frozen=True)
class Preparation:
    """How raw frames become stored ones.

    Attributes:
        size: Height and width of the aligned frames.
        soft: Also keep an 8-bit plane with soft edges, at eight times the space.
        fps: Frames a second of the source, which images do not record.
    """

    size: tuple[int, int] = (64, 44)
    soft: bool = False
    fps: float = 25.0

    def __post_init__(self) -> None:
        size: Any = self.size
        if isinstance(size, str) and (match := re.fullmatch(r"(\d{1,9})x(\d{1,9})", size.lower())):
            size = int(match[1]), int(match[2])
        if len(size) != 2 or not all(isinstance(side, int) and side in _SIDES for side in size):
            raise InputError(
                f"size must be height x width, each from 8 to 1024, such as 64x44, not {size!r}."
            )
        if not 0 < self.fps < math.inf:
            raise InputError(f"fps must be above 0, not {self.fps}.")
        object.__setattr__(self, "size", tuple(size))
        object.__setattr__(self, "fps", float(self.fps))

    def __str__(self) -> str:
        return f"{self.size[0]}x{self.size[1]}{', soft edges' * self.soft}, {self.fps:g} fps"

    def blank(self) -> Planes:
        """The planes of a walk with no frames."""
        height, width = self.size
        planes: Planes = {
            "masks": np.empty((0, height, -(-width // 8)), np.uint8),
            "numbers": np.empty(0, np.int64),
            "times": np.empty(0, np.float32),
            "geometry": np.empty((0, 8), np.float32),
        }
        return planes | ({"soft": np.empty((0, height, width), np.uint8)} if self.soft else {})


def prepare(record: Record, source: Source, how: Preparation) -> tuple[Walk, Planes, list[Skip]]:
    """Align a record's frames. Whatever is wrong with them comes back as skips, never an error."""
    failed = Walk(**vars(record)), how.blank()
    try:
        parts = [_align_chunk(chunk, how) for chunk in source.chunks()]
    except DataError as error:
        return *failed, [*source.skips, Skip(UNREADABLE, record.path, str(error))]
    skips, kept = list(source.skips), 0
    if parts:
        planes = {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
        blank, cut_off = _flaws(planes["geometry"])
        for kind, flawed in ("blank frame", blank), ("cut-off frame", cut_off):
            if flawed.any():
                skips.append(Skip(kind, record.path, count=int(flawed.sum())))
        usable = ~(blank | cut_off)
        kept = int(usable.sum())
    if kept < LEAST_FRAMES:
        reason = f"{counted(kept, 'usable frame')}, and {LEAST_FRAMES} are needed"
        return *failed, [*skips, Skip("short sequence", record.path, reason)]

    planes["times"] = _times(planes["numbers"], how.fps)
    planes = {name: plane[usable] for name, plane in planes.items()}
    mirrored = _walks_rightward(planes["geometry"])
    for name in planes.keys() & {"masks", "soft"}:
        plane = torch.from_numpy(planes[name])
        planes[name] = (plane.flip(2) if mirrored else plane)[..., : how.size[1]].numpy()
    planes["masks"] = pack_masks(torch.from_numpy(planes["masks"])).bits.numpy()
    identity = digest(planes["masks"].tobytes())
    return Walk(**vars(record), frames=kept, mirrored=mirrored, digest=identity), planes, skips


def _align_chunk(chunk: Chunk, how: Preparation) -> Planes:
    numbers, images = chunk
    masks = torch.from_numpy(foreground(images))
    body = locate_body(masks)
    # An odd width puts the centre in the middle, where mirroring leaves it.
    size = how.size[0], how.size[1] | 1
    frame_size = np.full((len(images), 2), images.shape[1:], np.float32)
    planes = {
        "numbers": np.array(numbers, np.int64),
        "masks": align(masks, body, size=size).numpy(),
        "geometry": np.hstack([body.table().numpy(), frame_size]),
    }
    if how.soft:
        levels = torch.from_numpy(foreground(images, soft=True))
        planes["soft"] = (
            align(levels, body, size=size, samples=_SOFT_SAMPLES).round().byte().numpy()
        )
    return planes


def _flaws(geometry: NDArray[np.float32]) -> tuple[NDArray[np.bool], NDArray[np.bool]]:
    """Which frames are blank, and in which the image's edge cuts the body."""
    top, bottom, left, right, _, _, height, width = geometry.T
    blank = bottom - top < _LEAST_BODY_HEIGHT
    cut_off = np.zeros_like(blank)
    # Frames that someone has already cropped to the body touch the edges by design.
    if not blank.all() and median(((bottom - top) / height)[~blank].tolist()) < 0.9:
        cut_off = (left == 0) | (right == width)
        for touches in top == 0, bottom == height:
            # A camera that never shows the feet or the crown is still better than no frames.
            cut_off |= touches & (touches[~blank].mean() <= 0.5)
    return blank, cut_off & ~blank


def _times(numbers: NDArray[np.int64], fps: float) -> NDArray[np.float32]:
    """Seconds since the first frame. Numbers that leap at every frame are clock readings."""
    step = median(np.diff(numbers).tolist())
    frames = (numbers - numbers[0]) / (step if step > _LONGEST_FRAME_STEP else 1)
    return (frames / fps).astype(np.float32)


def _walks_rightward(geometry: NDArray[np.float32]) -> bool:
    """Whether the body crosses the image to the right, and does not just approach or recede."""
    ends = max(len(geometry) // 8, 1)
    first, last = (np.sort(end, 0)[ends // 2] for end in (geometry[:ends], geometry[-ends:]))
    heights = first[1] - first[0], last[1] - last[0]
    # Perspective alone moves an approaching walker sideways, in step with their growth.
    return bool(last[4] - first[4] > max(heights) / 4 + abs(heights[1] - heights[0]))
