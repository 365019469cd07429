"""Extraction keeps within its budget, and never answers from another method's cache."""

import os
import weakref
from dataclasses import replace

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

import gaittorch
from gaittorch.methods import ClassifierMethod, create, register
from gaittorch.methods.gei import EnergyImage


class TensorMemory(TorchDispatchMode):
    """The most bytes that tensors made inside the block have held at once."""

    def __init__(self):
        super().__init__()
        self.sizes, self.peak = {}, 0

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        result = function(*args, **(kwargs or {}))
        for tensor in result if isinstance(result, tuple | list) else [result]:
            if (
                torch.is_tensor(tensor)
                and id(storage := tensor.untyped_storage()) not in self.sizes
            ):
                self.sizes[id(storage)] = storage.nbytes()
                weakref.finalize(storage, self.sizes.pop, id(storage))
        self.peak = max(self.peak, sum(self.sizes.values()))
        return result


@pytest.mark.parametrize("name", ["fused", "flbp-svm", "stps-svm", "stps-paper", "dynamics"])
def test_each_batch_takes_a_small_share_of_the_budget(name, store):
    method = create(name)
    with gaittorch.memory_budget("64MB"):
        batch = next(
            gaittorch.load(store).batches(frame_bytes=getattr(method, "frame_bytes", 4096))
        )
        with TensorMemory() as memory:
            method.extract(batch)
    assert 1 << 20 < memory.peak < 32 << 20


def test_a_long_walk_is_pooled_in_pieces_to_the_same_features(store):
    batch = gaittorch.load(store, subjects="1").batch()
    batch = replace(batch, lengths=torch.tensor([50, 590]), times=torch.arange(640) / 25)
    expected = create("fused").extract(batch)
    with gaittorch.memory_budget("16MB"), TensorMemory() as memory:
        features = create("fused").extract(batch)
    assert memory.peak < 16 << 20  # All its frames at once take 40 MB.
    torch.testing.assert_close(features, expected, atol=2e-4, rtol=1e-4)


def test_a_walk_whose_motion_outgrows_the_budget_is_refused(store):
    batch = gaittorch.load(store, subjects="1").batch()
    with gaittorch.memory_budget("2MB"), pytest.raises(gaittorch.GaitError, match="640 frames"):
        create("stps-svm").extract(batch)


@pytest.mark.parametrize("form", ["function", "subclass", "subclass of a version"])
def test_an_edit_that_changes_one_walk_is_seen(form, store):
    data, changed = gaittorch.load(store, subjects="1"), []

    def areas(batch):
        rows = EnergyImage().extract(batch).sum((1, 2))[:, None]
        return rows.where(~torch.isin(rows, rows.new_tensor(changed)), 0)

    class Versioned(EnergyImage):
        version = 1

    class Mine(Versioned if "version" in form else EnergyImage):
        def extract(self, batch):
            return areas(batch)

    method = areas if form == "function" else Mine()
    if form != "function":
        register("mine", method)
    first = gaittorch.extract(data, method).values
    changed.append(float(first[7].flatten()[0]))
    again = gaittorch.extract(data, method).values
    assert torch.equal(again, gaittorch.extract(data, method, cache=False).values)
    assert not torch.equal(again, first)


def test_features_are_cached_by_version_and_by_every_argument(store):
    data, sizes = gaittorch.load(store, subjects="1"), []

    class Weighted(ClassifierMethod):
        version = 1

        def __init__(self, weights):
            self.weights = weights

        def extract(self, batch):
            sizes.append(len(batch))
            return self.weights.to(batch.times) * batch.lengths[:, None]

    def first_value(weight):
        return float(gaittorch.extract(data, Weighted(torch.full((9999,), weight))).values[0, 0])

    assert [first_value(1), first_value(2), first_value(1), sum(sizes)] == [32, 64, 32, 40]
    Weighted.version = 2
    assert [first_value(1), sum(sizes)] == [32, 60]


def test_a_module_with_other_weights_gets_other_features(store):
    class Network(torch.nn.Linear):
        version = 1
        fit = enroll = score = print

        def __init__(self):
            super().__init__(1, 2)

        def extract(self, batch):
            return self(batch.lengths[:, None].float().cpu())

    first, second = (gaittorch.extract(store, Network(), subjects="1").values for _ in range(2))
    assert not torch.equal(first, second)


def test_a_subclass_that_leaves_the_features_alone_needs_no_version(store):
    class Rescored(EnergyImage):
        def score(self, features):
            return super().score(features).exp()

    gaittorch.extract(store, Rescored(), subjects="1")
    assert len(gaittorch.Cache().entries()) == 1


def test_a_cache_that_cannot_be_written_to_is_passed_over(store, walkers, cache, monkeypatch):
    (cache / "file").touch()
    monkeypatch.setenv("GAITTORCH_CACHE", str(cache / "file/cache"))
    assert len(gaittorch.extract(store, "gei-nn").walks) == 160
    monkeypatch.setenv("GAITTORCH_CACHE", str(cache))
    monkeypatch.setattr(
        os, "access", lambda path, mode: mode != os.W_OK
    )  # Root may write anywhere.
    assert len(gaittorch.extract(walkers, "gei-nn", subjects="1").walks) == 20
    assert [file.name for file in cache.rglob("*") if file.is_file()] == ["file"]
