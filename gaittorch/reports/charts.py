"""The figures of a result, for its report and its export."""

import io
import textwrap
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gaittorch.data.names import natural_key
from gaittorch.reports.tables import Cell, Number, Table
from gaittorch.runtime.text import visible

Label = Callable[[str], str]
"""Makes a name fit to be drawn."""

_MAX_LABEL_LENGTH = 36
_MAX_CELLS = 160  # Along one side of the confusion matrix. Smaller ones could not be seen.
_MAX_TICKS = 30
_MAX_WRITTEN = 16  # Cells along a side that each have room for their figure.
_WIDE_FONTS = (
    *("Noto Sans CJK SC", "Noto Sans CJK JP", "WenQuanYi Zen Hei", "WenQuanYi Micro Hei"),
    *("Microsoft YaHei", "PingFang SC", "Arial Unicode MS"),
)
# Okabe and Ito's colours, which colour-blind readers can tell apart.
_COLOURS = ("#0072b2", "#e69f00", "#009e73", "#cc79a7", "#d55e00", "#56b4e9", "#333333", "#999999")
_STYLE = {
    "axes.edgecolor": "#8b95a1",
    "axes.spines.right": False,
    "axes.spines.top": False,
    "axes.titlelocation": "left",
    "axes.titlesize": 10,
    "axes.titleweight": "bold",
    "font.size": 9,
    "grid.color": "#e6e9ed",
    "legend.fontsize": 8,
    "pdf.fonttype": 42,  # Publishers refuse the default, Type 3.
    "svg.fonttype": "none",  # The browser has fonts for scripts that matplotlib lacks.
    "text.parse_math": False,
}


class Curves(NamedTuple):
    """The percentage identified at each rank, and rows of false and true accepts in percent."""

    name: str
    cmc: list[float]
    roc: NDArray[np.float64]


@dataclass(frozen=True)
class Chart:
    """A figure that is yet to be drawn.

    Attributes:
        name: The stem of its exported file.
    """

    name: str
    title: str
    draw: Callable[[Any, Label], None]
    inches: tuple[float, float] = (4.8, 3.7)

    def render(self, form: str, note: str = "") -> bytes:
        """The bytes of a ``pdf``, ``png`` or ``svg`` file, with ``note`` along its foot."""
        from matplotlib import style
        from matplotlib.figure import Figure

        families, known = _fonts()

        def label(name: str, longest: int = _MAX_LABEL_LENGTH) -> str:
            text = visible(name)
            if len(text) > longest:  # Names often differ only at their ends.
                text = f"{text[: longest // 2]}…{text[1 - longest // 2 :]}"
            # Without a font, every name would be the same row of empty boxes.
            return "".join(c if form == "svg" or known(c) else ascii(c)[1:-1] for c in text)

        stream = io.BytesIO()
        fonts = {"font.family": [*families, "sans-serif"]}
        with style.context(["default", _STYLE, fonts]), warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Glyph .* missing")
            figure = Figure(figsize=self.inches, layout="constrained")
            axes = figure.add_subplot()
            axes.set_prop_cycle(color=_COLOURS)
            axes.set_title(label(self.title, 50))
            self.draw(axes, label)
            if note:
                figure.supxlabel(note, fontsize=7, color="#9a3412")
            figure.savefig(stream, format=form, dpi=200)
        return stream.getvalue()


def _fonts() -> tuple[list[str], Callable[[str], bool]]:
    """The families to draw with, and a test of whether they have a character."""
    from matplotlib.font_manager import findfont, fontManager, get_font

    installed = set(fontManager.get_font_names())
    families = ["DejaVu Sans", *(name for name in _WIDE_FONTS if name in installed)]
    faces = [get_font(findfont(name)) for name in families]
    return families, lambda letter: any(face.get_char_index(ord(letter)) for face in faces)


def heat_map(table: Table, across: str | None) -> Chart:
    """Of a table by view or, ``across`` views or conditions, of one by gallery and probe."""
    if across:
        sides, inches = (f"Gallery {across}", f"Probe {across}"), (4.8, 4.3)
    else:
        sides, inches = ("Probe set", "View"), (9.6, min(1.3 + 0.35 * len(table.rows), 8))
    return Chart(table.name, table.title, partial(_heat_map, table, sides), inches)


def confusion_chart(truths: NDArray[np.str_], answers: NDArray[np.str_]) -> Chart:
    return Chart("confusion", "Confusion matrix", partial(_confusion, truths, answers))


def curve_charts(lines: list[Curves], stem: str = "", title: str = "") -> list[Chart]:
    return [
        Chart(f"cmc{stem}", f"Cumulative match (CMC){title}", partial(_cmc, lines)),
        Chart(f"roc{stem}", f"Verification (ROC){title}", partial(_roc, lines)),
    ]


def _cmc(lines: list[Curves], axes: Any, label: Label) -> None:
    for line in lines:
        axes.plot(range(1, len(line.cmc) + 1), line.cmc, marker="o", markersize=2.5)
    axes.set(xlabel="Rank", ylabel="Probes identified (%)", xticks=[1, 5, 10, 15, 20])
    _finish_lines(axes, _legend(lines, label))


def _roc(lines: list[Curves], axes: Any, label: Label) -> None:
    for line in lines:
        axes.plot(*line.roc.T)
    axes.set(xscale="log", xlabel="False accepts (%)", ylabel="True accepts (%)", xlim=(0.01, 100))
    axes.xaxis.set_major_formatter("{x:g}")
    _finish_lines(axes, _legend(lines, label))


def _legend(lines: Sequence[Curves], label: Label) -> list[str]:
    """Names that shortening would make equal are written whole, on several lines."""
    names = [label(line.name) for line in lines]
    if len(set(names)) == len(names):
        return names
    # Escaped first, since a line that grew longer afterwards would be shortened.
    wrapped = (textwrap.wrap(visible(line.name), _MAX_LABEL_LENGTH) for line in lines)
    return ["\n".join(map(label, parts)) for parts in wrapped]


def _finish_lines(axes: Any, names: list[str]) -> None:
    axes.set_ylim(max(min(axes.get_ylim()[0], 90), -1), 101)
    axes.grid()
    # A legend leaves out names that begin with an underscore, so they are filled in afterwards.
    legend = axes.legend(axes.lines, ["name"] * len(names), loc="lower right", edgecolor="none")
    for text, name in zip(legend.get_texts(), names, strict=True):
        text.set_text(name)


def _heat_map(table: Table, sides: tuple[str, str], axes: Any, label: Label) -> None:
    values = np.array([[*map(_value, row[1:-1])] for row in table.rows], float)
    axes.pcolormesh(values, cmap="Blues", vmin=0, vmax=100, edgecolors="white", linewidth=0.5)
    axes.invert_yaxis()
    if max(values.shape) <= _MAX_WRITTEN:
        inches = axes.figure.get_figwidth() / values.shape[1]
        for (row, column), value in np.ndenumerate(values):
            # Narrow cells drop the decimal, which the tables keep, to stay legible.
            text = "-" if np.isnan(value) else f"{value:.{int(inches > 0.55)}f}"
            axes.text(
                *(column + 0.5, row + 0.5, text),
                **{"ha": "center", "va": "center", "size": min(9, 19 * inches), "in_layout": False},
                color="white" if value > 60 else "#1c2530",
            )
    else:
        axes.figure.colorbar(axes.collections[0])
    _name_cells(axes, [str(row[0]) for row in table.rows], table.header[1:-1], label)
    axes.set(ylabel=sides[0], xlabel=sides[1])
    axes.spines[:].set_visible(False)


def _value(cell: Cell) -> float | None:
    return cell.value if isinstance(cell, Number) else None


def confusion(truths: list[str], answers: list[str]) -> tuple[list[str], int, NDArray[Any]]:
    """The people, how many share a cell, and the percentage of each row's trials in each column.

    If a probe could not be processed, a last column holds those.
    """
    people = sorted({*truths, *answers} - {""}, key=natural_key)
    group = -(-len(people) // _MAX_CELLS)
    side = -(-len(people) // group)
    cell = {name: place // group for place, name in enumerate(people)} | {"": side}
    counts = np.zeros((side, side + 1 if "" in answers else side))
    np.add.at(counts, ([cell[name] for name in truths], [cell[name] for name in answers]), 1)
    return people, group, 100 * counts / counts.sum(1, keepdims=True).clip(1)


def _confusion(
    truths: NDArray[np.str_], answers: NDArray[np.str_], axes: Any, label: Label
) -> None:
    from matplotlib.colors import PowerNorm

    people, group, shares = confusion(truths.tolist(), answers.tolist())
    rows, columns = shares.shape
    # On a linear scale, rare confusions would be as white as none.
    image = axes.imshow(
        shares,
        cmap="Blues",
        norm=PowerNorm(0.4, 0, 100),
        interpolation="none",
        extent=(0, columns, rows, 0),
    )
    axes.figure.colorbar(image, label="Share of the row's trials (%)", ticks=[0, 1, 5, 20, 50, 100])
    names = people[::group]
    _name_cells(axes, names, names + ["(none)"] * (columns - rows), lambda n: label(n)[:16])
    axes.set(
        xlabel="Answer", ylabel=f"True person, {group} to a cell" if group > 1 else "True person"
    )
    axes.spines[:].set_visible(True)


def _name_cells(axes: Any, rows: Sequence[str], columns: Sequence[str], label: Label) -> None:
    for axis, names in (axes.yaxis, rows), (axes.xaxis, columns):
        count = len(names) if len(names) <= _MAX_TICKS else 10
        places = np.linspace(0, len(names) - 1, count, dtype=int)
        texts = [label(names[place]) for place in places]
        crowded = count * (1 + max(map(len, texts))) > 10 * axes.figure.get_figwidth()
        turn = 90 if axis is axes.xaxis and (crowded or axes.images) else 0
        axis.set_ticks(places + 0.5, texts, rotation=turn, size=8 if count <= 20 else 6)
    axes.tick_params(length=0)
