"""Run every CUDA test and benchmark within eight minutes, and write them to one JSON file."""

import argparse
import json
import os
import shutil
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from unittest.mock import patch

import numpy as np
import torch

import gaittorch
from eval import kernels
from eval.measure import RESULTS, benchmark, machine
from gaittorch.data import Store, write_synthetic
from gaittorch.methods import METHODS
from gaittorch.runtime.devices import resolve_device
from gaittorch.runtime.files import write_json
from gaittorch.runtime.kernels import ALL_KERNELS, pytorch_only, why_no_kernels

SAME_VIEW = "casia-b-same-view"
TESTS_S, SANITIZER_S = 200, 150
MIN_AGREEMENT = 0.97  # Rounding differs between devices, and can turn a close call.
ALL_S = 400  # A benchmark that starts before this has time left to end.


def cuda_tests(seconds: int, *selection: str, under: Sequence[str] = ()) -> dict[str, Any]:
    command = [*under, sys.executable, "-m", "pytest", "-q", "-m", "cuda", "--tb=short", *selection]
    try:
        process = subprocess.run(
            command,
            cwd=Path(__file__).parents[1],
            env=os.environ | {"GAITTORCH_REQUIRE_CUDA": "1"},
            stdout=subprocess.PIPE,
            text=True,
            timeout=seconds,
        )
    except subprocess.TimeoutExpired:
        return {"passed": False, "summary": f"stopped after {seconds} s"}
    print(process.stdout)
    return {
        "passed": process.returncode == 0,
        "summary": process.stdout.strip().rpartition("\n")[2],
    }


def run_sanitizer(tool: str) -> dict[str, Any]:
    """Every kernel's tests under compute-sanitizer, with each tensor in memory of its own."""
    if not shutil.which("compute-sanitizer"):
        return {"passed": None, "summary": "compute-sanitizer is not on the PATH"}
    under = "env", "PYTORCH_NO_CUDA_MEMORY_CACHING=1", "compute-sanitizer", "--error-exitcode=1"
    only_ours = [f"--kernel-name=kne={kernel.name}" for kernel in ALL_KERNELS]
    return cuda_tests(
        SANITIZER_S, "tests/runtime", "-k", "kernels", under=[*under, f"--tool={tool}", *only_ours]
    )


def benchmark_kernel(function: Callable[[], object]) -> dict[str, Any]:
    return benchmark({"kernel": function, "pytorch": pytorch_only()(function)})


def agreement_with_cpu(store: Store, name: str, device: torch.device) -> float | None:
    """The share of probes that ``device`` names as the CPU does, or ``None`` if it is the CPU."""
    if device.type == "cpu":
        return None
    # One view is enough. The CPU would take minutes over all of them.
    run = partial(gaittorch.evaluate, store, name, SAME_VIEW, views="090", cache=False)
    on_cpu, on_device = run(device="cpu").trials, run(device=device).trials
    return float(np.mean(on_cpu.predicted == on_device.predicted))


def disagreements(results: dict[str, Any]) -> list[str]:
    """The benchmarks in which a method's predictions strayed too far from the CPU's."""
    shares = {name: result.get("agreement_with_cpu") for name, result in results.items()}
    return [name for name, share in shares.items() if share is not None and share < MIN_AGREEMENT]


def whole_method(store: Store, name: str, protocol: str, device: torch.device) -> dict[str, Any]:
    """From a store to the printed table: with no cache, and as a first run that fills one."""
    results = []

    def to_table(*, cache: bool) -> None:
        with TemporaryDirectory() as empty, patch.dict(os.environ, GAITTORCH_CACHE=empty):
            results.append(gaittorch.evaluate(store, name, protocol, device=device, cache=cache))
            results[-1].table()

    seconds = benchmark(
        {"no cache": partial(to_table, cache=False), "first run": partial(to_table, cache=True)}, 2
    )
    return {
        "seconds": seconds,
        "stages": results[-1].seconds,
        "rank1": results[-1].rank1,
        "agreement_with_cpu": agreement_with_cpu(store, name, device),
    }


def benchmarks(store: Store, device: torch.device) -> Iterator[tuple[str, Callable[[], Any]]]:
    """The figures that matter most come first, in case time runs out."""
    for name, job in kernels.jobs(store, device):
        yield name, partial(benchmark_kernel, job)
    runs = [(name, SAME_VIEW) for name in dict.fromkeys(["flbp-svm", "stps-svm", *METHODS])]
    if any(walk.subject > "074" for walk in store.walks):
        runs.insert(2, ("fused", "casia-b-cross-view"))
    for name, protocol in runs:
        yield f"{name}, {protocol}", partial(whole_method, store, name, protocol, device)
    yield "bench", lambda: gaittorch.bench(store, methods=[], device=device).to_dict()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("store", nargs="?", help="CASIA-B, best packed; synthetic data by default")
    parser.add_argument("--json", type=Path, default=RESULTS / "gpu.json")
    parser.add_argument(
        "--sanitize", action="store_true", help="only add compute-sanitizer's verdict"
    )
    options = parser.parse_args()
    if not torch.cuda.is_available():
        sys.exit("error: PyTorch sees no GPU, so nothing was measured.")
    if options.sanitize:
        record = json.loads(options.json.read_text()) if options.json.exists() else {}
        verdicts = {tool: run_sanitizer(tool) for tool in ("memcheck", "racecheck", "synccheck")}
        write_json(options.json, record | {"sanitizer": verdicts})
        sys.exit(not all(verdict["passed"] for verdict in verdicts.values()))
    device = resolve_device("cuda")
    deadline = time.monotonic() + ALL_S
    record = {
        "machine": machine(),
        # Without the kernels, both sides of a kernel's benchmark are PyTorch.
        "kernels": why_no_kernels(device) or "in use",
        "tests": cuda_tests(TESTS_S),
        "benchmarks": {},
        "out_of_time": [],
    }
    with TemporaryDirectory() as folder:
        data = options.store or write_synthetic(folder, people=124, views=(36, 90), frames=80)
        store = gaittorch.load(data, cache=False)
    record |= {"synthetic": store.synthetic, "sequences": len(store)}
    write_json(options.json, record)
    for name, measure in benchmarks(store, device):
        if time.monotonic() < deadline:
            record["benchmarks"][name] = measure()
            print(name, record["benchmarks"][name], flush=True)
        else:
            record["out_of_time"].append(name)
        write_json(options.json, record)
    strayed = disagreements(record["benchmarks"])
    if strayed:
        sys.exit(f"error: the GPU disagrees with the CPU in: {'; '.join(strayed)}.")
    sys.exit(not record["tests"]["passed"])


if __name__ == "__main__":
    main()
