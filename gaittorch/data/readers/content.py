"""What a picture shows, where its name cannot tell: an energy image, or a whole scene."""

from enum import Enum, auto
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gaittorch.data.readers.images import foreground


class Look(Enum):
    """How much an image looks like the mean of many silhouettes."""

    OTHER = auto()  # A sharp silhouette, labelled parts or a photograph.
    DIM = auto()  # Hardly white: a walker cut out of a photograph, or the mean of poor masks.
    SOFT = auto()  # A blurred silhouette, or an energy image in which little swings.
    FRONTAL = auto()  # Only the feet are smeared, as in an energy image from the front.
    ENERGY = auto()


def look_of(image: NDArray[Any]) -> Look:
    """Blur widens every edge alike, but averaging a walk smears the legs and spares the trunk."""
    found = foreground(image[None], soft=True)
    assert found.levels is not None
    levels = found.levels[0]
    rows = np.flatnonzero(levels.max(1) > 25)
    if len(rows) < 16:
        return Look.OTHER
    body = np.pad(levels[rows[0] : rows[-1] + 1], ((0, 0), (1, 1))) / np.float32(255)
    height = len(body)
    shoulders, trunk = body[height // 16 : height // 3], body[height // 6 : height // 2]
    legs, feet = body[-height // 3 :], body[-height // 8 :]
    # Marked shadows and labelled parts are a few greys, and the sweep of a leg is all of them.
    greys, _ = np.histogram(legs, bins=24, range=(0.1, 0.9))
    if np.sort(greys)[-4:].sum() >= 0.8 * greys.sum():
        return Look.OTHER
    if (trunk > 0.9).sum() <= 0.15 * (trunk > 0.1).sum():
        return Look.OTHER if found.photographs[0] else Look.DIM
    # On CASIA-B, legs' edges are under 2% of the height in anti-aliased frames, and over 7% in
    # most energy images from 18 degrees on. Under any blur they stay below twice the shoulders'.
    leg_edge = _edge_width(legs)
    if leg_edge > 0.055 * height and leg_edge > 2.2 * _edge_width(shoulders):
        return Look.ENERGY
    if leg_edge <= 0.018 * height:
        return Look.OTHER
    feet_are_smeared = _edge_width(feet, (0, 1)) > 1.8 * _edge_width(shoulders, (0, 1))
    return Look.FRONTAL if feet_are_smeared else Look.SOFT


def are_energy_images(images: NDArray[Any]) -> bool:
    """Whether most of some images plainly are."""
    middle = images[len(images) // 2].astype(np.float32)
    levels = (middle - middle.min()) / (np.ptp(middle) or 1)
    black, white = np.count_nonzero(levels < 0.1), np.count_nonzero(levels > 0.9)
    # Most frames end here, at a fraction of the cost: only their outline is grey.
    if levels.size - black - white < 0.4 * min(black, white):
        return False
    return 2 * sum(look_of(image) == Look.ENERGY for image in images) > len(images)


def _edge_width(rows: NDArray[Any], axes: tuple[int, ...] = (1,)) -> float:
    """The grey pixels for each crossing between black and white, going along ``axes``."""
    greyness = 4 * rows * (1 - rows) * ((rows > 0.1) & (rows < 0.9))
    crossings = sum(abs(np.diff(rows, axis=axis)).sum() for axis in axes)
    return float(greyness.sum() / max(crossings, 1e-9))


def is_whole_scene(
    masks: NDArray[np.bool], geometry: NDArray[np.float32], clutter: NDArray[np.float32]
) -> bool:
    """Whether what was taken for the body is, in most frames, the surroundings.

    Args:
        masks: Aligned, shape (F, H, W), and none of them blank.
        geometry: Their rows of the store's ``geometry``.
        clutter: The share of each frame's foreground that lies away from the body.
    """
    top, bottom, left, right, _, area, _, image_width = geometry.T
    height, width = bottom - top, right - left

    lying = (width > 1.15 * height) & (width > image_width / 2)
    slab = (area > 0.85 * width * height) & (clutter > 0.1)
    scenes = lying | slab | (clutter > 0.6)
    broad, spans_image = width > 0.8 * height, width > 0.95 * image_width
    if 2 * np.count_nonzero(scenes | broad | spans_image) <= len(masks):
        return False

    # A long stride is broad too, and a frame that is cropped to the body is spanned by it. But a
    # body has a head, feet and few holes.
    band = masks.shape[1] // 8
    end_widths = np.stack([masks[:, :band].sum(2).mean(1), masks[:, -band:].sum(2).mean(1)])
    blunt_ends = end_widths > 0.8 * masks.any(1).sum(1)
    speckled = (masks[:, :, 1:] != masks[:, :, :-1]).sum(2).mean(1) > 3.9
    scenes |= (broad & blunt_ends.all(0)) | (spans_image & (speckled | blunt_ends.any(0)))
    return bool(scenes.mean() > 0.5)
