"""Running on the host the CUDA C that CuPy's JIT makes of ``kernels/*.py``.

The real launcher and CuPy's own translation are used. That takes CuPy's private names, since its
public ones need a GPU.
"""

import ctypes
import subprocess
import tempfile
from contextlib import nullcontext
from functools import cache
from pathlib import Path

import numpy as np

from gaittorch.runtime import item_kernels
from gaittorch.runtime.item_kernels import ItemKernel
from tests import host_cuda


@cache
def _translate(function, mode, types):
    from cupyx.jit import _compile, _cuda_types

    return _compile.transpile(function, ['extern "C"', "__global__"], mode, types, _cuda_types.void)


@cache
def _build(code, name):
    code = code.replace('#include "cupy/float16.cuh"', "")
    code += f'\nextern "C" bool run(int b, int t, void** a) {{ return launch({name}, b, t, a); }}'
    with tempfile.TemporaryDirectory() as folder:
        command = ["g++", "-std=c++20", "-shared", "-fPIC", "-o", f"{folder}/kernel.so"]
        command += ["-include", Path(__file__).with_name("arrays.h"), "-x", "c++", "-"]
        subprocess.run(command, input=code, text=True, check=True)
        run = ctypes.CDLL(f"{folder}/kernel.so").run
    run.restype = ctypes.c_bool
    return run


def _type_of(value):
    from cupyx.jit._cuda_types import CArray, Scalar

    if isinstance(value, np.generic):
        return Scalar(value.dtype)
    return CArray(value.dtype, value.ndim, value.flags.c_contiguous, True)


def _bytes_of(value):
    if isinstance(value, np.generic):
        return np.array(value)
    padding = (0,) * (8 - value.ndim)
    return np.array([value.ctypes.data, *value.shape, *padding, *value.strides, *padding])


def nvrtc_log(translation):
    """Compile with CuPy's own headers, for an H100."""
    import cupy
    import nvidia

    own = Path(cupy.__file__).parent / "_core/include"
    folders = own, own / "cupy/_cccl/libcudacxx", own / "cupy/_cccl/thrust", own / "cupy/_cccl/cub"
    options = [f"-I{folder}" for folder in (*folders, Path(nvidia.__path__[0], "cu13/include"))]
    headers = "".join(f"#include <{name}>\n" for name in cupy._core.core._cupy_header_list)
    source = headers + translation.code
    return host_cuda.nvrtc_log(source, 90, "-default-device", *translation.options, *options)


def install(monkeypatch):
    """Send CPU tensors down the GPU's path. Returns each kernel's CUDA C by name, as it runs."""
    import cupy
    from cupyx.jit._interface import _JitRawKernel

    sources = {}

    def call(kernel, blocks, threads, arguments):
        result = _translate(kernel._func, kernel._mode, tuple(map(_type_of, arguments)))
        sources[result.func_name] = result
        values = [_bytes_of(argument) for argument in arguments]
        pointers = (ctypes.c_void_p * len(values))(*(value.ctypes.data for value in values))
        assert _build(result.code, result.func_name)(blocks, threads, pointers), (
            "index out of range"
        )

    monkeypatch.setattr(_JitRawKernel, "__call__", call)
    monkeypatch.setattr(cupy, "asarray", lambda tensor: tensor.numpy())
    monkeypatch.setattr(item_kernels, "on_torch_stream", nullcontext)
    # Few threads, so that each takes several items and uses its workspace again.
    monkeypatch.setattr(item_kernels, "_MAX_GPU_THREADS", 7)
    monkeypatch.setattr(item_kernels, "_BLOCK_THREADS", 4)
    monkeypatch.setattr(ItemKernel, "_run_on_cpu", ItemKernel._run_on_gpu)
    return sources
