"""From a published energy image to a walk of one soft frame."""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from gaittorch.data.images import decode, foreground
from gaittorch.data.preparation import Preparation, Prepared, aligned, finished
from gaittorch.data.records import UNREADABLE, Record, Skip, Walk
from gaittorch.data.sources import Source
from gaittorch.data.stills import LEAST_BODY_HEIGHT
from gaittorch.ops import Geometry, locate_body
from gaittorch.runtime.errors import DataError

_FAINT = 25  # Anything dimmer is a speck in a few frames, which must not set the scale.


def prepare_energy(record: Record, source: Source, how: Preparation) -> Prepared:
    """Align a record's image. Whatever is wrong with it comes back as a skip, never an error."""
    failed = Walk(**vars(record)), how.blank()
    try:
        found = foreground(decode(source.content())[None], soft=True)
    except DataError as error:
        return Prepared(*failed, [Skip(UNREADABLE, record.path, str(error))])
    levels = torch.from_numpy(found.levels)
    body = _body(levels)
    if body.height < LEAST_BODY_HEIGHT:
        return Prepared(*failed, [Skip("blank frame", record.path)])
    planes = aligned(levels > 127, body, {"soft": levels}, how)
    return finished(record, planes | {"numbers": np.ones(1, np.int64), "times": np.zeros(1)}, how)


def _body(levels: Tensor) -> Geometry:
    """The box of the mean silhouette, at full width so that the faint reach of limbs stays."""
    body = locate_body(levels > _FAINT)
    columns = levels.sum(1, dtype=torch.float64)
    running = columns.cumsum(1)
    # Each column adds the share of itself that lies before half of the weight.
    before = ((running[:, -1:] / 2 - running + columns) / columns.clamp(min=1e-9)).clamp(0, 1)
    left = torch.zeros(1)
    return replace(body, left=left, right=left + levels.shape[2], centre=before.sum(1).float())
