"""Evaluating methods under a protocol: one, several, or one over a grid of settings."""

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any, Unpack

import numpy as np

from gaittorch.data import Data, Store, Walk, load
from gaittorch.data.names import natural_key
from gaittorch.data.outputs import output_path
from gaittorch.evaluation.comparison import Comparison
from gaittorch.evaluation.embeddings import Embeddings, read_embeddings
from gaittorch.evaluation.overlap import check_overlap
from gaittorch.evaluation.reproduction import command_for
from gaittorch.evaluation.results import Result
from gaittorch.evaluation.scoring import Scorer
from gaittorch.features.extraction import extract_store
from gaittorch.methods import Method
from gaittorch.methods.registry import DEFAULT_METHOD, MethodLike, create, name_of
from gaittorch.methods.settings import Settings, settings_of, with_settings
from gaittorch.protocols import PROTOCOLS, Protocol, find_protocol
from gaittorch.protocols.splits import Splits
from gaittorch.runtime import ranks
from gaittorch.runtime.clock import Clock
from gaittorch.runtime.devices import DeviceLike, device_name, resolve_device, seeded
from gaittorch.runtime.errors import InputError, check_choice
from gaittorch.runtime.files import PathLike
from gaittorch.runtime.options import DataOptions, with_options
from gaittorch.runtime.progress import progress_bar
from gaittorch.runtime.versions import versions
from gaittorch.training.model import Model, check_no_settings


@with_options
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
    device: DeviceLike = "auto",
    seed: int = 0,
    **options: Unpack[DataOptions],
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
        device: ``auto``, ``cpu`` or ``cuda[:N]``.
        seed: For the ``holdout`` split, and for methods that draw random numbers.

    Returns:
        The figures of each probe set. ``print`` gives the tables.

    Example:
        >>> import gaittorch
        >>> data = gaittorch.data.write_synthetic("data", people=4)
        >>> result = gaittorch.evaluate(data, "flbp-svm", "casia-b-same-view")
        >>> result.probes
        {'nm': 8, 'bg': 8, 'cl': 8}
    """
    rules, device = find_protocol(protocol), resolve_device(device)
    inputs = [file for file in (protocol, model, embeddings) if isinstance(file, str | os.PathLike)]
    if scores is not None:
        scores = output_path(scores, "scores", inputs=[data, *inputs])
    if sum(part is not None for part in (method, model, embeddings)) > 1:
        raise InputError("give only one of a method, a model and embeddings.")
    trained = None if model is None else Model.load(model)
    chosen: Any
    if trained:
        check_no_settings(method, settings)
        name, chosen = trained.name, trained.method(device)
    elif embeddings is not None:
        name, chosen = Path(embeddings).name, with_settings(Embeddings(), settings or {})
    else:
        method = DEFAULT_METHOD if method is None else method
        chosen, name = create(method, settings), name_of(method)
    needs_fit = method is not None

    clock = Clock(device)
    with seeded(seed, device):
        with clock.stage("load"):
            store = load(data, like=trained.preparation if trained else None, **options)
            splits = Splits(rules, store.walks, seed, trains=needs_fit)
            needed = store.take(splits.needed)
        notes = []
        if trained:
            every_view = partial(_walks_of_every_view, data, store, options)
            notes = check_overlap(trained, splits, different_people, every_view)
        with clock.stage("extract"):
            if embeddings is None:
                features = extract_store(needed, chosen, device, cache=options["cache"])
            else:
                features = read_embeddings(Path(embeddings).expanduser(), needed)
        scorer = Scorer(splits, features, device, clock, keep_scores=scores is not None)
        trials = scorer.score(chosen, fit=needs_fit)
    if scores is not None and ranks.is_first():
        scorer.save_scores(Path(scores), trials)

    arguments: list[tuple[str, object]] = [
        ("method", method),
        ("model", model),
        ("embeddings", embeddings),
        *(("set", f"{key}={settings_of(chosen)[key]}") for key in settings or ()),
        ("different-people", different_people),
        ("protocol", rules.name if rules in PROTOCOLS.values() else protocol),
        ("seed", str(seed)),
    ]
    people = _people_of_folds(splits, trained)
    return Result(
        method=name,
        model=_file_of(model),
        embeddings=_file_of(embeddings),
        settings=settings_of(chosen),
        store=store,
        splits=splits,
        split={"seed": seed, "subjects": people, "frames": str(store.preparation)},
        trials=trials,
        skips=features.skips,
        notes=splits.notes + notes + scorer.notes,
        command=command_for(store, arguments),
        inputs=inputs,
        device=device_name(device),
        versions=versions(),
        seconds=clock.seconds,
    )


def _file_of(given: Model | PathLike | None) -> str | None:
    if given is None:
        return None
    return "" if isinstance(given, Model) else os.fspath(given)


def _walks_of_every_view(data: Data, store: Store, options: DataOptions) -> list[Walk]:
    """Raw data is selected before it is packed, so its other views have yet to be read."""
    if options["views"] is not None:
        store = load(data, like=store.preparation, **(options | DataOptions(views=None)))
    return replace(store, chosen=None).walks


def _people_of_folds(splits: Splits, model: Model | None) -> list[dict[str, list[str]]]:
    folds = []
    for train, test in splits.folds:
        trainers = [*model.trained_on] if model else []
        if train is not None:
            trainers = splits.subject[train].tolist()
        sides = {"train": trainers, "test": splits.subject[test].tolist()}
        folds.append({side: sorted(set(names), key=natural_key) for side, names in sides.items()})
    return folds


@with_options
def compare(
    data: Data,
    methods: MethodLike | Iterable[MethodLike] = (),
    protocol: PathLike | Protocol = "holdout",
    *,
    settings: Settings | None = None,
    models: Model | PathLike | Iterable[Model | PathLike] = (),
    embeddings: PathLike | Iterable[PathLike] = (),
    different_people: bool = False,
    device: DeviceLike = "auto",
    seed: int = 0,
    **options: Unpack[DataOptions],
) -> Comparison:
    """Evaluate several methods, models and files of embeddings, for one table.

    Args:
        data: Raw data or a store.
        methods: Each as for :func:`evaluate`.
        protocol: A name, the path of a ``.toml`` file, or a :class:`Protocol`.
        settings: Changes to the defaults, each for the methods and embeddings that have it.
        models: Models from ``train``, or their files.
        embeddings: Other tools' ``.npz`` files.
        different_people: The models' training people only share their names with these.
        device: ``auto``, ``cpu`` or ``cuda[:N]``.
        seed: For the ``holdout`` split, and for methods that draw random numbers.

    Returns:
        A result for each, in that order.

    Example:
        >>> import gaittorch
        >>> data = gaittorch.data.write_synthetic("data", people=4)
        >>> [result.method for result in gaittorch.compare(data, ["gei-nn", "gei-lda"])]
        ['gei-nn', 'gei-lda']
    """
    runs: list[dict[str, Any]] = [{"method": method} for method in _as_list(methods)]
    runs += [{"model": model, "different_people": different_people} for model in _as_list(models)]
    runs += [{"embeddings": file} for file in _as_list(embeddings)]
    _share_settings(runs, settings or {})
    shared = {"protocol": protocol, "device": device, "seed": seed}
    return _evaluate_each(data, [run | shared for run in runs], options)


def _as_list(one_or_several: Any) -> list[Any]:
    is_one = isinstance(one_or_several, str | Method) or callable(one_or_several)
    return [one_or_several] if is_one or not np.iterable(one_or_several) else [*one_or_several]


def _share_settings(runs: list[dict[str, Any]], settings: Settings) -> None:
    """Give each run the settings that it has. A model has none to change."""
    known: dict[str, Any] = {}
    for run in runs:
        if "model" not in run:
            own = settings_of(create(run["method"]) if "method" in run else Embeddings())
            run["settings"] = {key: value for key, value in settings.items() if key in own}
            known |= own
    if all("model" in run for run in runs):
        check_no_settings(None, settings)
    for key in settings:
        check_choice("setting", key, known)


@with_options
def sweep(
    data: Data,
    method: MethodLike,
    protocol: PathLike | Protocol,
    grid: Mapping[str, Sequence[Any]],
    *,
    settings: Settings | None = None,
    device: DeviceLike = "auto",
    seed: int = 0,
    **options: Unpack[DataOptions],
) -> Comparison:
    """Evaluate one method at every combination of some settings, for one table.

    Args:
        data: Raw data or a store.
        method: As for :func:`evaluate`.
        protocol: A name, the path of a ``.toml`` file, or a :class:`Protocol`.
        grid: The values to try for each setting.
        settings: Changes to the defaults of every run.
        device: ``auto``, ``cpu`` or ``cuda[:N]``.
        seed: For the ``holdout`` split, and for methods that draw random numbers.

    Returns:
        A result for each combination.

    Example:
        >>> import gaittorch
        >>> data = gaittorch.data.write_synthetic("data", people=4)
        >>> gaittorch.sweep(data, "flbp-svm", "holdout", {"threshold": [5, 25]}).labels
        ['flbp-svm threshold=5.0', 'flbp-svm threshold=25.0']
    """
    for key, values in grid.items():
        if isinstance(values, str) or not np.iterable(values) or not len(values):
            raise InputError(f"the grid needs a list of values for {key}, not {values!r}.")
    shared = {"method": method, "protocol": protocol, "device": device, "seed": seed}
    runs = [
        shared | {"settings": {**(settings or {}), **dict(zip(grid, values, strict=True))}}
        for values in product(*grid.values())
    ]
    return _evaluate_each(data, runs, options)


def _evaluate_each(data: Data, runs: list[dict[str, Any]], options: DataOptions) -> Comparison:
    for run in runs:  # A mistake in the last one should not wait for all the others.
        find_protocol(run["protocol"])
        if "method" in run:
            create(run["method"], run["settings"])
        elif "embeddings" in run:
            with_settings(Embeddings(), run["settings"])
    if not any("model" in run for run in runs):  # A model prepares raw data in its own way.
        data, options = load(data, **options), DataOptions(cache=options["cache"])
    results = Comparison()
    with progress_bar("Evaluating", len(runs), "run") as bar:
        for run in runs:
            results.append(evaluate(data, **run, **options))
            bar.update()
    return results
