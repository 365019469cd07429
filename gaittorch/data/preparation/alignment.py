"""The steps that images and video share: aligning frames, and making a stored walk of them."""

import math
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from gaittorch.data.preparation.frame_arrays import Arrays
from gaittorch.data.preparation.settings import Preparation
from gaittorch.data.records import Record, Skip, Walk
from gaittorch.ops.alignment import body_table, sample_bodies
from gaittorch.runtime.devices import CPU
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


def load_kernels(*, smooth: bool) -> None:
    """Have the kernels of :func:`align_frames` ready, for masks and perhaps ``smooth`` images."""
    masks = torch.ones(1, 1, 1, dtype=torch.bool, device=CPU)
    align_frames(masks, body_table(masks), {"soft": masks} if smooth else {}, Preparation())


def align_frames(
    masks: Tensor, bodies: Tensor, smooth: dict[str, Tensor], preparation: Preparation
) -> Arrays:
    """``masks`` and ``smooth`` 8-bit images, aligned by a table of bodies, and their geometry."""
    # An odd width puts the centre in the middle, where mirroring leaves it.
    size = preparation.size[0], preparation.size[1] | 1
    geometry = np.empty((len(masks), 8), np.float32)
    geometry[:, :6], geometry[:, 6:] = bodies.numpy(force=True), masks.shape[1:]
    arrays = {
        "masks": sample_bodies(masks, bodies, size, 1).numpy(force=True),
        "geometry": geometry,
    }
    for name, images in smooth.items():
        arrays[name] = sample_bodies(images, bodies, size, _SAMPLES).round().byte().cpu().numpy()
    return arrays


def finish_walk(
    record: Record, arrays: Arrays, preparation: Preparation, part: int = 0
) -> PreparedWalk:
    """One walk's aligned arrays as they are stored: leftward, packed, and timed from 0."""
    mirrored = _walks_rightward(arrays["geometry"])
    start_s = float(arrays["times"][0]) if part else 0.0
    arrays = arrays | {"times": (arrays["times"] - arrays["times"][0]).astype(np.float32)}
    width = preparation.size[1]
    for name in arrays.keys() & {"soft", "grey"}:
        arrays[name] = (arrays[name][..., ::-1] if mirrored else arrays[name])[..., :width]
    masks = arrays["masks"] = _pack_bits(arrays["masks"], width, mirrored)
    found: dict[str, Any] = {"frames": len(masks), "digest": digest(masks.tobytes())}
    walk = Walk(**vars(record), **found, mirrored=mirrored, part=part, start_s=start_s)
    return PreparedWalk(walk, arrays, [])


def _pack_bits(masks: NDArray[np.bool], width: int, mirrored: bool) -> NDArray[np.uint8]:
    """``ops.pack_masks`` of the first ``width`` columns, after any mirroring."""
    padded = np.zeros((*masks.shape[:2], 8 * math.ceil(width / 8)), bool)
    shape = *masks.shape[:2], -1  # Packing all rows as one takes a third of the time.
    if mirrored:  # Reversing the bits and the bytes is far quicker than reversing the pixels.
        padded[..., -width:] = masks[..., -width:]
        return np.packbits(padded, bitorder="big").reshape(shape)[..., ::-1].copy()
    padded[..., :width] = masks[..., :width]
    return np.packbits(padded, bitorder="little").reshape(shape)


def _walks_rightward(geometry: NDArray[np.float32]) -> bool:
    """Whether the body crosses the image to the right, and does not just approach or recede."""
    ends = max(len(geometry) // 8, 1)
    first, last = np.sort([geometry[:ends], geometry[-ends:]], 1)[:, ends // 2].tolist()  # Medians.
    heights = first[1] - first[0], last[1] - last[0]
    # Perspective alone moves an approaching walker sideways, in step with their growth.
    return bool(last[4] - first[4] > max(heights) / 4 + abs(heights[1] - heights[0]))
