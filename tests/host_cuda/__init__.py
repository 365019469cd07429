"""A stand-in for CuPy that compiles ``kernels/*.cu`` for the host, under the real launcher."""

import ctypes
import os
import pickle
import re
import subprocess
import sys
import tempfile
from contextlib import nullcontext
from functools import cache
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import torch

import gaittorch.methods  # noqa: F401  (It brings in every kernel.)
from gaittorch.runtime import cuda_kernels
from gaittorch.runtime.kernels import ALL_KERNELS

KERNELS = [kernel for kernel in ALL_KERNELS if isinstance(kernel, cuda_kernels.CudaKernel)]
SHARED_BYTES = 227 << 10  # An H100's.


def _build(sources, folder, *flags):
    """One library of all the kernels, because the standard headers take most of the time."""
    text = ""
    for name, source in sources:
        code = re.sub(
            r"extern __shared__ (\w+) (\w+)\[\];", r"\1* \2 = (\1*)dynamic_shared;", source
        )
        text += f"""namespace {name}_file {{
{code}
extern "C" void run_{name}(int b, int t, int s, void** a) {{ launch({name}, b, t, s, a); }}
}}
"""
        text += "".join(f"#undef {macro}\n" for macro in re.findall(r"#define (\w+)", source))
    header = Path(__file__).with_name("cuda.h")
    command = ["g++", "-std=c++20", "-g1", "-shared", "-fPIC", "-pthread", *flags]
    command += ["-include", header, "-x", "c++", "-", "-o", f"{folder}/kernels.so"]
    subprocess.run(command, input=text, text=True, check=True)
    return f"{folder}/kernels.so"


@cache
def _compiled(sources):
    with tempfile.TemporaryDirectory() as folder:
        return ctypes.CDLL(_build(sources, folder))


def nvrtc_log(source, architecture, *options):
    """NVRTC's warnings about a source, which must compile. CuPy also sets ``-ftz``."""
    from cuda.bindings import nvrtc

    _, program = nvrtc.nvrtcCreateProgram(source.encode(), b"kernel.cu", 0, [], [])
    words = [
        word.encode() for word in (f"--gpu-architecture=sm_{architecture}", "-ftz=true", *options)
    ]
    nvrtc.nvrtcCompileProgram(program, len(words), words)
    log = bytearray(nvrtc.nvrtcGetProgramLogSize(program)[1])
    nvrtc.nvrtcGetProgramLog(program, log)
    assert nvrtc.nvrtcGetCUBINSize(program)[1], log.decode()
    return log.strip(b"\0 \n").decode()


def install(monkeypatch):
    """Make CPU tensors take the kernel path. Returns the list of names launched, as it grows."""
    launched = []
    sources = tuple((kernel.name, kernel.source) for kernel in KERNELS)

    def raw_kernel(name):
        def call(grid, block, values, shared_mem):
            assert shared_mem <= call.max_dynamic_shared_size_bytes
            assert all(isinstance(value, np.generic) for value in values)
            launched.append(name)
            arrays = [np.array(value) for value in values]
            pointers = (ctypes.c_void_p * len(arrays))(*(array.ctypes.data for array in arrays))
            _compiled(sources)[f"run_{name}"](*grid, *block, shared_mem, pointers)

        call.max_dynamic_shared_size_bytes = 48 << 10
        return call

    monkeypatch.setattr(cuda_kernels, "on_torch_stream", nullcontext)
    properties = SimpleNamespace(shared_memory_per_block_optin=SHARED_BYTES)
    monkeypatch.setattr(torch.cuda, "get_device_properties", lambda device: properties)
    monkeypatch.setattr(cuda_kernels.CudaKernel, "device_types", ("cpu",))
    for kernel in KERNELS:
        monkeypatch.setattr(kernel, "_faults", {})
        monkeypatch.setitem(vars(kernel), "_function", raw_kernel(kernel.name))
    return launched


def record(monkeypatch):
    """Returns a list, as it grows, of each launch and the bytes that it started from."""
    launches, launch = [], cuda_kernels.CudaKernel.launch

    def recording(kernel, blocks, threads, *arguments, shared_bytes=0):
        values = [
            (value.numpy(force=True).tobytes(), True)
            if parameter.pointer
            else (kernel._convert(parameter, value).tobytes(), False)
            for parameter, value in zip(kernel.parameters, arguments, strict=True)
        ]
        launches.append((kernel.name, (blocks, threads, shared_bytes), values))
        launch(kernel, blocks, threads, *arguments, shared_bytes=shared_bytes)

    monkeypatch.setattr(cuda_kernels.CudaKernel, "launch", recording)
    return launches


def sanitized(sanitizer, sources, launches):
    """Repeat recorded launches of these (name, source) pairs in a process under a sanitizer."""
    library = f"-print-file-name=lib{sanitizer[0]}san.so"
    preload = subprocess.check_output(["g++", library], text=True).strip()
    options = {"ASAN_OPTIONS": "detect_leaks=0", "TSAN_OPTIONS": "halt_on_error=1"}
    # The thread sanitizer needs address randomisation off on recent kernels.
    command = ["setarch", "-R", "env", f"LD_PRELOAD={preload}", sys.executable, "-S"]
    with tempfile.TemporaryDirectory() as folder:
        built = _build(sources, folder, f"-fsanitize={sanitizer}")
        return subprocess.run(
            [*command, Path(__file__).with_name("replay.py"), built],
            input=pickle.dumps(launches),
            env=os.environ | options,
            capture_output=True,
        )
