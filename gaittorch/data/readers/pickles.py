"""Reading a pickled NumPy array without running anything that the file names."""

import io
import pickle
import pickletools
import re
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gaittorch.data.readers.damage import report_damage
from gaittorch.data.readers.limits import check_frames_shape
from gaittorch.runtime.errors import DataError

_MAX_STEPS = 500  # An array takes under 100, whatever its size.
_HASHED = {"EMPTY_DICT": "dict", "DICT": "dict", "EMPTY_SET": "set", "FROZENSET": "set"}


class _RecordedCall:
    """Stands in for NumPy's own constructors, which trust their arguments, and only takes notes."""

    state: Any = None

    def __init__(self, *arguments: Any) -> None:
        self.arguments = arguments

    def __setstate__(self, state: Any) -> None:
        self.state = state


class _ArrayUnpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        from_numpy = module.partition(".")[0] == "numpy"
        if from_numpy and name in ("ndarray", "dtype", "_reconstruct", "_frombuffer"):
            # A new class each time, since a pickle can set attributes on what it is given.
            return type(name, (_RecordedCall,), {})
        if (module, name) == ("_codecs", "encode"):  # How protocols 0 to 2 spell bytes.
            return lambda text, encoding: text
        raise DataError(f"holds {module[:80]}.{name[:80]}, but only a NumPy array is allowed")


def _check_opcodes(data: bytes) -> None:
    """Refuse the few bytes that can make an unpickler fill the memory or hash for ever.

    Going through the steps also proves that no length is more than the file holds.
    """
    for count, (step, argument, _) in enumerate(pickletools.genops(data)):
        if step.name in _HASHED:
            raise DataError(f"holds a {_HASHED[step.name]}, but only a NumPy array is allowed")
        if count > _MAX_STEPS:
            raise DataError("holds many objects, but only one NumPy array of numbers is allowed")
        if step.name.endswith("PUT") and (argument or 0) > _MAX_STEPS:
            raise ValueError(f"it numbers an object {argument}")


def load_frames(data: bytes) -> NDArray[Any]:
    """The array of shape (T, H, W) in a pickle from NumPy 1 or 2."""
    with report_damage("a damaged pickle"):
        _check_opcodes(data)
        found = _ArrayUnpickler(io.BytesIO(data), encoding="latin1").load()
        if not isinstance(found, _RecordedCall):
            raise DataError(f"holds a {type(found).__name__}, but only a NumPy array is allowed")
        axes = []
        if found.state is None:
            buffer, dtype, shape, order, *axes = found.arguments
        else:
            _, shape, dtype, fortran, buffer = found.state
            order = "F" if fortran else "C"
        code = dtype.state[1] + dtype.arguments[0]
        if not re.fullmatch(r"[<>|=][buif][1248]", code):
            raise DataError("holds an array of objects or text, not of numbers")
        buffer = buffer.encode("latin1") if isinstance(buffer, str) else buffer
        frames = np.frombuffer(buffer, code).reshape(shape, order="F" if order == "F" else "C")
        if order == "K":
            frames = frames.transpose(*axes)
    check_frames_shape(frames.shape)
    return frames
