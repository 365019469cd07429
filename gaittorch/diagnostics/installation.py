"""What this machine has, and which code will run on it."""

import torch

import gaittorch.methods  # noqa: F401  (Between them, the methods use every kernel.)
from gaittorch.runtime.devices import DeviceLike, device_name, resolve_device, why_no_gpu
from gaittorch.runtime.files import cache_root
from gaittorch.runtime.kernels import ALL_KERNELS, has_cupy
from gaittorch.runtime.memory import budget_bytes, format_bytes
from gaittorch.runtime.versions import versions


def doctor(device: DeviceLike = "auto") -> str:
    """Describe the installation. Each kernel that could run is checked against its definition.

    Args:
        device: ``auto``, ``cpu`` or ``cuda[:N]``.

    Returns:
        A line each for the versions, the GPUs, the memory budget, the cache and every kernel.

    Example:
        >>> import gaittorch
        >>> print(gaittorch.doctor("cpu"))
        Versions ...
    """
    device = resolve_device(device)
    reason = why_no_gpu()
    if reason:
        gpus = f"none in use: {reason}"
    else:
        cards = (torch.device("cuda", index) for index in range(torch.cuda.device_count()))
        gpus = ", ".join(map(device_name, cards))
    cuda = (torch.version.cuda or "13").partition(".")[0]
    rows = {
        "Versions": ", ".join(f"{name} {number}" for name, number in versions().items()),
        "GPUs": gpus,
        "Device": device_name(device),
        "CuPy": "installed" if has_cupy() else f"not installed; pip install cupy-cuda{cuda}x",
        "Budget": format_bytes(budget_bytes(device)),
        "Cache": str(cache_root()),
    }
    for kernel in ALL_KERNELS:
        reason = kernel.why_not(device) or kernel.fault(device)
        rows[kernel.name] = f"PyTorch path ({reason})" if reason else "kernel, checked"
    width = max(map(len, rows))
    return "\n".join(f"{name:<{width}} {value}" for name, value in rows.items())
