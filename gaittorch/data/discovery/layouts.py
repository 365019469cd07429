"""Recognising a data set from its paths, at whichever level the user points."""

import os
import re
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import median

from gaittorch.data.discovery import energy_files, own_trees
from gaittorch.data.discovery.companions import drop_other_arrays, keep_one_array_each
from gaittorch.data.discovery.exported_trees import export_marks, restore_origins
from gaittorch.data.discovery.id_lists import cut_into_views
from gaittorch.data.discovery.manifest import read_manifest
from gaittorch.data.discovery.scanning import FileTree, join_paths, marks_above, scan
from gaittorch.data.names import natural_key
from gaittorch.data.readers.filenames import SYNTHETIC_MARK, is_archive, is_array, is_image, is_walk
from gaittorch.data.readers.limits import MIN_FRAMES
from gaittorch.data.readers.walk_files import Location
from gaittorch.data.records import Record, Skip, standard_record
from gaittorch.data.wording import format_count, summarise_skips
from gaittorch.runtime.errors import DataError, check_choice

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
_OWN_ENERGY = "energy-images"
_MANIFESTS = (".csv", ".tsv", ".txt")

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
    # These names are plain from any level. Others need the depth of the whole tree.
    "opengait": r"[^/]+/[^/]+/((?P<view>[^/]+)/(?P=view)"
    r"|(?P<last>\d{3}(-far|-near)?|\d\d_\d|seq\d+)/(?=[^/]*sil)([^/]*[-_])?(?P=last)([-_][^/]*)?)"
    r"\.(pkl|pickle|np[yz])",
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
LAYOUTS = (*PATTERNS, "folders", "views", _OWN_ENERGY, "manifest")

_ADVICE = (
    "Expected person/walk.mp4, person/walk/0001.png, a CASIA, OU-ISIR or OpenGait tree, a zip or "
    "tar of those, a CSV manifest, or a store (see docs/data.md)."
)


@dataclass(frozen=True)
class Listing:
    """The records under a root, before any frame is decoded.

    Attributes:
        root: The folder that the records' paths start from.
        locations: Where the files of each record's path are.
        energy: Whether each record is one energy image.
    """

    source: Path
    root: Path
    layout: str
    records: list[Record]
    locations: dict[str, Location]
    skips: list[Skip]
    synthetic: bool
    energy: bool = False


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
    if layout == "manifest" or (data.is_file() and data.name.lower().endswith(_MANIFESTS)):
        return _manifest_listing(data)
    if not (data.is_dir() or is_walk(data.name) or is_archive(data.name)):
        problem = f"{data} is not a folder, a video, an array, an image or a manifest."
        raise DataError(f"{problem} {_ADVICE}")

    tree = scan(data, workers)
    drop_other_arrays(tree)
    _check_found(data, tree)
    example = min(tree.locations)
    found, records = _read_tree(tree, layout)
    layout = layout or found
    _check_found(data, tree)
    if not records:
        raise DataError(f"nothing in {data} fits the {layout} layout; it has {example}.")
    for path in sorted(tree.locations.keys() - {record.path for record in records}):
        tree.skips.append(Skip("stray path", path, f"does not fit the {layout} layout"))
    if layout == "ou-lp":
        records = cut_into_views(records, tree)
    records = restore_origins(records, tree)
    _check_distinct(records)
    scenes = {(r.subject, r.view): r.path for r in records if r.condition == "bkgrd"}
    walks = [record for record in records if record.condition != "bkgrd"]
    records = [replace(r, background=scenes.get((r.subject, r.view), "")) for r in walks]
    return _listing(data, layout, records, tree, energy=found in (*_ENERGY_IMAGES, _OWN_ENERGY))


def _check_found(data: Path, tree: FileTree) -> None:
    if not tree.locations:
        found = f"{data} holds no videos, silhouette images or arrays that can be read."
        raise DataError("\n".join([found, *summarise_skips(tree.skips), _ADVICE]))


def _manifest_listing(file: Path) -> Listing:
    records, skips = read_manifest(file)
    locations = {record.path: Location(record.path) for record in records}
    tree = FileTree(file.parent, locations, marks_above(file.parent), skips)
    images = {path: location for path, location in locations.items() if is_image(path)}
    mostly_images = 2 * len(images) > len(locations)
    energy = mostly_images and energy_files.holds_energy_images(replace(tree, locations=images))
    if energy:
        reason = "is no image, and the other rows are energy images"
        skips += [Skip("stray path", path, reason) for path in locations if path not in images]
        records = [record for record in records if record.path in images]
    return _listing(file, "manifest", records, tree, energy=energy)


def _listing(
    data: Path, layout: str, records: list[Record], tree: FileTree, *, energy: bool
) -> Listing:
    """Put the records in order, and apply what the tree's marks say of them."""
    if exports := set(export_marks(tree)):
        for path in filter(is_array, tree.locations):
            aligned = not exports.isdisjoint((tree.root / path).parents)
            tree.locations[path] = tree.locations[path]._replace(aligned=aligned)
    synthetic = any(Path(path).name == SYNTHETIC_MARK for path in tree.notes)
    records.sort(key=lambda r: (natural_key(r.subject), natural_key(r.walk), natural_key(r.view)))
    return Listing(data, tree.root, layout, records, tree.locations, tree.skips, synthetic, energy)


def _path_ending(pattern: str) -> re.Pattern[str]:
    return re.compile(f"/{pattern}$", re.IGNORECASE)


def _absolute_paths(tree: FileTree) -> dict[str, str]:
    """By path from the root. The patterns may need the names of folders above the root."""
    root = tree.root.as_posix()
    return {path: join_paths(root, path) for path in sorted(tree.locations)}


def _read_tree(tree: FileTree, layout: str | None) -> tuple[str, list[Record]]:
    """The layout and its records. Energy images replace their folders in ``tree``."""
    _list_published_energy_images(tree, layout)
    paths = _absolute_paths(tree)
    name, records = _match_publisher(tree, paths, layout)
    if name in _ENERGY_IMAGES:
        return name, records
    # A publisher's folders hold frames, unless there are too few to make a walk.
    has_frames = records and median(tree.locations[r.path].files for r in records) >= MIN_FRAMES
    if layout == _OWN_ENERGY or (not has_frames and energy_files.holds_energy_images(tree)):
        energy_files.list_energy_images(tree, trusted=layout == _OWN_ENERGY)
        if not tree.locations:
            return _OWN_ENERGY, []
        paths = energy_files.as_folders(_absolute_paths(tree))
        layout = None if layout == _OWN_ENERGY else layout
        name, records = _match_publisher(tree, paths, layout)
        return _OWN_ENERGY, records if name else _match_own_tree(tree, paths, layout)[1]
    return (name, records) if name else _match_own_tree(tree, paths, layout)


def _list_published_energy_images(tree: FileTree, layout: str | None) -> None:
    """Replace each folder of a publisher's energy images with its files."""
    for name, (folder, image) in _ENERGY_IMAGES.items():
        if layout not in (None, name):
            continue
        fits = _path_ending(folder).search
        for path in [path for path, absolute in _absolute_paths(tree).items() if fits(absolute)]:
            images = tree.images(path)
            named = sum(bool(_path_ending(image).search(f"/{file}")) for file in images)
            if 2 * named > len(images):
                del tree.locations[path]
                tree.locations.update(images)


def _match_publisher(
    tree: FileTree, paths: dict[str, str], layout: str | None
) -> tuple[str, list[Record]]:
    """The publisher's layout that is asked for or fits most paths, if any, and its records."""
    patterns = {name: _path_ending(PATTERNS[name]) for name in PATTERNS if layout in (None, name)}
    claimed: dict[str, dict[str, re.Match[str]]] = defaultdict(dict)
    for path, absolute in paths.items():
        for name, pattern in patterns.items():
            if match := pattern.search(absolute):
                claimed[name][path] = match
                break
    if len(claimed) > 1:
        examples = ", ".join(f"{name} ({min(matches)})" for name, matches in claimed.items())
        advice = "Point at one, or choose with --layout."
        raise DataError(f"{tree.root} holds several data sets: {examples}. {advice}")
    name = layout if layout in PATTERNS else next(iter(claimed), "")
    matches = claimed[name]
    if name == "opengait":
        # One name that fits vouches for the other arrays at its depth.
        depths = {path.count("/") for path in matches}
        at_depth = [path for path in paths if path.count("/") in depths or not depths]
        arrays = {path: paths[path] for path in at_depth if is_array(path)}
        sequences = _count_folders(matches)
        if layout or 2 * sequences > _count_folders(arrays) + len(paths) - len(arrays):
            levels = own_trees.last_three_levels(arrays, in_folders=True)
            return name, _records_by_view(tree, levels)
    elif layout in PATTERNS or 2 * len(matches) > len(paths):
        labels = {path: match.groupdict("") for path, match in matches.items()}
        return name, [standard_record(path, **labels[path]) for path in labels]
    return "", []


def _count_folders(files: Iterable[str]) -> int:
    return len({file.rpartition("/")[0] for file in files})


def _match_own_tree(
    tree: FileTree, paths: dict[str, str], layout: str | None
) -> tuple[str, list[Record]]:
    """The layout and records of a tree that no publisher's pattern fits."""
    parts = own_trees.parts_below_shared(paths)
    if layout == "views" or (layout is None and own_trees.is_one_person(parts)):
        return "views", _records_by_view(tree, own_trees.last_three_levels(paths))
    if layout is None and (levels := own_trees.three_levels(parts)):
        in_folders = all(is_array(path) and len(parts[path]) == 4 for path in levels)
        return "opengait" if in_folders else "views", _records_by_view(tree, levels)
    return "folders", own_trees.records_by_person(parts, any_depth=layout == "folders")


def _records_by_view(tree: FileTree, levels: dict[str, own_trees.Parts]) -> list[Record]:
    levels = keep_one_array_each(tree, levels)
    return own_trees.records_by_view(levels, exported=bool(export_marks(tree)))


def _check_distinct(records: list[Record]) -> None:
    paths = defaultdict(list)
    for record in records:
        paths[record.name].append(record.path)
    if twice := [(name, found) for name, found in paths.items() if len(found) > 1]:
        name, (first, second, *_) = twice[0]
        problem = f"{format_count(len(twice), 'walk')} found more than once"
        raise DataError(f"{problem}, such as {name} in {first} and {second}. Point at one copy.")
