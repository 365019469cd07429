"""Following the walker through a video, and cutting it into passes."""

from collections import Counter
from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path

import numpy as np
import torch
from numpy.lib.stride_tricks import sliding_window_view

from gaittorch import ops
from gaittorch.data.preparation.alignment import PreparedWalk, align_frames, empty_walk, finish_walk
from gaittorch.data.preparation.frame_arrays import Arrays, concatenate, take_rows
from gaittorch.data.preparation.segmentation import Flaw, SegmentedBlock, segment
from gaittorch.data.preparation.settings import Preparation, background_of
from gaittorch.data.readers.video import read_video
from gaittorch.data.records import UNREADABLE, Record, Skip
from gaittorch.runtime.errors import DataError

_MAX_GAP_S = 0.4
_MAX_PASS_FRAMES = 1500  # Frames. A treadmill walk is cut here, so that memory does not grow.
_MIN_NOTICED = 10  # Frames. Anything briefer is a flicker, and not worth a message.
_SHORT = "less than one gait cycle is in full view"
_CAUSES = {
    Flaw.CAMERA: "the camera moves, and only a still one can be used",
    Flaw.CROWDED: "several people or large things move at once",
    Flaw.CUT_OFF: "the walker is cut off by the edge of the picture",
    Flaw.EMPTY: "no walker was found. Film one whole person crossing the view of a still camera; "
    "for a treadmill or a walk toward the camera, pack with --background and the empty scene",
}
_KINDS = {
    Flaw.CAMERA: "moving-camera frame",
    Flaw.CROWDED: "crowded frame",
    Flaw.CUT_OFF: "cut-off frame",
}


def prepare_video(
    root: Path, record: Record, preparation: Preparation, device: torch.device
) -> Iterator[PreparedWalk]:
    """A walk for each pass, as it ends. With none, one empty walk whose skip names the cause."""
    skips: list[Skip] = []
    counts: Counter[int] = Counter()
    faults: list[str] = []
    part = 0

    def complain(problem: str) -> None:
        skips.append(Skip("damaged video", record.path, problem))

    try:
        frames = read_video(root / record.path, complain)
        blocks = segment(frames, background_of(root, record, preparation), device)
        for track in _tracks(blocks, preparation, counts):
            for arrays in _passes(track):
                crowded = arrays.pop("crowded")
                alone = take_rows(arrays, ~crowded)
                # Where people often show apart, the frames between hold one hiding another.
                often_crowded = 4 * crowded.sum() > len(crowded)
                fault = _CAUSES[Flaw.CROWDED] if often_crowded else _why_no_walk(alone)
                if not fault:
                    part += 1
                    yield finish_walk(record, alone, preparation, part=part)
                elif len(arrays["times"]) >= _MIN_NOTICED:
                    faults.append(fault)
                    start, end = arrays["times"][[0, -1]]
                    reason = f"{start:.1f}-{end:.1f} s: {fault}"
                    skips.append(Skip("part of a video", record.path, reason))
    except DataError as error:
        skips.append(Skip(UNREADABLE, record.path, str(error)))
    else:
        for flaw, kind in _KINDS.items():
            if counts[flaw]:
                skips.append(Skip(kind, record.path, count=counts[flaw]))
        if not part:
            skips = [Skip("unusable video", record.path, _main_cause(counts, faults)), *skips]
    rest = empty_walk(record, preparation, skips)
    rest.arrays["grey"] = np.empty((0, *preparation.size), np.uint8)
    yield rest._replace(walk=None) if part else rest


def _main_cause(counts: Counter[int], faults: list[str]) -> str:
    """The main reason why a video gave no pass."""
    seen = counts.total() - counts[Flaw.EMPTY]
    for flaw, share in (Flaw.CAMERA, 0.3), (Flaw.CROWDED, 0.2), (Flaw.CUT_OFF, 0.8):
        if counts[flaw] >= max(share * seen, _MIN_NOTICED):
            return _CAUSES[flaw]
    if faults:
        return faults[0]
    return _SHORT if counts[Flaw.NONE] >= 3 else _CAUSES[Flaw.EMPTY]


def _tracks(
    blocks: Iterator[SegmentedBlock], preparation: Preparation, counts: Counter[int]
) -> Iterator[Arrays]:
    """Runs of frames in which a whole body neither vanishes nor leaps. Counts every flaw."""
    parts: list[Arrays] = []
    length, last_time, last_centre = 0, 0.0, 0.0
    for block in blocks:
        flaws = block.flaws.cpu().numpy()
        counts.update(flaws.tolist())
        followed = np.flatnonzero((flaws == Flaw.NONE) | (flaws == Flaw.CROWDED))
        if not len(followed):
            continue
        arrays = _align_block(block, preparation) | {"crowded": flaws == Flaw.CROWDED}
        for row in followed:
            time, (top, bottom, _, _, centre, *_) = arrays["times"][row], arrays["geometry"][row]
            leaps = abs(centre - last_centre) > (bottom - top) * (0.25 + 1.5 * (time - last_time))
            if parts and (time - last_time > _MAX_GAP_S or leaps or length == _MAX_PASS_FRAMES):
                yield concatenate(parts)
                parts, length = [], 0
            parts.append(take_rows(arrays, [row]))
            length, last_time, last_centre = length + 1, time, centre
    if parts:
        yield concatenate(parts)


def _align_block(block: SegmentedBlock, preparation: Preparation) -> Arrays:
    numbers, seconds, shrinks, _ = zip(*block.frames, strict=True)
    masks = block.masks.view(torch.uint8)
    smooth = {"grey": block.pixels * masks}
    if preparation.soft:
        smooth["soft"] = masks * 255
    arrays = align_frames(block.masks, block.body.table(), smooth, preparation)
    # Back to the pixels of the video before it was shrunk. The area grows by the square.
    arrays["geometry"] *= np.float32(shrinks[0]) ** np.array([1, 1, 1, 1, 1, 2, 1, 1], np.float32)
    return arrays | {"numbers": np.array(numbers, np.int64), "times": np.array(seconds)}


def _passes(track: Arrays) -> Iterator[Arrays]:
    """A track without its frames of odd height, cut wherever the walker turns back."""
    height = track["geometry"][:, 1] - track["geometry"][:, 0]
    usual = np.median(sliding_window_view(np.pad(height, 7, "reflect"), 15), 1)
    track = take_rows(track, abs(height - usual) <= 0.12 * usual)
    centre, margin = track["geometry"][:, 4], np.median(height) / 2
    cuts, heading, furthest = [0], 0.0, 0
    for row in range(len(centre)):
        advance = centre[row] - centre[furthest]
        if advance * heading > 0:
            furthest = row
        elif abs(advance) > margin:
            if heading:
                cuts.append(furthest)
            heading, furthest = np.sign(advance), row
    for start, end in pairwise([*cuts, len(centre)]):
        yield take_rows(track, slice(start, end))


def _why_no_walk(arrays: Arrays) -> str | None:
    """Why these frames are no walk, if they are not."""
    masks, times = torch.from_numpy(arrays["masks"]), torch.from_numpy(arrays["times"])
    if len(masks) < _MIN_NOTICED:
        return _SHORT
    legs = masks[:, -masks.shape[1] // 3 :].float()
    if (legs - legs.mean(0)).abs().sum() < 0.3 * legs.sum():
        return "what moves has no moving legs"
    return _SHORT if ops.gait_period(masks, torch.tensor([len(masks)]), times).isnan() else None
