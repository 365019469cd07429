"""Setting aside the arrays that only accompany a walk: its poses, its colours, other sizes."""

import posixpath
import re
from collections import defaultdict

from gaittorch.data.discovery.own_trees import Parts
from gaittorch.data.discovery.scanning import FileTree
from gaittorch.data.readers.arrays import load_array, why_not_frames
from gaittorch.data.readers.filenames import is_array, is_pickle
from gaittorch.data.readers.limits import MIN_FRAMES
from gaittorch.data.readers.walk_files import read_file
from gaittorch.data.records import NOT_READ, Skip
from gaittorch.runtime.errors import DataError

_OTHER_KINDS = re.compile(r"pose|rgb|smpl|ratio|pars|depth|lidar|pcd|skel|heatmap|flow|keypoint")


def drop_other_arrays(tree: FileTree) -> None:
    """Set aside each NumPy file that holds no frames, or lies among the images of a walk."""
    for path, location in list(tree.locations.items()):
        if not is_array(path) or is_pickle(path):
            continue
        folder = tree.locations.get(posixpath.dirname(path) or ".")
        if folder and folder.files >= MIN_FRAMES:
            reason = "the images beside it are read"
        else:
            reason = "" if location.members else why_not_frames(tree.root / path)
        if reason:
            del tree.locations[path]
            tree.skips.append(Skip(NOT_READ, path, reason))


def keep_one_array_each(tree: FileTree, levels: dict[str, Parts]) -> dict[str, Parts]:
    """Of the arrays in each sequence's folder, keep the silhouettes and set the rest aside."""
    sequences = defaultdict(list)
    for path, parts in levels.items():
        if is_array(path):
            sequences[posixpath.dirname(path), parts].append(path)
    for (folder, parts), paths in sequences.items():
        if len(paths) == 1:
            continue
        merits = {path: _merit(posixpath.basename(path), parts[2]) for path in paths}
        best = [path for path in paths if merits[path] == max(merits.values())]
        if len(best) > 1:
            best = [path for path in best if _holds_frames(tree, path)] or best[:1]
        names = [posixpath.basename(path) for path in best]
        if len(best) > 1:
            best = []
            reason = f"either {names[0]} or {names[1]} may be the silhouettes; name one sils"
        else:
            reason = f"{names[0]} is read, and the other arrays are not"
        tree.skips.append(Skip(NOT_READ, folder or ".", reason, len(paths) - len(best)))
        for path in set(paths) - set(best):
            del tree.locations[path]
    return {path: parts for path, parts in levels.items() if path in tree.locations}


def _merit(name: str, view: str) -> tuple[bool, ...]:
    """Higher for a likelier name. CCPG and SUSTech1K also have raw and thinned silhouettes."""
    stem = posixpath.splitext(name)[0].lower()
    kind = stem.replace(view.lower(), "")
    return (
        stem == view.lower(),
        not _OTHER_KINDS.search(kind),
        "sil" in kind or "mask" in kind,
        "aligned" in kind,
        "sync" not in kind,
    )


def _holds_frames(tree: FileTree, path: str) -> bool:
    try:
        load_array(path, read_file(tree.root, tree.locations[path]))
    except DataError:
        return False
    return True
