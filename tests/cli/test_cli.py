import json
import subprocess
import sys

import numpy as np
import pytest

import gaittorch
from gaittorch.cli import main
from gaittorch.evaluation import PROTOCOLS
from gaittorch.methods import METHODS
from tests.trees import write_lab


@pytest.fixture
def run(monkeypatch, capsys):
    def run(*arguments, status=0):
        monkeypatch.setattr(sys, "argv", ["gaittorch", *map(str, arguments)])
        with pytest.raises(SystemExit) as exit_:
            main()
        output = capsys.readouterr()
        assert exit_.value.code == status, output.err
        return output.err if status else output.out

    return run


def test_help_loads_nothing_heavy():
    command = [sys.executable, "-X", "importtime", "-m", "gaittorch", "evaluate", "--help"]
    process = subprocess.run(command, capture_output=True, text=True, check=True)
    modules = {line.split("|")[-1].strip() for line in process.stderr.splitlines()}
    assert "typer" in modules
    assert not modules & {"torch", "numpy", "sklearn"}


def test_help_names_every_method_and_protocol(run):
    text = "".join(run("evaluate", "--help").split())
    variants = {"casia-b-cross-view-mt", "casia-b-cross-view-st"}
    assert [name for name in {*METHODS, *PROTOCOLS} - variants if name not in text] == []


@pytest.mark.slow
def test_the_demo_runs_every_method_and_leaves_nothing(run, cache):
    output = run("demo")
    assert "SYNTHETIC" in output
    assert all(f"\n{name} " in output for name in METHODS)
    assert not list(cache.iterdir())


def test_doctor_says_which_path_runs(run):
    assert "pair_solver PyTorch path (not a CUDA device)" in " ".join(
        run("doctor", "--device", "cpu").split()
    )


def test_the_commands_agree_with_python(run, walkers, tmp_path):
    store, record, config = tmp_path / "store", tmp_path / "out.json", tmp_path / "settings.toml"
    assert "160 usable of 160" in run("inspect", walkers)
    assert "80 usable of 80" in run("pack", walkers, store, "--views", "90")
    config.write_bytes(b"\xef\xbb\xbfregions = 5\r\nthreshold = 1\r\n")
    common = store, "--method", "flbp-paper", "--config", config, "--set", "threshold=7"
    settings = {"regions": 5, "threshold": 7}

    table = run("evaluate", *common, "--protocol", "casia-b-same-view", "--json", record)
    expected = gaittorch.evaluate(store, "flbp-paper", "casia-b-same-view", settings=settings)
    assert json.loads(record.read_text())["rank1"] == expected.rank1
    assert table.splitlines()[:8] == expected.table().splitlines()[:8]

    run("sweep", *common, "--set", "C=1,100", "--protocol", "casia-b-same-view", "--json", record)
    assert json.loads(record.read_text())[1]["rank1"] == expected.rank1

    run("extract", *common, "-o", tmp_path / "features.npz")
    with np.load(tmp_path / "features.npz") as saved:
        features = gaittorch.extract(store, "flbp-paper", settings=settings).values
        np.testing.assert_array_equal(saved["features"], features.flatten(1).cpu())
        assert (saved["subject"][0], saved["view"][0]) == ("001", "090")


def test_train_enroll_identify_and_remove(run, store, tmp_path):
    model, gallery = tmp_path / "model", tmp_path / "gallery"
    assert "80 sequences of 4 subjects" in run("train", store, "--subjects", "1-4", "-o", model)
    assert "Rank-1" in run("evaluate", store, "--model", model, "--subjects", "5-8")
    assert "gei-lda" in run("evaluate", store, "-m", "gei-nn,gei-lda")
    run("enroll", gallery, store, "--model", model, "--subjects", "5-8", "--views", "72")
    assert "nm-01/090/090.pkl: 006" in run(
        "identify", gallery, store, "--subjects", "6", "--views", "90"
    )
    run("remove", gallery, "006")
    assert run("people", gallery).splitlines()[1:] == [f"  00{n}: 10 walks" for n in (5, 7, 8)]


def test_errors_are_one_message_and_no_traceback(run, store, tmp_path):
    (tmp_path / "bad.toml").write_text("regions = ")
    for arguments, message in [
        (["inspect", tmp_path / "nowhere"], "does not exist"),
        (["evaluate", store, "--set", "C"], "key=value"),
        (["evaluate", store, "--config", tmp_path / "none.toml"], "none.toml: No such file"),
        (["evaluate", store, "--config", tmp_path / "bad.toml"], "not valid TOML"),
        (["evaluate", store, "--json", tmp_path / "a/b.json"], "there is no folder"),
        (["evaluate", store, "--json", store / "store.json"], "part of a store"),
        (["sweep", store], "needs values"),
        (["pack", store, tmp_path / "new"], "already a store"),
        (["pack", tmp_path, tmp_path / "new", "--size", "64"], "such as 64x44"),
    ]:
        error = run(*arguments, status=1)
        assert error.startswith("error: ")
        assert message in error


def test_names_from_the_data_cannot_steer_the_terminal(run, tmp_path):
    output = run("inspect", write_lab(tmp_path, people=("\x1b[2Jeve", "b\udce9a"), takes=1))
    assert r"\x1b[2Jeve, b\xe9a" in output


@pytest.mark.slow
def test_reports_exports_bench_and_the_cache_from_the_command_line(run, store, tmp_path):
    page, paper = tmp_path / "report.html", tmp_path / "paper"
    options = "--report", page, "--export", paper, "--figures", "png"
    assert f"Wrote {page}" in run("evaluate", store, "-m", "gei-nn", *options)
    assert f"gaittorch evaluate {store} -m gei-nn --report" in page.read_text()
    assert (paper / "cmc.png").read_bytes().startswith(b"\x89PNG")
    assert ".html" in run("evaluate", store, "--report", tmp_path / "r.pdf", status=1)
    assert "--export" in run("evaluate", store, "--figures", "png", status=1)

    run("bench", store, "--stage", "hog,lbp", "--batch", "1,2", "--json", tmp_path / "bench.json")
    rows = json.loads((tmp_path / "bench.json").read_text())["rows"]
    assert [(row["name"], row["frames"]) for row in rows[1:3]] == [("lbp", 32), ("hog", 64)]
    assert "whole numbers" in run("bench", "--batch", "many", status=1)

    run("export", store, tmp_path / "tree", "--subjects", "2")
    assert len(list((tmp_path / "tree").rglob("*.pkl"))) == 20
    assert "gei-nn" in run("cache")
    run("cache", "--clear")
    assert "gei-nn" not in run("cache")
