"""Finding energy images in a tree or a manifest, and the labels in their names."""

import posixpath
import re
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from gaittorch.data.appearance import Look, look_of
from gaittorch.data.filenames import is_array, is_video
from gaittorch.data.images import decode
from gaittorch.data.limits import MIN_FRAMES
from gaittorch.data.own_trees import below_shared, names_a_view, names_a_walk
from gaittorch.data.records import Skip
from gaittorch.data.scanning import Place, Tree
from gaittorch.data.sources import Source, in_reading_order
from gaittorch.runtime.errors import DataError

_SAMPLED_FOLDERS, _SAMPLED_IMAGES = 7, 4
_GAIT_CYCLE_FRAMES = 20
_SMOOTH = {Look.ENERGY, Look.FRONTAL, Look.SOFT}
_ENERGY_WORD = re.compile(r"(?<![a-z])(geis?|energy)(?![a-z])", re.IGNORECASE)
_CASIA_B_NAME = re.compile(r"([^-_]+)[-_]((?:nm|bg|cl)[-_]?\d\d)[-_](\d{3})", re.IGNORECASE)
_PERSON_AND_WALK = re.compile(r"([^-_ ]+)[-_ ]+(.+)|(\D+)(\d+)")
_NOT_ENERGY = "holds frames or video, and the rest of the data is energy images"


def holds_energy_images(tree: Tree) -> bool:
    """Whether most of a tree's walks are energy images, going by a few of their pixels."""
    folders = [path for path in tree.places if not (is_array(path) or is_video(path))]
    if 2 * len(folders) <= len(tree.places):
        return False
    members = tree.places[folders[0]].members
    # Anything later in a compressed tar would cost a further pass through it.
    sequential = members and members.sequential
    folders = folders[:_SAMPLED_FOLDERS] if sequential else _spread(folders, _SAMPLED_FOLDERS)

    samples: list[Place] = []
    enough: dict[str, set[Look]] = {}
    for folder in folders:
        images = tree.images(folder)
        chosen = _spread(sorted(images), _SAMPLED_IMAGES)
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


def list_energy_images(tree: Tree, *, trusted: bool) -> None:
    """Replace each folder of energy images with its files, and set everything else aside.

    Args:
        trusted: The user says that the images are energy images, so none is looked at.
    """
    others = {path for path in tree.places if is_array(path) or is_video(path)}
    images = {path: tree.images(path) for path in tree.places if path not in others}
    if not trusted:
        doubtful = {
            folder: _spread(list(files.values()), _SAMPLED_IMAGES)
            for folder, files in images.items()
            if _named_like_frames(list(files))
        }
        looks = dict(_looks(tree.root, [place for few in doubtful.values() for place in few]))
        for folder, few in doubtful.items():
            if all(looks.get(place.path) == Look.OTHER for place in few):
                others.add(folder)
    tree.places.clear()
    for folder in images.keys() - others:
        tree.places.update(images[folder])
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
        split = {path: [*filter(None, m.groups())] for path, m in matches.items() if m}
        people = {person for person, _ in split.values()}
        is_casia_a = people <= {"00", "45", "90"}
        are_walks = is_casia_a or any(map(names_a_walk, people))
        if len(split) == len(paths) and len(people) > 1 and not are_walks:
            return {path: "/" + "/".join(labels) for path, labels in split.items()}

    # A name such as alice/walk1/gei.png adds nothing to its folder's.
    alone = len(folders) == len(paths) and not all(map(names_a_view, names.values()))
    if alone and max(map(len, below_shared(stems).values())) > 2:
        return {path: posixpath.dirname(stem) for path, stem in stems.items()}
    return stems


def _named_like_frames(paths: list[str]) -> bool:
    """Whether there are enough images for a walk, told apart by a number that is no angle."""
    if len(paths) < MIN_FRAMES or len({re.sub(r"\d+", "", path) for path in paths}) > 2:
        return False
    numbers = [re.findall(r"\d{1,18}", posixpath.basename(path)) for path in paths]
    fields = zip(*filter(None, numbers), strict=False)
    varying = [values for field in fields if len(values := set(map(int, field))) > 1]
    if not varying or 2 * max(map(len, varying)) <= len(paths):
        return False
    are_angles = all(n <= 360 and (n % 15 == 0 or n % 18 == 0) for n in max(varying, key=len))
    return not are_angles


def _looks(root: Path, images: list[Place]) -> Iterator[tuple[str, Look]]:
    """The look of each image that can be read."""
    by_archive = defaultdict(list)
    for place in images:
        by_archive[place.members and place.members.archive].append(place)
    for places in by_archive.values():
        sources = [Source(root, place.path, place, 0) for place in places]
        for index in in_reading_order(sources):
            with suppress(DataError):
                yield places[index].path, look_of(decode(sources[index].content()))


def _spread[Item](items: list[Item], count: int) -> list[Item]:
    if len(items) <= count:
        return items
    return [items[(2 * index + 1) * len(items) // (2 * count)] for index in range(count)]
