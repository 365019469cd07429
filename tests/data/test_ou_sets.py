"""OU-LP, OU-MVLP and the releases of energy images, on generated trees."""

import time

import numpy as np
import pytest
import torch
from PIL import Image

import gaittorch
from gaittorch import GaitError
from gaittorch.data import Walk
from gaittorch.data.discovery.layouts import discover
from gaittorch.data.selection import name_filter, select
from gaittorch.evaluation import PROTOCOLS, Protocol
from gaittorch.protocols.splits import Splits
from tests.trees import files_of, touch, walk, write_archive, write_frames


def write_list(root, view, side, rows):
    (root / "lists").mkdir(exist_ok=True)
    (root / f"lists/IDList_OULP-C1V2-A-{view}_{side}.csv").write_text("\r\n".join(rows))


@pytest.fixture
def lp(tmp_path):
    root = tmp_path / "pack"
    for sequence, side in enumerate(("Gallery", "Probe")):
        for person in 24, 31:
            folder = root / f"silhouettes/Seq0{sequence}/{person:07d}"
            write_frames(folder, walk(person, sequence, frames=9), "{:08d}.png")
        for view, frames in (55, "1,6"), (65, "5,9"), ("All", "1,9"):
            write_list(
                root, view, side, [f"0000024,{sequence},{frames}", f"31,{sequence},{frames}"]
            )
    return root


def test_an_ou_lp_view_is_a_range_of_frames_from_any_level_or_an_archive(lp, tmp_path):
    archive = write_archive(tmp_path / "zipped/pack.zip", files_of(lp))
    for data in lp, lp / "silhouettes", lp / "silhouettes/Seq00/0000024", archive:
        store = gaittorch.load(data)
        assert len({walk.id for walk in store.walks}) == len(store)
        assert [w.name for w in store.walks[:2]] == ["0000024/gallery/055", "0000024/gallery/065"]
        assert next(store.take([0, 1]).batches()).numbers.tolist() == [*range(1, 7), *range(5, 10)]
    assert not store.skips


def test_ou_lp_scores_every_pair_of_views_and_no_folder_is_on_both_sides(lp):
    write_list(lp, 65, "Probe", ["24,1,5,9", "31,0,4,9"])
    result = gaittorch.evaluate(lp, "gei-nn", "ou-lp")
    assert len(set(zip(result.trials.view, result.trials.gallery_view, strict=True))) == 4
    assert {probe.split("/")[1] for probe in result.trials.probe} == {"Seq01"}
    assert [skip.path for skip in result.skips] == ["silhouettes/Seq00/0000031:4-9"]
    with pytest.raises(GaitError, match="parts of silhouettes/Seq00/0000024 on both sides"):
        gaittorch.evaluate(lp, "gei-nn", Protocol("every view", across="view"))


@pytest.mark.parametrize("row", ["24,0,9,1", "24;0;1;9", "24,0,1", "24,0,1,99999999999"])
def test_a_bad_row_of_an_id_list_is_named(row, lp):
    write_list(lp, 55, "Gallery", ["31,0,1,6", row])
    with pytest.raises(GaitError, match=r"55_Gallery\.csv, line 2 must be"):
        discover(lp)


@pytest.mark.parametrize(
    "path", ["Silhouette_{2}-{1}/{0}/0001.png", "{0}/{1}/{2}/{2}.pkl", "{2}-{1}/{0}.png"]
)
def test_ou_mvlp_divides_each_release_alike(path, tmp_path):
    people = "00001", "00002", "10305", "10306", "10307"
    labels = [(p, take, view) for p in people for take in ("00", "01") for view in ("000", "270")]
    records = discover(touch(tmp_path, *(path.format(*label) for label in labels))).records
    splits = Splits(PROTOCOLS["ou-mvlp"], [Walk(**vars(record)) for record in records], 0)
    [(train, test)] = splits.folds
    assert set(splits.subject[train]) == {"00001", "10305"}
    first = next(splits.of_fold(test))
    for side, rest in (first.gallery, "01/000"), (first.probes, "00/270"):
        assert [records[i].name for i in side] == [f"{p}/{rest}" for p in ("00002", *people[3:])]
    assert "holds only 00001, 10305 of them" in splits.notes[0]


def test_ten_thousand_people_are_divided_and_selected_quickly():
    people = [f"{number:05d}" for number in range(1, 10308)]
    labels = [(take, view) for take in ("00", "01") for view in ("000", "015")]
    walks = [Walk(person, "", *label, "") for person in people for label in labels]
    start = time.process_time()
    splits = Splits(PROTOCOLS["ou-mvlp"], walks, 0)
    chosen = select(walks, people[::2], None)
    assert time.process_time() - start < 3  # Comparing each name with each person takes a minute.
    assert [len(side) // 4 for side in (*splits.folds[0], chosen)] == [5153, 5154, 5154]
    assert not splits.notes


def test_subjects_may_step():
    names = ["001", "2", "3", "999", "1000", "1001", "ann"]
    assert list(filter(name_filter("1-999/2, ann"), names)) == ["001", "3", "999", "ann"]


def test_energy_images_give_the_features_of_their_frames(store, tmp_path):
    expected = gaittorch.extract(store, "gei-nn", subjects="1-3", views="090")
    for one, image in zip(expected.walks, expected.values.round().byte().numpy(), strict=True):
        large = np.pad(image.repeat(2, 0).repeat(2, 1), ((6, 10), (40, 12)))
        (folder := tmp_path / "gei" / one.subject / one.walk).mkdir(parents=True)
        Image.fromarray(large).save(file := folder / f"{one.name.replace('/', '-')}.png")
    assert [walk.name for walk in gaittorch.load(file).walks] == [one.name]
    gaittorch.pack(write_archive(tmp_path / "gei.zip", files_of(tmp_path / "gei")), tmp_path / "s")
    packed = gaittorch.load(tmp_path / "s", like=gaittorch.load(store).preparation)
    assert packed.preparation.energy
    assert packed.walks == gaittorch.load(tmp_path / "gei").walks
    found = gaittorch.extract(packed, "gei-nn").values
    assert (found - expected.values).abs().mean() < 2
    assert torch.cdist(found.flatten(1), expected.values.flatten(1)).argmin(1).tolist() == [
        *range(30)
    ]
    for method in "gei-lda", "lbp-svm", "flbp-svm", "flbp-paper":
        assert gaittorch.evaluate(packed, method, "casia-b-same-view").rank1["nm"] > 60


def test_a_broken_or_blank_energy_image_costs_only_itself(tmp_path):
    write_frames(tmp_path / "000-00", [walk()[0], 0 * walk()[0]], "{:05d}.png")
    store = gaittorch.load(touch(tmp_path, "000-00/00003.png"))
    assert [walk.frames for walk in store.walks] == [1, 0, 0]
    assert [skip.kind for skip in store.skips] == ["blank frame", "unreadable file"]
