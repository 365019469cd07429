"""The places where kernels run in the tests, and a way to compare them with their definitions."""

from functools import partial

import torch

from gaittorch import ops
from gaittorch.models import AdaptiveLaw
from gaittorch.models.dynamics.estimator_errors import filtered_drive, mean_norms
from gaittorch.runtime.cuda_kernels import CudaKernel
from gaittorch.runtime.item_kernels import ItemKernel
from gaittorch.runtime.kernels import ALL_KERNELS, pytorch_only
from tests import host_cuda
from tests.host_cuda import items


def open_target(name, monkeypatch):
    """The device of ``cpu``, ``cuda`` or ``host``, and the names of the kernels launched there.

    ``host`` runs the GPU's code on the CPU.
    """
    if name == "host":
        host_cuda.install(monkeypatch)
        items.install(monkeypatch)
    launched = []
    for kind in CudaKernel, ItemKernel:

        def launch(kernel, size, *arguments, original=kind.launch, **options):
            launched.extend([kernel.name] if size else [])
            original(kernel, size, *arguments, **options)

        monkeypatch.setattr(kind, "launch", launch)
    return torch.device("cuda", 0) if name == "cuda" else torch.device("cpu"), launched


def both_paths(target, name, function):
    """The results of ``function`` with the kernel of this name, and by its definition."""
    device, launched = target
    assert not next(kernel for kernel in ALL_KERNELS if kernel.name == name).fault(device)
    launched.clear()
    with pytorch_only():
        expected = function()
    assert not launched
    result = function()
    assert name in launched
    return result, expected


def scattered(device, *shape):
    """Noise from 0 to 1 that is not contiguous."""
    return torch.rand(*shape, 2, device=device)[..., 0]


def all_valid(values):
    return torch.ones(values.shape[:2], dtype=torch.bool, device=values.device)


# Each takes two tensors of shape (N, 8, 8).
OPERATIONS = {
    "smooth": lambda a, b: ops.smooth(a + b),
    "gradient_histograms": lambda a, b: ops.hog(a + b, cells_per_block=1),
    "local_patterns": lambda a, b: ops.fuzzy_lbp(a + b),
    "subpixel_motion": ops.subpixel_motion,
    "orientation_histograms": partial(ops.orientation_histograms, cell=4, bins=3),
    "estimator_filter": lambda a, b: filtered_drive(
        a, b, all_valid(a), step_s=0.1, b=0.5, rows=8 * len(a)
    ),
    "estimator_norms": lambda a, b: mean_norms(a.clone(), b[:, 0], all_valid(a)[:, 0].long()),
    "adaptive_law": lambda a, b: AdaptiveLaw().coefficients(a, b, all_valid(a), 0.04),
}
