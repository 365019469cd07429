"""What a file is, going by its name."""

import re

_IMAGES = {".png", ".jpg", ".jpeg", ".bmp", ".pbm", ".pgm", ".ppm"}
_IMAGES |= {".tif", ".tiff", ".webp", ".gif"}
_VIDEOS = {".avi", ".mp4", ".m4v", ".mov", ".mkv", ".webm", ".mpg", ".mpeg", ".wmv", ".3gp", ".flv"}
_VIDEOS |= {".ts", ".mts", ".m2ts"}
_PICKLES = {".pkl", ".pickle"}
_ARRAYS = {*_PICKLES, ".npy", ".npz"}
SYNTHETIC_MARK = "SYNTHETIC.txt"
SYNTHETIC_NOTICE = "Synthetic walkers from gaittorch: not real people.\n"
EXPORT_MARK = "gaittorch-export.json"
MARKS = (SYNTHETIC_MARK, EXPORT_MARK)
ID_LIST = re.compile(r"IDList_OULP-C\dV\d-A-(?P<view>\d\d)_(?P<take>gallery|probe)\.csv", re.I)

_ARCHIVE = re.compile(r"(.+?)\.(zip|tar|tar\.(gz|bz2|xz|zst)|tgz|tbz2?|txz|tzst)", re.I)
_OTHER_ARCHIVES = (".gz", ".bz2", ".xz", ".zst", ".rar", ".7z")
_PAPERWORK = re.compile(
    r".*\.(txt|md|rst|pdf|docx?|html?|csv|tsv|xlsx?|json|xml|ya?ml|toml|ini|cfg|log|db|md5|sha\d*"
    r"|py|pyc|ipynb|sh|bat|m|svg|tex|bib|url|lnk|safetensors)|readme|licen[cs]e|\w+sums",
    re.I,
)
_CLUTTER = frozenset(("__MACOSX", "@eaDir", "$RECYCLE.BIN"))


def suffix(name: str) -> str:
    return name[name.rfind(".") :].lower()


def is_image(name: str) -> bool:
    return suffix(name) in _IMAGES


def is_pickle(name: str) -> bool:
    return suffix(name) in _PICKLES


def is_array(name: str) -> bool:
    return suffix(name) in _ARRAYS


def is_video(name: str) -> bool:
    return suffix(name) in _VIDEOS


def is_walk(name: str) -> bool:
    """Whether it is a file that can hold a whole walk."""
    return is_array(name) or is_video(name) or is_image(name)


def is_paperwork(name: str) -> bool:
    """Whether it is a document, a table or code, and so surely no walk."""
    return bool(_PAPERWORK.fullmatch(name))


def is_note(name: str) -> bool:
    """Whether it is a file that tells about the walks around it."""
    return name in MARKS or bool(ID_LIST.fullmatch(name))


def is_clutter(name: str) -> bool:
    """Hidden files, and what operating systems and file servers leave in folders."""
    return name[0] == "." or name in _CLUTTER


def archive_stem(name: str) -> str:
    """``001`` for ``001.tar.gz``; empty unless it is an archive that can be read."""
    match = _ARCHIVE.fullmatch(name)
    return match[1] if match else ""


def is_archive(name: str) -> bool:
    return bool(archive_stem(name)) or suffix(name) in _OTHER_ARCHIVES
