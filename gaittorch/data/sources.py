"""The frames of one record, in order, from image files or an array, on disk or in an archive."""

import os
import re
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from numpy.typing import NDArray

from gaittorch.data.archives import Member, opened
from gaittorch.data.arrays import load_array
from gaittorch.data.chunks import Chunk, chunked
from gaittorch.data.filenames import is_array, is_image, is_note, is_walk
from gaittorch.data.images import decode
from gaittorch.data.limits import MOST_FILE_BYTES, check_file, check_frames
from gaittorch.data.records import UNREADABLE, Skip
from gaittorch.data.scanning import Place, images_in
from gaittorch.runtime.errors import DataError
from gaittorch.runtime.files import digest
from gaittorch.runtime.memory import format_bytes

# Without O_NONBLOCK, a pipe with an image's name would wait for ever.
_READ_FLAGS = os.O_RDONLY | getattr(os, "O_BINARY", 0) | getattr(os, "O_NONBLOCK", 0)
_ENERGY_IMAGE = re.compile(r"\d{3}-(nm|bg|cl)-\d\d-\d{3}\.png")
_ENERGY_NAME = re.compile(r"(?<![a-z])gei\.\w+$", re.IGNORECASE)
_DIGITS = re.compile(r"[0-9]{1,18}")


class Source:
    """A record's files.

    Attributes:
        aligned: Whether the frames are to be taken as they are.
        stamp: Changes whenever a file is added, removed, renamed or written to.
        skips: The files that ``chunks`` could not use.
    """

    def __init__(self, root: Path, path: str, place: Place, chunk_bytes: int) -> None:
        self._path, self._place, self._chunk_bytes = path, place, chunk_bytes
        self._problem = ""
        self._files: dict[str, str] = {}
        self._held: dict[int, bytes] | None = None
        self.aligned = place.aligned
        self.skips: list[Skip] = []
        if place.members:
            members = sorted(place.members.by_name().items())
            states: list[Any] = [(name, member.size, member.checksum) for name, member in members]
            offsets = [member.offset for _, member in members]
            self._extent = min(offsets), max(offsets), sum(member.size for _, member in members)
        else:
            location = str(root / place.path)
            try:
                if is_walk(place.path) or is_note(Path(place.path).name):
                    self._files = {"": location}
                else:
                    self._files = {name: f"{location}/{name}" for name in images_in(location)}
            except OSError as error:
                self._problem = error.strerror or str(error)
            states = [(name, stamp(file)) for name, file in self._files.items()]
        self.stamp = digest(states, self.aligned)

    def chunks(self) -> Iterator[Chunk]:
        """The frames, a few megabytes at a time. Raises ``DataError`` if there are none."""
        if is_image(self._path):
            raise DataError(
                "is one image, and no energy image; give the folder of the walk's frames"
            )
        if is_array(self._path):
            yield from self._array_chunks()
        else:
            with self._opened() as (names, read):
                yield from chunked(self._decoded(names, read), self._chunk_bytes)

    def content(self) -> bytes:
        """The bytes of a record that is one file."""
        with self._opened() as (names, read):
            return read(names[0])

    @contextmanager
    def _opened(self) -> Iterator[tuple[list[str], Callable[[str], bytes]]]:
        """The names of the files, and a function that reads one."""
        if self._problem:
            raise DataError(self._problem)
        if not self._place.members:
            yield list(self._files), lambda name: _read(self._files[name])
            return
        members, held = self._place.members.by_name(), self._held
        if held is not None:
            yield sorted(members), lambda name: held[members[name].offset]
            return
        with opened(self._place.members.archive) as read:
            yield sorted(members), lambda name: read(members[name])

    def _array_chunks(self) -> Iterator[Chunk]:
        frames = load_array(self._path, self.content())
        step = max(1, self._chunk_bytes // (frames[:1].nbytes or 1))
        for start in range(0, len(frames), step):
            part = frames[start : start + step]
            yield Chunk(list(range(start + 1, start + 1 + len(part))), part, part.shape[1:])

    def _decoded(
        self, names: list[str], read: Callable[[str], bytes]
    ) -> Iterator[tuple[int, NDArray[Any]]]:
        check_frames(len(names))
        wanted = self._place.frames
        for number, name in self._numbered(names):
            try:
                if wanted is None or number in wanted:
                    yield number, decode(read(name))
            except DataError as error:
                self.skips.append(Skip(UNREADABLE, f"{self._path}/{name}", str(error)))

    def _numbered(self, files: list[str]) -> list[tuple[int, str]]:
        """Each file with its frame number: the last number in the names that tells them apart."""
        fields = {name: _DIGITS.findall(name) for name in files}
        for name in [name for name, found in fields.items() if not found]:
            self.skips.append(Skip("stray path", f"{self._path}/{name}", "has no frame number"))
            del fields[name]
        for name in list(filter(_ENERGY_NAME.search, fields)):
            self.skips.append(Skip("stray path", f"{self._path}/{name}", "is an energy image"))
            del fields[name]
        if not fields:
            raise DataError("holds no numbered images")
        if _ENERGY_IMAGE.fullmatch(files[0]):
            raise DataError("holds an energy image for each view, and not the frames of a walk")
        names = sorted(fields, key=len)  # Of "7.png" and "7 - Copy.png", the first is the frame.
        numbered: dict[int, str] = {}
        for place in range(1, 1 + min(map(len, fields.values()))):
            choice = {int(fields[name][-place]): name for name in reversed(names)}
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


def in_reading_order(sources: list[Source]) -> Iterator[int]:
    """The index of each source, when it is ready to be read.

    Sources in a compressed tar must all be in the same one, which is read forward, once.
    """
    members = sources[0]._place.members if sources else None
    if not (members and members.sequential):
        yield from range(len(sources))
        return
    with ExitStack() as stack:
        read = None
        for run in _interleaved(sources):
            held: dict[int, bytes] = {}
            problem = ""
            try:
                read = read or stack.enter_context(opened(members.archive))
                for member in _members_of([sources[index] for index in run]):
                    held[member.offset] = read(member)
            except DataError as error:
                problem = str(error)
            for index in run:
                sources[index]._held, sources[index]._problem = held, problem
                yield index
                sources[index]._held = None


def _interleaved(sources: list[Source]) -> list[list[int]]:
    """Runs of sources whose files are mixed in the archive. Most are one source each."""
    runs: list[list[int]] = []
    end = -1
    for index in sorted(range(len(sources)), key=lambda index: sources[index]._extent):
        first, last, _ = sources[index]._extent
        if first > end:
            runs.append([])
        runs[-1].append(index)
        end = max(end, last)
    return runs


def _members_of(sources: list[Source]) -> list[Member]:
    if (size := sum(source._extent[2] for source in sources)) > MOST_FILE_BYTES:
        raise DataError(
            f"reading it from a compressed tar would hold {format_bytes(size)} at once, over the "
            f"limit of {format_bytes(MOST_FILE_BYTES)}; unpack the archive first"
        )
    tables = filter(None, (source._place.members for source in sources))
    members = {member for table in tables for member in table.by_name().values()}
    return sorted(members, key=lambda member: member.offset)


def stamp(file: str) -> tuple[int, int, int] | None:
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
            parts = [os.read(handle, 1 << 16)]
            while parts[-1]:
                if len(parts) > 1:
                    check_file(max(os.fstat(handle).st_size, sum(map(len, parts))))
                parts.append(os.read(handle, 1 << 16 if len(parts) == 1 else 1 << 22))
            return b"".join(parts)
        finally:
            os.close(handle)
    except OSError as error:
        raise DataError(error.strerror or str(error)) from error
