"""A folder of a result's tables and figures, for a paper or a spreadsheet."""

import json
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from gaittorch.evaluation.reporting.charts import (
    Chart,
    comparison_charts,
    score_charts,
    view_charts,
)
from gaittorch.evaluation.reporting.tables import Table
from gaittorch.runtime.errors import InputError, check_choice
from gaittorch.runtime.files import PathLike, digest, replacing, write_json

if TYPE_CHECKING:
    from gaittorch.evaluation.results import Comparison, Result

# The digests of what was exported, which tell it from a user's own files and edits.
_RECORD = ".gaittorch-export.json"


def check_export(folder: PathLike, figures: str = "pdf") -> None:
    """Refuse what can be known to fail, before the work starts."""
    check_choice("figure format", figures, ("pdf", "png"))
    path = Path(folder).absolute()
    if not (nearest := next(part for part in (path, *path.parents) if part.exists())).is_dir():
        raise InputError(f"cannot export to {folder}: {nearest} is not a folder.")


def write_export(subject: "Result | Comparison", folder: PathLike, figures: str) -> None:
    check_export(folder, figures)
    if isinstance(subject, list):
        contents = _files([subject.summary], comparison_charts(subject), figures, subject)
        for number, result in enumerate(subject, 1):
            contents |= {f"run-{number}-{k}": v for k, v in _files_of(result, figures).items()}
    else:
        contents = _files_of(subject, figures)
    _replace(Path(folder), contents)


def _files_of(result: "Result", figures: str) -> dict[str, bytes]:
    charts = view_charts(result) + score_charts(result)
    return _files(result.tables + result.view_pairs, charts, figures, result)


def _files(
    tables: list[Table], charts: list[Chart], figures: str, subject: "Result | Comparison"
) -> dict[str, bytes]:
    contents = {f"{c.name}.{figures}": c.render(figures, subject.caution) for c in charts}
    note = " ".join(filter(None, [subject.caution, *subject.notes]))
    for table in tables:
        # Without the mark, Excel reads UTF-8 as the local code page.
        contents[f"{table.name}.csv"] = table.csv(note).encode("utf-8-sig")
        contents[f"{table.name}.tex"] = table.latex(note).encode()
    return contents


def _replace(folder: Path, contents: dict[str, bytes]) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    earlier = _earlier(folder)
    if foreign := sorted(n for n in contents if (folder / n).exists() and n not in earlier):
        raise InputError(
            f"{folder} holds {', '.join(foreign[:3])}{', ...' * (len(foreign) > 3)}, which no "
            "export wrote, or which changed since. Move that away, or choose another folder."
        )
    # The record comes first and keeps both, so that an interrupted export can be run again.
    written = [[name, digest(content)] for name, content in contents.items()]
    write_json(folder / _RECORD, [*earlier.items(), *written])
    for name, content in contents.items():
        with replacing(folder / name) as partial:
            partial.write_bytes(content)
    # What is left of an earlier run would pass for part of this one. The other format may stay.
    kinds = {Path(name).suffix for name in contents}
    for name in earlier.keys() - contents.keys():
        if Path(name).suffix in kinds:
            (folder / name).unlink()


def _earlier(folder: Path) -> dict[str, str]:
    """The digest of each file that is still as an export wrote it."""
    present = {path.name: path for path in folder.iterdir() if path.is_file()}
    with suppress(FileNotFoundError, TypeError, ValueError):
        return {
            name: stamp
            for name, stamp in json.loads((folder / _RECORD).read_bytes())
            if name in present and digest(present[name].read_bytes()) == stamp
        }
    return {}
