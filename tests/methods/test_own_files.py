"""Models and galleries of a user's own method answer as they did, or are refused."""

from contextlib import nullcontext
from pathlib import Path

import pytest
import torch

import gaittorch
from gaittorch.data import Preparation
from gaittorch.methods import METHODS, EnergyImageLda, create, register
from gaittorch.training.behaviour import behaviour_of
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


@pytest.mark.parametrize("with_model", [False, True])
@pytest.mark.parametrize("edit", ["flipped", "cropped", "version", "rounding"])
def test_an_edited_method_is_refused_unless_it_gives_the_same(edit, with_model, data):
    class Edited(Plain):
        version = 2 if edit == "version" else 1

        def extract(self, batch):
            rows = super().extract(batch)
            return {"flipped": rows.flip(1), "cropped": rows[:, 1:]}.get(edit, rows * 1.0001)

    register("mine", Plain)
    source = {"model": gaittorch.train(data, "mine")} if with_model else {"method": "mine"}
    gaittorch.enroll("gallery", data, subjects="1-3", **source)
    register("mine", Edited)
    for use in gaittorch.identify, gaittorch.enroll:
        refusal = pytest.raises(gaittorch.GaitError, match="mine gives other features")
        with nullcontext() if edit == "rounding" else refusal:
            use("gallery", data, subjects="4")


def test_a_model_is_refused_if_its_embedding_was_edited(data):
    class Mine(EnergyImageLda):
        pass

    class Edited(EnergyImageLda):
        def embed(self, features):
            return -super().embed(features)

    register("mine", Mine)
    gaittorch.train(data, "mine", subjects="1-2").save("model")
    register("mine", Edited)
    with pytest.raises(gaittorch.GaitError, match="mine gives other features"):
        gaittorch.evaluate(data, model="model", subjects="3-4")


@pytest.mark.parametrize("name", METHODS)
def test_the_drawn_walk_is_one_that_methods_can_use(name, device):
    method = create(name)
    method.__class__ = type("Mine", (type(method),), {})
    assert any(behaviour_of(method, Preparation(), device, fitted=False)["summary"])
