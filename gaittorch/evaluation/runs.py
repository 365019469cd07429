"""Evaluating a method under a protocol, once or over a grid of settings."""

from collections.abc import Mapping, Sequence
from itertools import product
from typing import Any

import numpy as np

from gaittorch.data import Data, load
from gaittorch.data.records import Names, natural_key
from gaittorch.evaluation.diagnosis import versions
from gaittorch.evaluation.protocols import Protocol, find_protocol
from gaittorch.evaluation.results import Result
from gaittorch.evaluation.rounds import Rounds
from gaittorch.evaluation.splits import Splits
from gaittorch.methods.catalogue import MethodLike, create, name_of
from gaittorch.methods.extraction import extract_store
from gaittorch.methods.settings import Settings, settings_of
from gaittorch.runtime.clock import Clock
from gaittorch.runtime.devices import DeviceLike, device_name, resolve_device, seeded
from gaittorch.runtime.errors import InputError
from gaittorch.runtime.memory import memory_budget
from gaittorch.runtime.progress import progress_bar

_LOADING = ("layout", "subjects", "views", "workers", "cache")


def evaluate(
    data: Data,
    method: MethodLike = "flbp-svm",
    protocol: str | Protocol = "holdout",
    *,
    settings: Settings | None = None,
    subjects: Names = None,
    views: Names = None,
    layout: str | None = None,
    device: DeviceLike = "auto",
    workers: int | None = None,
    memory: int | str | None = None,
    seed: int = 0,
    cache: bool = True,
) -> Result:
    """Score a method on a data set.

    Args:
        data: Raw data or a store.
        method: A name, an object with the four steps, or a function from a batch to features.
        settings: Changes to the method's defaults. An unknown key is an error.
        subjects, views: Use only these, such as ``"001-074"`` and ``"090"``.
        layout: Of raw data. By default it is recognised from the paths.
        workers: Processes that decode raw data. By default, one for each core.
        memory: The memory budget, such as ``"4GB"``. By default, half of the device's memory.
        seed: For the ``holdout`` split, and for methods that draw random numbers.
        cache: Reuse and keep packed frames and features in the user's cache.
    """
    chosen, rules, where = create(method, settings), find_protocol(protocol), resolve_device(device)
    clock = Clock(where)
    with memory_budget(memory), seeded(seed, where):
        with clock.stage("load"):
            store = load(
                data, layout=layout, subjects=subjects, views=views, workers=workers, cache=cache
            )
            splits = Splits(rules, store.walks, seed)
        with clock.stage("extract"):
            features = extract_store(store.take(splits.needed), chosen, where, cache=cache)
        rounds = Rounds(store.walks, splits, features, where, clock)
        trials = rounds.play(chosen)

    def people(walks: Any) -> list[str]:
        return (
            []
            if walks is None
            else sorted(np.unique(splits.subject[walks]).tolist(), key=natural_key)
        )

    folds = [{"train": people(train), "test": people(test)} for train, test in splits.folds]
    return Result(
        method=name_of(method),
        settings=settings_of(chosen),
        protocol=rules,
        source=store.source,
        synthetic=store.synthetic,
        trials=trials,
        split={"seed": seed, "subjects": folds, "frames": str(store.preparation)},
        skips=features.skips,
        notes=splits.notes + rounds.notes,
        device=device_name(where),
        versions=versions(),
        seconds=clock.seconds,
    )


def sweep(
    data: Data,
    method: MethodLike,
    protocol: str | Protocol,
    grid: Mapping[str, Sequence[Any]],
    *,
    settings: Settings | None = None,
    **options: Any,
) -> list[Result]:
    """Evaluate every combination of the values in ``grid``. ``compare`` makes the table.

    The other arguments are those of :func:`evaluate`.
    """
    for key, values in grid.items():
        if isinstance(values, str) or not np.iterable(values) or not len(values):
            raise InputError(f"the grid needs a list of values for {key}, not {values!r}.")
    runs = [
        {**(settings or {}), **dict(zip(grid, v, strict=True))} for v in product(*grid.values())
    ]
    find_protocol(protocol)
    for run in runs:  # A mistake in the last one should not wait for all the others.
        create(method, run)
    store = load(data, **{key: options[key] for key in _LOADING if key in options})
    results = []
    with progress_bar("Sweeping", len(runs), "run") as bar:
        for run in runs:
            results.append(evaluate(store, method, protocol, settings=run, **options))
            bar.update()
    return results
