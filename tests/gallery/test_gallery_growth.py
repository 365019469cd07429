"""A gallery with no model keeps its fit and threshold while it grows by little."""

import json
import shutil

import pytest
import torch
from safetensors.torch import save_file

import gaittorch
from gaittorch import Gallery
from gaittorch.data import write_synthetic
from gaittorch.gallery.calibration import thinned
from gaittorch.gallery.files import PEOPLE, GalleryContents
from gaittorch.methods import Fused
from gaittorch.runtime.tensor_files import read_tensors
from tests.galleries import walks_of

TWO = "nm-01", "nm-02"


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    folder = write_synthetic(tmp_path_factory.mktemp("crowd"), people=22, frames=36)
    return gaittorch.load(folder, cache=False)


@pytest.fixture(scope="module")
def twenty(data, tmp_path_factory):
    folder = tmp_path_factory.mktemp("twenty")
    assert gaittorch.enroll(folder, walks_of(data, "1-20", "090", TWO)).calibrated
    return folder


@pytest.fixture
def gallery(twenty, tmp_path):
    return Gallery(shutil.copytree(twenty, tmp_path / "gallery"))


@pytest.fixture
def fits(monkeypatch):
    """The number of walks in each fit."""
    sizes, learn_part = [], Fused.learn_part

    def counted(self, part, table, people):
        sizes.extend([len(table)] if part == 0 else [])
        return learn_part(self, part, table, people)

    monkeypatch.setattr(Fused, "learn_part", counted)
    return sizes


def test_a_newcomer_is_enrolled_and_named_without_a_fit(gallery, data, fits):
    assert "not fitted on 021 yet" in str(gallery.enroll(walks_of(data, "21", "090", TWO)))
    answer = gaittorch.identify(gallery.folder, walks_of(data, "20-21", "090", ["nm-05"]))
    assert [match.person for match in answer.matches] == ["020", "021"]
    assert not fits


def test_enrolling_a_newcomer_again_fits_the_gallery_once(gallery, data, fits):
    walks = walks_of(data, "21", "090", TWO)
    assert [gallery.enroll(walks).newcomers for _ in range(3)] == [{"021"}, set(), set()]
    assert (len(fits), max(fits)) == (9, 42)


@pytest.mark.parametrize("steps", [("21", "22"), ("1-2", "3")], ids=["people", "walks"])
def test_small_additions_add_up_to_a_new_fit_and_threshold(steps, gallery, data, fits):
    first, second = (walks_of(data, subjects, "090", ["nm-03"]) for subjects in steps)
    gallery.enroll(first)
    assert not fits
    gallery.enroll(second)
    assert (len(fits), max(fits)) == (9, 40 + len(first) + len(second))


def test_nothing_that_was_learned_from_a_removed_person_stays(gallery, twenty, data):
    gallery.enroll(walks_of(data, "21-22", "090", TWO))
    gallery.remove("021", "022")
    changed, never = (GalleryContents.read(folder) for folder in (gallery.folder, twenty))
    for name in "learned", "embeddings", "impostors":
        torch.testing.assert_close(getattr(changed, name), getattr(never, name))


def test_a_threshold_from_before_fits_were_kept_is_not_trusted(gallery, twenty, data):
    with read_tensors(twenty / PEOPLE, "gallery") as (tensors, metadata):
        del metadata["calibrated_on"]
    kept = {name: tensors[name] for name in ("templates", "appearances")}
    header = {"format": "gaittorch-gallery", "version": "2", "facts": json.dumps(metadata)}
    save_file(kept | {"strangers": tensors["strangers"] - 9}, gallery.folder / PEOPLE, header)
    probes = walks_of(data, "20-22", "090", ["nm-05"])
    assert gallery.identify(probes).matches == Gallery(twenty).identify(probes).matches


def test_thinning_takes_a_like_share_of_everyone_but_leaves_the_few_whole(device):
    people = torch.tensor([0] * 2000 + [1] * 3 + [2] * 1069 + [3] * 50, device=device)
    rows = (people != 3).nonzero()[:, 0]
    kept = thinned(rows, people)
    assert people[kept].bincount().tolist() == [500, 3, 267]
    assert torch.equal(kept, kept.unique())
    assert torch.equal(thinned(rows[:700], people), rows[:700])
