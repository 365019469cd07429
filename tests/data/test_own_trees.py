"""Trees under their owners' names: three levels, sequences without views, and arrays."""

from itertools import product

import numpy as np
import pytest
import torch

import gaittorch
from gaittorch import GaitError
from gaittorch.data.discovery.layouts import discover
from tests.trees import files_of, masks_of, touch, walk, write_archive, write_frames, write_pickle

FRAMES = walk()


def tree(root, *levels, file="0001.png"):
    """Every combination of the words in ``levels``."""
    folders = product(*(level.split() for level in levels))
    return touch(root, *("/".join([*names, file.format(names[-1])]) for names in folders))


@pytest.mark.parametrize("file", ["0001.png", "{}.pkl", "frames.pkl"])
@pytest.mark.parametrize(
    ("people", "walks", "views"),
    [
        ("alice Silvia", "walk1 walk2 walk3", "side front"),
        ("alice bob", "hall yard roof", "north east"),
        ("alice bob carol", "hall yard", "door window"),
        ("P01 P02", "2024-01-05 2024-02-07 2024-03-01", "cam1 cam2"),
        ("0001 0002", "a b c", "000 090"),
        ("alice bob", "nm-01 nm-02", "001 002"),
    ],
)
def test_person_walk_view_is_read_under_any_names(people, walks, views, file, tmp_path):
    records = discover(tree(tmp_path, people, walks, views, file=file)).records
    assert len(records) == len(people.split()) * len(walks.split()) * 2
    recordings = {}
    for record in records:
        person, name, view, *_ = record.path.split("/")
        assert (record.subject, record.view) == (person, view)
        assert recordings.setdefault(record.recording, (person, name)) == (person, name)
    assert len(recordings) == len(records) // 2


@pytest.mark.parametrize("level", ["alice", "alice/walk1"])
def test_one_persons_folder_still_names_the_person(level, tmp_path):
    tree(tmp_path, "alice", "walk1 walk2", "side front")
    records = discover(tmp_path / level).records
    assert {(r.subject, r.view) for r in records} == {("alice", "side"), ("alice", "front")}


@pytest.mark.parametrize(
    "levels",
    [
        ("day1 day2 day3", "alice bob", "side front"),
        ("spring autumn", "alice bob carol", "a b"),
        ("boots heels", "ann bob cy di ed", "000 090"),
        ("paris rome oslo", "p01 p02", "side front"),
        ("paris rome oslo", "alice bob", "walk1 walk2"),
    ],
)
def test_groups_of_people_are_not_taken_for_people(levels, tmp_path):
    with pytest.raises(GaitError, match=r"which folder .* names the person"):
        discover(tree(tmp_path, *levels))
    subjects = {record.subject for record in discover(tmp_path, "views").records}
    assert subjects == set(levels[0].split())


@pytest.mark.parametrize(
    "folders",
    [
        ["camid1_videoid1/seq0", "camid2_videoid1/seq0", "camid2_videoid1/seq1"],
        ["01/{}XPn5Z28", "02/t16VLa{}f"],
        ["coat/1", "coat/2", "bag/1", "bag/2"],
        ["00/0001", "00/0002", "00/0003", "01/0001"],
    ],
)
@pytest.mark.parametrize("file", ["1.png", "{}.pkl"])
def test_a_sequences_name_is_no_view(folders, file, tmp_path):
    for person in range(3):
        for folder in (name.format(person) for name in folders):
            touch(tmp_path, f"{person:04}/{folder}/{file.format(folder.split('/')[1])}")
    records = discover(tmp_path).records
    assert {record.view for record in records} == {""}
    assert len({record.recording for record in records}) == 3 * len(folders)


@pytest.mark.parametrize(
    ("folder", "chosen", "others", "view"),
    [
        ("nm-01/090", "090-sils", "090-pose 090-rgbs", "090"),
        ("camid0_videoid2/seq0", "sils-seq0", "pars-seq0 smpls-seq0", ""),
        ("U0_D0_BG/07_0", "07_0-aligned-sils", "07_0-sils 07_0-ratios 07_0-rgbs", "007"),
        (
            "00-nm/000-far",
            "06-000-far-Camera-Sils_aligned",
            "14-sync-000-far-Camera-Sils_aligned 07-000-far-Camera-Sils_raw 02-000-far-PCDs_sils",
            "000-far",
        ),
    ],
)
def test_the_silhouettes_are_chosen_among_a_sequences_pickles(
    folder, chosen, others, view, tmp_path
):
    touch(tmp_path / "001" / folder, *(f"{name}.pkl" for name in [chosen, *others.split()]))
    listing = discover(tmp_path)
    assert [(r.subject, r.view, r.path) for r in listing.records] == [
        ("001", view, f"001/{folder}/{chosen}.pkl")
    ]
    assert [skip.count for skip in listing.skips] == [len(others.split())]


def test_where_names_do_not_tell_the_pickle_that_holds_frames_is_read(tmp_path):
    for person in "001", "002":
        write_pickle(tmp_path / person / "nm-01/090/a.pkl", np.zeros((8, 17, 3)))
        write_pickle(tmp_path / person / "nm-01/090/b.pkl", FRAMES)
    write_pickle(tmp_path / "002/nm-01/090/c.pkl", FRAMES)
    store = gaittorch.load(tmp_path, workers=1)
    assert [walk.path for walk in store.walks] == ["001/nm-01/090/b.pkl"]
    assert "either b.pkl or c.pkl" in str(store)


def test_numpy_files_give_the_same_frames_as_images(tmp_path):
    folder = tmp_path / "lab/alice"
    write_frames(folder / "images", FRAMES)
    np.save(folder / "plain.npy", FRAMES)
    np.save(folder / "fortran.npy", np.asfortranarray(FRAMES / 255))
    np.save(folder / "channel.npy", FRAMES[:, None] > 0)
    np.savez_compressed(folder / "named.npz", depth=FRAMES[::-1], sils=FRAMES, times=np.arange(8))
    archive = write_archive(tmp_path / "lab.zip", files_of(tmp_path / "lab"))
    expected = masks_of(gaittorch.load(folder / "images", workers=1))
    for data in folder, archive:
        store = gaittorch.load(data, workers=1)
        assert torch.equal(masks_of(store), expected.repeat(5, 1, 1))
        assert not store.skips


def test_whatever_might_be_a_walk_and_is_not_read_is_named(tmp_path):
    folder = write_frames(tmp_path / "alice/images", FRAMES).parent
    touch(folder, "a.mat", "b.ogv", "notes.txt", "Thumbs.db")
    np.save(folder / "pose.npy", np.zeros((8, 17, 3)))
    np.save(folder / "objects.npy", np.empty((8, 8, 8), object))
    np.savez(folder / "two.npz", FRAMES, FRAMES)
    np.save(folder / "cut.npy", FRAMES)
    (folder / "cut.npy").write_bytes((folder / "cut.npy").read_bytes()[:999])
    store = gaittorch.load(tmp_path, workers=1)
    reasons = {skip.path.removeprefix("alice/"): skip.reason for skip in store.skips}
    expected = {
        "a.mat": "format is not read",
        "b.ogv": "format is not read",
        "pose.npy": "(8, 17, 3)",
        "objects.npy": "of object",
        "two.npz": "several arrays",
        "cut.npy": "damaged",
    }
    assert reasons.keys() == expected.keys()
    assert all(words in reasons[name] for name, words in expected.items())
