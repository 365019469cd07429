"""Several clips are chosen from as one data set."""

import pytest

import gaittorch


def test_a_name_need_only_match_in_one_clip(store, walkers, tmp_path):
    gaittorch.enroll(tmp_path, store, method="gei-nn", subjects="1-3", views="090")
    clips = [walkers / "001", walkers / "002", gaittorch.load(store, subjects="3")]
    options = {"views": "090", "conditions": "cl", "workers": 1}
    matches = gaittorch.identify(tmp_path, clips, subjects="1,3", **options).matches
    assert [match.walk.split("/")[-4] for match in matches] == ["001", "001", "003", "003"]
    with pytest.raises(gaittorch.GaitError, match=r"no subject matches '4'.* 001-003"):
        gaittorch.identify(tmp_path, clips, subjects="1,4", **options)
