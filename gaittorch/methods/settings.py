"""A method's settings, from ``key=value`` text, a TOML file or Python values."""

import math
import tomllib
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import fields, is_dataclass, replace
from numbers import Real
from pathlib import Path
from typing import Any, Literal, get_args, get_origin, get_type_hints

from gaittorch.runtime.errors import InputError, check_choice
from gaittorch.runtime.files import PathLike, read_text

Settings = Mapping[str, Any]

_TRUTH = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}
_WANTED = {bool: "true or false", int: "a whole number", float: "a number", str: "text"}


def settings_of(method: object, *, extraction_only: bool = False) -> dict[str, Any]:
    """The settings of a dataclass. Other objects have none."""
    return {
        field.name: getattr(method, field.name)
        for field in (fields(method) if is_dataclass(method) else ())
        if field.init and not (extraction_only and field.metadata.get("learning"))
    }


def configured[Configured](method: Configured, settings: Settings) -> Configured:
    """A copy of ``method`` with these settings, each checked against its declared type."""
    if not settings:
        return method
    for key in settings:
        check_choice("setting", key, settings_of(method))
    types = get_type_hints(type(method))
    typed = {key: _typed(key, value, types[key]) for key, value in settings.items()}
    return replace(method, **typed)  # type: ignore[type-var]


def _typed(key: str, value: Any, kind: Any) -> Any:
    if get_origin(kind) is Literal:
        check_choice(key, value, get_args(kind))
    if kind not in _WANTED:
        return value
    text = str(value).strip()
    if isinstance(value, str | Real):
        with suppress(KeyError, ValueError):
            typed = _TRUTH[text.lower()] if kind is bool else kind(text)
            if kind is not float or math.isfinite(typed):
                return typed
    raise InputError(f"{key} must be {_WANTED[kind]}, not {value!r}.")


def read_settings(file: PathLike) -> dict[str, Any]:
    """The ``key = value`` lines of a TOML file."""
    try:
        return tomllib.loads(read_text(Path(file)))
    except tomllib.TOMLDecodeError as error:
        raise InputError(f"{file} is not valid TOML: {error}.") from error
