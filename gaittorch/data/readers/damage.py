"""Turning whatever a decoder raises on a damaged file into a ``DataError``."""

from collections.abc import Iterator
from contextlib import contextmanager

from gaittorch.runtime.errors import DataError


@contextmanager
def report_damage(message: str, advice: str = "") -> Iterator[None]:
    """Raise ``message (cause)advice``. Each format and codec has errors of its own."""
    try:
        yield
    except (DataError, ImportError):
        raise
    except Exception as error:
        cause = str(error).partition("\n")[0].rstrip(":")[:200] or type(error).__name__
        raise DataError(f"{message} ({cause}){advice}") from error
