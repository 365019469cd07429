"""When kernels run, and how they are compiled and launched."""

import inspect
import os
import runpy
import subprocess
import sys

import numba
import pytest
import torch
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.autograd import forward_ad

import gaittorch
from eval.kernels import jobs
from gaittorch import GaitError, ops
from gaittorch.ops.lbp import KERNEL
from gaittorch.runtime import files, kernels
from gaittorch.runtime.errors import KernelWarning
from gaittorch.runtime.item_kernels import ItemKernel
from gaittorch.runtime.kernels import ALL_KERNELS, pytorch_only
from tests import host_cuda
from tests.host_cuda import items
from tests.runtime.kernel_targets import OPERATIONS, open_target

ITEM_KERNELS = [kernel for kernel in ALL_KERNELS if isinstance(kernel, ItemKernel)]


@pytest.fixture(
    params=[
        "cpu",
        pytest.param("host", marks=pytest.mark.host_cuda),
        pytest.param("cuda", marks=pytest.mark.cuda),
    ]
)
def target(request, monkeypatch):
    return open_target(request.param, monkeypatch)


def test_every_kernel_in_the_folder_is_known():
    names = {file.stem for file in files.KERNELS.glob("*.cu")}
    for file in files.KERNELS.glob("*.py"):
        functions = filter(inspect.isfunction, runpy.run_path(file).values())
        names |= {f.__name__ for f in functions if f.__code__.co_varnames[0] == "item"}
    assert {name for name in names if name[0] != "_"} == {kernel.name for kernel in ALL_KERNELS}


@pytest.mark.host_cuda
@pytest.mark.parametrize("kernel", ITEM_KERNELS, ids=lambda kernel: kernel.name)
def test_what_cupy_makes_of_a_kernel_compiles_with_nvrtc(kernel, monkeypatch):
    sources = items.install(monkeypatch)
    kernel.example(torch.device("cpu"))
    assert "error" not in items.nvrtc_log(sources[kernel.name])


@pytest.mark.parametrize("name", OPERATIONS)
def test_no_kernel_runs_for_gradients_doubles_empty_batches_or_on_request(
    name, target, monkeypatch
):
    (device, launched), operation = target, OPERATIONS[name]
    if reason := next(k for k in ALL_KERNELS if k.name == name).why_not(device):
        pytest.skip(reason)
    a, b = torch.rand(2, 1, 8, 8, device=device)
    operation(a, b)  # The kernel's first-use check launches it.
    launched.clear()
    assert operation(a.clone().requires_grad_(), b).requires_grad
    assert operation(a, b.clone().requires_grad_()).requires_grad
    assert operation(a.double(), b.double()).dtype == torch.float64
    empty = operation(a[:0], b[:0])
    with monkeypatch.context() as patch:
        patch.setenv("GAITTORCH_KERNELS", "0")
        assert empty.shape == (0, *operation(a, b).shape[1:])
    assert not launched
    operation(a, b)
    assert name in launched


def test_no_kernel_runs_under_vmap_or_forward_differentiation(target):
    device, launched = target
    across, down, tangent = torch.rand(3, 2, 1, 8, 8, device=device)
    histograms = OPERATIONS["orientation_histograms"]
    with forward_ad.dual_level():
        dual = forward_ad.make_dual(across[0], tangent[0])
        assert forward_ad.unpack_dual(histograms(dual, down[0])).tangent.any()
    accepted = torch.vmap(lambda images: images + KERNEL.accepts(images))(across)
    assert torch.equal(accepted, across)
    assert not launched


def test_no_kernel_runs_on_fake_tensors(monkeypatch):
    _, launched = open_target("cpu", monkeypatch)
    with FakeTensorMode():
        ops.hog(ops.dynamic_images(torch.zeros(3, 24, 24))[0])
    assert not launched


def test_the_first_check_passes_whatever_the_caller_has_set(target, monkeypatch):
    device, launched = target
    usable = [kernel for kernel in ALL_KERNELS if not kernel.why_not(device)]
    torch.set_default_dtype(torch.float64)
    try:
        with torch.inference_mode(), torch.autocast(device.type), torch.device("meta"):
            for kernel in usable:
                monkeypatch.setattr(kernel, "_faults", {})
                assert not kernel.fault(device)
    finally:
        torch.set_default_dtype(torch.float32)
    assert set(launched) == {kernel.name for kernel in usable}


def test_each_benchmark_runs_the_kernel_that_it_names(store, monkeypatch):
    _, launched = open_target("cpu", monkeypatch)
    host_cuda.install(monkeypatch)
    kind = type(host_cuda.KERNELS[0])
    monkeypatch.setattr(kind, "launch", lambda kernel, *_, **__: launched.append(kernel.name))
    names = set()
    for title, job in jobs(gaittorch.load(store, subjects="1", views="090"), torch.device("cpu")):
        launched.clear()
        job()
        name = title.partition(",")[0]
        assert name in launched
        names.add(name)
    assert names == {kernel.name for kernel in ALL_KERNELS}


@pytest.mark.parametrize("fault", ["disagrees", "fails to run"])
def test_a_faulty_kernel_gives_way_to_its_definition_with_one_warning(fault, device, monkeypatch):
    images = 30 * torch.rand(1, 5, 5, device=device)
    with pytorch_only():
        expected = ops.fuzzy_lbp(images)

    def run(device, items, arguments, constants):
        arguments[-1].fill_(0.5 if fault == "disagrees" else "no number")

    monkeypatch.setattr(kernels, "_TRUSTED_DEVICES", ())
    monkeypatch.setattr(KERNEL, "_faults", {})
    for name in "_run_on_cpu", "_run_on_gpu":
        monkeypatch.setitem(vars(KERNEL), name, run)
    with pytest.warns(KernelWarning, match=f"local_patterns {fault}"):
        assert torch.equal(ops.fuzzy_lbp(images), expected)
    assert torch.equal(ops.fuzzy_lbp(images), expected)
    assert f"PyTorch path ({fault}" in gaittorch.doctor(device)


def test_a_kernel_refuses_tensors_that_it_would_misread():
    for tensors in [torch.zeros(2, 2).T], [torch.zeros(2), torch.zeros(2, device="meta")]:
        with pytest.raises(GaitError, match="contiguous tensors on one device"):
            KERNEL.launch(1, *tensors)


FILL = "def fill(item, values):\n    values[item] = {}\n"
RUN_FILL = """
import sys, torch
from pathlib import Path
from numba.core import caching
from gaittorch.runtime.item_kernels import ItemKernel

def refuse(locator):
    raise PermissionError

caching.InTreeCacheLocator.ensure_cache_path = refuse  # The tests may run as root.
for source in sys.argv[2:]:
    kernel, values = ItemKernel("fill", "fill", None), torch.zeros(1)
    kernel.path = Path(sys.argv[1])
    kernel.path.write_text(source)
    kernel.launch(1, values)
    (loop,) = kernel._cpu_loops.values()
    print(int(values), "cached" if loop.stats.cache_hits else "compiled")
caching.UserWideCacheLocator.ensure_cache_path = refuse
kernel._cpu_loops.clear()
kernel.launch(1, values.zero_())
print(int(values))
"""


@pytest.mark.slow
def test_compiled_code_is_cached_outside_a_read_only_package_until_its_source_changes(tmp_path):
    command = [sys.executable, "-c", RUN_FILL, tmp_path / "fill.py", *map(FILL.format, (1, 1, 22))]
    environment = {name: value for name, value in os.environ.items() if name != "NUMBA_CACHE_DIR"}
    environment["XDG_CACHE_HOME"] = str(tmp_path)
    printed = subprocess.check_output(command, env=environment, text=True)
    assert printed.splitlines() == ["1 compiled", "1 cached", "22 compiled", "22"]


def test_compiling_leaves_numbas_settings_as_they_were(monkeypatch):
    monkeypatch.setattr(KERNEL, "_cpu_loops", {})
    ops.lbp(torch.zeros(1, 3, 3))
    assert numba.config.SLP_VECTORIZE == 0


def test_no_compiler_is_loaded_until_a_kernel_runs(store):
    code = f"import gaittorch, sys; gaittorch.evaluate; print(gaittorch.load({str(store)!r}))"
    code += "; assert not {'numba', 'llvmlite', 'cupy'} & sys.modules.keys()"
    subprocess.run([sys.executable, "-c", code], check=True, capture_output=True)


@pytest.mark.cuda
def test_kernels_follow_the_current_stream():
    with torch.cuda.stream(torch.cuda.Stream()):
        images = torch.zeros(64, 66, 46, device="cuda")
        torch.cuda._sleep(10**8)
        images.uniform_(0, 30)
        result = ops.fuzzy_lbp(images).cpu()
        torch.testing.assert_close(result, ops.fuzzy_lbp(images.cpu()), rtol=1e-4, atol=1e-6)
