"""A stand-in for CuPy that compiles kernels for the host, so that the real launcher runs them."""

import ctypes
import os
import subprocess
import sys
import tempfile
from contextlib import nullcontext
from functools import cache
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import torch

from gaittorch.ops import KERNELS
from gaittorch.runtime import kernels


@cache
def _compiled(source, name, flags):
    entry = f'extern "C" void run(unsigned b, unsigned t, void** a) {{ launch({name}, b, t, a); }}'
    header = Path(__file__).with_name("cuda.h")
    environment = {key: value for key, value in os.environ.items() if key != "LD_PRELOAD"}
    with tempfile.TemporaryDirectory() as folder:
        command = ["g++", "-std=c++20", "-O1", "-g", "-shared", "-fPIC", "-pthread", *flags]
        command += ["-include", header, "-x", "c++", "-", "-o", f"{folder}/kernel.so"]
        subprocess.run(command, input=source + entry, text=True, check=True, env=environment)
        return ctypes.CDLL(f"{folder}/kernel.so")


def install(monkeypatch, flags=()):
    """Make CPU tensors take the kernel path. Returns the list of names launched, as it grows."""
    launched = []

    def raw_kernel(source, name):
        def call(grid, block, values):
            assert all(isinstance(value, np.generic) for value in values)
            launched.append(name)
            arrays = [np.array(value) for value in values]
            pointers = (ctypes.c_void_p * len(arrays))(*(array.ctypes.data for array in arrays))
            _compiled(source, name, flags).run(*grid, *block, pointers)

        return call

    cuda = SimpleNamespace(Device=nullcontext, Stream=SimpleNamespace(from_external=nullcontext))
    monkeypatch.setitem(sys.modules, "cupy", SimpleNamespace(RawKernel=raw_kernel, cuda=cuda))
    monkeypatch.setattr(torch.cuda, "current_stream", lambda device: None)
    monkeypatch.setattr(kernels, "_DEVICE_TYPE", "cpu")
    monkeypatch.setattr(kernels, "has_cupy", lambda: True)
    for kernel in KERNELS:
        monkeypatch.setattr(kernel, "_trusted", set())
        monkeypatch.setitem(vars(kernel), "_function", raw_kernel(kernel.source, kernel.name))
    return launched
