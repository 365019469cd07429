"""Stacking decoded frames a few megabytes at a time, without the black around the walker.

A walk's trimmed frames stay in the processor's cache. Whole ones do not, which doubles the time.
"""

import math
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

_MIN_PIXELS_TO_TRIM = 1 << 16  # Pixels. In smaller images the search costs more than it saves.


class Chunk(NamedTuple):
    """Frames of one size and type.

    Attributes:
        images: The frames or, with ``corners``, windows that hold all that is not black in them.
        size: The height and width of the whole frames.
        corners: Where each window lies in its frame: top and left, shape (F, 2).
    """

    numbers: list[int]
    images: NDArray[Any]
    size: tuple[int, ...]
    corners: NDArray[np.int64] | None = None


class _TrimmedImage(NamedTuple):
    number: int
    pixels: NDArray[Any]
    size: tuple[int, ...]
    corner: tuple[int, int] | None


def stack_in_chunks(images: Iterable[tuple[int, NDArray[Any]]], max_bytes: int) -> Iterator[Chunk]:
    """Each image is trimmed as it comes, while it is still in the processor's cache."""
    frames: list[_TrimmedImage] = []
    last_kind, height, width = None, 0, 0
    for number, image in images:
        frame = _trim(number, image)
        kind = frame.size, image.dtype, frame.corner is None
        height, width = max(height, frame.pixels.shape[0]), max(width, frame.pixels.shape[1])
        chunk_bytes = (len(frames) + 1) * height * width * image.itemsize
        if frames and (kind != last_kind or chunk_bytes > max_bytes):
            yield _stack(frames)
            frames, (height, width) = [], frame.pixels.shape
        last_kind = kind
        frames.append(frame)
    if frames:
        yield _stack(frames)


def _trim(number: int, image: NDArray[Any]) -> _TrimmedImage:
    """Cut a large image down to what is not black in it, if that is under half its width."""
    if image.dtype == np.uint8 and image.size >= _MIN_PIXELS_TO_TRIM:
        width = image.shape[1]
        word = math.gcd(width, 8)  # So many pixels are looked at as one number.
        is_lit = np.ascontiguousarray(image).view(f"u{word}").astype(bool)
        top, bottom = _extent(is_lit)
        left, right = (word * place for place in _extent(is_lit[top:bottom].T))
        # Beyond half, the black might be the walker and the rest the background.
        if 2 * (right - left) < width:
            pixels = image[top:bottom, left:right].copy()
            return _TrimmedImage(number, pixels, image.shape, (top - 1, left - 1))
    return _TrimmedImage(number, image, image.shape, None)


def _extent(flags: NDArray[np.bool]) -> tuple[int, int]:
    """From the first row with a flag set to after the last. Bytes are quicker to search."""
    text, size = flags.tobytes(), max(flags.shape[1], 1)
    return max(text.find(1), 0) // size, text.rfind(1) // size + 1


def _stack(frames: list[_TrimmedImage]) -> Chunk:
    numbers, images, sizes, corners = zip(*frames, strict=True)
    if corners[0] is None:
        return Chunk(list(numbers), np.stack(images), sizes[0])
    height = max(image.shape[0] for image in images) + 2
    width = 8 * math.ceil((max(image.shape[1] for image in images) + 2) / 8)
    windows = np.zeros((len(images), height, width), np.uint8)
    for window, image in zip(windows, images, strict=True):
        window[1 : 1 + image.shape[0], 1 : 1 + image.shape[1]] = image  # Inside a black rim.
    return Chunk(list(numbers), windows, sizes[0], np.array(corners))
