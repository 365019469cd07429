"""What a careful researcher would write with OpenCV, NumPy, SciPy and the scikits.

On many items, each baseline uses every core through a pool of single-threaded processes. None uses
gaittorch.
"""

import multiprocessing
from collections.abc import Callable
from functools import lru_cache
from multiprocessing.pool import Pool
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray
from threadpoolctl import threadpool_limits

Array = NDArray[Any]
_PARTS = 8


def process_pool(cores: int) -> Pool:
    """Made once, outside the timings."""
    context = multiprocessing.get_context("spawn")
    ready = context.Barrier(cores + 1)
    pool = context.Pool(cores, _one_thread, (ready,))
    ready.wait()
    return pool


def _one_thread(ready: Any) -> None:
    import scipy.linalg  # noqa: F401  (Only libraries that are loaded can be limited.)
    import sklearn.svm  # noqa: F401

    cv2.setNumThreads(1)
    threadpool_limits(1)
    ready.wait()


def run_in_pool(pool: Pool, function: Callable[[Array], object], file: Path) -> None:
    """Run ``function`` on parts of a saved array. Neither input nor results cross a pipe."""
    pool.starmap(_one_part, [(function, file, part) for part in range(_PARTS)], 1)


def _one_part(function: Callable[[Array], object], file: Path, part: int) -> None:
    function(np.array_split(_load_once(file), _PARTS)[part])


_load_once = lru_cache(1)(np.load)
