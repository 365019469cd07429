"""The commands that run methods on a data set."""

import shlex
import sys
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Annotated, Any, Unpack

from typer import Option

import gaittorch
from gaittorch.cli import arguments as a
from gaittorch.cli.program import check_outputs, command, finish
from gaittorch.runtime.errors import InputError
from gaittorch.runtime.options import DataOptions


@command(ranks=True)
def extract(
    data: a.Data,
    output: Annotated[Path, Option("--output", "-o", help="The .npz file to write.")],
    method: a.OptionalMethod = None,
    model: Annotated[Path | None, Option(help="Write this trained model's embeddings.")] = None,
    set_: a.Set = None,
    config: a.Config = None,
    device: a.Device = "auto",
    **options: Unpack[DataOptions],
) -> None:
    """Write the features of every walk, or a model's embeddings."""
    check_outputs({"features": output}, inputs=[data, model, config, options["background"]])
    settings = a.read_settings(config, set_)
    features = gaittorch.extract(
        data, method, model=model, settings=settings, device=device, **options
    )
    finish(features, (output, features.save))


@command(ranks=True)
def evaluate(
    data: a.Data,
    method: a.Methods = None,
    model: Annotated[list[Path] | None, Option(help="A file from `train`, or several.")] = None,
    embeddings: Annotated[
        list[Path] | None, Option(help="Another tool's .npz, or several.")
    ] = None,
    different_people: a.DifferentPeople = False,
    scores: Annotated[Path | None, Option(help="Also write every score to this .npz.")] = None,
    protocol: a.Protocol = "holdout",
    json: a.Json = None,
    report: a.Report = None,
    export: a.Export = None,
    figures: a.Figures = "pdf",
    set_: a.Set = None,
    config: a.Config = None,
    device: a.Device = "auto",
    seed: a.Seed = 0,
    **options: Unpack[DataOptions],
) -> None:
    """Score methods, models or embeddings under a protocol."""
    names, models, files = a.split_commas(method), model or [], embeddings or []
    inputs = [config, protocol, options["background"], *models, *files]
    publish = _publisher(data, inputs, json, report, export, figures, scores)
    run: dict[str, Any] = {"settings": a.read_settings(config, set_), **options}
    run |= {"different_people": different_people, "device": device, "seed": seed}
    if len(names) + len(models) + len(files) < 2:
        run |= {"model": next(iter(models), None), "embeddings": next(iter(files), None)}
        publish(gaittorch.evaluate(data, next(iter(names), None), protocol, scores=scores, **run))
    elif scores:
        raise InputError("--scores takes the scores of one method.")
    else:
        publish(gaittorch.compare(data, names, protocol, models=models, embeddings=files, **run))


@command(ranks=True)
def sweep(
    data: a.Data,
    method: a.Method = "fused",
    protocol: a.Protocol = "holdout",
    json: a.Json = None,
    report: a.Report = None,
    export: a.Export = None,
    figures: a.Figures = "pdf",
    set_: Annotated[
        list[str] | None, Option("--set", metavar="KEY=A,B,C", help="The values to try.")
    ] = None,
    config: a.Config = None,
    device: a.Device = "auto",
    seed: a.Seed = 0,
    **options: Unpack[DataOptions],
) -> None:
    """Score every combination of some settings."""
    inputs = [config, protocol, options["background"]]
    publish = _publisher(data, inputs, json, report, export, figures)
    if not set_:
        raise InputError("sweep needs values to try, such as --set threshold=5,15,25.")
    grid = {key: values.split(",") for key, values in a.assignments(set_).items()}
    run: dict[str, Any] = {"settings": a.read_settings(config), "device": device, "seed": seed}
    publish(gaittorch.sweep(data, method, protocol, grid, **run, **options))


def _publisher(
    data: Path,
    inputs: Sequence[object],
    json: Path | None,
    report: Path | None,
    export: Path | None,
    figures: str,
    scores: Path | None = None,
) -> Callable[[Any], None]:
    """Check where results are to go, before the work, and return what sends them there."""
    from gaittorch.reports.export import export_path
    from gaittorch.reports.page import page_path

    if report:
        page_path(report)
    files = check_outputs(
        {"JSON": json, "scores": scores, "report": report}, inputs=[data, *inputs]
    )
    if export:
        export_path(export, figures, [data], files)
    elif figures != "pdf":
        raise InputError("--figures is the format for --export FOLDER. Give that too.")
    line = shlex.join(["gaittorch", *sys.argv[1:]])
    return lambda result: finish(
        result,
        (json, result.save),
        (report, partial(result.report, command=line)),
        (export, partial(result.export, figures=figures)),
    )
