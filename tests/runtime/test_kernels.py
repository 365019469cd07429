import os
import shutil
import sys
from functools import partial

import pytest
import torch
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.autograd import forward_ad

import gaittorch
from eval.kernels import jobs
from gaittorch import GaitError, ops
from gaittorch.diagnostics.installation import KERNELS
from gaittorch.models import SVC, AdaptiveLaw, EstimatorBank
from gaittorch.models.dynamics.estimator_errors import filtered_drive, mean_norms
from gaittorch.models.svm.solver import solve_pairs
from gaittorch.ops.filters import gradients
from gaittorch.ops.lbp import KERNEL
from gaittorch.runtime import files
from gaittorch.runtime.errors import KernelWarning
from gaittorch.runtime.kernels import Kernel, most_shared_bytes, pytorch_only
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


def both_paths(target, name, function):
    """The results of ``function`` with the kernel of this name, and by its definition."""
    device, launched = target
    assert not next(kernel for kernel in KERNELS if kernel.name == name).fault(device)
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
    images = 30 * scattered(target[0], *shape).mT.contiguous().mT
    paths = both_paths(
        target, "fuzzy_lbp", lambda: (ops.fuzzy_lbp(images, **options), ops.lbp(images.round()))
    )
    torch.testing.assert_close(*paths, rtol=1e-4, atol=1e-6)


@pytest.mark.parametrize(
    ("shape", "block", "radius"),
    [
        ((3, 7, 5), 2, 0),
        ((2, 27, 19), 8, 3),
        ((1, 25, 37), 12, 4),
        ((1, 41, 37), 35, 9),
        ((1, 4, 5), 3, 32),
    ],
)
def test_subpixel_motion_matches_its_definition(shape, block, radius, target):
    first, second = (255 * scattered(target[0], *shape[::-1]).permute(2, 1, 0) for _ in range(2))
    first[1:2, 0, 0] = torch.nan
    job = partial(ops.subpixel_motion, first - 90, second, block=block, radius=radius)
    paths = both_paths(target, "subpixel_motion", job)
    torch.testing.assert_close(*paths, rtol=0, atol=1e-3, equal_nan=True)


def test_subpixel_motion_breaks_ties_and_quantises_as_its_definition(target):
    masks = torch.rand(2, 3, 15, 13, device=target[0]) < 0.3
    masks[:, 2] = masks[0, 2]
    # Beside one bright pixel, these differ by about a quantisation step.
    faint = masks + scattered(target[0], 2, 3, 15, 13)
    faint[:, :, 0, 0] = 2047
    for pair in masks, faint:
        job = partial(ops.subpixel_motion, *pair, block=3, radius=3)
        torch.testing.assert_close(*both_paths(target, "subpixel_motion", job), rtol=0, atol=2e-3)
    assert not ops.subpixel_motion(masks[0, 2:], masks[1, 2:], block=3).any()


@pytest.mark.parametrize(
    ("cell", "bins", "signed"),
    [
        ((2, 22), 12, True),
        ((2, 44), 24, True),
        ((4, 22), 8, True),
        (8, 9, False),
        (16, 9, False),
        ((3, 1), 1, False),
        ((33, 45), 96, True),
    ],
)
def test_orientation_histograms_match_their_definition(cell, bins, signed, target):
    # Masks give zero vectors, and directions exactly on the bins' boundaries.
    masks = (torch.rand(2, 45, 33, device=target[0]) < 0.2).float().mT
    slopes = gradients(torch.cat([masks[:1], ops.smooth(masks[1:])]))
    across, down = (-part.mT.contiguous().mT for part in slopes)
    job = partial(ops.orientation_histograms, across, down, cell=cell, bins=bins, signed=signed)
    paths = both_paths(target, "orientation_histograms", job)
    torch.testing.assert_close(*paths, rtol=1e-4, atol=1e-7)


def test_orientation_histograms_put_a_rounded_boundary_in_the_upper_bin(target):
    device, _ = target
    angles = torch.arange(24, device=device).view(1, 1, 24) * (torch.pi / 12) - 3e-6
    vectors = angles.cos(), angles.sin()
    job = partial(ops.orientation_histograms, *vectors, cell=1, bins=24, signed=True)
    for result in both_paths(target, "orientation_histograms", job):
        torch.testing.assert_close(result[0, 0], torch.eye(24, device=device))


@pytest.mark.parametrize(
    ("sizes", "cost"), [([4, 3, 4, 4, 3, 4, 4], 10), ([1, 2, 9, 5], 0.3), ([44, 41], 1e-3)]
)
def test_pair_solver_matches_its_definition(sizes, cost, target):
    device, _ = target
    samples = torch.randn(sum(sizes), 100, device=device) / 10
    costs = cost * (1 + torch.arange(len(sizes), device=device) / 7)
    problem = (samples @ samples.T).T, torch.tensor(sizes, device=device), costs
    job = partial(solve_pairs, *problem, tolerance=1e-6, max_steps=999)
    result, expected = both_paths(target, "pair_solver", job)
    torch.testing.assert_close(result.alpha, expected.alpha, rtol=1e-4, atol=1e-4 * cost)
    torch.testing.assert_close(result.bias, expected.bias, rtol=0, atol=1e-4)
    assert result.unfinished == 0


def test_pair_solver_takes_the_steps_of_its_definition_up_to_the_cap(target):
    # Pairs this large start from zero on both paths.
    device, _ = target
    samples = torch.randn(75, 3, device=device)
    problem = samples @ samples.T, torch.tensor([25, 27, 23], device=device), samples.new_ones(3)
    job = partial(solve_pairs, *problem, tolerance=1e-3, max_steps=9)
    result, expected = both_paths(target, "pair_solver", job)
    assert (result.steps, result.unfinished) == (expected.steps, expected.unfinished) == (9, 3)
    torch.testing.assert_close((result.alpha, result.bias), (expected.alpha, expected.bias))


def test_an_svm_predicts_the_same_with_its_kernel(target):
    X, y = torch.randn(40, 9, device=target[0]), torch.arange(20) % 5
    X[1] = X[0]  # In two classes, so a step between them has no curvature.
    paths = both_paths(target, "pair_solver", lambda: SVC().fit(X[:20], y).class_scores(X[20:]))
    torch.testing.assert_close(*paths, rtol=0, atol=5e-3)


@pytest.mark.parametrize(("steps", "centres", "signals"), [(1, 1, 1), (19, 131, 3)])
def test_estimator_filter_matches_its_definition(steps, centres, signals, target):
    valid = (scattered(target[0], steps, 3) < 0.8).T
    changes = (scattered(target[0], 3, steps, signals) * valid[..., None]).mT.contiguous().mT
    inputs = scattered(target[0], 3, steps, centres), changes, valid
    job = partial(filtered_drive, *inputs, step_s=0.04, b=-0.7, rows=int(valid.sum()))
    torch.testing.assert_close(*both_paths(target, "estimator_filter", job))


@pytest.mark.parametrize(("patterns", "signals"), [(1, 1), (23, 24), (2, 256)])
def test_estimator_norms_match_their_definition(patterns, signals, target):
    device, _ = target
    predicted, drive = scattered(device, signals, patterns, 21), scattered(device, 21, signals + 5)
    counts = torch.tensor([1, 17, 3], device=device)
    paths = both_paths(
        target,
        "estimator_norms",
        lambda: mean_norms(predicted.permute(2, 1, 0).clone(), drive, counts),
    )
    torch.testing.assert_close(*paths, rtol=1e-5, atol=0)


@pytest.mark.parametrize(
    ("steps", "signals", "law"),
    [
        (1, 1, AdaptiveLaw(replays=1)),
        (17, 3, AdaptiveLaw(sigma=0, a=-0.5, replays=2)),
        (47, 32, AdaptiveLaw(sigma=0.5, replays=11)),
        (159, 24, AdaptiveLaw(gain=0.1, replays=128)),
    ],
)
def test_adaptive_law_matches_its_definition(steps, signals, law, target):
    device, _ = target
    if steps > 80 and most_shared_bytes(device) < 160 << 10:
        pytest.skip("this GPU has too little shared memory")
    valid = torch.rand(2, steps, device=device) < 0.8
    valid[0], valid[1, steps // 2] = True, True
    regressors = (scattered(device, 2, steps, 200) - 0.4) * valid[..., None]
    changes = (scattered(device, 2, steps, signals) * valid[..., None]).mT.contiguous().mT
    job = partial(law.coefficients, (regressors @ regressors.mT).mT, changes, valid, 0.04)
    result, expected = both_paths(target, "adaptive_law", job)
    torch.testing.assert_close(result, expected, rtol=0, atol=1e-4 * float(expected.abs().max()))


def test_a_bank_gives_the_same_errors_with_its_kernels(target):
    X = torch.randn(3, 30, 2, device=target[0]).cumsum(1) / 5
    X[0, 7], X[1, 20:] = torch.nan, torch.nan
    bank = EstimatorBank(torch.randn(11, 2), width=1.0)
    paths = both_paths(target, "adaptive_law", lambda: bank.fit(X, [0, 1, 2]).errors(X))
    assert set(target[1]) == {"adaptive_law", "estimator_filter", "estimator_norms"}
    torch.testing.assert_close(*paths, rtol=1e-3, atol=0)


def all_valid(values):
    return torch.ones(values.shape[:2], dtype=torch.bool, device=values.device)


# Each takes two tensors of shape (N, 8, 8).
OPERATIONS = {
    "fuzzy_lbp": lambda a, b: ops.fuzzy_lbp(a + b),
    "subpixel_motion": ops.subpixel_motion,
    "orientation_histograms": partial(ops.orientation_histograms, cell=4, bins=3),
    "estimator_filter": lambda a, b: filtered_drive(
        a, b, all_valid(a), step_s=0.1, b=0.5, rows=8 * len(a)
    ),
    "estimator_norms": lambda a, b: mean_norms(a.clone(), b[:, 0], all_valid(a)[:, 0].long()),
    "adaptive_law": lambda a, b: AdaptiveLaw().coefficients(a, b, all_valid(a), 0.04),
}


@pytest.mark.parametrize("name", OPERATIONS)
def test_no_kernel_runs_for_gradients_doubles_empty_batches_or_on_request(
    name, target, monkeypatch
):
    (device, launched), operation = target, OPERATIONS[name]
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


def test_fuzzy_lbp_keeps_nan_as_its_definition_does(target):
    images = 30 * torch.rand(2, 10, 9, device=target[0])
    images[0, 2, 3] = torch.nan
    job = partial(ops.fuzzy_lbp, images, regions="2x1")
    result, expected = both_paths(target, "fuzzy_lbp", job)
    assert expected.isnan().any(2).tolist() == [[True, False], [False, False]]
    torch.testing.assert_close(result, expected, rtol=1e-4, atol=1e-6, equal_nan=True)


def test_no_kernel_runs_on_fake_tensors(monkeypatch):
    launched = host_cuda.install(monkeypatch)
    with FakeTensorMode():
        ops.hog(ops.dynamic_images(torch.zeros(3, 24, 24))[0])
    assert not launched


def test_no_kernel_runs_past_its_limits(target):
    device, launched = target
    assert not any(kernel.fault(device) for kernel in KERNELS)
    launched.clear()
    image = torch.rand(1, 80, 80, device=device)
    ops.subpixel_motion(image, image, block=80, radius=1)
    ops.orientation_histograms(image, image, cell=8, bins=97)
    OPERATIONS["estimator_norms"](*torch.rand(2, 1, 1, 257, device=device))
    for steps, signals in (161, 1), (2, 33):
        gram = torch.eye(steps, device=device)[None]
        OPERATIONS["adaptive_law"](gram, gram.new_ones(1, steps, signals))
    sizes = torch.tensor([2432, 1], device=device)
    solve_pairs(torch.eye(2433, device=device), sizes, sizes / 1, tolerance=1e-3, max_steps=1)
    assert not launched


def test_a_small_shared_memory_lowers_the_limit_on_steps(monkeypatch):
    monkeypatch.setattr(host_cuda, "SHARED_BYTES", 64 << 10)
    launched = host_cuda.install(monkeypatch)
    OPERATIONS["adaptive_law"](torch.eye(8)[None], torch.ones(1, 8, 1))
    assert launched
    launched.clear()
    OPERATIONS["adaptive_law"](torch.eye(81)[None], torch.ones(1, 81, 1))
    assert not launched


def test_the_first_check_passes_whatever_the_caller_has_set(target, monkeypatch):
    device, launched = target
    torch.set_default_dtype(torch.float64)
    try:
        with torch.inference_mode(), torch.autocast(device.type), torch.device("meta"):
            for kernel in KERNELS:
                monkeypatch.setattr(kernel, "_faults", {})
                assert not kernel.fault(device)
    finally:
        torch.set_default_dtype(torch.float32)
    assert set(launched) == {kernel.name for kernel in KERNELS}


def test_each_benchmark_runs_the_kernel_that_it_names(store, monkeypatch):
    host_cuda.install(monkeypatch)
    launched, names = [], set()

    def launch(kernel, *arguments, **options):
        launched.append(kernel.name)

    monkeypatch.setattr(Kernel, "launch", launch)
    monkeypatch.setattr(Kernel, "fault", lambda kernel, device: None)
    for name, job in jobs(gaittorch.load(store, subjects="1", views="090"), torch.device("cpu")):
        launched.clear()
        job()
        assert set(launched) == {name.partition(",")[0]}
        names.update(launched)
    assert names == {kernel.name for kernel in KERNELS}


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
@pytest.mark.parametrize("fault", ["disagrees", "fails to run"])
def test_a_faulty_kernel_gives_way_to_its_definition_with_one_warning(fault, monkeypatch):
    images = 30 * torch.rand(1, 5, 5)
    expected = ops.fuzzy_lbp(images)
    if fault == "disagrees":
        monkeypatch.setitem(vars(KERNEL), "source", KERNEL.source.replace("+ 0.5f", "+ 0.4f"))
    launched = host_cuda.install(monkeypatch)
    if fault == "fails to run":
        monkeypatch.setitem(vars(KERNEL), "_function", None)
    with pytest.warns(KernelWarning, match=f"fuzzy_lbp {fault}"):
        assert torch.equal(ops.fuzzy_lbp(images), expected)
    launched.clear()
    assert torch.equal(ops.fuzzy_lbp(images), expected)
    assert not launched
    assert f"PyTorch path ({fault}" in gaittorch.doctor("cpu")


@needs_compiler
@pytest.mark.parametrize(
    ("sanitizer", "fault", "report"),
    [
        ("address", ("thread < count", "thread < THREADS"), b"heap-buffer-overflow"),
        ("thread", ("__syncthreads();", ""), b"data race"),
    ],
)
def test_kernels_are_clean_under_a_sanitizer_that_catches_a_planted_fault(
    sanitizer, fault, report, monkeypatch
):
    host_cuda.install(monkeypatch)
    launches = host_cuda.record(monkeypatch)
    for kernel in KERNELS:
        assert not kernel.fault(torch.device("cpu"))
    clean = host_cuda.sanitized(sanitizer, [(k.name, k.source) for k in KERNELS], launches)
    assert clean.returncode == 0, clean.stderr.decode()
    assert set(clean.stdout.decode().split()) == {kernel.name for kernel in KERNELS}
    faulty = [(KERNEL.name, KERNEL.source.replace(*fault))]
    launches = [launch for launch in launches if launch[0] == KERNEL.name]
    assert report in host_cuda.sanitized(sanitizer, faulty, launches).stderr


@pytest.mark.cuda
def test_kernels_follow_the_current_stream():
    with torch.cuda.stream(torch.cuda.Stream()):
        images = torch.zeros(64, 66, 46, device="cuda")
        torch.cuda._sleep(10**8)
        images.uniform_(0, 30)
        result = ops.fuzzy_lbp(images).cpu()
        torch.testing.assert_close(result, ops.fuzzy_lbp(images.cpu()), rtol=1e-4, atol=1e-6)
