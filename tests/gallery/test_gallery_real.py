"""Strangers and thresholds on CASIA-B and CASIA-C people who took no part in choosing settings."""

import os
import shutil
from pathlib import Path

import pytest

import gaittorch
from gaittorch import Gallery
from tests.galleries import NORMAL, named_rightly, named_share, walks_of

pytestmark = pytest.mark.real_data

COATS = "cl-01", "cl-02"


@pytest.fixture(scope="module")
def casia_b():
    folder = Path(os.environ["GAITTORCH_DATA"], "casia-b")
    return gaittorch.load(folder, subjects="055-124", views="000,054,090,126", cache=False)


@pytest.mark.parametrize("trained", [False, True])
@pytest.mark.parametrize("method", ["gei-lda", "flbp-svm", "fused"])
def test_strangers_are_not_taken_for_one_who_was_recorded_like_them(
    method, trained, casia_b, tmp_path
):
    options = {"method": method}
    if trained:
        options = {"model": gaittorch.train(casia_b, method, subjects="055-074", views="090")}
    gaittorch.enroll(tmp_path / "alike", walks_of(casia_b, "075-103", "090", NORMAL), **options)
    for view, walks in ("054", NORMAL), ("126", NORMAL), ("000", NORMAL), ("090", COATS):
        gallery = Gallery(shutil.copytree(tmp_path / "alike", tmp_path / view))
        enrolment = gallery.enroll(walks_of(casia_b, "104", view, walks))
        assert enrolment.unlike == {"104"} or (trained and walks == COATS)
        assert named_share(gallery, walks_of(casia_b, "105-124", view, walks[:2])) <= 0.1
    assert named_rightly(gallery, walks_of(casia_b, "075-103", "090", ["nm-05", "nm-06"])) >= 0.9


@pytest.mark.parametrize("method", ["dynamics", "gei-nn"])
def test_scores_suit_one_threshold_for_all_probes(method):
    folder = Path(os.environ["GAITTORCH_DATA"], "GaitDatasetC-silh")
    result = gaittorch.evaluate(folder, method, "casia-c-mixed-speed", subjects="016-030")
    rates = result.to_dict()["eer"]
    assert max(rates[name] for name in ("fn", "fs", "fq")) <= 3
