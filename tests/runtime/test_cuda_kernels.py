"""The kernels in CUDA C, against their definitions."""

from functools import partial

import pytest
import torch

from gaittorch import GaitError
from gaittorch.models import SVC, AdaptiveLaw, EstimatorBank
from gaittorch.models.dynamics.estimator_errors import NORMS_KERNEL, filtered_drive, mean_norms
from gaittorch.models.svm.solver import solve_pairs
from gaittorch.runtime.cuda_kernels import most_shared_bytes
from tests import host_cuda
from tests.host_cuda import KERNELS
from tests.runtime.kernel_targets import OPERATIONS, both_paths, open_target, scattered


@pytest.fixture(
    params=[
        pytest.param("host", marks=pytest.mark.host_cuda),
        pytest.param("cuda", marks=pytest.mark.cuda),
    ]
)
def target(request, monkeypatch):
    return open_target(request.param, monkeypatch)


@pytest.mark.host_cuda
@pytest.mark.parametrize("architecture", [75, 80, 90])
@pytest.mark.parametrize("kernel", KERNELS, ids=lambda kernel: kernel.name)
def test_kernels_compile_with_nvrtc(kernel, architecture):
    assert host_cuda.nvrtc_log(kernel.source, architecture) == ""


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


def test_no_kernel_runs_past_its_limits(target):
    device, launched = target
    assert not any(kernel.fault(device) for kernel in KERNELS)
    launched.clear()
    OPERATIONS["estimator_norms"](*torch.rand(2, 1, 1, 257, device=device))
    for steps, signals in (161, 1), (2, 33):
        gram = torch.eye(steps, device=device)[None]
        OPERATIONS["adaptive_law"](gram, gram.new_ones(1, steps, signals))
    sizes = torch.tensor([2432, 1], device=device)
    solve_pairs(torch.eye(2433, device=device), sizes, sizes / 1, tolerance=1e-3, max_steps=1)
    assert not launched


@pytest.mark.host_cuda
def test_a_small_shared_memory_lowers_the_limit_on_steps(monkeypatch):
    monkeypatch.setattr(host_cuda, "SHARED_BYTES", 64 << 10)
    launched = host_cuda.install(monkeypatch)
    OPERATIONS["adaptive_law"](torch.eye(8)[None], torch.ones(1, 8, 1))
    assert launched
    launched.clear()
    OPERATIONS["adaptive_law"](torch.eye(81)[None], torch.ones(1, 81, 1))
    assert not launched


@pytest.mark.parametrize(
    ("place", "value", "message"),
    [
        (0, torch.zeros(2, 2).double(), "predicted must be a contiguous torch.float32"),
        (0, torch.zeros(2, 2).mT, "predicted must be a contiguous"),
        (0, torch.zeros(2, 2, device="meta"), "one CUDA device"),
        (2, 7, "starts must be a contiguous torch.int64"),
        (6, 3.0, "centres must fit a C int"),
        (6, 2**31, "centres must fit a C int"),
        (9, 0, "takes 9 arguments, not 10"),
    ],
)
def test_the_launcher_checks_what_cupy_does_not(place, value, message, monkeypatch):
    launched = host_cuda.install(monkeypatch)
    floats, longs = torch.zeros(2, 2), torch.ones(1).long()
    arguments = [floats, floats, longs, longs, floats, 1, 1, 1, 1]
    arguments[place : place + 1] = [value]
    with pytest.raises(GaitError, match=message):
        NORMS_KERNEL.launch(1, 64, *arguments)
    assert not launched


@pytest.mark.host_cuda
@pytest.mark.parametrize(
    ("sanitizer", "fault", "report"),
    [
        ("address", ("row < count", "row <= count"), b"heap-buffer-overflow"),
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
    faulty = [(NORMS_KERNEL.name, NORMS_KERNEL.source.replace(*fault))]
    launches = [launch for launch in launches if launch[0] == NORMS_KERNEL.name]
    assert report in host_cuda.sanitized(sanitizer, faulty, launches).stderr
