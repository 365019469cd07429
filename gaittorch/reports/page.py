"""One self-contained HTML page, for a result or a comparison."""

import base64
import io
from dataclasses import dataclass, field
from importlib.resources import files
from pathlib import Path
from typing import Any

from PIL import Image
from torch import Tensor

from gaittorch.data import Skip, Walk
from gaittorch.data.outputs import output_path
from gaittorch.data.wording import format_count, summarise_skips
from gaittorch.reports.charts import Chart
from gaittorch.reports.escaping import for_shell
from gaittorch.reports.tables import Table
from gaittorch.runtime.errors import InputError
from gaittorch.runtime.files import PathLike, replacing
from gaittorch.runtime.text import visible

_SKIP_EXAMPLES = 10
_MAX_PICTURE_SIZE = (176, 256)


@dataclass(frozen=True)
class Picture:
    walk: Walk
    image: Tensor


@dataclass(frozen=True)
class Mistake:
    """A probe, and a gallery walk of the person who was named and of its own.

    Attributes:
        rank, truth: Of the probe's own person, or ``None`` if they are not enrolled.
    """

    rank: int | None
    probe: Picture
    match: Picture
    truth: Picture | None


@dataclass(frozen=True)
class Section:
    """All that a page shows of one run."""

    label: str
    rank1: dict[str, float]
    probes: dict[str, int]
    tables: list[Table]
    remarks: list[str]
    compared_by: str
    view_charts: list[Chart]
    score_charts: list[Chart]
    mistakes: list[Mistake]
    unprocessed: int
    seconds: dict[str, float]
    device: str
    skips: list[Skip]
    run: dict[str, Any]
    settings: dict[str, Any]
    versions: dict[str, str]


@dataclass(frozen=True)
class Page:
    """A comparison also has a ``summary`` and ``charts`` of all ``run_count`` runs."""

    title: str
    sources: list[str]
    caution: str
    command: str
    caveats: list[str]
    runs: list[Section]
    run_count: int = 1
    summary: Table | None = None
    charts: list[Chart] = field(default_factory=list)


def page_path(file: PathLike) -> Path:
    """The path to write to. Raises if a report should not take it."""
    if Path(file).suffix.lower() not in (".html", ".htm"):
        raise InputError(f"a report is a web page, so its name ends in .html, unlike {file}.")
    return output_path(file, "report")


def write_page(page: Page, file: PathLike) -> None:
    from jinja2 import Environment, StrictUndefined

    target = page_path(file)
    environment = Environment(
        autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    environment.filters |= {
        "format_count": format_count,
        "for_shell": for_shell,
        "png": _png,
        "svg": lambda chart: _data_url("svg+xml", chart.render("svg", page.caution)),
        "skip_lines": lambda skips: summarise_skips(skips, _SKIP_EXAMPLES),
    }
    template = files(__package__).joinpath("page.html.jinja").read_text("utf-8")
    html = environment.from_string(template).render(vars(page))
    with replacing(target) as partial:
        partial.write_text(visible(html, lines=True), encoding="utf-8")


def _png(pixels: Tensor) -> str:
    image, stream = Image.fromarray(pixels.round().byte().numpy()), io.BytesIO()
    image.thumbnail(_MAX_PICTURE_SIZE)
    image.save(stream, "png")
    return _data_url("png", stream.getvalue())


def _data_url(kind: str, content: bytes) -> str:
    return f"data:image/{kind};base64,{base64.b64encode(content).decode()}"
