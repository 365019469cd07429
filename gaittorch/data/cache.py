"""Listing and clearing the user's cache."""

import os
import shutil
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

from gaittorch.data.feature_files import ABOUT, size_of
from gaittorch.runtime.files import cache_root, is_cached
from gaittorch.runtime.memory import format_bytes

_FRAMES, _FEATURES = "shards", "features"


@dataclass(frozen=True)
class Entry:
    about: str
    bytes: int
    used: datetime


class Cache:
    """Packed frames and features that commands have kept. ``print`` lists them."""

    def entries(self) -> list[Entry]:
        found = [_entry("Packed frames of raw data", files) for files in [_ours(_FRAMES)] if files]
        for path in _ours(_FEATURES):
            note = path / ABOUT
            found.append(_entry(note.read_text("utf-8") if note.exists() else "Features", [path]))
        return sorted(found, key=lambda entry: entry.used, reverse=True)

    def clear(self) -> str:
        """Delete them all. Nothing else in the cache's folder is touched."""
        size = sum(entry.bytes for entry in self.entries())
        for path in _ours(_FRAMES) + _ours(_FEATURES):
            (shutil.rmtree if path.is_dir() else os.unlink)(path)
        return f"Cleared {format_bytes(size)} from {cache_root()}"

    def __repr__(self) -> str:
        entries = self.entries()
        lines = [
            f"{format_bytes(e.bytes):>10}  {e.used:%Y-%m-%d %H:%M}  {e.about}" for e in entries
        ]
        total = format_bytes(sum(entry.bytes for entry in entries))
        return "\n".join([*lines, f"{total:>10}  in {cache_root()}"])


def _ours(name: str) -> list[Path]:
    return [*filter(is_cached, (cache_root() / name).glob("*"))]


def _entry(about: str, paths: list[Path]) -> Entry:
    size = sum(size_of(path) if path.is_dir() else path.stat().st_size for path in paths)
    return Entry(about, size, datetime.fromtimestamp(max(path.stat().st_mtime for path in paths)))
