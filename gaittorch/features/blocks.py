"""Features on disk: a folder for each method and data set, with a file for each block of walks.

A block is written whole or not at all, so an interrupted extraction loses only the one in hand.
"""

import shutil
import weakref
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock
from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor

from gaittorch.runtime import ranks
from gaittorch.runtime.checksums import signed, verify
from gaittorch.runtime.files import cache_folder, digest, is_cached, replacing
from gaittorch.runtime.temporary import remove_abandoned, temporary_path

MAX_BYTES = 4 << 30
ABOUT = "about.txt"


@dataclass(frozen=True)
class Block:
    """The features of the walks with these fingerprints, or the file that holds them."""

    fingerprints: list[str]
    row_shape: tuple[int, ...]
    values: Tensor | Path


class FeatureFolder:
    """A folder of blocks. No other run's tidying removes it while this object lives."""

    def __init__(self, key: object | None, about: str = "") -> None:
        """With no ``key``, or no cache to write to, it is temporary.

        ``about`` describes it in the cache's listing.
        """
        root = None if key is None else ranks.once(lambda: cache_folder("features"))
        self.is_cached = root is not None
        if root is None:
            self.path, self._scratch = ranks.scratch_folder()
            return
        root = ranks.shared(root, "GAITTORCH_CACHE")
        self.path = root / digest(key)
        held = ExitStack()
        weakref.finalize(self, held.close)
        # A full disk must not stop a run that needs no files.
        with suppress(OSError), FileLock(root / ".lock"):
            self.path.mkdir(exist_ok=True)
            held.enter_context(temporary_path(self.path))  # Its lock shows that this is in use.
            (self.path / ABOUT).write_text(about, encoding="utf-8", errors="backslashreplace")

    def blocks(self, wanted: set[str]) -> Iterator[Block]:
        """Sound blocks that hold these walks. A damaged one is passed over, and so made again."""
        wanted = set(wanted)
        for path in sorted(self.path.glob("*.safetensors")):
            try:
                with safe_open(path, "pt") as file:
                    header = file.metadata()
                    if wanted.isdisjoint(fingerprints := header["walks"].split()):
                        continue
                    values = file.get_tensor("features")
                verify(header, {"features": values})
            except (OSError, SafetensorError, KeyError, TypeError, ValueError):
                continue
            wanted.difference_update(fingerprints)
            yield Block(fingerprints, tuple(values.shape[1:]), path)

    def write(self, fingerprints: list[str], values: Tensor) -> Path:
        tensors = {"features": values.cpu()}
        header = signed({"walks": " ".join(fingerprints)}, tensors)
        # Named for its contents, so that it never takes the place of other features in use.
        path = self.path / f"{digest(header)}.safetensors"
        with replacing(path) as partial:
            partial.write_bytes(save(tensors, header))
        return path

    def tidy(self) -> None:
        """Drop the least recently used folders beyond the limit, but for one that exceeds it."""
        with suppress(OSError), FileLock(self.path.with_name(".lock")):
            total, has_large = 0, False
            folders = [folder for folder in self.path.parent.glob("*/") if is_cached(folder)]
            for folder in sorted(folders, key=lambda folder: -folder.stat().st_mtime_ns):
                if (size := size_of(folder)) > MAX_BYTES:
                    is_excess, has_large = has_large, True
                else:
                    total += size
                    is_excess = total > MAX_BYTES
                if is_excess and _is_idle(folder):
                    shutil.rmtree(folder)


def size_of(folder: Path) -> int:
    size = 0
    for file in folder.iterdir():
        with suppress(FileNotFoundError):  # Another run has renamed its partial file.
            size += file.stat().st_size
    return size


def _is_idle(folder: Path) -> bool:
    """Whether no living process has the folder open."""
    remove_abandoned(folder)
    return not any(folder.glob("*.lock"))
