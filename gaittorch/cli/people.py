"""The commands that train a model, and keep and use a gallery."""

from pathlib import Path
from typing import Annotated, Unpack

from typer import Argument, Option

import gaittorch
from gaittorch.cli import arguments as a
from gaittorch.cli.program import check_outputs, command, finish, show
from gaittorch.runtime.options import DataOptions, SourceOptions

Gallery = Annotated[Path, Argument(metavar="GALLERY", help="The gallery's folder.")]


@command(ranks=True)
def train(
    data: a.Data,
    output: Annotated[Path, Option("--output", "-o", help="The model file to write.")],
    method: a.Method = "fused",
    protocol: Annotated[
        str | None, Option("--protocol", "-p", help="Train only on its training people.")
    ] = None,
    set_: a.Set = None,
    config: a.Config = None,
    device: a.Device = "auto",
    seed: a.Seed = 0,
    **options: Unpack[DataOptions],
) -> None:
    """Fit a method, to use on other people."""
    check_outputs({"model": output}, inputs=[data, config, protocol, options["background"]])
    settings = a.read_settings(config, set_)
    model = gaittorch.train(
        data, method, protocol, settings=settings, device=device, seed=seed, **options
    )
    finish(model, (output, model.save))


@command()
def enroll(
    gallery: Gallery,
    data: a.Data,
    name: Annotated[str | None, Option(help="Who it is. By default the folders say.")] = None,
    method: Annotated[
        str | None, Option("--method", "-m", help="For a new gallery. By default, fused.")
    ] = None,
    model: Annotated[Path | None, Option(help="A file from `train`, in place of a method.")] = None,
    different_people: a.DifferentPeople = False,
    set_: a.Set = None,
    config: a.Config = None,
    device: a.Device = "auto",
    **options: Unpack[SourceOptions],
) -> None:
    """Add people to a gallery, making it if need be."""
    enrolment = gaittorch.Gallery(gallery, device=device).enroll(
        data,
        name=name,
        method=method,
        model=model,
        different_people=different_people,
        settings=a.read_settings(config, set_),
        **options,
    )
    show(enrolment)


@command()
def identify(
    gallery: Gallery,
    clips: Annotated[list[Path], Argument(metavar="CLIP", help="Videos, folders or stores.")],
    false_accept: Annotated[
        float, Option(help="The share of strangers' walks that may be given a name.")
    ] = 0.05,
    top: Annotated[int, Option(min=1, help="How many candidates to list.")] = 5,
    json: a.Json = None,
    device: a.Device = "auto",
    **options: Unpack[SourceOptions],
) -> None:
    """Say who is walking, or that they are unknown."""
    check_outputs({"JSON": json}, inputs=[*clips, options["background"]])
    answer = gaittorch.identify(
        gallery, clips, false_accept=false_accept, top=top, device=device, **options
    )
    finish(answer, (json, answer.save))


@command()
def people(gallery: Gallery) -> None:
    """List who is enrolled."""
    show(gaittorch.Gallery(gallery, device="cpu"))


@command()
def remove(
    gallery: Gallery,
    names: Annotated[list[str], Argument(metavar="NAME")],
    device: a.Device = "auto",
) -> None:
    """Delete people's data from a gallery."""
    show(gaittorch.Gallery(gallery, device=device).remove(*names))
