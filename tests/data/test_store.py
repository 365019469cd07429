import json
import os
import shutil

import pytest
import torch

import gaittorch
from gaittorch import GaitError, memory_budget
from gaittorch.data.store import jobs
from gaittorch.features import blocks as feature_files
from gaittorch.methods.gei import EnergyImage
from tests.trees import masks_of, walk, write_frames, write_lab


@pytest.fixture
def lab(tmp_path):
    return write_lab(tmp_path / "lab")


@pytest.fixture
def prepared(monkeypatch):
    """The paths of the records that have been decoded in this process."""
    paths, prepare = [], jobs.prepare_image_sequence
    monkeypatch.setattr(
        jobs, "prepare_image_sequence", lambda r, *a: paths.append(r.path) or prepare(r, *a)
    )
    return paths


def test_a_store_equals_its_source_and_stands_alone(lab, tmp_path):
    before = sorted(lab.rglob("*"))
    expected = gaittorch.load(lab, workers=1)
    gaittorch.pack(lab, tmp_path / "store", workers=2)
    assert sorted(lab.rglob("*")) == before
    shutil.rmtree(lab)
    moved = gaittorch.load((tmp_path / "store").rename(tmp_path / "moved"))
    assert moved.walks == expected.walks
    assert torch.equal(masks_of(moved), masks_of(expected))


def test_any_selection_and_budget_give_the_same_frames(store):
    whole = gaittorch.load(store)
    walks = masks_of(whole).split([walk.frames for walk in whole.walks])
    with memory_budget("1MB"):
        assert len(list(whole.batches())) > 3
        assert torch.equal(masks_of(whole), torch.cat(walks))
    picks = [150, 3, 4, 40, 2]
    assert torch.equal(masks_of(whole.take(picks)), torch.cat([walks[pick] for pick in picks]))
    assert {walk.name[:3] for walk in whole.select("2-3,007", [90]).walks} == {"002", "003", "007"}


def test_size_and_soft_edges_are_kept(lab, tmp_path):
    gaittorch.pack(lab, tmp_path / "store", size="32x22", soft=True, fps=50)
    batch = next(gaittorch.load(tmp_path / "store").batches())
    assert batch.soft.shape == batch.masks.shape == (32, 32, 22)
    assert len(batch.soft.unique()) > 8
    assert ((batch.soft > 127) != batch.masks.unpack()).float().mean() < 0.02
    assert batch.times[1] == pytest.approx(0.02)


def test_a_changed_file_is_never_stale_even_with_its_size_and_time_restored(tmp_path):
    folder = write_frames(tmp_path / "alice/walk", walk(1), "{}.bmp")
    first = gaittorch.extract(tmp_path, "gei-nn").values
    times = {file: (file.stat().st_atime_ns, file.stat().st_mtime_ns) for file in folder.iterdir()}
    write_frames(folder, walk(2), "{}.bmp")
    for file, stamps in times.items():
        os.utime(file, ns=stamps)
    second = gaittorch.extract(tmp_path, "gei-nn").values
    assert not torch.equal(first, second)
    assert torch.equal(second, gaittorch.extract(tmp_path, "gei-nn", cache=False).values)


def test_an_interrupted_pack_resumes(lab, tmp_path, prepared, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(jobs, "WalkReader", interrupt_at("bob", jobs.WalkReader))
        with pytest.raises(KeyboardInterrupt):
            gaittorch.pack(lab, tmp_path / "store", workers=1)
    with pytest.raises(GaitError, match="unfinished"):
        gaittorch.load(tmp_path / "store")
    assert len(gaittorch.pack(lab, tmp_path / "store", workers=1)) == 4
    assert prepared == ["alice/walk1", "alice/walk2", "bob/walk1", "bob/walk2"]


def interrupt_at(person, function):
    def interrupted(root, path, *arguments):
        if path.startswith(person):
            raise KeyboardInterrupt
        return function(root, path, *arguments)

    return interrupted


def test_packing_again_redoes_only_what_changed(lab, tmp_path, prepared):
    gaittorch.pack(lab, tmp_path / "store", workers=1)
    write_frames(lab / "bob/walk3", walk(1, 2))
    prepared.clear()
    assert len(gaittorch.pack(lab, tmp_path / "store", workers=1)) == 5
    assert prepared == ["bob/walk1", "bob/walk2", "bob/walk3"]
    assert len(list((tmp_path / "store").iterdir())) == 3


def test_pack_destroys_nothing_unless_told_to(lab, tmp_path):
    store = tmp_path / "store"
    gaittorch.pack(lab, store)
    for data, target, options, message in [
        (lab, store, {"subjects": "bob"}, "2 sequences that this would drop"),
        (lab, store, {"size": "32x22"}, "was packed as 64x44"),
        (lab / "bob", store, {}, "was packed from"),
        (lab / "bob", lab / "alice", {"overwrite": True}, "is not a store"),
        (lab, lab / "store", {}, "inside the data"),
    ]:
        with pytest.raises(GaitError, match=message):
            gaittorch.pack(data, target, **options)
    assert len(gaittorch.load(store)) == 4
    assert len(gaittorch.pack(lab, store, subjects="bob", overwrite=True)) == 2


def test_a_store_keeps_a_walk_whose_source_has_gone_missing(lab, tmp_path):
    (lab / "walks.csv").write_text("path,subject\nalice/walk1,a\nbob/walk1,b\n")
    expected = masks_of(gaittorch.pack(lab / "walks.csv", tmp_path / "store"))
    shutil.rmtree(lab / "bob")
    with pytest.raises(GaitError, match=r"bob/walk1.*--overwrite"):
        gaittorch.pack(lab / "walks.csv", tmp_path / "store")
    assert torch.equal(masks_of(gaittorch.load(tmp_path / "store")), expected)


def test_a_damaged_or_newer_store_is_named_and_packing_mends_it(lab, tmp_path):
    store = tmp_path / "store"
    shard = gaittorch.pack(lab, store).shards[0].path
    shard.write_bytes(shard.read_bytes()[:-9])
    with pytest.raises(GaitError, match=f"damaged.*{shard.name}"):
        gaittorch.load(store)
    assert len(masks_of(gaittorch.pack(lab, store))) == 32
    index = json.loads((store / "store.json").read_text())
    (store / "store.json").write_text(json.dumps(index | {"version": 99}))
    with pytest.raises(GaitError, match="version 99"):
        gaittorch.load(store)


def test_features_are_reused_until_a_setting_that_they_depend_on_changes(store, monkeypatch):
    calls, extract = [], EnergyImage.extract
    monkeypatch.setattr(EnergyImage, "extract", lambda *a: calls.append(1) or extract(*a))
    for settings, expected in ({}, 1), ({}, 1), ({"C": 3}, 1), ({"threshold": 9}, 2):
        gaittorch.extract(store, "flbp-svm", settings=settings, subjects="1")
        assert len(calls) == expected


def test_only_new_walks_are_extracted_and_any_selection_is_served(store, monkeypatch):
    expected = gaittorch.extract(store, "gei-nn", cache=False).values
    sizes, extract = [], EnergyImage.extract
    monkeypatch.setattr(EnergyImage, "extract", lambda m, b: sizes.append(len(b)) or extract(m, b))
    for subjects, rows in ("3", slice(40, 60)), ("2-4", slice(20, 80)), ("4", slice(60, 80)):
        assert torch.equal(
            gaittorch.extract(store, "gei-nn", subjects=subjects).values, expected[rows]
        )
    assert sizes == [20, 40]


@pytest.mark.parametrize("length", [0, 100, -100])
def test_cut_off_cache_files_are_rebuilt(length, lab, cache):
    expected = gaittorch.extract(lab, "flbp-svm").values.clone()
    files = list(cache.rglob("*.safetensors"))
    assert len(files) == 3
    for file in files:
        file.write_bytes(file.read_bytes()[:length])
    assert torch.equal(gaittorch.extract(lab, "flbp-svm").values, expected)


def test_the_cache_is_bounded_private_and_optional(lab, cache, monkeypatch):
    gaittorch.extract(lab, "flbp-svm", cache=False)
    assert not list(cache.iterdir())
    monkeypatch.setattr(feature_files, "MAX_BYTES", 150_000)
    for threshold in range(1, 5):
        gaittorch.extract(lab, "flbp-svm", settings={"threshold": threshold})
    assert len(list((cache / "features").glob("*/"))) == 2
    assert {folder.stat().st_mode & 0o077 for folder in cache.iterdir()} == {0}
