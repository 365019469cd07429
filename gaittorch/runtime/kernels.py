"""The choice between a kernel and the PyTorch definition of its operation."""

import os
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from importlib.util import find_spec

import numpy as np
import torch
from torch import Tensor

from gaittorch.runtime.devices import is_plain
from gaittorch.runtime.errors import KernelError, KernelWarning

ALL_KERNELS: list["Kernel"] = []
"""Those of the modules that have been imported."""

# The tests run every kernel on a CPU. A GPU brings its own compiler and driver.
_TRUSTED_DEVICES = ("cpu",)
_switched_off = ContextVar("kernels_switched_off", default=False)


@contextmanager
def pytorch_only() -> Iterator[None]:
    """Run every operation through its PyTorch definition inside the block."""
    token = _switched_off.set(True)
    try:
        yield
    finally:
        _switched_off.reset(token)


def why_no_kernels(device: torch.device) -> str | None:
    """The reason that no kernel runs on ``device``, or ``None`` if they do."""
    if _switched_off.get() or os.environ.get("GAITTORCH_KERNELS") == "0":
        return "kernels are switched off"
    return None if device.type == "cpu" or has_cupy() else "CuPy is not installed"


@cache
def has_cupy() -> bool:
    return find_spec("cupy") is not None


def example_values(device: torch.device, *shape: int) -> Tensor:
    """Float32 noise from 0 to 1 that neither follows nor changes the caller's settings or seed."""
    values = np.random.default_rng(0).random(shape, dtype=np.float32)
    return torch.from_numpy(values).to(device)


class Kernel:
    """The inner loop of one operation, from ``kernels/``. Subclasses know how to launch it.

    Args:
        example: Runs the operation that uses this kernel on a small input on the given device.
            On a GPU, its results with and without the kernel are compared before the first launch.
        atol: How far rounding alone may take them apart, beside a relative 1e-4.
    """

    device_types: tuple[str, ...] = ("cuda",)

    def __init__(
        self, name: str, example: Callable[[torch.device], Tensor], *, atol: float = 1e-6
    ) -> None:
        self.name = name
        self.example = example
        self.atol = atol
        self._faults: dict[torch.device, str | None] = {}
        ALL_KERNELS.append(self)

    def why_not(self, device: torch.device) -> str | None:
        """The reason that this kernel is not tried on ``device``, or ``None`` if it is."""
        return why_no_kernels(device) if device.type in self.device_types else "not a CUDA device"

    def accepts(self, *inputs: Tensor) -> bool:
        """Whether to launch: the inputs are plain, and any floats among them are float32."""
        device = inputs[0].device
        if self.why_not(device):
            return False
        for tensor in inputs:
            is_other_float = tensor.is_floating_point() and tensor.dtype != torch.float32
            if is_other_float or tensor.device != device or not is_plain(tensor):
                return False
        return device.type in _TRUSTED_DEVICES or self.fault(device) is None

    def fault(self, device: torch.device) -> str | None:
        """What is wrong with the kernel on ``device``, if anything. It is checked only once."""
        if device not in self._faults:
            self._faults[device] = None  # The check launches too, and must not come back here.
            try:
                fault = self._check(device)
            finally:
                del self._faults[device]
            self._faults[device] = fault
            if fault:
                message = f"kernel {self.name} {fault} on {device}, so PyTorch runs in its place."
                warnings.warn(message, KernelWarning, stacklevel=2)
        return self._faults[device]

    def _check(self, device: torch.device) -> str | None:
        with pytorch_only():
            expected = self.example(device)
        try:
            result = self.example(device)
        except KernelError as error:
            return f"fails to run ({error.__cause__ or error})"
        agrees = torch.allclose(result, expected, rtol=1e-4, atol=self.atol)
        return None if agrees else "disagrees with its definition"

    @contextmanager
    def _reporting_failure(self) -> Iterator[None]:
        try:
            yield
        except MemoryError:
            raise
        except Exception as error:
            raise KernelError(
                f"kernel {self.name} failed: {error}. "
                "Set GAITTORCH_KERNELS=0 to use the PyTorch path."
            ) from error


@contextmanager
def on_torch_stream(device: torch.device) -> Iterator[None]:
    """Have CuPy queue its work on PyTorch's current stream on ``device``."""
    import cupy

    stream = torch.cuda.current_stream(device)
    with cupy.cuda.Device(device.index), cupy.cuda.Stream.from_external(stream):
        yield
