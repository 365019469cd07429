"""Temporary files and folders that do not outlast a killed run for long.

Each has a lock file beside it, which its run holds from before the path exists until it is gone.
The system frees the lock when the run dies, and so tells the next run what is safe to remove.
"""

import os
import re
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock

_LOCK_NAME = re.compile(r"(\.[0-9a-f]{32}\.partial|gaittorch-[0-9a-f]{32})\.lock")


@contextmanager
def temporary_path(folder: Path, *, hidden: bool = True, tidy: bool = True) -> Iterator[Path]:
    """Yield a new path in ``folder``. Whatever is put there goes at the end, or after a kill.

    Args:
        tidy: First remove what killed runs left there, which takes a listing of the folder.
    """
    if tidy:
        remove_abandoned(folder)
    token, owner = uuid.uuid4().hex, os.getpid()
    path = folder / (f".{token}.partial" if hidden else f"gaittorch-{token}")
    lock_file = path.with_name(f"{path.name}.lock")
    lock_file.touch()  # FileLock would make a missing folder, and so hide a mistyped path.
    lock = FileLock(lock_file, thread_local=False)
    lock.acquire()
    try:
        yield path
    finally:
        if os.getpid() == owner:  # And not a forked worker.
            _remove(path)
            lock.release()
            lock_file.unlink(missing_ok=True)


def remove_abandoned(folder: Path) -> None:
    """Remove the temporary paths in ``folder`` whose runs have died."""
    for lock_file in folder.glob("*.lock"):
        if not _LOCK_NAME.fullmatch(lock_file.name):
            continue
        # The lock of a live run times out, and another user's cannot be opened.
        with suppress(OSError), FileLock(lock_file, blocking=False):
            _remove(lock_file.with_suffix(""))
            lock_file.unlink()


def _remove(path: Path) -> None:
    if path.is_dir():
        shutil.rmtree(path, ignore_errors=True)
    else:
        path.unlink(missing_ok=True)
