"""Masks that give each part of the body a colour or a grey of its own, as human parsing does."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

MAX_LABELS = 32
_OPENCV_LEVELS = [0, 127, 255]  # Its background subtractors paint shadows 127.


def labelled_body(labels: NDArray[Any]) -> NDArray[np.bool] | None:
    """All but the background of an image (H, W), if a few flat levels label parts of a body."""
    levels = np.unique(labels)
    if not 3 <= len(levels) <= MAX_LABELS or levels.tolist() == _OPENCV_LEVELS:
        return None
    rim = np.concatenate([labels[0], labels[-1], labels[:, 0], labels[:, -1]])
    body = labels != _commonest(rim)
    # The shades of a soft edge lie in thin lines, and parts in patches.
    lesser = (body & (labels != _commonest(labels[body])))[:-1, :-1]
    flat = (labels[:-1, :-1] == labels[1:, :-1]) & (labels[:-1, :-1] == labels[:-1, 1:])
    return body if (flat & lesser).sum() > 0.35 * lesser.sum() else None


def merge_parts(frames: NDArray[Any]) -> NDArray[Any]:
    """Frames (F, H, W) with 1 for the body where greys label its parts, and otherwise unchanged."""
    merged = frames.copy()
    for frame in merged:
        if (body := labelled_body(frame)) is not None:
            frame[:] = body
    return merged


def _commonest(labels: NDArray[Any]) -> Any:
    values, counts = np.unique(labels, return_counts=True)
    return values[counts.argmax()]
