"""What a picture shows, where its name cannot tell: an energy image, or a whole scene."""

from enum import IntEnum
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gaittorch.data.images import foreground


class Look(IntEnum):
    """How much an image looks like the mean of many silhouettes.

    From the front the legs hardly swing across the picture, so that such an energy image and a
    blurred silhouette are both merely ``SOFT``.
    """

    OTHER = 0
    SOFT = 1
    ENERGY = 2


def look_of(image: NDArray[Any]) -> Look:
    """Blur widens every edge alike, but averaging a walk smears the legs and spares the trunk."""
    levels = foreground(image[None], soft=True).levels
    assert levels is not None
    rows = np.flatnonzero(levels[0].max(1) > 25)
    if len(rows) < 16:
        return Look.OTHER
    body = np.pad(levels[0, rows[0] : rows[-1] + 1], ((0, 0), (1, 1))) / np.float32(255)
    height = len(body)
    trunk = body[height // 6 : height // 2]
    # In a photograph, or a walker cut out of one, hardly anything is fully white.
    if (trunk > 0.9).sum() <= 0.15 * (trunk > 0.1).sum():
        return Look.OTHER
    legs = body[-height // 3 :]
    # Marked shadows and labelled parts are a few greys, and the sweep of a leg is all of them.
    greys, _ = np.histogram(legs, bins=24, range=(0.1, 0.9))
    if np.sort(greys)[-4:].sum() >= 0.8 * greys.sum():
        return Look.OTHER
    upper_edge = _edge_width(body[height // 16 : height // 3])
    leg_edge = _edge_width(legs)
    # On CASIA's sets, legs' edges are under 2% of the height in anti-aliased frames, and over 7%
    # in energy images from 18 degrees on. Under any blur they stay below twice the trunk's.
    if leg_edge > 0.055 * height and leg_edge > 2.2 * upper_edge:
        return Look.ENERGY
    return Look.SOFT if leg_edge > 0.018 * height else Look.OTHER


def are_energy_images(images: NDArray[Any]) -> bool:
    """Whether the middle one of some images, and most of the rest, plainly are."""
    if look_of(images[len(images) // 2]) != Look.ENERGY:
        return False
    return 2 * sum(look_of(image) == Look.ENERGY for image in images) > len(images)


def _edge_width(rows: NDArray[Any]) -> float:
    """The grey pixels for each crossing between black and white."""
    greyness = 4 * rows * (1 - rows) * ((rows > 0.1) & (rows < 0.9))
    return float(greyness.sum() / max(abs(np.diff(rows)).sum(), 1e-9))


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

    band = masks.shape[1] // 8
    end_widths = np.stack([masks[:, :band].sum(2).mean(1), masks[:, -band:].sum(2).mean(1)])
    blunt_ends = end_widths > 0.8 * masks.any(1).sum(1)

    lying = (width > 1.15 * height) & (width > image_width / 2)
    slab = (area > 0.85 * width * height) & (clutter > 0.1)
    wall = (width > 0.8 * height) & blunt_ends.all(0)
    # A frame that is cropped to the body spans its image too, but has a head, feet and few holes.
    speckled = (masks[:, :, 1:] != masks[:, :, :-1]).sum(2).mean(1) > 3.9
    landscape = (width > 0.95 * image_width) & (speckled | blunt_ends.any(0))
    return bool((lying | slab | wall | landscape | (clutter > 0.6)).mean() > 0.5)
