"""Several results, side by side."""

from typing import Any

import numpy as np

from gaittorch.data.outputs import check_outputs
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
        check_outputs(file, inputs=[path for result in self for path in result.inputs])
        write_json(file, [result.to_dict() for result in self])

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
        write_export(groups, folder, figures)

    @property
    def caution(self) -> str:
        """What must go wherever these figures do."""
        return next((result.caution for result in self if result.caution), "")

    @property
    def notes(self) -> list[str]:
        """The notes of all the runs, each once."""
        return [*dict.fromkeys(note for result in self for note in result.notes)]

    @property
    def labels(self) -> list[str]:
        """Each run's method, with the settings in which runs differ."""
        varied, labels = self._varied_settings(), []
        for result in self:
            settings = [f"{key}={result.settings[key]}" for key in varied if key in result.settings]
            labels.append(" ".join([result.method, *settings]))
        return labels

    @property
    def summary(self) -> Table:
        """Rank-1, with a row for each run."""
        varied, sets = self._varied_settings(), self[0].sets
        rows: list[list[Cell]] = []
        for result in self:
            settings = [_setting_cell(result.settings.get(key, "")) for key in varied]
            figures = map(Number, [*map(result.rank1.get, sets), _mean_rank1(result)])
            seconds = Number(sum(result.seconds.values()), ".2f")
            rows.append([result.method, *settings, *figures, seconds])
        header = ["Rank-1 (%)", *varied, *sets, "Mean", "Seconds"]
        return Table("comparison", "Rank-1 (%) of each run", header, rows)

    def _varied_settings(self) -> list[str]:
        if not self:
            raise InputError("the comparison is empty, so there is nothing to write.")
        first = self[0]
        alike = [result for result in self if result.method == first.method]
        return [
            key
            for key, value in first.settings.items()
            if any(result.settings.get(key) != value for result in alike)
        ]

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
