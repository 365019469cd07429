"""From a stream of grey frames to the walker in each, holding only a few seconds at a time."""

from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass
from enum import IntEnum
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from gaittorch import ops
from gaittorch.data.preparation.settings import ESTIMATE
from gaittorch.data.readers.video import VideoFrame, read_scene
from gaittorch.ops.foreground import camera_motion, trim_ground
from gaittorch.runtime.devices import CPU
from gaittorch.runtime.errors import DataError

# In frames, at 25 to 30 a second. A longer context would suit slower walkers, and follow a
# hand-held camera's drift less well.
_BLOCK, _CONTEXT, _SAMPLES, _GAP = 20, 40, 9, 5
_MIN_HEIGHT = 24
_BLACK = 24


class Flaw(IntEnum):
    """Why a frame cannot be used."""

    NONE = 0
    EMPTY = 1
    CUT_OFF = 2
    CROWDED = 3
    CAMERA = 4


@dataclass(frozen=True)
class SegmentedBlock:
    """Consecutive frames, with their pixels, masks, bodies and flaws on the device."""

    frames: list[VideoFrame]
    pixels: Tensor
    masks: Tensor
    body: ops.Geometry
    flaws: Tensor


def segment(
    frames: Iterator[VideoFrame], background: Path | str, device: torch.device
) -> Iterator[SegmentedBlock]:
    """Find the walker against an empty scene's file, an estimated one, or neighbouring frames."""
    scene = None
    area: Any = None
    for window, start, end in _windows(frames):
        shape = window[0].pixels.shape
        if min(shape) < 2 * _MIN_HEIGHT:
            raise DataError(f"is only {shape[1]}x{shape[0]} pixels")

        area = area or _inside_bars(np.stack([frame.pixels for frame in window[::10]]))

        pixels = partial(_pixels_at, window, area, device)
        if background == ESTIMATE:
            samples = np.linspace(0, len(window) - 1, _SAMPLES, dtype=int)
            scene = ops.estimate_background(pixels(samples))
        elif isinstance(background, Path) and scene is None:
            empty = torch.from_numpy(read_scene(background, shape)[:, *area])
            scene = ops.estimate_background(empty.to(device))
        block = pixels(np.arange(start, end))
        if scene is None:
            masks = ops.difference_neighbours(pixels(np.arange(start - _GAP, end + _GAP)), gap=_GAP)
        else:
            masks = ops.subtract_background(block, scene)

        # A slow pan shows over several frames, and a fast one or a shake only between neighbours.
        firsts = np.linspace(start, end - 1, 3, dtype=int).repeat(2)
        motion = camera_motion(pixels(firsts - [_GAP, 1] * 3), pixels(firsts)).view(3, 2)
        slow, fast = motion.median(0).values
        trimmed, body, flaws = _judge_masks(masks)
        flaws.masked_fill_((slow > 0.025) | (fast > 0.015), Flaw.CAMERA)
        yield SegmentedBlock(window[start:end], block, trimmed, body, flaws)


def load_video_kernels() -> None:
    """Have the kernels of :func:`segment` ready, by running it on one blank frame."""
    blank = VideoFrame(1, 0.0, 1.0, np.zeros((2 * _MIN_HEIGHT, 2 * _MIN_HEIGHT), np.uint8))
    list(segment(iter([blank]), ESTIMATE, CPU))


def _pixels_at(
    window: list[VideoFrame], area: Any, device: torch.device, indices: np.ndarray
) -> Tensor:
    """The ``area`` of some frames. An index beyond an end of the window gives the frame there."""
    chosen = [window[index].pixels[area] for index in indices.clip(0, len(window) - 1)]
    return torch.from_numpy(np.stack(chosen)).to(device)


def _inside_bars(frames: np.ndarray) -> tuple[slice, ...]:
    """The picture between equal black bars, whose inner edges cut a walker off as its own do."""
    brightest = frames.max(0)
    rows, columns = (brightest.max(axis) > _BLACK for axis in (1, 0))
    # A scene lights the space between its bars all the time. Around a mask, all is black.
    always_lit = frames.min(0)[np.ix_(rows, columns)] > _BLACK
    if 2 * always_lit.sum() <= always_lit.size:
        return slice(None), slice(None)
    area = []
    for lit in rows, columns:
        before, after = int(lit.argmax()), int(lit[::-1].argmax())
        # The pixels next to a bar are blurred into it.
        bar = max(before, after) + 2 if min(before, after) and abs(before - after) <= 4 else 0
        leaves_room = len(lit) - 2 * bar >= 2 * _MIN_HEIGHT
        area.append(slice(bar, len(lit) - bar) if leaves_room else slice(None))
    return tuple(area)


def _windows(frames: Iterator[VideoFrame]) -> Iterator[tuple[list[VideoFrame], int, int]]:
    """Each block's surrounding frames, and where it lies among them."""
    window = deque(islice(frames, 2 * _CONTEXT + _BLOCK), 2 * _CONTEXT + _BLOCK)
    start = 0
    while start < len(window):
        for frame in islice(frames, max(start - _CONTEXT, 0)):
            window.append(frame)
            start -= 1
        yield list(window), start, min(start + _BLOCK, len(window))
        start += _BLOCK


def _judge_masks(found: Tensor) -> tuple[Tensor, ops.Geometry, Tensor]:
    """The masks without ground shadows, the body in each, and what is wrong with it."""
    _, height, width = found.shape
    masks = trim_ground(found, ops.locate_body(found))
    body = ops.locate_body(masks)
    x = torch.arange(width, device=masks.device)
    beside = (x < body.left[:, None]) | (x >= body.right[:, None])
    other = ops.locate_body((found.view(torch.uint8) * beside.byte()[:, None]).view(torch.bool))
    second_person = (other.area > 0.2 * body.area) & (other.height > 0.45 * body.height)
    # Two people who touch make one body, which has two heads or is too broad at the shoulders.
    upper = ops.align(masks, body, size=(48, 96))[:, :16].byte()
    widths = (96 - upper.argmax(2) - upper.flip(2).argmax(2)) * upper.amax(2)
    heads = upper[:, :12].sum(1)
    share = heads.cumsum(1) / heads.sum(1, keepdim=True)
    parted = ((heads == 0) & ((share - 0.5).abs() < 0.38)).any(1)
    touching = parted | (widths[:, 3:].median(1).values > 0.36 * 48)

    flaws = torch.zeros_like(body.area, dtype=torch.int64)
    flaws.masked_fill_(second_person | touching, Flaw.CROWDED)
    touches = (body.left == 0) | (body.right == width) | (body.top == 0) | (body.bottom == height)
    flaws.masked_fill_(touches & ~second_person, Flaw.CUT_OFF)
    empty = (body.height < max(_MIN_HEIGHT, height / 12)) | (body.area < 0.05 * body.height**2)
    return masks, body, flaws.masked_fill_(empty, Flaw.EMPTY)
