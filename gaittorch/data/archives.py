"""Reading zip and tar archives in place. Nothing is ever written, so no name can do harm."""

import gzip
import io
import json
import stat
import tarfile
import zipfile
import zlib
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import IO, Any, NamedTuple

from gaittorch.data import filenames
from gaittorch.data.images import suffix
from gaittorch.data.limits import check_expansion, check_file
from gaittorch.runtime.errors import DataError

_BLOCK = 1 << 20


class Member(NamedTuple):
    """A file in an archive, with all that is needed to read it without the archive's directory."""

    name: str
    offset: int
    size: int
    checksum: int
    packed_size: int = 0
    method: int = 0
    flags: int = 0

    @property
    def base(self) -> str:
        return self.name.replace("\\", "/").rpartition("/")[2]


@dataclass(frozen=True, slots=True)
class Members:
    """The images of one folder in an archive, or one other file.

    Attributes:
        sequential: Whether the archive can only be read from its start, as a compressed tar.
        table: Compressed rows, as an object for each of millions of frames would fill the memory.
    """

    archive: Path
    sequential: bool
    table: bytes

    def by_name(self) -> dict[str, Member]:
        """As in unpacking, a later member replaces an earlier one of the same name."""
        blocks = map(json.loads, gzip.decompress(self.table).splitlines())
        members = (Member(*row) for block in blocks for row in block)
        return {member.base: member for member in members}

    def only(self, member: Member) -> "Members":
        return replace(self, table=_block([member]))


class Contents(NamedTuple):
    """By path in the archive, each folder of images or other file, and its number of files.

    ``unread`` has an example of each kind of member that was left out, by the reason.
    """

    members: dict[str, Members]
    counts: dict[str, int]
    unread: dict[str, str]


def list_archive(archive: Path) -> Contents:
    """Go through an archive once. Raises ``DataError`` if it is damaged, locked or too large."""
    tables = _Tables()
    with _damage("a damaged archive, to be fetched again"):
        sequential = (_list_zip if _is_zip(archive) else _list_tar)(archive, tables)
    tables.flush()
    members = {
        path: Members(archive, sequential, bytes(table)) for path, table in tables.tables.items()
    }
    return Contents(members, tables.counts, tables.unread)


@contextmanager
def opened(archive: Path) -> Iterator[Callable[[Member], bytes]]:
    """Yield a function that reads a member. In a compressed tar, go by rising offset."""
    message = f"damaged in {archive.name}"
    with ExitStack() as stack:
        with _damage(message):
            file = _Zip(archive) if _is_zip(archive) else _open_tar(archive)
            stack.callback(file.close)

        def read(member: Member) -> bytes:
            check_file(member.size)
            with _damage(message), _stream(file, member) as stream:
                data = stream.read(member.size)
                if zlib.crc32(data) != member.checksum:
                    raise ValueError("its checksum is wrong")
                return data

        yield read


@contextmanager
def _damage(message: str) -> Iterator[None]:
    try:
        yield
    except DataError:
        raise
    except Exception as error:  # Each format and codec has errors of its own.
        cause = str(error).partition("\n")[0].rstrip(":") or type(error).__name__
        raise DataError(f"{message} ({cause})") from error


def _is_zip(archive: Path) -> bool:
    return suffix(archive.name) == ".zip"


def _stream(file: zipfile.ZipFile | tarfile.TarFile, member: Member) -> IO[bytes]:
    if isinstance(file, tarfile.TarFile):
        header = tarfile.TarInfo()
        header.offset_data, header.size = member.offset, member.size
        return file.extractfile(header)  # type: ignore[return-value]
    info = zipfile.ZipInfo(member.name)
    info.header_offset, info.file_size, info.CRC = member.offset, member.size, member.checksum
    info.compress_size, info.compress_type = member.packed_size, member.method
    info.flag_bits = member.flags
    return file.open(info)


def _block(members: list[Member]) -> bytes:
    return gzip.compress(json.dumps(members).encode() + b"\n", 1, mtime=0)


class _Tables:
    """Sorts members into tables as they come."""

    def __init__(self) -> None:
        self.tables: dict[str, bytearray] = defaultdict(bytearray)
        self.counts: Counter[str] = Counter()
        self.unread: dict[str, str] = {}
        self._path = ""
        self._run: list[Member] = []

    def path_of(self, name: str, *, regular: bool) -> str:
        """The table that a member belongs in, or nothing if it is not to be read."""
        parts = [part for part in name.replace("\\", "/").split("/") if part not in ("", ".")]
        if ".." in parts:
            self.unread.setdefault("names that lead out of it are not read", name)
        elif not parts or any(map(filenames.is_clutter, parts)):
            pass
        elif not regular:
            self.unread.setdefault("links and special files are not read", name)
        elif filenames.is_image(name):
            return "/".join(parts[:-1]) or "."
        elif filenames.is_pickle(name) or filenames.is_note(parts[-1]):
            return "/".join(parts)
        elif filenames.is_video(name) or filenames.is_archive(parts[-1]):
            self.unread.setdefault("unpack it first to use the videos or archives in it", name)
        return ""

    def add(self, path: str, member: Member) -> None:
        if path != self._path:
            self.flush()
        self._path = path
        self._run.append(member)

    def flush(self) -> None:
        if self._run:
            self.tables[self._path] += _block(self._run)
            self.counts[self._path] += len(self._run)
            self._run = []


class _Sink:
    """Stands in for the list and the dictionary in which ``ZipFile`` would keep every member."""

    def __init__(self, append: Callable[[zipfile.ZipInfo], None]) -> None:
        self.append = append

    def __setitem__(self, name: str, info: zipfile.ZipInfo) -> None:
        pass

    def __iter__(self) -> Iterator[zipfile.ZipInfo]:
        return iter(())


class _Zip(zipfile.ZipFile):
    """Hands each member to ``found`` and keeps none. Without it, the directory is not read."""

    def __init__(self, file: Path, found: Callable[[zipfile.ZipInfo], None] | None = None) -> None:
        self._found = found
        super().__init__(file)

    def _RealGetContents(self) -> None:
        if self._found:
            self.filelist = self.NameToInfo = _Sink(self._found)  # type: ignore[assignment]
            super()._RealGetContents()  # type: ignore[misc]


def _list_zip(archive: Path, tables: _Tables) -> bool:
    packed, unpacked = archive.stat().st_size, 0

    def found(info: zipfile.ZipInfo) -> None:
        nonlocal unpacked
        name, is_link = info.orig_filename, stat.S_ISLNK(info.external_attr >> 16)
        if name.endswith(("/", "\\")) or not (path := tables.path_of(name, regular=not is_link)):
            return
        if info.flag_bits & 1:
            raise DataError(
                f"is encrypted; unpack it with its password, as with `7z x {archive.name}`"
            )
        # zipfile puts no bound on what the other methods expand to.
        if info.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
            raise DataError(f"is not compressed with deflate; unpack it with `7z x {archive.name}`")
        unpacked += info.file_size
        check_expansion(unpacked, packed)
        packing = info.compress_size, info.compress_type, info.flag_bits
        tables.add(path, Member(name, info.header_offset, info.file_size, info.CRC, *packing))

    _Zip(archive, found).close()
    return False


class _Header(tarfile.TarInfo):
    def _proc_member(self, archive: tarfile.TarFile) -> Any:
        # tarfile reads an extended header whole, and goes backward on a negative size.
        if self.size < 0 or (self.size > _BLOCK and not self.isreg()):
            raise ValueError(f"a header claims {self.size} bytes")
        return super()._proc_member(archive)  # type: ignore[misc]


def _open_tar(archive: Path) -> tarfile.TarFile:
    return tarfile.open(archive, tarinfo=_Header)


def _list_tar(archive: Path, tables: _Tables) -> bool:
    packed, end = archive.stat().st_size, 0
    with _open_tar(archive) as tar:
        while header := tar.next():
            tar.members.clear()  # type: ignore[attr-defined]
            if header.offset_data <= end or header.size < 0:
                raise ValueError("its members overlap")
            end = header.offset_data
            check_expansion(end + header.size, packed)
            regular = header.isreg() and not header.issparse()
            if not header.isdir() and (path := tables.path_of(header.name, regular=regular)):
                # With a checksum, as in a zip, a new archive costs only the walks that differ.
                member, checksum = Member(header.name, end, header.size, 0), 0
                with _stream(tar, member) as stream:
                    while block := stream.read(min(_BLOCK, header.size)):
                        checksum = zlib.crc32(block, checksum)
                tables.add(path, member._replace(checksum=checksum))
        # tarfile takes a broken header for the end, and a codec checks itself only at the end.
        rest: Any = tar.fileobj
        if rest.read(tarfile.BLOCKSIZE) != bytes(tarfile.BLOCKSIZE):
            raise ValueError("it is cut off, or has a broken header")
        while rest.read(_BLOCK):
            check_expansion(rest.tell(), packed)
        return not isinstance(rest, io.BufferedReader)
