"""Every stage against tuned baselines on the CPU: at two sizes, on one sequence and on a set."""

import timeit
import warnings
from collections.abc import Callable, Iterator
from functools import cache, partial
from itertools import product
from pathlib import Path
from tempfile import TemporaryDirectory, mkdtemp
from typing import Any

import cv2
import numpy as np
import sklearn.decomposition
import sklearn.svm
import sklearn.utils.extmath
import torch
import torch.nn.functional as F
from scipy import ndimage, signal
from torch import Tensor

import gaittorch
from eval.baselines import process_pool, run_in_pool
from eval.baselines import stages as baselines
from eval.baselines.pipelines import OneThreadMlp, gram_svm
from eval.measure import OURS, benchmark, duration, markdown, run_parts
from gaittorch import models, ops
from gaittorch.data import Preparation, Store, Walker
from gaittorch.data.synthetic.walkers import scene

Size = tuple[int, int]
SIZES = {"64x44": (64, 44), "128x88": (128, 88)}
SEQUENCE, SET = 64, 8192  # Frames, where they are synthetic.
SCALES = ("one", "set")


@cache
def pool() -> Any:
    return process_pool(torch.get_num_threads())


@cache
def casia_c(data: Path, size: Size) -> Store:
    return gaittorch.load(data / "GaitDatasetC-silh", like=Preparation(size), cache=False).usable()


@cache
def energy_images(data: Path, size: Size) -> tuple[Tensor, list[Any]]:
    """All of CASIA-B's. Its frames are 64 pixels tall, so for 128x88 they are enlarged."""
    features = gaittorch.extract(data / "casia-b", "gei-lda", device="cpu")
    return F.interpolate(features.values[:, None], size, mode="bilinear")[:, 0], features.walks


def benchmark_stack(
    items: Tensor, one: int, ours: Callable[[Tensor], object], others: dict[str, Any]
) -> dict[str, Any]:
    """On the first ``one`` items, with the baselines in this process; then on all, in the pool."""
    few = items[:one]
    alone = {name: partial(baseline, few.numpy()) for name, baseline in others.items()}
    with TemporaryDirectory() as folder:
        file = Path(folder, "items.npy")
        np.save(file, items.numpy())
        spread = {
            name: partial(run_in_pool, pool(), baseline, file) for name, baseline in others.items()
        }
        return {
            "one": benchmark({OURS: partial(ours, few), **alone}, 5, repeat_s=0.05),
            "set": benchmark({OURS: partial(ours, items), **spread}, 3),
        }


def reading(data: Path, size: Size) -> dict[str, Any]:
    root, record = data / "GaitDatasetC-silh", {}
    with TemporaryDirectory() as folder:
        for scale, source, workers in ("one", root / "001/fn00", None), ("set", root, pool()):
            jobs = {
                OURS: lambda s=source: gaittorch.pack(s, mkdtemp(dir=folder), size=size),
                "OpenCV": lambda s=source, w=workers: baselines.pack(
                    w, s, Path(mkdtemp(dir=folder)), size
                ),
            }
            record[scale] = benchmark(jobs, 5, repeat_s=0.05)
    return record


def alignment(data: Path, size: Size) -> dict[str, Any]:
    files = sorted((data / "GaitDatasetC-silh").glob("*/*/*.png"))[:SET]
    masks = torch.from_numpy(np.stack([cv2.imread(str(f), cv2.IMREAD_GRAYSCALE) for f in files]))
    baseline = partial(baselines.align, size=size)
    return benchmark_stack(masks, SEQUENCE, partial(ops.align, size=size), {"OpenCV": baseline})


def background(data: Path, size: Size) -> dict[str, Any]:
    """Each baseline gets the threshold at which its masks overlap the true ones most."""
    films = [partial(Walker.sample(k).render, frames=SEQUENCE, size=size) for k in range(4)]
    frames, truth = (torch.cat([film(grey=grey) for film in films]) for grey in (True, False))
    wall = scene(size)

    def overlap(masks: Any) -> float:
        found = torch.as_tensor(np.array(masks)) > 0
        return float((found & truth).sum() / (found | truth).sum())

    ours = partial(ops.subtract_background, background=wall)
    others, quality = {}, {OURS: overlap(ours(frames).numpy())}
    for name, baseline in (
        ("OpenCV MOG2", baselines.mixture_masks),
        ("OpenCV `absdiff`", baselines.difference_masks),
    ):
        tries = [partial(baseline, scene=wall.numpy(), threshold=level) for level in (8, 16, 32)]
        others[name] = max(tries, key=lambda attempt: overlap(attempt(frames.numpy())))
        quality[name] = overlap(others[name](frames.numpy()))
    frames = frames.repeat(SET // len(frames), 1, 1)
    return benchmark_stack(frames, SEQUENCE, ours, others) | {"overlap": quality}


def shifted_textures(count: int, size: Size) -> tuple[Tensor, Tensor, Tensor]:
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


def motion(data: Path, size: Size) -> dict[str, Any]:
    """Each baseline gets its fastest setting whose error, away from the border, is no worse."""
    first, second, truth = shifted_textures(SEQUENCE, size)
    pairs = torch.stack([first, second], 1)

    def error(flow: Any) -> float:
        return float((torch.as_tensor(np.array(flow)) - truth[:, None, None]).norm(dim=3).mean())

    errors = {OURS: error(ops.subpixel_motion(first, second)[:, 1:-1, 1:-1].numpy())}
    grids = {
        # At half size, patches over 8 pixels do not fit in 64x44, and can crash OpenCV.
        "OpenCV DIS": [
            *product(["dis"], [0], (8, 12, 16), (8, 12), (2, 4, 8)),
            *product(["dis"], [1], (8, 12) if size[0] > 64 else (8,), (4, 8), (2, 4, 8)),
        ],
        "OpenCV Farneback": list(product(["farneback"], (1, 2), (9, 15), (1, 2, 3), (5,))),
    }
    others = {}
    cv2.setNumThreads(1)
    for name, grid in grids.items():
        runs = {setting: partial(baselines.flows, pairs.numpy(), setting) for setting in grid}
        misses = {s: error(np.array(run())[:, 8:-8, 8:-12]) for s, run in runs.items()}
        good = [s for s in runs if misses[s] <= max(errors[OURS], min(misses.values()))]
        setting = min(good, key=lambda s: min(timeit.repeat(runs[s], number=1, repeat=3)))
        others[name], errors[name] = partial(baselines.flows, setting=setting), misses[setting]
    cv2.setNumThreads(torch.get_num_threads())
    pairs = pairs.repeat(SET // SEQUENCE, 1, 1, 1)
    return benchmark_stack(pairs, SEQUENCE, lambda p: ops.subpixel_motion(*p.unbind(1)), others) | {
        "errors": errors,
        "settings": {name: baseline.keywords["setting"] for name, baseline in others.items()},
    }


def lbp(data: Path, size: Size) -> dict[str, Any]:
    images = energy_images(data, size)[0].byte()

    def ours(part: Tensor) -> Tensor:
        return ops.lbp(F.pad(part, (1, 1, 1, 1)), regions="16x1")

    return benchmark_stack(images, 1, ours, {"scikit-image": partial(baselines.lbp, bands=16)})


def fuzzy_lbp(data: Path, size: Size) -> dict[str, Any]:
    def ours(part: Tensor) -> Tensor:
        return ops.fuzzy_lbp(F.pad(part, (1, 1, 1, 1)), regions="16x1")

    baseline = partial(baselines.fuzzy_lbp, threshold=5, bands=16)
    return benchmark_stack(
        energy_images(data, size)[0], 1, ours, {"NumPy, with our algebra": baseline}
    )


def hog(data: Path, size: Size) -> dict[str, Any]:
    images = ops.smooth(255.0 * casia_c(data, size).batch().masks[:SET].unpack()).byte()
    others = {"scikit-image": baselines.scikit_hog, "OpenCV 4": baselines.opencv_hog}
    return benchmark_stack(images, SEQUENCE, ops.hog, others)


def spectra(data: Path, size: Size) -> dict[str, Any]:
    """Welch's spectrum of each HOG channel along each run of 64 frames."""
    channels = ops.hog(casia_c(data, size).batch().masks[:SET], cells_per_block=1)
    signals = channels.view(-1, SEQUENCE, channels.shape[1]).mT.contiguous()
    baseline = partial(signal.welch, nperseg=32)
    return benchmark_stack(signals, 1, partial(ops.welch, nperseg=32), {"SciPy": baseline})


def _side_view(data: Path, size: Size) -> tuple[Any, Any, Any]:
    """The gallery of CASIA-B at 90 degrees, its people, and the probes."""
    images, walks = energy_images(data, size)
    side = np.array([walk.view == "090" for walk in walks])
    gallery = side & np.array([walk.condition == "nm" and walk.take <= "04" for walk in walks])
    rows = images.flatten(1).numpy()
    X, Z = (
        F.normalize(torch.from_numpy(rows[r] - rows[gallery].mean(0)))
        for r in (gallery, side & ~gallery)
    )
    return X.numpy(), np.array([int(walk.subject) for walk in walks])[gallery], Z.numpy()


def _benchmark_models(data: Path, size: Size, makers: dict[str, Any], use: str) -> dict[str, Any]:
    """One probe with a fitted model; then fitting, and all the probes."""
    X, y, Z = _side_view(data, size)
    fitted = {name: getattr(make().fit(X, y), use) for name, make in makers.items()}

    def whole(make: Any) -> Any:
        return getattr(make().fit(X, y), use)(Z)

    return {
        "one": benchmark({name: partial(f, Z[:1]) for name, f in fitted.items()}, 5, repeat_s=0.05),
        "set": benchmark({name: partial(whole, make) for name, make in makers.items()}, 3),
    }


def pca(data: Path, size: Size) -> dict[str, Any]:
    # scikit-learn-intelex 2026.2 imports this, which scikit-learn 1.10 has dropped.
    vars(sklearn.utils.extmath).setdefault("stable_cumsum", np.cumsum)
    from sklearnex.decomposition import PCA

    makers = {
        OURS: partial(models.PCA, 0.95, device="cpu"),
        "scikit-learn": partial(sklearn.decomposition.PCA, 0.95),
        # Its default forms the covariance matrix, which takes a minute at 128x88.
        "scikit-learn-intelex": partial(PCA, 0.95, svd_solver="full"),
    }
    return _benchmark_models(data, size, makers, "transform")


class _GramSvm:
    def fit(self, X: Any, y: Any) -> Any:
        self.X, self.model = X, sklearn.svm.SVC(kernel="precomputed", C=100).fit(X @ X.T, y)
        return self

    def predict(self, Z: Any) -> Any:
        return self.model.predict(Z @ self.X.T)


def svm(data: Path, size: Size) -> dict[str, Any]:
    from sklearnex.svm import SVC

    makers = {
        OURS: partial(models.SVC, kernel="linear", C=100, device="cpu"),
        "scikit-learn": partial(sklearn.svm.SVC, kernel="linear", C=100),
        "LIBSVM on a Gram matrix": _GramSvm,
        "scikit-learn-intelex": partial(SVC, kernel="linear", C=100),
    }
    X, y, Z = _side_view(data, size)
    agreement = np.mean(makers[OURS]().fit(X, y).predict(Z) == gram_svm(X, y, Z))
    return _benchmark_models(data, size, makers, "predict") | {"agreement": agreement}


def mlp(data: Path, size: Size) -> dict[str, Any]:
    """scikit-learn-intelex has no network."""
    options = {"activation": "tanh", "alpha": 0.1, "max_iter": 100, "random_state": 0}
    makers = {
        OURS: partial(models.MLP, (10,), device="cpu", **options),
        "scikit-learn": partial(OneThreadMlp, (10,), solver="lbfgs", **options),
    }
    with warnings.catch_warnings(action="ignore"):  # Both stop at 100 iterations, as in the paper.
        X, y, _ = _side_view(data, size)
        losses = {name: make().fit(X, y).loss_ for name, make in makers.items()}
        return _benchmark_models(data, size, makers, "predict") | {"loss": losses}


STAGES = {
    "Reading and alignment (`pack`)": reading,
    "Alignment alone": alignment,
    "Background subtraction": background,
    "Motion": motion,
    "LBP": lbp,
    "Fuzzy LBP": fuzzy_lbp,
    "HOG": hog,
    "Welch's spectrum": spectra,
    "PCA": pca,
    "SVM": svm,
    "MLP": mlp,
}


def _rows(title: str, sizes: dict[str, Any]) -> Iterator[list[str]]:
    benchmarks = [sizes[size][scale] for scale in SCALES for size in SIZES]
    yield [f"**{title}**", *(duration(times[OURS]["median"]) for times in benchmarks)]
    for baseline in [name for name in benchmarks[0] if name != OURS]:
        yield [baseline, *(f"{t[baseline]['median'] / t[OURS]['median']:.1f}x" for t in benchmarks)]


def table(record: dict[str, Any]) -> str:
    header = [f"{scale}, {size}" for scale in ("One sequence", "The set") for size in SIZES]
    found = {title: record[s.__name__] for title, s in STAGES.items() if s.__name__ in record}
    rows = [row for title, sizes in found.items() for row in _rows(title, sizes)]
    return markdown([["Our time, and our speed-up over each baseline", *header], *rows])


def _both_sizes(stage: Any, data: Path) -> dict[str, Any]:
    return {name: stage(data, size) for name, size in SIZES.items()}


if __name__ == "__main__":
    parts = {stage.__name__: partial(_both_sizes, stage) for stage in STAGES.values()}
    print(table(run_parts("stages", __doc__, parts)))
    pool().terminate()
