"""The one rule for every output: it replaces only its own kind, and never changes the data."""

import json
import os
import zipfile
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Literal

from safetensors import SafetensorError, safe_open

from gaittorch.data.discovery.layouts import discover
from gaittorch.data.readers.filenames import is_archive, is_image, is_note, is_pickle, is_video
from gaittorch.data.store.index import is_store
from gaittorch.data.store.protection import SHARD_NAME
from gaittorch.runtime.errors import GaitError, InputError
from gaittorch.runtime.files import STORE_INDEX, PathLike

Kind = Literal["model", "features", "scores", "JSON", "report", "preview"]

PREVIEW_MARK = "gaittorch preview"
"""In a preview's metadata, where it tells the picture from a frame or a user's own figure."""

_GALLERY_FILES = ("people.safetensors", "model.safetensors")
_ARRAYS = {"features": {"features.npy", "synthetic.npy"}, "scores": {"scores.npy", "people.npy"}}
_MAX_PREVIEW_BYTES = 32 << 20


def output_path(file: PathLike, kind: Kind, *, inputs: Iterable[object] = ()) -> Path:
    """The path to write to. Raises if that could not or should not be done.

    Args:
        inputs: What the run reads: its data, and any other files. Anything but a path is ignored.
    """
    path = Path(file).expanduser()
    if reason := _why_not(path, kind, _paths_among(inputs)):
        raise InputError(f"cannot write {file}: {reason}.")
    return path


def _paths_among(inputs: Iterable[object]) -> list[Path]:
    paths = (source for source in inputs if source and isinstance(source, str | os.PathLike))
    return [Path(path).expanduser() for path in paths]


def _why_not(output: Path, kind: Kind, sources: list[Path]) -> str | None:
    """The reason not to write ``output``, if there is one."""
    if output.is_dir():
        return "it is a folder"
    if not output.parent.is_dir():
        return f"there is no folder {output.parent}"
    target = output.resolve()
    folder, name = target.parent, target.name
    if any(target == source.resolve() for source in sources):
        return "it is one of the inputs"
    if is_store(folder) and (name == STORE_INDEX or SHARD_NAME.fullmatch(name)):
        return "it is part of a store"
    if name in _GALLERY_FILES and (folder / _GALLERY_FILES[0]).exists():
        return "it is part of a gallery"
    if target.exists() and _is_only_ever_read(name):
        return "it holds data or settings"
    if is_image(name) and would_hold_frames(folder, sources):
        return "it would change the data"
    if target.exists() and not _can_replace(target, kind):
        return f"it is not an earlier {kind} file. Choose another name, or move it away"
    return None


def _is_only_ever_read(name: str) -> bool:
    is_settings = name.lower().endswith((".toml", ".csv", ".tsv", ".npy"))
    return is_settings or is_pickle(name) or is_video(name) or is_archive(name) or is_note(name)


def _can_replace(file: Path, kind: Kind) -> bool:
    """Whether it is empty or, going by its contents, of this kind."""
    if not file.is_file():
        return False
    if not (size := file.stat().st_size):
        return True
    try:
        if kind == "model":
            with safe_open(file, "pt") as tensors:
                return (tensors.metadata() or {}).get("format") == "gaittorch-model"
        if kind in _ARRAYS:
            with zipfile.ZipFile(file) as archive:
                return _ARRAYS[kind] <= set(archive.namelist())
        if kind == "preview":
            return size < _MAX_PREVIEW_BYTES and PREVIEW_MARK.encode() in file.read_bytes()
        with file.open("rb") as stream:
            start = stream.read(64).lstrip().lower()
        if kind == "report":
            return start.startswith(b"<!doctype html")
        return start.startswith((b"{", b"[")) and json.loads(file.read_bytes()) is not None
    except (SafetensorError, zipfile.BadZipFile, ValueError):
        return False


def would_hold_frames(folder: Path, inputs: Iterable[object]) -> bool:
    """Whether a picture in ``folder`` could be read as part of the data among ``inputs``."""
    folder = folder.resolve()
    for data in _paths_among(inputs):
        if is_store(data):
            continue
        if data.resolve() in folder.parents:  # A picture in the data's own folder is no walk.
            return True
        with suppress(GaitError):  # It is no data, or loading it will say what is wrong.
            listing = discover(data)
            # A manifest or a link leads elsewhere. Energy images lie side by side in their folder.
            for path in {record.cut_from or record.path for record in listing.records}:
                walk = listing.root / path
                if (walk.parent if is_image(path) and data.is_dir() else walk).resolve() == folder:
                    return True
    return False
