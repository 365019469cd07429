"""A user's settings get their types, and come back from a file as they were, or are refused."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

import pytest
import torch

import gaittorch
from gaittorch import GaitError
from gaittorch.methods import EnergyImage, PatternSvm, create, register
from gaittorch.methods.registry import name_for_file


@dataclass
class Typed(EnergyImage):
    rows: int | None = None
    span: tuple[int, int] = (0, 32)
    scales: list[float] = field(default_factory=list)
    weights: Path = Path("weights.pt")
    order: Literal[1, 2] = 1


class Untyped(EnergyImage):
    def __init__(self, rows=None, span=(0, 32), **keywords):
        super().__init__(**keywords)
        self.rows, self.span = rows, span


@pytest.mark.parametrize(
    ("method", "name", "text", "value"),
    [
        (Typed(), "rows", "16", 16),
        (Typed(rows=8), "rows", "none", None),
        (Typed(), "span", "4,8", (4, 8)),
        (Typed(), "scales", "1,2.5", [1.0, 2.5]),
        (Typed(), "weights", "a/b.pt", Path("a/b.pt")),
        (Typed(), "order", "2", 2),
        (Untyped(), "rows", "16", 16),
        (Untyped(), "span", "4,8", (4, 8)),
        (Untyped(), "cycles", "true", True),
    ],
)
def test_text_takes_the_type_of_its_setting(method, name, text, value):
    assert repr(getattr(create(method, {name: text}), name)) == repr(value)


@pytest.mark.parametrize("settings", [{"rows": "many"}, {"span": "1,2,3"}, {"span": 4}])
def test_a_value_of_another_type_is_refused(settings):
    with pytest.raises(GaitError, match=r"(rows|span) must"):
        create(Typed(), settings)


@pytest.mark.parametrize(
    "method", [Typed(True, 3, (1, 2), [0.5], Path("w"), 2), Untyped(3, (1, 2), cycles=True)]
)
def test_settings_come_back_from_a_model_and_a_gallery(method, store, tmp_path):
    register("mine", type(method))
    data = gaittorch.load(store, views="090", conditions="nm")
    gaittorch.train(data, method, subjects="1-2").save(tmp_path / "model")
    assert vars(gaittorch.Model.load(tmp_path / "model").unfitted) == vars(method)
    for subject in "12":
        enrolment = gaittorch.enroll(tmp_path / "gallery", data, method=method, subjects=subject)
    assert enrolment.people == 2
    assert create(method, {"rows": 5}).cycles


class Renamed(EnergyImage):
    def __init__(self, rows=64, cycles=False):
        self.n_rows, self.cycles = rows, cycles


class Doubled(EnergyImage):
    def __init__(self, rows=64, cycles=False):
        self.rows, self.cycles = 2 * rows, cycles


class Pinned(PatternSvm):
    def __init__(self, **keywords):
        super().__init__(threshold=3.0, **keywords)


class Open(EnergyImage):
    def __init__(self, *extras, cycles=False):
        self.cycles, self.others = cycles, extras


@pytest.mark.parametrize("cls", [Renamed, Doubled, Pinned, Open])
def test_an_argument_that_would_be_lost_is_refused(cls):
    for attempt in lambda: register("mine", cls), lambda: create(cls(), {"cycles": True}):
        with pytest.raises(GaitError, match=r"does not keep \*?(rows|extras)|'threshold'"):
            attempt()


def test_an_object_among_the_arguments_is_kept_by_registering_it():
    class Projected:
        extract = fit = enroll = score = print

        def __init__(self, net):
            self.net = net

    with pytest.raises(GaitError, match="register an instance"):
        register("mine", Projected)
    register("mine", method := Projected(torch.nn.Linear(1, 2)))
    assert name_for_file(method) == "mine"
    with pytest.raises(GaitError, match="must be registered"):
        name_for_file(Projected(torch.nn.Linear(1, 2)))
