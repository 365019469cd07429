"""The result of an evaluation, as figures, as a table and as JSON."""

from collections.abc import Callable
from dataclasses import asdict, dataclass
from functools import cached_property
from typing import Any

import numpy as np

from gaittorch.data import Skip, Store
from gaittorch.data.records import counted, name_filter, natural_key, summarise_skips
from gaittorch.evaluation.metrics import Trials
from gaittorch.evaluation.protocols import Protocol
from gaittorch.runtime.files import PathLike, write_json

SYNTHETIC_NOTE = "SYNTHETIC data: these figures are no evidence of accuracy on real people."


@dataclass(frozen=True, repr=False)
class Result:
    """What ``evaluate`` returns. Figures are percentages by probe set; ``print`` gives the table.

    Attributes:
        store: The data that was scored.
        split: The people who trained, were enrolled and were probed, and the seed.
        seconds: The time of each stage.
    """

    method: str
    settings: dict[str, Any]
    protocol: Protocol
    store: Store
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
        write_json(file, self.to_dict())

    def __repr__(self) -> str:
        return self.table()

    def table(self) -> str:
        """Rank-1 by view and probe set, then the other measures and whatever was skipped."""
        people = counted(len(set(self.trials.subject.tolist())), "subject")
        lines = [
            f"{self.method} on {self.protocol.name}, {people}",
            *[SYNTHETIC_NOTE] * self.synthetic,
            "",
        ]
        views = sorted(set(self.trials.view.tolist()), key=natural_key)
        if views != [""]:
            rows = [["Rank-1 (%)", *views, "Mean"]]
            # Across conditions there is a row for each gallery, as those sets are reported.
            by_gallery = self.protocol.across == "condition"
            groups = self.trials.by("gallery_view") if by_gallery else self.sets
            rows[0][0] += ": gallery \\ probe" * by_gallery
            for name, trials in groups.items():
                by_view = trials.by("view")
                cells = [f"{by_view[v].rank_k():.1f}" if v in by_view else "-" for v in views]
                rows.append([name, *cells, f"{trials.rank_k():.1f}"])
            lines += [*text_table(rows), ""]
        rows = [["", "Probes", "Rank-1", "Rank-5", "Rank-10", "Precision", "Recall", "F-measure"]]
        for name, trials in self.sets.items():
            count, *shares = _figures(trials).values()
            rows.append([name, f"{count:,}", *(f"{share:.1f}" for share in shares)])
        lines += [*text_table(rows), ""]
        rows = [["", "Rank-1, 95% interval", "mAP", "EER", "Open-set rate at 5%"]]
        for name, trials in self.sets.items():
            shares = [
                trials.mean_average_precision(),
                trials.equal_error_rate(),
                trials.open_set_rate(),
            ]
            interval = "{:.1f} to {:.1f}".format(*trials.interval())
            rows.append([name, interval, *("-" if s is None else f"{s:.1f}" for s in shares)])
        lines += [*text_table(rows), ""]

        for title, subset in (
            ("whose person is enrolled", self.enrolled),
            (f"outside the tuning subjects {self.protocol.tuned_on}", self.untuned),
        ):
            if 0 < sum(map(len, subset.values())) < len(self.trials):
                figures = (f"{n} {t.rank_k():.1f} of {t.probes():,}" for n, t in subset.items())
                lines.append(f"Rank-1 among probes {title}: {', '.join(figures)}")
        stages = ", ".join(f"{stage} {seconds:.2f} s" for stage, seconds in self.seconds.items())
        lines += [*self.notes, *summarise_skips(self.skips), f"Time on {self.device}: {stages}"]
        return "\n".join(lines)


def _figures(trials: Trials) -> dict[str, Any]:
    ranks = {f"rank{k}": trials.rank_k(k) for k in (1, 5, 10)}
    return {"probes": trials.probes(), **ranks, **trials.macro()}


def _curves(trials: Trials) -> dict[str, Any]:
    rates = np.logspace(-4, 0, 41)
    return {
        "rank1_interval": trials.interval(),
        "cmc": trials.cmc(),
        "map": trials.mean_average_precision(),
        "eer": trials.equal_error_rate(),
        "roc": (100 * np.stack([rates, np.interp(rates, *trials.roc())], 1)).tolist(),
        "open_set_rate": trials.open_set_rate(),
    }


class Comparison(list[Result]):
    """Several results. ``print`` gives one table, with the settings in which runs differ."""

    def __repr__(self) -> str:
        return _compared(self) if self else "No results."

    def save(self, file: PathLike) -> None:
        write_json(file, [result.to_dict() for result in self])


def _compared(results: list[Result]) -> str:
    first = results[0]
    varied = [
        key
        for key in first.settings
        if any(r.method == first.method and r.settings[key] != first.settings[key] for r in results)
    ]
    rows = [["Rank-1 (%)", *varied, *first.sets, "Mean", "Seconds"]]
    for result in results:
        rank1 = result.rank1
        figures = [f"{rank1[name]:.1f}" if name in rank1 else "-" for name in first.sets]
        settings = [str(result.settings.get(key, "")).lower() for key in varied]
        mean, seconds = np.mean(list(rank1.values())), sum(result.seconds.values())
        rows.append([result.method, *settings, *figures, f"{mean:.1f}", f"{seconds:.2f}"])
    title = [first.protocol.name, *[SYNTHETIC_NOTE] * first.synthetic, ""]
    notes = dict.fromkeys(note for result in results for note in result.notes)
    skips = dict.fromkeys(skip for result in results for skip in result.skips)
    return "\n".join([*title, *text_table(rows), *notes, *summarise_skips(skips)])


def text_table(rows: list[list[str]]) -> list[str]:
    """Lines with the first column to the left and the others to the right."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return [
        "  ".join([name.ljust(widths[0]), *map(str.rjust, cells, widths[1:])])
        for name, *cells in rows
    ]
