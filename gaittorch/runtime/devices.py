"""Choosing a device, and keeping float32 arithmetic the same on all of them."""

import re
import sys
import threading
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager

import torch
from torch.autograd import forward_ad

from gaittorch.runtime.errors import InputError

DeviceLike = str | torch.device
CPU = torch.device("cpu")

_precisions: list[str] = []
_precision_lock = threading.Lock()


def resolve_device(device: DeviceLike = "auto") -> torch.device:
    """Turn ``auto``, ``cpu`` or ``cuda[:N]`` into a device that this machine has."""
    name = str(device)
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
    if name == "cpu":
        return torch.device("cpu")
    if not (match := re.fullmatch(r"cuda(?::(\d+))?", name)):
        raise InputError(f"unknown device {name!r}. Choose from: auto, cpu, cuda, cuda:N.")
    if reason := why_no_gpu():
        raise InputError(f"device {name} was asked for, but {reason} Or use --device cpu.")
    count = torch.cuda.device_count()
    if int(match[1] or 0) >= count:
        raise InputError(
            f"device {name} was asked for, but PyTorch sees {count} CUDA devices. "
            "Use --device cpu, or run `gaittorch doctor`."
        )
    return torch.device("cuda", int(match[1]) if match[1] else torch.cuda.current_device())


def why_no_gpu() -> str | None:
    """Why PyTorch can use no GPU and what to install, as sentences, or ``None`` if it can."""
    if torch.cuda.is_available():
        return None
    if not torch.version.cuda:
        return "PyTorch is a CPU build. For an NVIDIA GPU, install one for CUDA (docs/install.md)."
    # This count comes from the driver alone, so it includes cards that CUDA cannot start.
    if not torch.cuda.device_count():
        return "PyTorch finds no NVIDIA GPU and driver."
    return (
        f"CUDA {torch.version.cuda}, which PyTorch is built for, cannot start on this GPU. Its "
        "driver is most likely too old: CUDA 13 needs version 580 or later, and `nvidia-smi` shows "
        "yours. Install a newer driver, or a PyTorch for CUDA 12 (docs/install.md)."
    )


def device_name(device: torch.device) -> str:
    """The card's name, or the CPU's thread count, for the record of a run."""
    if device.type == "cuda":
        return f"{device} ({torch.cuda.get_device_name(device)})"
    return f"cpu ({torch.get_num_threads()} threads)"


def is_asynchronous(device: torch.device) -> bool:
    """Whether the device runs behind the program, so that reading a value from it stalls both."""
    return device.type != "cpu"


def is_traced() -> bool:
    """Whether PyTorch is recording this thread's operations, and would miss any others."""
    fx = sys.modules.get("torch.fx.experimental.proxy_tensor")  # Slow to import, unless in use.
    recording = torch.compiler.is_compiling() or torch.jit.is_tracing()  # type: ignore[attr-defined]
    return recording or (fx is not None and fx.get_proxy_mode() is not None)


def is_plain(tensor: torch.Tensor) -> bool:
    """Whether its memory is all there is to it, so that a kernel or another thread can use it.

    It is not if it is fake, traced, batched by ``vmap``, or differentiated in either mode.
    """
    return (
        type(tensor) is torch.Tensor
        and not (tensor.requires_grad and torch.is_grad_enabled())
        and not is_traced()
        and torch.func.debug_unwrap(tensor, recurse=False) is tensor
        and forward_ad.unpack_dual(tensor).tangent is None
    )


def constant(values: Sequence[object], dtype: torch.dtype, device: torch.device) -> torch.Tensor:
    """A small table. One made on a GPU itself would wait for all the work that is queued there."""
    return torch.tensor(values, dtype=dtype, device="cpu").to(device, non_blocking=True)


def synchronize(device: torch.device) -> None:
    """Wait for queued work, so that a clock reads true."""
    if device.type == "cuda":
        torch.cuda.synchronize(device)


@contextmanager
def full_precision() -> Iterator[None]:
    """Keep TF32 and autocast out of matrix products, whatever the caller has switched on."""
    matmul = torch.backends.cuda.matmul
    # It is one setting for all threads, so the last to leave restores what the first found.
    with _precision_lock:
        _precisions.append(matmul.fp32_precision)
        matmul.fp32_precision = "ieee"
    try:
        with ExitStack() as stack:
            for kind in filter(torch.is_autocast_enabled, ("cpu", "cuda")):
                stack.enter_context(torch.autocast(kind, enabled=False))
            yield
    finally:
        with _precision_lock:
            matmul.fp32_precision = _precisions.pop()


@contextmanager
def seeded(seed: int, device: torch.device) -> Iterator[None]:
    """Seed PyTorch inside the block, and leave the caller's random state as it was."""
    if not 0 <= seed < 2**63:
        raise InputError(f"seed must be from 0 to 2**63 - 1, not {seed}.")
    with torch.random.fork_rng([device] if device.type == "cuda" else []):
        torch.default_generator.manual_seed(seed)
        if device.type == "cuda":
            torch.cuda.default_generators[device.index].manual_seed(seed)
        yield
