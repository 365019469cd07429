"""Decoding images, and reading a mask out of whatever form it was saved in."""

import io
import struct
import warnings
from typing import Any

import numpy as np
from kornia_rs.io import decode_image_png_u8
from numpy.typing import NDArray
from PIL import Image, UnidentifiedImageError

from gaittorch.runtime.errors import DataError

IMAGE_SUFFIXES = frozenset(
    (".png", ".jpg", ".jpeg", ".bmp", ".pbm", ".pgm", ".ppm", ".tif", ".tiff", ".webp", ".gif")
)
MOST_PIXELS = 40_000_000  # An 8K frame has 33 million.

_FORMATS = ("PNG", "JPEG", "BMP", "PPM", "TIFF", "WEBP", "GIF")
_PNG_START = b"\x89PNG\r\n\x1a\n\x00\x00\x00\rIHDR"
_GREY_8_BIT = b"\x08\x00"
# A soft edge is a few percent of a silhouette image; a photograph is mostly in between.
_MOST_MIDTONES = 0.2


def decode(data: bytes) -> NDArray[Any]:
    """One plane of an image file, shape (H, W): its alpha if that varies, or its brightness."""
    try:
        if data.startswith(_PNG_START):
            width, height = struct.unpack_from(">II", data, 16)
            _check_size(height, width)
            # kornia-rs is ten times faster than Pillow, but misreads every other kind of PNG.
            if data[24:26] == _GREY_8_BIT:
                return decode_image_png_u8(data, (height, width), "mono")[:, :, 0]
        return _decode_any(data)
    except DataError:
        raise
    except UnidentifiedImageError as error:
        raise DataError("not an image" if data else "the file is empty") from error
    except Exception as error:  # Decoders raise all kinds of error on damaged files.
        raise DataError(f"a damaged image ({error})") from error


def _decode_any(data: bytes) -> NDArray[Any]:
    with (
        warnings.catch_warnings(action="ignore"),
        Image.open(io.BytesIO(data), formats=_FORMATS) as image,
    ):
        _check_size(image.height, image.width)
        if image.format != "JPEG" and getattr(image, "is_animated", False):
            raise DataError("holds several frames; save each as a file of its own")
        if image.mode.startswith(("I", "F")):
            return np.asarray(image)
        if image.has_transparency_data:
            alpha = np.asarray(image.convert("RGBA").getchannel("A"))
            if alpha.min() < alpha.max():
                return alpha
        return np.asarray(image.convert("L"))


def _check_size(height: int, width: int) -> None:
    if height * width > MOST_PIXELS:
        raise DataError(f"{width}x{height} pixels is over the limit of {MOST_PIXELS:,}")


def foreground(images: NDArray[Any], *, soft: bool = False) -> NDArray[Any]:
    """The walker in images of shape (F, H, W), whatever their two levels and whichever is brighter.

    Returns:
        Bool masks or, if ``soft``, uint8 with the background at 0 and the walker at 255.
    """
    low, high = images.min().item(), images.max().item()
    if not np.isfinite(high - low):
        raise DataError("has pixels that are not numbers")
    if low == high:
        return np.zeros(images.shape, np.uint8 if soft else bool)
    sample = images.reshape(-1)[:: images.size // 4096 | 1]
    if _share(abs(sample - (low + high) / 2) < 0.35 * (high - low)) > _MOST_MIDTONES:
        raise DataError("has many grey levels, so it is a photograph and not a silhouette")
    middle = (low + high) / 2 if images.dtype.kind == "f" else (low + high) // 2
    rim = images[:, 0, ::4], images[:, -1, ::4], images[:, ::4, 0], images[:, ::4, -1]
    inverted = _share(np.concatenate(rim, 1) > middle) > 0.5
    if not soft:
        return images <= middle if inverted else images > middle
    level = (images.astype(np.float32) - low) * (255 / (high - low))
    return np.rint(255 - level if inverted else level).astype(np.uint8)


def _share(flags: NDArray[np.bool]) -> float:
    return np.count_nonzero(flags) / flags.size
