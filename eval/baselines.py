"""What a careful researcher would write with OpenCV, NumPy, SciPy and the scikits.

Each baseline uses every core, through a pool of single-threaded processes. None uses gaittorch.
"""

import json
import multiprocessing
import os
import timeit
from collections import defaultdict
from functools import partial
from multiprocessing.pool import Pool
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray
from safetensors import safe_open
from scipy.signal import periodogram
from skimage.feature import hog
from sklearn.svm import SVC
from threadpoolctl import threadpool_limits

Array = NDArray[Any]
HEIGHT, WIDTH = 64, 44
_NEIGHBOURS = ((0, 0), (0, 1), (0, 2), (1, 2), (2, 2), (2, 1), (2, 0), (1, 0))
_UNIFORM = np.array(
    [(code ^ (code >> 1 | (code & 1) << 7)).bit_count() <= 2 for code in range(256)]
)


def process_pool(cores: int) -> Pool:
    """Made once, outside the timings."""
    return multiprocessing.get_context("spawn").Pool(cores, _one_thread)


def _one_thread() -> None:
    cv2.setNumThreads(1)
    threadpool_limits(1)


def opencv_pack(pool: Pool, source: Path, target: Path) -> int:
    """Read, crop, resize, centre and save every folder of PNGs. Returns the frames kept."""
    folders = [(folder, files) for folder, _, files in os.walk(source) if files]
    tasks = [(*folder, target / f"{number}.npy") for number, folder in enumerate(folders)]
    return sum(pool.starmap(_pack_folder, tasks, chunksize=4))


def _pack_folder(folder: str, names: list[str], target: Path) -> int:
    frames = np.zeros((len(names), HEIGHT, WIDTH), np.uint8)
    count = 0
    for name in sorted(name for name in names if name.endswith(".png")):
        image = cv2.imread(f"{folder}/{name}", cv2.IMREAD_GRAYSCALE)
        x, y, w, h = cv2.boundingRect(image)
        if not h:
            continue
        body = cv2.resize(image[y : y + h, x : x + w], (max(w * HEIGHT // h, 1), HEIGHT))
        running = cv2.reduce(body, 0, cv2.REDUCE_SUM, dtype=cv2.CV_32S)[0].cumsum()
        shift = WIDTH // 2 - int(running.searchsorted(running[-1] // 2))
        left, right = max(-shift, 0), min(WIDTH - shift, body.shape[1])
        frames[count, :, left + shift : right + shift] = body[:, left:right]
        count += 1
    np.save(target, np.packbits(frames[:count] > 127, axis=-1))
    return count


def fuzzy_lbp(image: Array, threshold: float) -> Array:
    """The same algebra as gaittorch's: one small matrix product for each row."""
    padded = np.zeros((HEIGHT + 2, WIDTH + 2), np.float32)
    padded[1:-1, 1:-1] = image / (2 * threshold)
    weights = np.empty((8, 2, HEIGHT, WIDTH), np.float32)
    centre = padded[1:-1, 1:-1] - 0.5
    for bit, (y, x) in enumerate(_NEIGHBOURS):
        np.subtract(padded[y : y + HEIGHT, x : x + WIDTH], centre, out=weights[bit, 1])
    np.clip(weights[:, 1], 0, 1, out=weights[:, 1])
    np.subtract(1, weights[:, 1], out=weights[:, 0])
    halves = weights.reshape(8, 2, -1)
    for count in 4, 2:
        halves = (halves[1::2, :, None] * halves[::2, None, :]).reshape(count, -1, HEIGHT * WIDTH)
    low, high = halves.reshape(2, 16, HEIGHT, -1)
    return (high.transpose(1, 0, 2) @ low.transpose(1, 2, 0)).reshape(HEIGHT, 256) / WIDTH


def flbp_svm(
    pool: Pool, store: Path, threshold: float, C: float, *, precomputed: bool
) -> dict[str, float]:
    """Rank-1 of ``flbp-svm`` under ``casia-b-same-view``, from the same bit-packed store."""
    features = partial(_flbp_features, threshold=threshold)
    return _same_view(pool, store, features, partial(svm, C=C, precomputed=precomputed))


def _flbp_features(frames: Array, threshold: float) -> Array:
    total = frames.sum(0, np.uint8 if len(frames) < 256 else np.uint16)
    return np.sqrt(
        fuzzy_lbp(total[:, :WIDTH] * np.float32(255 / len(frames)), threshold)[:, _UNIFORM]
    )


def stps_svm(pool: Pool, store: Path) -> dict[str, float]:
    """The stages of ``stps-svm``, each by the usual library, on cells that keep its accuracy."""
    return _same_view(pool, store, _stps_features, _quadratic_svm)


def _stps_features(frames: Array) -> Array | None:
    if len(frames) < 20:
        return None
    images = [cv2.GaussianBlur(frame[:, :WIDTH] * 255, (3, 3), 0) for frame in frames]
    channels = []
    for image, flow in zip(
        images, flows(images[:-1], images[1:], ("dis", 1, 8, 8, 4)), strict=False
    ):
        edges = cv2.magnitude(*(cv2.Sobel(image, cv2.CV_32F, k, 1 - k, ksize=1) for k in (0, 1)))
        picture = edges * np.hypot(flow[..., 0], flow[..., 1])
        channels.append(hog(picture, 12, (4, 22), (1, 1), "L1-sqrt"))
    _, power = periodogram(np.array(channels), nfft=128, axis=0)
    step = 6 + power[6:18].sum(1).argmax()
    return np.vstack([np.mean(channels, 0), np.sqrt(power[[step // 2, step]])]).reshape(48, -1)


def _quadratic_svm(gallery: Array, people: Array, probes: Array) -> Array:
    return (
        SVC(kernel="poly", degree=2, gamma=1, coef0=1, C=100).fit(gallery, people).predict(probes)
    )


def _same_view(pool: Pool, store: Path, features: Any, classify: Any) -> dict[str, float]:
    shards = json.loads((store / "store.json").read_text())["shards"]
    by_view = defaultdict(list)
    for rows in pool.starmap(_shard_features, [(store / name, features) for name in shards], 2):
        for view, *row in rows:
            by_view[view].append(row)
    figures = pool.starmap(_one_view, [(rows, classify) for rows in by_view.values()], 1)
    return {name: float(np.mean([view[name] for view in figures])) for name in figures[0]}


def _shard_features(shard: Path, features: Any) -> list[tuple[Any, ...]]:
    with safe_open(shard, "np") as file:
        walks, masks = json.loads(file.metadata()["walks"]), file.get_tensor("masks")
    rows, start = [], 0
    for subject, condition, take, view, _, _, count, *_ in walks:
        frames = np.unpackbits(masks[start : start + count].ravel(), bitorder="little")
        side = "gallery" if condition == "nm" and int(take) <= 4 else condition
        values = features(frames.reshape(count, HEIGHT, -1)) if count else None
        rows.append((view, subject, side, values))
        start += count
    return rows


def _one_view(rows: list[Any], classify: Any) -> dict[str, float]:
    usable = [row for row in rows if row[2] is not None]
    subjects, sides, features = (np.array(column) for column in zip(*usable, strict=True))
    gallery = sides == "gallery"
    features -= features[gallery].mean(0)
    features /= (
        np.linalg.norm(features, axis=2, keepdims=True).clip(1e-4) * features.shape[1] ** 0.5
    )
    features = features.reshape(len(features), -1)
    right = classify(features[gallery], subjects[gallery], features[~gallery]) == subjects[~gallery]
    probes = [row[1] for row in rows]
    return {
        name: 100 * right[sides[~gallery] == name].sum() / probes.count(name)
        for name in ("nm", "bg", "cl")
    }


def pooled(pool: Pool, function: Any, tensors: tuple[Any, ...], *settings: Any) -> None:
    """Run ``function`` on parts of the tensors. Its results stay in the workers, at no cost."""
    parts = zip(*(np.array_split(tensor.numpy(), 8) for tensor in tensors), strict=True)
    pool.starmap(_discarding, [(function, *part, *settings) for part in parts], 1)


def _discarding(function: Any, *arguments: Any) -> None:
    function(*arguments)


def flows(first: Any, second: Any, setting: tuple[Any, ...]) -> list[Array]:
    pairs = zip(first, second, strict=True)
    if setting[0] == "farneback":
        return [
            cv2.calcOpticalFlowFarneback(a, b, None, 0.5, *setting[1:], 1.1, 0) for a, b in pairs
        ]
    _, scale, patch, stride, steps = setting
    dis = cv2.DISOpticalFlow_create(cv2.DISOPTICAL_FLOW_PRESET_ULTRAFAST)
    dis.setFinestScale(scale)
    dis.setPatchSize(patch)
    dis.setPatchStride(min(stride, patch))
    dis.setGradientDescentIterations(steps)
    return [dis.calc(a, b, None) for a, b in pairs]


def tried_flow(setting: tuple[Any, ...], first: Array, second: Array) -> tuple[Array, float]:
    """The flow under one setting, and its seconds on one thread."""
    cv2.setNumThreads(1)
    seconds = min(timeit.repeat(lambda: flows(first, second, setting), number=1, repeat=3))
    return np.array(flows(first, second, setting)), seconds


def hogs(images: Array) -> list[Array]:
    return [hog(image) for image in images]


def svm(gallery: Array, people: Array, probes: Array, C: float, precomputed: bool) -> Array:
    """scikit-learn's linear SVC, or the LIBSVM inside it on a Gram matrix from BLAS."""
    if precomputed:
        gallery, probes = gallery @ gallery.T, probes @ gallery.T
    kernel = "precomputed" if precomputed else "linear"
    return SVC(kernel=kernel, C=C).fit(gallery, people).predict(probes)
