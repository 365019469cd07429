"""Energy images in a user's own tree are read as such, and never as the frames of a walk."""

from functools import cache
from itertools import product

import numpy as np
import pytest
from PIL import Image
from scipy import ndimage

import gaittorch
from gaittorch import GaitError
from gaittorch.data import Walker
from gaittorch.data.discovery.layouts import discover
from tests.trees import files_of, walk, write_archive, write_frames, write_lab


@cache
def energy_image(person, view=90):
    frames = Walker.sample(person).render(view=view, frames=25, size=(64, 64))
    return Image.fromarray((frames.numpy().mean(0) * 255).astype(np.uint8))


def write_images(root, name, takes=(1, 2), views=(90,)):
    for person, take, view in product((1, 2), takes, views):
        file = root / name.format(
            person=person, name=["ann", "bob"][person - 1], take=take, view=view
        )
        file.parent.mkdir(parents=True, exist_ok=True)
        energy_image(person, view).save(file)
    return root


@pytest.mark.parametrize(
    ("name", "first"),
    [
        ("00{person}-nm-0{take}-090.png", "001/nm-01/090"),
        ("00{person}/00{person}-nm-0{take}-090.png", "001/nm-01/090"),
        ("00{person}/nm-0{take}/090/gei.png", "001/nm-01/090"),
        ("p{person}/{take}.png", "p1/1"),
        ("p{person}/{take}.jpg", "p1/1"),
        ("p{person}_{take}.png", "p1/1"),
        ("{name}{take}.png", "ann/1"),
        ("p{person}/walk{take}/mean.png", "p1/walk1"),
        ("p{person}/walk{take}/side.png", "p1/walk-01/side"),
    ],
)
def test_each_image_of_a_tree_is_a_walk(name, first, tmp_path):
    root = write_images(tmp_path / "data", name, takes=range(1, 7))
    for data in root, write_archive(tmp_path / "data.tar.gz", files_of(root)):
        store = gaittorch.load(data, workers=1)
        assert (store.preparation.energy, store.walks[0].name) == (True, first)
        assert [walk.frames for walk in store.walks] == [1] * 12
        assert len({walk.subject for walk in store.walks}) == 2


@pytest.mark.parametrize("views", [range(0, 181, 18), [0]])
def test_images_named_by_their_view_are_not_frames(views, tmp_path):
    listing = discover(write_images(tmp_path, "00{person}/nm-0{take}/{view:03}.png", views=views))
    assert listing.energy
    assert [record.view for record in listing.records] == [f"{view:03}" for view in views] * 4


@pytest.mark.parametrize(
    ("name", "view"), [("p{person}/{take}.png", 10), ("p{person}/gei_{take}.png", 0)]
)
def test_a_few_frontal_images_are_not_frames(name, view, tmp_path):
    listing = discover(write_images(tmp_path, name, takes=range(6), views=[view]))
    assert (listing.energy, len(listing.records)) == (True, 12)


def test_the_mean_of_poor_masks_stays_among_the_rest(tmp_path):
    write_images(tmp_path, "p{person}/{take}.png", takes=range(6))
    poor = np.array(energy_image(3))
    poor[8:36] //= 2  # A shirt of the background's colour was found in half of the frames.
    write_frames(tmp_path / "p3", [poor] * 6)
    assert len(discover(tmp_path).records) == 18


def test_a_manifest_gives_the_same_as_the_publishers_tree(tmp_path):
    root = write_images(tmp_path, "00{person}/nm-0{take}/00{person}-nm-0{take}-090.png")
    expected = gaittorch.load(root, workers=1)
    rows = [f"{walk.path},{walk.subject}" for walk in expected.walks]
    (root / "walks.csv").write_text("\n".join(["path,subject", *rows]))
    store = gaittorch.load(root / "walks.csv", workers=1)
    assert (expected.layout, store.preparation.energy) == ("casia-b-gei", True)
    assert [walk.digest for walk in store.walks] == [walk.digest for walk in expected.walks]


def test_a_preview_says_that_it_needs_frames(tmp_path):
    root = write_images(tmp_path / "data", "p{person}/{take}.png")
    with pytest.raises(GaitError, match="only energy images"):
        gaittorch.preview(root, tmp_path / "stages.png", workers=1)


def test_among_walks_of_frames_they_are_named_and_left_out(tmp_path):
    write_images(write_lab(tmp_path), "alice/means{person}/{take}.png", takes=range(6))
    energy_image(1).save(tmp_path / "bob/walk1/000_gei.png")
    store = gaittorch.load(tmp_path, workers=1)
    assert [walk.frames for walk in store.usable().walks] == [8] * 4
    named = {skip.path for skip in store.skips if "energy image" in skip.reason}
    assert named == {"alice/means1", "alice/means2", "bob/walk1/000_gei.png"}


@pytest.mark.parametrize("blur", [0.5, 1, 2])
def test_blurred_frames_stay_frames(blur, tmp_path):
    write_frames(tmp_path / "alice/walk", ndimage.gaussian_filter(walk(), (0, blur, blur)))
    assert [walk.frames for walk in gaittorch.load(tmp_path, workers=1).walks] == [8]


def test_one_silhouette_is_no_energy_image_unless_the_user_says_so(tmp_path):
    file = write_frames(tmp_path / "alice", walk()[:1]) / "001.png"
    with pytest.raises(GaitError, match="is one image"):
        gaittorch.load(file, workers=1)
    assert len(gaittorch.load(file, layout="energy-images", workers=1)) == 1
