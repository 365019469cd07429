"""Decoding images, and reading a mask out of whatever form it was saved in."""

import io
import struct
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np
from kornia_rs.io import decode_image_png_u8
from numpy.typing import NDArray
from PIL import Image, ImageOps, UnidentifiedImageError

from gaittorch.data.readers.body_parts import MAX_LABELS, labelled_body
from gaittorch.data.readers.damage import report_damage
from gaittorch.data.readers.limits import check_pixels
from gaittorch.runtime.errors import DataError

_FORMATS = ("PNG", "JPEG", "BMP", "PPM", "TIFF", "WEBP", "GIF")
_PNG_START = b"\x89PNG\r\n\x1a\n\x00\x00\x00\rIHDR"
_GREY_8_BIT = b"\x08\x00"
# A soft edge is a few percent of a silhouette image; a photograph is mostly in between.
_MAX_MIDTONES = 0.3


def decode(data: bytes) -> NDArray[Any]:
    """An upright image of shape (H, W): its alpha if that varies, its parts, or its greys."""
    with report_damage("a damaged image"):
        if data.startswith(_PNG_START):
            width, height = struct.unpack_from(">II", data, 16)
            check_pixels(height, width)
            # kornia-rs is ten times faster than Pillow, but misreads every other kind of PNG.
            if data[24:26] == _GREY_8_BIT and b"eXIf" not in data:
                return decode_image_png_u8(data, (height, width), "mono")[:, :, 0]
        with _open_upright(data) as image:
            return _mask_channel(image)


def decode_photograph(data: bytes) -> NDArray[np.uint8]:
    """An upright image's brightness in eight bits, shape (H, W), whatever depth it was saved at."""
    with report_damage("a damaged image"), _open_upright(data) as image:
        if not image.mode.startswith(("I", "F")):
            return np.asarray(image.convert("L"))
        pixels = np.asarray(image)
    # Cameras keep 10 or 12 bits in 16, and floats may run to 1 or to 255.
    white = next((white for white in (1, 255, 1023, 4095) if pixels.max() <= white), 65535)
    return np.rint(np.nan_to_num(pixels / white).clip(0, 1) * 255).astype(np.uint8)


@contextmanager
def _open_upright(data: bytes) -> Iterator[Image.Image]:
    with warnings.catch_warnings(action="ignore"):
        try:
            image = Image.open(io.BytesIO(data), formats=_FORMATS)
        except UnidentifiedImageError as error:
            raise DataError("not an image" if data else "the file is empty") from error
        check_pixels(image.height, image.width)
        # A phone's JPEG may carry a second picture, such as a depth map.
        if image.format not in ("JPEG", "MPO") and getattr(image, "is_animated", False):
            raise DataError("holds several frames; save each as a file of its own")
        ImageOps.exif_transpose(image, in_place=True)
        yield image


def _mask_channel(image: Image.Image) -> NDArray[Any]:
    """The channel that tells the walker from the background."""
    if image.mode.startswith(("I", "F")):
        return np.asarray(image)
    if image.has_transparency_data:
        alpha = np.asarray(image.convert("RGBA").getchannel("A"))
        if alpha.min() < alpha.max() or not alpha.max():
            return alpha
    if image.mode in ("P", "RGB", "RGBA") and len(image.getcolors(MAX_LABELS) or ()) > 2:
        # As a grey, the colour of a part could be that of the background.
        colours = np.asarray(image.convert("RGBA"))
        is_grey = (colours[..., :2] == colours[..., 1:3]).all()
        if not is_grey and (body := labelled_body(colours.view(np.uint32)[..., 0])) is not None:
            return body.astype(np.uint8) * np.uint8(255)
    return np.asarray(image.convert("L"))


class Foreground(NamedTuple):
    """Bool masks; if asked for, uint8 with the walker at 255; and which frames are no masks."""

    masks: NDArray[np.bool]
    levels: NDArray[np.uint8] | None
    photographs: NDArray[np.bool]


def foreground(images: NDArray[Any], *, soft: bool = False, share: float = 1) -> Foreground:
    """The walker in images of shape (F, H, W), whatever their levels and whichever is brighter.

    Args:
        share: How much of their frames the images are, the rest being black.
    """
    pixels = images.reshape(len(images), -1)
    low = pixels.min(1, keepdims=True).astype(float)
    high = pixels.max(1, keepdims=True).astype(float)
    span = high - low
    if not np.isfinite(span).all():
        raise DataError("has pixels that are not numbers")
    edges = images[:, 0, ::4], images[:, -1, ::4], images[:, ::4, 0], images[:, ::4, -1]
    rim = np.concatenate(edges, 1)
    middle, is_flat = low + span / 2, span[:, 0] == 0
    bright_rim = np.count_nonzero(rim > middle)
    inverted = 2 * bright_rim > rim.shape[1] * np.count_nonzero(span)

    # A few small whole numbers label parts of the body, unless they are noise all over the frame.
    labels = (span < MAX_LABELS) & (images.dtype.kind != "f")
    threshold = np.where(labels, high - 1 if inverted else low, middle)
    threshold = np.maximum(threshold, low).astype(images.dtype)
    masks = (pixels <= threshold if inverted else pixels > threshold).reshape(images.shape)
    if labels.any():
        masks[labels[:, 0] & (((rim > threshold) != inverted).mean(1) > 0.4)] = False
    masks[is_flat] = False

    # About 128 pixels. An odd step keeps them from all falling in a few columns.
    sample = pixels[:, :: pixels.shape[1] // 128 | 1].astype(float)
    midtones = (abs(sample - middle) < 0.35 * span).sum(1) / sample.shape[1] * share
    levels = None
    if soft:
        shares = (high - pixels if inverted else pixels - low) / np.where(span, span, 1)
        levels = np.rint(255 * np.where(labels, masks.reshape(pixels.shape), shares))
        levels = levels.astype(np.uint8).reshape(images.shape)
    return Foreground(masks, levels, (midtones > _MAX_MIDTONES) & ~labels[:, 0])
