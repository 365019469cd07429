"""Finding energy images in a tree or a manifest, and the labels in their names."""

import posixpath
import re
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from gaittorch.data.discovery.own_trees import names_a_view, names_a_walk, parts_below_shared
from gaittorch.data.discovery.scanning import FileTree
from gaittorch.data.readers.content import Look, look_of
from gaittorch.data.readers.filenames import is_array, is_video
from gaittorch.data.readers.images import decode
from gaittorch.data.readers.limits import MIN_FRAMES
from gaittorch.data.readers.walk_files import Location, WalkReader, in_reading_order
from gaittorch.data.records import Skip
from gaittorch.runtime.errors import DataError

_SAMPLED_FOLDERS, _SAMPLED_IMAGES = 7, 4
_GAIT_CYCLE_FRAMES = 20
_SMOOTH = {Look.ENERGY, Look.FRONTAL, Look.SOFT}
_ENERGY_WORD = re.compile(r"(?<![a-z])(geis?|energy)(?![a-z])", re.IGNORECASE)
_CASIA_B_NAME = re.compile(r"([^-_]+)[-_]((?:nm|bg|cl)[-_]?\d\d)[-_](\d{3})", re.IGNORECASE)
_PERSON_AND_WALK = re.compile(r"([^-_ ]+)[-_ ]+(.+)|(\D+)(\d+)")
_NOT_ENERGY = "holds frames or video, and the rest of the data is energy images"


def holds_energy_images(tree: FileTree) -> bool:
    """Whether most of a tree's walks are energy images, going by a few of their pixels."""
    folders = [path for path in tree.locations if not (is_array(path) or is_video(path))]
    if 2 * len(folders) <= len(tree.locations):
        return False
    # Anything later in a compressed tar would cost a further pass through it.
    if tree.locations[folders[0]].sequential_archive:
        folders = folders[:_SAMPLED_FOLDERS]

    samples: list[Location] = []
    enough: dict[str, set[Look]] = {}
    for folder in _sample_evenly(folders, _SAMPLED_FOLDERS):
        images = tree.images(folder)
        chosen = _sample_evenly(sorted(images), _SAMPLED_IMAGES)
        samples += [images[path] for path in chosen]
        enough |= dict.fromkeys(chosen, _convincing_looks(tree.root, list(images)))
    looks = dict(_looks(tree.root, samples))
    if 4 * sum(look == Look.ENERGY for look in looks.values()) >= len(looks):
        enough = dict.fromkeys(looks, _SMOOTH)  # A few plain ones vouch for the rest.
    return 2 * sum(look in enough[path] for path, look in looks.items()) > len(looks)


def _convincing_looks(root: Path, paths: list[str]) -> set[Look]:
    """The more that a folder's names suggest frames, the plainer its pixels must be."""
    if not _named_like_frames(paths) or _ENERGY_WORD.search(f"{root.name}/{paths[0]}"):
        return _SMOOTH
    return {Look.ENERGY} if len(paths) >= _GAIT_CYCLE_FRAMES else {Look.ENERGY, Look.FRONTAL}


def list_energy_images(tree: FileTree, *, trusted: bool) -> None:
    """Replace each folder of energy images with its files, and set everything else aside.

    Args:
        trusted: The user says that the images are energy images, so none is looked at.
    """
    others = {path for path in tree.locations if is_array(path) or is_video(path)}
    images = {path: tree.images(path) for path in tree.locations if path not in others}
    if not trusted:
        doubtful = {
            folder: _sample_evenly(list(files.values()), _SAMPLED_IMAGES)
            for folder, files in images.items()
            if _named_like_frames(list(files))
        }
        looks = dict(_looks(tree.root, [location for few in doubtful.values() for location in few]))
        for folder, few in doubtful.items():
            if all(looks.get(location.path) == Look.OTHER for location in few):
                others.add(folder)
    tree.locations.clear()
    for folder in images.keys() - others:
        tree.locations.update(images[folder])
    tree.skips.extend(Skip("stray path", path, _NOT_ENERGY) for path in sorted(others))


def as_folders(paths: dict[str, str]) -> dict[str, str]:
    """For each image's absolute path, that of the folder in which its frames would be kept."""
    stems = {path: posixpath.splitext(absolute)[0] for path, absolute in paths.items()}
    folders = {posixpath.dirname(stem) for stem in stems.values()}
    names = {path: posixpath.basename(stem) for path, stem in stems.items()}

    labelled = {path: _CASIA_B_NAME.fullmatch(name) for path, name in names.items()}
    if 2 * sum(map(bool, labelled.values())) > len(paths):
        return {path: "/" + "/".join(match.groups()) for path, match in labelled.items() if match}

    if len(folders) == 1:  # Such as alice_1.png beside bob_1.png.
        matches = {path: _PERSON_AND_WALK.fullmatch(name) for path, name in names.items()}
        split = {path: list(filter(None, hit.groups())) for path, hit in matches.items() if hit}
        people = {person for person, _ in split.values()}
        is_casia_a = people <= {"00", "45", "90"}
        are_walks = is_casia_a or any(map(names_a_walk, people))
        if len(split) == len(paths) and len(people) > 1 and not are_walks:
            return {path: "/" + "/".join(labels) for path, labels in split.items()}

    # A name such as alice/walk1/gei.png adds nothing to its folder's.
    alone = len(folders) == len(paths) and not all(map(names_a_view, names.values()))
    if alone and max(map(len, parts_below_shared(stems).values())) > 2:
        return {path: posixpath.dirname(stem) for path, stem in stems.items()}
    return stems


def _named_like_frames(paths: list[str]) -> bool:
    """Whether there are enough images for a walk, told apart by a number that is no angle."""
    if len(paths) < MIN_FRAMES or len({re.sub(r"\d+", "", path) for path in paths}) > 2:
        return False
    numbers = [re.findall(r"\d{1,18}", posixpath.basename(path)) for path in paths]
    fields = zip(*filter(None, numbers), strict=False)
    most_varied = max(({int(text) for text in field} for field in fields), key=len, default=set())
    are_angles = all(n <= 360 and (n % 15 == 0 or n % 18 == 0) for n in most_varied)
    return 2 * len(most_varied) > len(paths) and not are_angles


def _looks(root: Path, images: list[Location]) -> Iterator[tuple[str, Look]]:
    """The look of each image that can be read."""
    by_archive = defaultdict(list)
    for location in images:
        by_archive[location.members and location.members.archive].append(location)
    for locations in by_archive.values():
        readers = [WalkReader(root, location.path, location) for location in locations]
        for index in in_reading_order(readers):
            with suppress(DataError):
                yield locations[index].path, look_of(decode(readers[index].content()))


def _sample_evenly[Item](items: list[Item], count: int) -> list[Item]:
    """At most ``count`` of them, evenly spaced."""
    if len(items) <= count:
        return items
    return [items[(2 * index + 1) * len(items) // (2 * count)] for index in range(count)]
