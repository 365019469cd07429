"""Extraction keeps within its budget, and never answers from another method's cache."""

import os
import weakref
from dataclasses import replace

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

import gaittorch
from gaittorch.methods import METHODS, create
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


def test_a_method_that_has_changed_does_not_get_its_old_features(store, monkeypatch):
    sizes, scale = [], 1

    class Scaled(EnergyImage):
        def extract(self, batch):
            sizes.append(len(batch))
            return scale * super().extract(batch)

    monkeypatch.setitem(METHODS, "mine", Scaled())
    first = gaittorch.extract(store, "mine").values
    assert torch.equal(gaittorch.extract(store, "mine").values, first)
    assert sum(sizes) == 160 + 1
    scale = 2
    assert torch.equal(gaittorch.extract(store, "mine").values, 2 * first)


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
