"""One self-contained HTML page for a result or a comparison."""

import base64
import io
from importlib.resources import files
from pathlib import Path
from typing import TYPE_CHECKING, Any

from PIL import Image
from torch import Tensor

from gaittorch.data.outputs import check_outputs
from gaittorch.data.records import counted, summarise_skips
from gaittorch.evaluation.reporting import charts
from gaittorch.evaluation.reporting.escaping import for_shell
from gaittorch.evaluation.reporting.mistakes import worst_mistakes
from gaittorch.evaluation.reporting.reproduction import commands
from gaittorch.runtime.errors import InputError
from gaittorch.runtime.files import PathLike, replacing
from gaittorch.runtime.text import visible

if TYPE_CHECKING:
    from gaittorch.evaluation.results import Comparison, Result

_MOST_RUNS = 4  # That a comparison shows in full. Each takes seconds, and a long sweep has many.
_SKIP_EXAMPLES = 10
_LARGEST_PICTURE = (176, 256)


def check_report(file: PathLike) -> None:
    """Refuse a name that a report should not take, before the work starts."""
    if Path(file).suffix.lower() not in (".html", ".htm"):
        raise InputError(f"a report is a web page, so its name ends in .html, unlike {file}.")
    check_outputs(file)


def write_report(subject: "Result | Comparison", file: PathLike, command: str | None) -> None:
    from jinja2 import Environment, StrictUndefined

    check_report(file)
    page: dict[str, Any]
    if isinstance(subject, list):
        results, labels = list(subject), subject.labels
        page = {
            "title": f"{counted(len(results), 'run')} on {results[0].protocol.name}",
            "summary": subject.summary,
            "charts": charts.comparison_charts(subject),
            "runs": [(labels[i], results[i]) for i in charts.best_runs(subject)[:_MOST_RUNS]],
        }
    else:
        results, page = [subject], {"title": subject.title, "summary": None}
    command, caveats = commands(results) if command is None else (command, [])

    environment = Environment(
        autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    environment.filters |= {
        "counted": counted,
        "png": _png,
        "svg": lambda chart: _address("svg+xml", chart.render("svg", subject.caution)),
        "view_charts": charts.view_charts,
        "score_charts": charts.score_charts,
        "worst_mistakes": worst_mistakes,
        "skip_lines": lambda result: summarise_skips(result.skips, _SKIP_EXAMPLES),
        "unprocessed": lambda result: len(set(result.trials.probe[result.trials.predicted == ""])),
    }
    template = files(__package__).joinpath("report.html.jinja").read_text("utf-8")
    html = environment.from_string(template).render(
        page, results=results, caution=subject.caution, command=for_shell(command), caveats=caveats
    )
    with replacing(Path(file)) as partial:
        partial.write_text(visible(html, lines=True), encoding="utf-8")


def _png(pixels: Tensor) -> str:
    image, stream = Image.fromarray(pixels.round().byte().numpy()), io.BytesIO()
    image.thumbnail(_LARGEST_PICTURE)
    image.save(stream, "png")
    return _address("png", stream.getvalue())


def _address(kind: str, content: bytes) -> str:
    return f"data:image/{kind};base64,{base64.b64encode(content).decode()}"
