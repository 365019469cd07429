"""The commands about this machine: what it has, how fast it is, and what it keeps."""

from pathlib import Path
from typing import Annotated, Unpack

from typer import Argument, Option

import gaittorch
from gaittorch.cli import arguments as a
from gaittorch.cli.program import check_outputs, command, finish, show
from gaittorch.runtime.errors import InputError
from gaittorch.runtime.options import SourceOptions


@command()
def demo(device: a.Device = "auto", seed: a.Seed = 0) -> None:
    """Run every method on synthetic walkers. Nothing is downloaded."""
    show(gaittorch.demo(device=device, seed=seed))
    show("\nNext, on your own data: gaittorch inspect DATA")


@command()
def doctor(device: a.Device = "auto") -> None:
    """Show the devices, CuPy, and which kernels are in use."""
    show(gaittorch.doctor(device))


@command()
def bench(
    data: Annotated[
        Path | None, Argument(metavar="[DATA]", help="By default, synthetic walkers.")
    ] = None,
    stage: Annotated[list[str] | None, Option(help="Only these, such as pack,motion,svm.")] = None,
    method: Annotated[
        list[str] | None, Option("--method", "-m", help="Only these methods.")
    ] = None,
    size: Annotated[list[str] | None, Option(help="Of frames. By default 64x44,128x88.")] = None,
    batch: Annotated[
        list[str] | None, Option(help="Sequences at a time. By default 1,64, and on a GPU 1024.")
    ] = None,
    repeats: Annotated[int, Option(min=1, help="Timed runs, after one to warm up.")] = 5,
    json: a.Json = None,
    device: a.Device = "auto",
    **options: Unpack[SourceOptions],
) -> None:
    """Measure the throughput and memory of each stage and each method."""
    check_outputs({"JSON": json}, inputs=[data])
    if not all(count.isdecimal() for count in a.split_commas(batch)):
        raise InputError(f"--batch takes whole numbers, such as 1,64, not {','.join(batch or ())}.")
    timings = gaittorch.bench(
        data,
        stages=a.split_commas(stage) if stage or method else None,
        methods=a.split_commas(method) if stage or method else None,
        sizes=a.split_commas(size) or None,
        batches=[*map(int, a.split_commas(batch))] or None,
        repeats=repeats,
        device=device,
        **options,
    )
    finish(timings, (json, timings.save))


@command()
def cache(
    clear: Annotated[bool, Option("--clear", help="Delete it all. Do so between runs.")] = False,
) -> None:
    """List or clear the frames and features that commands have kept."""
    show(gaittorch.Cache().clear() if clear else gaittorch.Cache())
