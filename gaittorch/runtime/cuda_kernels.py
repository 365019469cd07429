"""Launching ``kernels/*.cu``: CUDA C in which the threads of a block cooperate."""

import re
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from numbers import Integral, Real
from typing import Any

import numpy as np
import torch
from torch import Tensor

from gaittorch.runtime.errors import KernelError
from gaittorch.runtime.files import KERNELS
from gaittorch.runtime.kernels import Kernel, on_torch_stream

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


def most_shared_bytes(device: torch.device) -> int:
    """The shared memory that a block may have on this GPU."""
    properties: Any = torch.cuda.get_device_properties(device)  # Its stubs lack this field.
    return properties.shared_memory_per_block_optin


def team_size(items: int, each: int, most: int) -> int:
    """The least power of 2, up to ``most``, of threads that share ``items`` at ``each`` apiece."""
    return min(1 << (-(-items // each) - 1).bit_length(), most)


@dataclass(frozen=True)
class Parameter:
    """One parameter of a kernel's C signature."""

    name: str
    type: str
    pointer: bool


class CudaKernel(Kernel):
    """The function ``name`` in ``kernels/<name>.cu``."""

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
        if others or device.type not in self.device_types:
            raise KernelError(f"{self.name} needs all its tensors on one CUDA device.")
        if blocks:
            with self._reporting_failure():
                self._run(device, int(blocks), int(threads), int(shared_bytes), values)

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
        with on_torch_stream(device):
            if shared_bytes > SHARED_BYTES:
                self._function.max_dynamic_shared_size_bytes = most_shared_bytes(device)
            self._function((blocks,), (threads,), values, shared_mem=shared_bytes)
