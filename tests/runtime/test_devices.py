"""What a GPU would run, as far as it can be checked without one, and then on one."""

import time
from types import SimpleNamespace

import pytest
import torch
from sklearn import decomposition
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.fx.experimental.symbolic_shapes import ShapeEnv
from torch.utils._python_dispatch import TorchDispatchMode

import gaittorch
from eval import gpu
from gaittorch import cli, ops
from gaittorch.methods import METHODS, band_features, create, stps
from gaittorch.models import pca
from gaittorch.ops import segments
from gaittorch.runtime import memory
from gaittorch.runtime.devices import CPU, full_precision
from gaittorch.runtime.kernels import pytorch_only


@pytest.mark.skipif(not torch.version.cuda, reason="fake CUDA tensors need a CUDA build")
@pytest.mark.parametrize("name", METHODS)
def test_extraction_stays_on_the_gpu_and_never_waits_for_it(name, monkeypatch):
    monkeypatch.setattr(memory, "_memory_of", lambda device: 80 << 30)
    # A fake tensor has no values, so reading one raises, as does mixing it with a CPU tensor.
    with FakeTensorMode(shape_env=ShapeEnv()):
        masks = torch.zeros(90, 120, 160, dtype=torch.bool, device="cuda")
        times = torch.zeros(90, device="cuda")
        batch = gaittorch.data.Batch(
            lengths=torch.empty(2, dtype=torch.int64, device="cuda"),
            masks=ops.pack_masks(ops.align(masks)),
            soft=None,
            grey=None,
            numbers=times.long(),
            times=times,
            geometry=ops.locate_body(masks),
        )
        features = create(name).extract(batch)
    assert (features.device.type, features.shape[0]) == ("cuda", 2)


@pytest.mark.parametrize("name", METHODS)
def test_the_branches_for_a_gpu_give_the_same_features(name, store, monkeypatch):
    expected = gaittorch.extract(store, name, subjects="1-2", device="cpu", cache=False).values
    for module in band_features, segments, stps:
        monkeypatch.setattr(module, "is_asynchronous", lambda device: True)
    result = gaittorch.extract(store, name, subjects="1-2", device="cpu", cache=False).values
    torch.testing.assert_close(result, expected, equal_nan=True)

    # Kernels round differently in the last place, which can tip a pixel to the next bin.
    with pytorch_only():
        result = gaittorch.extract(store, name, subjects="1-2", device="cpu", cache=False).values
    torch.testing.assert_close(result, expected, rtol=1e-4, atol=5e-3, equal_nan=True)
    assert ((result - expected).abs() > 1e-5 + 1e-4 * expected.abs()).float().mean() < 1e-3


class CudaRules(TorchDispatchMode):
    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        if function.overloadpacket.__name__ in ("mm", "bmm", "addmm", "baddbmm", "mv", "matmul"):
            assert args[-1].is_floating_point(), "CUDA has no integer matrix product"
        return function(*args, **(kwargs or {}))


@pytest.mark.parametrize("name", METHODS)
def test_no_step_makes_a_tensor_without_saying_where(name, store):
    """With another default device, such a tensor could not meet the data, as on a GPU."""
    batch = next(gaittorch.load(store, views="090", subjects="1-3").batches("cpu"))
    people = torch.arange(len(batch)) // 10
    method = create(name)
    with torch.device("meta"), CudaRules():
        features = method.extract(batch)
        method.fit(features, people)
        method.enroll(features, people)
        scores = method.score(features)
    assert (scores.argmax(1) == people).float().mean() > 0.8


def test_bad_lengths_on_a_gpu_are_an_error_and_a_batchs_are_not_read_back(store, monkeypatch):
    monkeypatch.setattr(segments, "is_asynchronous", lambda device: True)
    batch = gaittorch.load(store, subjects="1").batch()
    for lengths in batch.lengths + 1, torch.tensor([len(batch.times) + 1, -1]):
        with pytest.raises(gaittorch.GaitError, match="lengths must"):
            ops.energy_image(batch.masks, lengths)
    with pytest.raises(gaittorch.GaitError, match="lengths must"):
        ops.energy_image(batch.masks[1:], batch.lengths)
    assert segments.check_lengths(batch.lengths, len(batch.times), CPU) is batch.lengths


def test_a_gpus_eigensolver_gets_float64_and_no_constant_features(monkeypatch):
    samples = torch.randn(1200, 1100) * torch.linspace(1, 3, 1100)
    samples[:, 100:268] = 0.3
    matrices, eigh = [], torch.linalg.eigh
    monkeypatch.setattr(pca, "is_asynchronous", lambda device: True)
    monkeypatch.setattr(
        torch.linalg, "eigh", lambda matrix: matrices.append(matrix) or eigh(matrix)
    )
    ours = pca.PCA(5).fit(samples)
    assert [(matrix.dtype, len(matrix)) for matrix in matrices] == [(torch.float64, 932)]
    theirs = decomposition.PCA(5, svd_solver="full").fit(samples.double().numpy())
    assert ours.components_.numpy() == pytest.approx(theirs.components_, abs=1e-3)


def test_a_driver_that_is_too_old_is_named_with_what_to_install(monkeypatch):
    monkeypatch.setattr(torch.version, "cuda", "13.2")
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    assert "version 580 or later" in gaittorch.doctor()
    with pytest.raises(gaittorch.GaitError, match="version 580 or later"):
        gaittorch.doctor("cuda")


@pytest.mark.parametrize(
    ("error", "message"),
    [
        (torch.OutOfMemoryError("CUDA"), "out of memory"),
        (MemoryError(), "out of memory"),
        (torch.AcceleratorError("an illegal memory access\nmore"), "the GPU failed (an illegal"),
    ],
)
def test_a_machines_fault_is_told_by_its_type(error, message):
    assert cli._machine_fault(error).startswith(message)


def test_only_the_allocators_runtime_error_is_out_of_memory():
    with pytest.raises(RuntimeError) as caught:
        torch.empty(1 << 50)
    assert cli._machine_fault(caught.value).startswith("out of memory")
    with pytest.raises(RuntimeError, match="overlapping memory"):
        cli._machine_fault(RuntimeError("overlapping memory"))


def test_the_callers_tf32_setting_is_set_aside_and_restored(matmul):
    with full_precision():
        assert matmul.fp32_precision == "ieee"
    assert matmul.fp32_precision == "tf32"


@pytest.mark.cuda
@pytest.mark.parametrize("name", METHODS)
def test_a_gpu_repeats_itself_and_agrees_with_the_cpu_even_under_tf32(name, store, matmul):
    cpu, first, second = (
        gaittorch.evaluate(store, name, "casia-b-same-view", device=device, cache=False).trials
        for device in ("cpu", "cuda", "cuda")
    )
    assert (first.rank == second.rank).all()
    assert (first.predicted == cpu.predicted).mean() >= 0.97


@pytest.mark.cuda
@pytest.mark.parametrize("name", METHODS)
def test_feeding_and_extraction_never_make_the_host_wait(name, store):
    data, method = gaittorch.load(store), create(name)
    expected = method.extract(data.batch("cuda"))  # Also checks the kernels, which does wait.
    torch.cuda.set_sync_debug_mode("error")
    try:
        with gaittorch.memory_budget("4MB"):
            found = [method.extract(batch) for batch in data.batches("cuda")]
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert len(found) > 2
    torch.testing.assert_close(torch.cat(found), expected, atol=1e-3, rtol=1e-3, equal_nan=True)


def test_the_gpu_benchmarks_are_ready_to_run(store, monkeypatch):
    monkeypatch.setattr(time, "sleep", lambda seconds: None)
    jobs = dict(gpu.benchmarks(gaittorch.load(store, subjects="1-2"), torch.device("cpu")))
    assert {f"{name}, casia-b-same-view" for name in METHODS} < jobs.keys()
    assert jobs["local_patterns, 40 images, regions 10"]().keys() == {"kernel", "pytorch"}
    assert jobs["flbp-svm, casia-b-same-view"]()["agreement_with_cpu"] is None


@pytest.mark.parametrize(("wrong", "failures"), [(0, []), (3, ["run"])])
def test_the_gpu_benchmarks_catch_a_device_that_disagrees(wrong, failures, store, monkeypatch):
    evaluate = gaittorch.evaluate

    def faulty_gpu(*arguments, device, **options):
        """Run on the CPU, and in the GPU's name get some probes wrong."""
        result = evaluate(*arguments, device="cpu", **options)
        predicted = result.trials.predicted.copy()
        if torch.device(device).type == "cuda":
            predicted[:wrong] = "x"
        trials = SimpleNamespace(predicted=predicted)
        return SimpleNamespace(trials=trials, table=result.table, seconds={}, rank1={})

    monkeypatch.setattr(gaittorch, "evaluate", faulty_gpu)
    monkeypatch.setattr(time, "sleep", lambda seconds: None)
    data = gaittorch.load(store, subjects="1-2")  # Each person has six probes at 90 degrees.
    record = gpu.whole_method(data, "gei-nn", gpu.SAME_VIEW, torch.device("cuda"))
    assert record["agreement_with_cpu"] == pytest.approx(1 - wrong / 12)
    assert gpu.disagreements({"run": record}) == failures
