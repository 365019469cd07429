"""Timing jobs side by side, and recording what they ran on."""

import argparse
import json
import os
import platform
import statistics
import subprocess
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import psutil
import torch

from gaittorch.runtime.files import write_json
from gaittorch.runtime.meter import resident_bytes, seconds_of
from gaittorch.runtime.versions import versions

RESULTS = Path(__file__).with_name("results")
OURS = "gaittorch"

Jobs = Mapping[str, Callable[[], object]]


def benchmark(jobs: Jobs, rounds: int = 5, *, repeat_s: float = 0) -> dict[str, dict[str, float]]:
    """Seconds of each job after a warm-up. They take turns, so noise falls on all alike.

    Args:
        repeat_s: A turn that is shorter than this is repeated, and counts with its median.
    """
    device = torch.device("cuda" if torch.cuda.is_initialized() else "cpu")
    times: dict[str, list[float]] = {name: [] for name in jobs}
    for _ in range(rounds + 1):
        for name, function in jobs.items():
            time.sleep(0.15)  # The last job's idle threads spin for a while.
            turns = [seconds_of(function, device)]
            while sum(turns) < repeat_s:
                turns.append(seconds_of(function, device))
            times[name].append(statistics.median(turns))
    return {name: _summary(taken[1:]) for name, taken in times.items()}


def _summary(times: list[float]) -> dict[str, float]:
    return {"median": statistics.median(times), "min": min(times), "max": max(times)}


def run_command(*command: object, **environment: str) -> dict[str, float]:
    """The seconds of a command, start-up included, and the peak memory of all its processes."""
    start, peak = time.perf_counter(), 0
    options: Any = {"stdout": subprocess.DEVNULL, "env": os.environ | environment}
    with psutil.Popen([str(word) for word in command], **options) as process:
        while process.poll() is None:
            peak = max(peak, resident_bytes(process))
            time.sleep(0.05)
    if process.returncode:
        raise SystemExit(f"{command} failed")
    return {"seconds": time.perf_counter() - start, "peak_gb": peak / 2**30}


def median_seconds(job: Callable[[], object], rounds: int) -> float:
    """The time of one job that has nothing to be compared with."""
    return benchmark({"job": job}, rounds)["job"]["median"]


def duration(seconds: float) -> str:
    return f"{seconds:.3g} s" if seconds >= 0.9995 else f"{1000 * seconds:.3g} ms"


def machine() -> dict[str, Any]:
    processor = platform.processor()
    with suppress(OSError, StopIteration):
        lines = Path("/proc/cpuinfo").read_text().splitlines()
        processor = next(line for line in lines if "model name" in line).split(": ")[1]
    return {
        "cpu": f"{processor} ({torch.backends.cpu.get_cpu_capability()})",
        "cores": torch.get_num_threads(),
        "gpu": torch.cuda.get_device_name() if torch.cuda.is_available() else None,
        "blas_overrides": sorted(name for name in os.environ if name.startswith("OPENBLAS_")),
        "versions": versions(),
    }


def load_results(name: str) -> dict[str, Any]:
    return json.loads((RESULTS / f"{name}.json").read_text())


def run_parts(
    name: str, doc: str | None, parts: Mapping[str, Callable[[Path], Any]]
) -> dict[str, Any]:
    """The command line of a script whose parts each fill one entry of ``results/<name>.json``."""
    parser = argparse.ArgumentParser(description=doc)
    parser.add_argument("data", type=Path, help="the folder of data sets; see docs/development.md")
    parser.add_argument("--only", nargs="+", choices=parts, default=list(parts))
    parser.add_argument("--json", type=Path, default=RESULTS / f"{name}.json")
    options = parser.parse_args()
    record = json.loads(options.json.read_text()) if options.json.exists() else {}
    for part in options.only:
        print(f"{part} ...", flush=True)
        record[part] = _round_figures(parts[part](options.data))
        record = {key: record[key] for key in parts if key in record} | {"machine": machine()}
        write_json(options.json, record)
    return record


def _round_figures(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _round_figures(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_round_figures(item) for item in value]
    return float(f"{value:.5g}") if isinstance(value, float) else value


def markdown(rows: list[list[Any]], text_columns: int = 1) -> str:
    rule = ["---"] * text_columns + ["---:"] * (len(rows[0]) - text_columns)
    return "\n".join(f"| {' | '.join(map(str, row))} |" for row in (rows[0], rule, *rows[1:]))
