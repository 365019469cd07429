"""A table of features that may be larger than memory."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from safetensors import SafetensorError, safe_open
from torch import Tensor

from gaittorch.runtime.errors import DataError
from gaittorch.runtime.memory import require


@dataclass(frozen=True)
class FeatureTable:
    """Rows of one shape, spread over blocks that are tensors or files. Choosing rows reads nothing.

    Attributes:
        places: Each row's block, and its place in that block; shape (N, 2).
        keep: Whatever must last as long as the files are needed.
    """

    blocks: Sequence[Tensor | Path]
    places: NDArray[np.int64]
    row_shape: tuple[int, ...]
    keep: object = None

    @staticmethod
    def of(values: "Tensor | FeatureTable") -> "FeatureTable":
        """A table of the rows of a tensor. A table is returned as it is."""
        if isinstance(values, FeatureTable):
            return values
        rows = np.arange(len(values))
        places = np.stack([np.zeros_like(rows), rows], 1)
        return FeatureTable([values], places, tuple(values.shape[1:]))

    def __len__(self) -> int:
        return len(self.places)

    def __getitem__(self, rows: Any) -> "FeatureTable":
        return replace(self, places=self.places[rows])

    @property
    def row_bytes(self) -> int:
        """The size of one row, in float32."""
        return 4 * int(np.prod(self.row_shape))

    @property
    def device(self) -> torch.device:
        """Where the rows are at hand."""
        block = self.blocks[0]
        return block.device if isinstance(block, Tensor) else torch.device("cpu")

    def read(
        self, device: torch.device, view: Callable[[Tensor], Tensor] = lambda block: block
    ) -> Tensor:
        """The rows as a new tensor or, with a ``view`` of a block, only that part of each."""
        like = view(load_block(self.blocks[0]))
        size = len(self) * like.shape[1:].numel() * like.element_size()
        require(size, f"holding the features of {len(self):,} sequences", device)
        values = like.new_empty(len(self), *like.shape[1:], device=device)
        order = self.places[:, 0].argsort(stable=True)
        numbers, firsts = np.unique(self.places[order, 0], return_index=True)
        for number, rows in zip(numbers, np.split(order, firsts[1:]), strict=False):
            block = view(load_block(self.blocks[number]))
            inside = torch.from_numpy(self.places[rows, 1]).to(block.device, non_blocking=True)
            # Rows that are consecutive in the result are written there with no copy between.
            if block.device == values.device and rows[-1] - rows[0] == len(rows) - 1:
                torch.index_select(block, 0, inside, out=values[rows[0] : rows[-1] + 1])
            else:
                values[torch.from_numpy(rows)] = block.index_select(0, inside).to(device)
        return values


def load_block(block: Tensor | Path) -> Tensor:
    """A file is mapped only while its tensor lives, so that its pages do not pile up."""
    if isinstance(block, Tensor):
        return block
    try:
        with safe_open(block, "pt") as file:
            return file.get_tensor("features")
    except (FileNotFoundError, SafetensorError) as error:
        raise DataError(f"{block} was removed or changed while in use. Run this again.") from error
