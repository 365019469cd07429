"""The features of a data set."""

import zipfile
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from torch import Tensor

from gaittorch.data import Skip, Walk
from gaittorch.data.outputs import output_path
from gaittorch.data.wording import format_count, mark_synthetic, summarise_skips
from gaittorch.methods.table import FeatureTable
from gaittorch.runtime.devices import CPU
from gaittorch.runtime.errors import InputError
from gaittorch.runtime.files import PathLike, replacing
from gaittorch.runtime.memory import tiles


@dataclass(frozen=True, repr=False)
class Features:
    """A row of ``values`` for each of ``walks``, and what was left out on the way.

    Attributes:
        table: The same rows, of which ``table[rows].read(device)`` fetches only some.
        walks: The labels of each row.
        skips: What could not be read or used.
        synthetic: Whether the walkers were drawn by gaittorch, and are not real.
        source: The path of the data.

    Example:
        >>> import gaittorch
        >>> data = gaittorch.data.write_synthetic("data", people=4)
        >>> features = gaittorch.extract(data, "gei-nn", subjects="001")
        >>> features.values.shape, features.walks[0].name
        (torch.Size([10, 64, 44]), '001/bg-01/090')
        >>> features.save("features.npz")
    """

    table: FeatureTable
    walks: list[Walk]
    skips: list[Skip]
    synthetic: bool
    source: str = ""

    def __post_init__(self) -> None:
        if len(self.table) != len(self.walks):
            raise InputError(f"{len(self.walks)} walks cannot have {len(self.table)} rows.")

    @cached_property
    def values(self) -> Tensor:
        """All the rows: on the device that made them, or on the CPU if they would crowd it."""
        return self.table.read(self.table.device)

    def __repr__(self) -> str:
        values = self.table.row_bytes // 4
        title = f"Features of {format_count(len(self.table), 'sequence')}, {values:,} values each"
        return "\n".join([mark_synthetic(title, self.synthetic), *summarise_skips(self.skips)])

    def save(self, file: PathLike) -> None:
        """Write ``file`` as a NumPy archive: ``features`` of shape (N, D), and the labels."""
        target = output_path(file, "features", inputs=[self.source])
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
        with replacing(target) as path, path.open("w+b") as stream:
            np.savez(stream, synthetic=self.synthetic, **labels)
            # In tiles, which savez cannot do.
            with (
                zipfile.ZipFile(stream, "a") as archive,
                archive.open("features.npy", "w", force_zip64=True) as member,
            ):
                np.lib.format.write_array_header_1_0(member, header)
                for tile in tiles(len(table), table.row_bytes, CPU):
                    member.write(table[tile].read(CPU).numpy().tobytes())
