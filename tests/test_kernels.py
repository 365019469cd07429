import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import torch

from gaittorch import GaitError, ops
from gaittorch.ops import KERNELS
from gaittorch.ops.patterns import KERNEL
from gaittorch.runtime import files
from gaittorch.runtime.kernels import Kernel, pytorch_only
from tests import host_cuda

needs_compiler = pytest.mark.skipif(
    not (os.environ.get("CI") or (sys.platform == "linux" and shutil.which("g++"))),
    reason="needs g++ on Linux",
)


@pytest.fixture(
    params=[
        pytest.param("host", marks=needs_compiler),
        pytest.param("cuda", marks=pytest.mark.cuda),
    ]
)
def target(request, monkeypatch):
    """A device on which kernels run, and the launches made there."""
    if request.param == "host":
        return torch.device("cpu"), host_cuda.install(monkeypatch)
    launched, run = [], Kernel._run
    monkeypatch.setattr(Kernel, "_run", lambda k, *args: launched.append(k.name) or run(k, *args))
    return torch.device("cuda", 0), launched


def test_every_source_file_is_a_listed_kernel():
    assert {file.stem for file in files.KERNELS.glob("*.cu")} == {k.name for k in KERNELS} != set()


@pytest.mark.parametrize("architecture", [75, 80, 90])
@pytest.mark.parametrize("kernel", KERNELS, ids=lambda kernel: kernel.name)
def test_kernels_compile_with_nvrtc(kernel, architecture):
    if not (os.environ.get("CI") or torch.version.cuda):
        pytest.skip("NVRTC comes with the CUDA builds of PyTorch")
    from cuda.bindings import nvrtc

    _, program = nvrtc.nvrtcCreateProgram(kernel.source.encode(), b"kernel.cu", 0, [], [])
    options = [f"--gpu-architecture=sm_{architecture}".encode(), b"-ftz=true"]
    (status,) = nvrtc.nvrtcCompileProgram(program, len(options), options)
    log = bytearray(nvrtc.nvrtcGetProgramLogSize(program)[1])
    nvrtc.nvrtcGetProgramLog(program, log)
    assert (status, log.strip(b"\0 \n")) == (nvrtc.nvrtcResult.NVRTC_SUCCESS, b"")
    assert nvrtc.nvrtcGetCUBINSize(program)[1] > 0


@pytest.mark.parametrize(
    ("shape", "options"),
    [
        ((1, 3, 3), {}),
        ((2, 19, 37), {"threshold": 2, "regions": "3x2"}),
        ((1, 66, 46), {"regions": 10, "uniform": True}),
        ((3, 5, 131), {"regions": "rows"}),
    ],
)
def test_fuzzy_lbp_matches_its_definition(shape, options, target):
    device, launched = target
    images = (30 * torch.rand(shape[::-1], device=device)).permute(2, 1, 0)
    result = ops.fuzzy_lbp(images, **options), ops.lbp(images.round())
    count = len(launched)
    with pytorch_only():
        expected = ops.fuzzy_lbp(images, **options), ops.lbp(images.round())
    assert len(launched) == count >= 2
    torch.testing.assert_close(result, expected, rtol=1e-4, atol=1e-6)


def test_no_kernel_runs_for_gradients_doubles_empty_batches_or_on_request(target, monkeypatch):
    device, launched = target
    images = torch.rand(1, 5, 5, device=device)
    assert ops.fuzzy_lbp(images.clone().requires_grad_()).requires_grad
    assert ops.fuzzy_lbp(images.double()).dtype == torch.float64
    assert ops.fuzzy_lbp(images[:0]).shape == (0, 256)
    monkeypatch.setenv("GAITTORCH_KERNELS", "0")
    ops.fuzzy_lbp(images)
    assert not launched


@pytest.mark.parametrize(
    ("place", "value", "message"),
    [
        (0, torch.zeros(1, 3, 3).double(), "images must be a contiguous torch.float32"),
        (0, torch.zeros(1, 3, 3).mT, "images must be a contiguous"),
        (0, torch.zeros(1, 3, 3, device="meta"), "one CUDA device"),
        (1, 7, "boxes must be a contiguous torch.int32"),
        (3, 3.0, "height must fit a C int"),
        (3, 2**31, "height must fit a C int"),
        (7, 0, "takes 7 arguments, not 8"),
    ],
)
def test_the_launcher_checks_what_cupy_does_not(place, value, message, monkeypatch):
    launched = host_cuda.install(monkeypatch)
    arguments = [torch.zeros(1, 3, 3), torch.ones(1, 4).int(), torch.zeros(256), 3, 3, 1, 5]
    arguments[place : place + 1] = [value]
    with pytest.raises(GaitError, match=message):
        KERNEL.launch(1, 64, *arguments)
    assert not launched


@needs_compiler
def test_a_wrong_kernel_raises_on_every_use(monkeypatch):
    monkeypatch.setitem(vars(KERNEL), "source", KERNEL.source.replace("+ 0.5f", "+ 0.4f"))
    host_cuda.install(monkeypatch)
    for _ in range(2):
        with pytest.raises(GaitError, match=r"disagrees.*GAITTORCH_KERNELS=0"):
            ops.fuzzy_lbp(torch.rand(1, 5, 5))


def sanitized(sanitizer, *fault):
    library = f"-print-file-name=lib{sanitizer[0]}san.so"
    preload = subprocess.check_output(["g++", library], text=True).strip()
    environment = {
        "ASAN_OPTIONS": "detect_leaks=0",
        "TSAN_OPTIONS": "halt_on_error=1 ignore_noninstrumented_modules=1",
        "OPENBLAS_NUM_THREADS": "1",
    }
    # The thread sanitizer needs address randomisation off on recent kernels.
    command = ["setarch", "-R", "env", f"LD_PRELOAD={preload}", sys.executable]
    return subprocess.run(
        [*command, "-m", "tests.host_cuda", sanitizer, *fault],
        env=os.environ | environment,
        cwd=Path(__file__).parents[1],
        capture_output=True,
        text=True,
    )


@needs_compiler
@pytest.mark.parametrize(
    ("sanitizer", "fault", "report"),
    [
        ("address", ("thread < count", "thread < THREADS"), "heap-buffer-overflow"),
        ("thread", ("__syncthreads();", ""), "data race"),
    ],
)
def test_kernels_are_clean_under_a_sanitizer_that_catches_a_planted_fault(sanitizer, fault, report):
    clean = sanitized(sanitizer)
    assert clean.returncode == 0, clean.stderr
    assert clean.stdout.split() == sorted(kernel.name for kernel in KERNELS)
    assert report in sanitized(sanitizer, *fault).stderr


@pytest.mark.cuda
def test_kernels_follow_the_current_stream():
    with torch.cuda.stream(torch.cuda.Stream()):
        images = torch.zeros(64, 66, 46, device="cuda")
        torch.cuda._sleep(10**8)
        images.uniform_(0, 30)
        result = ops.fuzzy_lbp(images).cpu()
        torch.testing.assert_close(result, ops.fuzzy_lbp(images.cpu()), rtol=1e-4, atol=1e-6)
