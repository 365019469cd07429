"""Handing walks to other code: the PyTorch data set, and OpenGait's tree."""

import json
import pickle
import re
from pathlib import Path

import numpy as np
import pytest
import torch
from torch.utils.data import DataLoader

import gaittorch
from gaittorch import GaitError
from gaittorch.data import WalkDataset, export
from tests.clips import crossing, empty, write_video
from tests.trees import files_of, masks_of, walk, write_archive, write_frames, write_lab


@pytest.mark.parametrize("start", ["fork", "spawn"])
def test_a_data_set_serves_workers_in_any_order(start, tmp_path):
    write_frames(write_lab(tmp_path) / "carol/short", walk(frames=2))
    walks = WalkDataset(tmp_path, cache=False)
    expected = masks_of(walks.store).split(8)
    assert (len(walks), walks.people) == (4, ["alice", "bob"])
    order = [3, 0, 2]
    loader = DataLoader(walks, None, sampler=order, num_workers=1, multiprocessing_context=start)
    for index, item in zip(order, loader, strict=True):
        assert torch.equal(item["frames"], expected[index].byte() * 255)
        assert (item["person"], item["id"]) == (index // 2, walks.store.walks[index].id)
    assert walks[0]["subject"] == "alice"  # No worker removed the temporary store as it ended.


@pytest.mark.parametrize("size", [(64, 44), (32, 21)])
def test_an_export_reads_back_as_the_same_masks(size, tmp_path):
    write_frames(tmp_path / "lab/carol/large", walk(3, size=(300, 400)))
    store = gaittorch.pack(write_lab(tmp_path / "lab"), tmp_path / "store", size=size)
    folder = export(store, tmp_path / "out")
    for data in folder, write_archive(tmp_path / "out.zip", files_of(folder)):
        again = gaittorch.load(data, like=store.preparation)
        assert (again.layout, again.synthetic) == ("opengait", False)
        assert torch.equal(masks_of(again), masks_of(store))


def test_an_export_is_what_opengait_cuts_and_stays_synthetic(store, tmp_path):
    folder = export(store, tmp_path / "out", subjects="002", views="090")
    data = (folder / "002/bg-01/090/090.pkl").read_bytes()
    frames, first = pickle.loads(data), gaittorch.load(store).select("002", "090").take([0])
    assert (frames.dtype, frames.shape) == (np.uint8, (32, 64, 64))
    np.testing.assert_array_equal(frames[:, :, 10:-10], masks_of(first).numpy() * 255)
    assert b"_core" not in data  # NumPy 1 has no such module.
    assert gaittorch.load(folder / "002").synthetic


@pytest.mark.parametrize("clip", ["Ann Lee {0}/day {1}.mp4", "person0{0}_walking_d{1}.avi"])
def test_the_passes_of_a_clip_stay_one_recording(clip, tmp_path):
    for person, day in np.ndindex(2, 2):
        video, _ = crossing(2 * person + day, frames=60)
        there_and_back = np.concatenate([video, empty(12), video[::-1]])
        write_video(tmp_path / "clips" / clip.format(person, day), there_and_back, codec="mpeg4")
    clips = gaittorch.load(tmp_path / "clips", workers=1)
    folder = export(clips, tmp_path / "out")
    gaittorch.pack(folder, tmp_path / "store", workers=1)
    again = gaittorch.load(tmp_path / "store")
    assert [walk.part for walk in clips.walks] == [1, 2] * 4
    assert [walk.recording for walk in again.walks] == [walk.recording for walk in clips.walks]

    mark = folder / "gaittorch-export.json"  # As it was before it named the recordings.
    mark.write_text(
        json.dumps({path: row[:2] for path, row in json.loads(mark.read_text()).items()})
    )
    recordings = [walk.recording for walk in gaittorch.load(folder, workers=1).walks]
    assert recordings[::2] == recordings[1::2]
    assert len(set(recordings)) == 4


def test_a_damaged_mark_is_named(tmp_path):
    folder = export(write_lab(tmp_path / "lab"), tmp_path / "out")
    (folder / "gaittorch-export.json").write_text("[")
    with pytest.raises(GaitError, match=r"gaittorch-export\.json cannot be read"):
        gaittorch.load(folder)


def test_labels_neither_escape_nor_collide(tmp_path):
    subjects = ["../up", "/up", "up", "..", "a.png", "__MACOSX", "步" * 200, "步" * 201]
    labels = [f"{subject},nm,../.." for subject in subjects]
    labels += ["up,nm,../..", "up,nm-1,", "up,nm_01,", "up,nm-1,"]
    for number in range(len(labels)):
        write_frames(tmp_path / f"lab/{number}", walk(frames=5))
    rows = [f"{number},{label}" for number, label in enumerate(labels)]
    (tmp_path / "lab/w.csv").write_text("\n".join(["path,subject,condition,view", *rows]), "utf-8")
    folder = export(tmp_path / "lab/w.csv", tmp_path / "out")
    walks = gaittorch.load(folder).walks
    origins = json.loads((folder / "gaittorch-export.json").read_text())
    assert len(walks) == len(list(tmp_path.rglob("*.pkl"))) == len(labels)
    pairs = {(walk.subject, origins[walk.path][0]) for walk in walks}
    assert len(pairs) == len(dict(pairs)) == len(subjects)


def test_an_export_refuses_to_overwrite_or_to_lose_pixels(tmp_path):
    lab = write_lab(tmp_path / "lab")
    write_frames(tmp_path / "000-00", walk()[:1], "{:05d}.png")
    for data, target, message in [
        (lab / "bob", lab / "alice", "not an empty folder"),
        (lab, lab / "out", "inside the data"),
        (gaittorch.pack(lab, tmp_path / "s", size="32x44"), tmp_path / "out", "do not fit"),
        (tmp_path / "000-00", tmp_path / "out", "only energy images"),
    ]:
        with pytest.raises(GaitError, match=message):
            export(data, target)


def test_the_documented_example_runs(walkers, tmp_path, monkeypatch):
    page = (Path(__file__).parents[2] / "docs/data.md").read_text("utf-8")
    monkeypatch.chdir(tmp_path)
    (tmp_path / "data").mkdir()
    (tmp_path / "data/001").symlink_to(walkers / "001")
    exec(re.search(r"```python\n(.*?)```", page, re.DOTALL)[1], {})
    assert len(list(tmp_path.glob("for-opengait/001/*/*/*.pkl"))) == 20
