"""Reading back what ``export`` wrote, whose mark keeps what the names of folders cannot."""

import json
from dataclasses import replace
from pathlib import Path

from gaittorch.data.discovery.scanning import FileTree
from gaittorch.data.readers.filenames import EXPORT_MARK
from gaittorch.data.readers.walk_files import Location, read_file
from gaittorch.data.records import Record
from gaittorch.runtime.errors import DataError


def export_marks(tree: FileTree) -> dict[Path, Location]:
    """The mark of each export in or around the tree, by the export's folder."""
    marks = {tree.root / path: location for path, location in tree.notes.items()}
    return {file.parent: location for file, location in marks.items() if file.name == EXPORT_MARK}


def restore_origins(records: list[Record], tree: FileTree) -> list[Record]:
    """Give exported walks the subject and the recording that they had before."""
    origins: dict[Path, tuple[str, str]] = {}
    for folder, mark in export_marks(tree).items():
        origins |= {folder / path: origin for path, origin in _origins(tree.root, mark).items()}
    if not origins:
        return records
    restored = []
    for record in records:
        subject, recording = origins.get(tree.root / record.path, (record.subject, ""))
        restored.append(replace(record, subject=subject, recording_id=recording))
    return restored


def _origins(root: Path, mark: Location) -> dict[str, tuple[str, str]]:
    """The subject and the recording of each file that the mark lists."""
    origins = {}
    try:
        rows = json.loads(read_file(root, mark))
        for path, (subject, walk_id, *recording) in rows.items():
            # Older marks name no recording, but a pass's id is its clip and then its number.
            clip, _, number = walk_id.rpartition("#")
            recording.append(clip if number.isdigit() else "")
            origins[path] = str(subject), str(recording[0])
    except (DataError, ValueError, TypeError, AttributeError, RecursionError) as error:
        file = root / mark.path
        raise DataError(f"{file} cannot be read ({error}). Restore it, or export again.") from error
    return origins
