"""What this machine has, and which code will run on it."""

import platform

import numpy as np
import sklearn
import torch

from gaittorch import __version__
from gaittorch.models import adaptation, estimator_errors, pair_solver
from gaittorch.ops import motion, orientations, patterns
from gaittorch.runtime.devices import DeviceLike, device_name, resolve_device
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
    """Describe the installation. Each kernel in use is checked, and raises if it is wrong."""
    where = resolve_device(device)
    cards = [device_name(torch.device("cuda", i)) for i in range(torch.cuda.device_count())]
    build = f"built for CUDA {torch.version.cuda}" if torch.version.cuda else "a CPU build"
    rows = {
        "Versions": ", ".join(f"{name} {number}" for name, number in versions().items()),
        "GPUs": ", ".join(cards) or f"none that PyTorch ({build}) can see",
        "Device": device_name(where),
        "CuPy": "installed" if has_cupy() else "not installed; the extras cuda12 and cuda13 add it",
        "Budget": format_bytes(budget_bytes(where)),
        "Cache": str(cache_root()),
    }
    for kernel in KERNELS:
        if not (reason := why_no_kernels(where)):
            kernel.verify(where)
        rows[kernel.name] = f"PyTorch path ({reason})" if reason else "CUDA kernel, checked"
    width = max(map(len, rows))
    return "\n".join(f"{name:<{width}} {value}" for name, value in rows.items())
