"""What goes wrong for users of other tools, where no other file's subject covers it."""

import numpy as np
import pytest
import torch

import gaittorch
from gaittorch.data.readers import chunks
from gaittorch.models import SVC
from tests.trees import masks_of, touch, walk, write_frames, write_lab


def test_blank_frames_and_emptied_walks_give_one_summary(tmp_path, capsys):
    for person in range(5):
        frames = walk(person)
        frames[: 6 if person == 4 else 1] = 0
        write_frames(tmp_path / f"{person}/walk", frames)
    summary = str(gaittorch.load(tmp_path))
    assert summary.count("Skipped") == 2
    assert "Skipped 10 blank frames" in summary
    assert "Skipped 1 short sequence:\n  4/walk: 2 usable frames" in summary
    assert capsys.readouterr() == ("", "")


def test_odd_paths_doubled_folders_clutter_and_specks_change_nothing(tmp_path):
    expected = gaittorch.load(write_frames(tmp_path / "clean/001/fn00", walk()))
    frames = walk()
    frames[:, 1:3, 1:3] = frames[:, -2, -3] = 255
    root = tmp_path / "步态 数据"
    folder = write_frames(root / "my set/001/001/fn00", frames, "帧 {}.png")
    touch(folder, "Thumbs.db", ".DS_Store", "._帧 1.png", "__MACOSX/1.png")
    store = gaittorch.load(root)
    assert (store.walks[0].name, store.skips) == ("001/fn-00", [])
    assert torch.equal(masks_of(store), masks_of(expected))


def test_unpadded_numbers_are_in_numeric_order(tmp_path):
    stores = [
        gaittorch.load(write_frames(tmp_path / f"{len(name)}/a/w", walk(frames=11), name))
        for name in ("{}.png", "{:03d}.png")
    ]
    assert torch.equal(*map(masks_of, stores))


def test_a_run_resumes_with_only_the_file_that_was_unreadable(tmp_path):
    file = write_lab(tmp_path / "lab") / "bob/walk2/008.png"
    image = file.read_bytes()
    file.write_bytes(image[:30])
    first = gaittorch.pack(tmp_path / "lab", tmp_path / "store")
    assert [skip.path for skip in first.skips] == ["bob/walk2/008.png"]
    before = [shard.path.stat().st_ino for shard in first.shards]
    file.write_bytes(image)
    second = gaittorch.pack(tmp_path / "lab", tmp_path / "store")
    assert ([walk.frames for walk in second.walks], second.skips) == ([8] * 4, [])
    assert second.shards[0].path.stat().st_ino == before[0]


@pytest.mark.parametrize("views", ["090", "072,090"])
def test_counts_come_from_the_data_however_many_views_it_has(views, store):
    result = gaittorch.evaluate(store, "gei-nn", "casia-b-same-view", views=views, subjects="1-5")
    by_view = [view["rank1"] for view in result.to_dict()["views"]["nm"].values()]
    assert result.probes["nm"] == 10 * len(by_view) == 10 * len(views.split(","))
    assert result.rank1["nm"] == pytest.approx(np.mean(by_view))
    assert result.rank_k(5)["nm"] == 100


@pytest.mark.slow
def test_an_svm_on_thousands_of_classes_fits_a_modest_budget():
    random, people = np.random.default_rng(0), np.arange(13_320) % 3_951
    centres = random.standard_normal((3_951, 512), np.float32)
    features = centres[people] + random.standard_normal((len(people), 512), np.float32) / 2
    with gaittorch.memory_budget("2GB"):
        found = SVC(kernel="linear").fit(features, people).predict(centres[:20])
    assert found.tolist() == list(range(20))


@pytest.mark.parametrize("soft", [False, True])
def test_trimming_large_frames_changes_nothing_that_is_stored(soft, tmp_path, monkeypatch):
    frames = walk(frames=24, size=(250, 330))
    frames[3], frames[5, :2, :2], frames[7], frames[9, 30:] = 0, 255, np.roll(frames[7], 70, 0), 0
    write_frames(tmp_path / "data/ann/walk", frames)
    trimmed = gaittorch.pack(tmp_path / "data", tmp_path / "trimmed", soft=soft)
    monkeypatch.setattr(chunks, "_MIN_PIXELS_TO_TRIM", 1 << 30)
    whole = gaittorch.pack(tmp_path / "data", tmp_path / "whole", soft=soft)
    assert trimmed.skips == whole.skips != []
    torch.testing.assert_close(trimmed.shards[0].arrays(), whole.shards[0].arrays(), atol=0, rtol=0)
