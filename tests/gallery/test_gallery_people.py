"""Who a gallery takes each walk to be, and the model and frame rate that its templates need."""

import shutil
from dataclasses import replace

import pytest
import torch
from typer.testing import CliRunner

import gaittorch
from gaittorch import GaitError, Gallery
from gaittorch.cli import app
from tests.clips import crossing, write_video
from tests.galleries import NORMAL, as_version_1, walks_of
from tests.trees import files_of, walk, write_archive, write_frames


@pytest.fixture
def data(store):
    return gaittorch.load(store)


@pytest.mark.parametrize("kind", ["videos", "frames", "zip", "store"])
def test_a_folder_of_walks_is_not_taken_for_one_person(kind, tmp_path):
    source = staff = tmp_path / "staff"
    staff.mkdir()
    for person, name in enumerate(["alice", "bob"], 1):
        if kind == "videos":
            write_video(staff / f"{name}.mp4", crossing(person)[0])
        else:
            write_frames(staff / name, walk(person, frames=40))
    if kind == "zip":
        write_archive(source := tmp_path / "staff.zip", files_of(staff, "staff/"))
    if kind == "store":
        source = gaittorch.pack(staff, tmp_path / "store")
    gallery = Gallery(tmp_path / "gallery")
    with pytest.raises(GaitError, match=r"--name.*each a folder"):
        gallery.enroll(source, method="gei-nn")
    gallery.enroll(source, method="gei-nn", name="Ann")
    assert gallery.people == {"Ann": 2}


def test_a_folder_of_energy_images_is_not_taken_for_one_person(store, tmp_path):
    batch = gaittorch.load(store, views="090").take([0, 10]).batch()
    images = gaittorch.ops.energy_image(batch.masks, batch.lengths).byte().numpy()
    write_frames(tmp_path / "staff", images, name="person {}.png")
    with pytest.raises(GaitError, match=r"--name.*each a folder"):
        gaittorch.enroll(tmp_path / "gallery", tmp_path / "staff", layout="energy-images")


def test_one_persons_own_folder_names_them(tmp_path):
    write_frames(tmp_path / "staff/alice/monday", walk(frames=40))
    gaittorch.enroll(tmp_path / "gallery", tmp_path / "staff", method="gei-nn")
    assert Gallery(tmp_path / "gallery").people == {"alice": 1}


def test_spellings_of_a_name_are_one_person(data, tmp_path):
    gallery = Gallery(tmp_path)
    spellings = "Jose\u0301  Lee ", "jos\u00e9 lee", "JOS\u00c9\u00a0LEE", "Jose Lee"
    for take, name in zip(NORMAL, spellings, strict=True):
        gallery.enroll(walks_of(data, "1", "090", [take]), name=name, method="gei-nn")
    assert gallery.people == {"Jose Lee": 1, "Jos\u00e9 Lee": 3}
    assert gallery.enroll(walks_of(data, "1", "090", NORMAL[:1]), name=spellings[1]).repeated == 1
    assert gallery.remove(*spellings[1:3]).names == ["Jos\u00e9 Lee"]
    assert gallery.people == {"Jose Lee": 1}
    with pytest.raises(GaitError, match="--name"):
        gallery.enroll(walks_of(data, "2", "090", NORMAL), name=" \u200b")


def test_folders_that_spell_one_name_are_one_person(tmp_path):
    for take, folder in enumerate(["Ann Lee/1", "ann  lee/2"]):
        write_frames(tmp_path / "staff" / folder, walk(take=take, frames=40))
    gaittorch.enroll(tmp_path / "gallery", tmp_path / "staff", method="gei-nn")
    assert list(Gallery(tmp_path / "gallery").people.values()) == [2]
    with pytest.raises(GaitError, match="two or more people, not 1"):
        gaittorch.train(tmp_path / "staff", "gei-lda")


def test_all_spellings_in_a_gallery_of_version_1_are_removed(data, tmp_path):
    gaittorch.enroll(tmp_path, walks_of(data, "1-2", "090", NORMAL), method="gei-nn")
    as_version_1(tmp_path, torch.empty(0), ["Ann Lee", "ann lee", "Ann  Lee", "Ann Lee"])
    assert Gallery(tmp_path).people == {"002": 4, "Ann Lee": 4}
    Gallery(tmp_path).remove("ann lee")
    assert Gallery(tmp_path).people == {"002": 4}
    assert b"lee" not in (tmp_path / "people.safetensors").read_bytes()[:2000].lower()


@pytest.mark.parametrize(
    ("version", "method", "subjects"),
    [(2, "gei-lda", "2-4"), (1, "gei-lda", "1-4"), (1, "flbp-svm", "1-3")],
)
def test_templates_are_not_used_with_another_model(version, method, subjects, data, tmp_path):
    gallery, side = tmp_path / "gallery", data.select(views="090")
    enrolled, later = (walks_of(data, "5-6", "090", takes) for takes in (NORMAL, ["nm-05"]))
    gaittorch.enroll(gallery, enrolled, model=gaittorch.train(side, "gei-lda", subjects="1-3"))
    if version == 1:
        as_version_1(gallery, torch.empty(0))
    own = shutil.copy(gallery / "model.safetensors", tmp_path / "own")
    gaittorch.train(side, method, subjects=subjects).write(gallery / "model.safetensors")
    for use in gaittorch.identify, gaittorch.enroll:
        with pytest.raises(GaitError, match="not the model that its people were enrolled with"):
            use(gallery, later)
    shutil.copy(own, gallery / "model.safetensors")
    assert len(gaittorch.identify(gallery, later).matches) == 2


def test_people_who_only_share_names_with_a_models_can_say_so(data, tmp_path):
    model = gaittorch.train(data, "gei-lda", subjects="1-3", views="090")
    model = replace(model, trained_on={"5": model.trained_on["001"], **model.trained_on})
    gallery, walks = Gallery(tmp_path), walks_of(data, "3,5,6", "090", NORMAL)
    assert "--different-people" in str(enrolment := gallery.enroll(walks, model=model))
    assert enrolment.known == {"003", "005"}
    gallery.enroll(walks, different_people=True)
    assert gallery.remove("003", "005").known == {"003"}


def test_images_are_read_at_the_given_rate(tmp_path):
    def run(*arguments):
        result = CliRunner().invoke(app, [*map(str, arguments)], catch_exceptions=False)
        assert result.exit_code == 0
        return result.output

    for person in 1, 2:
        write_frames(tmp_path / f"staff/{person}/monday", crossing(person)[1].astype("uint8") * 255)
    run("enroll", tmp_path / "cli", tmp_path / "staff", "-m", "dynamics", "--fps", 30)
    packed = gaittorch.pack(tmp_path / "staff", tmp_path / "30", fps=30)
    gaittorch.enroll(tmp_path / "packed", packed, method="dynamics")
    slower = gaittorch.pack(tmp_path / "staff", tmp_path / "20", fps=20)
    expected = gaittorch.identify(tmp_path / "packed", slower).matches[0].candidates[0][1]
    asked = "identify", tmp_path / "cli", tmp_path / "staff"
    assert f"{expected:.3f}" in run(*asked, "--fps", 20)
    assert f"{expected:.3f}" not in run(*asked)
