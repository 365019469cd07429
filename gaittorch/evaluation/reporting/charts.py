"""The figures of a result, for its report and its export."""

import io
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from gaittorch.data.records import natural_key
from gaittorch.evaluation.metrics import Trials
from gaittorch.evaluation.reporting.tables import Cell, Number, Table
from gaittorch.runtime.text import visible

if TYPE_CHECKING:
    from gaittorch.evaluation.results import Comparison, Result

Label = Callable[[str], str]
"""Makes a name fit to be drawn."""

_LONGEST_LABEL = 36
_MOST_CELLS = 160  # Along one side of the confusion matrix. Smaller ones could not be seen.
_MOST_TICKS = 30
_MOST_WRITTEN = 16  # Cells along a side that each have room for their figure.
_MOST_LINES = 8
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

        def label(name: str, longest: int = _LONGEST_LABEL) -> str:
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


def view_charts(result: "Result") -> list[Chart]:
    """A heat map of each table by view."""
    across = result.protocol.across
    sides = (f"Gallery {across}", f"Probe {across}") if across else ("Probe set", "View")
    return [
        Chart(
            table.name,
            table.title,
            partial(_heat_map, table, sides),
            (4.8, 4.3) if across else (9.6, min(1.3 + 0.35 * len(table.rows), 8)),
        )
        for table in result.view_pairs or filter(None, [result.view_table])
    ]


def score_charts(result: "Result") -> list[Chart]:
    return [
        *_curves([*result.sets.items()]),
        Chart("confusion", "Confusion matrix", partial(_confusion, result.trials)),
    ]


def comparison_charts(results: "Comparison") -> list[Chart]:
    """The curves of the best runs, for each probe set."""
    labels, best = results.labels, sorted(best_runs(results)[:_MOST_LINES])
    charts = []
    for number, name in enumerate(results[0].sets, 1):
        lines = [(labels[i], results[i].sets[name]) for i in best if name in results[i].sets]
        charts += _curves(lines, f"-{number}", f": {name}")
    return charts


def best_runs(results: "Comparison") -> list[int]:
    """The runs' places, from the highest mean rank-1 to the lowest."""
    return sorted(range(len(results)), key=lambda i: -np.mean([*results[i].rank1.values()]))


def roc_points(trials: Trials) -> NDArray[Any]:
    """Percentages of false and of true accepts, in rows that are even on a logarithmic axis."""
    rates = np.logspace(-4, 0, 41)
    return 100 * np.stack([rates, np.interp(rates, *trials.roc())], 1)


def _curves(lines: list[tuple[str, Trials]], stem: str = "", title: str = "") -> list[Chart]:
    return [
        Chart(f"cmc{stem}", f"Cumulative match (CMC){title}", partial(_cmc, lines)),
        Chart(f"roc{stem}", f"Verification (ROC){title}", partial(_roc, lines)),
    ]


def _cmc(lines: list[tuple[str, Trials]], axes: Any, label: Label) -> None:
    for _, trials in lines:
        shares = trials.cmc()
        axes.plot(range(1, len(shares) + 1), shares, marker="o", markersize=2.5)
    axes.set(xlabel="Rank", ylabel="Probes identified (%)", xticks=[1, 5, 10, 15, 20])
    _finish_lines(axes, [label(name) for name, _ in lines])


def _roc(lines: list[tuple[str, Trials]], axes: Any, label: Label) -> None:
    for _, trials in lines:
        axes.plot(*roc_points(trials).T)
    axes.set(xscale="log", xlabel="False accepts (%)", ylabel="True accepts (%)", xlim=(0.01, 100))
    axes.xaxis.set_major_formatter("{x:g}")
    _finish_lines(axes, [label(name) for name, _ in lines])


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
    if max(values.shape) <= _MOST_WRITTEN:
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


def confusion(trials: Trials) -> tuple[list[str], int, NDArray[Any]]:
    """The people, how many share a cell, and the percentage of each row's trials in each column.

    If a probe could not be processed, a last column holds those.
    """
    truths, answers = trials.subject.tolist(), trials.predicted.tolist()
    people = sorted({*truths, *answers} - {""}, key=natural_key)
    group = -(-len(people) // _MOST_CELLS)
    side = -(-len(people) // group)
    cell = {name: place // group for place, name in enumerate(people)} | {"": side}
    counts = np.zeros((side, side + ("" in answers)))
    np.add.at(counts, ([*map(cell.__getitem__, truths)], [*map(cell.__getitem__, answers)]), 1)
    return people, group, 100 * counts / counts.sum(1, keepdims=True).clip(1)


def _confusion(trials: Trials, axes: Any, label: Label) -> None:
    from matplotlib.colors import PowerNorm

    people, group, shares = confusion(trials)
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
    axes.set(xlabel="Answer", ylabel="True person" + f", {group} to a cell" * (group > 1))
    axes.spines[:].set_visible(True)


def _name_cells(axes: Any, rows: Sequence[str], columns: Sequence[str], label: Label) -> None:
    for axis, names in (axes.yaxis, rows), (axes.xaxis, columns):
        count = len(names) if len(names) <= _MOST_TICKS else 10
        places = np.linspace(0, len(names) - 1, count, dtype=int)
        texts = [label(names[place]) for place in places]
        crowded = count * (1 + max(map(len, texts))) > 10 * axes.figure.get_figwidth()
        turn = 90 * (axis is axes.xaxis and (crowded or len(axes.images) > 0))
        axis.set_ticks(places + 0.5, texts, rotation=turn, size=8 if count <= 20 else 6)
    axes.tick_params(length=0)
