"""Finding the files under a root. An archive counts as the folder that it would unpack to."""

import os
import posixpath
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from gaittorch.data import filenames
from gaittorch.data.archives import Contents, Members, list_archive
from gaittorch.data.filenames import archive_stem, is_clutter, is_image, is_note, is_walk
from gaittorch.data.records import NOT_READ, Skip, counted
from gaittorch.runtime.errors import DataError
from gaittorch.runtime.progress import progress_bar
from gaittorch.runtime.workers import parallel_map

_USUAL_FILES = 100


class Place(NamedTuple):
    """Where a walk's files are.

    Attributes:
        path: Its folder of images or its one file, from the root.
        files: How many there are, as a measure of its work.
        members: Those files, if they are in an archive.
        frames: The frame numbers that belong to it, if not all do.
        aligned: Whether gaittorch exported them, so that they need no aligning.
    """

    path: str
    files: int = _USUAL_FILES
    members: Members | None = None
    frames: range | None = None
    aligned: bool = False


@dataclass(frozen=True)
class Tree:
    """By path from ``root``: what may be walks, and the notes that tell about them."""

    root: Path
    places: dict[str, Place]
    notes: dict[str, Place]
    skips: list[Skip]

    def images(self, folder: str) -> dict[str, Place]:
        """A place for each image of one of ``places``, which may itself be an image."""
        if is_image(folder):
            return {folder: self.places[folder]}
        files: dict[str, Members | None]
        if members := self.places[folder].members:
            files = {name: members.only(member) for name, member in members.by_name().items()}
        else:
            files = dict.fromkeys(images_in(str(self.root / folder)))
        places = (Place(_joined(folder, name), 1, own) for name, own in files.items())
        return {place.path: place for place in places}


def images_in(folder: str) -> list[str]:
    return sorted(name for name in os.listdir(folder) if is_image(name) and not is_clutter(name))


def marks_above(root: Path) -> dict[str, Place]:
    """The marks in ``root`` and the folders around it, by absolute path."""
    marks = (folder / name for folder in (root, *root.parents) for name in filenames.MARKS)
    return {str(mark): Place(str(mark)) for mark in marks if os.path.exists(mark)}


def scan(data: Path, workers: int | None = None) -> Tree:
    """Every video, array and folder of images in a folder or an archive, or one file."""
    stem = "" if data.is_dir() else archive_stem(data.name)
    root = data if data.is_dir() else data.parent / stem
    tree = Tree(root, {}, marks_above(data), [])
    archives: dict[Path, str] = {}
    if data.is_dir():
        _visit(tree, archives, str(data), "", frozenset())
    elif stem:
        archives[data] = "."
    else:
        _add_file(tree, archives, data.name)

    listed = {}
    with progress_bar("Listing", len(archives), "archive") as bar:
        for archive, contents in parallel_map(_listed, list(archives), workers):
            listed[archive] = contents
            bar.update()
    for archive in sorted(archives):
        name = archive.name if stem else archive.relative_to(root).as_posix()
        if isinstance(contents := listed[archive], str):
            tree.skips.append(Skip("archive", name, contents))
        else:
            _add_archive(tree, name, archives[archive], contents)
    tree.skips.sort(key=lambda skip: skip.path)
    return tree


def _visit(
    tree: Tree,
    archives: dict[Path, str],
    folder: str,
    relative: str,
    above: frozenset[tuple[int, int]],
) -> None:
    try:
        status = os.stat(folder)
        if (identity := (status.st_dev, status.st_ino)) in above:
            return  # A link back up the tree.
        entries = list(os.scandir(folder))
    except OSError as error:
        tree.skips.append(Skip("unreadable folder", relative or ".", error.strerror or ""))
        return
    images = 0
    unknown = defaultdict(list)
    for entry in entries:
        if is_clutter(entry.name):
            continue
        path = relative + entry.name
        if is_image(entry.name):
            images += 1
        elif entry.is_symlink() and not (is_walk(entry.name) or os.path.exists(entry.path)):
            tree.skips.append(Skip("broken link", path, "its target is missing"))
        elif entry.is_dir():
            _visit(tree, archives, entry.path, f"{path}/", above | {identity})
        elif is_walk(entry.name) or is_note(entry.name) or filenames.is_archive(entry.name):
            _add_file(tree, archives, path)
        elif not filenames.is_paperwork(entry.name):
            unknown[posixpath.splitext(entry.name)[1]].append(path)
    for paths in unknown.values():
        more = f", nor are {len(paths) - 1:,} more beside it" if len(paths) > 1 else ""
        reason = f"its format is not read{more}"
        tree.skips.append(Skip(NOT_READ, min(paths), reason, len(paths)))
    if images:
        path = relative.rstrip("/") or "."
        tree.places[path] = Place(path, images)


def _add_file(tree: Tree, archives: dict[Path, str], path: str) -> None:
    folder, name = posixpath.split(path)
    if is_walk(name):
        tree.places[path] = Place(path, 1)
    elif is_note(name):
        tree.notes[path] = Place(path, 1)
    elif stem := archive_stem(name):
        archives[tree.root / path] = _joined(folder, stem)
    elif filenames.is_archive(name):
        tree.skips.append(Skip("archive", path, "only zip and tar are read; unpack it first"))


def _listed(archive: Path) -> tuple[Path, Contents | str]:
    try:
        return archive, list_archive(archive)
    except DataError as error:
        return archive, str(error)


def _add_archive(tree: Tree, name: str, folder: str, contents: Contents) -> None:
    """Add the contents as if unpacked into ``folder``, but for those that already are."""
    stem = archive_stem(posixpath.basename(name))
    walks = [inner for inner in contents.members if not is_note(posixpath.basename(inner))]
    wrapped = all(inner.partition("/")[0] == stem for inner in walks)
    copies = 0
    for inner, members in contents.members.items():
        path = _joined(folder, f"{inner}/".removeprefix(f"{stem}/") if wrapped else inner)
        place = Place(path, contents.counts[inner], members)
        if is_note(posixpath.basename(inner)):
            tree.notes.setdefault(path, place)
            continue
        ways = path, _joined(folder, inner), _joined(posixpath.dirname(name), inner)
        if twin := next((tree.places[way] for way in ways if way in tree.places), None):
            if twin.files >= place.files:
                copies += 1
                continue
            del tree.places[twin.path]  # Its unpacking was interrupted.
        tree.places[path] = place
    reasons = [f"{reason}, such as {example!r}" for reason, example in contents.unread.items()]
    if copies:
        reasons.append(f"another copy is read for {counted(copies, 'path')} in it")
    tree.skips.extend(Skip("part of an archive", name, reason) for reason in reasons)


def _joined(folder: str, path: str) -> str:
    return posixpath.normpath(posixpath.join(folder, path))
