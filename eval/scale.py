"""OU-MVLP's scale on synthetic walkers, large frames against OpenCV, and two ranks against one.

The full size needs about 30 GB of temporary space.
"""

import json
import math
import shutil
import subprocess
import sys
import zipfile
from functools import partial
from itertools import product
from pathlib import Path
from tempfile import TemporaryDirectory, mkdtemp
from typing import Any

import cv2
import numpy as np
from PIL import Image

import gaittorch
from eval.baselines import stages as baselines
from eval.measure import OURS, benchmark, markdown, run_command, run_parts
from eval.stages import pool
from gaittorch.data import Walker
from gaittorch.data.readers.filenames import SYNTHETIC_MARK

SUBJECTS, PRESENT, FRAMES = 10_307, 0.9, 6
VIEWS = (*range(0, 91, 15), *range(180, 271, 15))
SHARES = {"hundredth": 100, "tenth": 10, "full": 1}
METHODS = ("gei-lda", "fused")
REAL_FRAMES, ASSUMED_GPU_SPEED_UP = 18e6, 30
_BUILDS = 32
_GAITTORCH = sys.executable, "-m", "gaittorch"


def write_mvlp(root: Path, subjects: int) -> None:
    """An archive of PNGs for each view and take, as published. A tenth of the walks are missing."""
    root.mkdir()
    (root / SYNTHETIC_MARK).write_text("Synthetic walkers: not real people.\n")
    pool().starmap(_write_archive, product([root], [subjects], VIEWS, (0, 1)), 1)


def _write_archive(root: Path, subjects: int, view: int, take: int) -> None:
    """Drawing each walk would take longer than all the rest, so a few builds are reshaped."""
    film = {"view": view, "take": take, "frames": FRAMES, "fps": 6, "size": (72, 56)}
    builds = [255 * Walker.sample(k).render(**film).byte().numpy() for k in range(_BUILDS)]
    present = np.random.default_rng([view, take]).random(subjects + 1) < PRESENT
    name, rows = f"Silhouette_{view:03d}-{take:02d}", np.arange(72)
    with zipfile.ZipFile(root / f"{name}.zip", "w") as archive:
        for subject in np.flatnonzero(present[1:]) + 1:
            widths = np.random.default_rng(subject).uniform(0.8, 1.5, 12)
            stretch = np.interp(rows, np.linspace(0, 71, 12), widths)[:, None]
            columns = (28 + (np.arange(56) - 27.5) * stretch).astype(int).clip(0, 55)
            frames = builds[subject // 2 % _BUILDS][:, rows[:, None], columns]
            for number, frame in enumerate(frames, 1):
                data = cv2.imencode(".png", frame)[1].tobytes()
                archive.writestr(f"{name}/{subject:05d}/{number:04d}.png", data)


def mvlp(divisor: int, data: Path) -> dict[str, Any]:
    with TemporaryDirectory() as scratch:
        raw, store, report = (Path(scratch, name) for name in ("raw", "store", "result.json"))
        write_mvlp(raw, SUBJECTS // divisor)
        record: dict[str, Any] = {"pack": run_command(*_GAITTORCH, "pack", raw, store)}
        record["sequences"] = len(gaittorch.load(store))
        shutil.rmtree(raw)
        for method in METHODS:
            options = "-m", method, "-p", "ou-mvlp", "--device", "cpu", "--no-cache"
            usage = run_command(*_GAITTORCH, "evaluate", store, *options, "--json", report)
            result = json.loads(report.read_text())
            record[method] = usage | {"stages": result["seconds"], "probes": result["probes"]}
            print(method, record, result["rank1"], result["rank1_enrolled"], flush=True)
    return record


def large_frames(data: Path) -> dict[str, Any]:
    with TemporaryDirectory() as scratch:
        root = Path(scratch, "Silhouette_090-00")
        for subject in range(1, 49):
            folder = root / f"{subject:05d}"
            if subject > 4:
                shutil.copytree(root / f"{subject % 4 + 1:05d}", folder)
                continue
            folder.mkdir(parents=True)
            masks = Walker.sample(subject).render(frames=70, size=(960, 1280), travel=True)
            for number, mask in enumerate(masks.byte().numpy() * 255, 1):
                Image.fromarray(mask).save(folder / f"{number:04d}.png")
        jobs = {
            OURS: lambda: gaittorch.pack(root, mkdtemp(dir=scratch)),
            "OpenCV process pool": lambda: baselines.pack(
                pool(), root, Path(mkdtemp(dir=scratch)), (64, 44)
            ),
        }
        return {"frames": 48 * 70, "seconds": benchmark(jobs, 3)}


def ranks(data: Path) -> dict[str, Any]:
    """Seconds of extraction. Two runs that share nothing show the most that two cores can give."""
    with TemporaryDirectory() as scratch:
        store = Path(scratch, "store")
        gaittorch.pack(data / "casia-b", store)
        job = "evaluate", store, "-m", "stps-svm", "-p", "casia-b-same-view", "--no-cache"
        launcher = sys.executable, "-m", "torch.distributed.run", "--standalone"

        def extraction(*commands: tuple[str, ...]) -> float:
            reports = [Path(scratch, f"{number}.json") for number in range(len(commands))]
            running = [
                subprocess.Popen(
                    ["env", "OMP_NUM_THREADS=1", *command, *job, "--device=cpu", "--json", report],
                    stdout=subprocess.DEVNULL,
                )
                for command, report in zip(commands, reports, strict=True)
            ]
            if {process.wait() for process in running} != {0}:
                raise SystemExit(f"{commands} failed")
            return max(json.loads(report.read_text())["seconds"]["extract"] for report in reports)

        jobs = {
            "one": partial(extraction, _GAITTORCH),
            "two": partial(extraction, (*launcher, "--nproc-per-node=2", "-m", "gaittorch")),
            "apart": lambda: extraction(_GAITTORCH, _GAITTORCH) / 2,
        }
        rounds = [[run() for run in jobs.values()] for _ in range(3)]
    return dict(zip(jobs, np.median(rounds, 0).tolist(), strict=True))


def _estimate(full: dict[str, Any], frames_per_s: float) -> str:
    """Extraction is taken to grow with the frames, and whatever is not tensor work to stay."""
    rows = [["Step", "Estimate for two cores", "For 16 cores and a GPU"]]
    packing = REAL_FRAMES / frames_per_s
    times = {"`pack`": (packing, packing / 8)}
    for method in METHODS:
        stages = full[method]["stages"]
        host = full[method]["seconds"] - sum(stages.values()) + stages["load"]
        more = stages["extract"] * (REAL_FRAMES / (FRAMES * full["sequences"]) - 1)
        tensors = full[method]["seconds"] - host + more
        times[f"`evaluate`, `{method}`"] = host + tensors, host + tensors / ASSUMED_GPU_SPEED_UP
    rows += [[step, *(f"{math.ceil(s / 60)} min" for s in pair)] for step, pair in times.items()]
    return markdown(rows)


def tables(record: dict[str, Any]) -> dict[str, str]:
    rows = [["Size", "Sequences", "`pack`", *(f"`evaluate`, `{method}`" for method in METHODS)]]
    for share in filter(record.get, SHARES):
        runs = (record[share][job] for job in ("pack", *METHODS))
        costs = (f"{run['seconds']:,.0f} s, {run['peak_gb']:.1f} GB" for run in runs)
        rows.append([share.capitalize(), f"{record[share]['sequences']:,}", *costs])
    large, times = record["large_frames"], record["ranks"]
    ours, theirs = (large["frames"] / taken["median"] for taken in large["seconds"].values())
    return {
        "mvlp": markdown(rows),
        "mvlp-estimate": _estimate(record["full"], ours),
        "large-frames": f"`pack` reads {ours:,.0f} synthetic 1280x960 PNGs a second, and an OpenCV "
        f"pool {theirs:,.0f}: {ours / theirs:.1f}x.",
        "ranks": f"Two ranks of one thread each extract {times['one'] / times['two']:.2f}x as fast "
        f"as one ({times['two']:.1f} s against {times['one']:.1f} s). Two unconnected runs on "
        f"these cores reach {times['one'] / times['apart']:.2f}x.",
    }


if __name__ == "__main__":
    parts = {share: partial(mvlp, divisor) for share, divisor in SHARES.items()}
    results = run_parts("scale", __doc__, parts | {"large_frames": large_frames, "ranks": ranks})
    pool().terminate()
    print(json.dumps(results, indent=1))
