import re
import shlex
import shutil

import pytest
import typer

from eval import publish
from gaittorch.cli import app
from gaittorch.evaluation import PROTOCOLS
from gaittorch.methods import METHODS
from gaittorch.methods.settings import settings_of

DOCS = publish.ROOT / "docs"


def test_every_figure_in_the_docs_is_the_measured_one():
    stale = [page.name for page, text in publish.pages().items() if page.read_text("utf-8") != text]
    assert not stale, "run python -m eval.publish"


def test_every_method_setting_and_protocol_is_documented():
    text = "".join(page.read_text("utf-8") for page in DOCS.glob("*.md"))
    names = {*METHODS, *PROTOCOLS, *(key for m in METHODS.values() for key in settings_of(m))}
    assert sorted(name for name in names if f"`{name}`" not in text) == []


@pytest.mark.parametrize("page", sorted(publish.pages()), ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!http)([^)#]+)", page.read_text("utf-8"))
    assert [target for target in targets if not (page.parent / target).exists()] == []


@pytest.mark.parametrize("page", ["python.md", "dynamics.md", "reports.md", "data.md"])
def test_the_python_examples_run(page, walkers, tmp_path, monkeypatch, capsys):
    shutil.copytree(walkers, tmp_path / "data")
    monkeypatch.chdir(tmp_path)
    examples = re.findall(r"```python\n(.*?)```", (DOCS / page).read_text("utf-8"), re.DOTALL)
    exec("\n".join(examples), {"__name__": __name__})
    assert capsys.readouterr().out or (tmp_path / "for-opengait").is_dir()


def test_every_command_in_the_docs_has_the_options_that_it_shows():
    commands = typer.main.get_command(app).commands
    pages = [*publish.pages(), *publish.ROOT.glob("train/*.toml")]
    pattern = r"(?:^[# ]*|&& |-m |`)gaittorch ([a-z][^`&\n]*)"
    lines = [line for p in pages for line in re.findall(pattern, p.read_text("utf-8"), re.M)]
    shown = [shlex.split(line, comments=True) for line in lines if line.split()[0] in commands]
    assert len(shown) > 30
    for name, *words in shown:
        known = {option for parameter in commands[name].params for option in parameter.opts}
        assert {word for word in words if word.startswith("-")} <= known, name
