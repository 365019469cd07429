"""The program that the commands join, and how they print. Nothing heavy is imported here."""

import gc
import sys
from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext
from functools import wraps
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Exit, Option, Typer
from typer.core import TyperCommand

import gaittorch
from gaittorch.runtime.errors import InputError
from gaittorch.runtime.options import declared_options, signature_with
from gaittorch.runtime.text import visible

if TYPE_CHECKING:
    from gaittorch.data.outputs import Kind

app = Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)

Command = Callable[..., None]


class _StrictCommand(TyperCommand):
    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        """Refuse an option that is given twice, of which only the last would count."""
        *_, given = self.make_parser(ctx).parse_args([*args])
        for option in given:
            if given.count(option) > 1 and not option.multiple:
                raise InputError(f"{option.opts[0]} is given twice, and takes one value.")
        return super().parse_args(ctx, args)


def command(*, ranks: bool = False) -> Callable[[Command], Command]:
    """Add a command, with the data options that it declares. With ``ranks``, for ``torchrun``."""

    def add(function: Command) -> Command:
        @wraps(function)
        def run(**arguments: Any) -> None:
            _import_torch()
            with gaittorch.distributed(arguments["device"]) if ranks else nullcontext():
                function(**arguments)

        types = {
            name: _option(name, about.description)
            for name, (_, about) in declared_options(function).items()
        }
        run.__signature__ = signature_with(function, types)  # type: ignore[attr-defined]
        return app.command(cls=_StrictCommand)(run)

    return add


def _import_torch() -> None:
    """Out of the garbage collector's sight. Going over its objects takes a tenth of the start."""
    if "torch" not in sys.modules:
        gc.disable()
        try:
            import_module("torch")
            gc.freeze()
        finally:
            gc.enable()


def _option(name: str, description: str) -> Any:
    if name == "cache":
        return Annotated[
            bool, Option(" /--no-cache", help="Do without the user's cache.", show_default=False)
        ]
    kind = {"fps": float, "workers": int}.get(name, str)
    return Annotated[kind | None, Option(help=description)]


def show(text: object, *, error: bool = False) -> None:
    """Print, with names from the user's files kept as text that cannot steer the terminal."""
    stream = sys.stderr if error else sys.stdout
    plain = visible(str(text), lines=True)
    print(plain.encode(stream.encoding, "backslashreplace").decode(stream.encoding), file=stream)


def check_outputs(outputs: Mapping["Kind", Path | None], *, inputs: Sequence[object]) -> list[Path]:
    """Refuse, before the work starts, files that should not be written. Returns the paths."""
    from gaittorch.data.outputs import output_path  # It needs PyTorch.

    paths: list[Path] = []
    for kind, file in outputs.items():
        if file:
            if (path := output_path(file, kind, inputs=inputs).resolve()) in paths:
                raise InputError(f"cannot write {file}: it is given for two outputs.")
            paths.append(path)
    return paths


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
