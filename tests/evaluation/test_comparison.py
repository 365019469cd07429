"""The rows of a comparison can be told apart, and each keeps its own notes and settings."""

import csv
import json

import numpy as np
import pytest

import gaittorch
from gaittorch import GaitError
from gaittorch.reports.charts import Curves, curve_charts
from tests.evaluation.test_evaluation import SAME_VIEW


@pytest.fixture
def data(store, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    data = gaittorch.load(store, subjects="1-3", views="090")
    for folder in "xy":
        (tmp_path / folder).mkdir()
        gaittorch.extract(data, "gei-nn").save(f"{folder}/emb.npz")
    return data


def test_every_row_has_its_own_label_and_notes(data, store, tmp_path):
    gaittorch.train(data, "gei-lda", SAME_VIEW).save("a.model")
    other = gaittorch.train(store, "gei-lda", subjects="4-5", settings={"shrinkage": 0.5})
    files = {"models": ["a.model", other, other], "embeddings": ["x/emb.npz", "y/emb.npz"]}
    runs = gaittorch.compare(data, ["gei-nn", "gei-lda"], SAME_VIEW, **files)
    assert runs.labels == [
        "gei-nn",
        "gei-lda shrinkage=0.1",
        "gei-lda (a.model) shrinkage=0.1",
        "gei-lda (model) #4 shrinkage=0.5",
        "gei-lda (model) #5 shrinkage=0.5",
        "x/emb.npz",
        "y/emb.npz",
    ]
    _, *rows = csv.reader(runs.summary.csv(runs.notes).splitlines())
    assert len({tuple(row[:2]) for row in rows}) == 7
    assert [row[0] for row in rows if "trained on" in row[-1]] == ["gei-lda (a.model)"]
    assert all("SYNTHETIC" in row[-1] for row in rows)
    assert "gei-lda (a.model) shrinkage=0.1: The model was trained" in str(runs)
    runs.save("runs.json")
    records = json.loads((tmp_path / "runs.json").read_text())
    assert [record["model"] for record in records[1:4]] == [None, "a.model", ""]
    assert records[-1]["embeddings"] == "y/emb.npz"


def test_a_legend_keeps_apart_names_that_differ_in_the_middle():
    names = [f"{'long/' * 8}{run}{'/long' * 8}" for run in "ab"]
    chart = curve_charts([Curves(name, [50.0, 100.0], np.ones((2, 2))) for name in names])[0]
    page = chart.render("svg").decode()
    assert "/a/" in page
    assert "/b/" in page


def test_a_setting_goes_to_the_runs_that_have_it(data):
    runs = gaittorch.compare(data, "gei-nn", embeddings="x/emb.npz", settings={"metric": "cosine"})
    assert [run.settings.get("metric") for run in runs] == [None, "cosine"]
    with pytest.raises(GaitError, match="Did you mean metric"):
        gaittorch.compare(data, "gei-nn", embeddings="x/emb.npz", settings={"metrik": "cosine"})
