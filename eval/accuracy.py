"""Rank-1 of every method under the CASIA protocols."""

from functools import partial
from pathlib import Path
from typing import Any

import gaittorch
from eval.measure import markdown, run_parts
from gaittorch.methods import METHODS

DATA_SETS = {
    "casia-b-same-view": "casia-b",
    "casia-b-cross-view": "casia-b",
    "casia-c-mixed-speed": "GaitDatasetC-silh",
    "casia-c-cross-speed": "GaitDatasetC-silh",
}
_KEPT = [
    f"{kind}{group}" for kind in ("rank1", "probes") for group in ("", "_enrolled", "_untuned")
]


def measure(protocol: str, data: Path) -> dict[str, Any]:
    store = gaittorch.load(data / DATA_SETS[protocol])
    records = {name: gaittorch.evaluate(store, name, protocol).to_dict() for name in METHODS}
    return {name: {key: record[key] for key in _KEPT} for name, record in records.items()}


def figures(values: dict[str, float], form: str = ".1f") -> str:
    return " / ".join(format(value, form) for value in values.values())


def table(methods: dict[str, Any]) -> str:
    first = next(iter(methods.values()))
    groups = {"": "All probes", "_enrolled": "Person enrolled", "_untuned": "Untuned subjects"}
    groups = {
        g: title for g, title in groups.items() if not g or first[f"probes{g}"] != first["probes"]
    }
    rows = [[" / ".join(first["probes"]), *groups.values()]]
    rows += [
        [f"`{name}`", *(figures(r[f"rank1{g}"]) for g in groups)] for name, r in methods.items()
    ]
    return markdown([*rows, ["Probes", *(figures(first[f"probes{g}"], ",") for g in groups)]])


if __name__ == "__main__":
    results = run_parts("accuracy", __doc__, {name: partial(measure, name) for name in DATA_SETS})
    for name in DATA_SETS.keys() & results.keys():
        print(f"\n{name}\n\n{table(results[name])}")
