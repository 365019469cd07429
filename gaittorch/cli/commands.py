"""The commands on data sets. Nothing heavy is imported until one of them runs."""

import shlex
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

import gaittorch
from gaittorch.cli import options as o
from gaittorch.cli.program import app, check_outputs, finish, shared_by_ranks, show
from gaittorch.runtime.errors import InputError


@app.command()
def demo(device: o.Device = "auto", seed: o.Seed = 0) -> None:
    """Run every method on synthetic walkers. Nothing is downloaded."""
    show(gaittorch.demo(device=device, seed=seed))
    show("\nNext, on your own data: gaittorch inspect DATA")


@app.command()
def inspect(
    data: o.Data,
    everything: Annotated[bool, Option("--all", help="List every problem, not a few.")] = False,
    preview: Annotated[Path | None, Option(help="Draw each stage of the first walk here.")] = None,
    background: o.Background = "auto",
    subjects: o.Subjects = None,
    views: o.Views = None,
    layout: o.Layout = None,
    workers: o.Workers = None,
    no_cache: o.NoCache = False,
) -> None:
    """Say what the data holds, and what is missing or broken."""
    options = o.shared(subjects, views, layout, workers, background=background, cache=not no_cache)
    if preview:
        gaittorch.preview(data, preview, **options)
        show(f"Wrote {preview}")
    store = gaittorch.load(data, **options)
    show(store.describe(None) if everything else store)


@app.command()
@shared_by_ranks
def pack(
    data: o.Data,
    store: Annotated[Path, Argument(metavar="STORE", help="The folder to write.")],
    size: Annotated[str, Option(help="Height x width of the aligned frames.")] = "64x44",
    soft: Annotated[bool, Option("--soft", help="Also keep 8-bit soft edges.")] = False,
    fps: Annotated[float | None, Option(help="Of images. By default 25, or the layout's.")] = None,
    background: o.Background = "auto",
    device: Annotated[str, Option(help="Where video is segmented: cpu or cuda[:N].")] = "cpu",
    overwrite: Annotated[bool, Option("--overwrite", help="Replace what STORE holds.")] = False,
    subjects: o.Subjects = None,
    views: o.Views = None,
    layout: o.Layout = None,
    workers: o.Workers = None,
    memory: o.Memory = None,
) -> None:
    """Decode and align raw data into a store. Run it again to resume or update."""
    packed = gaittorch.pack(
        data,
        store,
        size=size,
        soft=soft,
        fps=fps,
        background=background,
        device=device,
        layout=layout,
        subjects=subjects,
        views=views,
        workers=workers,
        overwrite=overwrite,
        memory=memory,
    )
    finish(f"{packed}\nWrote {store}")


@app.command()
def export(
    data: o.Data,
    folder: Annotated[Path, Argument(metavar="FOLDER", help="A new or empty folder.")],
    subjects: o.Subjects = None,
    views: o.Views = None,
    layout: o.Layout = None,
    workers: o.Workers = None,
    no_cache: o.NoCache = False,
) -> None:
    """Write the aligned frames as OpenGait's tree of pickles."""
    options = o.shared(subjects, views, layout, workers, cache=not no_cache)
    show(f"Wrote {gaittorch.data.export(data, folder, **options)}")


@app.command()
@shared_by_ranks
def extract(
    data: o.Data,
    output: Annotated[Path, Option("--output", "-o", help="The .npz file to write.")],
    method: o.Method = "fused",
    set_: o.Set = None,
    config: o.Config = None,
    subjects: o.Subjects = None,
    views: o.Views = None,
    layout: o.Layout = None,
    device: o.Device = "auto",
    workers: o.Workers = None,
    memory: o.Memory = None,
    no_cache: o.NoCache = False,
) -> None:
    """Write the features of every sequence."""
    check_outputs(output, inputs=[data, config])
    features = gaittorch.extract(
        data,
        method,
        settings=o.settings(config, set_),
        **o.shared(subjects, views, layout, workers, device=device, memory=memory),
        cache=not no_cache,
    )
    finish(features, (output, features.save))


@app.command()
@shared_by_ranks
def evaluate(
    data: o.Data,
    method: o.Methods = None,
    model: Annotated[list[Path] | None, Option(help="A file from `train`, or several.")] = None,
    embeddings: Annotated[
        list[Path] | None, Option(help="Another tool's .npz, or several.")
    ] = None,
    different_people: Annotated[
        bool,
        Option("--different-people", help="The model's people only share their names with these."),
    ] = False,
    scores: Annotated[Path | None, Option(help="Also write every score to this .npz.")] = None,
    protocol: o.Protocol = "holdout",
    json: o.Json = None,
    report: o.Report = None,
    export: o.Export = None,
    figures: o.Figures = "pdf",
    set_: o.Set = None,
    config: o.Config = None,
    subjects: o.Subjects = None,
    views: o.Views = None,
    layout: o.Layout = None,
    device: o.Device = "auto",
    workers: o.Workers = None,
    memory: o.Memory = None,
    seed: o.Seed = 0,
    no_cache: o.NoCache = False,
) -> None:
    """Score methods, a model or embeddings under a protocol."""
    inputs = data, config, protocol, *(model or ()), *(embeddings or ())
    check_outputs(json, scores, report, inputs=inputs)
    publish = _publisher(json, report, export, figures)
    names = o.listed(method)
    options = o.shared(subjects, views, layout, workers, device=device, memory=memory, seed=seed)
    options |= {"settings": o.settings(config, set_), "cache": not no_cache}
    options |= {"different_people": different_people}
    models, files = model or [], embeddings or []
    if len(names) + len(models) + len(files) < 2:
        options |= {"model": next(iter(models), None), "embeddings": next(iter(files), None)}
        name = next(iter(names), None)
        publish(gaittorch.evaluate(data, name, protocol, scores=scores, **options))
    elif scores:
        raise InputError("--scores takes the scores of one method.")
    else:
        publish(
            gaittorch.compare(data, names, protocol, models=models, embeddings=files, **options)
        )


@app.command()
@shared_by_ranks
def sweep(
    data: o.Data,
    method: o.Method = "fused",
    protocol: o.Protocol = "holdout",
    json: o.Json = None,
    report: o.Report = None,
    export: o.Export = None,
    figures: o.Figures = "pdf",
    set_: Annotated[
        list[str] | None, Option("--set", metavar="KEY=A,B,C", help="The values to try.")
    ] = None,
    config: o.Config = None,
    subjects: o.Subjects = None,
    views: o.Views = None,
    layout: o.Layout = None,
    device: o.Device = "auto",
    workers: o.Workers = None,
    memory: o.Memory = None,
    seed: o.Seed = 0,
    no_cache: o.NoCache = False,
) -> None:
    """Score every combination of some settings."""
    check_outputs(json, report, inputs=[data, config, protocol])
    if not set_:
        raise InputError("sweep needs values to try, such as --set threshold=5,15,25.")
    publish = _publisher(json, report, export, figures)
    results = gaittorch.sweep(
        data,
        method,
        protocol,
        {key: values.split(",") for key, values in o.assignments(set_).items()},
        settings=o.settings(config),
        **o.shared(subjects, views, layout, workers, device=device, memory=memory),
        seed=seed,
        cache=not no_cache,
    )
    publish(results)


def _publisher(
    json: Path | None, report: Path | None, export: Path | None, figures: str
) -> Callable[[Any], None]:
    """Check where results are to go, before the work, and return what sends them there."""
    from gaittorch.evaluation.reporting.export import check_export
    from gaittorch.evaluation.reporting.report import check_report

    if report:
        check_report(report)
    if export:
        check_export(export, figures)
    elif figures != "pdf":
        raise InputError("--figures is the format for --export FOLDER. Give that too.")
    command = shlex.join(["gaittorch", *sys.argv[1:]])
    return lambda result: finish(
        result,
        (json, result.save),
        (report, partial(result.report, command=command)),
        (export, partial(result.export, figures=figures)),
    )
