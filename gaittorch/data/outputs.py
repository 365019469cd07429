"""The one rule for every output file: it never takes the place of something that is read."""

import os
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from gaittorch.data.discovery.layouts import discover
from gaittorch.data.readers.filenames import is_archive, is_image, is_note, is_pickle, is_video
from gaittorch.data.store.index import is_store
from gaittorch.data.store.protection import SHARD_NAME
from gaittorch.runtime.errors import GaitError, InputError
from gaittorch.runtime.files import STORE_INDEX, PathLike

_GALLERY_FILES = ("people.safetensors", "model.safetensors")


def check_outputs(*outputs: PathLike | None, inputs: Iterable[object] = ()) -> None:
    """Refuse, before the work starts, files that could not or should not be written.

    Args:
        inputs: What the run reads: its data, and any other files. Anything but a path is ignored.
    """
    paths = (source for source in inputs if source and isinstance(source, str | os.PathLike))
    sources = [Path(path).expanduser() for path in paths]
    targets: set[Path] = set()
    for output in (Path(output) for output in outputs if output):
        target = output.resolve()
        reason = "it is given for two outputs" if target in targets else _why_not(output, sources)
        if reason:
            raise InputError(f"cannot write {output}: {reason}.")
        targets.add(target)


def _why_not(output: Path, sources: list[Path]) -> str | None:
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
    # Pictures and arrays are both read and written, so only the data's listing can tell.
    could_be_data = is_image(name) or (target.exists() and target.suffix.lower() == ".npz")
    if could_be_data and any(_is_in_data(target, source) for source in sources):
        return "it would change the data"
    return None


def _is_only_ever_read(name: str) -> bool:
    is_settings = name.lower().endswith((".toml", ".csv", ".tsv", ".npy"))
    return is_settings or is_pickle(name) or is_video(name) or is_archive(name) or is_note(name)


def _is_in_data(target: Path, data: Path) -> bool:
    """Whether it is a walk's file, its background, or an image in a walk's folder of frames."""
    if is_store(data):
        return False
    with suppress(GaitError):  # It is no data, or loading it will say what is wrong.
        listing = discover(data)
        paths = {record.cut_from or record.path for record in listing.records}
        paths |= {record.background for record in listing.records if record.background}
        touched = {target, target.parent} if is_image(target.name) else {target}
        return any((listing.root / path).resolve() in touched for path in paths)
    return False
