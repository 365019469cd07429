"""The STPS paper's 70/30 split and its comparison of small networks, and the KTH clips."""

import time
from collections import Counter
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from sklearn.model_selection import train_test_split

import gaittorch
from eval.accuracy import figures
from eval.measure import markdown, median_seconds, run_parts
from gaittorch.methods import create

STPS = ("stps-svm", "stps-mlp", "stps-paper")
NETWORKS = (
    {},
    *({"neurons": count} for count in (25, 100)),
    *({"layers": count} for count in (2, 3)),
    *({"activation": name} for name in ("relu", "logistic", "identity")),
    *({"iterations": count} for count in (25, 1000)),
)
# Model-labelled, from a picture of each clip's columns over time. Every other clip has four.
PASSES_SEEN = {"01/d3": 6, "08/d1": 5}


def split(data: Path) -> dict[str, Any]:
    store = gaittorch.load(data / "casia-b").select(views="036,090,144")
    results = {name: gaittorch.evaluate(store, name, "holdout") for name in STPS}
    return {
        name: {view: trials.rank_k() for view, trials in result.trials.by("view").items()}
        | {"Held-out": result.trials[result.trials.subject.astype(int) > 74].rank_k()}
        for name, result in results.items()
    }


def networks(data: Path) -> list[dict[str, Any]]:
    """As in the paper: normal walks at 90 degrees, split 70/30."""
    store = gaittorch.load(data / "casia-b").select(views="090")
    features = gaittorch.extract(store, "stps-mlp", device="cpu")
    people = np.array([int(walk.subject) for walk in features.walks])
    normal = np.array([walk.condition == "nm" for walk in features.walks])
    rows = np.flatnonzero(normal & (np.bincount(people, normal)[people] >= 4))
    train, test = train_test_split(rows, test_size=0.3, stratify=people[rows], random_state=0)
    records = []
    for settings in NETWORKS:
        method: Any = create("stps-mlp", settings)
        method.fit(features.values[train], None)
        X = method.embed(features.values).numpy()
        model = method.classifier().set_params(random_state=0, device="cpu")
        start = time.perf_counter()
        model.fit(X[train], people[train])
        training, probes = time.perf_counter() - start, X[test]
        predicting = median_seconds(partial(model.predict, probes), 3)
        right = model.predict(probes) == people[test]
        records.append(
            {key: getattr(method, key) for key in ("layers", "neurons", "activation", "iterations")}
            | {"accuracy": 100 * right.mean(), "held_out": 100 * right[people[test] > 74].mean()}
            | {"training_s": training, "observations_per_s": len(test) / predicting}
        )
    return records


def kth(data: Path) -> dict[str, Any]:
    store = gaittorch.load(data / "kth-walking")
    outdoor = [walk for walk in store.walks if walk.condition != "d4"]
    found = Counter(walk.name for walk in outdoor if walk.frames)
    clips = {walk.name for walk in outdoor}
    methods = {}
    for name in "gei-nn", "flbp-svm", "stps-svm":
        result = gaittorch.evaluate(store, name, "kth-clothes")
        methods[name] = {"d3": result.rank1["d3"]}
    return {
        "clips": len(clips),
        "clips_agreeing": sum(found[clip] == PASSES_SEEN.get(clip, 4) for clip in clips),
        "methods": methods,
        "probes": {"d3": result.probes["d3"]},
    }


def tables(record: dict[str, Any]) -> dict[str, str]:
    by_view = [["70/30 split", *record["split"]["stps-svm"]]]
    by_view += [[f"`{name}`", *figures(row).split(" / ")] for name, row in record["split"].items()]
    settings = "layers", "neurons", "activation", "iterations"
    measured = "Accuracy", "Held-out", "Training", "Observations a second"
    nets = [[*(key.capitalize() for key in settings), *measured]]
    for run in record["networks"]:
        cells = [run[key] for key in settings]
        cells += [f"{run['accuracy']:.1f}", f"{run['held_out']:.1f}", f"{run['training_s']:.2f} s"]
        nets.append([*cells, f"{round(run['observations_per_s'], -3):,.0f}"])
    clips = record["kth"]
    named = [["", "`d3` against `d1` (other clothes)"]]
    named += [[f"`{name}`", *figures(row).split(" / ")] for name, row in clips["methods"].items()]
    counts = "The count of passes is right in {clips_agreeing} of the {clips} outdoor clips."
    named.append(["Passes", *clips["probes"].values()])
    return {
        "stps-split": markdown(by_view),
        "stps-networks": markdown(nets),
        "kth": f"{counts.format(**clips)}\n\n{markdown(named)}",
    }


if __name__ == "__main__":
    results = run_parts("stps", __doc__, {part.__name__: part for part in (split, networks, kth)})
    print(*tables(results).values(), sep="\n\n")
