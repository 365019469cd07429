import json
import os
import signal
import subprocess
import sys
import time
from functools import wraps

import numpy as np
import pytest
import torch

import gaittorch
from gaittorch import GaitError
from gaittorch.evaluation import Protocol
from gaittorch.features import extraction
from gaittorch.methods.gei import EnergyImage
from gaittorch.runtime import memory, ranks
from tests.processes import on_ranks
from tests.trees import masks_of

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(sys.platform != "linux", reason="forks and kills processes"),
]
ACROSS = Protocol("across", ("nm-0[1-4]",), {"cl": ("cl-*",)}, across="view", train_subjects="1-4")
RUNS = [("fused", ACROSS), ("flbp-svm", "casia-b-same-view"), ("stps-mlp", "holdout")]


def everything(walkers, folder):
    memory._BEST_TILE_BYTES["cpu"] = 1 << 20  # So that there are batches for every rank.
    with gaittorch.distributed("cpu"):
        store = gaittorch.pack(walkers, folder / "store", subjects="1-7")
        found = {"masks": masks_of(store).numpy()}
        for number, (method, protocol) in enumerate(RUNS):
            result = gaittorch.evaluate(store, method, protocol, device="cpu", cache=number == 0)
            found |= {method: result.trials.predicted, f"{method} scores": result.trials.best}
        found["features"] = gaittorch.extract(walkers, "gei-nn", device="cpu", cache=False).values
        found["axes"] = gaittorch.train(store, "gei-lda", device="cpu").learned["axes"]
        np.savez(folder / f"{os.environ['RANK']}.npz", **found)


def test_two_and_three_ranks_give_what_one_gives(walkers, tmp_path, monkeypatch):
    for count in 1, 2, 3:
        monkeypatch.setenv("GAITTORCH_CACHE", str(tmp_path / f"{count}/cache"))
        assert on_ranks(count, everything, walkers, tmp_path / str(count)) == [0] * count
    expected, *others = (np.load(file) for file in sorted(tmp_path.glob("*/*.npz")))
    assert len(others) == 5
    for found in others:
        for name in expected:
            np.testing.assert_array_equal(found[name], expected[name], name)


def dying_extraction(store, folder):
    extract, calls = EnergyImage.extract, []

    @wraps(extract)
    def mortal(method, batch):
        calls.append(len(batch))
        if os.environ["RANK"] == "1" and len(calls) == 2:
            time.sleep(0.5)  # The first block is written meanwhile.
            os.kill(os.getpid(), signal.SIGKILL)
        return extract(method, batch)

    EnergyImage.extract, extraction._BLOCK_S = mortal, 0
    try:
        with gaittorch.distributed("cpu"):
            gaittorch.extract(store, "gei-nn", device="cpu", memory="2MB")
    except GaitError as error:
        (folder / "error.txt").write_text(str(error))
        sys.exit(1)


def test_a_rank_that_dies_ends_the_job_and_the_rerun_resumes(store, tmp_path, monkeypatch):
    assert on_ranks(2, dying_extraction, store, tmp_path) == [1, -signal.SIGKILL]
    assert "Run it again to resume" in (tmp_path / "error.txt").read_text()
    expected = gaittorch.extract(store, "gei-nn", device="cpu", cache=False).values
    sizes, extract = [], EnergyImage.extract
    monkeypatch.setattr(
        EnergyImage, "extract", wraps(extract)(lambda m, b: sizes.append(len(b)) or extract(m, b))
    )
    assert torch.equal(gaittorch.extract(store, "gei-nn", device="cpu").values, expected)
    assert 0 < sum(sizes) < len(expected) / 2


def unequal_budgets(store, folder):
    budget = f"{1 + 0.3 * int(os.environ['RANK'])}MB"
    with gaittorch.distributed("cpu"):
        result = gaittorch.evaluate(
            store, "gei-nn", ACROSS, device="cpu", memory=budget, cache=False
        )
        with pytest.raises(GaitError, match="from one process"):
            gaittorch.enroll(folder / "gallery", store, device="cpu")
    np.save(folder / f"{os.environ['RANK']}.npy", result.trials.best)


def test_ranks_with_unequal_budgets_still_agree(store, tmp_path):
    assert on_ranks(2, unequal_budgets, store, tmp_path) == [0, 0]
    expected = gaittorch.evaluate(store, "gei-nn", ACROSS, device="cpu").trials.best
    np.testing.assert_allclose(np.load(tmp_path / "1.npy"), expected, rtol=1e-4)


def blind(folder):
    if os.environ["RANK"] == "1":  # As on a machine with a disk of its own.
        type(folder).exists = lambda path: False
    with gaittorch.distributed("cpu"), pytest.raises(GaitError, match=r"rank 1 cannot see.*STORE"):
        ranks.shared(folder, "STORE")


def test_a_folder_that_not_every_rank_sees_is_refused(tmp_path):
    assert on_ranks(2, blind, tmp_path) == [0, 0]
    assert not list(tmp_path.iterdir())


def test_the_command_runs_under_torchrun_and_prints_once(walkers, tmp_path):
    launcher = "-m", "torch.distributed.run", "--standalone", "--nproc-per-node=2", "-m"
    options = "-m", "gei-lda", "--device", "cpu", "--json", tmp_path / "result.json"
    command = [sys.executable, *launcher, "gaittorch", "evaluate", walkers, *options]
    printed = subprocess.run(command, capture_output=True, text=True, timeout=120, check=True)
    assert printed.stdout.count("gei-lda on holdout") == 1
    expected = gaittorch.evaluate(walkers, "gei-lda", device="cpu", cache=False).rank1
    assert json.loads((tmp_path / "result.json").read_text())["rank1"] == expected
