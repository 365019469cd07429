"""Models and galleries of a user's own method answer as they did, or are refused."""

from pathlib import Path

import pytest
import torch

import gaittorch
from gaittorch.methods import METHODS, register
from tests.methods.test_contract import Network, Plain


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


def test_a_module_keeps_its_weights_its_mode_and_its_other_attributes(data):
    class Centred(Network):
        def __init__(self):
            super().__init__()
            self.dropout = torch.nn.Dropout()

        def fit(self, features, people):
            super().fit(features, people)
            self.mu = features.mean(0)
            self.dropout.eval()

    register("centred", Centred)
    gaittorch.train(data, "centred", device="cpu").save("model")
    method = gaittorch.Model.load("model").method(torch.device("cpu"))
    features = gaittorch.extract(data, "centred", device="cpu").values
    torch.testing.assert_close((method.mu, method.scale), (features.mean(0), features.std(0) + 1))
    assert (method.training, method.dropout.training) == (True, False)


@pytest.mark.parametrize("fault", ["missing model", "other model", "unregistered"])
def test_a_person_is_removed_without_the_model_or_method(fault, data, monkeypatch):
    for module in "calibration", "files":
        monkeypatch.setattr(f"gaittorch.gallery.{module}.MIN_PEOPLE", 2)
    monkeypatch.setattr("gaittorch.gallery.calibration._FOLDS", 3)
    register("plain", Plain)
    model = gaittorch.train(data.source, "plain", subjects="7-8", views="090", workers=1)
    for folder in "sound", "broken":
        gaittorch.enroll(folder, data, model=model)
    gaittorch.Gallery("sound").remove("004")

    file = Path("broken/model.safetensors")
    if fault == "unregistered":
        del METHODS["plain"]
    elif fault == "other model":
        gaittorch.train(data, "gei-lda").write(file)
    else:
        file.unlink()
    assert gaittorch.Gallery("broken").remove("004").names == ["004"]
    assert list(gaittorch.Gallery("broken").people) == ["001", "002", "003"]

    register("plain", Plain)
    model.write(file)
    sound, mended = (gaittorch.identify(g, data, false_accept=0.5) for g in ("sound", "broken"))
    assert mended.matches == sound.matches
    assert any(match.threshold is not None for match in mended.matches)
