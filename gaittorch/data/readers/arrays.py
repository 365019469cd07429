"""Reading a walk that is one array, from a ``.npy``, a ``.npz`` or a pickle. No code is run."""

import io
import math
import re
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.lib import format as npy
from numpy.typing import NDArray

from gaittorch.data.readers.damage import report_damage
from gaittorch.data.readers.filenames import is_pickle
from gaittorch.data.readers.limits import check_file, check_frames_shape, has_frames_shape
from gaittorch.data.readers.pickles import load_frames
from gaittorch.runtime.errors import DataError

_SILHOUETTES = re.compile(r"sil|mask", re.IGNORECASE)
_MAX_HEADER_BYTES = 1 << 14  # NumPy refuses a header of over 10,000 bytes, but reads it first.


class _NoFrames(DataError):
    """A sound file that holds something else."""


_Header = tuple[tuple[int, ...], np.dtype[Any]]
"""The shape and the type of an array."""


def load_array(name: str, data: bytes) -> NDArray[Any]:
    """The frames, of shape (T, H, W), in the file called ``name``."""
    if is_pickle(name):
        return load_frames(data)
    with _frames_in(io.BytesIO(data)) as ((shape, dtype), stream):
        check_frames_shape(shape)
        check_file(math.prod(shape) * dtype.itemsize)
        stream.seek(0)
        return npy.read_array(stream, allow_pickle=False).reshape(shape)


def why_not_frames(file: Path) -> str:
    """What a ``.npy`` or ``.npz`` holds in place of frames, going by its headers alone."""
    try:
        if file.is_file():
            with file.open("rb") as stream, _frames_in(stream):
                pass
    except _NoFrames as error:
        return str(error)
    except (DataError, OSError):
        pass  # It may be a damaged walk, which packing will count as such.
    return ""


@contextmanager
def _frames_in(file: IO[bytes]) -> Iterator[tuple[_Header, IO[bytes]]]:
    """The header of the array that holds the frames, and its bytes in ``.npy`` form."""
    with report_damage("a damaged NumPy file"):
        is_zip = file.read(2) == b"PK"
        file.seek(0)
        if not is_zip:
            header = _header(file)
            _choose({"an array": header})
            yield header, file
            return
        with zipfile.ZipFile(file) as archive:
            headers = {}
            for info in archive.infolist():
                # zipfile puts no bound on what the other methods expand to.
                if info.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
                    raise ValueError("it is not compressed as NumPy does it")
                if info.filename.endswith(".npy"):
                    with archive.open(info) as stream:
                        headers[info.filename.removesuffix(".npy")] = _header(stream)
            name = _choose(headers)
            with archive.open(f"{name}.npy") as stream:
                yield headers[name], stream


def _header(stream: IO[bytes]) -> _Header:
    start = io.BytesIO(stream.read(_MAX_HEADER_BYTES))
    is_version_1 = npy.read_magic(start) == (1, 0)
    read = npy.read_array_header_1_0 if is_version_1 else npy.read_array_header_2_0
    shape, _, dtype = read(start)
    if min(shape, default=0) < 0:
        raise ValueError(f"its shape is {shape}")
    if len(shape) == 4 and 1 in (shape[1], shape[3]):  # One channel, first or last.
        shape = (shape[0], *shape[2:]) if shape[1] == 1 else shape[:3]
    return shape, dtype


def _choose(headers: dict[str, _Header]) -> str:
    """The name of the one array that can be frames, or that is called silhouettes or masks."""
    numeric = {name: shape for name, (shape, dtype) in headers.items() if dtype.kind in "buif"}
    names = [name for name, shape in numeric.items() if has_frames_shape(shape)]
    if not names:
        held = ", ".join(f"{key} of {kind.name} {shape}" for key, (shape, kind) in headers.items())
        held = held[:200] or "no array"
        raise _NoFrames(f"holds {held}, not numbers of shape (frames, height, width)")
    chosen = [name for name in names if _SILHOUETTES.search(name)] or names
    if len(chosen) > 1:
        raise DataError(
            f"holds several arrays of frames ({', '.join(chosen)[:200]}); save each walk as a "
            "file of its own"
        )
    return chosen[0]
