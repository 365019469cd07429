"""Finding the files under a root. An archive counts as the folder that it would unpack to."""

import os
import posixpath
from collections import defaultdict
from dataclasses import dataclass, field
from pathlib import Path

from gaittorch.data.readers import filenames
from gaittorch.data.readers.archives import ArchiveContents, Members, list_archive
from gaittorch.data.readers.filenames import archive_stem, is_clutter, is_image, is_note, is_walk
from gaittorch.data.readers.walk_files import Location, images_in
from gaittorch.data.records import NOT_READ, Skip
from gaittorch.data.wording import format_count
from gaittorch.runtime.errors import DataError
from gaittorch.runtime.progress import progress_bar
from gaittorch.runtime.workers import parallel_map


@dataclass(frozen=True)
class FileTree:
    """What was found under ``root``.

    Attributes:
        locations: Each video, array or folder of images that may be a walk, by path from the root.
        notes: Likewise, the marks and ID lists that tell about the walks.
        archives: The folder that each archive stands for.
    """

    root: Path
    locations: dict[str, Location]
    notes: dict[str, Location]
    skips: list[Skip]
    archives: dict[Path, str] = field(default_factory=dict)

    def images(self, folder: str) -> dict[str, Location]:
        """The location of each image in one of ``locations``, which may itself be an image."""
        if is_image(folder):
            return {folder: self.locations[folder]}
        files: dict[str, Members | None]
        if members := self.locations[folder].members:
            files = {name: members.only(member) for name, member in members.by_name().items()}
        else:
            files = dict.fromkeys(images_in(str(self.root / folder)))
        locations = (Location(join_paths(folder, name), 1, own) for name, own in files.items())
        return {location.path: location for location in locations}


def marks_above(root: Path) -> dict[str, Location]:
    """The marks in ``root`` and the folders around it, by absolute path."""
    marks = (folder / name for folder in (root, *root.parents) for name in filenames.MARKS)
    return {str(mark): Location(str(mark)) for mark in marks if os.path.exists(mark)}


def scan(data: Path, workers: int | None = None) -> FileTree:
    """Every video, array and folder of images in a folder or an archive, or one file."""
    stem = "" if data.is_dir() else archive_stem(data.name)
    root = data if data.is_dir() else data.parent / stem
    tree = FileTree(root, {}, marks_above(data), [])
    if data.is_dir():
        _visit(tree, str(data), "", frozenset())
    elif stem:
        tree.archives[data] = "."
    else:
        _add_file(tree, data.name)

    listed = {}
    with progress_bar("Listing", len(tree.archives), "archive") as bar:
        for archive, contents in parallel_map(_try_to_list, list(tree.archives), workers):
            listed[archive] = contents
            bar.update()
    for archive in sorted(tree.archives):
        name = archive.name if stem else archive.relative_to(root).as_posix()
        if isinstance(contents := listed[archive], str):
            tree.skips.append(Skip("archive", name, contents))
        else:
            _add_archive(tree, name, archive, contents)
    tree.skips.sort(key=lambda skip: skip.path)
    return tree


def _visit(tree: FileTree, folder: str, relative: str, above: frozenset[tuple[int, int]]) -> None:
    """Add all that is below ``folder``. ``above`` has the device and inode of each parent."""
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
            _visit(tree, entry.path, f"{path}/", above | {identity})
        elif is_walk(entry.name) or is_note(entry.name) or filenames.is_archive(entry.name):
            _add_file(tree, path)
        elif not filenames.is_paperwork(entry.name):
            unknown[posixpath.splitext(entry.name)[1]].append(path)
    for paths in unknown.values():
        more = f", nor are {len(paths) - 1:,} more beside it" if len(paths) > 1 else ""
        reason = f"its format is not read{more}"
        tree.skips.append(Skip(NOT_READ, min(paths), reason, len(paths)))
    if images:
        path = relative.rstrip("/") or "."
        tree.locations[path] = Location(path, images)


def _add_file(tree: FileTree, path: str) -> None:
    folder, name = posixpath.split(path)
    if is_walk(name):
        tree.locations[path] = Location(path, 1)
    elif is_note(name):
        tree.notes[path] = Location(path, 1)
    elif stem := archive_stem(name):
        tree.archives[tree.root / path] = join_paths(folder, stem)
    elif filenames.is_archive(name):
        tree.skips.append(Skip("archive", path, "only zip and tar are read; unpack it first"))


def _try_to_list(archive: Path) -> tuple[Path, ArchiveContents | str]:
    """The archive with its contents, or with the reason why it cannot be read."""
    try:
        return archive, list_archive(archive)
    except DataError as error:
        return archive, str(error)


def _add_archive(tree: FileTree, name: str, archive: Path, contents: ArchiveContents) -> None:
    """Add the contents as if unpacked into its folder, but for those that already are."""
    folder, stem = tree.archives[archive], archive_stem(archive.name)
    walks = [inner for inner in contents.tables if not is_note(posixpath.basename(inner))]
    # Most archives wrap everything in a folder of their own name, which must not count twice.
    wrapped = all(inner.partition("/")[0] == stem for inner in walks)
    copies = 0
    for inner, table in contents.tables.items():
        members = Members(archive, contents.sequential, bytes(table))
        path = join_paths(folder, f"{inner}/".removeprefix(f"{stem}/") if wrapped else inner)
        location = Location(path, contents.counts[inner], members)
        if is_note(posixpath.basename(inner)):
            tree.notes.setdefault(path, location)
            continue
        ways = path, join_paths(folder, inner), join_paths(posixpath.dirname(name), inner)
        if twin := next((tree.locations[way] for way in ways if way in tree.locations), None):
            if twin.files >= location.files:
                copies += 1
                continue
            del tree.locations[twin.path]  # Its unpacking was interrupted.
        tree.locations[path] = location
    reasons = [f"{reason}, such as {example!r}" for reason, example in contents.unread.items()]
    if copies:
        reasons.append(f"another copy is read for {format_count(copies, 'path')} in it")
    tree.skips.extend(Skip("part of an archive", name, reason) for reason in reasons)


def join_paths(folder: str, path: str) -> str:
    """Either of them may be ``.``, which leaves no trace."""
    return posixpath.normpath(posixpath.join(folder, path))
