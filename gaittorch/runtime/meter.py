"""Measuring the time and the memory of a job."""

import threading
import time
from collections.abc import Callable
from contextlib import suppress

import psutil
import torch

from gaittorch.runtime.devices import synchronize

Job = Callable[[], object]


def seconds_of(job: Job, device: torch.device) -> float:
    """One run, with the work that it leaves queued on the device."""
    synchronize(device)
    start = time.perf_counter()
    job()
    synchronize(device)
    return time.perf_counter() - start


def resident_bytes(process: psutil.Process) -> int:
    """Of a process and its workers. Pages that they share are counted for each."""
    total = 0
    with suppress(psutil.Error):  # Any of them may end meanwhile.
        for member in (process, *process.children(recursive=True)):
            total += member.memory_info().rss
    return total


def peak_bytes(job: Job, device: torch.device) -> int:
    """Run ``job``, and give the most that tensors took on a GPU, or else the peak resident size."""
    if device.type == "cuda":
        torch.cuda.reset_peak_memory_stats(device)
        job()
        return torch.cuda.max_memory_allocated(device)
    process, done = psutil.Process(), threading.Event()
    sizes = [resident_bytes(process)]

    def watch() -> None:
        while not done.wait(0.005):
            sizes.append(resident_bytes(process))

    watcher = threading.Thread(target=watch)
    watcher.start()
    try:
        job()
    finally:
        done.set()
        watcher.join()
    return max(*sizes, resident_bytes(process))
