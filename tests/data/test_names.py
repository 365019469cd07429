import pytest

import gaittorch
from gaittorch.data import Preparation, Walk
from gaittorch.data.names import name_key


def walk_of(subject, digest="new"):
    return Walk(subject, "", "", "", "clip.mp4", digest=digest)


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ("Ann Lee", " ann  LEE\u00a0"),
        ("Jos\u00e9", "JOSE\u0301"),
        ("Strauß", "STRAUSS"),
        ("Ann", "\u200eAnn\u200b"),
    ],
)
def test_spellings_of_one_name_are_one_person(first, second):
    assert name_key(first) == name_key(second)


def test_different_names_stay_apart():
    names = ["Jose", "José", "Ann Lee", "AnnLee", "01", "001"]
    assert len({name_key(name) for name in names}) == len(names)


def test_a_model_knows_people_by_name_unless_told_that_they_differ():
    trained_on = {name: {"conditions": ["nm"], "digests": [name]} for name in ("075", "Ann Lee")}
    method = gaittorch.methods.create("gei-nn")
    model = gaittorch.Model("gei-nn", {}, {}, Preparation(), trained_on, False, method)
    walks = [walk_of("75"), walk_of("ann  lee"), walk_of("76"), walk_of("renamed", digest="075")]
    assert model.knows(walks) == ["75", "ann  lee", "renamed"]
    assert model.knows(walks, different_people=True) == ["renamed"]
