"""Stacking decoded frames a few megabytes at a time, without the black around the walker."""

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
    height, width = image.shape
    if image.dtype == np.uint8 and image.size >= _MIN_PIXELS_TO_TRIM:
        step = math.gcd(height, 16)
        # Folding rows onto each other keeps the loops long, which is what makes them quick.
        folded = np.maximum.reduce(image.reshape(-1, step * width)).reshape(step, width)
        columns = np.maximum.reduce(folded).nonzero()[0]
        left, right = (int(columns[0]), int(columns[-1]) + 1) if len(columns) else (0, 0)
        # Beyond half, the black might be the walker and the rest the background.
        if 2 * (right - left) < width:
            strip = image[:, left:right].copy()
            rows = strip.reshape(height // step, -1).max(1, initial=0).nonzero()[0]
            top, bottom = (step * int(rows[0]), step * int(rows[-1] + 1)) if len(rows) else (0, 0)
            return _TrimmedImage(number, strip[top:bottom], image.shape, (top - 1, left - 1))
    return _TrimmedImage(number, image, image.shape, None)


def _stack(frames: list[_TrimmedImage]) -> Chunk:
    numbers, images, sizes, corners = zip(*frames, strict=True)
    if corners[0] is None:
        return Chunk(list(numbers), np.stack(images), sizes[0])
    height = 16 * math.ceil((max(image.shape[0] for image in images) + 2) / 16)
    width = 8 * math.ceil((max(image.shape[1] for image in images) + 2) / 8)
    windows = np.zeros((len(images), height, width), np.uint8)
    for window, image in zip(windows, images, strict=True):
        window[1 : 1 + image.shape[0], 1 : 1 + image.shape[1]] = image  # Inside a black rim.
    return Chunk(list(numbers), windows, sizes[0], np.array(corners))
