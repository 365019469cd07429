"""Frames and what is known of each, as named arrays that are cut and joined together."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Arrays = dict[str, NDArray[Any]]
"""Arrays with a row for each frame. docs/formats.md lists them.

A row of ``geometry`` is top, bottom, left, right, centre, area, image height and image width.
"""


def concatenate(parts: list[Arrays]) -> Arrays:
    return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}


def take_rows(arrays: Arrays, rows: Any) -> Arrays:
    return {name: array[rows] for name, array in arrays.items()}
