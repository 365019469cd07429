"""A table, and its forms as text, CSV and LaTeX."""

import csv
import io
import textwrap
from collections.abc import Sequence
from dataclasses import dataclass

from gaittorch.reports.escaping import for_latex, for_spreadsheet


@dataclass(frozen=True)
class Number:
    """A cell that is no name. ``None`` is a figure that could not be measured."""

    value: float | None
    form: str = ".1f"

    def __str__(self) -> str:
        return "-" if self.value is None else format(self.value, self.form)


Cell = str | Number


@dataclass(frozen=True)
class Table:
    """Rows that each begin with their label.

    Attributes:
        name: The stem of its exported files.
        row_notes: The notes of each row, where rows differ in them.
    """

    name: str
    title: str
    header: list[str]
    rows: list[list[Cell]]
    row_notes: Sequence[Sequence[str]] = ()

    def lines(self) -> list[str]:
        return text_table([self.header, *([*map(str, row)] for row in self.rows)])

    def csv(self, notes: Sequence[str] = ()) -> str:
        """Figures are not rounded. Notes get a column, so that they stay with any copied row."""
        rows: list[list[Cell]] = [[*self.header], *self.rows]
        if any(texts := [" ".join(own) for own in self.row_notes or [notes] * len(self.rows)]):
            rows = [[*row, text] for row, text in zip(rows, ["Note", *texts], strict=True)]
        stream = io.StringIO()
        csv.writer(stream).writerows(
            [cell.value if isinstance(cell, Number) else for_spreadsheet(cell) for cell in row]
            for row in rows
        )
        return stream.getvalue()

    def latex(self, notes: Sequence[str] = ()) -> str:
        """A ``tabular`` for the booktabs package."""
        cells: list[list[Cell]] = [[*self.header], *self.rows]
        header, *rows = (" & ".join(for_latex(str(cell)) for cell in row) + r" \\" for row in cells)
        columns = len(self.header)
        footnotes = [
            rf"\multicolumn{{{columns}}}{{l}}{{\footnotesize {for_latex(line)}}} \\"
            for note in notes
            for line in textwrap.wrap(note, 90, break_on_hyphens=False)
        ]
        lines = [
            f"% {for_latex(self.title)}",
            rf"\begin{{tabular}}{{l{'r' * (columns - 1)}}}",
            *(r"\toprule", header, r"\midrule", *rows, r"\bottomrule", *footnotes),
            r"\end{tabular}",
        ]
        return "\n".join(lines) + "\n"


def text_table(rows: list[list[str]]) -> list[str]:
    """Lines with the first column to the left and the others to the right."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return [
        "  ".join([name.ljust(widths[0]), *map(str.rjust, cells, widths[1:])])
        for name, *cells in rows
    ]
