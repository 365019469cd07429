"""The result of an evaluation, as figures, as text, as JSON and as a report."""

from collections.abc import Callable
from dataclasses import asdict, dataclass
from functools import cached_property
from typing import Any

import numpy as np

from gaittorch.data import Skip, Store
from gaittorch.data.names import natural_key
from gaittorch.data.outputs import output_path
from gaittorch.data.selection import name_filter
from gaittorch.data.wording import format_count, summarise_skips
from gaittorch.evaluation import tables
from gaittorch.evaluation.measures import Trials
from gaittorch.evaluation.mistakes import worst_mistakes
from gaittorch.evaluation.reproduction import Command
from gaittorch.protocols import Protocol
from gaittorch.protocols.splits import Splits
from gaittorch.reports.charts import Chart, confusion_chart, curve_charts, heat_map
from gaittorch.reports.export import Exhibits, write_export
from gaittorch.reports.page import Page, Section, write_page
from gaittorch.reports.tables import Table
from gaittorch.runtime.files import PathLike, write_json

SYNTHETIC_NOTE = "SYNTHETIC data: these figures are no evidence of accuracy on real people."


@dataclass(frozen=True, repr=False)
class Result:
    """What ``evaluate`` returns. Figures are percentages by probe set; ``print`` gives the table.

    Attributes:
        method: Its name.
        model: The file of the model that was scored, if any. It is empty for a model in memory.
        embeddings: The file of the embeddings that were scored, if any.
        settings: All of the method's.
        store: The data that was scored.
        splits: The walks on each side of every split.
        split: The people who trained and who were tested, the seed, and the frames' preparation.
        trials: A row for each probe and gallery that it met.
        skips: What could not be read or used.
        notes: What a reader of these figures must know.
        command: The command line that repeats the run.
        inputs: The files that the run read beside its data.
        device: Where it ran.
        versions: Of gaittorch and its main libraries.
        seconds: The time of each stage.

    Example:
        >>> import gaittorch
        >>> data = gaittorch.data.write_synthetic("data", people=4)
        >>> result = gaittorch.evaluate(data, "gei-nn", "casia-b-same-view")
        >>> list(result.rank1)
        ['nm', 'bg', 'cl']
        >>> result.save("result.json")
    """

    method: str
    model: str | None
    embeddings: str | None
    settings: dict[str, Any]
    store: Store
    splits: Splits
    split: dict[str, Any]
    trials: Trials
    skips: list[Skip]
    notes: list[str]
    command: Command
    inputs: list[PathLike]
    device: str
    versions: dict[str, str]
    seconds: dict[str, float]

    @property
    def protocol(self) -> Protocol:
        """How the data was divided."""
        return self.splits.protocol

    @property
    def source(self) -> str:
        """The path of the data."""
        return self.store.source

    @property
    def synthetic(self) -> bool:
        """Whether the walkers were drawn by gaittorch, and are not real."""
        return self.store.synthetic

    @property
    def caution(self) -> str:
        """What must go wherever these figures do."""
        return SYNTHETIC_NOTE if self.synthetic else ""

    @cached_property
    def sets(self) -> dict[str, Trials]:
        """The trials of each probe set, in the protocol's order."""
        found = self.trials.by("probe_set")
        return {name: found[name] for name in self.protocol.probes if name in found}

    @cached_property
    def enrolled(self) -> dict[str, Trials]:
        """The trials of probes whose person is in the gallery."""
        return self._sets_where(lambda trials: trials.enrolled)

    @cached_property
    def held_out(self) -> dict[str, Trials]:
        """The trials of people who had no part in choosing the methods' defaults."""
        if self.protocol.tuned_on is None or self.synthetic:
            return {}
        tuned = list(filter(name_filter(self.protocol.tuned_on), set(self.trials.subject)))
        return self._sets_where(lambda trials: ~np.isin(trials.subject, tuned))

    @property
    def probes(self) -> dict[str, int]:
        """The number of probes in each set."""
        return {name: trials.probes() for name, trials in self.sets.items()}

    @property
    def rank1(self) -> dict[str, float]:
        """A probe that could not be processed, or whose person is not enrolled, counts as wrong."""
        return self.rank_k(1)

    def rank_k(self, k: int) -> dict[str, float]:
        """Return the percentage of each set's probes whose person is among the first ``k``."""
        return {name: trials.rank_k(k) for name, trials in self.sets.items()}

    def to_dict(self) -> dict[str, Any]:
        """Return the record that ``save`` writes. docs/protocols.md lists its keys."""
        record: dict[str, Any] = {"method": self.method, "protocol": self.protocol.name}
        for name, trials in self.sets.items():
            for key, value in (trials.figures() | trials.further_figures()).items():
                record.setdefault(key, {})[name] = value
        for key, subset in ("enrolled", self.enrolled), ("untuned", self.held_out):
            record[f"rank1_{key}"] = {name: trials.rank_k() for name, trials in subset.items()}
            record[f"probes_{key}"] = {name: trials.probes() for name, trials in subset.items()}
        return record | {
            "views": {name: self._figures_by_view(trials) for name, trials in self.sets.items()},
            "model": self.model,
            "embeddings": self.embeddings,
            "settings": self.settings,
            "split": asdict(self.protocol) | self.split,
            "data": self.source,
            "synthetic": self.synthetic,
            "skipped": [asdict(skip) for skip in self.skips],
            "notes": self.notes,
            "device": self.device,
            "versions": self.versions,
            "seconds": self.seconds,
        }

    def save(self, file: PathLike) -> None:
        """Write every figure to ``file``, as JSON."""
        write_json(output_path(file, "JSON", inputs=self.inputs), self.to_dict())

    def report(self, file: PathLike, *, command: str | None = None) -> None:
        """Write one self-contained HTML page. It holds silhouettes, which are biometric data.

        Args:
            file: Its name ends in ``.html``.
            command: The command line to show, as ``shlex.join`` quotes it. By default, one that
                repeats the run.
        """
        line, caveats = (command, []) if command else self.command
        sections = [self.section()]
        write_page(Page(self._title, [self.source], self.caution, line, caveats, sections), file)

    def export(self, folder: PathLike, *, figures: str = "pdf") -> None:
        """Write the tables as CSV and LaTeX, and the figures.

        Args:
            folder: An earlier export there is replaced. Any other file, or an edited one, is not.
            figures: ``pdf`` or ``png``.
        """
        write_export({"": self.exhibits()}, folder, figures, [self.source])

    def table(self) -> str:
        """Return rank-1 by view and probe set, the other measures, and whatever was left out."""
        lines = [*filter(None, [self._title, self.caution]), ""]
        for table in self._tables:
            lines += [*table.lines(), ""]
        stages = ", ".join(f"{stage} {seconds:.2f} s" for stage, seconds in self.seconds.items())
        lines += [*self._remarks, *summarise_skips(self.skips), f"Time on {self.device}: {stages}"]
        return "\n".join(lines)

    def __repr__(self) -> str:
        return self.table()

    def exhibits(self) -> Exhibits:
        """Return the tables and figures that ``export`` writes."""
        charts = self._view_charts() + self._score_charts()
        return Exhibits(self._tables + self._view_pairs, charts, self.caution, self.notes)

    def section(self, label: str = "") -> Section:
        """Return what a report shows of this run, under the heading ``label``."""
        run = {"method": self.method, "protocol": self.protocol.name}
        return Section(
            label=label,
            rank1=self.rank1,
            probes=self.probes,
            tables=self._tables,
            remarks=self._remarks,
            compared_by=self.protocol.across or "view",
            view_charts=self._view_charts(),
            score_charts=self._score_charts(),
            mistakes=worst_mistakes(self.trials, self.store, self.splits, self.skips),
            unprocessed=len(set(self.trials.probe[self.trials.predicted == ""])),
            seconds=self.seconds,
            device=self.device,
            skips=self.skips,
            run=run | {key: self.split[key] for key in ("seed", "frames")},
            settings=self.settings,
            versions=self.versions,
        )

    def _sets_where(self, wanted: Callable[[Trials], Any]) -> dict[str, Trials]:
        kept = {name: trials[wanted(trials)] for name, trials in self.sets.items()}
        return {name: trials for name, trials in kept.items() if len(trials)}

    def _figures_by_view(self, trials: Trials) -> dict[str, Any]:
        figures = {}
        for view, part in trials.by("view").items():
            figures[view] = part.figures()
            if self.protocol.across:
                rank1 = {name: cell.rank_k() for name, cell in part.by("gallery_view").items()}
                figures[view]["rank1_by_gallery_view"] = rank1
        return figures

    @cached_property
    def _title(self) -> str:
        people = format_count(len(set(self.trials.subject.tolist())), "subject")
        return f"{self.method} on {self.protocol.name}, {people}"

    @cached_property
    def _views(self) -> list[str]:
        """The probes' views or, across conditions, their conditions."""
        return sorted(set(self.trials.view.tolist()), key=natural_key)

    @cached_property
    def _tables(self) -> list[Table]:
        """The tables that every form of the result shows."""
        overall = tables.identification_table(self.sets), tables.measures_table(self.sets)
        return [*self._view_tables, *overall]

    @cached_property
    def _view_tables(self) -> list[Table]:
        if self._views == [""]:
            return []
        if self.protocol.across == "condition":  # Such sets are reported gallery by gallery.
            title = "Rank-1 (%) by condition"
            return [tables.gallery_table("views", title, self.trials, self._views)]
        return [tables.view_table(self.sets, self._views)]

    @cached_property
    def _view_pairs(self) -> list[Table]:
        """Across views, each probe set's rank-1 for every view of the gallery and of the probe."""
        if self.protocol.across != "view":
            return []
        return [
            tables.gallery_table(
                f"view-pairs-{number}", f"Rank-1 (%) by pair of views: {name}", trials, self._views
            )
            for number, (name, trials) in enumerate(self.sets.items(), 1)
        ]

    def _view_charts(self) -> list[Chart]:
        shown = self._view_pairs or self._view_tables
        return [heat_map(table, self.protocol.across) for table in shown]

    def _score_charts(self) -> list[Chart]:
        curves = [trials.curves(name) for name, trials in self.sets.items()]
        return [*curve_charts(curves), confusion_chart(self.trials.subject, self.trials.predicted)]

    @cached_property
    def _remarks(self) -> list[str]:
        """Rank-1 among some of the probes, and then the notes."""
        lines = []
        for title, subset in (
            ("whose person is enrolled", self.enrolled),
            (f"outside the tuning subjects {self.protocol.tuned_on}", self.held_out),
        ):
            if 0 < sum(map(len, subset.values())) < len(self.trials):
                figures = (
                    f"{name} {trials.rank_k():.1f} of {trials.probes():,}"
                    for name, trials in subset.items()
                )
                lines.append(f"Rank-1 among probes {title}: {', '.join(figures)}")
        return lines + self.notes
