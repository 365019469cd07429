"""Recognising a data set from its paths, at whichever level the user points."""

import os
import re
from collections import Counter, defaultdict
from dataclasses import dataclass, replace
from pathlib import Path, PurePosixPath

from gaittorch.data.filenames import (
    EXPORT_MARK,
    SYNTHETIC_MARK,
    is_archive,
    is_image,
    is_pickle,
    is_video,
)
from gaittorch.data.id_lists import cut_into_views
from gaittorch.data.images import suffix
from gaittorch.data.manifest import read_manifest
from gaittorch.data.records import Record, Skip, counted, natural_key
from gaittorch.data.scanning import Place, Tree, marks_above, scan
from gaittorch.runtime.errors import DataError, check_choice

_WALK = r"(?P<condition>[^/]*?)[-_]?(?P<take>\d*)"
_CASIA_B = r"(?P<subject>\d{3})/(?P<condition>nm|bg|cl)-(?P<take>\d\d)/(?P<view>\d{3})"
_MVLP_VIEW = r"(?P<view>0(00|15|30|45|60|75|90)|1(80|95)|2(10|25|40|55|70))-(?P<take>0[01])"

# The folders whose images are each a walk, and the names of those images.
_ENERGY_IMAGES = {
    "casia-b-gei": (
        r"(?P<subject>\d{3})/(?P<condition>nm|bg|cl)-(?P<take>\d\d)",
        r"\d{3}-\w\w-\d\d-(?P<view>0(00|18|36|54|72|90)|1(08|26|44|62|80))\.\w+",
    ),
    "ou-mvlp-gei": (_MVLP_VIEW, r"(?P<subject>\d{5})\.\w+"),
}
ENERGY_LAYOUTS = tuple(_ENERGY_IMAGES)

# Each pattern matches the end of the path of a folder of frames, or of a file that is a walk. The
# first to match claims it. The condition "bkgrd" marks the empty scene of a subject and view.
PATTERNS = {
    "casia-b": _CASIA_B,
    "casia-c": r"(?P<subject>\d{3})/(?P<condition>f[nsqb])(?P<take>\d\d)",
    "casia-a": r"(?P<subject>[^/]+)/(?P<view>00|45|90)_(?P<take>[1-4])",
    "ou-treadmill-a": r"(?P<subject>\d{5})/(?P<take>gallery|probe)_(?P<condition>\d+km)",
    "ou-lp": r"Seq\d\d/(?P<subject>\d{7})",
    "ou-mvlp": r"Silhouette_(?P<view>\d{3})-(?P<take>\d\d)/(?P<subject>\d{5})",
    "mobo": r"(?P<subject>\d{5})/(?P<condition>slowWalk|fastWalk|incline|ball)/(?P<view>vr\d\d_\d)",
    "casia-b-video": r"(?P<subject>\d{3})-(?P<condition>nm|bg|cl|bkgrd)(-(?P<take>\d\d))?"
    r"-(?P<view>\d{3})\.avi",
    "casia-c-video": r"\d\d(?P<subject>\d{3})(?P<condition>f[nsqb])(?P<take>\d\d)\.avi",
    "kth": r"person(?P<subject>\d\d)_walking_(?P<condition>d\d)(_uncomp)?\.avi",
    "opengait": rf"(?P<subject>[^/]+)/{_WALK}/(?P<view>[^/]+)/(?P=view)\.pkl",
    **{name: "/".join(parts) for name, parts in _ENERGY_IMAGES.items()},
}
FRAME_RATES = {
    "casia-a": 25.0,
    "casia-b": 25.0,
    "casia-c": 25.0,
    "ou-treadmill-a": 60.0,
    "ou-lp": 30.0,
    "ou-mvlp": 25.0,
    "mobo": 30.0,
}
LAYOUTS = (*PATTERNS, "folders", "manifest")

_ADVICE = (
    "Expected person/walk.mp4, person/walk/0001.png, a CASIA, OU-ISIR or OpenGait tree, a zip or "
    "tar of those, a CSV manifest, or a store (see docs/data.md)."
)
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
    """The records under a root, before any frame is decoded.

    Attributes:
        root: The folder that the records' paths start from.
        places: Where the files of each record's path are.
    """

    source: Path
    root: Path
    layout: str
    records: list[Record]
    places: dict[str, Place]
    skips: list[Skip]
    synthetic: bool


def discover(data: Path, layout: str | None = None, workers: int | None = None) -> Listing:
    """List the records of a folder, an archive or a manifest."""
    if layout is not None:
        check_choice("layout", layout, LAYOUTS)
    if not data.exists():
        raise DataError(f"{data} does not exist.")
    # Not resolved: a link's own name may be the label, as in alice -> /disk/0042.
    data = Path(os.path.abspath(data))
    if layout == "manifest" and data.is_dir():
        raise DataError(f"{data} is a folder. For the manifest layout, give the CSV file itself.")
    if layout == "manifest" or (data.is_file() and suffix(data.name) in (".csv", ".tsv", ".txt")):
        records, skips = read_manifest(data)
        places = {record.path: Place(record.path) for record in records}
        tree = Tree(data.parent, places, marks_above(data.parent), skips)
        return _listing(data, "manifest", records, tree)
    single = is_image(data.name) and any(
        _ending(PATTERNS[name]).search(data.as_posix()) for name in ENERGY_LAYOUTS
    )
    if not (
        data.is_dir() or single or any(it(data.name) for it in (is_pickle, is_video, is_archive))
    ):
        raise DataError(f"{data} is not a folder, a video, a pickle or a manifest. {_ADVICE}")

    tree = scan(data, workers)
    if not tree.places:
        found = f" It has {tree.skips[0].path}: {tree.skips[0].reason}." if tree.skips else ""
        raise DataError(f"{data} holds no videos, silhouette images or pickles.{found} {_ADVICE}")
    if not single:
        _list_energy_images(tree, layout)
    paths = sorted(tree.places)
    layout, records = _recognise(tree.root, paths, layout)
    if not records:
        raise DataError(f"nothing in {data} fits the {layout} layout; it has {paths[0]}.")
    tree.skips.extend(
        Skip("stray path", path, f"does not fit the {layout} layout")
        for path in sorted(tree.places.keys() - {record.path for record in records})
    )
    if layout == "ou-lp":
        records = cut_into_views(records, tree)
    _check_distinct(records)
    scenes = {(r.subject, r.view): r.path for r in records if r.condition == "bkgrd"}
    records = [
        replace(record, background=scenes.get((record.subject, record.view), ""))
        for record in records
        if record.condition != "bkgrd"
    ]
    return _listing(data, layout, records, tree)


def _listing(data: Path, layout: str, records: list[Record], tree: Tree) -> Listing:
    marks = [tree.root / path for path in tree.notes]
    if exports := {mark.parent for mark in marks if mark.name == EXPORT_MARK}:
        for path in filter(is_pickle, tree.places):
            aligned = not exports.isdisjoint((tree.root / path).parents)
            tree.places[path] = tree.places[path]._replace(aligned=aligned)
    synthetic = any(mark.name == SYNTHETIC_MARK for mark in marks)
    return Listing(data, tree.root, layout, _in_order(records), tree.places, tree.skips, synthetic)


def _ending(pattern: str) -> re.Pattern[str]:
    return re.compile(f"/{pattern}$", re.IGNORECASE)


def _whole(root: str, path: str) -> str:
    return root if path == "." else f"{root}/{path}"


def _list_energy_images(tree: Tree, layout: str | None) -> None:
    """Replace each folder of energy images with its files."""
    root = tree.root.as_posix()
    for name, (folder, image) in _ENERGY_IMAGES.items():
        fits = _ending(folder).search
        for path in [p for p in tree.places if layout in (None, name) and fits(_whole(root, p))]:
            images = tree.images(path)
            named = sum(bool(_ending(image).search(f"/{file}")) for file in images)
            if 2 * named > len(images):
                del tree.places[path]
                tree.places.update(images)


def _recognise(root: Path, paths: list[str], layout: str | None) -> tuple[str, list[Record]]:
    patterns = {
        name: _ending(pattern) for name, pattern in PATTERNS.items() if layout in (None, name)
    }
    claimed = defaultdict(list)
    above = root.as_posix()
    for path in paths:
        whole = _whole(above, path)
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
