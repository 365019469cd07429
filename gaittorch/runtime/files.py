"""Atomic writes, the cache folder, and the digests that key it."""

import hashlib
import json
import os
import re
import tempfile
import tomllib
import weakref
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cache
from pathlib import Path
from typing import Any

from platformdirs import user_cache_path

from gaittorch.runtime.errors import InputError
from gaittorch.runtime.temporary import temporary_path

PathLike = str | os.PathLike[str]
PACKAGE = Path(__file__).resolve().parents[1]
# A wheel holds the kernels inside the package; a checkout holds them beside it.
KERNELS = (PACKAGE if (PACKAGE / "kernels").is_dir() else PACKAGE.parent) / "kernels"
STORE_INDEX = "store.json"


@contextmanager
def replacing(path: Path, *, tidy: bool = True) -> Iterator[Path]:
    """Yield a path to write to, which takes the place of ``path`` only once it is complete."""
    try:
        with temporary_path(path.parent, tidy=tidy) as partial:
            yield partial
            partial.replace(path)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from error


class Scratch:
    """A private temporary folder, which goes when this object does, or after a kill."""

    def __init__(self) -> None:
        held = ExitStack()
        weakref.finalize(self, held.close)
        self.path = held.enter_context(temporary_path(Path(tempfile.gettempdir()), hidden=False))
        self.path.mkdir(mode=0o700)


def cache_root() -> Path:
    return Path(os.environ.get("GAITTORCH_CACHE") or user_cache_path("gaittorch"))


def cache_folder(name: str) -> Path | None:
    """A folder of the user's cache, or ``None`` if it cannot be written to.

    Only its owner may enter, as it holds biometric data.
    """
    folder = cache_root() / name
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    except OSError:
        return None
    return folder if os.access(folder, os.W_OK) else None


def digest(*parts: object) -> str:
    """A short, stable name for bytes, or for values with an exact ``repr``."""
    state = hashlib.sha256()
    for part in parts:
        state.update(part if isinstance(part, bytes) else ascii(part).encode())
    return state.hexdigest()[:24]


def is_cached(path: Path) -> bool:
    """Whether it has a name that gaittorch gives. The cache's folder may be a user's own."""
    return bool(re.fullmatch(r"[0-9a-f]{24}(\.safetensors)?|\.[0-9a-f]{32}\.partial", path.name))


@cache
def code_digest() -> str:
    """Changes whenever the source does, so that no cached feature outlives its code."""
    sources = sorted([*PACKAGE.rglob("*.py"), *KERNELS.glob("*.cu"), *KERNELS.glob("*.py")])
    return digest(*(source.read_bytes() for source in sources))


def read_text(path: Path) -> str:
    """A user's text file, which must be UTF-8."""
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not UTF-8 text. Save it again as UTF-8.") from error


def read_toml(path: Path, *, advice: str = "") -> dict[str, Any]:
    """A user's TOML file. ``advice`` follows the message for a mistake in it."""
    try:
        return tomllib.loads(read_text(path))
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}.") from error
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise InputError(f"{path} is not valid TOML: {error}. {advice}".strip()) from error


def write_json(file: PathLike, record: object) -> None:
    with replacing(Path(file)) as partial:
        partial.write_text(json.dumps(record, indent=1, default=str) + "\n", encoding="utf-8")
