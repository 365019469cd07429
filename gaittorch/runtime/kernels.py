"""The one launcher for ``kernels/*.cu``, and the choice between a kernel and PyTorch."""

import os
import re
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass
from functools import cache, cached_property
from importlib.util import find_spec
from numbers import Integral, Real
from typing import Any

import numpy as np
import torch
from torch import Tensor

from gaittorch.runtime.devices import is_plain
from gaittorch.runtime.errors import KernelError, KernelWarning
from gaittorch.runtime.files import KERNELS

WARP = 32
SHARED_BYTES = 48 << 10
"""The shared memory that a block may have on any GPU. For more, see :func:`most_shared_bytes`."""

_TYPES: dict[str, tuple[torch.dtype, type[np.generic]]] = {
    "bool": (torch.bool, np.bool_),
    "float": (torch.float32, np.float32),
    "double": (torch.float64, np.float64),
    "int": (torch.int32, np.int32),
    "long long": (torch.int64, np.int64),
    "unsigned char": (torch.uint8, np.uint8),
}
_WAY_OUT = "Set GAITTORCH_KERNELS=0 to use the PyTorch path."
_DEVICE_TYPE = "cuda"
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
    """The reason that kernels do not run on ``device``, or ``None`` if they do."""
    if device.type != _DEVICE_TYPE:
        return "not a CUDA device"
    if _switched_off.get() or os.environ.get("GAITTORCH_KERNELS") == "0":
        return "kernels are switched off"
    return None if has_cupy() else "CuPy is not installed"


@cache
def has_cupy() -> bool:
    return find_spec("cupy") is not None


def most_shared_bytes(device: torch.device) -> int:
    """The shared memory that a block may have on this GPU."""
    properties: Any = torch.cuda.get_device_properties(device)  # Its stubs lack this field.
    return properties.shared_memory_per_block_optin


def team_size(items: int, each: int, most: int) -> int:
    """The least power of 2, up to ``most``, of threads that share ``items`` at ``each`` apiece."""
    return min(1 << (-(-items // each) - 1).bit_length(), most)


def example_values(device: torch.device, *shape: int) -> Tensor:
    """Float32 noise from 0 to 1 that neither follows nor changes the caller's settings or seed."""
    values = np.random.default_rng(0).random(shape, dtype=np.float32)
    return torch.from_numpy(values).to(device)


@dataclass(frozen=True)
class Parameter:
    """One parameter of a kernel's C signature."""

    name: str
    type: str
    pointer: bool


class Kernel:
    """The function ``name`` in ``kernels/<name>.cu``.

    Args:
        example: Runs the operation that uses this kernel on a small input on the given device.
            Its results with and without the kernel are compared before the first real launch.
        atol: How far rounding alone may take them apart, beside a relative 1e-4.
    """

    def __init__(
        self, name: str, example: Callable[[torch.device], Tensor], *, atol: float = 1e-6
    ) -> None:
        self.name = name
        self.example = example
        self.atol = atol
        self._faults: dict[torch.device, str | None] = {}

    @cached_property
    def source(self) -> str:
        return (KERNELS / f"{self.name}.cu").read_text(encoding="utf-8")

    @cached_property
    def parameters(self) -> list[Parameter]:
        code = re.sub(r"//.*|\b(const|__restrict__)\b", "", self.source)
        parameters = []
        for text in re.findall(rf"\bvoid {self.name}\(([^)]*)\)", code)[0].split(","):
            *kind, name = text.replace("*", " ").split()
            parameters.append(Parameter(name, " ".join(kind), "*" in text))
        return parameters

    def accepts(self, *inputs: Tensor) -> bool:
        """Whether to launch: the inputs are plain float32, and the kernel has passed its check."""
        plain = all(
            why_no_kernels(tensor.device) is None
            and tensor.dtype == torch.float32
            and is_plain(tensor)
            for tensor in inputs
        )
        return plain and self.fault(inputs[0].device) is None

    def launch(
        self, blocks: int, threads: int, *arguments: Tensor | float, shared_bytes: int = 0
    ) -> None:
        """Run on the tensors' device and PyTorch's current stream there, with no copies.

        Args:
            shared_bytes: The size of the kernel's ``extern __shared__`` array.
        """
        if len(arguments) != len(self.parameters):
            raise KernelError(
                f"{self.name} takes {len(self.parameters)} arguments, not {len(arguments)}."
            )
        values = tuple(map(self._convert, self.parameters, arguments))
        device, *others = {value.device for value in arguments if isinstance(value, Tensor)}
        if others or device.type != _DEVICE_TYPE:
            raise KernelError(f"{self.name} needs all its tensors on one CUDA device.")
        if blocks:
            try:
                self._run(device, int(blocks), int(threads), int(shared_bytes), values)
            except MemoryError:
                raise
            except Exception as error:
                raise KernelError(f"kernel {self.name} failed: {error}. {_WAY_OUT}") from error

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

    def _convert(self, parameter: Parameter, value: Tensor | float) -> np.generic:
        # CuPy checks nothing, and would pass a Python float as a double.
        dtype, scalar = _TYPES[parameter.type]
        if not parameter.pointer:
            number: Any = value
            if isinstance(number, Real if dtype.is_floating_point else Integral):
                with suppress(OverflowError):  # A NumPy integer would wrap around in silence.
                    return scalar(float(value) if dtype.is_floating_point else int(value))
            raise KernelError(f"{self.name}: {parameter.name} must fit a C {parameter.type}.")
        if not (isinstance(value, Tensor) and value.dtype == dtype and value.is_contiguous()):
            raise KernelError(f"{self.name}: {parameter.name} must be a contiguous {dtype} tensor.")
        return np.uint64(value.data_ptr())

    @cached_property
    def _function(self) -> Any:
        import cupy

        return cupy.RawKernel(self.source, self.name, options=("--std=c++17",))

    def _run(
        self,
        device: torch.device,
        blocks: int,
        threads: int,
        shared_bytes: int,
        values: tuple[np.generic, ...],
    ) -> None:
        import cupy

        stream = torch.cuda.current_stream(device)
        with cupy.cuda.Device(device.index), cupy.cuda.Stream.from_external(stream):
            if shared_bytes > SHARED_BYTES:
                self._function.max_dynamic_shared_size_bytes = most_shared_bytes(device)
            self._function((blocks,), (threads,), values, shared_mem=shared_bytes)
