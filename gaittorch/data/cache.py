"""Listing and clearing the user's cache."""

import shutil
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

from gaittorch.data.feature_files import ABOUT, size_of
from gaittorch.runtime.files import cache_root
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
        root = cache_root()
        found = [_entry("Packed frames of raw data", folder) for folder in root.glob(_FRAMES)]
        for note in root.glob(f"{_FEATURES}/*/{ABOUT}"):
            found.append(_entry(note.read_text(encoding="utf-8"), note.parent))
        return sorted(filter(lambda e: e.bytes, found), key=lambda e: e.used, reverse=True)

    def clear(self) -> str:
        """Delete them all. Nothing else in the cache's folder is touched."""
        size = sum(entry.bytes for entry in self.entries())
        for name in _FRAMES, _FEATURES:
            if (folder := cache_root() / name).is_dir():
                shutil.rmtree(folder)
        return f"Cleared {format_bytes(size)} from {cache_root()}"

    def __repr__(self) -> str:
        entries = self.entries()
        lines = [
            f"{format_bytes(e.bytes):>10}  {e.used:%Y-%m-%d %H:%M}  {e.about}" for e in entries
        ]
        total = format_bytes(sum(entry.bytes for entry in entries))
        return "\n".join([*lines, f"{total:>10}  in {cache_root()}"])


def _entry(about: str, folder: Path) -> Entry:
    return Entry(about, size_of(folder), datetime.fromtimestamp(folder.stat().st_mtime))
