"""Listing and clearing the user's cache."""

import shutil
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

from gaittorch.features.blocks import ABOUT, size_of
from gaittorch.runtime.files import cache_root, is_cached
from gaittorch.runtime.memory import format_bytes

_FRAMES, _FEATURES = "shards", "features"


@dataclass(frozen=True)
class Entry:
    """One thing in the cache: what it is, its size, and when it was last used."""

    about: str
    bytes: int
    used: datetime


class Cache:
    """The packed frames and features that commands have kept. ``print`` lists them.

    The environment variable ``GAITTORCH_CACHE`` chooses the folder.

    Example:
        >>> import gaittorch
        >>> print(gaittorch.Cache())
            0.0 MB  in ...
    """

    def entries(self) -> list[Entry]:
        """List the cache, newest first. Each entry has ``about``, ``bytes`` and ``used``."""
        shards = _cached_paths(_FRAMES)
        found = [_entry("Packed frames of raw data", shards)] if shards else []
        for path in _cached_paths(_FEATURES):
            note = path / ABOUT
            found.append(_entry(note.read_text("utf-8") if note.exists() else "Features", [path]))
        return sorted(found, key=lambda entry: entry.used, reverse=True)

    def clear(self) -> str:
        """Delete every entry, and return a line that says how much was freed.

        Nothing else in the cache's folder is touched.
        """
        size = sum(entry.bytes for entry in self.entries())
        for path in _cached_paths(_FRAMES) + _cached_paths(_FEATURES):
            if path.is_dir():
                shutil.rmtree(path)
            else:
                path.unlink()
        return f"Cleared {format_bytes(size)} from {cache_root()}"

    def __repr__(self) -> str:
        entries = self.entries()
        lines = [
            f"{format_bytes(e.bytes):>10}  {e.used:%Y-%m-%d %H:%M}  {e.about}" for e in entries
        ]
        total = format_bytes(sum(entry.bytes for entry in entries))
        return "\n".join([*lines, f"{total:>10}  in {cache_root()}"])


def _cached_paths(name: str) -> list[Path]:
    return [path for path in (cache_root() / name).glob("*") if is_cached(path)]


def _entry(about: str, paths: list[Path]) -> Entry:
    size = sum(size_of(path) if path.is_dir() else path.stat().st_size for path in paths)
    return Entry(about, size, datetime.fromtimestamp(max(path.stat().st_mtime for path in paths)))
