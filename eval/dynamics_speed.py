"""Deterministic learning against NumPy lattices on the same cores, and a bank at full scale.

The trajectories are CASIA-C's, repeated with a little noise. They serve for timing only.
"""

import json
import sys
import time
from collections.abc import Callable
from functools import partial
from multiprocessing.pool import Pool
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import torch
from torch import Tensor

import gaittorch
from eval.baselines import dynamics as baselines
from eval.baselines import process_pool
from eval.measure import OURS, benchmark, markdown, run_command, run_parts
from eval.speed import speed_up_table
from gaittorch.methods import create
from gaittorch.methods.dynamics import Dynamics
from gaittorch.methods.settings import settings_of

FRAMES = 60
PATTERNS, PROBES = 1_000, 100
SCALES = (5_000, 250), (20_000, 250), (5_000, 1_000), (20_000, 1_000)


def dynamics_learning(data: Path) -> dict[str, Any]:
    method: Any = create("dynamics-paper")
    gallery, people = _copies(_walks(data, method), PATTERNS), torch.arange(PATTERNS)
    states = method.embed(gallery)[:, :FRAMES].numpy()
    with process_pool(torch.get_num_threads()) as pool:
        baseline = partial(_share_out, pool, baselines.learn, states, settings_of(method))
        ours = partial(method.enroll, gallery, people)
        seconds = benchmark({OURS: ours, "NumPy lattice": baseline})
        difference = _difference(method.bank.weights_, baseline())
    return {
        "job": f"`dynamics-paper`, learn {PATTERNS:,} patterns of {FRAMES} frames",
        "seconds": seconds,
        "difference": difference,
    }


def dynamics_recognition(data: Path) -> dict[str, Any]:
    method: Any = create("dynamics-paper")
    walks = _walks(data, method)
    method.enroll(_copies(walks, PATTERNS), torch.arange(PATTERNS))
    probes = method.embed(_copies(walks, PROBES))[:, :FRAMES]
    arguments = method.bank.weights_.numpy(), probes.numpy(), settings_of(method)
    with process_pool(torch.get_num_threads()) as pool:
        jobs = {
            OURS: lambda: method.bank.errors(probes).T,
            "NumPy lattice, a network for each pattern": partial(
                _share_out, pool, baselines.errors_separately, *arguments
            ),
            "NumPy lattice, regressors shared and in cache": partial(
                _share_out, pool, baselines.errors_shared, *arguments
            ),
        }
        ours, *others = (errors() for errors in jobs.values())
        return {
            "job": f"`dynamics-paper`, score {PROBES} probes against {PATTERNS:,} patterns",
            "seconds": benchmark(jobs, 3),
            "difference": max(_difference(ours, other) for other in others),
        }


def dynamics_scale(data: Path) -> dict[str, Any]:
    """Each size runs in a process of its own, so that its peak memory is its own."""
    code = "import sys, eval.dynamics_speed as speed; speed.run_bank(*sys.argv[1:])"
    runs = []
    with TemporaryDirectory() as folder:
        walks, report = Path(folder, "walks.npy"), Path(folder, "report.json")
        np.save(walks, _walks(data, Dynamics()).numpy())
        for patterns, probes in SCALES:
            usage = run_command(sys.executable, "-c", code, walks, patterns, probes, report)
            run = {"patterns": patterns, "probes": probes, "peak_gb": usage["peak_gb"]}
            runs.append(run | json.loads(report.read_text()))
    return {"runs": runs}


def run_bank(file: str, patterns: str, probes: str, report: str) -> None:
    """Enrol and score with `dynamics`. A person for each pattern makes the most scores."""
    method, walks = Dynamics(), torch.from_numpy(np.load(file))
    method.fit(walks, torch.arange(len(walks)))
    gallery, asked = _copies(walks, int(patterns)), _copies(walks, int(probes))
    start = time.perf_counter()
    method.enroll(gallery, torch.arange(len(gallery)))
    enrolled = time.perf_counter()
    method.score(asked)
    times = {"learn_s": enrolled - start, "score_s": time.perf_counter() - enrolled}
    Path(report).write_text(json.dumps(times))


def scale_table(record: dict[str, Any]) -> str:
    rows = [["Patterns", "Probes", "Learning", "Scoring", "For each pair", "Peak memory"]]
    for run in record.get("dynamics_scale", {}).get("runs", []):
        pair = f"{1e6 * run['score_s'] / (run['patterns'] * run['probes']):.2f} µs"
        sizes = (f"{run[key]:,}" for key in ("patterns", "probes"))
        times = (f"{run[key]:.1f} s" for key in ("learn_s", "score_s"))
        rows.append([*sizes, *times, pair, f"{run['peak_gb']:.2f} GB"])
    return markdown(rows, 0)


def _walks(data: Path, method: Dynamics) -> Tensor:
    """Fit ``method``, and return the walks that begin with FRAMES samples, padded after those."""
    values = gaittorch.extract(data / "GaitDatasetC-silh", method, device="cpu").values
    walks = values[values[:, :FRAMES].isfinite().flatten(1).all(1)]
    walks[:, FRAMES:] = torch.nan
    method.fit(walks, torch.arange(len(walks)))
    return walks


def _copies(walks: Tensor, count: int) -> Tensor:
    copies = walks[torch.arange(count) % len(walks)]
    noise = torch.randn(count, 1, walks.shape[2], generator=torch.Generator().manual_seed(count))
    return copies.mul_(1 + noise / 100)


def _share_out(pool: Pool, function: Callable[..., Any], patterns: Any, *rest: Any) -> Any:
    shares = np.array_split(patterns, torch.get_num_threads())
    return np.concatenate(pool.starmap(function, [(share, *rest) for share in shares]))


def _difference(ours: Tensor, theirs: Any) -> float:
    """The largest difference, as a share of the largest value."""
    return float(np.abs(ours.numpy() - theirs).max() / np.abs(theirs).max())


PARTS = {part.__name__: part for part in (dynamics_learning, dynamics_recognition, dynamics_scale)}

if __name__ == "__main__":
    results = run_parts("dynamics_speed", __doc__, PARTS)
    print(speed_up_table(results), scale_table(results), sep="\n\n")
