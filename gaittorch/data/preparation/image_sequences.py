"""From a record's silhouette images, or its array, to one walk."""

from statistics import median

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from gaittorch.data.preparation.alignment import PreparedWalk, align_frames, empty_walk, finish_walk
from gaittorch.data.preparation.frame_arrays import Arrays, concatenate, take_rows
from gaittorch.data.preparation.settings import Preparation
from gaittorch.data.readers.body_parts import MAX_LABELS, labelled_body, merge_parts
from gaittorch.data.readers.chunks import Chunk
from gaittorch.data.readers.content import are_energy_images, is_whole_scene
from gaittorch.data.readers.images import foreground
from gaittorch.data.readers.limits import MIN_BODY_HEIGHT, MIN_FRAMES
from gaittorch.data.readers.walk_files import WalkReader
from gaittorch.data.records import UNREADABLE, Record, Skip
from gaittorch.data.wording import format_count
from gaittorch.ops.alignment import body_table
from gaittorch.runtime.errors import DataError

_MAX_FRAME_STEP = 10
_ENERGY_IMAGES = (
    "holds energy images, not the frames of a walk; point at them alone, or list them in a manifest"
)
_WHOLE_SCENE = (
    "shows a thresholded scene, not one person's silhouette; subtract the background, or give the "
    "footage as a video"
)


def prepare_image_sequence(
    record: Record, reader: WalkReader, preparation: Preparation
) -> PreparedWalk:
    """Align a record's frames. Whatever is wrong with them comes back as skips, never an error."""
    try:
        parts = [_align_chunk(chunk, preparation, reader.aligned) for chunk in reader.chunks()]
    except DataError as error:
        skip = Skip(UNREADABLE, record.path, str(error))
        return empty_walk(record, preparation, [*reader.skips, skip])
    skips, kept = list(reader.skips), 0

    def refuse(kind: str, reason: str) -> PreparedWalk:
        return empty_walk(record, preparation, [*skips, Skip(kind, record.path, reason)])

    if parts:
        arrays = concatenate(parts) if len(parts) > 1 else parts[0]
        if 2 * np.count_nonzero(arrays.pop("energy")) > len(arrays["masks"]):
            return refuse("stray path", _ENERGY_IMAGES)
        if (photographs := arrays.pop("photograph")).any():
            number = arrays["numbers"][photographs][0]
            reason = f"frame {number} is a photograph, not a silhouette; give footage as a video"
            skips.append(Skip("photograph", record.path, reason, int(photographs.sum())))
            arrays = take_rows(arrays, ~photographs)
        clutter = arrays.pop("clutter")
        blank, cut_off = _flaws(arrays["geometry"])
        if not (reader.aligned or blank.all()):
            filled = np.flatnonzero(~blank)
            sample = filled[:: max(len(filled) // 8, 1)]
            if is_whole_scene(arrays["masks"][sample], arrays["geometry"][sample], clutter[sample]):
                return refuse("whole scene", _WHOLE_SCENE)
        for kind, flawed in ("blank frame", blank), ("cut-off frame", cut_off):
            if count := int(np.count_nonzero(flawed)):
                skips.append(Skip(kind, record.path, count=count))
        usable = ~(blank | cut_off)
        kept = int(np.count_nonzero(usable))
    if kept < MIN_FRAMES:
        reason = f"{format_count(kept, 'usable frame')}, and {MIN_FRAMES} are needed"
        return refuse("short sequence", reason)
    arrays["times"] = _times(arrays["numbers"], preparation.fps)
    if kept < len(usable):
        arrays = take_rows(arrays, usable)
    return finish_walk(record, arrays, preparation)._replace(skips=skips)


def _align_chunk(chunk: Chunk, preparation: Preparation, already_aligned: bool) -> Arrays:
    """Its aligned frames, with three further arrays that tell whether they are silhouettes."""
    numbers, images, size, corners = chunk
    sample = images[len(images) // 8 :: max(len(images) // 3, 1)]
    greys = sample[(sample > sample.min()) & (sample < sample.max())]
    energy = greys.size > 0 and are_energy_images(sample)
    # Soft edges show more greys than there can be labels within their first few rows.
    has_few_greys = 0 < len(set(greys[: 8 * MAX_LABELS].tolist())) <= MAX_LABELS
    if has_few_greys and labelled_body(np.concatenate(sample)) is not None:
        images = merge_parts(images)
    found = foreground(images, soft=preparation.soft, share=images[0].size / (size[0] * size[1]))
    masks = torch.from_numpy(found.masks)
    smooth = {} if found.levels is None else {"soft": torch.from_numpy(found.levels)}
    bodies = body_table(masks)
    boxes = _whole_image_boxes(bodies, *masks.shape[1:]) if already_aligned else bodies
    arrays = align_frames(masks, boxes, smooth, preparation)
    geometry = arrays["geometry"]
    if corners is not None:  # Measured in windows, which are moved back into their whole frames.
        geometry[:, :5] += corners[:, [0, 0, 1, 1, 1]] * (geometry[:, 5:6] > 0)
        geometry[:, 6:] = size
    return arrays | {
        "numbers": np.array(numbers, np.int64),
        "photograph": found.photographs,
        "energy": np.full(len(images), energy),
        "clutter": np.full(len(images), _clutter(found.masks, geometry[:, 5])),
    }


def _clutter(masks: NDArray[np.bool], areas: NDArray[np.float32]) -> float:
    """The usual share of the foreground that lies away from the body."""
    rows = range(0, len(masks), max(len(masks) // 4, 1))
    totals = {row: np.count_nonzero(masks[row]) for row in rows}
    return median([1 - float(areas[row]) / total for row, total in totals.items() if total] or [0])


def _whole_image_boxes(bodies: Tensor, height: int, width: int) -> Tensor:
    """The whole image as each body's box. Aligning a second time would move some pixels."""
    areas = bodies[:, 5:]
    box = torch.tensor([0, height, 0, width, width // 2 + 0.5])
    return torch.cat([box * areas.sign(), areas], 1)


def _flaws(geometry: NDArray[np.float32]) -> tuple[NDArray[np.bool], NDArray[np.bool]]:
    """Which frames are blank, and in which the image's edge cuts the body."""
    top, bottom, left, right, _, _, height, width = geometry.T
    blank = bottom - top < MIN_BODY_HEIGHT
    shares = ((bottom - top) / height)[~blank].tolist()
    # Frames that someone has already cropped to the body touch the edges by design.
    if not shares or median(shares) >= 0.9:
        return blank, np.zeros(len(blank), bool)
    cut_off = (left == 0) | (right == width)
    for touches in top == 0, bottom == height:
        # A camera that never shows the feet or the crown is still better than no frames.
        if 2 * np.count_nonzero(touches[~blank]) <= len(shares):
            cut_off |= touches
    return blank, cut_off & ~blank


def _times(numbers: NDArray[np.int64], fps: float) -> NDArray[np.float64]:
    """Seconds since the first frame. Numbers that leap at every frame are clock readings."""
    step = median(np.diff(numbers).tolist())
    frames = (numbers - numbers[0]) / (step if step > _MAX_FRAME_STEP else 1)
    return frames / fps
