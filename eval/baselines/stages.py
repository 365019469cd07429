"""Single stages. Each takes a stack of images or signals, and goes through it item by item."""

import os
from multiprocessing.pool import Pool
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from skimage.feature import hog, local_binary_pattern

from eval.baselines import Array

_NEIGHBOURS = ((0, 0), (0, 1), (0, 2), (1, 2), (2, 2), (2, 1), (2, 0), (1, 0))
UNIFORM = np.array([(code ^ (code >> 1 | (code & 1) << 7)).bit_count() <= 2 for code in range(256)])
_SQUARE = np.ones((3, 3), np.uint8)


def pack(pool: Pool | None, source: Path, target: Path, size: tuple[int, int]) -> int:
    """Read, crop, resize, centre and save every folder of PNGs. Returns the frames kept."""
    folders = [folder for folder, _, files in os.walk(source) if files]
    tasks = [(folder, target / f"{number}.npy", size) for number, folder in enumerate(folders)]
    return sum(pool.starmap(_pack_one, tasks, 2) if pool else (_pack_one(*t) for t in tasks))


def _pack_one(folder: str, target: Path, size: tuple[int, int]) -> int:
    masks, _ = read_aligned(folder, size)
    np.save(target, np.packbits(masks, axis=-1))
    return len(masks)


def read_aligned(folder: str, size: tuple[int, int]) -> tuple[Array, Array]:
    """A folder's masks as 0 and 1, and the height and width of the body in each."""
    names = sorted(name for name in os.listdir(folder) if name.endswith(".png"))
    return align((cv2.imread(f"{folder}/{n}", cv2.IMREAD_GRAYSCALE) for n in names), size)


def align(images: Any, size: tuple[int, int]) -> tuple[Array, Array]:
    height, width = size
    frames, boxes = [], []
    for image in images:
        x, y, w, h = cv2.boundingRect(image)
        if not h:
            continue
        body = cv2.resize(image[y : y + h, x : x + w], (max(w * height // h, 1), height))
        running = cv2.reduce(body, 0, cv2.REDUCE_SUM, dtype=cv2.CV_32S)[0].cumsum()
        shift = width // 2 - int(running.searchsorted(running[-1] // 2))
        left, right = max(-shift, 0), min(width - shift, body.shape[1])
        frames.append(np.zeros(size, np.uint8))
        frames[-1][:, left + shift : right + shift] = body[:, left:right]
        boxes.append((h, w))
    return (np.array(frames).reshape(-1, *size) > 127).view(np.uint8), np.array(boxes)


def mixture_masks(frames: Array, scene: Array, threshold: float) -> list[Array]:
    """OpenCV's mixture of Gaussians, started on the empty scene."""
    model = cv2.createBackgroundSubtractorMOG2(varThreshold=threshold, detectShadows=False)
    model.apply(scene)
    return [_clean_mask(model.apply(frame, learningRate=0.001)) for frame in frames]


def difference_masks(frames: Array, scene: Array, threshold: float) -> list[Array]:
    """A fixed threshold on the difference. It allows for no exposure, shake or shadow."""
    return [
        _clean_mask(cv2.threshold(cv2.absdiff(frame, scene), threshold, 255, cv2.THRESH_BINARY)[1])
        for frame in frames
    ]


def _clean_mask(mask: Array) -> Array:
    return cv2.morphologyEx(cv2.medianBlur(mask, 3), cv2.MORPH_CLOSE, _SQUARE)


def lbp(images: Array, bands: int) -> list[Array]:
    """Of uint8 images, with a histogram for each of some equal bands."""
    height = images.shape[1]
    first_bin = (np.arange(height) * bands // height * 256)[:, None]
    codes = (local_binary_pattern(image, 8, 1).astype(np.intp) + first_bin for image in images)
    return [np.bincount(c.ravel(), minlength=256 * bands).reshape(bands, 256) for c in codes]


def fuzzy_lbp(images: Array, threshold: float, bands: int) -> list[Array]:
    """scikit-image has none, so this is gaittorch's own algebra: a matrix product for each band."""
    _, height, width = images.shape
    padded = np.zeros((height + 2, width + 2), np.float32)
    weights = np.empty((8, 2, height, width), np.float32)
    histograms = []
    for image in images:
        np.divide(image, 2 * threshold, out=padded[1:-1, 1:-1])
        centre = padded[1:-1, 1:-1] - 0.5
        for bit, (y, x) in enumerate(_NEIGHBOURS):
            np.subtract(padded[y : y + height, x : x + width], centre, out=weights[bit, 1])
        np.clip(weights[:, 1], 0, 1, out=weights[:, 1])
        np.subtract(1, weights[:, 1], out=weights[:, 0])
        halves = weights.reshape(8, 2, -1)
        for count in 4, 2:
            halves = halves[1::2, :, None] * halves[::2, None, :]
            halves = halves.reshape(count, -1, height * width)
        low, high = halves.reshape(2, 16, bands, -1)
        sums = high.transpose(1, 0, 2) @ low.transpose(1, 2, 0)
        histograms.append(sums.reshape(bands, 256) / low.shape[2])
    return histograms


def flows(pairs: Any, setting: tuple[Any, ...]) -> list[Array]:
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


def scikit_hog(images: Array) -> list[Array]:
    return [hog(image) for image in images]


def opencv_hog(images: Array) -> list[Array]:
    """With scikit-image's default cells, blocks and bins."""
    window = images.shape[2] // 8 * 8, images.shape[1] // 8 * 8
    descriptor = cv2.HOGDescriptor(window, (24, 24), (8, 8), (8, 8), 9)
    return [descriptor.compute(image) for image in images]
