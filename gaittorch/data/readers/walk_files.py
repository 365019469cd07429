"""The frames of one record, in order, from image files or an array, on disk or in an archive."""

import os
import re
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from numpy.typing import NDArray

from gaittorch.data.readers.archives import Member, Members, open_archive
from gaittorch.data.readers.arrays import load_array
from gaittorch.data.readers.chunks import Chunk, stack_in_chunks
from gaittorch.data.readers.filenames import is_array, is_clutter, is_image, is_note, is_walk
from gaittorch.data.readers.images import decode
from gaittorch.data.readers.limits import MAX_FILE_BYTES, check_file, check_frames
from gaittorch.data.records import UNREADABLE, Skip
from gaittorch.runtime.errors import DataError
from gaittorch.runtime.files import digest
from gaittorch.runtime.memory import format_bytes

# Without O_NONBLOCK, a pipe with an image's name would wait for ever.
_READ_FLAGS = os.O_RDONLY | getattr(os, "O_BINARY", 0) | getattr(os, "O_NONBLOCK", 0)
_ENERGY_IMAGE = re.compile(r"\d{3}-(nm|bg|cl)-\d\d-\d{3}\.png")
_ENERGY_NAME = re.compile(r"(?<![a-z])gei\.\w+$", re.IGNORECASE)
_DIGITS = re.compile(r"[0-9]{1,18}")
_FIRST_READ = 1 << 16  # Bytes. A silhouette's file fits, so its size is never asked for.
_USUAL_FILES = 100  # Assumed for a manifest's folders, which are not listed until they are read.


class Location(NamedTuple):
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

    @property
    def sequential_archive(self) -> Path | None:
        """The archive that holds the files, if it can only be read from its start."""
        return self.members.archive if self.members and self.members.sequential else None


def images_in(folder: str) -> list[str]:
    return sorted(name for name in os.listdir(folder) if is_image(name) and not is_clutter(name))


class WalkReader:
    """Reads the files of one record.

    Attributes:
        aligned: Whether the frames are to be taken as they are.
        fingerprint: Changes whenever a file is added, removed, renamed or written to.
        skips: The files that ``chunks`` could not use.
    """

    def __init__(self, root: Path, path: str, location: Location, chunk_bytes: int = 0) -> None:
        self._path, self._location, self._chunk_bytes = path, location, chunk_bytes
        self._problem = ""  # Raised only on reading, so that it costs only this record.
        self._files: dict[str, str] = {}  # On disk: the absolute path of each name.
        self._held: dict[int, bytes] | None = None  # Read ahead from a compressed tar, by offset.
        self.aligned = location.aligned
        self.skips: list[Skip] = []
        if location.members:
            members = sorted(location.members.by_name().items())
            states: list[Any] = [(name, member.size, member.checksum) for name, member in members]
            offsets = [member.offset for _, member in members]
            self._extent = min(offsets), max(offsets)
            self._total_bytes = sum(member.size for _, member in members)
        else:
            absolute = str(root / location.path)
            try:
                if is_walk(location.path) or is_note(Path(location.path).name):
                    self._files = {"": absolute}
                else:
                    self._files = {name: f"{absolute}/{name}" for name in images_in(absolute)}
            except OSError as error:
                self._problem = error.strerror or str(error)
            states = [(name, file_fingerprint(file)) for name, file in self._files.items()]
        self.fingerprint = digest(states, self.aligned)

    def chunks(self) -> Iterator[Chunk]:
        """The frames, a few megabytes at a time. Raises ``DataError`` if there are none."""
        if is_image(self._path):
            advice = "give the folder of the walk's frames"
            raise DataError(f"is one image, and no energy image; {advice}")
        if is_array(self._path):
            yield from self._array_chunks()
        else:
            with self._open() as (names, read):
                yield from stack_in_chunks(self._decode_frames(names, read), self._chunk_bytes)

    def content(self) -> bytes:
        """The bytes of a record that is one file."""
        with self._open() as (names, read):
            return read(names[0])

    @contextmanager
    def _open(self) -> Iterator[tuple[list[str], Callable[[str], bytes]]]:
        """The names of the files, and a function that reads one."""
        if self._problem:
            raise DataError(self._problem)
        if not self._location.members:
            yield list(self._files), lambda name: _read(self._files[name])
            return
        members, held = self._location.members.by_name(), self._held
        if held is not None:
            yield sorted(members), lambda name: held[members[name].offset]
            return
        with open_archive(self._location.members.archive) as read:
            yield sorted(members), lambda name: read(members[name])

    def _array_chunks(self) -> Iterator[Chunk]:
        frames = load_array(self._path, self.content())
        step = max(1, self._chunk_bytes // (frames[:1].nbytes or 1))
        for start in range(0, len(frames), step):
            part = frames[start : start + step]
            yield Chunk(list(range(start + 1, start + 1 + len(part))), part, part.shape[1:])

    def _decode_frames(
        self, names: list[str], read: Callable[[str], bytes]
    ) -> Iterator[tuple[int, NDArray[Any]]]:
        check_frames(len(names))
        wanted = self._location.frames
        for number, name in self._number_frames(names):
            try:
                if wanted is None or number in wanted:
                    yield number, decode(read(name))
            except DataError as error:
                self.skips.append(Skip(UNREADABLE, f"{self._path}/{name}", str(error)))

    def _number_frames(self, files: list[str]) -> list[tuple[int, str]]:
        """Each file with its frame number: the last number in the names that tells them apart."""
        fields = {name: _DIGITS.findall(name) for name in files}
        strays = {name: "has no frame number" for name in files if not fields[name]}
        for name in filter(_ENERGY_NAME.search, files):
            strays.setdefault(name, "is an energy image")
        for name, reason in strays.items():
            self.skips.append(Skip("stray path", f"{self._path}/{name}", reason))
            del fields[name]
        if not fields:
            raise DataError("holds no numbered images")
        if _ENERGY_IMAGE.fullmatch(files[0]):
            raise DataError("holds an energy image for each view, and not the frames of a walk")
        names = sorted(fields, key=len)  # Of "7.png" and "7 - Copy.png", the first is the frame.
        numbered: dict[int, str] = {}
        for from_end in range(1, 1 + min(map(len, fields.values()))):
            choice = {int(fields[name][-from_end]): name for name in reversed(names)}
            numbered = max(numbered, choice, key=len)
            if len(numbered) == len(names):
                break
        for name in sorted(fields.keys() - numbered.values()):
            twin = numbered.get(int(fields[name][-1])) or numbered.get(int(fields[name][0]))
            reason = f"{name} and {twin} have the same frame number"
            if 4 * len(numbered) < 3 * len(names):
                raise DataError(reason)
            self.skips.append(Skip("stray path", f"{self._path}/{name}", reason))
        return sorted(numbered.items())


def read_file(root: Path, location: Location) -> bytes:
    """The bytes of one file, on disk or in an archive."""
    return WalkReader(root, location.path, location).content()


def in_reading_order(readers: list[WalkReader]) -> Iterator[int]:
    """The index of each reader, when it is ready to be read.

    Records in a compressed tar must all be in the same one, which is read forward, once.
    """
    archive = readers[0]._location.sequential_archive if readers else None
    if archive is None:
        yield from range(len(readers))
        return
    with ExitStack() as stack:
        read = None
        for run in _interleaved_runs(readers):
            held: dict[int, bytes] = {}
            problem = ""
            try:
                read = read or stack.enter_context(open_archive(archive))
                for member in _members_of([readers[index] for index in run]):
                    held[member.offset] = read(member)
            except DataError as error:
                problem = str(error)
            for index in run:
                readers[index]._held, readers[index]._problem = held, problem
                yield index
                readers[index]._held = None


def _interleaved_runs(readers: list[WalkReader]) -> list[list[int]]:
    """Runs of readers whose files are mixed in the archive. Most are one reader each."""
    runs: list[list[int]] = []
    end = -1
    for index in sorted(range(len(readers)), key=lambda index: readers[index]._extent):
        first, last = readers[index]._extent
        if first > end:
            runs.append([])
        runs[-1].append(index)
        end = max(end, last)
    return runs


def _members_of(readers: list[WalkReader]) -> list[Member]:
    """All their files in the archive's order, if that is not too much to hold at once."""
    size = sum(reader._total_bytes for reader in readers)
    if size > MAX_FILE_BYTES:
        raise DataError(
            f"reading it from a compressed tar would hold {format_bytes(size)} at once, over the "
            f"limit of {format_bytes(MAX_FILE_BYTES)}; unpack the archive first"
        )
    tables = filter(None, (reader._location.members for reader in readers))
    members = {member for table in tables for member in table.by_name().values()}
    return sorted(members, key=lambda member: member.offset)


def file_fingerprint(file: str) -> tuple[int, int, int] | None:
    """Changes whenever the file does. It is ``None`` for a missing one."""
    try:
        status = os.stat(file)
    except OSError:
        return None
    # Copying tools restore the time of modification, but cannot set the time of change.
    return status.st_size, status.st_mtime_ns, status.st_ctime_ns


def _read(file: str) -> bytes:
    # Three system calls and a fourth to see the end; open() makes seven, which shows in `pack`.
    try:
        handle = os.open(file, _READ_FLAGS)
        try:
            parts = [os.read(handle, _FIRST_READ)]
            while parts[-1]:
                size = _FIRST_READ
                if len(parts[-1]) >= _FIRST_READ or len(parts) > 1:
                    size = max(os.fstat(handle).st_size, sum(map(len, parts)))
                    check_file(size)
                parts.append(os.read(handle, min(size, 1 << 22)))
            return b"".join(parts)
        finally:
            os.close(handle)
    except OSError as error:
        raise DataError(error.strerror or str(error)) from error
