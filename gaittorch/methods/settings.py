"""A method's settings, from ``key=value`` text, a TOML file or Python values."""

import inspect
import io
import os
import pickle
from collections.abc import Mapping
from dataclasses import field, fields, is_dataclass
from typing import Any, get_type_hints

import numpy as np
import torch

from gaittorch.methods.conversion import convert
from gaittorch.runtime.errors import InputError, check_choice
from gaittorch.runtime.files import digest

Settings = Mapping[str, Any]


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
    """Its arguments, in JSON's form. Only of a dataclass are those without one included."""
    values = {name: _as_json(value) for name, value in _arguments_of(method).items()}
    return {
        name: value for name, value in values.items() if is_dataclass(method) or is_plain(value)
    }


def is_plain(value: object) -> bool:
    """Whether JSON gives it back as it was."""
    if isinstance(value, list):
        return all(map(is_plain, value))
    if isinstance(value, dict):
        return all(isinstance(key, str) and is_plain(item) for key, item in value.items())
    return isinstance(value, int | float | str | None)


def _as_json(value: Any) -> Any:
    if type(value) in (tuple, list):
        return [*map(_as_json, value)]
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    return value.item() if isinstance(value, np.generic) else value


def _parameters_of(cls: type) -> dict[str, Any]:
    """The constructor that declares each argument. ``**keywords`` stand for those of a base."""
    parameters: dict[str, Any] = {}
    unclaimed: dict[str, Any] = {}
    for init in (vars(base)["__init__"] for base in cls.__mro__ if "__init__" in vars(base)):
        _, *own = inspect.signature(init).parameters.values()
        if [p.kind for p in own] == [
            inspect.Parameter.VAR_POSITIONAL,
            inspect.Parameter.VAR_KEYWORD,
        ]:
            continue  # It passes everything on.
        unclaimed = {f"**{p.name}": init for p in own if p.kind is p.VAR_KEYWORD}
        for parameter in own:
            if parameter.kind is parameter.VAR_POSITIONAL and not unclaimed:
                parameters[f"*{parameter.name}"] = init
            elif parameter.kind not in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
                parameters.setdefault(parameter.name, init)
        if not unclaimed:
            break
    return parameters | unclaimed


def _arguments_of(method: object) -> dict[str, Any]:
    """The arguments of its class that it keeps under their own names, as in scikit-learn."""
    names = _parameters_of(type(method))
    return {name: getattr(method, name) for name in names if hasattr(method, name)}


def have_same_arguments(first: object, second: object) -> bool:
    """Whether two methods of one class agree in what is not a setting, such as a network."""
    others = _arguments_of(first).keys() - settings_of(first).keys()
    return all(_are_same(getattr(first, name), getattr(second, name)) for name in others)


def _are_same(first: object, second: object) -> bool:
    if first is second:
        return True
    return (content := digest_of(first)) is not None and content == digest_of(second)


class _ContentPickler(pickle.Pickler):
    def persistent_id(self, obj: Any) -> str | None:
        """A tensor's own pickle holds its address, and so differs from that of its copy."""
        if not isinstance(obj, torch.Tensor):
            return None
        values = obj.detach().cpu().contiguous().flatten().view(torch.uint8)
        return digest(obj.dtype, obj.shape, values.numpy().tobytes())


def digest_of(value: object) -> str | None:
    """A name for all that a value holds, or ``None`` if that cannot be told, as for a lambda."""
    stream = io.BytesIO()
    pickler = _ContentPickler(stream)
    pickler.fast = True  # Otherwise, it matters which equal parts are also the same object.
    try:
        pickler.dump(value)
    except (pickle.PicklingError, AttributeError, TypeError, ValueError, RuntimeError):
        return None
    return digest(stream.getvalue())


def extraction_arguments(method: object) -> dict[str, Any]:
    """The arguments, fields and weights that the method's features depend on."""
    declared = fields(method) if is_dataclass(method) else ()
    values = {field.name: getattr(method, field.name, None) for field in declared}
    unread = {field.name for field in declared if field.metadata.get("learning")}
    values |= _arguments_of(method)
    if isinstance(method, torch.nn.Module):
        values["state_dict()"] = method.state_dict()
    return {name: value for name, value in values.items() if name not in unread}


def with_settings[Method](method: Method, settings: Settings) -> Method:
    """A new method with these settings changed, each converted to its type."""
    if not settings:
        return method
    known, constructors, changes = settings_of(method), _parameters_of(type(method)), {}
    for name, value in settings.items():
        check_choice("setting", name, known)
        hint = get_type_hints(constructors[name]).get(name)
        if value is not (current := getattr(method, name)):
            changes[name] = convert(name, value, hint, current)
    return remake(method, changes)


def remake[Method](method: Method, changes: Settings) -> Method:
    """A new method from this one's arguments. Raises if it would differ beyond ``changes``."""
    cls, arguments = type(method), _arguments_of(method)
    if not (lost := [name for name in _parameters_of(cls) if name not in arguments]):
        try:
            new = cls(**{**arguments, **changes})
        except TypeError as error:
            raise InputError(
                f"{cls.__name__} cannot be made from its settings: {error}."
            ) from error
        before, after = settings_of(method), settings_of(new)
        unchanged = [name for name in before if name not in changes and is_plain(before[name])]
        lost = [name for name in unchanged if not _are_same(before[name], after.get(name))]
    if lost:
        raise InputError(
            f"{cls.__name__} does not keep {', '.join(lost)}. Name each argument of __init__, and "
            "keep it as given in an attribute of that name, as in self.rows = rows."
        )
    return new
