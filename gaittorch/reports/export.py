"""A folder of a result's tables and figures, for a paper or a spreadsheet."""

import json
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from gaittorch.data.wording import format_ranges
from gaittorch.reports.charts import Chart
from gaittorch.reports.tables import Table
from gaittorch.runtime.errors import InputError, check_choice
from gaittorch.runtime.files import PathLike, digest, replacing, write_json

# The digests of what was exported, which tell it from a user's own files and edits.
_RECORD = ".gaittorch-export.json"


class Exhibits(NamedTuple):
    """Tables and charts. All of them carry the caution, and the tables also carry the notes."""

    tables: list[Table]
    charts: list[Chart]
    caution: str
    notes: list[str]


def check_export(folder: PathLike, figures: str = "pdf") -> None:
    """Refuse what can be known to fail, before the work starts."""
    check_choice("figure format", figures, ("pdf", "png"))
    path = Path(folder).absolute()
    if not (nearest := next(part for part in (path, *path.parents) if part.exists())).is_dir():
        raise InputError(f"cannot export to {folder}: {nearest} is not a folder.")


def write_export(groups: dict[str, Exhibits], folder: PathLike, figures: str) -> None:
    """The key of each group begins the names of its files."""
    check_export(folder, figures)
    contents = {}
    for prefix, (tables, charts, caution, notes) in groups.items():
        lines = [caution, *notes] if caution else notes
        for chart in charts:
            contents[f"{prefix}{chart.name}.{figures}"] = chart.render(figures, caution)
        for table in tables:
            # Without the mark, Excel reads UTF-8 as the local code page.
            contents[f"{prefix}{table.name}.csv"] = table.csv(lines).encode("utf-8-sig")
            contents[f"{prefix}{table.name}.tex"] = table.latex(lines).encode()
    _replace(Path(folder), contents)


def _replace(folder: Path, contents: dict[str, bytes]) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    earlier = _earlier(folder)
    if foreign := sorted(n for n in contents if (folder / n).exists() and n not in earlier):
        raise InputError(
            f"{folder} holds {format_ranges(foreign, 3)}, which no export wrote, or which changed "
            "since. Move that away, or choose another folder."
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
            name: recorded
            for name, recorded in json.loads((folder / _RECORD).read_bytes())
            if name in present and digest(present[name].read_bytes()) == recorded
        }
    return {}
