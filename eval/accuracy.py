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
    groups = {"": "All probes", "_enrolled": "Person enrolled", "_untuned": "Held-out subjects"}
    for suffix in "_enrolled", "_untuned":
        if first[f"probes{suffix}"] == first["probes"]:  # The column would repeat the first.
            del groups[suffix]
    rows = [[" / ".join(first["probes"]), *groups.values()]]
    for name, record in methods.items():
        rows.append([f"`{name}`", *(figures(record[f"rank1{suffix}"]) for suffix in groups)])
    rows.append(["Probes", *(figures(first[f"probes{suffix}"], ",") for suffix in groups)])
    return markdown(rows)


if __name__ == "__main__":
    results = run_parts("accuracy", __doc__, {name: partial(measure, name) for name in DATA_SETS})
    for name in DATA_SETS.keys() & results.keys():
        print(f"\n{name}\n\n{table(results[name])}")
