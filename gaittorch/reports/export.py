"""A folder of a result's tables and figures, for a paper or a spreadsheet."""

import json
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from gaittorch.data.outputs import would_hold_frames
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


def export_path(
    folder: PathLike, figures: str, inputs: Iterable[object], outputs: Iterable[Path] = ()
) -> Path:
    """The folder to write to. Raises if that can be known to fail, or to change the data.

    Args:
        inputs: What the run reads.
        outputs: The other files that it will write.
    """
    check_choice("figure format", figures, ("pdf", "png"))
    path = Path(folder).expanduser().resolve()
    if not (nearest := next(part for part in (path, *path.parents) if part.exists())).is_dir():
        raise InputError(f"cannot export to {folder}: {nearest} is not a folder.")
    if figures == "png" and would_hold_frames(path, inputs):
        raise InputError(f"cannot export to {folder}: its figures would be read as frames.")
    for output in (output.resolve() for output in outputs):
        could_be_exported = output.suffix in (".csv", ".tex", f".{figures}")
        if path.is_relative_to(output) or (output.parent == path and could_be_exported):
            raise InputError(f"cannot export to {folder}: {output} is given for another output.")
    return path


def write_export(
    groups: dict[str, Exhibits], folder: PathLike, figures: str, inputs: Iterable[object]
) -> None:
    """The key of each group begins the names of its files."""
    path = export_path(folder, figures, inputs)
    contents = {}
    for prefix, (tables, charts, caution, notes) in groups.items():
        lines = [caution, *notes] if caution else notes
        for chart in charts:
            contents[f"{prefix}{chart.name}.{figures}"] = chart.render(figures, caution)
        for table in tables:
            # Without the mark, Excel reads UTF-8 as the local code page.
            contents[f"{prefix}{table.name}.csv"] = table.csv(lines).encode("utf-8-sig")
            contents[f"{prefix}{table.name}.tex"] = table.latex(lines).encode()
    _replace(path, contents)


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
