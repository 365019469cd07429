"""Launching ``kernels/*.py``: a Python function for one item, compiled for a CPU or for a GPU.

docs/kernels.md says what such a function may contain. Neither compiler is imported until a kernel
first runs.
"""

import linecache
import math
import threading
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache, cached_property, partial
from importlib.util import module_from_spec, spec_from_file_location
from itertools import pairwise
from pathlib import Path
from types import FunctionType
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from gaittorch.runtime import primitives
from gaittorch.runtime.errors import KernelError
from gaittorch.runtime.files import KERNELS, digest
from gaittorch.runtime.kernels import Kernel, on_torch_stream
from gaittorch.runtime.memory import tile_bytes
from gaittorch.runtime.threads import free_threads, threaded_map

_BYTES_PER_PART = 1 << 20  # Less than this is done before another thread has woken.
_PARTS_PER_THREAD = 2
_BLOCK_THREADS = 64
_MAX_GPU_THREADS = 1 << 18  # About what the largest GPU holds at once.
_NUMBA_OPTIONS = {
    "nogil": True,
    "error_model": "numpy",  # Division does not look for zero.
    "fastmath": {"reassoc", "nsz"},  # Sums may use vector instructions. NaN keeps its meaning.
    "_nrt": False,  # Nothing is allocated, so threads need not share counts of references.
}
_compiling = threading.Lock()
_GPU_LOOP = """\
def {}(items, {}):
    thread = jit.grid(1)
    for item in range(thread, items, jit.gridsize(1)):
        function(item, {})
"""


Constants = dict[str, int]


class Workspace(NamedTuple):
    """An argument that reaches the function as an array of its own, with arbitrary contents."""

    dtype: torch.dtype
    size: int


class ItemKernel(Kernel):
    """The function ``name`` in ``kernels/<file>.py``, whose first parameter is an item's number."""

    device_types = ("cpu", "cuda")

    def __init__(
        self, file: str, name: str, example: Callable[[torch.device], Tensor], *, atol: float = 1e-6
    ) -> None:
        super().__init__(name, example, atol=atol)
        self.path = KERNELS / f"{file}.py"
        self._cpu_loops: dict[object, Any] = {}

    def launch(self, items: int, *arguments: Any, **constants: int) -> None:
        """Call the function for each item, in no set order, on the device of the tensors.

        The arguments are contiguous tensors, which are not copied; workspaces; and numbers. Whole
        ones arrive as int64, and others as float32. ``constants`` replace those of the kernel's
        file, and each set of them is compiled by itself.
        """
        tensors = [value for value in arguments if isinstance(value, Tensor)]
        device = tensors[0].device
        if not all(tensor.device == device and tensor.is_contiguous() for tensor in tensors):
            raise KernelError(f"{self.name} needs contiguous tensors on one device.")
        if items:
            with self._reporting_failure():
                run = self._run_on_cpu if device.type == "cpu" else self._run_on_gpu
                run(device, items, [_as_scalar(value) for value in arguments], constants)

    def _run_on_cpu(
        self, device: torch.device, items: int, arguments: list[Any], constants: Constants
    ) -> None:
        tensors = [value for value in arguments if isinstance(value, Tensor)]
        arrays = [v.numpy(force=True) if isinstance(v, Tensor) else v for v in arguments]

        def run_part(loop: Any, span: tuple[int, int]) -> None:
            own = [
                torch.empty(value.size, dtype=value.dtype, device=device).numpy()
                if isinstance(value, Workspace)
                else value
                for value in arrays
            ]
            loop(*span, *own)

        dtypes = (value.dtype for value in arguments if isinstance(value, (Tensor, Workspace)))
        variant = *dtypes, *constants.items()
        if variant not in self._cpu_loops:
            with _vectorising_unrolled_loops():
                loop = self._cpu_loops.get(variant) or self._new_cpu_loop(variant, constants)
                run_part(loop, (0, 0))  # It is compiled, or loaded, by its first call.
                self._cpu_loops[variant] = loop
        threads = free_threads(device)
        worth = sum(tensor.nbytes for tensor in tensors) // _BYTES_PER_PART + 1
        parts = min(items, worth, _PARTS_PER_THREAD * threads) if threads > 1 else 1
        spans = pairwise(items * part // parts for part in range(parts + 1))
        list(threaded_map(partial(run_part, self._cpu_loops[variant]), spans, device))

    def _run_on_gpu(
        self, device: torch.device, items: int, arguments: list[Any], constants: Constants
    ) -> None:
        import cupy

        spaces = [value for value in arguments if isinstance(value, Workspace)]
        thread_bytes = sum(space.size * space.dtype.itemsize for space in spaces)
        threads = min(items, _MAX_GPU_THREADS, tile_bytes(device) // max(thread_bytes, 1) or 1)
        block = min(threads, _BLOCK_THREADS)
        blocks = math.ceil(threads / block)

        def as_tensor(value: Any) -> Any:
            if not isinstance(value, Workspace):
                return value
            # Interleaved, so that neighbouring threads use neighbouring memory.
            return torch.empty(value.size, blocks * block, dtype=value.dtype, device=device).T

        held = [as_tensor(value) for value in arguments]
        loop = self._gpu_loop(
            tuple(isinstance(value, Workspace) for value in arguments), **constants
        )
        with on_torch_stream(device):
            arrays = [cupy.asarray(v.detach()) if isinstance(v, Tensor) else v for v in held]
            loop(blocks, block, (np.int64(items), *arrays))

    @cached_property
    def _function(self) -> Any:
        """It is found by its path, since a checkout keeps it beside the package."""
        spec: Any = spec_from_file_location(__name__, self.path)
        module = module_from_spec(spec)
        spec.loader.exec_module(module)
        return getattr(module, self.name)

    def _new_cpu_loop(self, variant: object, constants: Constants) -> Any:
        import numba

        inline = partial(numba.njit, forceinline=True, **_NUMBA_OPTIONS)
        function = _compile(self._function, inline, **constants)
        loop = FunctionType(_each_item.__code__, globals() | {"_function": function})
        # Numba's cache goes by this name and this file, and would miss an edit to the kernel's.
        # Variants that shared a name could also be mixed up by processes that compile at once.
        sources = self.path.read_bytes(), Path(primitives.__file__).read_bytes()
        loop.__qualname__ = f"{self.name}_{digest(*sources, variant)[:12]}"
        compiled = numba.njit(loop, **_NUMBA_OPTIONS)
        with suppress(RuntimeError):  # Neither the package nor the user's cache can be written to.
            compiled.enable_caching()
        return compiled

    @cache  # noqa: B019  (Kernels last as long as the program.)
    def _gpu_loop(self, is_workspace: tuple[bool, ...], **constants: int) -> Any:
        """The CUDA kernel for such arguments. CuPy's JIT takes no ``*arguments``, only source."""
        import cupy
        from cupyx import jit

        names = [f"argument{place}" for place in range(len(is_workspace))]
        own = [f"{n}[thread]" if kind else n for n, kind in zip(names, is_workspace, strict=True)]
        source = _GPU_LOOP.format(self.name, ", ".join(names), ", ".join(own))
        file = f"<loop of {self.name}>"
        linecache.cache[file] = len(source), None, source.splitlines(keepends=True), file
        with warnings.catch_warnings(action="ignore", category=FutureWarning):  # "Experimental".
            # NumPy's rules for types, with 64-bit literals, are the nearest to Numba's.
            function = _compile(
                self._function, jit.rawkernel(mode="numpy", device=True), np=cupy, **constants
            )
            namespace = {"jit": jit, "function": function}
            exec(compile(source, file, "exec"), namespace)
            return jit.rawkernel(mode="numpy")(namespace[self.name])


def _compile(function: FunctionType, compiler: Callable[[Any], Any], **names: Any) -> Any:
    """Compile a copy of a function and of those that it calls, with these global ``names``."""

    @cache
    def compiled(original: FunctionType) -> Any:
        namespace = original.__globals__ | names
        for name in original.__code__.co_names:
            if isinstance(helper := namespace.get(name), FunctionType):
                namespace[name] = compiled(helper)
        return compiler(FunctionType(original.__code__, namespace))

    return compiled(function)


@contextmanager
def _vectorising_unrolled_loops() -> Iterator[None]:
    """Numba has only a global switch for this, which makes block matching three times as fast."""
    from numba import config

    with _compiling:
        before, config.SLP_VECTORIZE = config.SLP_VECTORIZE, 1
        try:
            yield
        finally:
            config.SLP_VECTORIZE = before


def _as_scalar(value: Any) -> Any:
    if isinstance(value, (Tensor, Workspace)):
        return value
    return np.float32(value) if isinstance(value, (float, np.floating)) else np.int64(value)


_function: Any = None  # Each kernel's copy of the loop has its own.


def _each_item(start: int, stop: int, *arguments: Any) -> None:
    for item in range(start, stop):
        _function(item, *arguments)
