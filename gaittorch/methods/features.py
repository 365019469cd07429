"""The features of a data set."""

import zipfile
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from gaittorch.data import Skip, Walk
from gaittorch.data.outputs import check_outputs
from gaittorch.data.records import counted, summarise_skips
from gaittorch.data.tables import Table
from gaittorch.runtime import ranks
from gaittorch.runtime.devices import CPU
from gaittorch.runtime.files import PathLike, replacing
from gaittorch.runtime.memory import tiles


@dataclass(frozen=True, repr=False)
class Features:
    """A row of ``values`` for each of ``walks``, and what was left out on the way.

    Attributes:
        table: The same rows, of which ``table[rows].read(device)`` fetches only some.
        source: The data that they are of.
    """

    table: Table
    walks: list[Walk]
    skips: list[Skip]
    synthetic: bool
    source: str = ""

    @cached_property
    def values(self) -> Tensor:
        """All the rows: on the device that made them, or on the CPU if they would crowd it."""
        return self.table.read(self.table.device)

    def __repr__(self) -> str:
        values = self.table.row_bytes // 4
        title = f"Features of {counted(len(self.table), 'sequence')}, {values:,} values each"
        return "\n".join(
            [title + " (SYNTHETIC data)" * self.synthetic, *summarise_skips(self.skips)]
        )

    def save(self, file: PathLike) -> None:
        """Write a NumPy archive: ``features`` of shape (N, D), and a vector for each label."""
        check_outputs(file, inputs=[self.source])
        labels: dict[str, Any] = {
            name: np.array([getattr(walk, name) for walk in self.walks])
            for name in ("subject", "condition", "take", "view", "path", "part")
        }
        table = self.table
        header = {
            "descr": "<f4",
            "fortran_order": False,
            "shape": (len(table), table.row_bytes // 4),
        }
        with replacing(Path(file)) as path, path.open("w+b") as stream:
            np.savez(stream, synthetic=self.synthetic, **labels)
            # In tiles, which savez cannot do.
            with (
                zipfile.ZipFile(stream, "a") as archive,
                archive.open("features.npy", "w", force_zip64=True) as member,
            ):
                np.lib.format.write_array_header_1_0(member, header)
                for tile in tiles(len(table), table.row_bytes, CPU):
                    member.write(table[tile].read(CPU).numpy().tobytes())


def embedded(method: Any, table: Table, device: torch.device) -> Tensor:
    """A fitted method's embedding of every row, made in tiles that the ranks share."""

    def embed(tile: slice) -> tuple[int, Tensor]:
        return tile.start, method.embed(table[tile].read(device))

    parts = ranks.once(lambda: [*tiles(len(table), table.row_bytes, device, least=2048)])
    found = dict(ranks.spread(lambda own: map(embed, own), parts))
    return torch.cat([found[start] for start in sorted(found)])
