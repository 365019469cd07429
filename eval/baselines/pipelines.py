"""Whole methods, each stage by the usual library, from PNG files or from gaittorch's own store."""

import json
from collections import defaultdict
from collections.abc import Callable
from functools import partial
from itertools import pairwise
from multiprocessing.pool import Pool
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from safetensors import safe_open
from scipy.signal import lfilter, periodogram, welch
from skimage.feature import hog
from sklearn.cluster import KMeans
from sklearn.decomposition import PCA
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.kernel_ridge import KernelRidge
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.neighbors import KNeighborsClassifier
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import normalize
from sklearn.svm import SVC
from threadpoolctl import ThreadpoolController

from eval.baselines import Array, stages

SIZE = HEIGHT, WIDTH = 64, 44
_STEPS = 160
_THREADS = ThreadpoolController()

Row = tuple[str, str, str, Array | None]
"""A walk's view, its person, ``gallery`` or its probe set, and its features."""


def from_store(pool: Pool, store: Path, method: str) -> dict[str, float]:
    """Rank-1 under ``casia-b-same-view``."""
    shards = json.loads((store / "store.json").read_text())["shards"]
    found = pool.starmap(_shard_rows, [(store / name, method) for name in shards], 2)
    return _rank1(pool, [row for rows in found for row in rows], method)


def from_files(pool: Pool, root: Path, method: str) -> dict[str, float]:
    """Rank-1 under ``casia-c-cross-speed``."""
    rows = pool.starmap(_folder_row, [(walk, method) for walk in sorted(root.glob("*/f*"))], 4)
    return _rank1(pool, rows, method)


def _shard_rows(shard: Path, method: str) -> list[Row]:
    with safe_open(shard, "np") as file:
        walks, masks = json.loads(file.metadata()["walks"]), file.get_tensor("masks")
        geometry = file.get_tensor("geometry")
    rows, start = [], 0
    for subject, condition, take, view, _, _, count, *_ in walks:
        own = slice(start, start + count)
        start += count
        frames = np.unpackbits(masks[own].ravel(), bitorder="little").reshape(count, HEIGHT, 48)
        boxes = geometry[own, 1:4:2] - geometry[own, 0:4:2]
        side = "gallery" if condition == "nm" and int(take) <= 4 else condition
        rows.append((view, subject, side, METHODS[method][0](frames, boxes) if count else None))
    return rows


def _folder_row(folder: Path, method: str) -> Row:
    frames, boxes = stages.read_aligned(str(folder), SIZE)
    side = "gallery" if folder.name in ("fn00", "fn01", "fn02") else folder.name[:2]
    return "", folder.parent.name, side, METHODS[method][0](frames, boxes) if len(frames) else None


def _rank1(pool: Pool, rows: list[Row], method: str) -> dict[str, float]:
    by_view = defaultdict(list)
    for row in rows:
        by_view[row[0]].append(row)
    tasks = [(own, method) for own in by_view.values()]
    # One view is left to the libraries' own threads.
    figures = pool.starmap(_one_view, tasks, 1) if len(tasks) > 1 else [_one_view(*tasks[0])]
    return {name: float(np.mean([view[name] for view in figures])) for name in figures[0]}


def _one_view(rows: list[Row], method: str) -> dict[str, float]:
    usable = [row for row in rows if row[3] is not None]
    _, subjects, sides, features = (np.array(column) for column in zip(*usable, strict=True))
    gallery = sides == "gallery"
    predicted = METHODS[method][1](features[gallery], subjects[gallery], features[~gallery])
    right, probes = predicted == subjects[~gallery], [row[2] for row in rows]
    names = sorted(set(probes) - {"gallery"})
    return {name: 100 * right[sides[~gallery] == name].sum() / probes.count(name) for name in names}


# Features, from a walk's masks (which may be wider than WIDTH) and its bodies' heights and widths.


def _energy(frames: Array, _: Array) -> Array:
    total = frames.sum(0, np.uint8 if len(frames) < 256 else np.uint16)
    return total[:, :WIDTH] * np.float32(255 / len(frames))


def _whole_cycles(frames: Array, boxes: Array) -> Array:
    """The stride is twice the strongest period of the body's width."""
    power = np.abs(np.fft.rfft(boxes[:, 1] - boxes[:, 1].mean(), 256))
    stride = 2 * 256 / (12 + power[12:32].argmax())
    return _energy(frames[: round(len(frames) // stride * stride) or None], boxes)


def _crisp(frames: Array, boxes: Array) -> Array:
    counts = stages.lbp(_energy(frames, boxes).astype(np.uint8)[None], HEIGHT)[0]
    return np.sqrt(counts[:, stages.UNIFORM] / np.float32(WIDTH), dtype=np.float32)


def _fuzzy(frames: Array, boxes: Array) -> Array:
    return np.sqrt(stages.fuzzy_lbp(_energy(frames, boxes)[None], 25, HEIGHT)[0][:, stages.UNIFORM])


def _fuzzy_paper(frames: Array, boxes: Array) -> Array:
    image = _whole_cycles(frames, boxes)
    x, y, w, h = cv2.boundingRect((image > 0).view(np.uint8))
    return stages.fuzzy_lbp(cv2.resize(image[y : y + h, x : x + w], (WIDTH, 60))[None], 5, 10)[0]


def _moving_edges(frames: Array) -> list[Array]:
    images = [cv2.GaussianBlur(frame[:, :WIDTH] * 255, (3, 3), 0) for frame in frames]
    return [
        cv2.magnitude(*(cv2.Sobel(image, cv2.CV_32F, k, 1 - k, ksize=1) for k in (0, 1)))
        * np.hypot(flow[..., 0], flow[..., 1])
        for image, flow in zip(
            images, stages.flows(pairwise(images), ("dis", 1, 8, 8, 4)), strict=False
        )
    ]


def _time_spectra(frames: Array, _: Array) -> Array | None:
    """On cells that are coarser than gaittorch's, but keep its accuracy."""
    if len(frames) < 20:
        return None
    channels = [hog(picture, 12, (4, 22), (1, 1), "L1-sqrt") for picture in _moving_edges(frames)]
    _, power = periodogram(np.array(channels), nfft=128, axis=0)
    step = 6 + power[6:18].sum(1).argmax()
    return np.vstack([np.mean(channels, 0), np.sqrt(power[[step // 2, step]])]).reshape(48, -1)


def _signature_spectrum(frames: Array, _: Array) -> Array | None:
    if len(frames) < 20:
        return None
    pictures = _moving_edges(frames[max(len(frames) // 2 - 14, 0) :][:28])
    busiest = np.sort(np.argsort([picture.sum() for picture in pictures])[-5:])
    signature = np.concatenate([hog(pictures[k], 9, (16, 16), (2, 2)) for k in busiest])
    return welch(signature, window="hamming", nperseg=120, nfft=256, detrend=False)[1]


def _reaches(frames: Array) -> Array:
    """How far each row reaches to the left and right of the centre, shape (F, 2, H)."""
    masks = frames[..., :WIDTH].view(bool)
    sides = [WIDTH // 2 - side.argmax(2) for side in (masks, masks[..., ::-1])]
    return (np.stack(sides, 1) * masks.any(2)[:, None]).astype(np.float32)


def _pad(signals: Array) -> Array | None:
    states = np.full((_STEPS, signals.shape[1]), np.nan, np.float32)
    states[: len(signals)] = signals[:_STEPS]
    return states if len(signals) > 1 else None


def _edge_signals(frames: Array, _: Array) -> Array | None:
    return _pad(_reaches(frames).reshape(len(frames), 32, 4).mean(2))


def _shape_signals(frames: Array, boxes: Array) -> Array | None:
    height, width = boxes.T
    limbs = _reaches(frames)[..., 48:].sum(1).mean(1) * height
    return _pad(np.stack([width / height, limbs, frames.sum((1, 2)) * height**2.0], 1))


def _band_descriptors(frames: Array, boxes: Array) -> Array:
    """Three of the five descriptors of ``fused``, run_in_pool in the same way."""
    images = np.ascontiguousarray(frames[..., :WIDTH]) * np.uint8(255)
    cell, signed = (WIDTH, 2), (1, -1, 0, 0.2, False, 64, True)  # The last of these settings.
    descriptor = cv2.HOGDescriptor((WIDTH, HEIGHT), cell, cell, cell, 24, *signed)
    reaches = _reaches(frames)
    parts = [
        reaches.transpose(0, 2, 1) / 4,
        np.array([descriptor.compute(cv2.GaussianBlur(image, (3, 3), 0)) for image in images]),
        np.sqrt(np.array(stages.lbp(images, 16))[..., stages.UNIFORM] / 16, dtype=np.float32),
    ]
    channels = np.concatenate([part.reshape(len(frames), 16, -1) for part in parts], 2)
    spread = reaches[..., 46:].mean((1, 2))
    references = np.stack([spread, np.gradient(spread)])
    references = (references - references.mean(1)[:, None]) / (references.std(1)[:, None] + 1e-3)
    covariances = np.tensordot(references / len(frames), channels, 1)
    return np.concatenate([channels.mean(0), channels.std(0), *covariances], 1)


# Classifiers, from the gallery's features and people and the probes' features.


def _flat(model: Callable[[], Any], gallery: Array, people: Array, probes: Array) -> Array:
    gallery, probes = (part.reshape(len(part), -1) for part in (gallery, probes))
    return model().fit(gallery, people).predict(probes)


def _with_balance(classify: Any, gallery: Array, people: Array, probes: Array) -> Array:
    parts = [part - gallery.mean(0) for part in (gallery, probes)]
    for part in parts:
        part /= np.linalg.norm(part, axis=2, keepdims=True).clip(1e-4) * part.shape[1] ** 0.5
    return classify(parts[0], people, parts[1])


def _with_scale(classify: Any, gallery: Array, people: Array, probes: Array) -> Array:
    mean, spread = gallery.mean(0), np.sqrt(gallery.var(0).sum())
    return classify((gallery - mean) / spread, people, (probes - mean) / spread)


def gram_svm(gallery: Array, people: Array, probes: Array, C: float = 100) -> Array:
    """The LIBSVM inside scikit-learn, on a Gram matrix from BLAS."""
    gallery, probes = (part.reshape(len(part), -1) for part in (gallery, probes))
    return (
        SVC(kernel="precomputed", C=C).fit(gallery @ gallery.T, people).predict(probes @ gallery.T)
    )


def _fisher() -> Any:
    lda = LinearDiscriminantAnalysis(solver="eigen", shrinkage=0.1)
    return make_pipeline(PCA(0.999), lda, KNeighborsClassifier(1, metric="cosine"))


def _quadratic() -> Any:
    return SVC(kernel="poly", degree=2, gamma=1, coef0=1, C=100)


class OneThreadMlp(MLPClassifier):
    """NumPy's and SciPy's threads fight over such small products: one is five times faster."""

    def fit(self, X: Array, y: Array) -> Any:
        with _THREADS.limit(limits=1):
            return super().fit(X, y)


def _network() -> Any:
    return OneThreadMlp((10,), "tanh", solver="lbfgs", alpha=0.1, max_iter=100, random_state=0)


def _reduced_quadratic() -> Any:
    return make_pipeline(PCA(64), _quadratic())


def _bank(lattice: bool, gallery: Array, people: Array, probes: Array) -> Array:
    """Weights by ridge regression, which is far quicker than the adaptive law and as accurate."""
    walks = [[w[np.isfinite(w[:, 0])] for w in part] for part in (gallery, probes)]
    points = np.concatenate(walks[0])
    if lattice:
        low, high = np.percentile(points, [1, 99], axis=0).astype(np.float32)
        origin, axes, width = (low + high) / 2, np.diag(2 / (high - low).clip(1e-6)), 0.25
        centres = np.stack(np.meshgrid(*[np.linspace(-1, 1, 9, dtype="f4")] * 3), -1).reshape(-1, 3)
    else:
        pca = PCA(24).fit(points)
        origin, axes = pca.mean_, pca.components_.T / np.sqrt(pca.explained_variance_.sum())
        width, means = 1.4, KMeans(192, init="random", n_init=1, max_iter=10, random_state=0)
        centres = means.fit((points - origin) @ axes).cluster_centers_

    def steps(walk: Array) -> tuple[Array, Array]:
        states = (walk - origin) @ axes
        inputs = rbf_kernel(states[:-1], centres, gamma=width**-2).clip(1e-13)
        return inputs, np.diff(states, axis=0)

    weights = []
    for inputs, changes in map(steps, walks[0]):
        gram = inputs @ inputs.T
        gram[np.diag_indices(len(gram))] += 0.05 * gram.diagonal().max()
        weights.append(inputs.T @ np.linalg.solve(gram, changes))
    bank, nearest = np.concatenate(weights, 1), []
    for probe in walks[1]:
        inputs, changes = (lfilter([1], [1, -0.2], p, axis=0).astype("f4") for p in steps(probe))
        errors = (inputs @ bank).reshape(len(inputs), len(weights), -1) - changes[:, None]
        nearest.append(np.abs(errors, out=errors).sum(0).sum(1).argmin())
    return people[nearest]


def _band_metrics(gallery: Array, people: Array, probes: Array) -> Array:
    names, codes = np.unique(people, return_inverse=True)
    targets, scores = np.eye(len(names), dtype=np.float32)[codes] - 1 / len(names), 0
    for known, asked in zip(gallery.transpose(1, 0, 2), probes.transpose(1, 0, 2), strict=True):
        mean, spread = known.mean(0), known.std(0)
        scale = np.sqrt(spread + 0.2 * spread.mean())
        known, asked = normalize((known - mean) / scale), normalize((asked - mean) / scale)
        model = KernelRidge(0.5, kernel="rbf", gamma=0.75).fit(known, targets)
        scores += normalize(model.predict(asked))
    return names[np.argmax(scores, 1)]


_LINEAR = partial(_flat, partial(SVC, kernel="linear", C=100))
METHODS: dict[str, tuple[Any, Any]] = {
    "fused": (_band_descriptors, _band_metrics),
    "gei-nn": (_whole_cycles, partial(_flat, partial(KNeighborsClassifier, 1))),
    "gei-lda": (_energy, partial(_flat, _fisher)),
    "lbp-svm": (_crisp, partial(_with_balance, _LINEAR)),
    "flbp-svm": (_fuzzy, partial(_with_balance, _LINEAR)),
    "flbp-svm, Gram": (_fuzzy, partial(_with_balance, gram_svm)),
    "flbp-paper": (_fuzzy_paper, partial(_with_scale, _LINEAR)),
    "stps-svm": (_time_spectra, partial(_with_balance, partial(_flat, _quadratic))),
    "stps-mlp": (_time_spectra, partial(_with_balance, partial(_flat, _network))),
    "stps-paper": (_signature_spectrum, partial(_with_scale, partial(_flat, _reduced_quadratic))),
    "dynamics": (_edge_signals, partial(_bank, False)),
    "dynamics-paper": (_shape_signals, partial(_bank, True)),
}
