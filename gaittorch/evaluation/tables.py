"""The tables of a result, from the trials of each probe set."""

from gaittorch.evaluation.measures import Trials
from gaittorch.reports.tables import Cell, Number, Table


def identification_table(sets: dict[str, Trials]) -> Table:
    rows: list[list[Cell]] = []
    for name, trials in sets.items():
        count, *shares = trials.figures().values()
        rows.append([name, Number(count, ","), *map(Number, shares)])
    header = ["", "Probes", "Rank-1", "Rank-5", "Rank-10", "Precision", "Recall", "F-measure"]
    return Table("identification", "Identification (%)", header, rows)


def measures_table(sets: dict[str, Trials]) -> Table:
    rows: list[list[Cell]] = []
    for name, trials in sets.items():
        low, high = trials.interval()
        shares = trials.mean_average_precision(), trials.equal_error_rate(), trials.open_set_rate()
        rows.append([name, f"{low:.1f} to {high:.1f}", *map(Number, shares)])
    header = ["", "Rank-1, 95% interval", "mAP", "EER", "Open-set rate at 5%"]
    return Table("measures", "Uncertainty, retrieval and verification (%)", header, rows)


def view_table(sets: dict[str, Trials], views: list[str]) -> Table:
    """Rank-1 of each probe set, by the probes' view."""
    return Table("views", "Rank-1 (%) by view", ["Rank-1 (%)", *views, "Mean"], _rows(sets, views))


def gallery_table(name: str, title: str, trials: Trials, views: list[str]) -> Table:
    """Rank-1 with a row for each gallery's view, and a column for each probe's."""
    header = ["Rank-1 (%): gallery \\ probe", *views, "Mean"]
    return Table(name, title, header, _rows(trials.by("gallery_view"), views))


def _rows(groups: dict[str, Trials], views: list[str]) -> list[list[Cell]]:
    rows: list[list[Cell]] = []
    for label, trials in groups.items():
        rank1 = {view: part.rank_k() for view, part in trials.by("view").items()}
        rows.append([label, *(Number(rank1.get(view)) for view in views), Number(trials.rank_k())])
    return rows
