"""A method's settings, from ``key=value`` text, a TOML file or Python values."""

import inspect
import math
from collections.abc import Mapping
from dataclasses import field, fields, is_dataclass
from typing import Any, Literal, get_args, get_origin, get_type_hints

import joblib
import msgspec

from gaittorch.runtime.errors import InputError, check_choice

Settings = Mapping[str, Any]

_WANTED: dict[Any, str] = {
    bool: "true or false",
    int: "a whole number",
    float: "a number",
    str: "text",
}
_WANTED[int | float] = "a number"
_GUESSED = {int: int | float}  # Without a type, a default of 1 may well stand for any number.


def learning[Value](default: Value) -> Value:
    """Declare a setting that ``extract`` does not read, so that changing it reuses features.

    Args:
        default: The setting's default value.

    Returns:
        A dataclass field.

    Example:
        >>> from dataclasses import dataclass
        >>> from gaittorch.methods import EnergyImage, learning
        >>> @dataclass
        ... class Shrunk(EnergyImage):
        ...     shrinkage: float = learning(0.1)
        >>> Shrunk().shrinkage
        0.1
    """
    return field(default=default, metadata={"learning": True})


def settings_of(method: object) -> dict[str, Any]:
    """A dataclass's fields. Of another class, the arguments that are numbers, text or flags."""
    return {
        name: value
        for name, value in _arguments_of(method).items()
        if is_dataclass(method) or isinstance(value, int | float | str | None)
    }


def _arguments_of(method: object) -> dict[str, Any]:
    """The arguments of its class that it keeps under their own names, as in scikit-learn."""
    names = inspect.signature(type(method)).parameters
    return {name: getattr(method, name) for name in names if hasattr(method, name)}


def have_same_arguments(first: object, second: object) -> bool:
    """Whether two methods of one class agree in what is not a setting, such as a network."""
    others = _arguments_of(first).keys() - settings_of(first).keys()
    return all(joblib.hash(getattr(first, n)) == joblib.hash(getattr(second, n)) for n in others)


def extraction_settings(method: object) -> dict[str, Any]:
    """The settings that the method's features depend on."""
    declared = fields(method) if is_dataclass(method) else ()
    unread = {field.name for field in declared if field.metadata.get("learning")}
    return {name: value for name, value in settings_of(method).items() if name not in unread}


def with_settings[Method](method: Method, settings: Settings) -> Method:
    """A new method with these settings changed, each converted to its type."""
    if not settings:
        return method
    current, hints = _arguments_of(method), get_type_hints(type(method).__init__)
    for name, value in settings.items():
        check_choice("setting", name, settings_of(method))
        kind = hints.get(name) or _GUESSED.get(type(current[name]), type(current[name]))
        current[name] = _convert(name, value, kind)
    return type(method)(**current)


def _convert(name: str, value: Any, kind: Any) -> Any:
    if get_origin(kind) is Literal:
        check_choice(name, value, get_args(kind))
    if kind not in _WANTED:
        return value
    text = str(value).strip()  # So that Python's and NumPy's values take the path of --set.
    try:
        converted = float(text) if kind is float else msgspec.convert(text, kind, strict=False)
    except ValueError as error:
        raise InputError(f"{name} must be {_WANTED[kind]}, not {value!r}.") from error
    if kind is float and not math.isfinite(converted):
        raise InputError(f"{name} must be a number, not {value!r}.")
    return converted
