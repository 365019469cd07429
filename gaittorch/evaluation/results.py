"""The result of an evaluation, as figures, as tables and as JSON."""

from collections.abc import Callable
from dataclasses import asdict, dataclass
from functools import cached_property
from typing import Any

import numpy as np

from gaittorch.data import Skip, Store
from gaittorch.data.outputs import check_outputs
from gaittorch.data.records import counted, name_filter, natural_key, summarise_skips
from gaittorch.evaluation.metrics import Trials
from gaittorch.evaluation.protocols import Protocol
from gaittorch.evaluation.reporting.charts import roc_points
from gaittorch.evaluation.reporting.export import write_export
from gaittorch.evaluation.reporting.report import write_report
from gaittorch.evaluation.reporting.tables import Cell, Number, Table
from gaittorch.runtime.errors import InputError
from gaittorch.runtime.files import PathLike, write_json

SYNTHETIC_NOTE = "SYNTHETIC data: these figures are no evidence of accuracy on real people."


class _Publishable:
    def report(self: Any, file: PathLike, *, command: str | None = None) -> None:
        """Write one self-contained HTML page. It holds silhouettes, which are biometric data.

        Args:
            command: The command line to show, as ``shlex.join`` quotes it. By default, one is
                made that repeats the run.
        """
        write_report(self, file, command)

    def export(self: Any, folder: PathLike, *, figures: str = "pdf") -> None:
        """Write the tables as CSV and LaTeX, and the figures as ``pdf`` or ``png``.

        An earlier export is replaced. A file that it did not write, or that was edited, is not.
        """
        write_export(self, folder, figures)


@dataclass(frozen=True, repr=False)
class Result(_Publishable):
    """What ``evaluate`` returns. Figures are percentages by probe set; ``print`` gives the table.

    Attributes:
        store: The data that was scored.
        options: The command line's options for this run, with ``None`` for an object from Python.
        split: The people who trained, were enrolled and were probed, and the seed.
        seconds: The time of each stage.
    """

    method: str
    settings: dict[str, Any]
    protocol: Protocol
    store: Store
    options: list[tuple[str, str | None]]
    trials: Trials
    split: dict[str, Any]
    skips: list[Skip]
    notes: list[str]
    device: str
    versions: dict[str, str]
    seconds: dict[str, float]

    @property
    def source(self) -> str:
        return self.store.source

    @property
    def synthetic(self) -> bool:
        return self.store.synthetic

    @property
    def caution(self) -> str:
        """What must go wherever these figures do."""
        return SYNTHETIC_NOTE * self.synthetic

    @cached_property
    def title(self) -> str:
        people = counted(len(set(self.trials.subject.tolist())), "subject")
        return f"{self.method} on {self.protocol.name}, {people}"

    @cached_property
    def sets(self) -> dict[str, Trials]:
        """The trials of each probe set, in the protocol's order."""
        found = self.trials.by("probe_set")
        return {name: found[name] for name in self.protocol.probes if name in found}

    @property
    def rank1(self) -> dict[str, float]:
        """A probe that could not be processed, or whose person is not enrolled, counts as wrong."""
        return self.rank_k(1)

    @property
    def probes(self) -> dict[str, int]:
        return {name: trials.probes() for name, trials in self.sets.items()}

    def rank_k(self, k: int) -> dict[str, float]:
        return {name: trials.rank_k(k) for name, trials in self.sets.items()}

    @cached_property
    def enrolled(self) -> dict[str, Trials]:
        """The trials of probes whose person is in the gallery."""
        return self._only(lambda trials: trials.enrolled)

    @cached_property
    def untuned(self) -> dict[str, Trials]:
        """The trials of people who had no part in choosing the methods' defaults."""
        if self.protocol.tuned_on is None or self.synthetic:
            return {}
        tuned = list(filter(name_filter(self.protocol.tuned_on), set(self.trials.subject)))
        return self._only(lambda trials: ~np.isin(trials.subject, tuned))

    def _only(self, wanted: Callable[[Trials], Any]) -> dict[str, Trials]:
        kept = {name: trials[wanted(trials)] for name, trials in self.sets.items()}
        return {name: trials for name, trials in kept.items() if len(trials)}

    def to_dict(self) -> dict[str, Any]:
        record: dict[str, Any] = {"method": self.method, "protocol": self.protocol.name}
        for name, trials in self.sets.items():
            for key, value in _figures(trials).items():
                record.setdefault(key, {})[name] = value
            for key, value in _curves(trials).items():
                record.setdefault(key, {})[name] = value
        for key, subset in ("enrolled", self.enrolled), ("untuned", self.untuned):
            record[f"rank1_{key}"] = {name: trials.rank_k() for name, trials in subset.items()}
            record[f"probes_{key}"] = {name: trials.probes() for name, trials in subset.items()}
        record["views"] = {
            name: {view: _figures(part) for view, part in trials.by("view").items()}
            for name, trials in self.sets.items()
        }
        if self.protocol.across:
            for name, trials in self.sets.items():
                for view, part in trials.by("view").items():
                    galleries = {
                        key: cell.rank_k() for key, cell in part.by("gallery_view").items()
                    }
                    record["views"][name][view]["rank1_by_gallery_view"] = galleries
        return record | {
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
        check_outputs(file, inputs=dict(self.options).values())
        write_json(file, self.to_dict())

    def __repr__(self) -> str:
        return self.table()

    def table(self) -> str:
        """Rank-1 by view and probe set, then the other measures and whatever was skipped."""
        lines = [self.title, *[SYNTHETIC_NOTE] * self.synthetic, ""]
        for table in self.tables:
            lines += [*table.lines(), ""]
        stages = ", ".join(f"{stage} {seconds:.2f} s" for stage, seconds in self.seconds.items())
        lines += [*self.remarks, *summarise_skips(self.skips), f"Time on {self.device}: {stages}"]
        return "\n".join(lines)

    @cached_property
    def views(self) -> list[str]:
        """The probes' views or, across conditions, their conditions."""
        return sorted(set(self.trials.view.tolist()), key=natural_key)

    @cached_property
    def tables(self) -> list[Table]:
        """The tables that every form of the result shows."""
        ranks: list[list[Cell]] = []
        measures: list[list[Cell]] = []
        for name, trials in self.sets.items():
            count, *shares = _figures(trials).values()
            ranks.append([name, Number(count, ","), *map(Number, shares)])
            shares = [
                trials.mean_average_precision(),
                trials.equal_error_rate(),
                trials.open_set_rate(),
            ]
            interval = "{:.1f} to {:.1f}".format(*trials.interval())
            measures.append([name, interval, *map(Number, shares)])
        return [
            *filter(None, [self.view_table]),
            Table(
                "identification",
                "Identification (%)",
                ["", "Probes", "Rank-1", "Rank-5", "Rank-10", "Precision", "Recall", "F-measure"],
                ranks,
            ),
            Table(
                "measures",
                "Uncertainty, retrieval and verification (%)",
                ["", "Rank-1, 95% interval", "mAP", "EER", "Open-set rate at 5%"],
                measures,
            ),
        ]

    @cached_property
    def view_table(self) -> Table | None:
        """Rank-1 by the probes' view, if the data has views."""
        if self.views == [""]:
            return None
        # Across conditions there is a row for each gallery, as those sets are reported.
        if self.protocol.across == "condition":
            return self._by_gallery("views", "Rank-1 (%) by condition", self.trials)
        return self._by_view("views", "Rank-1 (%) by view", "Rank-1 (%)", self.sets)

    @cached_property
    def view_pairs(self) -> list[Table]:
        """Across views, each probe set's rank-1 for every view of the gallery and of the probe."""
        return [
            self._by_gallery(f"view-pairs-{number}", f"Rank-1 (%) by pair of views: {name}", trials)
            for number, (name, trials) in enumerate(self.sets.items(), 1)
            if self.protocol.across == "view"
        ]

    def _by_gallery(self, name: str, title: str, trials: Trials) -> Table:
        return self._by_view(name, title, "Rank-1 (%): gallery \\ probe", trials.by("gallery_view"))

    def _by_view(self, name: str, title: str, corner: str, groups: dict[str, Trials]) -> Table:
        rows: list[list[Cell]] = []
        for label, trials in groups.items():
            rank1 = {view: part.rank_k() for view, part in trials.by("view").items()}
            rows.append([label, *map(Number, [*map(rank1.get, self.views), trials.rank_k()])])
        return Table(name, title, [corner, *self.views, "Mean"], rows)

    @cached_property
    def remarks(self) -> list[str]:
        """Rank-1 among some of the probes, and then the notes."""
        lines = []
        for title, subset in (
            ("whose person is enrolled", self.enrolled),
            (f"outside the tuning subjects {self.protocol.tuned_on}", self.untuned),
        ):
            if 0 < sum(map(len, subset.values())) < len(self.trials):
                figures = (f"{n} {t.rank_k():.1f} of {t.probes():,}" for n, t in subset.items())
                lines.append(f"Rank-1 among probes {title}: {', '.join(figures)}")
        return lines + self.notes


def _figures(trials: Trials) -> dict[str, Any]:
    ranks = {f"rank{k}": trials.rank_k(k) for k in (1, 5, 10)}
    return {"probes": trials.probes(), **ranks, **trials.macro()}


def _curves(trials: Trials) -> dict[str, Any]:
    return {
        "rank1_interval": trials.interval(),
        "cmc": trials.cmc(),
        "map": trials.mean_average_precision(),
        "eer": trials.equal_error_rate(),
        "roc": roc_points(trials).tolist(),
        "open_set_rate": trials.open_set_rate(),
    }


class Comparison(list[Result], _Publishable):
    """Several results. ``print`` gives one table, with the settings in which runs differ."""

    def __repr__(self) -> str:
        if not self:
            return "No results."
        title = [self[0].protocol.name, *[SYNTHETIC_NOTE] * self[0].synthetic, ""]
        skips = dict.fromkeys(skip for result in self for skip in result.skips)
        return "\n".join([*title, *self.summary.lines(), *self.notes, *summarise_skips(skips)])

    def save(self, file: PathLike) -> None:
        check_outputs(file, inputs=[value for result in self for _, value in result.options])
        write_json(file, [result.to_dict() for result in self])

    @property
    def caution(self) -> str:
        return SYNTHETIC_NOTE * any(result.synthetic for result in self)

    @property
    def notes(self) -> list[str]:
        """The notes of all the runs, each once."""
        return [*dict.fromkeys(note for result in self for note in result.notes)]

    @property
    def labels(self) -> list[str]:
        """Each run's method, with the settings in which runs differ."""
        varied = self._varied()
        return [
            " ".join([r.method, *(f"{k}={r.settings[k]}" for k in varied if k in r.settings)])
            for r in self
        ]

    @property
    def summary(self) -> Table:
        """Rank-1, with a row for each run."""
        varied, sets = self._varied(), self[0].sets
        rows: list[list[Cell]] = []
        for result in self:
            rank1 = result.rank1
            settings = [_setting(result.settings.get(key, "")) for key in varied]
            figures = map(Number, [*map(rank1.get, sets), float(np.mean([*rank1.values()]))])
            seconds = Number(sum(result.seconds.values()), ".2f")
            rows.append([result.method, *settings, *figures, seconds])
        header = ["Rank-1 (%)", *varied, *sets, "Mean", "Seconds"]
        return Table("comparison", "Rank-1 (%) of each run", header, rows)

    def _varied(self) -> list[str]:
        if not self:
            raise InputError("the comparison is empty, so there is nothing to write.")
        first = self[0]
        alike = [result for result in self if result.method == first.method]
        return [k for k, v in first.settings.items() if any(r.settings[k] != v for r in alike)]


def _setting(value: Any) -> Cell:
    return Number(value, "") if type(value) in (int, float) else str(value).lower()
