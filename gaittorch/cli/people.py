"""The commands that train a model, and keep and use a gallery."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import gaittorch
from gaittorch.cli import options as o
from gaittorch.cli.program import app, check_outputs, finish, shared_by_ranks, show

Gallery = Annotated[Path, Argument(metavar="GALLERY", help="The gallery's folder.")]
Fps = Annotated[
    float | None, Option(help="Of images. By default the layout's, or else the gallery's, or 25.")
]


@app.command()
@shared_by_ranks
def train(
    data: o.Data,
    output: Annotated[Path, Option("--output", "-o", help="The model file to write.")],
    method: o.Method = "fused",
    protocol: Annotated[
        str | None, Option("--protocol", "-p", help="Train only on its training people.")
    ] = None,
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
    """Fit a method, to use on other people."""
    check_outputs(output, inputs=[data, config, protocol])
    model = gaittorch.train(
        data,
        method,
        protocol,
        settings=o.settings(config, set_),
        **o.shared(subjects, views, layout, workers, device=device, memory=memory),
        seed=seed,
        cache=not no_cache,
    )
    finish(model, (output, model.save))


@app.command()
def enroll(
    gallery: Gallery,
    data: o.Data,
    name: Annotated[str | None, Option(help="Who it is. By default the folders say.")] = None,
    method: Annotated[
        str | None, Option("--method", "-m", help="For a new gallery. By default, fused.")
    ] = None,
    model: o.Model = None,
    different_people: Annotated[
        bool,
        Option("--different-people", help="They only share names with the model's people."),
    ] = False,
    set_: o.Set = None,
    config: o.Config = None,
    subjects: o.Subjects = None,
    views: o.Views = None,
    layout: o.Layout = None,
    background: o.Background = "auto",
    fps: Fps = None,
    device: o.Device = "auto",
    workers: o.Workers = None,
    memory: o.Memory = None,
) -> None:
    """Add people to a gallery, making it if need be."""
    with gaittorch.memory_budget(memory):
        enrolment = gaittorch.enroll(
            gallery,
            data,
            name=name,
            method=method,
            model=model,
            different_people=different_people,
            settings=o.settings(config, set_),
            fps=fps,
            **o.shared(subjects, views, layout, workers, device=device, background=background),
        )
    show(enrolment)


@app.command()
def identify(
    gallery: Gallery,
    clips: Annotated[list[Path], Argument(metavar="CLIP", help="Videos, folders or stores.")],
    false_accept: Annotated[
        float, Option(help="The share of strangers' walks that may be given a name.")
    ] = 0.05,
    top: Annotated[int, Option(min=1, help="How many candidates to list.")] = 5,
    json: o.Json = None,
    subjects: o.Subjects = None,
    views: o.Views = None,
    layout: o.Layout = None,
    background: o.Background = "auto",
    fps: Fps = None,
    device: o.Device = "auto",
    workers: o.Workers = None,
    memory: o.Memory = None,
) -> None:
    """Say who is walking, or that they are unknown."""
    check_outputs(json, inputs=[background, *clips])
    with gaittorch.memory_budget(memory):
        answer = gaittorch.identify(
            gallery,
            clips,
            false_accept=false_accept,
            top=top,
            fps=fps,
            **o.shared(subjects, views, layout, workers, device=device, background=background),
        )
    finish(answer, (json, answer.save))


@app.command()
def people(gallery: Gallery) -> None:
    """List who is enrolled."""
    show(gaittorch.Gallery(gallery, device="cpu"))


@app.command()
def remove(
    gallery: Gallery,
    names: Annotated[list[str], Argument(metavar="NAME")],
    device: o.Device = "auto",
) -> None:
    """Delete people's data from a gallery."""
    show(gaittorch.Gallery(gallery, device=device).remove(*names))
