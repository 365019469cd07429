"""From a record's silhouette images, or its array, to one walk."""

from statistics import median

import numpy as np
import torch
from numpy.typing import NDArray

from gaittorch.data.appearance import are_energy_images, is_whole_scene
from gaittorch.data.body_parts import MAX_LABELS, labelled_body, merge_parts
from gaittorch.data.chunks import Chunk
from gaittorch.data.images import foreground
from gaittorch.data.limits import MIN_FRAMES
from gaittorch.data.preparation import (
    Planes,
    Preparation,
    Prepared,
    aligned,
    finished,
    joined,
    rows_of,
)
from gaittorch.data.records import UNREADABLE, Record, Skip, Walk, counted
from gaittorch.data.sources import Source
from gaittorch.ops import Geometry, locate_body
from gaittorch.runtime.errors import DataError

LEAST_BODY_HEIGHT = 8
_LONGEST_FRAME_STEP = 10
_ENERGY_IMAGES = (
    "holds energy images, not the frames of a walk; point at them alone, or list them in a manifest"
)
_WHOLE_SCENE = (
    "shows a thresholded scene, not one person's silhouette; subtract the background, or give the "
    "footage as a video"
)


def prepare_stills(record: Record, source: Source, how: Preparation) -> Prepared:
    """Align a record's frames. Whatever is wrong with them comes back as skips, never an error."""
    failed = Walk(**vars(record)), how.blank()
    try:
        parts = [_planes(chunk, how, source.aligned) for chunk in source.chunks()]
    except DataError as error:
        return Prepared(*failed, [*source.skips, Skip(UNREADABLE, record.path, str(error))])
    skips, kept = list(source.skips), 0
    if parts:
        planes = joined(parts)
        if planes.pop("energy").mean() > 0.5:
            return Prepared(*failed, [*skips, Skip("stray path", record.path, _ENERGY_IMAGES)])
        if (photographs := planes.pop("photograph")).any():
            number = planes["numbers"][photographs][0]
            reason = f"frame {number} is a photograph, not a silhouette; give footage as a video"
            skips.append(Skip("photograph", record.path, reason, int(photographs.sum())))
            planes = rows_of(planes, ~photographs)
        clutter = planes.pop("clutter")
        blank, cut_off = _flaws(planes["geometry"])
        if not (source.aligned or blank.all()):
            sample = np.flatnonzero(~blank)[:: max(int((~blank).sum()) // 8, 1)]
            if is_whole_scene(planes["masks"][sample], planes["geometry"][sample], clutter[sample]):
                return Prepared(*failed, [*skips, Skip("whole scene", record.path, _WHOLE_SCENE)])
        for kind, flawed in ("blank frame", blank), ("cut-off frame", cut_off):
            if flawed.any():
                skips.append(Skip(kind, record.path, count=int(flawed.sum())))
        usable = ~(blank | cut_off)
        kept = int(usable.sum())
    if kept < MIN_FRAMES:
        reason = f"{counted(kept, 'usable frame')}, and {MIN_FRAMES} are needed"
        return Prepared(*failed, [*skips, Skip("short sequence", record.path, reason)])
    planes["times"] = _times(planes["numbers"], how.fps)
    return finished(record, rows_of(planes, usable), how)._replace(skips=skips)


def _planes(chunk: Chunk, how: Preparation, as_they_are: bool) -> Planes:
    numbers, images, size, corners = chunk
    sample = images[len(images) // 8 :: max(len(images) // 3, 1)]
    greys = sample[(sample > sample.min()) & (sample < sample.max())]
    energy = greys.size > 0 and are_energy_images(sample)
    # Soft edges show more greys than there can be labels within their first few rows.
    has_few_greys = 0 < np.unique(greys[: 8 * MAX_LABELS]).size <= MAX_LABELS
    if has_few_greys and labelled_body(np.concatenate(sample)) is not None:
        images = merge_parts(images)
    found = foreground(images, soft=how.soft, share=images[0].size / (size[0] * size[1]))
    masks = torch.from_numpy(found.masks)
    smooth = {} if found.levels is None else {"soft": torch.from_numpy(found.levels)}
    body = locate_body(masks)
    planes = aligned(masks, _whole(body, *masks.shape[1:]) if as_they_are else body, smooth, how)
    if corners is not None:
        geometry = planes["geometry"]
        geometry[:, :5] += corners[:, [0, 0, 1, 1, 1]] * (geometry[:, 5:6] > 0)
        geometry[:, 6:] = size
    return planes | {
        "numbers": np.array(numbers, np.int64),
        "photograph": found.photographs,
        "energy": np.full(len(images), energy),
        "clutter": np.full(len(images), _clutter(found.masks, body.area.numpy())),
    }


def _clutter(masks: NDArray[np.bool], areas: NDArray[np.float32]) -> float:
    """The usual share of the foreground that lies away from the body."""
    rows = range(0, len(masks), max(len(masks) // 4, 1))
    totals = {row: np.count_nonzero(masks[row]) for row in rows}
    return median([1 - float(areas[row]) / total for row, total in totals.items() if total] or [0])


def _whole(body: Geometry, height: int, width: int) -> Geometry:
    """The whole image as the body's box. Aligning a second time would move some pixels."""
    box = torch.tensor([0, height, 0, width, width // 2 + 0.5])[:, None] * body.area.sign()
    return Geometry(*torch.cat([box, body.area[None]]))


def _flaws(geometry: NDArray[np.float32]) -> tuple[NDArray[np.bool], NDArray[np.bool]]:
    """Which frames are blank, and in which the image's edge cuts the body."""
    top, bottom, left, right, _, _, height, width = geometry.T
    blank = bottom - top < LEAST_BODY_HEIGHT
    cut_off = np.zeros_like(blank)
    # Frames that someone has already cropped to the body touch the edges by design.
    if not blank.all() and median(((bottom - top) / height)[~blank].tolist()) < 0.9:
        cut_off = (left == 0) | (right == width)
        for touches in top == 0, bottom == height:
            # A camera that never shows the feet or the crown is still better than no frames.
            cut_off |= touches & (touches[~blank].mean() <= 0.5)
    return blank, cut_off & ~blank


def _times(numbers: NDArray[np.int64], fps: float) -> NDArray[np.float64]:
    """Seconds since the first frame. Numbers that leap at every frame are clock readings."""
    step = median(np.diff(numbers).tolist())
    frames = (numbers - numbers[0]) / (step if step > _LONGEST_FRAME_STEP else 1)
    return frames / fps
