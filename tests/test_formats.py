"""Files of each released format still open, and give what they gave when they were written.

They hold five synthetic walkers at 16x12, a model, a gallery with it, and a ``gei-lda`` gallery
without. The model is ``gei-lda`` too, and from version 2 on a tiny ``fused``.
Never write them again: a new version of a format gets a new folder.
"""

import hashlib
import json
import shutil
from pathlib import Path

import pytest

import gaittorch


@pytest.fixture(params=sorted(Path(__file__).with_name("formats").iterdir()), ids=lambda p: p.name)
def released(request, tmp_path):
    folder = shutil.copytree(request.param, tmp_path / "files")
    expected = json.loads((folder / "expected.json").read_text())
    return folder, gaittorch.load(folder / "store"), expected


def takes(store, *wanted):
    return store.take(row for row, walk in enumerate(store.walks) if walk.take in wanted)


def assert_scores(gallery, store, expected):
    # The files hold no scores for the probe of 004, which is barely one cycle long.
    matches = gallery.identify(takes(store, "05").select("001,002,003,005")).matches
    for match, scores in zip(matches, expected, strict=True):
        assert dict(match.candidates) == pytest.approx(scores, rel=1e-3, abs=1e-3)


def test_a_store_opens_whole(released):
    _, store, expected = released
    assert [walk.id for walk in store.walks] == expected["walks"]
    assert hashlib.sha256(store.batch().masks.bits.numpy()).hexdigest() == expected["masks_sha256"]


@pytest.mark.parametrize("name", ["with_model", "without_model"])
def test_a_gallery_scores_as_it_did_and_can_be_changed(name, released):
    folder, store, expected = released
    gallery = gaittorch.Gallery(folder / name)
    assert_scores(gallery, store, expected[name])
    gallery.remove("005")
    gallery.enroll(takes(store, "01", "02"))
    assert_scores(gaittorch.Gallery(folder / name), store, expected[name])


def test_a_model_embeds_as_it_did(released):
    folder, store, expected = released
    gallery = gaittorch.Gallery(folder / "new")
    gallery.enroll(takes(store, "01", "02"), model=folder / "model.safetensors")
    assert_scores(gallery, store, expected["with_model"])
