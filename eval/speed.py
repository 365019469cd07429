"""gaittorch against tuned peers on the CPU, with the same cores and input for all."""

import shutil
import sys
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory, mkdtemp
from typing import Any

import numpy as np
import torch

import gaittorch
from eval import baselines, stps_speed
from eval.measure import OURS, markdown, race, run_command, run_parts
from gaittorch.methods import create
from gaittorch.models import SVC

COPIES = 5


def packing(data: Path) -> dict[str, Any]:
    """Copies of CASIA-C under new subject numbers make start-up a small part of the time."""
    with TemporaryDirectory() as scratch, baselines.process_pool(torch.get_num_threads()) as pool:
        source = Path(scratch, "source")
        for number, person in enumerate(sorted((data / "GaitDatasetC-silh").iterdir()) * COPIES):
            shutil.copytree(person, source / f"{number:03d}")
        seconds = race(
            {
                OURS: lambda: gaittorch.pack(source, mkdtemp(dir=scratch)),
                "OpenCV process pool": lambda: baselines.opencv_pack(
                    pool, source, Path(mkdtemp(dir=scratch))
                ),
            }
        )
        frames = sum(1 for _ in source.rglob("*.png"))
    return {"job": f"`pack`, {frames:,} PNGs of 320x240", "seconds": seconds}


def svm(data: Path) -> dict[str, Any]:
    features = gaittorch.extract(data / "casia-b", "flbp-svm", views="090", device="cpu")
    people = np.array([walk.subject for walk in features.walks])
    gallery = np.array([w.condition == "nm" and w.take <= "04" for w in features.walks])
    method: Any = create("flbp-svm")
    method.fit(features.values[gallery], None)
    X, y = method.embed(features.values).numpy(), people[gallery]
    X, Z = X[gallery], X[~gallery]
    contestants = {
        OURS: lambda: SVC(kernel="linear", C=method.C, device="cpu").fit(X, y).predict(Z),
        "scikit-learn `SVC`": partial(baselines.svm, X, y, Z, method.C, False),
        "LIBSVM on a Gram matrix": partial(baselines.svm, X, y, Z, method.C, True),
    }
    ours, *peers = (predict() for predict in contestants.values())
    return {
        "job": f"SVM fit on {len(X)} x {X.shape[1]:,} and predict {len(Z)}",
        "seconds": race(contestants, 15),
        "agreement": min(np.mean(ours == peer) for peer in peers),
    }


def flbp_svm(data: Path) -> dict[str, Any]:
    method: Any = create("flbp-svm")
    with TemporaryDirectory() as folder, baselines.process_pool(torch.get_num_threads()) as pool:
        gaittorch.pack(data / "casia-b", folder)
        peer = partial(baselines.flbp_svm, pool, Path(folder), method.threshold, method.C)
        ours = partial(gaittorch.evaluate, folder, "flbp-svm", "casia-b-same-view", device="cpu")
        contestants = {
            OURS: lambda: ours(cache=False).rank1,
            "NumPy and scikit-learn": partial(peer, precomputed=False),
            "NumPy and LIBSVM on a Gram matrix": partial(peer, precomputed=True),
        }
        return {
            "job": "`flbp-svm` on all of CASIA-B, from a store",
            "seconds": race(contestants),
            "rank1": {name: run() for name, run in contestants.items()},
        }


def commands(data: Path) -> dict[str, Any]:
    run = partial(run_command, sys.executable, "-m", "gaittorch")
    with TemporaryDirectory() as store:
        evaluate = "-m", "flbp-svm", "-p", "casia-b-same-view", "--no-cache", "--device", "cpu"
        return {
            "`--help`": run("--help"),
            "`demo`": run("demo", "--device", "cpu"),
            "`pack` CASIA-B's pickles": run("pack", data / "casia-b", store),
            "`evaluate` that store, `flbp-svm`, same view": run("evaluate", store, *evaluate),
        }


def races_table(record: dict[str, Any]) -> str:
    def shown(time: dict[str, float]) -> str:
        scale, unit = (1, "s") if time["median"] >= 1 else (1000, "ms")
        median, least, most = (f"{scale * time[key]:.3g}" for key in ("median", "least", "most"))
        return f"{median} {unit} ({least}-{most})"

    rows = [["Job", "Peer", "Peer's time", "Ours", "Speed-up"]]
    for part in record.values():
        times = dict(part.get("seconds", {}))
        ours = times.pop(OURS, None)
        for peer, time in times.items():
            ratio = f"{time['median'] / ours['median']:.1f}x"
            rows.append([part["job"], peer, shown(time), shown(ours), ratio])
    return markdown(rows, 2)


def commands_table(record: dict[str, Any]) -> str:
    rows = [["Command", "Time, with start-up", "Peak memory"]]
    for name, run in record.get("commands", {}).items():
        rows.append([name, f"{run['seconds']:.1f} s", f"{run['peak_gb']:.2f} GB"])
    return markdown(rows)


if __name__ == "__main__":
    stps = stps_speed.video, stps_speed.motion, stps_speed.hog, stps_speed.stps_svm
    parts = {part.__name__: part for part in (packing, svm, flbp_svm, *stps, commands)}
    results = run_parts("speed", __doc__, parts)
    print(races_table(results), commands_table(results), sep="\n\n")
