"""The stages of STPS, and the whole method, against tuned peers."""

from collections.abc import Callable
from functools import partial
from itertools import product
from pathlib import Path
from tempfile import TemporaryDirectory, mkdtemp
from typing import Any

import numpy as np
import torch
from scipy import ndimage
from torch import Tensor

import gaittorch
from eval import baselines
from eval.measure import OURS, race
from gaittorch import ops
from gaittorch.data import Walker

PAIRS = 4000


def shifted_textures(count: int, size: tuple[int, int]) -> tuple[Tensor, Tensor, Tensor]:
    """Pairs of smooth synthetic uint8 textures, and the (dx, dy) between them."""
    random = np.random.default_rng(0)
    shifts = random.uniform(-2.5, 2.5, (count, 2))
    pairs = np.empty((2, count, *size))
    for number, shift in enumerate(shifts):
        spectrum = ndimage.fourier_gaussian(np.fft.fft2(random.normal(size=size)), 2)
        pairs[:, number] = np.fft.ifft2(
            [spectrum, ndimage.fourier_shift(spectrum, shift[::-1])]
        ).real
    first, second = torch.tensor(128 + 35 * pairs / pairs.std()).round().clamp(0, 255).byte()
    return first, second, torch.tensor(shifts).float()


def motion(data: Path) -> dict[str, Any]:
    """Each peer gets its fastest setting whose error, away from the border, is no worse."""
    first, second, truth = shifted_textures(PAIRS, (64, 44))
    sample = first[:100].numpy(), second[:100].numpy()

    def error(flow: Any) -> float:
        return float((torch.as_tensor(flow) - truth[:100, None, None]).norm(dim=3).mean())

    errors = {OURS: error(ops.subpixel_motion(first[:100], second[:100])[:, 1:-1, 1:])}
    contestants: dict[str, Callable[[], object]] = {
        OURS: partial(ops.subpixel_motion, first, second)
    }
    grids = {
        # At half size, patches over 8 pixels do not fit, and can crash OpenCV.
        "OpenCV DIS": [
            *product(["dis"], [0], (8, 12, 16), (8, 12), (2, 4, 8)),
            *product(["dis"], [1], [8], (4, 8), (2, 4, 8)),
        ],
        "OpenCV Farneback": product(["farneback"], (1, 2), (9, 15), (1, 2, 3), (5,)),
    }
    chosen = {}
    with baselines.process_pool(torch.get_num_threads()) as pool:
        for name, grid in grids.items():
            tried = {s: baselines.tried_flow(s, *sample) for s in grid}
            misses = {s: error(flow[:, 8:-8, 8:40]) for s, (flow, _) in tried.items()}
            good = [s for s in tried if misses[s] <= max(errors[OURS], min(misses.values()))]
            chosen[name] = setting = min(good, key=lambda s: tried[s][1])
            errors[name] = misses[setting]
            contestants[name] = partial(
                baselines.pooled, pool, baselines.flows, (first, second), setting
            )
        seconds = race(contestants)
    return {
        "job": f"Motion, {PAIRS:,} synthetic pairs of 64x44",
        "seconds": seconds,
        "errors": errors,
        "settings": chosen,
    }


def hog(data: Path) -> dict[str, Any]:
    images, _, _ = shifted_textures(PAIRS, (64, 44))
    with baselines.process_pool(torch.get_num_threads()) as pool:
        peer = partial(baselines.pooled, pool, baselines.hogs, (images,))
        seconds = race({OURS: partial(ops.hog, images), "scikit-image": peer})
    return {"job": f"HOG, {PAIRS:,} synthetic images of 64x44", "seconds": seconds}


def stps_svm(data: Path) -> dict[str, Any]:
    with TemporaryDirectory() as folder, baselines.process_pool(torch.get_num_threads()) as pool:
        gaittorch.pack(data / "casia-b", folder, views="090")
        ours = partial(gaittorch.evaluate, folder, "stps-svm", "casia-b-same-view", device="cpu")
        rank1: dict[str, Any] = {}
        peer = "OpenCV, scikit-image, SciPy and scikit-learn"
        contestants = {
            OURS: lambda: rank1.update({OURS: ours(cache=False).rank1}),
            peer: lambda: rank1.update({peer: baselines.stps_svm(pool, Path(folder))}),
        }
        job = "`stps-svm` on CASIA-B at 90 degrees, from a store"
        return {"job": job, "seconds": race(contestants, 3), "rank1": rank1}


def video(data: Path) -> dict[str, Any]:
    """One clip, so only PyTorch's threads share the work. The walker is in view throughout."""
    from tests.clips import write_video

    passes = [
        Walker.sample(1).render(frames=100, take=k, size=(240, 320), travel=True, grey=True)
        for k in range(15)
    ]
    with TemporaryDirectory() as folder:
        clip = write_video(Path(folder, "alice/walk.mp4"), torch.cat(passes).numpy())
        seconds = race({OURS: lambda: gaittorch.pack(clip, mkdtemp(dir=folder))}, 3)
    real_time = dict.fromkeys(seconds[OURS], 60.0)
    return {
        "job": "Synthetic 320x240 H.264 to silhouettes",
        "seconds": seconds | {"Real time": real_time},
    }
