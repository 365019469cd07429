"""Run every CUDA test and benchmark within eight minutes, and write them to one JSON file."""

import argparse
import os
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import torch

import gaittorch
from eval.measure import RESULTS, machine, race
from gaittorch import ops
from gaittorch.data import Store, write_synthetic
from gaittorch.methods import METHODS
from gaittorch.runtime.devices import resolve_device
from gaittorch.runtime.files import write_json
from gaittorch.runtime.kernels import pytorch_only

SAME_VIEW = "casia-b-same-view"
TESTS_S, ALL_S = 200, 400  # A benchmark that starts before ALL_S has time left to end.


def cuda_tests() -> dict[str, Any]:
    command = [sys.executable, "-m", "pytest", "-q", "-m", "cuda", "--tb=short"]
    try:
        process = subprocess.run(
            command,
            cwd=Path(__file__).parents[1],
            env=os.environ | {"GAITTORCH_REQUIRE_CUDA": "1"},
            stdout=subprocess.PIPE,
            text=True,
            timeout=TESTS_S,
        )
    except subprocess.TimeoutExpired:
        return {"passed": False, "summary": f"stopped after {TESTS_S} s"}
    print(process.stdout)
    return {
        "passed": process.returncode == 0,
        "summary": process.stdout.strip().rpartition("\n")[2],
    }


def kernel_race(function: Callable[[], object]) -> dict[str, Any]:
    return race({"kernel": function, "pytorch": pytorch_only()(function)})


def whole_method(store: Store, name: str, protocol: str, device: torch.device) -> dict[str, Any]:
    run = partial(gaittorch.evaluate, store, name, cache=False)
    results = []
    seconds = race({"": lambda: results.append(run(protocol, device=device))}, 2)[""]
    # One view is enough to compare with the CPU, which would take minutes over all of them.
    first, second = (run(SAME_VIEW, views="090", device=where).trials for where in ("cpu", device))
    return {
        "seconds": seconds,
        "stages": results[-1].seconds,
        "rank1": results[-1].rank1,
        "agreement_with_cpu": float(np.mean(first.predicted == second.predicted)),
    }


def benchmarks(store: Store, device: torch.device) -> Iterator[tuple[str, Callable[[], Any]]]:
    images = torch.cat([ops.energy_image(b.masks, b.lengths) for b in store.batches(device)])
    for regions in "rows", 10:
        job = partial(ops.fuzzy_lbp, images, regions=regions)
        yield f"fuzzy_lbp, {len(images)} images, regions {regions}", partial(kernel_race, job)
    runs = [(name, SAME_VIEW) for name in METHODS]
    if any(walk.subject > "074" for walk in store.walks):
        runs.insert(0, ("fused", "casia-b-cross-view"))
    for name, protocol in runs:
        yield f"{name}, {protocol}", partial(whole_method, store, name, protocol, device)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("store", nargs="?", help="CASIA-B, best packed; synthetic data by default")
    parser.add_argument("--json", type=Path, default=RESULTS / "gpu.json")
    options = parser.parse_args()
    if not torch.cuda.is_available():
        sys.exit("error: PyTorch sees no GPU, so nothing was measured.")
    deadline = time.monotonic() + ALL_S
    record = {"machine": machine(), "tests": cuda_tests(), "benchmarks": {}, "out_of_time": []}
    with TemporaryDirectory() as folder:
        data = options.store or write_synthetic(folder, people=124, views=(36, 90), frames=80)
        store = gaittorch.load(data, cache=False)
    record |= {"synthetic": store.synthetic, "sequences": len(store)}
    write_json(options.json, record)
    for name, benchmark in benchmarks(store, resolve_device("cuda")):
        if time.monotonic() < deadline:
            record["benchmarks"][name] = benchmark()
            print(name, record["benchmarks"][name], flush=True)
        else:
            record["out_of_time"].append(name)
        write_json(options.json, record)
    sys.exit(not record["tests"]["passed"])


if __name__ == "__main__":
    main()
