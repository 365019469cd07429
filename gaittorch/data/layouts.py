"""Recognising a data set from its paths, at whichever level the user points."""

import os
import re
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import median

from gaittorch.data import own_trees
from gaittorch.data.companions import drop_other_arrays, one_array_each
from gaittorch.data.energy_files import as_folders, holds_energy_images, list_energy_images
from gaittorch.data.exported_trees import export_marks, restore_origins
from gaittorch.data.filenames import SYNTHETIC_MARK, is_archive, is_array, is_image, is_walk
from gaittorch.data.id_lists import cut_into_views
from gaittorch.data.images import suffix
from gaittorch.data.limits import MIN_FRAMES
from gaittorch.data.manifest import read_manifest
from gaittorch.data.records import Record, Skip, counted, natural_key, summarise_skips
from gaittorch.data.scanning import Place, Tree, marks_above, scan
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
        places: Where the files of each record's path are.
        energy: Whether each record is one energy image.
    """

    source: Path
    root: Path
    layout: str
    records: list[Record]
    places: dict[str, Place]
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
    if layout == "manifest" or (data.is_file() and suffix(data.name) in (".csv", ".tsv", ".txt")):
        return _manifest_listing(data)
    if not (data.is_dir() or is_walk(data.name) or is_archive(data.name)):
        raise DataError(
            f"{data} is not a folder, a video, an array, an image or a manifest. {_ADVICE}"
        )

    tree = scan(data, workers)
    drop_other_arrays(tree)
    _check_found(data, tree)
    example = min(tree.places)
    found, records = _read_tree(tree, layout)
    layout = layout or found
    _check_found(data, tree)
    if not records:
        raise DataError(f"nothing in {data} fits the {layout} layout; it has {example}.")
    tree.skips.extend(
        Skip("stray path", path, f"does not fit the {layout} layout")
        for path in sorted(tree.places.keys() - {record.path for record in records})
    )
    if layout == "ou-lp":
        records = cut_into_views(records, tree)
    records = restore_origins(records, tree)
    _check_distinct(records)
    scenes = {(r.subject, r.view): r.path for r in records if r.condition == "bkgrd"}
    records = [
        replace(record, background=scenes.get((record.subject, record.view), ""))
        for record in records
        if record.condition != "bkgrd"
    ]
    return _listing(data, layout, records, tree, energy=found in (*_ENERGY_IMAGES, _OWN_ENERGY))


def _check_found(data: Path, tree: Tree) -> None:
    if not tree.places:
        found = f"{data} holds no videos, silhouette images or arrays that can be read."
        raise DataError("\n".join([found, *summarise_skips(tree.skips), _ADVICE]))


def _manifest_listing(file: Path) -> Listing:
    records, skips = read_manifest(file)
    places = {record.path: Place(record.path) for record in records}
    tree = Tree(file.parent, places, marks_above(file.parent), skips)
    images = {path: place for path, place in places.items() if is_image(path)}
    energy = 2 * len(images) > len(places) and holds_energy_images(replace(tree, places=images))
    if energy:
        reason = "is no image, and the other rows are energy images"
        skips += [Skip("stray path", path, reason) for path in places if path not in images]
        records = [record for record in records if record.path in images]
    return _listing(file, "manifest", records, tree, energy=energy)


def _listing(
    data: Path, layout: str, records: list[Record], tree: Tree, *, energy: bool
) -> Listing:
    if exports := set(export_marks(tree)):
        for path in filter(is_array, tree.places):
            aligned = not exports.isdisjoint((tree.root / path).parents)
            tree.places[path] = tree.places[path]._replace(aligned=aligned)
    synthetic = any(Path(path).name == SYNTHETIC_MARK for path in tree.notes)
    records = _in_order(records)
    return Listing(data, tree.root, layout, records, tree.places, tree.skips, synthetic, energy)


def _ending(pattern: str) -> re.Pattern[str]:
    return re.compile(f"/{pattern}$", re.IGNORECASE)


def _whole(root: str, path: str) -> str:
    return root if path == "." else f"{root}/{path}"


def _absolute(tree: Tree) -> dict[str, str]:
    root = tree.root.as_posix()
    return {path: _whole(root, path) for path in sorted(tree.places)}


def _read_tree(tree: Tree, layout: str | None) -> tuple[str, list[Record]]:
    """The layout and its records. Energy images replace their folders in ``tree``."""
    _list_published_energy_images(tree, layout)
    paths = _absolute(tree)
    name, records = _published(tree, paths, layout)
    if name in _ENERGY_IMAGES:
        return name, records
    # A publisher's folders hold frames, unless there are too few to make a walk.
    has_frames = records and median(tree.places[r.path].files for r in records) >= MIN_FRAMES
    if layout == _OWN_ENERGY or (not has_frames and holds_energy_images(tree)):
        list_energy_images(tree, trusted=layout == _OWN_ENERGY)
        if not tree.places:
            return _OWN_ENERGY, []
        paths = as_folders(_absolute(tree))
        layout = None if layout == _OWN_ENERGY else layout
        name, records = _published(tree, paths, layout)
        return _OWN_ENERGY, records if name else _own(tree, paths, layout)[1]
    return (name, records) if name else _own(tree, paths, layout)


def _list_published_energy_images(tree: Tree, layout: str | None) -> None:
    """Replace each folder of a publisher's energy images with its files."""
    root = tree.root.as_posix()
    for name, (folder, image) in _ENERGY_IMAGES.items():
        fits = _ending(folder).search
        for path in [p for p in tree.places if layout in (None, name) and fits(_whole(root, p))]:
            images = tree.images(path)
            named = sum(bool(_ending(image).search(f"/{file}")) for file in images)
            if 2 * named > len(images):
                del tree.places[path]
                tree.places.update(images)


def _published(tree: Tree, paths: dict[str, str], layout: str | None) -> tuple[str, list[Record]]:
    """The publisher's layout that is asked for or fits most paths, if any, and its records."""
    patterns = {
        name: _ending(pattern) for name, pattern in PATTERNS.items() if layout in (None, name)
    }
    claimed: dict[str, dict[str, re.Match[str]]] = defaultdict(dict)
    for path, absolute in paths.items():
        for name, pattern in patterns.items():
            if match := pattern.search(absolute):
                claimed[name][path] = match
                break
    if len(claimed) > 1:
        examples = ", ".join(f"{name} ({min(matches)})" for name, matches in claimed.items())
        raise DataError(
            f"{tree.root} holds several data sets: {examples}. Point at one, or choose with "
            "--layout."
        )
    name = layout if layout in PATTERNS else next(iter(claimed), "")
    matches = claimed[name]
    if name == "opengait":
        # One name that fits vouches for the other arrays at its depth.
        depths = {path.count("/") for path in matches}
        arrays = {
            path: absolute
            for path, absolute in paths.items()
            if is_array(path) and (path.count("/") in depths or not depths)
        }
        sequences = _count_folders(matches)
        if layout or 2 * sequences > _count_folders(arrays) + len(paths) - len(arrays):
            return name, _by_view(tree, own_trees.last_three_levels(arrays, in_folders=True))
    elif layout in PATTERNS or 2 * len(matches) > len(paths):
        return name, [
            Record.labelled(path, **match.groupdict("")) for path, match in matches.items()
        ]
    return "", []


def _count_folders(files: Iterable[str]) -> int:
    return len({file.rpartition("/")[0] for file in files})


def _own(tree: Tree, paths: dict[str, str], layout: str | None) -> tuple[str, list[Record]]:
    if layout == "views":
        return layout, _by_view(tree, own_trees.last_three_levels(paths))
    parts = own_trees.below_shared(paths)
    if layout is None and own_trees.is_one_person(parts):
        return "views", _by_view(tree, own_trees.last_three_levels(paths))
    if layout is None and (levels := own_trees.three_levels(parts)):
        in_folders = all(is_array(path) and len(parts[path]) == 4 for path in levels)
        return "opengait" if in_folders else "views", _by_view(tree, levels)
    return "folders", own_trees.by_person(parts, any_depth=layout == "folders")


def _by_view(tree: Tree, levels: dict[str, own_trees.Parts]) -> list[Record]:
    return own_trees.by_view(one_array_each(tree, levels), exported=bool(export_marks(tree)))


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
