"""The data options are the same, and real keyword arguments, wherever data goes."""

import inspect

import pytest
import typer

import gaittorch
from gaittorch.cli import app
from gaittorch.data.records import Record
from gaittorch.data.selection import select
from gaittorch.runtime.options import SourceOptions

NAMES = "load pack preview extract evaluate compare sweep train enroll identify bench"
FUNCTIONS = [getattr(gaittorch, name) for name in NAMES.split()]
FUNCTIONS += [gaittorch.Gallery.enroll, gaittorch.Gallery.identify]
FUNCTIONS += [gaittorch.data.export, gaittorch.data.WalkDataset.__init__]


@pytest.mark.parametrize("function", FUNCTIONS, ids=lambda function: function.__qualname__)
def test_a_function_shows_and_describes_each_option(function):
    parameters = inspect.signature(function).parameters
    assert parameters.keys() >= SourceOptions.__annotations__.keys()
    assert all(parameter.kind is not parameter.VAR_KEYWORD for parameter in parameters.values())
    assert parameters["fps"].annotation == float | None
    assert "    conditions: Only these" in function.__doc__


def test_every_command_on_data_has_each_option():
    wanted = {f"--{name}" for name in SourceOptions.__annotations__}
    for name, command in typer.main.get_command(app).commands.items():
        options = {option for parameter in command.params for option in parameter.opts}
        assert wanted <= options or not options & {"data", "clips"}, name
        assert (wanted <= options) == (name not in ("people", "remove", "demo", "doctor", "cache"))


def test_conditions_choose_walks_of_raw_data_and_of_a_store(walkers, store):
    for data in walkers, store:
        walks = gaittorch.load(data, subjects="1", conditions="BG,cl", workers=1).walks
        assert sorted({walk.walk for walk in walks}) == ["bg-01", "bg-02", "cl-01", "cl-02"]
    with pytest.raises(gaittorch.GaitError, match=r"no condition matches 'coat'.*bg, cl, nm"):
        gaittorch.load(store, conditions="coat")


def test_an_option_takes_a_number_an_iterator_or_none(store):
    walks = gaittorch.load(store, subjects=3, views=90, background=None).walks
    assert {(walk.subject, walk.view) for walk in walks} == {("003", "090")}
    model = gaittorch.train(store, "gei-lda", subjects="1-2")
    runs = gaittorch.compare(store, "gei-nn", models=model, subjects=iter([3, 4]), views=90)
    assert [run.probes for run in runs] == [{"all": 6}] * 2


def test_names_are_chosen_whatever_their_case_and_spacing():
    records = [Record(name, "", "", "Side", "") for name in ("Ann Lee", "Ann", "Jos\u00e9")]
    assert select(records, "ann  lee,JOSE\u0301", "side") == [0, 2]


def test_a_misspelt_or_repeated_option_is_refused(store):
    with pytest.raises(TypeError, match=r"evaluate\(\) got an unexpected keyword argument 'view'"):
        gaittorch.evaluate(store, view="090")
    with pytest.raises(gaittorch.GaitError, match="--views is given twice"):
        app(["inspect", str(store), "--views", "072", "--views=090"], standalone_mode=False)
