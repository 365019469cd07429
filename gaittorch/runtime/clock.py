"""Timing the stages of a run."""

import time
from collections.abc import Iterator
from contextlib import contextmanager

import torch

from gaittorch.runtime.devices import synchronize


class Clock:
    """Adds up the seconds of each stage, including work that it left queued on the device."""

    def __init__(self, device: torch.device) -> None:
        self._device = device
        self.seconds: dict[str, float] = {}

    @contextmanager
    def stage(self, name: str) -> Iterator[None]:
        start = time.perf_counter()
        yield
        synchronize(self._device)
        self.seconds[name] = self.seconds.get(name, 0.0) + time.perf_counter() - start
