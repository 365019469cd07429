"""Labelling a tree that no publisher's pattern fits, by its depth and the words in its names."""

import os
import re
from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import replace
from pathlib import PurePosixPath

from gaittorch.data.names import is_number
from gaittorch.data.readers.filenames import is_array, is_video
from gaittorch.data.records import Record, standard_record
from gaittorch.runtime.errors import DataError

Parts = tuple[str, ...]
"""The names along a path, such as ``("alice", "monday", "side")``."""


def _words(pattern: str) -> re.Pattern[str]:
    return re.compile(pattern, re.IGNORECASE)


_SPLIT = _words(r"train|training|val|validation|test|gallery|probes?|query")
_GROUP = _words(
    rf"{_SPLIT.pattern}|(day|session|site|scene|lab|batch|set|split|fold|group|part)[-_ ]?\d*"
    r"|(in|out)doors?|(fe)?male|(wo)?men|patients?|controls?|raw|sils?|silh\w*|masks?|geis?"
    r"|\d{4}-\d\d-\d\d"
)
_PERSON = _words(r"(p|s|id|sub|subj|subject|person|participant|user)[-_ ]?\d+")
_NUMBER = _words(r"\d+")
_LONG_NUMBER = _words(r"\d{3,}")
_SEQUENCE = _words(r"(seq|sequence|clip|take|walk|w|track|tracklet|run|trial|video)[-_ ]?\d*")
_CONDITION = _words("nm|bg|cl|f[nsqb]|normal|bag|coat|slow|fast")
_WALK = _words(
    rf"{_SEQUENCE.pattern}|camid\d+_videoid\d+|U\d_D\d(_BG)?|(mon|tues|wednes|thurs|fri|satur|sun)day"
    rf"|({_CONDITION.pattern}|day|session)[-_ ]?\d*"
)
_VIEW = _words(
    r"\d{1,3}([-_ ]?(deg|far|near))?|(cam|camera|view|angle|vr|c|v)[-_ ]?\d[\d_]*"
    r"|.*(?<![a-z])(side|front|frontal|back|rear|left|right|oblique|lateral|diagonal|top"
    r"|north|south|east|west)(?![a-z]).*"
    r"|(cam|camera|view)[-_ ]?[a-z]"
)
_CONDITION_AND_TAKE = re.compile(r"(.*?)[-_]?(\d*)\Z", re.DOTALL)
_CCPG = re.compile(r"(U\d_D\d(?:_BG)?)/(\d\d)_(\d+)")


def names_a_walk(name: str) -> bool:
    """Whether it is a word for a walk or a view, such as ``coat2`` or ``side``, and no person."""
    return bool(_WALK.fullmatch(name) or (_VIEW.fullmatch(name) and not name.isdigit()))


def names_a_view(name: str) -> bool:
    return bool(_VIEW.fullmatch(name))


def parts_below_shared(paths: dict[str, str]) -> dict[str, Parts]:
    """The parts of each absolute path below those that all share, but at least two if it can."""
    whole = {path: PurePosixPath(absolute).parts for path, absolute in paths.items()}
    # Of two that are nested, such as a preview in the root or a walk's rejects, the one at the
    # usual depth is the walk.
    depths = Counter(map(len, whole.values()))
    usual = max(depths, key=lambda depth: (depths[depth], depth))
    walks = {parts for parts in whole.values() if len(parts) == usual}
    inner = {parts[:end] for parts in whole.values() for end in range(len(parts))}
    nested = {parts for parts in whole.values() if parts in inner or parts[:usual] in walks} - walks
    whole = {path: parts for path, parts in whole.items() if parts not in nested}
    shared = len(os.path.commonprefix(list(whole.values())))  # noqa: RUF071
    depth = max(map(len, whole.values())) - shared
    shared = max(shared - max(2 - depth, 0), 0)  # The root is one person, or one walk.
    return {path: _drop_repeated_name(parts[shared:]) for path, parts in whole.items()}


def _drop_repeated_name(parts: Parts) -> Parts:
    """An archive that is unpacked into a folder of its name repeats that name."""
    return parts[1:] if len(parts) > 2 and parts[0] == parts[1] else parts


def records_by_person(tree: dict[str, Parts], *, any_depth: bool) -> list[Record]:
    """The records of ``person/walk``."""
    several = len({parts[0] for parts in tree.values()}) > 1
    records = []
    for path, (person, *walk) in tree.items():
        if (len(walk) > 1 or (_SPLIT.fullmatch(person) and several)) and not any_depth:
            raise DataError(
                f"cannot tell which folder of {path} names the person. List the walks in a CSV "
                "manifest (see docs/data.md), pass --layout views if the last three levels are "
                f"person/walk/view or, if it is {person!r} and no two paths are views of one "
                "walk, pass --layout folders."
            )
        if walk:
            records.append(Record(person, "", "/".join(walk), "", path))
    return records


def three_levels(tree: dict[str, Parts]) -> dict[str, Parts]:
    """The paths of ``person/walk/view``, or none unless the names say that the tree is such."""
    levels = {path: _without_file(parts) for path, parts in tree.items()}
    levels = {path: parts for path, parts in levels.items() if len(parts) == 3}
    if 2 * len(levels) <= len(tree):
        return {}
    people, walks, views = zip(*levels.values(), strict=True)
    numbered_people = _most_match(_PERSON, people) or _most_match(_NUMBER, people)
    if any(map(_GROUP.fullmatch, people)) or all(map(names_a_walk, people)):
        return {}
    if _most_match(_PERSON, walks) or (_most_match(_LONG_NUMBER, walks) and not numbered_people):
        return {}
    if _most_match(_WALK, walks):
        return levels
    # With the walk last, either of the folders above it could be the person.
    if _most_match(_WALK, views):
        return {}
    # Where no word tells, a set has more people than groups of them, or than walks for each.
    person_count, walk_count = len(set(people)), len(set(walks))
    walks_per_person = len(set(zip(people, walks, strict=True))) / person_count
    if numbered_people or person_count > walks_per_person:
        return levels
    return levels if _most_match(_VIEW, views) and walk_count <= 2 * person_count else {}


def is_one_person(tree: dict[str, Parts]) -> bool:
    """Whether the paths are ``walk/view``, so that the folder above them is the person."""
    pairs = [_without_file(parts) for parts in tree.values()]
    if any(len(pair) != 2 for pair in pairs):
        return False
    walks, views = zip(*pairs, strict=True)
    return _most_match(_WALK, walks) and _most_match(_VIEW, views)


def last_three_levels(paths: dict[str, str], *, in_folders: bool = False) -> dict[str, Parts]:
    """Those of each absolute path. With ``in_folders``, a file's own name is not among them."""
    below = {} if in_folders else parts_below_shared(paths)
    levels = {}
    for path, absolute in paths.items():
        parts = PurePosixPath(absolute).parts[1:]
        is_file = is_array(absolute) or is_video(absolute)
        has_own_folder = is_file and (in_folders or len(below.get(path, ())) >= 4)
        levels[path] = _without_file(parts[-4:] if has_own_folder else parts[-3:])
    return {path: parts for path, parts in levels.items() if len(parts) == 3}


def _without_file(parts: Parts) -> Parts:
    """A file stands for its folder, or is itself named after the view."""
    if not (is_array(parts[-1]) or is_video(parts[-1])):
        return parts
    return parts[:3] if len(parts) == 4 else (*parts[:-1], PurePosixPath(parts[-1]).stem)


def records_by_view(levels: dict[str, Parts], *, exported: bool = False) -> list[Record]:
    """The records of ``person/walk/view``.

    Sets that were filmed in the wild have no views, and their third level names a sequence.
    """
    has_views = exported or _are_views(list(levels.values()))
    records = []
    for path, (person, walk, last) in levels.items():
        if match := _CCPG.fullmatch(f"{walk}/{last}"):
            condition, view, take = match.groups()
        elif has_views:
            (condition, take), view = _CONDITION_AND_TAKE.findall(walk)[0], last
        else:
            condition, take, view = walk, last, ""
        record = standard_record(path, person, condition, take, view)
        # Without a take, the labels do not say that the views of `monday` are one recording.
        records.append(record if take else replace(record, recording_id=walk))
    return records


def _are_views(levels: list[Parts]) -> bool:
    """A view has a view's name, or at least comes again in other walks."""
    names = [last for _, _, last in levels]
    if _are_sequence_numbers(levels):
        return False
    if _most_match(_VIEW, names):
        return True
    counts = Counter(names)
    recurring = sum(count for count in counts.values() if count > 1)
    return 2 * recurring > len(names) and not _most_match(_WALK, names)


def _are_sequence_numbers(levels: list[Parts]) -> bool:
    """Whether the last names count 1, 2, 3 in each folder, and are not the numbers of cameras.

    Every walk has the same cameras, and a folder such as ``coat`` is no one walk.
    """
    numbers = defaultdict(set)
    for person, walk, last in levels:
        if not is_number(last):
            return False
        numbers[person, walk].add(int(last))
    if any(min(found) > 1 or max(found) - min(found) >= len(found) for found in numbers.values()):
        return False
    sizes = Counter(map(len, numbers.values()))
    sizes_vary = 4 * max(sizes.values(), default=0) < 3 * len(numbers)
    return sizes_vary or (_most_match(_CONDITION, (walk for _, walk in numbers)) and max(sizes) > 1)


def _most_match(words: re.Pattern[str], names: Iterable[str]) -> bool:
    """Whether over half of the names fit the pattern."""
    counts = Counter(names)
    matching = sum(count for name, count in counts.items() if words.fullmatch(name))
    return 2 * matching > counts.total()
