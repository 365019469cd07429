"""`gaittorch bench`, a very large SVM, video, and whole commands, on the CPU."""

import json
import sys
import time
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory, mkdtemp
from typing import Any

import numpy as np
import torch

import gaittorch
from eval.measure import OURS, benchmark, duration, markdown, run_command, run_parts
from gaittorch.data import Walker

SAMPLES, FEATURES, CLASSES, PROBES = 13_320, 512, 3_951, 4_000
LIBSVM_PROBES = 200  # All would take it many minutes, and its time is the same for each.
LIBSVM = "LIBSVM on a Gram matrix"


def bench(data: Path) -> dict[str, Any]:
    return gaittorch.bench(data / "GaitDatasetC-silh", device="cpu").to_dict() | {"data": "CASIA-C"}


def large_svm(data: Path) -> dict[str, Any]:
    """Each side runs once, in a process of its own, so that its peak memory is its own."""
    code = "import sys, eval.speed; eval.speed.run_svm(*sys.argv[1:])"
    runs = {}
    with TemporaryDirectory() as folder:
        for side in OURS, LIBSVM:
            report = Path(folder, side)
            usage = run_command(sys.executable, "-c", code, side, report)
            runs[side] = json.loads(report.read_text()) | {"peak_gb": usage["peak_gb"]}
    ours, theirs = (np.array(run.pop("predicted")) for run in runs.values())
    return {"runs": runs, "agreement": float(np.mean(ours == theirs))}


def run_svm(side: str, report: str) -> None:
    from sklearn.svm import SVC

    random = np.random.default_rng(0)
    means = 0.3 * random.standard_normal((CLASSES, FEATURES), np.float32)
    y, truth = np.arange(SAMPLES) % CLASSES, random.integers(CLASSES, size=PROBES)
    X, Z = (means[k] + random.standard_normal((len(k), FEATURES), np.float32) for k in (y, truth))
    model = gaittorch.models.SVC(kernel="linear", device="cpu") if side == OURS else None
    start = time.perf_counter()
    model = model.fit(X, y) if model else SVC(kernel="precomputed").fit(X @ X.T, y)
    fitted = time.perf_counter()
    predicted = model.predict(Z if side == OURS else Z[:LIBSVM_PROBES] @ X.T)
    # LIBSVM has one thread, but its probes could be dealt out among the cores.
    scale = 1 if side == OURS else PROBES / LIBSVM_PROBES / torch.get_num_threads()
    record = {"fit_s": fitted - start, "predict_s": (time.perf_counter() - fitted) * scale}
    compared = predicted[:LIBSVM_PROBES]
    record |= {"accuracy": 100 * np.mean(compared == truth[: len(compared)])}
    record |= {"predicted": compared.tolist()}
    Path(report).write_text(json.dumps(record))


def video(data: Path) -> dict[str, Any]:
    """One clip, so only threads share the work. The walker is in view throughout."""
    from tests.clips import write_video

    passes = [
        Walker.sample(1).render(frames=100, take=k, size=(240, 320), travel=True, grey=True)
        for k in range(15)
    ]
    with TemporaryDirectory() as folder:
        clip = write_video(Path(folder, "alice/walk.mp4"), torch.cat(passes).numpy())
        seconds = benchmark({OURS: lambda: gaittorch.pack(clip, mkdtemp(dir=folder))}, 3)
    real_time = dict.fromkeys(seconds[OURS], 60.0)
    return {
        "job": "Synthetic 320x240 H.264 to silhouettes",
        "seconds": seconds | {"Real time": real_time},
    }


def commands(data: Path) -> dict[str, Any]:
    run = partial(run_command, sys.executable, "-m", "gaittorch")
    with TemporaryDirectory() as scratch:
        store, gallery, compiled = (Path(scratch, name) for name in ("store", "gallery", "numba"))
        on_cpu = "--device", "cpu"
        evaluate = partial(run, "evaluate", store, "-p", "casia-b-same-view", "--no-cache", *on_cpu)
        walk, probe = (data / "casia-b/021" / name / "090" for name in ("nm-01", "nm-02"))
        enroll = partial(run, "enroll", gallery, *on_cpu)
        return {
            "`--help`": run("--help"),
            "`demo`, with no kernel compiled yet": run(
                "demo", *on_cpu, NUMBA_CACHE_DIR=str(compiled)
            ),
            "`demo` again": run("demo", *on_cpu, NUMBA_CACHE_DIR=str(compiled)),
            "`pack` CASIA-B's pickles": run("pack", data / "casia-b", store),
            **{
                f"`evaluate` that store, `{name}`, same view": evaluate("-m", name)
                for name in ("flbp-svm", "stps-svm")
            },
            "`enroll` 2,200 of its walks": enroll(store, "--subjects", "001-020"),
            "`enroll` one more": enroll(walk, "--name", "021"),
            "`identify` one walk": run("identify", gallery, probe, *on_cpu),
        }


def speed_up_table(record: dict[str, Any]) -> str:
    rows = [["Job", "Baseline", "Baseline's time", "Ours", "Speed-up"]]
    for part in record.values():
        times = {name: taken["median"] for name, taken in part.get("seconds", {}).items()}
        ours = times.pop(OURS, None)
        for baseline, taken in times.items():
            rows.append(
                [part["job"], baseline, duration(taken), duration(ours), f"{taken / ours:.1f}x"]
            )
    return markdown(rows, 2)


def bench_table(record: dict[str, Any]) -> str:
    """The largest batch at each size."""
    sizes = list(dict.fromkeys(row["size"] for row in record["rows"]))
    last = {(row["name"], row["size"]): row for row in record["rows"]}
    rows = [["", *(f"{size}: {name}" for size in sizes for name in ("frames/s", "above roofline"))]]
    for name in dict.fromkeys(name for name, _ in last):
        rows.append([f"`{name}`"])
        for row in (last[name, size] for size in sizes):
            above = f"{row['seconds'] / row['floor_s']:.1f}x" if row["floor_s"] else ""
            rows[-1] += [f"{float(format(row['frames_per_s'], '.3g')):,.0f}", above]
    copying, multiplying = record["bytes_per_s"] / 1e9, record["operations_per_s"] / 1e9
    return (
        f"Copying ran at {copying:.0f} GB/s, and a matrix product at {multiplying:.0f} GFLOP/s."
        f"\n\n{markdown(rows)}"
    )


def svm_table(record: dict[str, Any]) -> str:
    totals = {side: run["fit_s"] + run["predict_s"] for side, run in record["runs"].items()}
    rows = [["", "Fit", "Predict", "Peak memory", "Right"]]
    for side, run in record["runs"].items():
        times = duration(run["fit_s"]), duration(run["predict_s"])
        rows.append([side, *times, f"{run['peak_gb']:.1f} GB", f"{run['accuracy']:.1f}%"])
    return (
        f"{markdown(rows)}\n\nThat is {totals[LIBSVM] / totals[OURS]:.0f}x in all, and "
        f"{100 * record['agreement']:.1f}% of the predictions agree."
    )


def commands_table(record: dict[str, Any]) -> str:
    rows = [["Command", "Time, with start-up", "Peak memory"]]
    for name, run in record.items():
        rows.append([name, f"{run['seconds']:.1f} s", f"{run['peak_gb']:.2f} GB"])
    return markdown(rows)


TABLES = {"bench": bench_table, "large_svm": svm_table, "commands": commands_table}

if __name__ == "__main__":
    parts = {part.__name__: part for part in (bench, large_svm, video, commands)}
    results = run_parts("speed", __doc__, parts)
    tables = [table(results[name]) for name, table in TABLES.items() if name in results]
    print(*tables, speed_up_table(results), sep="\n\n")
