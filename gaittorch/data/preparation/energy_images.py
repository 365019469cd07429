"""From a published energy image to a walk of one soft frame."""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from gaittorch.data.preparation.alignment import PreparedWalk, align_frames, empty_walk, finish_walk
from gaittorch.data.preparation.settings import Preparation
from gaittorch.data.readers.images import decode, foreground
from gaittorch.data.readers.limits import MIN_BODY_HEIGHT
from gaittorch.data.readers.walk_files import WalkReader
from gaittorch.data.records import UNREADABLE, Record, Skip
from gaittorch.ops import Geometry, locate_body
from gaittorch.runtime.errors import DataError

_FAINT = 25  # Anything dimmer is a speck in a few frames, which must not set the scale.


def prepare_energy_image(
    record: Record, reader: WalkReader, preparation: Preparation
) -> PreparedWalk:
    """Align a record's image. Whatever is wrong with it comes back as a skip, never an error."""
    try:
        found = foreground(decode(reader.content())[None], soft=True)
    except DataError as error:
        return empty_walk(record, preparation, [Skip(UNREADABLE, record.path, str(error))])
    levels = torch.from_numpy(found.levels)
    body = _body(levels)
    if body.height < MIN_BODY_HEIGHT:
        return empty_walk(record, preparation, [Skip("blank frame", record.path)])
    arrays = align_frames(levels > 127, body.table(), {"soft": levels}, preparation)
    arrays |= {"numbers": np.ones(1, np.int64), "times": np.zeros(1)}
    return finish_walk(record, arrays, preparation)


def _body(levels: Tensor) -> Geometry:
    """The box of the mean silhouette, at full width so that the faint reach of limbs stays."""
    body = locate_body(levels > _FAINT)
    columns = levels.sum(1, dtype=torch.float64)
    running = columns.cumsum(1)
    # Each column adds the share of itself that lies before half of the weight.
    before = ((running[:, -1:] / 2 - running + columns) / columns.clamp(min=1e-9)).clamp(0, 1)
    left = torch.zeros(1)
    return replace(body, left=left, right=left + levels.shape[2], centre=before.sum(1).float())
