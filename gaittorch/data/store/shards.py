"""A shard: one file of a store, with the frames and labels of a few walks."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from safetensors import SafetensorError, safe_open
from safetensors.numpy import save

from gaittorch.data.preparation.frame_arrays import Arrays, concatenate
from gaittorch.data.records import Skip, Walk
from gaittorch.runtime.checksums import signed, verify
from gaittorch.runtime.errors import DataError
from gaittorch.runtime.files import replacing

SUFFIX = ".safetensors"


@dataclass(frozen=True)
class Shard:
    """What a shard's header says.

    Attributes:
        key: A digest of the source files' state and the version of the preparation.
        continued: Whether its video goes on in a further shard.
    """

    path: Path
    key: str
    walks: list[Walk]
    skips: list[Skip]
    continued: bool = False
    _verified: set[str] = field(default_factory=set, compare=False, repr=False)

    @staticmethod
    def read(path: Path) -> "Shard":
        with _open(path) as file:
            header = file.metadata()
            walks = [_walk_of(row) for row in json.loads(header["walks"])]
            skips = [Skip(*row) for row in json.loads(header["skips"])]
            if sum(walk.frames for walk in walks) != file.get_slice("masks").get_shape()[0]:
                raise ValueError("its index and its frames disagree")
            return Shard(path, header["key"], walks, skips, header["continued"] == "true")

    def write(self, parts: list[Arrays]) -> None:
        header = {
            "key": self.key,
            "continued": json.dumps(self.continued),
            "walks": json.dumps([_row_of(walk) for walk in self.walks]),
            "skips": json.dumps([list(vars(skip).values()) for skip in self.skips]),
        }
        arrays = concatenate(parts)
        # A folder has thousands of shards, so it is tidied once, before they are packed.
        with replacing(self.path, tidy=False) as partial:
            partial.write_bytes(save(arrays, signed(header, arrays)))

    def arrays(self) -> dict[str, Any]:
        """The frames of all its walks, end to end, as tensors mapped from the file."""
        with _open(self.path) as file:
            header = file.metadata()
            if header["key"] != self.key:
                raise DataError(f"{self.path} was packed again while in use. Run this again.")
            arrays = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
            checksum = header.get("checksum")
            if checksum not in self._verified:
                verify(header, arrays)
                self._verified.add(checksum)
            return arrays


def _row_of(walk: Walk) -> list[Any]:
    """Its fields in order, but with the recording's name last, and only if it has one."""
    fields = dict(vars(walk))
    recording_id = fields.pop("recording_id")
    return [*fields.values(), recording_id] if recording_id else list(fields.values())


def _walk_of(row: list[Any]) -> Walk:
    count = len(Walk.__match_args__)
    return Walk(*row[:count], recording_id=row[count] if len(row) > count else "")


@contextmanager
def _open(path: Path) -> Iterator[Any]:
    try:
        with safe_open(path, "pt") as file:
            yield file
    except (SafetensorError, FileNotFoundError, KeyError, TypeError, ValueError) as error:
        raise DataError(
            f"the store is damaged: {path} cannot be read ({error}). Pack it again to mend it."
        ) from error
