"""Following the walker through a video, and cutting it into passes."""

from collections import Counter
from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path

import numpy as np
import torch
from numpy.lib.stride_tricks import sliding_window_view

from gaittorch import ops
from gaittorch.data.preparation import (
    Planes,
    Preparation,
    Prepared,
    aligned,
    finished,
    joined,
    rows_of,
)
from gaittorch.data.records import UNREADABLE, Record, Skip, Walk
from gaittorch.data.segmentation import Flaw, Segmented, segment
from gaittorch.data.video import read_video
from gaittorch.runtime.errors import DataError

_LONGEST_GAP_S = 0.4
_LONGEST_PASS = 1500  # Frames. A treadmill walk is cut here, so that memory does not grow.
_LEAST_NOTICED = 10  # Frames. Anything briefer is a flicker, and not worth a message.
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
    root: Path, record: Record, how: Preparation, device: torch.device
) -> Iterator[Prepared]:
    """A walk for each pass, as it ends. With none, one empty walk whose skip names the cause."""
    skips: list[Skip] = []
    counts: Counter[int] = Counter()
    faults: list[str] = []
    part = 0

    def complain(problem: str) -> None:
        skips.append(Skip("damaged video", record.path, problem))

    try:
        frames = read_video(root / record.path, complain)
        for track in _tracks(segment(frames, how.background_of(root, record), device), how, counts):
            for planes in _passes(track):
                crowded = planes.pop("crowded")
                alone = rows_of(planes, ~crowded)
                # Where people often show apart, the frames between hold one hiding another.
                fault = _CAUSES[Flaw.CROWDED] if 4 * crowded.sum() > len(crowded) else _fault(alone)
                if not fault:
                    part += 1
                    yield finished(record, alone, how, part=part)
                elif len(planes["times"]) >= _LEAST_NOTICED:
                    faults.append(fault)
                    start, end = planes["times"][[0, -1]]
                    skips.append(
                        Skip("part of a video", record.path, f"{start:.1f}-{end:.1f} s: {fault}")
                    )
    except DataError as error:
        skips.append(Skip(UNREADABLE, record.path, str(error)))
    else:
        skips += [
            Skip(kind, record.path, count=counts[f]) for f, kind in _KINDS.items() if counts[f]
        ]
        if not part:
            skips = [Skip("unusable video", record.path, _cause(counts, faults)), *skips]
    yield Prepared(None if part else Walk(**vars(record)), how.blank(grey=True), skips)


def _cause(counts: Counter[int], faults: list[str]) -> str:
    seen = counts.total() - counts[Flaw.EMPTY]
    for flaw, share in (Flaw.CAMERA, 0.3), (Flaw.CROWDED, 0.2), (Flaw.CUT_OFF, 0.8):
        if counts[flaw] >= max(share * seen, _LEAST_NOTICED):
            return _CAUSES[flaw]
    return faults[0] if faults else _SHORT if counts[Flaw.NONE] >= 3 else _CAUSES[Flaw.EMPTY]


def _tracks(
    blocks: Iterator[Segmented], how: Preparation, counts: Counter[int]
) -> Iterator[Planes]:
    """Runs of frames in which a whole body neither vanishes nor leaps. Counts every flaw."""
    parts: list[Planes] = []
    length, last_time, last_centre = 0, 0.0, 0.0
    for block in blocks:
        flaws = block.flaws.cpu().numpy()
        counts.update(flaws.tolist())
        followed = np.flatnonzero((flaws == Flaw.NONE) | (flaws == Flaw.CROWDED))
        if not len(followed):
            continue
        planes = _planes(block, how) | {"crowded": flaws == Flaw.CROWDED}
        for row in followed:
            time, (top, bottom, _, _, centre, *_) = planes["times"][row], planes["geometry"][row]
            leaps = abs(centre - last_centre) > (bottom - top) * (0.25 + 1.5 * (time - last_time))
            if parts and (time - last_time > _LONGEST_GAP_S or leaps or length == _LONGEST_PASS):
                yield joined(parts)
                parts, length = [], 0
            parts.append(rows_of(planes, [row]))
            length, last_time, last_centre = length + 1, time, centre
    if parts:
        yield joined(parts)


def _planes(block: Segmented, how: Preparation) -> Planes:
    numbers, seconds, shrinks, _ = zip(*block.frames, strict=True)
    masks = block.masks.view(torch.uint8)
    smooth = {"grey": block.pixels * masks} | ({"soft": masks * 255} if how.soft else {})
    planes = aligned(block.masks, block.body, smooth, how)
    planes["geometry"] *= np.float32(shrinks[0]) ** np.array([1, 1, 1, 1, 1, 2, 1, 1], np.float32)
    return planes | {"numbers": np.array(numbers, np.int64), "times": np.array(seconds)}


def _passes(track: Planes) -> Iterator[Planes]:
    """A track without its frames of odd height, cut wherever the walker turns back."""
    height = track["geometry"][:, 1] - track["geometry"][:, 0]
    usual = np.median(sliding_window_view(np.pad(height, 7, "reflect"), 15), 1)
    track = rows_of(track, abs(height - usual) <= 0.12 * usual)
    centre, margin = track["geometry"][:, 4], np.median(height) / 2
    cuts, heading, furthest = [0], 0.0, 0
    for row in range(len(centre)):
        advance = centre[row] - centre[furthest]
        if advance * heading > 0:
            furthest = row
        elif abs(advance) > margin:
            cuts += [furthest] * bool(heading)
            heading, furthest = np.sign(advance), row
    for start, end in pairwise([*cuts, len(centre)]):
        yield rows_of(track, slice(start, end))


def _fault(planes: Planes) -> str | None:
    """Why these frames are no walk, if they are not."""
    masks, times = torch.from_numpy(planes["masks"]), torch.from_numpy(planes["times"])
    if len(masks) < _LEAST_NOTICED:
        return _SHORT
    legs = masks[:, -masks.shape[1] // 3 :].float()
    if (legs - legs.mean(0)).abs().sum() < 0.3 * legs.sum():
        return "what moves has no moving legs"
    return _SHORT if ops.gait_period(masks, torch.tensor([len(masks)]), times).isnan() else None
