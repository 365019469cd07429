"""Tables 1 to 6 of Binsaadoon and El-Alfy (2016), with our figures beside the paper's."""

from pathlib import Path
from typing import Any

import gaittorch
from eval.measure import markdown, run_parts

CONDITIONS = {"nm": "normal walking", "bg": "carrying a bag", "cl": "wearing a coat"}
MEASURES = {"precision": "PRE", "recall": "REC", "f_measure": "F", "rank1": "ACC"}
REGIONS = ("1", "5", "7", "8", "10")

# As printed, for the views 0 to 180 and then their mean. Each row has the precision, recall,
# F-measure and accuracy of LBP, the same of FLBP, and FLBP's accuracy with 5, 7, 8 and 10 regions.
PUBLISHED = {
    "nm": """
        54 56 52 56.9 75 74 72 74.14 96.55 97.41 98.71 98.71
        68 66 64 66.81 79 78 76 78.45 96.98 97.85 98.71 98.28
        60 60 57 60.35 69 67 65 67.24 92.67 94.83 96.12 95.26
        56 56 53 56.9 74 74 71 74.14 95.69 95.69 97.41 98.28
        70 68 67 68.54 74 75 73 75.43 94.4 94.83 96.55 97.41
        72 73 70 73.28 79 78 76 78.02 92.67 94.4 95.26 95.69
        68 69 66 68.97 75 76 73 76.29 96.55 96.12 97.85 97.85
        62 62 60 62.5 77 76 74 75.86 95.26 96.55 96.98 96.55
        62 61 58 61.21 76 75 73 75 96.55 96.12 96.55 97.41
        67 69 65 68.97 80 78 76 77.59 96.55 98.28 97.41 98.28
        54 57 52 57.33 73 71 70 70.69 96.12 98.28 99.14 99.14
        63 63.36 60.36 63.8 75.55 74.73 72.64 74.8 95.45 96.4 97.34 97.53
    """,
    "bg": """
        24 28 23 28.02 38 40 36 40.85 62.5 69.4 72.85 73.71
        43 43 40 43.1 43 43 39 43.54 48.71 52.16 60.78 58.19
        33 34 31 34.05 28 35 30 36.91 44.4 49.14 48.71 50.43
        29 30 27 30.6 30 34 29 33.62 33.19 35.35 43.54 40.95
        34 34 30 34.05 28 35 30 36.72 31.9 34.91 35.35 35.78
        35 37 34 37.5 38 40 36 40.1 36.21 42.24 34.05 35.35
        32 34 30 34.48 33 38 33 38.9 32.76 38.79 25.86 30.17
        31 31 28 31.47 31 31 28 31.16 35.35 36.64 36.64 37.08
        25 28 24 28.02 26 31 26 30.16 40.52 48.71 41.38 45.26
        33 35 31 35.35 38 40 36 40.55 59.91 63.36 65.09 63.79
        27 29 25 29.74 33 38 33 37.35 62.07 66.81 65.95 68.97
        31.45 33 29.36 33.31 33.27 36.82 32.36 37.26 44.32 48.86 48.2 49.06
    """,
    "cl": """
        7 9 7 9.91 8 11 8 11.33 19.83 23.71 34.91 33.62
        7 9 7 9.91 14 16 13 16.5 27.16 31.47 35.78 34.48
        13 15 13 15.95 16 18 14 17.62 22.41 26.72 36.64 33.19
        16 18 15 18.1 17 20 17 20.64 25.86 31.04 40.52 43
        11 16 12 16.38 17 20 17 20.36 28.45 31.9 34.91 34
        12 15 12 15.09 18 21 17 21.07 28.88 33.62 41.38 41.81
        10 13 10 13.79 14 16 13 16.5 29.31 37.93 36.21 38.36
        14 17 14 17.24 16 18 14 18.52 22.41 27.16 37.5 35.35
        9 10 8 10.78 10 14 10 14.81 25.43 27.16 37.07 36.64
        7 10 6 10.78 11 13 11 13.91 33.62 34.48 37.5 37.93
        8 11 8 11.21 11 13 11 13.91 31.04 38.79 39.22 39.22
        10.36 13 10.18 13.56 13.82 16.36 13.18 16.83 26.76 31.27 37.42 37.05
    """,
}


def measure(data: Path) -> dict[str, Any]:
    store = gaittorch.load(data / "casia-b")
    runs = {"lbp": {"regions": 1, "threshold": 0}} | {name: {"regions": name} for name in REGIONS}
    figures = {}
    for name, settings in runs.items():
        record = gaittorch.evaluate(
            store, "flbp-paper", "casia-b-same-view", settings=settings
        ).to_dict()
        keys = MEASURES if name in ("lbp", "1") else ["rank1"]
        figures[name] = {"held_out": record["rank1_untuned"]}
        for condition in CONDITIONS:
            figures[name][condition] = {key: _column(record, condition, key) for key in keys}
    return figures


def _column(record: dict[str, Any], condition: str, key: str) -> list[float]:
    """A measure at each view, and then its mean."""
    by_view = [view[key] for view in record["views"][condition].values()]
    return [*by_view, record[key][condition]]


def tables(record: dict[str, Any]) -> str:
    figures = record["tables"]
    whole = [(run, key) for run in ("lbp", "1") for key in MEASURES]
    columns = whole + [(run, "rank1") for run in REGIONS[1:]]
    views = [*range(0, 181, 18), "Mean"]
    parts = []
    for title, header, picks in (
        (
            "the whole image",
            [f"{m} {k}" for m in ("LBP", "FLBP") for k in MEASURES.values()],
            range(8),
        ),
        ("accuracy of FLBP by number of regions", REGIONS, range(7, 12)),
    ):
        for condition, name in CONDITIONS.items():
            rows: list[list[Any]] = [["View", *header]]
            for row, line in enumerate(PUBLISHED[condition].strip().splitlines()):
                ours = [figures[run][condition][key][row] for run, key in columns]
                paper = [float(number) for number in line.split()]
                rows.append([views[row], *(f"{ours[k]:.1f} ({paper[k]:.1f})" for k in picks)])
            parts.append(f"### Table {len(parts) + 1}: {name}, {title}\n\n{markdown(rows)}")
    rows = [["Subjects 075-124", "LBP", *(f"FLBP {name}" for name in REGIONS)]]
    rows += [[c, *(f"{run['held_out'][c]:.1f}" for run in figures.values())] for c in CONDITIONS]
    return "\n\n".join([*parts, f"### Mean accuracy on the held-out subjects\n\n{markdown(rows)}"])


if __name__ == "__main__":
    print(tables(run_parts("flbp_paper", __doc__, {"tables": measure})))
