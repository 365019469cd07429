"""Our filters, morphology, warps and boxes against kornia's and torchvision's, on real frames."""

import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from functools import cache
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from eval.measure import OURS, duration, markdown, run_parts
from gaittorch import ops
from gaittorch.data.readers.video import read_video
from gaittorch.ops.filters import dilate, gradients

FRAMES, ROUNDS = 64, 9
Job = Callable[[], Tensor]


@cache
def masks(data: Path) -> Tensor:
    """CASIA-C's silhouettes of 320x240 pixels."""
    files = sorted((data / "GaitDatasetC-silh/001").glob("*/*.png"))[:FRAMES]
    return torch.from_numpy(np.stack([Image.open(file).convert("L") for file in files])) > 127


def compare(ours: Job, theirs: dict[str, Job]) -> dict[str, Any]:
    """The CPU seconds of ours and of the library's fastest call, and how often they differ."""
    jobs = {OURS: ours, **theirs}
    times: dict[str, list[float]] = {name: [] for name in jobs}
    for _ in range(1 + ROUNDS):
        for name, job in jobs.items():
            start = time.process_time()
            job()
            times[name].append(time.process_time() - start)
    seconds = {name: statistics.median(taken[1:]) for name, taken in times.items()}
    call = min(theirs, key=seconds.__getitem__)
    difference = (ours().float() - theirs[call]().float()).abs()
    return {
        "call": call,
        "ours_s": seconds[OURS],
        "theirs_s": seconds[call],
        "differing": float((difference > 0.01).float().mean()),
    }


def smoothing(data: Path) -> dict[str, Any]:
    from kornia.filters import filter2d, filter2d_separable

    images, taps = ops.align(masks(data)).float(), torch.tensor([[0.25, 0.5, 0.25]])
    batch, square = images[:, None], (taps.T * taps)[None]
    calls = {
        "kornia `filter2d`": lambda: filter2d(batch, square, "replicate")[:, 0],
        "kornia `filter2d_separable`": (
            lambda: filter2d_separable(batch, taps, taps, "replicate")[:, 0]
        ),
    }
    return compare(lambda: ops.smooth(images), calls)


def gradient(data: Path) -> dict[str, Any]:
    from kornia.filters import spatial_gradient

    images = ops.smooth(ops.align(masks(data)).float())
    calls = {
        "kornia `spatial_gradient`": (
            lambda: spatial_gradient(images[:, None], "diff", normalized=False)[:, 0, 0]
        )
    }
    return compare(lambda: gradients(images)[0], calls)  # Each works out both axes.


def morphology(data: Path) -> dict[str, Any]:
    """On int16, as the foreground is found. kornia takes only floats, which it gets for free."""
    from kornia.morphology import dilation

    video = read_video(min((data / "kth-walking").glob("*.avi")), print)
    images = torch.from_numpy(np.stack([frame.pixels for frame in islice(video, FRAMES)])).short()
    batch, square = images[:, None].float(), torch.ones(3, 3)
    calls = {"kornia `dilation`": lambda: dilation(batch, square)[:, 0]}
    return compare(lambda: dilate(images, 1), calls)


def boxes(data: Path) -> dict[str, Any]:
    from torchvision.ops import masks_to_boxes

    def ours() -> Tensor:
        body = ops.locate_body(masks(data))
        return torch.stack([body.left, body.top, body.right - 1, body.bottom - 1], 1)

    return compare(ours, {"torchvision `masks_to_boxes`": lambda: masks_to_boxes(masks(data))})


def warp(data: Path) -> dict[str, Any]:
    from kornia.geometry.transform import warp_affine

    body = ops.locate_body(masks(data))
    zoom, zero = 64 / body.height, torch.zeros(FRAMES)
    to_x = torch.stack([zoom, zero, 22 - zoom * (body.centre - 0.5)], 1)
    to_y = torch.stack([zero, zoom, -0.5 - zoom * (body.top - 0.5)], 1)
    matrices = torch.stack([to_x, to_y], 1)

    def theirs() -> Tensor:
        batch = masks(data).view(torch.uint8)[:, None].float()
        return warp_affine(batch, matrices, (64, 44), "nearest")[:, 0]

    return compare(lambda: ops.align(masks(data), body), {"kornia `warp_affine`": theirs})


def crop(data: Path) -> dict[str, Any]:
    from kornia.geometry.transform import crop_and_resize
    from torchvision.ops import masks_to_boxes

    images = ops.smooth(255.0 * ops.align(masks(data)))

    def theirs() -> Tensor:
        corners = masks_to_boxes(images)[:, [[0, 1], [2, 1], [2, 3], [0, 3]]]
        return crop_and_resize(images[:, None], corners, (64, 44))[:, 0]

    return compare(lambda: ops.crop_to_body(images), {"kornia `crop_and_resize`": theirs})


def imports(data: Path) -> dict[str, float]:
    """CPU seconds that each library adds to a fresh process, in which the others came first."""
    program = """
import time
for name in "torch", "kornia", "torchvision":
    start = time.process_time()
    __import__(name)
    print(name, time.process_time() - start)
"""
    lines = subprocess.check_output([sys.executable, "-c", program], text=True).splitlines()
    return {name: float(seconds) for name, seconds in map(str.split, lines)}


JOBS = {
    "Smoothing, 64x44": smoothing,
    "Gradients, 64x44": gradient,
    "Dilation, 120x160": morphology,
    "`locate_body`, 240x320": boxes,
    "`align`, 240x320": warp,
    "`crop_to_body`, 64x44": crop,
}


def table(record: dict[str, Any]) -> str:
    rows = [
        [f"{FRAMES} frames", "Library call", "Ours", "Library", "Speed-up", "Values that differ"]
    ]
    for name in JOBS:
        job = record[name]
        times = duration(job["ours_s"]), duration(job["theirs_s"])
        speed_up = job["theirs_s"] / job["ours_s"]
        rows.append([name, job["call"], *times, f"{speed_up:.1f}x", f"{job['differing']:.2%}"])
    loading = ", ".join(f"{name} {duration(time)}" for name, time in record["imports"].items())
    return f"{markdown(rows, 2)}\n\nImporting them takes: {loading}."


if __name__ == "__main__":
    torch.set_num_threads(1)
    print(table(run_parts("libraries", __doc__, JOBS | {"imports": imports})))
