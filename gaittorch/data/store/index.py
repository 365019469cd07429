"""A store's index: the JSON file that says what was packed, how, and into which shards."""

import json
from dataclasses import asdict, dataclass
from pathlib import Path

import msgspec

from gaittorch.data.preparation.settings import Preparation
from gaittorch.data.records import Skip
from gaittorch.runtime.errors import DataError
from gaittorch.runtime.files import STORE_INDEX, write_json

FORMAT = "gaittorch-store"
VERSION = 1


@dataclass(frozen=True)
class StoreIndex:
    """The fields are those of ``Store``, but ``shards`` has file names, and is None mid-pack."""

    source: str
    layout: str
    synthetic: bool
    preparation: Preparation
    unlisted: list[Skip]
    shards: list[str] | None = None

    def write(self, folder: Path) -> None:
        write_json(folder / STORE_INDEX, {"format": FORMAT, "version": VERSION, **asdict(self)})


def is_store(path: Path) -> bool:
    return (path / STORE_INDEX).is_file()


def read_index(folder: Path) -> StoreIndex:
    """The checked contents of the index in ``folder``."""
    try:
        index = json.loads((folder / STORE_INDEX).read_bytes())
        if index["format"] != FORMAT:
            raise ValueError(f"its format is {index['format']!r}")
        if index["version"] > VERSION:
            raise DataError(
                f"{folder} is a store of version {index['version']}, and this gaittorch reads up "
                f"to version {VERSION}. Upgrade gaittorch."
            )
        # A name must not lead out of the folder.
        index["shards"] = index["shards"] and [Path(name).name for name in index["shards"]]
        return msgspec.convert(index, StoreIndex, strict=False)
    except (KeyError, TypeError, ValueError) as error:
        raise DataError(
            f"the store is damaged: {folder / STORE_INDEX} cannot be read ({error}). "
            "Delete that file and pack again."
        ) from error
