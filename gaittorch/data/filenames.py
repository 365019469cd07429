"""What a file is, going by its name."""

import re

from gaittorch.data.images import IMAGE_SUFFIXES, suffix
from gaittorch.data.video import VIDEO_SUFFIXES

PICKLE_SUFFIXES = (".pkl", ".pickle")
SYNTHETIC_MARK = "SYNTHETIC.txt"
EXPORT_MARK = "gaittorch-export.json"
MARKS = (SYNTHETIC_MARK, EXPORT_MARK)
ID_LIST = re.compile(r"IDList_OULP-C\dV\d-A-(?P<view>\d\d)_(?P<take>gallery|probe)\.csv", re.I)

_ARCHIVE = re.compile(r"(.+?)\.(zip|tar|tar\.gz|tgz|tar\.bz2|tbz2?|tar\.xz|txz)", re.I)
_OTHER_ARCHIVES = (".gz", ".bz2", ".xz", ".zst", ".rar", ".7z")
_CLUTTER = frozenset(("__MACOSX", "@eaDir", "$RECYCLE.BIN"))


def is_image(name: str) -> bool:
    return suffix(name) in IMAGE_SUFFIXES


def is_pickle(name: str) -> bool:
    return suffix(name) in PICKLE_SUFFIXES


def is_video(name: str) -> bool:
    return suffix(name) in VIDEO_SUFFIXES


def is_note(name: str) -> bool:
    """Whether it is a file that tells about the walks around it."""
    return name in MARKS or bool(ID_LIST.fullmatch(name))


def is_clutter(name: str) -> bool:
    """Hidden files, and what operating systems and file servers leave in folders."""
    return name[0] == "." or name in _CLUTTER


def archive_stem(name: str) -> str:
    """``001`` for ``001.tar.gz``; empty unless it is an archive that can be read."""
    return match[1] if (match := _ARCHIVE.fullmatch(name)) else ""


def is_archive(name: str) -> bool:
    return bool(archive_stem(name)) or suffix(name) in _OTHER_ARCHIVES
