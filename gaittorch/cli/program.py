"""The program that the commands join, and how they print. Nothing heavy is imported here."""

import sys
from collections.abc import Callable, Iterable
from functools import wraps
from pathlib import Path
from typing import Annotated, Any

from typer import Exit, Option, Typer

import gaittorch
from gaittorch.runtime.text import visible

app = Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)


def show(text: object, *, error: bool = False) -> None:
    """Print, with names from the user's files kept as text that cannot steer the terminal."""
    stream = sys.stderr if error else sys.stdout
    plain = visible(str(text), lines=True)
    print(plain.encode(stream.encoding, "backslashreplace").decode(stream.encoding), file=stream)


def shared_by_ranks(command: Callable[..., None]) -> Callable[..., None]:
    """Let a command run under ``torchrun``."""

    @wraps(command)
    def run(**arguments: Any) -> None:
        with gaittorch.distributed(arguments["device"]):
            command(**arguments)

    return run


def check_outputs(*outputs: Path | None, inputs: Iterable[object]) -> None:
    """Imported late, as it needs PyTorch."""
    from gaittorch.data import outputs as rule

    rule.check_outputs(*outputs, inputs=inputs)


def finish(outcome: object, *outputs: tuple[Path | None, Callable[[Path], object]]) -> None:
    """Print an outcome and write the files that were asked for, on the first rank alone."""
    from gaittorch.runtime.ranks import is_first

    if is_first():
        show(outcome)
        for path, write in outputs:
            if path:
                write(path)
                show(f"Wrote {path}")


def _version(asked: bool) -> None:
    if asked:
        show(f"gaittorch {gaittorch.__version__}")
        raise Exit


@app.callback()
def _root(
    version: Annotated[
        bool, Option("--version", callback=_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    """Recognise people by their walk."""
