"""Noticing that a safetensors file has changed on the disk."""

from collections.abc import Mapping

import numpy as np
from numpy.typing import ArrayLike
from xxhash import xxh3_64


def signed(header: Mapping[str, str], tensors: Mapping[str, ArrayLike]) -> dict[str, str]:
    """``header`` with a checksum of itself and of the tensors, which are in host memory."""
    metadata = {key: header[key] for key in sorted(header) if key != "checksum"}
    state = xxh3_64("\0".join(f"{key}\0{value}" for key, value in metadata.items()).encode())
    for name in sorted(tensors):
        values = np.asarray(tensors[name], order="C")
        state.update(f"{name}\0{values.dtype.name}\0{[*values.shape]}".encode())
        state.update(values.reshape(-1).view(np.uint8).data)
    return metadata | {"checksum": state.hexdigest()}


def verify(header: Mapping[str, str], tensors: Mapping[str, ArrayLike]) -> None:
    """Raise ``ValueError`` if the header has a checksum, and the contents do not match it."""
    if "checksum" in header and signed(header, tensors) != header:
        raise ValueError("its contents do not match its checksum")
