import json
import subprocess
import sys

import numpy as np
import pytest
import torch

import gaittorch
from gaittorch import GaitError, Gallery, Model
from gaittorch.data import write_synthetic
from gaittorch.gallery import calibration
from gaittorch.gallery import files as gallery_files
from gaittorch.gallery.calibration import impostor_scores, threshold_for
from gaittorch.methods import METHODS
from gaittorch.runtime import tensor_files
from tests.clips import crossing, write_video
from tests.evaluation.test_evaluation import CROSS_VIEW, SAME_VIEW
from tests.trees import walk, write_frames

ENROLLED = "nm-01", "nm-02", "nm-03", "nm-04"


def part(store, subjects, walks):
    data = gaittorch.load(store, subjects=subjects, views="090")
    return data.take(i for i, walk in enumerate(data.walks) if walk.walk in walks)


def candidates(gallery, probes):
    return [match.candidates for match in gallery.identify(probes).matches]


@pytest.fixture(scope="module")
def model(store):
    return gaittorch.train(store, subjects="1-4", cache=False)


@pytest.mark.parametrize("name", METHODS)
def test_a_saved_model_gives_the_same_scores_as_a_fresh_fit(name, store, tmp_path, device):
    data = gaittorch.load(store, subjects="1-3", views="090")
    gaittorch.train(data, name, SAME_VIEW, device="cpu").save(tmp_path / "model")
    gaittorch.evaluate(data, name, SAME_VIEW, scores=tmp_path / "fresh.npz", device="cpu")
    gaittorch.evaluate(
        data,
        protocol=SAME_VIEW,
        model=tmp_path / "model",
        scores=tmp_path / "saved.npz",
        device=device,
    )
    fresh, loaded = (np.load(tmp_path / f"{kind}.npz")["scores"] for kind in ("fresh", "saved"))
    assert fresh.shape == (18, 3)
    np.testing.assert_allclose(loaded, fresh, atol=1e-4 if device.type == "cpu" else 0.05)


def test_a_model_refuses_to_be_tested_on_its_own_people(model, store):
    expected = gaittorch.evaluate(store, "fused", CROSS_VIEW).rank1
    assert (
        gaittorch.evaluate(store, protocol=CROSS_VIEW, model=model, subjects="5-8").rank1
        == expected
    )
    with pytest.raises(GaitError, match="trained on 001-004"):
        gaittorch.evaluate(store, protocol="casia-b-validation", model=model)
    with pytest.raises(GaitError, match="trained on 48 of the probes"):
        gaittorch.evaluate(store, protocol=SAME_VIEW, model=model)


def test_a_model_applies_its_own_preprocessing(walkers, store, tmp_path):
    small = gaittorch.pack(walkers, tmp_path / "small", size="32x22", views="090")
    model = gaittorch.train(small, subjects="1-4")
    raw, packed = (
        gaittorch.evaluate(data, protocol=SAME_VIEW, model=model, subjects="5-8", views="090")
        for data in (walkers, small)
    )
    np.testing.assert_array_equal(raw.trials.best, packed.trials.best)
    with pytest.raises(GaitError, match="takes frames of 32x22"):
        gaittorch.evaluate(store, model=model)


def test_a_damaged_foreign_or_newer_model_is_named(model, store, tmp_path, monkeypatch):
    file = tmp_path / "model"
    monkeypatch.setitem(tensor_files.VERSIONS, "model", 9)
    model.save(file)
    monkeypatch.undo()
    with pytest.raises(GaitError, match="version 9"):
        Model.load(file)
    file.write_bytes(file.read_bytes()[:-5])
    with pytest.raises(GaitError, match="damaged"):
        Model.load(file)
    with pytest.raises(GaitError, match="not a gaittorch model"):
        Model.load(next(store.glob("*.safetensors")))


@pytest.mark.parametrize("name", METHODS)
def test_every_method_enrols_and_identifies_as_it_evaluates(name, store, tmp_path):
    for subjects in "1-2", "3":
        gaittorch.enroll(tmp_path, part(store, subjects, ENROLLED), method=name)
    answer = gaittorch.identify(tmp_path, part(store, "1-3", ["cl-01", "cl-02"]))
    coats = gaittorch.evaluate(store, name, SAME_VIEW, subjects="1-3", views="090").sets["cl"]
    assert [match.candidates[0][0] for match in answer.matches] == coats.predicted.tolist()
    assert {(match.status, match.person) for match in answer.matches} == {("unverified", None)}
    assert "unverified" in str(answer)


@pytest.mark.parametrize("trained", [False, True])
def test_removal_leaves_no_trace_of_the_person(trained, model, store, tmp_path, cache):
    options = {"model": model} if trained else {}
    changed, never = Gallery(tmp_path / "changed"), Gallery(tmp_path / "never")
    never.enroll(part(store, "5-7", ENROLLED), **options)
    changed.enroll(part(store, "5-7", ENROLLED), **options)
    changed.enroll(part(store, "8", ENROLLED), name="Zoë Q")
    assert changed.people == {"005": 4, "006": 4, "007": 4, "Zoë Q": 4}
    (changed.folder / ".killed.partial").write_text("Zoë Q")
    changed.remove("Zoë Q")
    sizes = [{f.name: f.stat().st_size for f in g.folder.iterdir()} for g in (changed, never)]
    assert sizes[0] == sizes[1]
    probes = part(store, "5-8", ["nm-05"])
    assert candidates(changed, probes) == candidates(never, probes)
    assert not list(cache.iterdir())


def test_strangers_are_unknown_at_about_the_stated_rate(tmp_path):
    data = gaittorch.load(write_synthetic(tmp_path / "data", people=60, frames=36), cache=False)
    gallery = Gallery(tmp_path / "gallery")
    gallery.enroll(part(data, "1-24", ENROLLED), method="gei-nn")
    known, strangers = (
        gallery.identify(part(data, subjects, ["nm-05", "nm-06"]), false_accept=0.2).matches
        for subjects in ("1-24", "25-60")
    )
    assert np.mean([match.person == match.walk[:3] for match in known]) > 0.8
    assert 0.05 < np.mean([match.status == "identified" for match in strangers]) < 0.45
    assert {match.person for match in strangers if match.status == "unknown"} == {None}

    # Strangers from her camera would all resemble the one person enrolled from it.
    ann, other = (write_video(tmp_path / f"{k}.mp4", crossing(70, take=k)[0]) for k in (0, 1))
    assert "0.mp4#1 (from 0.0 s)" in (report := str(gallery.enroll(ann, name="Ann")))
    assert "unlike the rest: Ann" in report
    (match,) = gallery.identify(other).matches
    assert (match.candidates[0][0], match.status, match.person) == ("Ann", "unverified", None)
    assert gallery.identify(part(data, "1", ["nm-01"])).matches[0].status == "identified"


def test_the_threshold_is_calibrated_for_the_gallerys_size():
    people = torch.arange(4000) // 20

    def scorer(enrolled, probes):
        assert not torch.isin(people[probes], people[enrolled]).any()
        return torch.rand(len(probes), len(people[enrolled].unique()))

    threshold = threshold_for(impostor_scores(people, people >= 0, scorer)[0], 0.3)
    assert 1 - threshold**200 == pytest.approx(0.3, abs=0.02)
    assert threshold_for(torch.rand(10).sort().values, 0.05) is None


def test_a_models_own_people_do_not_calibrate_it(store, tmp_path, monkeypatch):
    for module in calibration, gallery_files:
        monkeypatch.setattr(module, "MIN_PEOPLE", 8)
    gaittorch.enroll(tmp_path / "new", store, method="gei-lda")
    assert (
        gaittorch.identify(tmp_path / "new", store, subjects="1").matches[0].status == "identified"
    )
    tmp_path /= "known"
    gaittorch.enroll(tmp_path, store, model=gaittorch.train(store, "gei-lda"))
    assert (
        gaittorch.identify(tmp_path, part(store, "1", ["nm-05"])).matches[0].status == "unverified"
    )


def test_a_still_pose_is_not_named(store, tmp_path):
    gaittorch.enroll(tmp_path / "gallery", part(store, "1-3", ENROLLED))
    with pytest.raises(GaitError, match="one gait cycle"):
        gaittorch.identify(
            tmp_path / "gallery", write_frames(tmp_path / "x/still", walk()[[0] * 40])
        )


def test_removing_a_models_own_person_says_what_remains(model, store, tmp_path):
    gaittorch.enroll(tmp_path, part(store, "4-6", ENROLLED), model=model)
    assert "still holds" in str(Gallery(tmp_path).remove("004"))
    assert "still holds" not in str(Gallery(tmp_path).remove("005"))


def test_videos_and_frame_folders_are_enrolled_and_identified(tmp_path):
    gallery = Gallery(tmp_path / "gallery")
    for person, name in (1, "ann"), (2, "ben"), (3, "cat"):
        gallery.enroll(write_video(tmp_path / f"{name}.mp4", crossing(person)[0]), name=name)
    clip = write_video(tmp_path / "new.mp4", crossing(2, take=1)[0])
    broken = write_frames(tmp_path / "x/short", walk(frames=2))
    answer = gallery.identify([broken, clip])
    assert [(m.walk, m.candidates[0][0]) for m in answer.matches] == [(f"{clip}#1", "ben")]
    assert "2 usable frames" in str(answer)
    with pytest.raises(GaitError, match="--name"):
        gallery.enroll(clip)


def test_a_mistake_changes_nothing(model, store, tmp_path):
    gallery, first = Gallery(tmp_path / "gallery"), part(store, "5-6", ENROLLED)
    gallery.enroll(first, method="gei-nn")
    before = (gallery.folder / "people.safetensors").read_bytes()
    assert "Enrolled 0 walks" in str(gallery.enroll(first))
    for change, message in [
        (lambda: gallery.enroll(first, name="eve"), "for one person"),
        (lambda: gallery.enroll(first, name="eve", subjects="5"), "already enrolled as 005"),
        (lambda: gallery.enroll(first, method="fused"), "another method"),
        (lambda: gallery.enroll(first, model=model), "another method, model"),
        (lambda: gallery.enroll(first, settings={"cycles": False}), "or settings"),
        (lambda: gallery.remove("005", "eve"), "unknown person 'eve'"),
        (lambda: gallery.identify(first, false_accept=5), "between 0 and 1"),
        (lambda: Gallery(store).enroll(first), "is not a gallery"),
        (lambda: Gallery(tmp_path / "none").identify(first), "no gallery"),
    ]:
        with pytest.raises(GaitError, match=message):
            change()
    assert (gallery.folder / "people.safetensors").read_bytes() == before


def test_writers_at_the_same_time_lose_nobody(store, tmp_path):
    script = (
        "import sys, gaittorch\n"
        "for n in sys.argv[3]: gaittorch.enroll(*sys.argv[1:3], subjects=n, method='gei-nn')"
    )
    command = [sys.executable, "-c", script, tmp_path / "gallery", store]
    writers = [subprocess.Popen([*command, subjects]) for subjects in ("1357", "2468")]
    assert [writer.wait() for writer in writers] == [0, 0]
    answer = gaittorch.identify(tmp_path / "gallery", part(store, "3", ["nm-01"]))
    answer.save(tmp_path / "answer.json")
    (match,) = json.loads((tmp_path / "answer.json").read_text())["matches"]
    assert (match["candidates"][0]["person"], match["person"]) == ("003", None)
    assert Gallery(tmp_path / "gallery").people == {f"{n:03d}": 20 for n in range(1, 9)}
