"""The one launcher for ``kernels/*.cu``, and the choice between a kernel and PyTorch."""

import os
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass
from functools import cache, cached_property
from importlib.util import find_spec
from typing import Any

import numpy as np
import torch
from torch import Tensor

from gaittorch.runtime.errors import KernelError
from gaittorch.runtime.files import KERNELS

_TYPES: dict[str, tuple[torch.dtype, type[np.generic]]] = {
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
    """

    def __init__(self, name: str, example: Callable[[torch.device], Tensor]) -> None:
        self.name = name
        self.example = example
        self._trusted: set[torch.device] = set()

    @cached_property
    def source(self) -> str:
        return (KERNELS / f"{self.name}.cu").read_text(encoding="utf-8")

    @cached_property
    def parameters(self) -> list[Parameter]:
        signature = re.findall(rf"\bvoid {self.name}\(([^)]*)\)", self.source)[0]
        parameters = []
        for text in re.sub(r"//.*|\b(const|__restrict__)\b", "", signature).split(","):
            *kind, name = text.replace("*", " ").split()
            parameters.append(Parameter(name, " ".join(kind), "*" in text))
        return parameters

    def accepts(self, tensor: Tensor) -> bool:
        """Whether to launch. Subclasses, such as fake tensors, may have no memory to point at."""
        return (
            type(tensor) is Tensor
            and not (tensor.requires_grad and torch.is_grad_enabled())
            and why_no_kernels(tensor.device) is None
        )

    def launch(self, blocks: int, threads: int, *arguments: Tensor | float) -> None:
        """Run on the tensors' device and PyTorch's current stream there, with no copies."""
        if len(arguments) != len(self.parameters):
            raise KernelError(
                f"{self.name} takes {len(self.parameters)} arguments, not {len(arguments)}."
            )
        values = tuple(map(self._convert, self.parameters, arguments))
        device, *others = {value.device for value in arguments if isinstance(value, Tensor)}
        if others or device.type != _DEVICE_TYPE:
            raise KernelError(f"{self.name} needs all its tensors on one CUDA device.")
        if blocks:
            self.verify(device)
            try:
                self._run(device, blocks, threads, values)
            except Exception as error:
                raise KernelError(f"kernel {self.name} failed: {error}. {_WAY_OUT}") from error

    def verify(self, device: torch.device) -> None:
        """Raise unless the kernel agrees with its definition. Runs once for each device."""
        if device in self._trusted:
            return
        self._trusted.add(device)  # The example launches too, and must not come back here.
        try:
            with pytorch_only():
                expected = self.example(device)
            if not torch.allclose(self.example(device), expected, rtol=1e-4, atol=1e-6):
                raise KernelError(
                    f"kernel {self.name} disagrees with its definition on {device}. {_WAY_OUT}"
                )
        except BaseException:
            self._trusted.discard(device)
            raise

    def _convert(self, parameter: Parameter, value: Tensor | float) -> np.generic:
        # CuPy checks nothing, and would pass a Python float as a double.
        dtype, scalar = _TYPES[parameter.type]
        if not parameter.pointer:
            if isinstance(value, float | int if dtype.is_floating_point else int):
                with suppress(OverflowError):
                    return scalar(value)
            raise KernelError(f"{self.name}: {parameter.name} must fit a C {parameter.type}.")
        if not (isinstance(value, Tensor) and value.dtype == dtype and value.is_contiguous()):
            raise KernelError(f"{self.name}: {parameter.name} must be a contiguous {dtype} tensor.")
        return np.uint64(value.data_ptr())

    @cached_property
    def _function(self) -> Any:
        import cupy

        return cupy.RawKernel(self.source, self.name)

    def _run(
        self, device: torch.device, blocks: int, threads: int, values: tuple[np.generic, ...]
    ) -> None:
        import cupy

        stream = torch.cuda.current_stream(device)
        with cupy.cuda.Device(device.index), cupy.cuda.Stream.from_external(stream):
            self._function((blocks,), (threads,), values)
