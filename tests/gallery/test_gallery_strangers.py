"""Strangers get no name, however the gallery's people were recorded. The walkers are synthetic."""

import math
import shutil
from collections import Counter

import numpy as np
import pytest
import torch
import torch.nn.functional as F

import gaittorch
from gaittorch import Gallery
from gaittorch.data import write_synthetic
from gaittorch.gallery.appearance import Cohort
from gaittorch.models.neighbours import relative_scores
from tests.galleries import NORMAL, as_version_1, named_rightly, named_share, walks_of

LATER = "nm-05", "nm-06"


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    folder = tmp_path_factory.mktemp("crowd")
    return gaittorch.load(
        write_synthetic(folder, people=34, views=(36, 90), frames=36), cache=False
    )


@pytest.fixture(scope="module")
def alike(data, tmp_path_factory):
    folder = tmp_path_factory.mktemp("alike")
    assert gaittorch.enroll(
        folder, walks_of(data, "1-20", "090", NORMAL), method="gei-lda"
    ).calibrated
    return folder


@pytest.fixture
def gallery(alike, tmp_path):
    return Gallery(shutil.copytree(alike, tmp_path / "gallery"))


@pytest.mark.parametrize("subjects", ["21", "21-23", "20"])
def test_strangers_are_not_taken_for_the_few_enrolled_from_their_view(subjects, gallery, data):
    own = walks_of(data, "1-20", "090", LATER)
    few = walks_of(data, subjects, "036", NORMAL)
    enrolment = gallery.enroll(few)
    assert enrolment.unlike == {walk.subject for walk in few.walks}
    assert "unlike the rest" in str(enrolment)

    strangers = walks_of(data, "24-34", "036", NORMAL)
    answer = gallery.identify(strangers)
    assert np.mean([match.candidates[0][0] in enrolment.unlike for match in answer.matches]) > 0.2
    assert "too few others were recorded like" in str(answer)
    assert named_share(gallery, strangers) <= 0.1
    assert named_rightly(gallery, own) > 0.7
    assert "unverified" not in {match.status for match in gallery.identify(own).matches}


def test_a_gallery_of_version_1_is_calibrated_again_and_can_be_completed(gallery, data):
    gallery.enroll(walks_of(data, "21", "036", NORMAL))
    as_version_1(gallery.folder, strangers=torch.full((84,), -9.0))
    old = Gallery(gallery.folder)
    assert named_share(old, walks_of(data, "24-34", "036", NORMAL)) <= 0.1
    assert named_share(old, walks_of(data, "24-34", "090", NORMAL)) <= 0.2
    assert named_rightly(old, walks_of(data, "1-20", "090", LATER)) > 0.7
    assert "An earlier version enrolled 4 walks" in str(
        old.enroll(walks_of(data, "1-20", "090", NORMAL))
    )
    assert old.enroll(walks_of(data, "21", "036", NORMAL)).without_appearance == 0


def test_a_stricter_setting_or_a_smaller_gallery_never_names_more(gallery, data):
    def named(false_accept):
        answer = gallery.identify(probes, false_accept=false_accept).to_dict()["matches"]
        assert all(bool(m["person"]) == (m["status"] == "identified") for m in answer)
        return {match["walk"] for match in answer if match["person"]}

    probes = walks_of(data, "15-34", "090", [*LATER, "cl-01"])
    assert named(0.5) > named(0.05) >= named(0.02) > named(0.01) == set()
    gallery.remove("001")
    assert named(0.05) == set()


def test_only_a_direction_that_others_lack_sets_a_walk_apart():
    generator = torch.Generator().manual_seed(0)
    builds = torch.randn(31, 40, generator=generator) * 0.3
    builds[:, :3] *= 10  # People differ mostly in three ways.
    builds[0, :3] = torch.tensor([3.0, 0, 0])  # A marked build, in a usual way.
    builds[1, 39] += 6  # Recorded as nobody else was.
    people = torch.arange(30).repeat_interleave(2)
    values = builds[people] + 0.02 * torch.randn(60, 40, generator=generator)
    cohort = Cohort(values, people)
    marked, odd = cohort.mean_novelty(torch.arange(4))[:2].tolist()
    assert marked < 2 < 4 < odd

    stranger = builds[30] + 6 * torch.eye(40)[39]
    doubt, _ = cohort.judge(torch.stack([builds[1], stranger, builds[2]]), torch.tensor([1, 1, 2]))
    assert doubt.tolist() == pytest.approx([0, odd, 0], rel=0.1)


def test_an_embedding_that_shows_no_novelty_is_judged_by_its_spacing():
    generator = torch.Generator().manual_seed(0)

    def draw(count):
        return F.normalize(torch.randn(count, 400, generator=generator))

    # Every person has a direction of their own. All walks from a new view share person 0's.
    builds, people = draw(30), torch.arange(30).repeat_interleave(4)
    noise = torch.where(people == 0, 0.2, 0.4)[:, None]
    cohort = Cohort(F.normalize(builds[people] + noise * draw(120)), people, are_templates=True)
    matched = torch.tensor([0, 0, 1])  # Their own walk, a stranger's, and person 1 in a coat.
    probes = F.normalize(builds[matched] + torch.tensor([[0.2], [0.8], [0.8]]) * draw(3))
    assert cohort.judge(probes, matched)[0].isinf().tolist() == [False, True, False]


def test_a_novel_walk_calls_for_a_margin_that_grows_with_its_novelty(gallery, data, monkeypatch):
    probes = walks_of(data, "1-20", "090", LATER)

    def statuses(novelty):
        def judge(_, seen, people):
            return torch.full((len(seen),), novelty), torch.zeros(len(seen), dtype=torch.bool)

        monkeypatch.setattr(Cohort, "judge", judge)
        return Counter(match.status for match in gallery.identify(probes).matches)

    ordinary, mild, marked, extreme = map(statuses, (1.0, 1.7, 1.85, math.inf))
    assert ordinary["identified"] > mild["identified"] > marked["identified"] > 0
    assert (mild["unverified"], extreme["unverified"]) == (0, ordinary["identified"])


def test_relative_scores_set_each_distance_against_the_nearest_other():
    distances = torch.rand(7, 5, generator=torch.Generator().manual_seed(0))
    distances[0, :2] = 0
    expected = np.zeros((7, 5))
    for probe, person in np.ndindex(7, 5):
        own, other = (
            float(distances[probe, person]),
            np.delete(distances[probe].numpy(), person).min(),
        )
        expected[probe, person] = (other - own) / (other + own) if other + own else 0
    np.testing.assert_allclose(relative_scores(distances), expected, atol=1e-6)
    assert relative_scores(distances[:, :1]).eq(0).all()


@pytest.mark.parametrize("method", ["gei-nn", "dynamics", "dynamics-paper"])
def test_distances_are_reported_as_relative_scores(method, data, tmp_path):
    gaittorch.enroll(tmp_path / "few", walks_of(data, "1-4", "090", NORMAL), method=method)
    for match in gaittorch.identify(tmp_path / "few", walks_of(data, "1-4", "090", LATER)).matches:
        (_, first), (_, second), *_ = match.candidates
        assert 0 < first == pytest.approx(-second)
