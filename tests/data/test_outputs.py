"""No output takes the place of an input."""

import numpy as np
import pytest

import gaittorch
from gaittorch import GaitError
from gaittorch.cli import app
from gaittorch.reports.charts import Chart
from tests.trees import files_of, walk, write_frames, write_lab


@pytest.fixture
def lab(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_lab(tmp_path / "lab")
    write_frames(tmp_path / "scenes", walk()[:1])
    np.savez(tmp_path / "lab/bob/walk3.npz", walk(1, 2))
    (tmp_path / "walks.csv").write_text("path,subject\nlab/alice/walk1,a\nlab/bob/walk3.npz,b\n")
    for name in "old.pkl", "split.toml", "g/people.safetensors", "g/model.safetensors", "e.npz":
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text("precious")
    (tmp_path / "link.png").symlink_to("lab/alice/walk1/002.png")
    return tmp_path


@pytest.mark.parametrize(
    "command",
    [
        "inspect lab --preview lab/alice/walk1/001.png",
        "inspect lab --preview lab/alice/walk1/new.png",
        "inspect lab --preview link.png",
        "inspect walks.csv --preview lab/alice/walk1/001.png",
        "inspect lab --background scenes/001.png --preview scenes/001.png",
        "extract lab -o old.pkl",
        "extract lab -o lab/bob/walk3.npz",
        "extract walks.csv -o lab/bob/walk3.npz",
        "train lab -p split.toml -o split.toml",
        "train lab -o g/model.safetensors",
        "train lab -o g/people.safetensors",
        "evaluate lab --json x --scores ./x",
        "evaluate lab --json x.html --report x.html",
        "evaluate lab --embeddings e.npz --scores e.npz",
        "evaluate walks.csv --json walks.csv",
        "evaluate lab --json lab/alice/walk1/001.png",
        "evaluate lab --scores e.npz",
        "inspect lab/bob --preview lab/alice/walk1/001.png",
        "inspect lab --preview lab/alice/new.png",
        "inspect walks.csv --preview lab/alice/walk1/new.png",
        "evaluate lab --export lab/paper --figures png",
        "sweep lab --export lab/alice/walk1 --figures png",
        "evaluate lab --json out --export out",
        "evaluate lab --scores out --export out/paper",
        "evaluate lab --json g/views.tex --export g",
    ],
)
def test_a_command_refuses_and_changes_nothing(command, lab):
    before = files_of(lab)
    with pytest.raises(GaitError, match=r"cannot (write|export)"):
        app(command.split(), standalone_mode=False)
    assert files_of(lab) == before


def test_python_has_the_same_rule_and_earlier_outputs_are_replaced(lab):
    features = gaittorch.extract("lab", "gei-nn", workers=1)
    result = gaittorch.evaluate("lab", "gei-nn", workers=1)
    for write in features.save, result.save:
        with pytest.raises(GaitError, match="holds data"):
            write("old.pkl")
    with pytest.raises(GaitError, match="not an earlier features file"):
        features.save("lab/bob/walk3.npz")
    for _ in range(2):
        features.save("lab/features.npz")
        result.save("lab/result.json")


def test_each_output_replaces_its_own_kind_and_no_other(lab, monkeypatch):
    monkeypatch.setattr(Chart, "render", lambda *arguments: b"")
    monkeypatch.setenv("HOME", str(lab))
    data = gaittorch.load("lab", workers=1)
    result = gaittorch.evaluate(data, "gei-nn")
    writers = {
        "features": gaittorch.extract(data, "gei-nn").save,
        "scores": lambda file: gaittorch.evaluate(data, "gei-nn", scores=file),
        "model": gaittorch.train(data, "gei-lda").save,
        "json": result.save,
        "report": result.report,
    }
    for name, write in writers.items():
        (lab / f"{name}.html").touch()
        write(f"~/{name}.html")
        write(f"{name}.html")
    before = files_of(lab)
    for name, write in writers.items():
        for other in writers.keys() - {name}:
            with pytest.raises(GaitError, match="not an earlier"):
                write(f"{other}.html")
    with pytest.raises(GaitError, match="not an earlier model"):
        app(["train", "lab", "-o", "json.html"], standalone_mode=False)
    with pytest.raises(GaitError, match="read as frames"):
        result.export("lab/paper", figures="png")
    assert files_of(lab) == before
    app(
        ["train", "lab", "-m", "gei-lda", "-o", "model.html", "--workers", "1"],
        standalone_mode=False,
    )
    assert gaittorch.Model.load("~/model.html").name == "gei-lda"
    result.export("~/paper")
    assert (lab / "paper/measures.csv").exists()


@pytest.mark.parametrize("suffix", ["png", "jpg", "pdf", "svg"])
def test_a_preview_replaces_a_preview(suffix, lab, monkeypatch):
    monkeypatch.setattr("gaittorch.reports.preview._draw_walk", lambda *arguments: None)
    for _ in range(2):
        gaittorch.preview("lab", f"lab/stages.{suffix}", workers=1)
