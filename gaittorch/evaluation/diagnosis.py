"""What this machine has, and which code will run on it."""

import platform

import numpy as np
import sklearn
import torch

from gaittorch import __version__
from gaittorch.models import adaptation, estimator_errors, pair_solver
from gaittorch.ops import motion, orientations, patterns
from gaittorch.runtime.devices import DeviceLike, device_name, resolve_device, why_no_gpu
from gaittorch.runtime.files import cache_root
from gaittorch.runtime.kernels import has_cupy, why_no_kernels
from gaittorch.runtime.memory import budget_bytes, format_bytes

KERNELS = (
    patterns.KERNEL,
    motion.KERNEL,
    orientations.KERNEL,
    pair_solver.KERNEL,
    estimator_errors.FILTER_KERNEL,
    estimator_errors.NORMS_KERNEL,
    adaptation.KERNEL,
)


def versions() -> dict[str, str]:
    return {
        "gaittorch": __version__,
        "python": platform.python_version(),
        "torch": str(torch.__version__),
        "numpy": np.__version__,
        "scikit-learn": sklearn.__version__,
    }


def doctor(device: DeviceLike = "auto") -> str:
    """Describe the installation. Each kernel that could run is checked against its definition."""
    where = resolve_device(device)
    if reason := why_no_gpu():
        gpus = f"none in use: {reason}"
    else:
        cards = (torch.device("cuda", index) for index in range(torch.cuda.device_count()))
        gpus = ", ".join(map(device_name, cards))
    cuda = (torch.version.cuda or "13").partition(".")[0]
    rows = {
        "Versions": ", ".join(f"{name} {number}" for name, number in versions().items()),
        "GPUs": gpus,
        "Device": device_name(where),
        "CuPy": "installed" if has_cupy() else f"not installed; pip install cupy-cuda{cuda}x",
        "Budget": format_bytes(budget_bytes(where)),
        "Cache": str(cache_root()),
    }
    for kernel in KERNELS:
        reason = why_no_kernels(where) or kernel.fault(where)
        rows[kernel.name] = f"PyTorch path ({reason})" if reason else "CUDA kernel, checked"
    width = max(map(len, rows))
    return "\n".join(f"{name:<{width}} {value}" for name, value in rows.items())
