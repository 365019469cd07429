"""The errors that gaittorch raises on purpose. Each message names the cause and the way out."""

from collections.abc import Iterable
from difflib import get_close_matches


class GaitError(Exception):
    """Base of every error that is the input's or the machine's fault, not a bug.

    Example:
        >>> import gaittorch
        >>> data = gaittorch.data.write_synthetic("data", people=4)
        >>> try:
        ...     gaittorch.evaluate(data, "gei-n")
        ... except gaittorch.GaitError as error:
        ...     print(error)
        unknown method 'gei-n'. Did you mean gei-nn? ...
    """


class InputError(GaitError, ValueError):
    """A name, setting or array is not one that is allowed."""


class DataError(GaitError):
    """Files are missing, broken, ambiguous, or do not fit the job."""


class BudgetError(GaitError):
    """A step cannot be split to fit the memory budget."""


class KernelError(GaitError):
    """A CUDA kernel failed, or was called wrongly."""


class KernelWarning(RuntimeWarning):
    """A CUDA kernel failed its first check, so its PyTorch definition runs in its place."""


def check_choice(kind: str, name: object, allowed: Iterable[str]) -> None:
    """Raise :class:`InputError`, with the nearest spelling, unless ``name`` is allowed."""
    choices = list(allowed)
    if name not in choices:
        close = get_close_matches(str(name), choices, n=1)
        guess = f" Did you mean {close[0]}?" if close else ""
        raise InputError(
            f"unknown {kind} {name!r}.{guess} Choose from: {', '.join(choices) or 'none'}."
        )
