"""Several results, side by side."""

from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np

from gaittorch.data.outputs import output_path
from gaittorch.data.wording import format_count, summarise_skips
from gaittorch.evaluation.results import Result
from gaittorch.reports.charts import Chart, curve_charts
from gaittorch.reports.export import Exhibits, write_export
from gaittorch.reports.page import Page, write_page
from gaittorch.reports.tables import Cell, Number, Table
from gaittorch.runtime.errors import InputError
from gaittorch.runtime.files import PathLike, write_json

_MAX_RUNS_IN_FULL = 4  # Each takes seconds to draw, and a long sweep has many.
_MAX_CURVES = 8


class Comparison(list[Result]):
    """A list of results. ``print`` gives one table, with the settings in which runs differ.

    Example:
        >>> import gaittorch
        >>> data = gaittorch.data.write_synthetic("data", people=4)
        >>> gaittorch.compare(data, ["gei-nn", "gei-lda"]).labels
        ['gei-nn', 'gei-lda']
    """

    def __repr__(self) -> str:
        if not self:
            return "No results."
        title = filter(None, [self[0].protocol.name, self.caution])
        skips = dict.fromkeys(skip for result in self for skip in result.skips)
        return "\n".join([*title, "", *self.summary.lines(), *self.notes, *summarise_skips(skips)])

    def save(self, file: PathLike) -> None:
        """Write every result's record to ``file``, as a JSON list."""
        inputs = [path for result in self for path in result.inputs]
        write_json(output_path(file, "JSON", inputs=inputs), [result.to_dict() for result in self])

    def report(self, file: PathLike, *, command: str | None = None) -> None:
        """Write one HTML page, with the best four runs in full. See :meth:`Result.report`."""
        labels, best = self.labels, self._best_runs()
        caveats = [caveat for result in self for caveat in result.command.caveats]
        page = Page(
            title=f"{format_count(len(self), 'run')} on {self[0].protocol.name}",
            sources=[result.source for result in self],
            caution=self.caution,
            command=command or "\n".join(result.command.line for result in self),
            caveats=[] if command else [*dict.fromkeys(caveats)],
            runs=[self[run].section(labels[run]) for run in best[:_MAX_RUNS_IN_FULL]],
            run_count=len(self),
            summary=self.summary,
            charts=self._charts(),
        )
        write_page(page, file)

    def export(self, folder: PathLike, *, figures: str = "pdf") -> None:
        """Write the summary and each run's tables and figures. See :meth:`Result.export`."""
        groups = {"": Exhibits([self.summary], self._charts(), self.caution, self.notes)}
        for number, result in enumerate(self, 1):
            groups[f"run-{number}-"] = result.exhibits()
        write_export(groups, folder, figures, {result.source for result in self})

    @property
    def caution(self) -> str:
        """What must go wherever these figures do."""
        return next((result.caution for result in self if result.caution), "")

    @property
    def notes(self) -> list[str]:
        """The notes of all the runs, each once. One that holds only for some names them."""
        runs_of: dict[str, list[str]] = {}
        for label, result in zip(self.labels if self else (), self, strict=True):
            for note in dict.fromkeys(result.notes):
                runs_of.setdefault(note, []).append(label)
        return [
            note if len(labels) == len(self) else f"{', '.join(labels)}: {note}"
            for note, labels in runs_of.items()
        ]

    @property
    def labels(self) -> list[str]:
        """Each run's method or file, with the settings in which runs differ. No two are equal."""
        return self._with_settings(self._names())

    @property
    def summary(self) -> Table:
        """Rank-1, with a row for each run."""
        varied, sets = self._varied_settings(), self[0].sets
        rows: list[list[Cell]] = []
        for name, result in zip(self._names(), self, strict=True):
            settings = [_setting_cell(result.settings.get(key, "")) for key in varied]
            figures = map(Number, [*map(result.rank1.get, sets), _mean_rank1(result)])
            seconds = Number(sum(result.seconds.values()), ".2f")
            rows.append([name, *settings, *figures, seconds])
        header = ["Rank-1 (%)", *varied, *sets, "Mean", "Seconds"]
        notes = [[*filter(None, [result.caution]), *result.notes] for result in self]
        return Table("comparison", "Rank-1 (%) of each run", header, rows, notes)

    def _names(self) -> list[str]:
        """What each run scored, with its number if neither that nor its settings tell it apart."""
        files = {file for result in self for file in (result.model, result.embeddings) if file}
        short = Counter(Path(file).name for file in files)
        shown = {file: Path(file).name if short[Path(file).name] == 1 else file for file in files}
        names = []
        for result in self:
            if result.model is not None:
                names.append(f"{result.method} ({shown.get(result.model, 'model')})")
            else:
                names.append(shown[result.embeddings] if result.embeddings else result.method)
        labels = self._with_settings(names)
        return [
            name if labels.count(label) == 1 else f"{name} #{number}"
            for number, (name, label) in enumerate(zip(names, labels, strict=True), 1)
        ]

    def _with_settings(self, names: list[str]) -> list[str]:
        varied, labels = self._varied_settings(), []
        for name, result in zip(names, self, strict=True):
            settings = [f"{key}={result.settings[key]}" for key in varied if key in result.settings]
            labels.append(" ".join([name, *settings]))
        return labels

    def _varied_settings(self) -> list[str]:
        """Those in which two runs of one method differ."""
        if not self:
            raise InputError("the comparison is empty, so there is nothing to write.")
        firsts: dict[str, Result] = {}
        varied = set()
        for result in self:
            first = firsts.setdefault("" if result.embeddings else result.method, result).settings
            varied |= {key for key, value in result.settings.items() if first.get(key) != value}
        return [*dict.fromkeys(key for result in self for key in result.settings if key in varied)]

    def _best_runs(self) -> list[int]:
        """The runs' places, from the highest mean rank-1 to the lowest."""
        return sorted(range(len(self)), key=lambda run: -_mean_rank1(self[run]))

    def _charts(self) -> list[Chart]:
        """The curves of the best runs, for each probe set."""
        labels, best = self.labels, sorted(self._best_runs()[:_MAX_CURVES])
        charts = []
        for number, name in enumerate(self[0].sets, 1):
            curves = [
                self[run].sets[name].curves(labels[run]) for run in best if name in self[run].sets
            ]
            charts += curve_charts(curves, f"-{number}", f": {name}")
        return charts


def _mean_rank1(result: Result) -> float:
    return float(np.mean([*result.rank1.values()]))


def _setting_cell(value: Any) -> Cell:
    return Number(value, "") if type(value) in (int, float) else str(value).lower()
