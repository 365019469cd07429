"""No output takes the place of an input."""

import numpy as np
import pytest

import gaittorch
from gaittorch import GaitError
from gaittorch.cli import app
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
    ],
)
def test_a_command_refuses_and_changes_nothing(command, lab):
    before = files_of(lab)
    with pytest.raises(GaitError, match="cannot write"):
        app(command.split(), standalone_mode=False)
    assert files_of(lab) == before


def test_python_has_the_same_rule_and_earlier_outputs_are_replaced(lab):
    features = gaittorch.extract("lab", "gei-nn", workers=1)
    result = gaittorch.evaluate("lab", "gei-nn", workers=1)
    for write in features.save, result.save:
        with pytest.raises(GaitError, match="holds data"):
            write("old.pkl")
    with pytest.raises(GaitError, match="change the data"):
        features.save("lab/bob/walk3.npz")
    for _ in range(2):
        features.save("lab/features.npz")
        result.save("lab/result.json")
