"""Our methods and users' own take the same path: one contract test runs over them all."""

from dataclasses import dataclass

import numpy as np
import pytest
import torch

import gaittorch
from gaittorch import GaitError, ops
from gaittorch.methods import (
    METHODS,
    EnergyImageLda,
    Fused,
    PatternSvm,
    create,
    learning,
    register,
    traits_of,
)


def row_widths(batch):
    return ops.energy_image(batch.masks, batch.lengths).sum(2)


class Plain:
    """Only the four steps, with state of each kind that a model can hold."""

    version = 1

    def __init__(self, damping=1):
        self.damping = damping

    def extract(self, batch):
        return row_widths(batch)

    def fit(self, features, people):
        self.scale = features.std(0) + self.damping
        self.origin, self.count = features.mean(0).cpu().numpy(), len(features)

    def place(self, features):
        return (features - features.new_tensor(self.origin)) / self.scale / self.count

    def enroll(self, features, people):
        self.means = torch.stack(
            [self.place(features[people == p]).mean(0) for p in people.unique()]
        )

    def score(self, features):
        return -torch.cdist(self.place(features), self.means)


class Network(torch.nn.Module):
    version = 1

    def __init__(self):
        super().__init__()
        self.register_buffer("scale", torch.ones(64))

    def extract(self, batch):
        return row_widths(batch)

    def fit(self, features, people):
        self.scale.copy_(features.std(0) + 1)

    def enroll(self, features, people):
        self.means = torch.stack([features[people == p].mean(0) for p in people.unique()])

    def score(self, features):
        scale = self.scale.to(features)
        return -torch.cdist(features / scale, self.means / scale)


@dataclass
class Sharpened(PatternSvm):
    """It replaces a step that galleries and protocols could take a short cut past."""

    gain: float = learning(3.0)

    def score(self, features):
        return self.gain * super().score(features)


USERS = {"plain": Plain, "network": Network, "sharpened": Sharpened}


@pytest.fixture(params=[*METHODS, *USERS])
def name(request):
    if request.param in USERS:
        register(request.param, USERS[request.param])
    return request.param


def test_a_method_trains_saves_enrols_and_is_cached(name, store, tmp_path, monkeypatch):
    data = gaittorch.load(store, views="090", conditions="nm")
    trainers, people, probes = (data.select(ids) for ids in ("1-3", "4-6", "7"))
    model = gaittorch.train(trainers, create(name), device="cpu")
    assert model.name == name
    model.save(tmp_path / "model")

    # The oracle: the four steps, called by hand.
    method = create(name)
    features = [gaittorch.extract(part, name, device="cpu") for part in (trainers, people, probes)]
    numbers = torch.arange(3).repeat_interleave(6)
    torch.manual_seed(0)
    method.fit(features[0].values, numbers)
    torch.manual_seed(0)
    method.enroll(features[1].values, numbers)
    expected = method.score(features[2].values)

    gallery = gaittorch.Gallery(tmp_path / "gallery", device="cpu")
    gallery.enroll(people, model=tmp_path / "model")
    matches = gaittorch.Gallery(gallery.folder, device="cpu").identify(probes).matches
    scores = [[score for _, score in sorted(match.candidates)] for match in matches]
    np.testing.assert_allclose(scores, expected, rtol=1e-3, atol=1e-3 * expected.abs().max())

    sizes, extract = [], type(method).extract
    monkeypatch.setattr(
        type(method),
        "extract",
        lambda self, batch: sizes.append(len(batch)) or extract(self, batch),
    )
    gaittorch.extract(people, name, device="cpu")
    sizes.clear()  # The patch is other code, so that run may have filled a cache of its own.
    again = gaittorch.extract(people, name, device="cpu")
    torch.testing.assert_close(again.values, features[1].values, equal_nan=True)
    assert sum(sizes) == (len(people) if name == "sharpened" else 0)  # Now its own, unversioned.


@pytest.mark.parametrize("name", USERS, indirect=True)
def test_a_users_method_enrols_without_a_model_and_scores_alike_as_a_model(name, store, tmp_path):
    options = {"views": "090", "subjects": "1-4", "device": "cpu"}
    gaittorch.enroll(tmp_path / "gallery", store, method=USERS[name](), conditions="nm", **options)
    answer = gaittorch.identify(tmp_path / "gallery", store, conditions="nm", **options)
    assert [match.candidates[0][0] for match in answer.matches] == [
        match.walk[:3] for match in answer.matches
    ]
    protocol = gaittorch.evaluation.PROTOCOLS["casia-b-same-view"]
    model = gaittorch.train(store, name, protocol, **options)
    direct = gaittorch.evaluate(store, name, protocol, **options).trials
    trained = gaittorch.evaluate(store, None, protocol, model=model, **options).trials
    np.testing.assert_allclose(trained.best, direct.best, rtol=1e-4, atol=1e-6)


def test_a_plain_class_sweeps_over_the_arguments_that_it_keeps(store):
    register("plain", Plain)
    runs = gaittorch.sweep(store, "plain", "holdout", {"damping": ["0.5", 900]}, views="090")
    assert runs.labels == ["plain damping=0.5", "plain damping=900"]
    assert runs[0].trials.best.mean() < runs[1].trials.best.mean()


def test_a_subclass_keeps_the_traits_that_its_own_steps_allow():
    class Wider(Fused):
        pass

    class Refitted(Fused):
        def fit(self, features, people):
            super().fit(features, people)

    assert traits_of(Wider()) == traits_of(Fused()) != traits_of(Plain())
    assert traits_of(Refitted()) == traits_of(Fused())._replace(fit_parts=0)
    assert traits_of(Sharpened()) == traits_of(PatternSvm())._replace(embeds=False)


def test_a_step_from_a_mixin_or_a_subclass_of_fused_is_run(store):
    class Reversed:
        def score(self, features):
            return -super().score(features)

    class Mixed(Reversed, EnergyImageLda):
        pass

    class Relearned(Fused):
        def learn(self, features, people):
            return super().learn(features, people) | {"mine": torch.ones(1)}

    data = gaittorch.load(store, views="090", conditions="nm")
    model = gaittorch.train(data, Mixed(), subjects="1-4")
    assert gaittorch.evaluate(data, model=model, subjects="5-8").rank1 == {"all": 0}
    learned = gaittorch.train(data, Relearned(), subjects="1-2").learned
    assert {"mine", "band0.mean", "band15.mean"} <= learned.keys()


def test_what_a_file_cannot_keep_is_refused_with_the_way_out(store, tmp_path):
    model = gaittorch.train(store, row_widths, subjects="1-2")
    assert gaittorch.evaluate(store, model=model, subjects="3-4").method == "row_widths"
    with pytest.raises(GaitError, match="must be registered"):
        model.save(tmp_path / "model")
    with pytest.raises(GaitError, match="must be registered"):
        gaittorch.enroll(tmp_path / "gallery", store, method=Plain())

    register("plain", Plain)
    gaittorch.train(store, "plain", subjects="1-2").save(tmp_path / "model")
    del METHODS["plain"]
    with pytest.raises(GaitError, match="needs the method 'plain'"):
        gaittorch.Model.load(tmp_path / "model")

    class Wordy(Plain):
        def fit(self, features, people):
            self.words = ["a", "list"]

    with pytest.raises(GaitError, match=r"list in Wordy\.words.*state_dict"):
        gaittorch.train(store, Wordy(), subjects="1-2")
    with pytest.raises(GaitError, match="needs the steps"):
        register("function", row_widths)
