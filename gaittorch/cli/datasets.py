"""The commands that look at a data set, and convert it."""

from pathlib import Path
from typing import Annotated, Unpack

from typer import Argument, Option

import gaittorch
from gaittorch.cli.arguments import Data
from gaittorch.cli.program import command, finish, show
from gaittorch.runtime.options import DataOptions, SourceOptions


@command()
def inspect(
    data: Data,
    everything: Annotated[bool, Option("--all", help="List every problem, not a few.")] = False,
    preview: Annotated[Path | None, Option(help="Draw each stage of the first walk here.")] = None,
    **options: Unpack[DataOptions],
) -> None:
    """Say what the data holds, and what is missing or broken."""
    if preview:
        gaittorch.preview(data, preview, **options)
        show(f"Wrote {preview}")
    store = gaittorch.load(data, **options)
    show(store.describe(None) if everything else store)


@command(ranks=True)
def pack(
    data: Data,
    store: Annotated[Path, Argument(metavar="STORE", help="The folder to write.")],
    size: Annotated[str, Option(help="Height x width of the aligned frames.")] = "64x44",
    soft: Annotated[bool, Option("--soft", help="Also keep 8-bit soft edges.")] = False,
    device: Annotated[str, Option(help="Where video is segmented: cpu or cuda[:N].")] = "cpu",
    overwrite: Annotated[bool, Option("--overwrite", help="Replace what STORE holds.")] = False,
    **options: Unpack[SourceOptions],
) -> None:
    """Decode and align raw data into a store. Run it again to resume or update."""
    packed = gaittorch.pack(
        data, store, size=size, soft=soft, device=device, overwrite=overwrite, **options
    )
    finish(f"{packed}\nWrote {store}")


@command()
def export(
    data: Data,
    folder: Annotated[Path, Argument(metavar="FOLDER", help="A new or empty folder.")],
    **options: Unpack[DataOptions],
) -> None:
    """Write the aligned frames as OpenGait's tree of pickles."""
    show(f"Wrote {gaittorch.data.export(data, folder, **options)}")
