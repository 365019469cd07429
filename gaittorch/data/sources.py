"""The frames of one record, in order, whether they are image files or a pickle."""

import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gaittorch.data.images import IMAGE_SUFFIXES, decode, suffix
from gaittorch.data.pickles import load_frames
from gaittorch.data.records import UNREADABLE, Skip
from gaittorch.data.video import VIDEO_SUFFIXES
from gaittorch.runtime.errors import DataError

PICKLE_SUFFIXES = (".pkl", ".pickle")

_CLUTTER = frozenset(("__MACOSX", "@eaDir", "$RECYCLE.BIN"))
_CHUNK_BYTES = 8 << 20
_READ_FLAGS = os.O_RDONLY | getattr(os, "O_BINARY", 0)
_ENERGY_IMAGE = re.compile(r"\d{3}-(nm|bg|cl)-\d\d-\d{3}\.png")
_DIGITS = re.compile(r"[0-9]{1,18}")

Chunk = tuple[list[int], NDArray[Any]]
"""Frame numbers, and the images of one size and type that they belong to."""


def is_video(path: str) -> bool:
    return suffix(path) in VIDEO_SUFFIXES


def is_clutter(name: str) -> bool:
    """Hidden files, and what operating systems and file servers leave in folders."""
    return name[0] == "." or name in _CLUTTER


class Source:
    """A record's files.

    Attributes:
        stamp: Changes whenever a file is added, removed, renamed or written to.
        skips: The files that ``chunks`` could not use.
    """

    def __init__(self, root: Path, path: str) -> None:
        self._location, self._path = root / path, path
        self._is_pickle = suffix(path) in PICKLE_SUFFIXES
        whole = self._is_pickle or is_video(path)
        self._problem = ""
        self._names: list[str] = []
        self.skips: list[Skip] = []
        try:
            if not whole:
                self._names = sorted(
                    name
                    for name in os.listdir(self._location)
                    if suffix(name) in IMAGE_SUFFIXES and not is_clutter(name)
                )
        except OSError as error:
            self._problem = error.strerror or str(error)
        folder = str(self._location)
        files = [folder] if whole else [f"{folder}/{name}" for name in self._names]
        self.stamp = self._names, [stamp(file) for file in files]

    def chunks(self) -> Iterator[Chunk]:
        """The frames, a few megabytes at a time. Raises ``DataError`` if there are none."""
        if self._problem:
            raise DataError(self._problem)
        return self._pickled() if self._is_pickle else self._decoded()

    def _pickled(self) -> Iterator[Chunk]:
        frames = load_frames(_read(str(self._location)))
        step = max(1, _CHUNK_BYTES // (frames[:1].nbytes or 1))
        for start in range(0, len(frames), step):
            part = frames[start : start + step]
            yield list(range(start + 1, start + 1 + len(part))), part

    def _decoded(self) -> Iterator[Chunk]:
        numbers: list[int] = []
        images: NDArray[Any] = np.empty(0)
        folder, files = str(self._location), self._numbered()
        for number, name in files:
            try:
                image = decode(_read(f"{folder}/{name}"))
            except DataError as error:
                self.skips.append(Skip(UNREADABLE, f"{self._path}/{name}", str(error)))
                continue
            fits = image.shape == images.shape[1:] and image.dtype == images.dtype
            if not fits or len(numbers) == len(images):
                if numbers:
                    yield numbers, images[: len(numbers)]
                room = min(len(files), _CHUNK_BYTES // image.nbytes + 1)
                numbers, images = [], np.empty((room, *image.shape), image.dtype)
            images[len(numbers)] = image
            numbers.append(number)
        if numbers:
            yield numbers, images[: len(numbers)]

    def _numbered(self) -> list[tuple[int, str]]:
        """Each file with its frame number: the last number in the names that tells them apart."""
        fields = {name: _DIGITS.findall(name) for name in self._names}
        for name in [name for name, found in fields.items() if not found]:
            self.skips.append(Skip("stray path", f"{self._path}/{name}", "has no frame number"))
            del fields[name]
        if not fields:
            raise DataError("holds no numbered images")
        if _ENERGY_IMAGE.fullmatch(self._names[0]):
            raise DataError("holds an energy image for each view, and not the frames of a walk")
        names = sorted(fields, key=len)  # Of "7.png" and "7 - Copy.png", the first is the frame.
        numbered: dict[int, str] = {}
        for place in range(1, 1 + min(map(len, fields.values()))):
            choice = {int(fields[name][-place]): name for name in reversed(names)}
            numbered = max(numbered, choice, key=len)
            if len(numbered) == len(names):
                break
        for name in sorted(fields.keys() - numbered.values()):
            twin = numbered.get(int(fields[name][-1])) or numbered.get(int(fields[name][0]))
            reason = f"{name} and {twin} have the same frame number"
            if 4 * len(numbered) < 3 * len(names):
                raise DataError(reason)
            self.skips.append(Skip("stray path", f"{self._path}/{name}", reason))
        return sorted(numbered.items())


def stamp(file: str) -> tuple[int, int, int] | None:
    try:
        status = os.stat(file)
    except OSError:
        return None
    # Copying tools restore the time of modification, but cannot set the time of change.
    return status.st_size, status.st_mtime_ns, status.st_ctime_ns


def _read(file: str) -> bytes:
    # Three system calls and a fourth to see the end; open() makes seven, which shows in `pack`.
    try:
        handle = os.open(file, _READ_FLAGS)
        try:
            parts = [os.read(handle, 1 << 16)]
            while parts[-1]:
                parts.append(os.read(handle, 1 << 16 if len(parts) == 1 else 1 << 22))
            return b"".join(parts)
        finally:
            os.close(handle)
    except OSError as error:
        raise DataError(error.strerror or str(error)) from error
