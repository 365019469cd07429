"""Every whole method against the conventional pipeline on the CPU, from files and from a store."""

import warnings
from functools import cache, partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

import gaittorch
from eval.baselines import pipelines as baselines
from eval.measure import OURS, benchmark, duration, markdown, run_parts
from eval.stages import pool

# These take seconds for all eleven views. The others are timed on the side view.
ALL_VIEWS = ("gei", "lbp", "flbp")
BASELINE = "conventional"


@cache
def _store(data: Path, views: str | None) -> TemporaryDirectory[str]:
    folder = TemporaryDirectory()
    gaittorch.pack(data / "casia-b", folder.name, views=views)
    return folder


def measure(baseline: str, data: Path) -> dict[str, Any]:
    method = baseline.partition(",")[0]
    store = Path(_store(data, None if method.startswith(ALL_VIEWS) else "090").name)
    return {
        "files": _benchmark(
            baselines.from_files, data / "GaitDatasetC-silh", "casia-c-cross-speed", baseline
        ),
        "store": _benchmark(baselines.from_store, store, "casia-b-same-view", baseline),
    }


def _benchmark(pipeline: Any, source: Path, protocol: str, baseline: str) -> dict[str, Any]:
    method, rank1 = baseline.partition(",")[0], {}
    ours = partial(gaittorch.evaluate, source, method, protocol, device="cpu", cache=False)
    jobs = {
        OURS: lambda: rank1.update({OURS: ours().rank1}),
        BASELINE: lambda: rank1.update({BASELINE: pipeline(pool(), source, baseline)}),
    }
    with warnings.catch_warnings(action="ignore"):
        return {"seconds": benchmark(jobs, 3), "rank1": rank1}


def table(record: dict[str, Any]) -> str:
    columns = "ours", "speed-up", "rank-1 (baseline's)"
    rows = [["Method", *(f"{source}: {name}" for source in ("Files", "Store") for name in columns)]]
    for name in filter(record.get, baselines.METHODS):
        method, _, variant = name.partition(",")
        rows.append([f"`{method}`, LIBSVM on a Gram matrix" if variant else f"`{method}`"])
        for run in record[name].values():
            ours, theirs = (run["seconds"][side]["median"] for side in (OURS, BASELINE))
            scores = (np.mean(list(run["rank1"][side].values())) for side in (OURS, BASELINE))
            rows[-1] += [duration(ours), f"{theirs / ours:.1f}x", "{:.0f} ({:.0f})".format(*scores)]
    return markdown(rows)


if __name__ == "__main__":
    parts = {name: partial(measure, name) for name in baselines.METHODS}
    print(table(run_parts("pipelines", __doc__, parts)))
    pool().terminate()
