"""Giving a setting its type, whether it comes from ``--set``, from a file or from Python."""

import math
from contextlib import suppress
from pathlib import Path
from types import NoneType, UnionType
from typing import Any, Literal, Union, get_args, get_origin

import msgspec
import numpy as np

from gaittorch.runtime.errors import InputError, check_choice

_WANTED: dict[Any, str] = {
    bool: "true or false",
    int: "a whole number",
    float: "a number",
    str: "text",
    NoneType: "none",
}


def convert(name: str, value: Any, hint: Any, default: Any = None) -> Any:
    """``value`` as the type ``hint`` or, without one, as a type like that of ``default``."""
    if value is None and hint is None:
        return None
    kind = hint or _guess_type(value, default)
    origin = get_origin(kind) or kind
    if origin in (Union, UnionType):
        return _convert_to_any(name, value, get_args(kind))
    if origin is Literal:
        choices = {str(choice): choice for choice in get_args(kind)}
        check_choice(name, str(value), choices)
        return choices[str(value)]
    if origin in (tuple, list):
        return origin(_convert_items(name, value, kind, default))
    if isinstance(kind, type) and issubclass(kind, Path):
        return Path(str(value))
    return _convert_scalar(name, value, kind) if kind in _WANTED else value


def _guess_type(value: Any, default: Any) -> Any:
    if default is None:
        return int | float | str | None if isinstance(value, str) else Any
    if isinstance(default, np.generic):
        default = default.item()
    # A default of 1 may well stand for any number.
    return int | float if type(default) is int else type(default)


def _convert_to_any(name: str, value: Any, kinds: tuple[Any, ...]) -> Any:
    if type(value) in kinds and not isinstance(value, str):
        return value
    # Anything can be read as text, so that comes last.
    for kind in sorted(kinds, key=lambda kind: (kind is not NoneType, kind is str)):
        with suppress(InputError):
            return convert(name, value, kind)
    wanted = " or ".join(_WANTED.get(kind, str(kind)) for kind in kinds)
    raise InputError(f"{name} must be {wanted}, not {value!r}.")


def _convert_items(name: str, value: Any, kind: Any, default: Any) -> list[Any]:
    items = value.split(",") if isinstance(value, str) else value
    if not isinstance(items, tuple | list):
        raise InputError(f"{name} must be a list, such as 1,2, not {value!r}.")
    hints = get_args(kind)
    if not hints:
        is_text = isinstance(value, str) and not any(
            isinstance(item, str) for item in default or ()
        )
        return [convert(name, item, None) for item in items] if is_text else [*items]
    if get_origin(kind) is list or ... in hints:
        hints = hints[:1] * len(items)
    if len(hints) != len(items):
        raise InputError(f"{name} must have {len(hints)} values, not {value!r}.")
    return [convert(name, item, hint) for item, hint in zip(items, hints, strict=True)]


def _convert_scalar(name: str, value: Any, kind: Any) -> Any:
    text = str(value).strip()  # So that Python's and NumPy's values take the path of --set.
    if kind is NoneType and text.lower() == "none":
        return None
    try:
        converted = float(text) if kind is float else msgspec.convert(text, kind, strict=False)
    except ValueError as error:
        raise InputError(f"{name} must be {_WANTED[kind]}, not {value!r}.") from error
    if kind is float and not math.isfinite(converted):
        raise InputError(f"{name} must be a number, not {value!r}.")
    return converted
