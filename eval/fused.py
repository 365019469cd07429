"""The fused method: other splits, its descriptors, a new data set, and its gallery."""

import sys
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import torch

import gaittorch
from eval.accuracy import figures
from eval.measure import markdown, median_seconds, run_command, run_parts
from gaittorch import Gallery, Model
from gaittorch.data import Store
from gaittorch.methods.fused import DESCRIPTORS
from gaittorch.runtime.tensor_files import read_tensors, write_tensors


@cache
def casia_b(data: Path) -> Store:
    return gaittorch.load(data / "casia-b")


@cache
def trained(data: Path) -> Model:
    return gaittorch.train(casia_b(data), "fused", "casia-b-cross-view")


def splits(data: Path) -> dict[str, Any]:
    records = {}
    for title, protocol, match in (
        ("casia-b-cross-view", "casia-b-cross-view", "mean"),
        ("casia-b-cross-view --set match=nearest", "casia-b-cross-view", "nearest"),
        ("casia-b-cross-view-mt", "casia-b-cross-view-mt", "mean"),
        ("casia-b-cross-view-st", "casia-b-cross-view-st", "mean"),
    ):
        result = gaittorch.evaluate(casia_b(data), "fused", protocol, settings={"match": match})
        record = result.to_dict()
        records[title] = {key: record[key] for key in ("rank1", "rank1_interval", "map", "eer")}
    return records


def ablation(data: Path) -> dict[str, Any]:
    without = {
        f"Without `{out}`": [name for name in DESCRIPTORS if name != out] for out in DESCRIPTORS
    }
    return {
        title: gaittorch.evaluate(
            casia_b(data), "fused", "casia-b-cross-view", settings={"descriptors": "+".join(names)}
        ).rank1
        for title, names in without.items()
    }


def elsewhere(data: Path) -> dict[str, Any]:
    side = gaittorch.evaluate(casia_b(data), "fused", "casia-b-same-view", views="090").to_dict()
    night = gaittorch.evaluate(
        data / "GaitDatasetC-silh",
        protocol="casia-c-cross-speed",
        model=trained(data),
        different_people=True,
    ).to_dict()
    return {
        "`casia-b-same-view` at 90 degrees, trained on the gallery alone": [
            side["rank1"],
            side["rank1_untuned"],
        ],
        "`casia-c-cross-speed` with the CASIA-B model, people enrolled": [
            night["rank1_enrolled"],
            night["rank1_untuned"],
        ],
    }


def open_set(data: Path, subjects: str = "075-124", model: Model | None = None) -> dict[str, Any]:
    """Every second person's four normal walks are enrolled; all other walks are asked about."""
    store = casia_b(data).select(subjects).usable()
    model = model or trained(data)
    members = sorted({walk.subject for walk in store.walks})[::2]
    asked = [i for i, walk in enumerate(store.walks) if walk.condition != "nm" or walk.take > "04"]
    walks = {walk.id: walk for walk in store.walks}
    enrollable = {i for i, walk in enumerate(store.walks) if walk.subject in members} - set(asked)
    records = {}
    for title, views, options in (
        ("All views, with the model", None, {"model": model}),
        ("90 degrees, with the model", "090", {"model": model}),
        ("90 degrees, with no model", "090", {}),
    ):
        with TemporaryDirectory() as folder:
            gallery = Gallery(folder)
            gallery.enroll(store.take(sorted(enrollable)), views=views, **options)
            matches = gallery.identify(store.take(asked), views=views).matches
        answers = np.array([match.person or "" for match in matches])
        names = np.array([walks[match.walk].subject for match in matches])
        conditions = np.array([walks[match.walk].condition for match in matches])
        known = np.isin(names, members)
        groups = {name: conditions == name for name in ("nm", "bg", "cl")}
        records[title] = {
            "false_accept": 100 * np.mean(answers[~known] != ""),
            "by_condition": {
                n: 100 * np.mean(answers[g & ~known] != "") for n, g in groups.items()
            },
            "named": {n: 100 * np.mean((answers == names)[g & known]) for n, g in groups.items()},
            "strangers": int(np.sum(~known)),
        }
    return records


def costs(data: Path) -> dict[str, Any]:
    with TemporaryDirectory() as scratch:
        store, folder = Path(scratch, "store"), Path(scratch, "gallery")
        gaittorch.pack(data / "casia-b", store)
        command = "evaluate", store, "-p", "casia-b-cross-view", "--no-cache", "--device", "cpu"
        whole = run_command(sys.executable, "-m", "gaittorch", *command)

        # A real gallery's file, refilled with random templates: one person for each.
        few = casia_b(data).select("075-076", "090")
        gaittorch.enroll(folder, few, model=trained(data))
        with read_tensors(folder / "people.safetensors", "gallery") as (tensors, metadata):
            tensors["templates"] = torch.randn(100_000, tensors["templates"].shape[1])
            tensors["appearances"] = torch.rand(100_000, tensors["appearances"].shape[1])
            metadata["entries"] = [[str(number), "", ""] for number in range(100_000)]
        write_tensors(folder / "people.safetensors", "gallery", tensors, metadata)
        gallery, probe = Gallery(folder, device="cpu"), few.take([0])
        one = median_seconds(lambda: gallery.identify(probe), 9)
        return whole | {
            "probe_ms": 1000 * one,
            "model_mb": (folder / "model.safetensors").stat().st_size / 2**20,
        }


def tables(record: dict[str, Any]) -> dict[str, str]:
    rows = [["nm / bg / cl", "Rank-1", "Its 95% interval", "mAP", "EER"]]
    for name, run in record["splits"].items():
        spans = " / ".join(f"{low:.1f}-{high:.1f}" for low, high in run["rank1_interval"].values())
        rows.append(
            [f"`{name}`", figures(run["rank1"]), spans, figures(run["map"]), figures(run["eer"])]
        )
    ablated = [
        ["nm / bg / cl", "Rank-1"],
        *([name, figures(run)] for name, run in record["ablation"].items()),
    ]
    others = [["", "Rank-1", "Held-out subjects"]]
    others += [[name, *map(figures, runs)] for name, runs in record["elsewhere"].items()]
    accepted = [
        ["Gallery", "Strangers' walks", "Accepted", "By nm / bg / cl", "Enrolled and named rightly"]
    ]
    for name, run in record["open_set"].items():
        shares = f"{run['false_accept']:.1f}", figures(run["by_condition"]), figures(run["named"])
        accepted.append([name, f"{run['strangers']:,}", *shares])
    cost = (
        "| Job | Cost |\n| --- | ---: |\n"
        "| `evaluate` from a store to the cross-view table | {seconds:.0f} s, {peak_gb:.1f} GB |\n"
        "| The model's file | {model_mb:.0f} MB |\n"
        "| Identifying one walk of a store among 100,000 random templates | {probe_ms:.0f} ms |"
    )
    return {
        "fused-splits": markdown(rows),
        "fused-ablation": markdown(ablated),
        "fused-elsewhere": markdown(others),
        "fused-open-set": markdown(accepted),
        "fused-costs": cost.format(**record["costs"]),
    }


if __name__ == "__main__":
    parts = {part.__name__: part for part in (splits, ablation, elsewhere, open_set, costs)}
    results = run_parts("fused", __doc__, parts)
    print(*tables(results).values() if parts.keys() <= results.keys() else [results], sep="\n\n")
