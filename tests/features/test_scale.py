"""Threads, features that do not fit in memory, the cache, and ``bench``."""

import json
import threading
import time

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.fx.experimental.proxy_tensor import make_fx

import gaittorch
from gaittorch import GaitError, memory_budget, ops
from gaittorch.diagnostics.stages import STAGES
from gaittorch.features import blocks as feature_files
from gaittorch.features import extraction
from gaittorch.methods import METHODS
from gaittorch.methods.gei import EnergyImage
from gaittorch.methods.table import FeatureTable
from gaittorch.runtime import memory
from gaittorch.runtime.devices import full_precision
from gaittorch.runtime.memory import budget_bytes
from gaittorch.runtime.threads import threaded_map, tiled
from tests.runtime.test_ranks import ACROSS

CPU = torch.device("cpu")


@pytest.fixture
def two_threads():
    before = torch.get_num_threads()
    torch.set_num_threads(2)
    yield
    torch.set_num_threads(before)


def test_lanes_keep_the_order_and_the_callers_settings(two_threads):
    meeting = threading.Barrier(2, timeout=10)

    def look(item):
        meeting.wait()
        inner = {*threaded_map(lambda _: threading.get_ident(), range(4), CPU)}
        settings = budget_bytes(CPU), torch.is_grad_enabled(), torch.get_num_threads()
        return item, inner == {threading.get_ident()}, *settings

    with memory_budget("1GB"), torch.no_grad():
        found = [*threaded_map(look, range(10), CPU)]
    assert found == [(item, True, 1 << 30, False, 1) for item in range(10)]
    assert torch.get_num_threads() == 2


def test_lanes_pass_on_errors_and_stay_within_the_budget(two_threads):
    with pytest.raises(ZeroDivisionError):
        [*threaded_map(lambda item: 1 / item, range(-9, 9), CPU)]
    with memory_budget("1GB"):
        ran = threaded_map(lambda _: threading.get_ident(), range(9), CPU, item_bytes=600 << 20)
        assert {*ran} == {threading.get_ident()}


def test_gradients_flow_through_tiles(two_threads):
    values = torch.rand(50, 3, requires_grad=True)
    tiled(lambda tile: values[tile] ** 2, 50, 1 << 20, CPU).sum().backward()
    torch.testing.assert_close(values.grad, 2 * values.detach())


@pytest.mark.parametrize("function", [ops.hog, ops.fuzzy_lbp, ops.align, ops.welch])
def test_tiles_work_under_inference_mode(function, two_threads):
    images = (255 * torch.rand(3000, 64, 44)).round()
    with torch.inference_mode():
        torch.testing.assert_close(function(images.clone())[-2:], function(images[-2:]))


def test_function_transforms_and_tracing_see_every_tile(two_threads):
    images = 30 * torch.rand(40, 20, 20)

    def loss(values):
        return tiled(lambda tile: values[tile].sin(), 40, 1 << 20, CPU).sum()

    torch.testing.assert_close(torch.func.grad(loss)(images), images.cos())
    torch.testing.assert_close(torch.vmap(loss)(images[None])[0], images.sin().sum())
    torch.testing.assert_close(make_fx(loss)(0 * images)(images), images.sin().sum())


def test_lanes_leave_the_callers_precision_alone(two_threads, matmul):
    with torch.autocast("cpu"):
        for _ in threaded_map(full_precision()(time.sleep), [0.01, 0.03, 0.01, 0.02], CPU):
            assert torch.is_autocast_enabled("cpu")
    assert matmul.fp32_precision == "tf32"


@given(st.lists(st.integers(0, 11)))
def test_a_table_reads_any_rows_as_a_tensor_would(rows):
    values = torch.arange(72.0).view(12, 2, 3)
    places = np.array([divmod(row, 5) for row in range(12)])
    table = FeatureTable(values.split(5), places, (2, 3))[rows]
    assert torch.equal(table.read(CPU), values[rows])
    assert torch.equal(table.read(CPU, lambda block: block[:, 1]), values[rows, 1])


@pytest.mark.parametrize(
    ("listing", "files", "expected"),
    [
        ("0::/", {"memory.max": "4096\n"}, [4096]),  # A container.
        ("0::/job/step", {"job/step/memory.max": "max\n", "job/memory.max": "8192\n"}, [8192]),
        ("5:cpu:/a\n4:memory:/hidden\n0::/", {"memory/memory.limit_in_bytes": "512\n"}, [512]),
        ("0::/user", {}, []),
    ],
)
def test_the_budget_keeps_within_a_containers_or_a_jobs_limit(listing, files, expected, tmp_path):
    files = {f"sys/fs/cgroup/{name}": text for name, text in files.items()}
    for name, text in (files | {"proc/self/cgroup": listing}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert [*memory._group_limits(tmp_path)] == expected


def test_ranks_share_half_of_the_least_limit(monkeypatch):
    monkeypatch.setattr(memory, "_group_limits", lambda root: [1 << 60, 1 << 30])
    monkeypatch.setattr(memory, "_memory_of", memory._memory_of.__wrapped__)
    monkeypatch.setenv("LOCAL_WORLD_SIZE", "2")
    assert budget_bytes(CPU) == 1 << 28


@pytest.mark.parametrize("cache", [True, False])
def test_features_beyond_the_budget_stay_on_disk_and_change_nothing(cache, store, tmp_path):
    expected = gaittorch.extract(store, "flbp-svm", device="cpu", cache=False).values
    with memory_budget("1MB"):
        features = gaittorch.extract(store, "flbp-svm", device="cpu", cache=cache)
        features.save(tmp_path / "features.npz")
        with pytest.raises(GaitError, match="memory budget"):
            _ = features.values
    saved = np.load(tmp_path / "features.npz")
    torch.testing.assert_close(torch.from_numpy(saved["features"]), expected.flatten(1))
    assert saved["subject"].shape == (160,)


def test_fused_trains_from_disk_as_it_does_from_memory(store):
    whole, streamed = (
        gaittorch.evaluate(store, "fused", ACROSS, device="cpu", memory=memory, cache=False).trials
        for memory in (None, "12MB")
    )
    np.testing.assert_allclose(streamed.best, whole.best, atol=2e-3)


def test_an_interrupted_extraction_resumes(store, monkeypatch):
    expected = gaittorch.extract(store, "gei-nn", cache=False).values
    sizes, extract = [], EnergyImage.extract

    def interrupted(method, batch):
        sizes.append(len(batch))
        if len(sizes) == 4:
            raise KeyboardInterrupt
        return extract(method, batch)

    monkeypatch.setattr(EnergyImage, "extract", interrupted)
    monkeypatch.setattr(extraction, "_BLOCK_S", 0)
    with pytest.raises(KeyboardInterrupt):
        gaittorch.extract(store, "gei-nn", memory="2MB")
    assert torch.equal(gaittorch.extract(store, "gei-nn").values, expected)
    assert sum(sizes) == len(expected) + sizes[3]


def test_tidying_spares_features_in_use_and_the_latest_large_table(store, cache, monkeypatch):
    monkeypatch.setattr(feature_files, "MAX_BYTES", 1 << 20)
    held = gaittorch.extract(store, "gei-lda", device="cpu", memory="2MB")
    (cache / "features/mine").mkdir()
    (cache / "features/mine/large").write_bytes(bytes(2 << 20))
    for threshold in 1, 2:
        gaittorch.extract(store, "flbp-svm", settings={"threshold": threshold})
    assert len([*cache.glob("features/*/")]) == 3
    assert held.values.shape == (160, 64, 44)


def test_the_cache_is_listed_and_cleared_and_nothing_else_is_touched(walkers, cache):
    gaittorch.extract(walkers, "gei-nn", subjects="1")
    theirs = cache / "features/mine/notes.txt", cache / "shards/notes.txt"
    for file in theirs:
        file.parent.mkdir(exist_ok=True)
        file.touch()
    entries = gaittorch.Cache().entries()
    assert sum(e.bytes for e in entries) == sum(f.stat().st_size for f in cache.rglob("*.*"))
    assert f"gei-nn of {walkers}" in str(gaittorch.Cache())
    gaittorch.Cache().clear()
    assert (*sorted(cache.rglob("[!.]*.*")),) == theirs


def test_bench_times_every_stage_and_method_and_caches_nothing(walkers, tmp_path, cache, device):
    timings = gaittorch.bench(walkers, sizes=["64x44"], batches=[3], repeats=1, device=device)
    timings.save(tmp_path / "bench.json")
    record = json.loads((tmp_path / "bench.json").read_text())
    assert [row["name"] for row in record["rows"]] == ["pack", *STAGES, *METHODS]
    assert record["synthetic"]
    assert "SYNTHETIC" in str(timings)
    for row in timings.rows[1:]:
        assert (row.sequences, row.frames) == ((3, 96) if row.kind == "stage" else (20, 640))
        assert (row.kind == "stage") == (row.floor_s is not None and row.floor_s > 0)
        assert row.peak_bytes > 0
    assert not [*cache.iterdir()]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"stages": ["hogg"]}, "Did you mean hog"),
        ({"batches": [0]}, "1 or more"),
        ({"sizes": ["128x88"]}, "give the raw data"),
    ],
)
def test_bench_refuses_what_it_cannot_do(options, message, store):
    with pytest.raises(GaitError, match=message):
        gaittorch.bench(store, **options)


def test_bench_notes_a_batch_that_does_not_fit_and_goes_on(store):
    timings = gaittorch.bench(store, stages=["hog"], methods=[], batches=[1, 10**9], repeats=1)
    assert len(timings.rows) == 1
    assert "memory budget" in timings.notes[0]
