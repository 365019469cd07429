"""Recognising a data set from its paths, at whichever level the user points."""

import os
import re
from collections import Counter, defaultdict
from dataclasses import dataclass, replace
from pathlib import Path, PurePosixPath

from gaittorch.data.images import IMAGE_SUFFIXES, suffix
from gaittorch.data.manifest import read_manifest
from gaittorch.data.records import Record, Skip, counted, natural_key
from gaittorch.data.sources import PICKLE_SUFFIXES, is_clutter, is_video
from gaittorch.runtime.errors import DataError, check_choice

SYNTHETIC_MARK = "SYNTHETIC.txt"

_WALK = r"(?P<condition>[^/]*?)[-_]?(?P<take>\d*)"
_CASIA_B = r"(?P<subject>\d{3})/(?P<condition>nm|bg|cl)-(?P<take>\d\d)/(?P<view>\d{3})"

# Each pattern matches the end of the path of a folder of frames, a pickle or a video. The first
# to match claims it. The condition "bkgrd" marks the empty scene of a subject and view.
PATTERNS = {
    "casia-b": _CASIA_B,
    "casia-c": r"(?P<subject>\d{3})/(?P<condition>f[nsqb])(?P<take>\d\d)",
    "casia-a": r"(?P<subject>[^/]+)/(?P<view>00|45|90)_(?P<take>[1-4])",
    "ou-treadmill-a": r"(?P<subject>\d{5})/(?P<take>gallery|probe)_(?P<condition>\d+km)",
    "mobo": r"(?P<subject>\d{5})/(?P<condition>slowWalk|fastWalk|incline|ball)/(?P<view>vr\d\d_\d)",
    "casia-b-video": r"(?P<subject>\d{3})-(?P<condition>nm|bg|cl|bkgrd)(-(?P<take>\d\d))?"
    r"-(?P<view>\d{3})\.avi",
    "casia-c-video": r"\d\d(?P<subject>\d{3})(?P<condition>f[nsqb])(?P<take>\d\d)\.avi",
    "kth": r"person(?P<subject>\d\d)_walking_(?P<condition>d\d)(_uncomp)?\.avi",
    "opengait": rf"(?P<subject>[^/]+)/{_WALK}/(?P<view>[^/]+)/(?P=view)\.pkl",
}
FRAME_RATES = {
    "casia-a": 25.0,
    "casia-b": 25.0,
    "casia-c": 25.0,
    "ou-treadmill-a": 60.0,
    "mobo": 30.0,
}
LAYOUTS = (*PATTERNS, "folders", "manifest")

_ADVICE = (
    "Expected person/walk.mp4, person/walk/0001.png, a CASIA or OpenGait tree, a CSV manifest, "
    "or a store (see docs/data.md)."
)
_ARCHIVES = (".zip", ".tar", ".gz", ".tgz", ".xz", ".rar", ".7z")
_SPLIT_NAMES = (
    "train",
    "training",
    "val",
    "validation",
    "test",
    "gallery",
    "probe",
    "probes",
    "query",
)


@dataclass(frozen=True)
class Listing:
    """The records under a root, before any file is opened.

    Attributes:
        files: The number of files of each record's path, as a measure of its work.
    """

    source: Path
    layout: str
    records: list[Record]
    files: dict[str, int]
    skips: list[Skip]

    @property
    def root(self) -> Path:
        """The folder that the records' paths start from."""
        return self.source.parent if self.source.is_file() else self.source

    @property
    def synthetic(self) -> bool:
        return any((folder / SYNTHETIC_MARK).exists() for folder in (self.root, *self.root.parents))


def discover(data: Path, layout: str | None = None) -> Listing:
    """List the records of a folder or a manifest."""
    if layout is not None:
        check_choice("layout", layout, LAYOUTS)
    if not data.exists():
        raise DataError(f"{data} does not exist.")
    # Not resolved: a link's own name may be the label, as in alice -> /disk/0042.
    data = Path(os.path.abspath(data))
    if layout == "manifest" or (data.is_file() and suffix(data.name) in (".csv", ".tsv", ".txt")):
        records, skips = read_manifest(data)
        return Listing(data, "manifest", _in_order(records), {}, skips)
    if not (data.is_dir() or _is_walk_file(data.name)):
        raise DataError(f"{data} is not a folder, a video, a pickle or a manifest. {_ADVICE}")

    files, skips = _scan(data) if data.is_dir() else ({data.name: 1}, [])
    if not files:
        found = f" It has {skips[0].path}: {skips[0].reason}." if skips else ""
        raise DataError(f"{data} holds no videos, silhouette images or pickles.{found} {_ADVICE}")
    layout, records = _recognise(data if data.is_dir() else data.parent, list(files), layout)
    if not records:
        raise DataError(f"nothing in {data} fits the {layout} layout; it has {next(iter(files))}.")
    skips += [
        Skip("stray path", path, f"does not fit the {layout} layout")
        for path in sorted(files.keys() - {record.path for record in records})
    ]
    _check_distinct(records)
    scenes = {(r.subject, r.view): r.path for r in records if r.condition == "bkgrd"}
    records = [
        replace(record, background=scenes.get((record.subject, record.view), ""))
        for record in records
        if record.condition != "bkgrd"
    ]
    return Listing(data, layout, _in_order(records), files, skips)


def _is_walk_file(name: str) -> bool:
    return suffix(name) in PICKLE_SUFFIXES or is_video(name)


def _scan(root: Path) -> tuple[dict[str, int], list[Skip]]:
    """Every video, pickle and folder of images, with its number of files."""
    files: dict[str, int] = {}
    skips: list[Skip] = []

    def visit(folder: str, relative: str, above: frozenset[tuple[int, int]]) -> None:
        try:
            status = os.stat(folder)
            if (identity := (status.st_dev, status.st_ino)) in above:
                return  # A link back up the tree.
            entries = list(os.scandir(folder))
        except OSError as error:
            skips.append(Skip("unreadable folder", relative or ".", error.strerror or ""))
            return
        images = 0
        for entry in entries:
            if is_clutter(entry.name):
                continue
            ending = suffix(entry.name)
            if ending in IMAGE_SUFFIXES:
                images += 1
            elif entry.is_dir():
                visit(entry.path, f"{relative}{entry.name}/", above | {identity})
            elif _is_walk_file(entry.name):
                files[relative + entry.name] = 1
            elif entry.is_symlink() and not Path(entry.path).exists():
                skips.append(Skip("broken link", relative + entry.name, "its target is missing"))
            elif ending in _ARCHIVES:
                skips.append(Skip("archive", relative + entry.name, "unpack it first"))
        if images:
            files[relative.rstrip("/") or "."] = images

    visit(str(root), "", frozenset())
    return dict(sorted(files.items())), sorted(skips, key=lambda skip: skip.path)


def _recognise(root: Path, paths: list[str], layout: str | None) -> tuple[str, list[Record]]:
    patterns = {
        name: re.compile(f"/{pattern}$", re.IGNORECASE)
        for name, pattern in PATTERNS.items()
        if layout in (None, name)
    }
    claimed = defaultdict(list)
    above = root.as_posix()
    for path in paths:
        whole = above if path == "." else f"{above}/{path}"
        for name, pattern in patterns.items():
            if match := pattern.search(whole):
                labels = match.groupdict("")
                claimed[name].append(Record.labelled(path=path, **labels))
                break
    if len(claimed) > 1:
        examples = ", ".join(f"{name} ({records[0].path})" for name, records in claimed.items())
        raise DataError(
            f"{root} holds several data sets: {examples}. Point at one, or choose with --layout."
        )
    if layout in PATTERNS:
        return layout, claimed[layout]
    for name, records in claimed.items():
        if 2 * len(records) > len(paths):
            return name, records
    return "folders", _by_folder(root, paths, any_depth=layout == "folders")


def _by_folder(root: Path, paths: list[str], *, any_depth: bool) -> list[Record]:
    """A lab's own tree: ``person/walk``, below whatever folders all the paths share."""
    whole = {path: PurePosixPath(root.as_posix(), path).parts for path in paths}
    # Of two that are nested, such as a preview in the root or a walk's rejects, the one at the
    # usual depth is the walk.
    depths = Counter(map(len, whole.values()))
    usual = max(depths, key=lambda depth: (depths[depth], depth))
    walks = {parts for parts in whole.values() if len(parts) == usual}
    inner = {parts[:end] for parts in whole.values() for end in range(len(parts))}
    whole = {
        path: parts
        for path, parts in whole.items()
        if parts in walks or not (parts in inner or parts[:usual] in walks)
    }
    shared = len(os.path.commonprefix(list(whole.values())))  # noqa: RUF071
    depth = max(map(len, whole.values())) - shared
    shared = max(shared - max(2 - depth, 0), 0)  # The root is one person, or one walk.

    records = []
    for path, parts in whole.items():
        person, *walk = parts[shared:]
        if len(walk) > 1 and walk[0] == person:  # An archive unpacked into a folder of its name.
            del walk[0]
        if (len(walk) > 1 or (person.lower() in _SPLIT_NAMES and depth >= 2)) and not any_depth:
            raise DataError(
                f"cannot tell which folder of {path} names the person. List the walks in a CSV "
                f"manifest (see docs/data.md) or, if it is {person!r} and no two paths are views "
                "of one walk, pass --layout folders."
            )
        if walk:
            records.append(Record(person, "", "/".join(walk), "", path))
    return records


def _check_distinct(records: list[Record]) -> None:
    paths = defaultdict(list)
    for record in records:
        paths[record.name].append(record.path)
    if twice := [(name, found) for name, found in paths.items() if len(found) > 1]:
        name, found = twice[0]
        raise DataError(
            f"{counted(len(twice), 'walk')} found more than once, such as {name} in {found[0]} "
            f"and {found[1]}. Point at one copy."
        )


def _in_order(records: list[Record]) -> list[Record]:
    return sorted(
        records, key=lambda r: [natural_key(part) for part in (r.subject, r.walk, r.view)]
    )
