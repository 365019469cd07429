"""Reading a CSV manifest, as spreadsheets and editors save it."""

import csv
import io
import posixpath
import re
import unicodedata
from collections.abc import Iterator
from dataclasses import replace
from difflib import get_close_matches
from pathlib import Path

from gaittorch.data.names import is_number
from gaittorch.data.records import Record, Skip, standard_record
from gaittorch.runtime.errors import DataError
from gaittorch.runtime.files import read_text

_REQUIRED = ("path", "subject")
_COLUMNS = (*_REQUIRED, "condition", "take", "view", "background")
# pandas writes a column of whole numbers as floats once one of its cells is empty.
_WHOLE_FLOAT = re.compile(r"([0-9]+)[.,]00?")


def read_manifest(file: Path) -> tuple[list[Record], list[Skip]]:
    """The records of a manifest, whose relative paths start from its own folder."""
    header, rows = _table(file)
    skips = []
    for column in filter(None, header):
        if header.count(column) > 1 and column in _COLUMNS:
            raise DataError(f"{file} has two columns named {column}.")
        missing = [name for name in _COLUMNS if name not in header]
        if close := get_close_matches(column, missing, n=1, cutoff=0.75):
            raise DataError(f"{file} has a column {column!r}. Rename it {close[0]}, or remove it.")
        if column not in _COLUMNS:
            skips.append(Skip("manifest column", file.name, f"{column!r} is not read"))

    records = []
    lines: dict[str, int] = {}
    spellings: dict[str | int, str] = {}
    for line, cells in rows:
        if not any(cells) or [cell.lower() for cell in cells] == header:
            continue
        place = f"{file}, line {line}"
        if any(cells[len(header) :]):
            raise DataError(f"{place} has more cells than the header. Put quotes around commas.")
        row = {name: cell for name, cell in zip(header, cells, strict=False) if name in _COLUMNS}
        for name in _REQUIRED:
            if not row.get(name):
                raise DataError(f"{place} has no {name}.")
        path, scene = (_path(row.pop(name, "")) for name in ("path", "background"))
        if "\0" in path + scene:
            raise DataError(f"{place} has a path with a null character.")
        if lines.setdefault(path, line) != line:
            raise DataError(f"{place} lists {path} again, after line {lines[path]}.")
        labels = {name: _standard_label(cell) for name, cell in row.items()}
        subject = labels["subject"]
        key = int(subject) if is_number(subject) else subject.lower()
        other = spellings.setdefault(key, subject)
        if other != subject:
            raise DataError(f"{place} has subject {subject!r}, and another has {other!r}. Use one.")
        records.append(replace(standard_record(path, **labels), background=scene))
    if not records:
        raise DataError(f"{file} lists no walks below its header.")
    return records, skips


def _path(cell: str) -> str:
    return cell and posixpath.normpath(cell.replace("\\", "/"))


def _standard_label(label: str) -> str:
    """One spelling for labels that look the same, so that one person does not become two."""
    label = " ".join(unicodedata.normalize("NFKC", label).replace("\0", "").split())
    match = _WHOLE_FLOAT.fullmatch(label)
    return match[1] if match else label


def _table(file: Path) -> tuple[list[str], list[tuple[int, list[str]]]]:
    """The header and the numbered rows below it, by whichever separator gives a header."""
    text = read_text(file)
    for separator in ",;\t":
        rows = _rows(text, separator)
        try:
            for _, cells in rows:
                header = [cell.lower() for cell in cells]
                if all(name in header for name in _REQUIRED):
                    return header, list(rows)
        except csv.Error as error:
            raise DataError(f"{file} is not valid CSV: {error}.") from error
    raise DataError(f"{file} has no header row with the columns path and subject.")


def _rows(text: str, separator: str) -> Iterator[tuple[int, list[str]]]:
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=separator, skipinitialspace=True)
    for cells in reader:
        yield reader.line_num, [cell.strip() for cell in cells]
