import base64
import csv
import html
import io
import os
import re
import shlex
import shutil
import subprocess
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

import gaittorch
from gaittorch import GaitError, ops
from gaittorch.cli import app
from gaittorch.evaluation import Comparison, Protocol
from gaittorch.reports import charts
from gaittorch.reports.escaping import for_shell
from gaittorch.reports.tables import Number, Table
from tests.trees import write_lab

NAMES = ("<b>&'\"", "=1+1", "_$\\nope$", "张伟", os.fsdecode(b"caf\xe9"))
ACROSS = Protocol("across", ("nm-0[1-4]",), {"cl": ("cl-*",)}, across="view")


def noise(batch):
    """Features that ignore who walks, so that there are mistakes; and none for every fifth walk."""
    values = torch.rand(len(batch), 3)
    return values.index_fill(0, torch.arange(0, len(batch), 5), torch.nan)


@pytest.fixture(scope="module")
def plain(store):
    return gaittorch.evaluate(store, "gei-nn", "casia-b-same-view", cache=False)


@pytest.fixture(scope="module")
def guessed(store):
    return gaittorch.evaluate(store, noise, replace(ACROSS, open_set=True), cache=False)


@pytest.fixture(scope="module")
def hostile(tmp_path_factory):
    root = write_lab(tmp_path_factory.mktemp("lab") / "it's; $(here)", NAMES, takes=6)
    probes = {name: (f"*{take}",) for take, name in enumerate(NAMES, 2)}
    protocol = Protocol(NAMES[0], ("*1",), probes)
    return gaittorch.evaluate(root, lambda b: torch.rand(len(b), 2), protocol, cache=False)


@pytest.fixture
def undrawn(monkeypatch):
    """Drawing takes most of the time, and some tests are not about it."""
    monkeypatch.setattr(charts.Chart, "render", lambda chart, *_: chart.title.encode())


def page_of(result, folder, **options):
    result.report(folder / "report.html", **options)
    return (folder / "report.html").read_text("utf-8")


def embedded(page, kind):
    return [*map(base64.b64decode, re.findall(f'"data:image/{kind}[^;]*;base64,([^"]*)"', page))]


def rows_of(file):
    with file.open(encoding="utf-8-sig", newline="") as stream:
        return list(csv.reader(stream))


def test_a_report_is_self_contained_and_shows_the_printed_figures(guessed, tmp_path):
    page = page_of(guessed, tmp_path, command="gaittorch evaluate 'a b' > c")
    assert "<script" not in page
    assert all(link.startswith("data:") for link in re.findall(r'(?:src|href)="([^"]*)', page))
    rows = [re.findall(r">([^<]+)</t[hd]>", row) for row in re.findall("<tr>.*</tr>", page)]
    printed = [" ".join(line.split()) for line in str(guessed).splitlines()]
    assert len(rows) == 6
    assert all(" ".join(row) in printed for row in rows)
    assert "gaittorch evaluate &#39;a b&#39; &gt; c" in page
    for words in "biometric data", "SYNTHETIC", "could not be processed", "Not enrolled", "Skipped":
        assert words in page
    drawings = embedded(page, "svg")
    assert len(drawings) == 4
    assert all(b"SYNTHETIC" in drawing for drawing in drawings)
    first = np.array(Image.open(io.BytesIO(embedded(page, "png")[0])))
    assert np.array_equal(first, guessed.section().mistakes[0].probe.image.round())


def test_a_mistake_shows_walks_of_the_gallery_that_its_probe_met(guessed):
    mistakes, trials = guessed.section().mistakes, guessed.trials
    ranks = [mistake.rank for mistake in mistakes if mistake.truth]
    assert ranks == sorted(ranks, reverse=True)
    assert ranks[0] == trials.rank[trials.enrolled & (trials.predicted != "")].max()
    assert len({mistake.probe.walk.subject for mistake in mistakes}) == len(mistakes) > len(ranks)
    for mistake in mistakes:
        probe = mistake.probe.walk
        (row,) = np.flatnonzero(trials.probe == probe.id)
        assert mistake.match.walk.subject == trials.predicted[row] != probe.subject
        assert bool(mistake.truth) == trials.enrolled[row]
        assert (mistake.truth or mistake.probe).walk.subject == probe.subject
        for shown in filter(None, (mistake.match, mistake.truth)):
            assert shown.walk.view == trials.gallery_view[row] != probe.view
            assert re.fullmatch("nm-0[1-4]", shown.walk.walk)
            assert shown.walk.id not in {skip.path for skip in guessed.skips}
            batch = next(guessed.store.take([guessed.store.walks.index(shown.walk)]).batches())
            assert torch.equal(shown.image, ops.energy_image(batch.masks, batch.lengths)[0])


@pytest.mark.parametrize("protocol", ["holdout", "leave-one-out"])
def test_a_probe_is_never_shown_as_its_own_gallery_walk(store, protocol):
    result = gaittorch.evaluate(store, noise, protocol, subjects="1-3", views="090", seed=3)
    mistakes = result.section().mistakes
    assert mistakes
    for mistake in mistakes:
        assert mistake.truth.walk != mistake.probe.walk
        assert protocol != "holdout" or mistake.truth.walk.id not in result.trials.probe


def test_two_people_with_no_views_and_no_mistakes_get_a_report(tmp_path):
    result = gaittorch.evaluate(write_lab(tmp_path / "lab", takes=4), "gei-nn", workers=1)
    right = replace(result.trials, predicted=result.trials.subject, rank=result.trials.rank * 0 + 1)
    page = page_of(replace(result, trials=right), tmp_path)
    assert "No probe was named as the wrong person" in page
    assert "SYNTHETIC" not in page
    assert (len(embedded(page, "svg")), embedded(page, "png")) == (3, [])


def test_across_conditions_the_heat_map_has_a_row_for_each_gallery(store, tmp_path):
    result = gaittorch.evaluate(store, "gei-nn", "mobo", subjects="1-3", views="090")
    (chart,) = result.section().view_charts
    texts = re.findall(">([^<]+)</text>", chart.render("svg").decode())
    assert [texts.count(text) for text in ("Gallery condition", "bg", "-")] == [1, 2, 3]


def test_the_confusion_of_thousands_is_grouped_and_loses_no_trial(plain):
    people = np.char.mod("%d", np.arange(5154))
    answers = np.where(np.arange(5154) < 33, "", np.where(people == "33", "5153", people))
    _, group, shares = charts.confusion(people.tolist(), answers.tolist())
    assert (group, shares.shape) == (33, (157, 158))
    assert shares[0, -1] == 100
    assert shares[1, [1, -2]] == pytest.approx([100 * 32 / 33, 100 / 33])
    assert (shares.diagonal()[2:] == 100).all()


def test_names_stay_text_in_the_page_and_its_figures(hostile, tmp_path):
    page = page_of(hostile, tmp_path)
    assert NAMES[0] not in page
    shown = [*NAMES[:-1], r"caf\xe9"]
    assert all(name in html.unescape(page) for name in shown)
    for drawing in embedded(page, "svg"):
        texts = map(html.unescape, re.findall(">([^<]+)</text>", drawing.decode()))
        assert set(shown) <= set(texts)


def test_names_stay_text_in_an_export(hostile, tmp_path):
    hostile.export(tmp_path, figures="png")
    labels = [row[0] for row in rows_of(tmp_path / "identification.csv")[1:]]
    assert labels == [NAMES[0], "'=1+1", NAMES[2], "张伟", r"caf\xe9"]
    latex = (tmp_path / "identification.tex").read_text("utf-8")
    assert r"\_\$\textbackslash{}nope\$ & " in latex
    assert Image.open(tmp_path / "confusion.png").format == "PNG"


def test_a_name_with_no_font_is_drawn_as_its_code_points(monkeypatch):
    monkeypatch.setattr(charts, "_WIDE_FONTS", ())
    drawn = []
    charts.Chart("", "", lambda axes, label: drawn.append(label("é张"))).render("pdf")
    assert drawn == ["é\\u5f20"]


def test_only_names_are_guarded_from_a_spreadsheet():
    table = Table(
        "", "", ["@a", "b"], [["+1", Number(-1.25)], [" -x", Number(None)], ["\t=", "a-b"]]
    )
    assert table.csv().splitlines() == ["'@a,b", "'+1,-1.25", "' -x,", r"'\x09=,a-b"]


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex")
def test_latex_compiles_whatever_the_names(tmp_path):
    names = ["[1pt]", "*", '#$%&_{}\\^~<>|"`', "a--b\n\nc", "é", NAMES[-1], r"\undefined"]
    table = Table("", "a\n}", ["&", "%"], [[name, Number(1.0)] for name in names])
    start = r"\documentclass{article}\usepackage{booktabs}\begin{document}"
    (tmp_path / "a.tex").write_text(f"{start}\n{table.latex(['_'])}\\end{{document}}", "utf-8")
    run = subprocess.run(
        ["pdflatex", "-halt-on-error", "-draftmode", "a.tex"],
        cwd=tmp_path,
        stdin=subprocess.DEVNULL,
        capture_output=True,
    )
    assert run.returncode == 0, run.stdout


@pytest.mark.skipif(not shutil.which("bash"), reason="needs bash")
def test_a_shell_reads_the_shown_command_as_it_was_given():
    words = [*NAMES, "a\tb\nc", "it's; $(here)"]
    command = for_shell(shlex.join(["printf", r"%s\0", *words])).encode()
    output = subprocess.run(["bash"], input=command, capture_output=True, check=True).stdout
    assert output.split(b"\0")[:-1] == [*map(os.fsencode, words)]


@pytest.mark.parametrize("raw", [False, True])
def test_the_made_command_repeats_the_run(raw, walkers, store, capsys):
    data = walkers if raw else store
    choices = {"subjects": [2, 3, 4, 7], "views": "90", "seed": 5, "workers": 1}
    result = gaittorch.evaluate(data, "flbp-svm", settings={"root": False, "C": 3}, **choices)
    command, caveats = result.command
    assert (shlex.split(command)[2], caveats) == (str(data), [])
    assert "--method flbp-svm --set root=False --set C=3.0 --protocol holdout --seed 5" in command
    assert "--subjects 002-004,007 --views 090" in command
    app(shlex.split(command)[1:], standalone_mode=False)
    assert capsys.readouterr().out.splitlines()[:-1] == str(result).splitlines()[:-1]


def test_the_command_says_what_it_cannot_repeat(plain, guessed, store, tmp_path, undrawn):
    assert "--subjects" not in plain.command.line
    assert len(guessed.command.caveats) == 2
    odd = gaittorch.evaluate(gaittorch.load(store).take(range(1, 60)), "gei-nn")
    assert odd.command.caveats == ["No options choose exactly the walks that were scored."]
    model = gaittorch.train(store, "gei-lda", subjects="1-4")
    assert "--model MODEL" in gaittorch.evaluate(store, model=model, subjects="5-8").command.line
    gaittorch.extract(store, "gei-nn").save(tmp_path / "e.npz")
    other = gaittorch.evaluate(store, embeddings=tmp_path / "e.npz", settings={"metric": "cosine"})
    assert f"--embeddings {tmp_path}/e.npz --set metric=cosine" in page_of(other, tmp_path)


def test_an_export_holds_the_figures_of_the_result(guessed, tmp_path):
    guessed.export(tmp_path / "new/folder")
    files = {path.name: path for path in (tmp_path / "new/folder").glob("[!.]*")}
    tables = "views", "identification", "measures", "view-pairs-1"
    assert set(files) == {
        *(f"{name}.{kind}" for name in tables for kind in ("csv", "tex")),
        *(f"{name}.pdf" for name in ("view-pairs-1", "cmc", "roc", "confusion")),
    }
    assert files["cmc.pdf"].read_bytes().startswith(b"%PDF")
    header, first, _ = rows_of(files["view-pairs-1.csv"])
    wanted = guessed.to_dict()["views"]["cl"]["090"]["rank1_by_gallery_view"]["072"]
    assert (header[1:3], first[:3]) == (["072", "090"], ["072", "", str(wanted)])
    assert all("SYNTHETIC" in files[f"{n}.{k}"].read_text() for n in tables for k in ("csv", "tex"))


def test_an_export_replaces_only_what_an_export_wrote(plain, guessed, tmp_path, undrawn):
    def contents():
        return {path.name: path.read_bytes() for path in tmp_path.iterdir()}

    (tmp_path / "mine.csv").write_text("mine")
    guessed.export(tmp_path)
    (tmp_path / "view-pairs-1.tex").write_text("edited")
    plain.export(tmp_path)
    plain.export(tmp_path, figures="png")
    plain.export(tmp_path)
    assert [name for name in contents() if "pairs" in name] == ["view-pairs-1.tex"]
    assert {"mine.csv", "cmc.pdf", "cmc.png"} <= set(contents())
    before = contents()
    with pytest.raises(GaitError, match=r"view-pairs-1\.tex"):
        guessed.export(tmp_path)
    assert contents() == before


def test_an_interrupted_export_can_be_run_again(plain, guessed, tmp_path, monkeypatch, undrawn):
    plain.export(tmp_path)
    write = Path.write_bytes

    def fail(path, content):
        write(path, content)
        if b"mAP" in content:
            raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(Path, "write_bytes", fail)
        with pytest.raises(KeyboardInterrupt):
            guessed.export(tmp_path)
    assert len(rows_of(tmp_path / "measures.csv")) == 4
    guessed.export(tmp_path)
    assert len(rows_of(tmp_path / "measures.csv")) == 2


def test_a_comparison_has_every_run_and_details_the_best(plain, tmp_path, undrawn):
    worse = replace(plain, trials=replace(plain.trials, rank=plain.trials.rank + 1))
    runs = Comparison(
        replace(r, settings={"cycles": i}) for i, r in enumerate([worse, *[plain] * 4])
    )
    page = page_of(runs, tmp_path)
    assert re.findall("<summary>gei-nn cycles=(.)", page) == ["1", "2", "3", "4"]
    assert page.count("gaittorch evaluate ") == 5
    runs.export(tmp_path)
    assert [row[1] for row in rows_of(tmp_path / "comparison.csv")] == ["cycles", *"01234"]
    assert rows_of(tmp_path / "run-1-identification.csv")[1][2] == "0.0"


def test_bad_outputs_are_refused_before_anything_is_written(plain, tmp_path):
    (tmp_path / "data.csv").write_text("mine")
    for message, attempt in {
        r"\.html": lambda: plain.report(tmp_path / "data.csv"),
        "no folder": lambda: plain.report(tmp_path / "no/report.html"),
        "not a folder": lambda: plain.export(tmp_path / "data.csv/out"),
        "pdf, png": lambda: plain.export(tmp_path, figures="gif"),
        "empty": lambda: Comparison().report(tmp_path / "report.html"),
        "nothing to write": lambda: Comparison().export(tmp_path),
    }.items():
        with pytest.raises(GaitError, match=message):
            attempt()
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [("data.csv", "mine")]
