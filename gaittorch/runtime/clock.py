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
        self._add(name, time.perf_counter() - start)

    @contextmanager
    def overlapping(self) -> Iterator[list["Clock"]]:
        """Divide the block's time among the stages of the clocks that it adds to the list."""
        start = time.perf_counter()
        clocks: list[Clock] = []
        yield clocks
        stages = [stage for clock in clocks for stage in clock.seconds.items()]
        share = (time.perf_counter() - start) / (sum(seconds for _, seconds in stages) or 1)
        for name, seconds in stages:
            self._add(name, seconds * share)

    def _add(self, name: str, seconds: float) -> None:
        self.seconds[name] = self.seconds.get(name, 0.0) + seconds
