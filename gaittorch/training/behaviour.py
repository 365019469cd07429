"""Tying a model or a gallery to what a user's code did when it was made.

A file names its method, and a name can be registered again for other code. So the file keeps a
summary of that code's features for one drawn walk.
"""

from typing import Any

import numpy as np
import torch

from gaittorch.data import Batch, Preparation
from gaittorch.methods import traits_of
from gaittorch.methods.contract import outside_classes
from gaittorch.ops import Geometry, pack_masks
from gaittorch.runtime.devices import seeded
from gaittorch.runtime.errors import DataError

Behaviour = dict[str, Any] | None
"""The method's ``version``, and the ``shape`` and ``summary`` of its features. Ours have none."""

_FRAMES, _SUMMARY_SIZE = 75, 32
_TOLERANCE = 0.01  # Of the summary's length. Another device rounds differently.


def behaviour_of(
    method: Any, preparation: Preparation, device: torch.device, *, fitted: bool
) -> Behaviour:
    """What the method makes of the drawn walk: its embedding if it is fitted and has one."""
    if not outside_classes(method):
        return None
    traits, batch = traits_of(method), _drawn_walk(preparation, device)
    try:
        with torch.no_grad(), seeded(0, device):
            rows = torch.as_tensor(method.extract(batch), dtype=torch.float32, device=device)
            if fitted and traits.embeds:
                rows = method.embed(rows)
    except Exception:  # Code that suits the user's data need not suit a drawing.
        rows = torch.empty(0)
    values = np.nan_to_num(rows.double().cpu().numpy().ravel(), posinf=0, neginf=0)
    # Signed sums keep distances roughly as they were. RandomState's stream is frozen.
    signs = np.random.RandomState(0).choice([-1, 1], len(values))
    summary = np.bincount(np.arange(len(values)) % _SUMMARY_SIZE, values * signs)
    return {"version": repr(traits.version), "shape": [*rows.shape], "summary": summary.tolist()}


def check_behaviour(name: str, then: Behaviour, now: Behaviour) -> None:
    """Raise if the method called ``name`` has changed since ``then``."""
    if then is None:
        return
    if now and (now["version"], now["shape"]) == (then["version"], then["shape"]):
        change = np.linalg.norm(np.subtract(now["summary"], then["summary"]))
        if change <= _TOLERANCE * np.linalg.norm(then["summary"]):
            return
    raise DataError(
        f"{name} gives other features, or has another version, than when this model or gallery "
        "was made. Register the method as it was, or train and enrol again."
    )


def _drawn_walk(preparation: Preparation, device: torch.device) -> Batch:
    """A figure with a stride of one second. Files depend on it, so it must never change."""
    (height, width), frames = preparation.size, 1 if preparation.energy else _FRAMES
    numbers = np.arange(frames)
    swing = np.sin(2 * np.pi * (numbers + 3) / 25)[:, None, None]
    y, x = np.linspace(0, 1, height)[:, None], np.linspace(-1, 1, width)
    trunk = (y < 0.55) & (abs(x + 0.1 * (0.5 - y)) < np.where(y < 0.15, 0.17, 0.33))
    legs = (y >= 0.55) & (abs(abs(x) - 1.5 * (y - 0.5) * abs(swing)) < 0.14)
    arm = (y > 0.2) & (y < 0.5) & (abs(x - 1.7 * (y - 0.2) * swing) < 0.09)
    masks = trunk | legs | arm
    grey = torch.tensor(masks * (150 + 90 * x * y), device=device).byte()
    soft = 255 * (grey > 0).byte() if preparation.soft else None
    box = [0, height, 0, width, width / 2]
    geometry = np.column_stack([np.tile(box, (frames, 1)), masks.sum((1, 2))])
    return Batch(
        lengths=torch.tensor([frames], device=device),
        masks=pack_masks(grey > 0),
        soft=soft,
        grey=grey,
        numbers=torch.tensor(numbers, device=device),
        times=torch.tensor(numbers / 25, device=device).float(),
        geometry=Geometry(*torch.tensor(geometry.T, device=device).float()),
    )
