"""The commands about this machine: what it has, how fast it is, and what it keeps."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import gaittorch
from gaittorch.cli import options as o
from gaittorch.cli.program import app, check_outputs, finish, show
from gaittorch.runtime.errors import InputError


@app.command()
def doctor(device: o.Device = "auto") -> None:
    """Show the devices, CuPy, and which kernels are in use."""
    show(gaittorch.doctor(device))


@app.command()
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
    json: o.Json = None,
    layout: o.Layout = None,
    device: o.Device = "auto",
    workers: o.Workers = None,
    memory: o.Memory = None,
) -> None:
    """Measure the throughput and memory of each stage and each method."""
    check_outputs(json, inputs=[data])
    if not all(count.isdecimal() for count in o.listed(batch)):
        raise InputError(f"--batch takes whole numbers, such as 1,64, not {','.join(batch or ())}.")
    timings = gaittorch.bench(
        data,
        stages=o.listed(stage) if stage or method else None,
        methods=o.listed(method) if stage or method else None,
        sizes=o.listed(size) or None,
        batches=[*map(int, o.listed(batch))] or None,
        repeats=repeats,
        layout=layout,
        device=device,
        workers=workers,
        memory=memory,
    )
    finish(timings, (json, timings.save))


@app.command()
def cache(
    clear: Annotated[bool, Option("--clear", help="Delete it all. Do so between runs.")] = False,
) -> None:
    """List or clear the frames and features that commands have kept."""
    show(gaittorch.Cache().clear() if clear else gaittorch.Cache())
