"""Evaluating methods under a protocol: one, several, or one over a grid of settings."""

import os
from collections.abc import Mapping, Sequence
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np

from gaittorch.data import Data, Walk, load
from gaittorch.data.outputs import check_outputs
from gaittorch.data.records import Names, natural_key, spans_of
from gaittorch.evaluation.diagnosis import versions
from gaittorch.evaluation.embeddings import Embeddings, read_embeddings
from gaittorch.evaluation.protocols import PROTOCOLS, Protocol, find_protocol
from gaittorch.evaluation.results import Comparison, Result
from gaittorch.evaluation.rounds import Rounds
from gaittorch.evaluation.splits import Splits
from gaittorch.methods.catalogue import DEFAULT_METHOD, MethodLike, create, name_of
from gaittorch.methods.extraction import extract_store
from gaittorch.methods.saved import Model, check_no_settings
from gaittorch.methods.settings import Settings, configured, settings_of
from gaittorch.runtime import ranks
from gaittorch.runtime.clock import Clock
from gaittorch.runtime.devices import DeviceLike, device_name, resolve_device, seeded
from gaittorch.runtime.errors import DataError, InputError
from gaittorch.runtime.files import PathLike
from gaittorch.runtime.memory import memory_budget
from gaittorch.runtime.progress import progress_bar

_LOADING = ("layout", "subjects", "views", "workers", "cache")


def evaluate(
    data: Data,
    method: MethodLike | None = None,
    protocol: PathLike | Protocol = "holdout",
    *,
    settings: Settings | None = None,
    model: Model | PathLike | None = None,
    embeddings: PathLike | None = None,
    different_people: bool = False,
    scores: PathLike | None = None,
    subjects: Names = None,
    views: Names = None,
    layout: str | None = None,
    device: DeviceLike = "auto",
    workers: int | None = None,
    memory: int | str | None = None,
    seed: int = 0,
    cache: bool = True,
) -> Result:
    """Score a method, a trained model or another tool's embeddings on a data set.

    Args:
        data: Raw data or a store.
        method: A name, an object with the four steps, or a function from a batch to features.
            By default ``fused``.
        protocol: A name, the path of a ``.toml`` file, or a :class:`Protocol`.
        settings: Changes to the method's defaults. An unknown key is an error.
        model: In place of a method: one from ``train``, which is not fitted again.
        embeddings: In place of a method: a ``.npz`` file. Its one setting is ``metric``.
        different_people: The model's training people only share their names with these, as
            when two data sets both count from 001.
        scores: A ``.npz`` file to write every probe's score for every person to.
        subjects, views: Use only these, such as ``"001-074"`` and ``"090"``.
        layout: Of raw data. By default it is recognised from the paths.
        workers: Processes that decode raw data. By default, one for each core.
        memory: The memory budget, such as ``"4GB"``. By default, half of the device's memory.
        seed: For the ``holdout`` split, and for methods that draw random numbers.
        cache: Reuse and keep packed frames and features in the user's cache.
    """
    rules, where = find_protocol(protocol), resolve_device(device)
    check_outputs(scores, inputs=[data, protocol, model, embeddings])
    if sum(part is not None for part in (method, model, embeddings)) > 1:
        raise InputError("give only one of a method, a model and embeddings.")
    chosen: Any
    model_given = model
    if model is not None:
        check_no_settings(method, settings)
        model = Model.load(model)
        name, chosen = model.name, model.method(where)
    elif embeddings is not None:
        name, chosen = Path(embeddings).name, configured(Embeddings(), settings or {})
    else:
        method = DEFAULT_METHOD if method is None else method
        name, chosen = name_of(method), create(method, settings)

    clock = Clock(where)
    with memory_budget(memory), seeded(seed, where):
        with clock.stage("load"):
            store = load(
                data,
                layout=layout,
                subjects=subjects,
                views=views,
                workers=workers,
                like=model.preparation if model else None,
                cache=cache,
            )
            splits = Splits(rules, store.walks, seed, trains=method is not None)
            needed = store.take(splits.needed)
        if model and (known := model.knows(needed.walks, different_people=different_people)):
            _check_overlap(model, known, splits, store.walks)
        with clock.stage("extract"):
            if embeddings is None:
                features = extract_store(needed, chosen, where, cache=cache)
            else:
                features = read_embeddings(Path(embeddings), needed)
        rounds = Rounds(store.walks, splits, features, where, clock, keep_scores=scores is not None)
        trials = rounds.play(chosen, fit=method is not None)
    if scores is not None and ranks.is_first():
        rounds.save_scores(Path(scores), trials)

    def people(walks: Any) -> list[str]:
        trained = [*model.trained_on] if model else []
        return sorted(
            trained if walks is None else set(splits.subject[walks].tolist()), key=natural_key
        )

    given: list[tuple[str, Any]] = [
        ("method", method),
        ("model", model_given),
        ("embeddings", embeddings),
    ]
    given += [("set", f"{key}={settings_of(chosen)[key]}") for key in settings or ()]
    given += [("different-people", "")] if different_people else []
    given += [
        ("protocol", rules.name if rules in PROTOCOLS.values() else protocol),
        ("seed", str(seed)),
    ]
    folds = [{"train": people(train), "test": people(test)} for train, test in splits.folds]
    return Result(
        method=name,
        settings=settings_of(chosen),
        protocol=rules,
        store=store,
        options=[(option, _as_typed(value)) for option, value in given if value is not None],
        trials=trials,
        split={"seed": seed, "subjects": folds, "frames": str(store.preparation)},
        skips=features.skips,
        notes=splits.notes + rounds.notes,
        device=device_name(where),
        versions=versions(),
        seconds=clock.seconds,
    )


def _as_typed(value: object) -> str | None:
    return os.fspath(value) if isinstance(value, str | os.PathLike) else None


def _check_overlap(model: Model, known: list[str], splits: Splits, walks: list[Walk]) -> None:
    """Refuse a model that has met the test people, unless it met them in this very gallery."""
    protocol = splits.protocol
    way_out = "leave them out with --subjects. If they only share names, pass --different-people."
    if protocol.train_subjects or protocol.folds > 1:
        raise DataError(
            f"{protocol.name} tests on people who are new to the model, but it was trained on "
            f"{spans_of(known)}. Train with --protocol {protocol.name}, or {way_out}"
        )
    enrolled, probes = set[int](), set[int]()
    for _, test in splits.folds:
        for round_ in splits.rounds(test):
            enrolled.update(round_.gallery.tolist())
            probes.update(round_.probes.tolist())
    if seen := [walks[i].id for i in sorted(probes) if walks[i].digest in model.digests]:
        raise DataError(
            f"the model was trained on {len(seen):,} of the probes, such as {seen[0]}. "
            "Leave their people out with --subjects."
        )
    # Any other walk of theirs may be a probe that was saved anew, or seen by another camera.
    names = set(known)
    gallery = {walks[i].digest for i in enrolled if walks[i].subject in names and walks[i].frames}
    if not (gallery and (model.digests <= gallery or gallery <= model.digests)):
        raise DataError(
            f"the model was trained on {spans_of(known)}, and not on their walks in this gallery, "
            f"so it may know the probes. Train on the gallery, or {way_out}"
        )
    splits.notes.append(
        f"The model was trained on the gallery walks of {spans_of(known)}, so these figures "
        "overstate its accuracy on new people."
    )


def compare(
    data: Data,
    methods: Sequence[MethodLike] = (),
    protocol: PathLike | Protocol = "holdout",
    *,
    models: Sequence[Model | PathLike] = (),
    embeddings: Sequence[PathLike] = (),
    settings: Settings | None = None,
    **options: Any,
) -> Comparison:
    """:func:`evaluate` each method, model and file of embeddings, for one table."""
    runs: list[dict[str, Any]] = [{"method": method} for method in methods]
    runs += [{"model": model} for model in models]
    runs += [{"embeddings": file} for file in embeddings]
    return _each(data, [run | {"settings": settings} for run in runs], protocol, options)


def sweep(
    data: Data,
    method: MethodLike,
    protocol: PathLike | Protocol,
    grid: Mapping[str, Sequence[Any]],
    *,
    settings: Settings | None = None,
    **options: Any,
) -> Comparison:
    """:func:`evaluate` every combination of the values in ``grid``, for one table."""
    for key, values in grid.items():
        if isinstance(values, str) or not np.iterable(values) or not len(values):
            raise InputError(f"the grid needs a list of values for {key}, not {values!r}.")
    runs = [
        {**(settings or {}), **dict(zip(grid, v, strict=True))} for v in product(*grid.values())
    ]
    return _each(data, [{"method": method, "settings": run} for run in runs], protocol, options)


def _each(
    data: Data,
    runs: Sequence[dict[str, Any]],
    protocol: PathLike | Protocol,
    options: dict[str, Any],
) -> Comparison:
    find_protocol(protocol)
    for run in runs:  # A mistake in the last one should not wait for all the others.
        if "method" in run:
            create(**run)
    if not any("model" in run for run in runs):  # A model prepares raw data in its own way.
        with memory_budget(options.get("memory")):
            data = load(data, **{key: options[key] for key in _LOADING if key in options})
    results = Comparison()
    with progress_bar("Evaluating", len(runs), "run") as bar:
        for run in runs:
            results.append(evaluate(data, protocol=protocol, **run, **options))
            bar.update()
    return results
