"""OU-LP's ID lists, which cut each folder of frames into views and give it its side."""

import csv
import re
from pathlib import Path, PurePosixPath

from gaittorch.data.discovery.scanning import FileTree
from gaittorch.data.names import is_number
from gaittorch.data.readers.filenames import ID_LIST
from gaittorch.data.readers.limits import MAX_FRAMES
from gaittorch.data.readers.walk_files import Location, read_file
from gaittorch.data.records import Record, Skip, standard_record
from gaittorch.runtime.errors import DataError


def cut_into_views(folders: list[Record], tree: FileTree) -> list[Record]:
    """A record for each row that names one of the folders. Adds its location to ``tree``."""
    paths: dict[tuple[int, int], Record] = {}
    for folder in folders:
        sequence = int((tree.root / folder.path).parent.name[3:])
        if (other := paths.setdefault((int(folder.subject), sequence), folder)) != folder:
            raise DataError(f"{other.path} and {folder.path} are one walk. Point at one copy.")

    rows = []
    for location in _lists(tree, (tree.root / folders[0].path).parent.parent):
        view, side = re.findall(ID_LIST, location.path)[-1]
        for subject, sequence, first, last in _rows(tree.root, location):
            if found := paths.get((subject, sequence)):
                rows.append((found, view, side.lower(), range(first, last + 1)))

    enrolled = {folder.path for folder, _, side, _ in rows if side == "gallery"}
    records: dict[str, Record] = {}
    for folder, view, side, frames in rows:
        path = f"{folder.path}:{frames[0]}-{frames[-1]}"
        record = standard_record(path, folder.subject, take=side, view=view)
        if side == "probe" and folder.path in enrolled:
            tree.skips.append(Skip("list row", path, "a probe from a sequence of the gallery"))
        elif (other := records.setdefault(path, record)) != record:
            tree.skips.append(Skip("list row", path, f"also listed as view {other.view}"))
        else:
            whole = tree.locations[folder.path]
            tree.locations[path] = whole._replace(frames=frames, files=len(frames))
    if not records:
        raise DataError(f"no ID list names a folder of {tree.root}, such as {folders[0].path}.")
    used = {folder.path for folder, *_ in rows}
    unused = [folder.path for folder in folders if folder.path not in used]
    tree.skips.extend(Skip("stray path", path, "is in no ID list") for path in unused)
    return list(records.values())


def _lists(tree: FileTree, home: Path) -> list[Location]:
    """The lists in the tree, or else those in or beside ``home``, which holds ``Seq00``."""
    inside = [path for path in tree.notes if ID_LIST.fullmatch(PurePosixPath(path).name)]
    if inside:
        return [tree.notes[path] for path in sorted(inside)]
    for folder in home, home.parent:
        files = sorted([*folder.glob("IDList_*"), *folder.glob("*/IDList_*")])
        if found := [Location(str(file)) for file in files if ID_LIST.fullmatch(file.name)]:
            return found
    raise DataError(
        f"{tree.root} looks like OU-LP, whose views come from lists such as "
        f"IDList_OULP-C1V1-A-55_Gallery.csv. Put their folder in or beside {home}, or list the "
        "walks in a CSV manifest (see docs/data.md)."
    )


def _rows(root: Path, location: Location) -> list[list[int]]:
    """The person, sequence, first frame and last frame in each row of a list."""
    file = root / location.path
    try:
        table = list(csv.reader(read_file(root, location).decode("utf-8-sig").splitlines()))
    except (DataError, UnicodeDecodeError, csv.Error) as error:
        raise DataError(f"{file} cannot be read ({error}). Fetch it again.") from error
    rows = []
    for line, row in enumerate(table, 1):
        cells = [cell.strip() for cell in row[:4]]
        if not any(cells):
            continue
        cells[1:2] = [cell.removeprefix("Seq") for cell in cells[1:2]]
        numbers = [int(cell) for cell in cells if is_number(cell)]
        if len(numbers) < 4 or not 0 <= numbers[3] - numbers[2] < MAX_FRAMES:
            raise DataError(
                f"{file}, line {line} must be an id, a sequence, a first and a last frame, such "
                f"as 0000024,0,12,45, not {','.join(row)[:60]!r}."
            )
        rows.append(numbers)
    return rows
