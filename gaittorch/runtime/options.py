"""The options that choose and read data, defined once for Python and for the command line.

A function takes them by declaring ``**options: Unpack[DataOptions]`` under :func:`with_options`.
Nothing heavy is imported here, so that ``gaittorch --help`` is instant.
"""

import inspect
import textwrap
from collections.abc import Callable, Iterable, Iterator
from functools import wraps
from typing import Annotated, Any, NamedTuple, TypedDict, get_args

from gaittorch.runtime.files import PathLike

Names = str | int | Iterable[str | int] | None
"""Subjects, views or conditions: one, a list, or text such as ``001-074,080``. ``None`` is all."""


class About(NamedTuple):
    """An option's default, and its description in the docs and the help."""

    default: Any
    description: str


class SourceOptions(TypedDict, total=False):
    subjects: Annotated[Names, About(None, "Only these subjects, such as 001-074,080.")]
    views: Annotated[Names, About(None, "Only these views, such as 036,090.")]
    conditions: Annotated[Names, About(None, "Only these conditions, such as nm,bg.")]
    layout: Annotated[
        str | None, About(None, "Such as casia-b, opengait or folders. Recognised by default.")
    ]
    background: Annotated[
        PathLike,
        About("auto", "For video: a picture or clip of the empty scene, estimate, or neighbours."),
    ]
    fps: Annotated[
        float | None,
        About(None, "Frames a second of images. By default the layout's, the model's, or 25."),
    ]
    workers: Annotated[int | None, About(None, "Decoding processes. By default, one a core.")]
    memory: Annotated[
        int | str | None,
        About(None, "The memory budget, such as 4GB. By default, half of the device's."),
    ]


class DataOptions(SourceOptions, total=False):
    cache: Annotated[
        bool, About(True, "Whether to reuse and keep frames and features in the user's cache.")
    ]


def declared_options(function: Callable[..., Any]) -> dict[str, tuple[Any, About]]:
    """The type and the description of each option that ``function`` declares."""
    for parameter in inspect.signature(function).parameters.values():
        if parameter.kind is parameter.VAR_KEYWORD:
            (options,) = get_args(parameter.annotation)
            return {name: get_args(hint) for name, hint in inspect.get_annotations(options).items()}
    return {}


def signature_with(function: Callable[..., Any], types: dict[str, Any]) -> inspect.Signature:
    """The signature of ``function``, with each option as a keyword argument of the given type."""
    signature = inspect.signature(function)
    own = [p for p in signature.parameters.values() if p.kind is not p.VAR_KEYWORD]
    options = [
        inspect.Parameter(
            name, inspect.Parameter.KEYWORD_ONLY, default=about.default, annotation=types[name]
        )
        for name, (_, about) in declared_options(function).items()
    ]
    return signature.replace(parameters=own + options)


def with_options[**P, R](function: Callable[P, R]) -> Callable[P, R]:
    """Show the options as keyword arguments, fill in their defaults, and apply ``memory``.

    ``None`` stands for an option's default.
    """
    from gaittorch.runtime.memory import memory_budget  # It imports PyTorch.

    options = declared_options(function)
    signature = signature_with(function, {name: kind for name, (kind, _) in options.items()})
    defaults = {name: about.default for name, (_, about) in options.items()}

    @wraps(function)
    def call(*args: Any, **kwargs: Any) -> R:
        for name in kwargs.keys() - signature.parameters.keys():
            raise TypeError(f"{function.__name__}() got an unexpected keyword argument {name!r}")
        for name, default in defaults.items():
            if (value := kwargs.get(name)) is None:
                kwargs[name] = default
            elif isinstance(value, Iterator):  # It may be read more than once.
                kwargs[name] = [*value]
        with memory_budget(kwargs.get("memory")):
            return function(*args, **kwargs)

    lines = "\n".join(f"{name}: {about.description}" for name, (_, about) in options.items())
    own, returns, rest = inspect.cleandoc(function.__doc__ or "").partition("\n\nReturns:")
    call.__doc__ = f"{own}\n{textwrap.indent(lines, '    ')}{returns}{rest}"
    call.__signature__ = signature  # type: ignore[attr-defined]
    return call
