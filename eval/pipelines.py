"""Every whole method against the conventional pipeline on the CPU, from files and from a store."""

import warnings
from functools import cache, partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

import gaittorch
from eval.measure import OURS, duration, markdown, race, run_parts
from eval.peers import pipelines as peers
from eval.stages import pool

# These take seconds for all eleven views. The others are timed on the side view.
ALL_VIEWS = ("gei", "lbp", "flbp")
PEER = "conventional"


@cache
def _store(data: Path, views: str | None) -> TemporaryDirectory[str]:
    folder = TemporaryDirectory()
    gaittorch.pack(data / "casia-b", folder.name, views=views)
    return folder


def measure(peer: str, data: Path) -> dict[str, Any]:
    method = peer.partition(",")[0]
    store = Path(_store(data, None if method.startswith(ALL_VIEWS) else "090").name)
    return {
        "files": _race(peers.from_files, data / "GaitDatasetC-silh", "casia-c-cross-speed", peer),
        "store": _race(peers.from_store, store, "casia-b-same-view", peer),
    }


def _race(pipeline: Any, source: Path, protocol: str, peer: str) -> dict[str, Any]:
    method, rank1 = peer.partition(",")[0], {}
    ours = partial(gaittorch.evaluate, source, method, protocol, device="cpu", cache=False)
    contestants = {
        OURS: lambda: rank1.update({OURS: ours().rank1}),
        PEER: lambda: rank1.update({PEER: pipeline(pool(), source, peer)}),
    }
    with warnings.catch_warnings(action="ignore"):
        return {"seconds": race(contestants, 3), "rank1": rank1}


def table(record: dict[str, Any]) -> str:
    columns = "ours", "lead", "rank-1 (peer's)"
    rows = [["Method", *(f"{source}: {name}" for source in ("Files", "Store") for name in columns)]]
    for name in filter(record.get, peers.METHODS):
        method, _, variant = name.partition(",")
        rows.append([f"`{method}`" + ", LIBSVM on a Gram matrix" * bool(variant)])
        for run in record[name].values():
            ours, theirs = (run["seconds"][side]["median"] for side in (OURS, PEER))
            scores = (np.mean([*run["rank1"][side].values()]) for side in (OURS, PEER))
            rows[-1] += [duration(ours), f"{theirs / ours:.1f}x", "{:.0f} ({:.0f})".format(*scores)]
    return markdown(rows)


if __name__ == "__main__":
    parts = {name: partial(measure, name) for name in peers.METHODS}
    print(table(run_parts("pipelines", __doc__, parts)))
    pool().terminate()
