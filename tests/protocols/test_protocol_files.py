import re
import shlex
from pathlib import Path

import pytest

import gaittorch
from gaittorch import GaitError
from gaittorch.protocols import Protocol, find_protocol
from tests.trees import walk, write_pickle

PAGE = (Path(__file__).parents[2] / "docs/protocols.md").read_text("utf-8")


def example(language):
    return re.search(rf"```{language}\n(.*?)```", PAGE, re.DOTALL)[1]


def test_the_documented_clothing_protocol_runs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    header, *rows = example("csv").splitlines()
    lines, frames = [header], walk(frames=12, size=(48, 96))
    for person in range(1, 69):
        for take, row in enumerate(rows):
            path, rest = row.replace("001", f"{person:03d}").split(",", 1)
            marked = frames[take : take + 5].copy()
            marked[person % 5, 20 + person // 5] = 0  # Copies of a probe would be left out.
            write_pickle(tmp_path / f"{path}.pkl", marked)
            lines.append(f"{path}.pkl,{rest}")
    _, _, data, _, method, _, protocol = shlex.split(example("sh"))
    Path(data).write_text("\n".join(lines))
    Path(protocol).write_text(example("toml"))
    result = gaittorch.evaluate(data, method, protocol)
    [people] = result.split["subjects"]
    assert (result.protocol.name, result.probes) == ("treadmill-b-clothes", {"clothes": 48})
    assert people["train"] == [f"{person:03d}" for person in range(1, 21)]
    assert set(result.trials.probe) == {f"{person:03d}/A.pkl" for person in range(21, 69)}


def test_every_documented_key_is_read(tmp_path):
    (file := tmp_path / "mine.toml").write_text(
        '\ufeffgallery = "NM-*"\nprobes.b = ["bg-*"]\nacross = "view"\ndiagonal = true\nfolds = 2\n'
        'open_set = true\ntrain_subjects = ["001", "003-005"]\ntest_subjects = "006"\n'
        'tuned_on = "001"\ndivision = "walks"',
        "utf-8",
    )
    values = "walks", "view", True, True, "001,003-005", "006", 2, "001"
    assert find_protocol(file) == Protocol("mine", ("NM-*",), {"b": ("bg-*",)}, *values)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("train_subjects = [001, 002]", "line 1.*straight quotes"),
        ("train_subjects = 74", 'text in quotes.*"001-074".*not 74'),
        ("gallery = [9]", "gallery must be text in quotes"),
        ('galery = ["a"]', "unknown key 'galery'. Did you mean gallery"),
        ('probes = ["a"]', "table of named sets"),
        ('[probes]\na = "b"\ntest_subjects = "1-9"', "test_subjects .* Move it above"),
        ('open_set = "false"', "true or false"),
        ("folds = true", "a whole number"),
        ('across = "views"', '"view" or "condition"'),
        ("diagonal = true", "needs across"),
        ("", "needs the walks to enrol"),
        (None, "No such file"),
    ],
)
def test_a_mistake_names_the_file_and_the_way_out(text, message, tmp_path):
    if text is not None:
        (tmp_path / "mine.toml").write_text(text)
    with pytest.raises(GaitError, match=f"mine.toml.*{message}"):
        find_protocol(str(tmp_path / "mine.toml"))


def test_what_a_protocol_names_in_vain_is_noted_briefly(store):
    trainers = ",".join(map(str, [1, 2, *range(101, 9000, 2)]))
    protocol = Protocol("mine", ("NM-01", "nm-2"), train_subjects=trainers, test_subjects="2-5")
    notes = gaittorch.evaluate(store, "gei-nn", protocol, views="090").notes
    assert "holds only 001-002 of them" in notes[0]
    assert len(notes[0]) < 200
    assert notes[1:3] == ["Subjects 002 train, and so are not tested.", "No walk matches nm-2."]
