"""Models and galleries of a user's own method answer as they did, or are refused."""

import pytest

import gaittorch
from gaittorch.methods import register
from tests.methods.test_contract import Plain


@pytest.fixture
def data(store, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return gaittorch.load(store, subjects="1-4", views="090", conditions="nm")


def test_a_method_may_be_registered_after_training(data):
    model = gaittorch.train(data, Plain(), subjects="1-2")
    register("plain", Plain)
    model.save("model")
    assert gaittorch.Model.load("model").name == "plain"
    for subject in "34":
        assert gaittorch.enroll("gallery", data, model=model, subjects=subject).walks
