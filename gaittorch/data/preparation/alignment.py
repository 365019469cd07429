"""The steps that images and video share: aligning frames, and making a stored walk of them."""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from gaittorch.data.preparation.frame_arrays import Arrays
from gaittorch.data.preparation.settings import Preparation
from gaittorch.data.records import Record, Skip, Walk
from gaittorch.ops import Geometry, align
from gaittorch.runtime.files import digest

_SAMPLES = 4


class PreparedWalk(NamedTuple):
    """A walk with its frames, and what was skipped on the way. It may be only the skips."""

    walk: Walk | None
    arrays: Arrays
    skips: list[Skip]


def empty_walk(record: Record, preparation: Preparation, skips: list[Skip]) -> PreparedWalk:
    """A walk of which nothing is usable, with the ``skips`` that say why."""
    height, width = preparation.size
    arrays: Arrays = {
        "masks": np.empty((0, height, math.ceil(width / 8)), np.uint8),
        "numbers": np.empty(0, np.int64),
        "times": np.empty(0, np.float32),
        "geometry": np.empty((0, 8), np.float32),
    }
    if preparation.soft:
        arrays["soft"] = np.empty((0, height, width), np.uint8)
    return PreparedWalk(Walk(**vars(record)), arrays, skips)


def align_frames(
    masks: Tensor, body: Geometry, smooth: dict[str, Tensor], preparation: Preparation
) -> Arrays:
    """The aligned ``masks`` and ``smooth`` 8-bit images, and their geometry."""
    # An odd width puts the centre in the middle, where mirroring leaves it.
    size = preparation.size[0], preparation.size[1] | 1
    frame_size = np.full((len(masks), 2), masks.shape[1:], np.float32)
    arrays = {
        "masks": align(masks, body, size=size).cpu().numpy(),
        "geometry": np.hstack([body.table().cpu().numpy(), frame_size]),
    }
    for name, images in smooth.items():
        arrays[name] = align(images, body, size=size, samples=_SAMPLES).round().byte().cpu().numpy()
    return arrays


def finish_walk(
    record: Record, arrays: Arrays, preparation: Preparation, part: int = 0
) -> PreparedWalk:
    """One walk's aligned arrays as they are stored: leftward, packed, and timed from 0."""
    mirrored = _walks_rightward(arrays["geometry"])
    start_s = float(arrays["times"][0]) if part else 0.0
    arrays = arrays | {"times": (arrays["times"] - arrays["times"][0]).astype(np.float32)}
    for name in arrays.keys() & {"masks", "soft", "grey"}:
        images = torch.from_numpy(arrays[name])
        arrays[name] = (images.flip(2) if mirrored else images)[..., : preparation.size[1]].numpy()
    masks = arrays["masks"] = _pack_bits(arrays["masks"])
    walk = Walk(**vars(record), frames=len(masks), digest=digest(masks.tobytes()), part=part)
    return PreparedWalk(replace(walk, mirrored=mirrored, start_s=start_s), arrays, [])


def _pack_bits(masks: NDArray[np.bool]) -> NDArray[np.uint8]:
    """The bits of ``ops.pack_masks``. Packing all rows as one takes a third of the time."""
    count, height, width = masks.shape
    padded = np.zeros((count, height, 8 * math.ceil(width / 8)), bool)
    padded[..., :width] = masks
    return np.packbits(padded, bitorder="little").reshape(count, height, -1)


def _walks_rightward(geometry: NDArray[np.float32]) -> bool:
    """Whether the body crosses the image to the right, and does not just approach or recede."""
    ends = max(len(geometry) // 8, 1)
    top, bottom, _, _, centre, *_ = np.sort([geometry[:ends], geometry[-ends:]], 1)[:, ends // 2].T
    heights = bottom - top  # The median at the start of the walk, and that at its end.
    # Perspective alone moves an approaching walker sideways, in step with their growth.
    return bool(centre[1] - centre[0] > max(heights) / 4 + abs(heights[1] - heights[0]))
