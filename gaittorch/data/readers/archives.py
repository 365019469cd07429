"""Reading zip and tar archives in place. Nothing is ever written, so no name can do harm."""

import gzip
import io
import json
import stat
import struct
import tarfile
import zipfile
import zlib
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import IO, Any, NamedTuple, Self

from gaittorch.data.readers import filenames
from gaittorch.data.readers.damage import report_damage
from gaittorch.data.readers.filenames import suffix
from gaittorch.data.readers.limits import check_expansion, check_file
from gaittorch.runtime.errors import DataError

_BLOCK = 1 << 20
# What precedes a zip's member: a signature, and at the end the lengths of two further fields.
_LOCAL_HEADER = struct.Struct("<4s22xHH")


class Member(NamedTuple):
    """A file in an archive, with all that is needed to read it without the archive's directory."""

    name: str
    offset: int
    size: int
    checksum: int
    packed_size: int = 0
    method: int = 0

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
        return replace(self, table=_compress_rows([member]))


class ArchiveContents:
    """What an archive holds, gathered as its members come.

    Attributes:
        tables: For each folder of images or other file, the ``table`` of its :class:`Members`.
        counts: The number of members in each table.
        unread: For each reason to leave members out, the name of one such member.
        sequential: Whether the archive can only be read from its start.
    """

    def __init__(self) -> None:
        self.tables: dict[str, bytearray] = defaultdict(bytearray)
        self.counts: Counter[str] = Counter()
        self.unread: dict[str, str] = {}
        self.sequential = False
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
        elif filenames.is_array(name) or filenames.is_note(parts[-1]):
            return "/".join(parts)
        elif filenames.is_video(name) or filenames.is_archive(parts[-1]):
            self.unread.setdefault("unpack it first to use the videos or archives in it", name)
        elif not filenames.is_paperwork(parts[-1]):
            self.unread.setdefault("files of other formats are not read", name)
        return ""

    def add(self, path: str, member: Member) -> None:
        if path != self._path:
            self.flush()
        self._path = path
        self._run.append(member)

    def flush(self) -> None:
        if self._run:
            self.tables[self._path] += _compress_rows(self._run)
            self.counts[self._path] += len(self._run)
            self._run = []


def list_archive(archive: Path) -> ArchiveContents:
    """Go through an archive once. Raises ``DataError`` if it is damaged, locked or too large."""
    contents = ArchiveContents()
    with report_damage("a damaged archive, to be fetched again"):
        list_members = _list_zip if _is_zip(archive) else _list_tar
        list_members(archive, contents)
    contents.flush()
    return contents


@contextmanager
def open_archive(archive: Path) -> Iterator[Callable[[Member], bytes]]:
    """Yield a function that reads a member. In a compressed tar, go by rising offset."""
    message = f"damaged in {archive.name}"
    with ExitStack() as stack:
        file: IO[bytes] | tarfile.TarFile
        with report_damage(message):
            file = archive.open("rb") if _is_zip(archive) else _open_tar(archive)
            stack.callback(file.close)

        def read(member: Member) -> bytes:
            check_file(max(member.size, member.packed_size))
            with report_damage(message):
                if isinstance(file, tarfile.TarFile):
                    data = _tar_member(file, member).read(member.size)
                else:
                    data = _zip_member(file, member)
                if zlib.crc32(data) != member.checksum:
                    raise ValueError("its checksum is wrong")
                return data

        yield read


def _is_zip(archive: Path) -> bool:
    return suffix(archive.name) == ".zip"


def _zip_member(file: IO[bytes], member: Member) -> bytes:
    """``ZipFile`` would parse the whole directory for each walk: seconds, in a large set."""
    file.seek(member.offset)
    signature, name_length, extra_length = _LOCAL_HEADER.unpack(file.read(_LOCAL_HEADER.size))
    if signature != b"PK\3\4":
        raise ValueError("its header is broken")
    file.seek(name_length + extra_length, io.SEEK_CUR)
    packed = file.read(member.packed_size)
    if member.method == zipfile.ZIP_STORED:
        return packed
    # One more, because a limit of 0 would mean none.
    return zlib.decompressobj(-zlib.MAX_WBITS).decompress(packed, member.size + 1)


def _tar_member(tar: tarfile.TarFile, member: Member) -> IO[bytes]:
    header = tarfile.TarInfo()
    header.offset_data, header.size = member.offset, member.size
    return tar.extractfile(header)  # type: ignore[return-value]


def _compress_rows(members: list[Member]) -> bytes:
    return gzip.compress(json.dumps(members).encode() + b"\n", 1, mtime=0)


def _list_zip(archive: Path, contents: ArchiveContents) -> None:
    packed, unpacked = archive.stat().st_size, 0
    command = f"`7z x {archive.name}`"
    with zipfile.ZipFile(archive) as file:
        infos = file.infolist()
    for info in infos:
        name, is_link = info.filename, stat.S_ISLNK(info.external_attr >> 16)
        if name.endswith(("/", "\\")) or not (path := contents.path_of(name, regular=not is_link)):
            continue
        if info.flag_bits & 1:
            raise DataError(f"is encrypted; unpack it with its password, as with {command}")
        if info.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
            raise DataError(f"is not compressed with deflate; unpack it with {command}")
        unpacked += info.file_size
        check_expansion(unpacked, packed)
        packing = info.compress_size, info.compress_type
        contents.add(path, Member(name, info.header_offset, info.file_size, info.CRC, *packing))


class _LimitedFile:
    """A file that gives only as much as any honest header needs."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file, self.seek, self.tell = file, file.seek, file.tell
        self._allowance = _BLOCK

    def read(self, size: int) -> bytes:
        if not 0 <= size <= self._allowance:
            raise ValueError(f"a header claims over {_BLOCK:,} bytes")
        self._allowance -= size
        return self._file.read(size)


class _BoundedHeader(tarfile.TarInfo):
    """``tarfile`` by itself reads an extended header of any size into memory."""

    @classmethod
    def fromtarfile(cls, tar: Any) -> Self:
        file, tar.fileobj = tar.fileobj, _LimitedFile(tar.fileobj)
        try:
            return super().fromtarfile(tar)
        finally:
            tar.fileobj = file


def _open_tar(archive: Path) -> tarfile.TarFile:
    return tarfile.open(archive, tarinfo=_BoundedHeader)


def _list_tar(archive: Path, contents: ArchiveContents) -> None:
    packed, end = archive.stat().st_size, 0
    with _open_tar(archive) as tar:
        while header := tar.next():
            tar.members.clear()  # type: ignore[attr-defined]
            if header.offset_data <= end or header.size < 0:
                raise ValueError("its members overlap")
            end = header.offset_data
            check_expansion(end + header.size, packed)
            regular = header.isreg() and not header.issparse()
            if not header.isdir() and (path := contents.path_of(header.name, regular=regular)):
                # With a checksum, as in a zip, a new archive costs only the walks that differ.
                member, checksum = Member(header.name, end, header.size, 0), 0
                with _tar_member(tar, member) as stream:
                    while block := stream.read(min(_BLOCK, header.size)):
                        checksum = zlib.crc32(block, checksum)
                contents.add(path, member._replace(checksum=checksum))
        # tarfile takes a broken header for the end, and a codec checks itself only at the end.
        rest: Any = tar.fileobj
        if rest.read(tarfile.BLOCKSIZE) != bytes(tarfile.BLOCKSIZE):
            raise ValueError("it is cut off, or has a broken header")
        while rest.read(_BLOCK):
            check_expansion(rest.tell(), packed)
        contents.sequential = not isinstance(rest, io.BufferedReader)
