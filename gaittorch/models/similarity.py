"""The kernel functions of kernel methods, computed in tiles."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

from torch import Tensor

from gaittorch.ops.products import inner_products
from gaittorch.runtime.memory import tile_bytes, tiles

KERNEL_NAMES = ("linear", "poly", "rbf", "precomputed")
_MIN_ROWS, _BEST_ROWS = 128, 512


@dataclass(frozen=True)
class Similarity:
    """A kernel, with LIBSVM's names and formulas."""

    kernel: str
    gamma: float = 1.0
    coef0: float = 0.0
    degree: int = 3

    def __call__(self, first: Tensor, second: Tensor) -> Tensor:
        """The kernel of every row of ``first`` with every row of ``second``."""
        values = inner_products(first, second)
        if self.kernel == "poly":
            return values.mul_(self.gamma).add_(self.coef0).pow_(self.degree)
        if self.kernel == "rbf":
            values.mul_(2).sub_(first.norm(dim=1)[:, None] ** 2).sub_(second.norm(dim=1) ** 2)
            return values.clamp_(max=0).mul_(self.gamma).exp_()
        return values

    def gram(self, samples: Tensor) -> Tensor:
        """The kernel of all samples with each other. Tiles above the diagonal are mirrored."""
        gram = samples.new_empty(len(samples), len(samples))
        for tile, block in self.lower_blocks(samples):
            gram[tile, tile.start :] = block.T
            gram[tile.start :, tile] = block
        return gram

    def lower_blocks(self, samples: Tensor) -> Iterator[tuple[slice, Tensor]]:
        """Tiles of the columns of :meth:`gram`, each from its first column's row downward."""
        count = len(samples)
        # Four tiles take five eighths of the arithmetic of one, so cut even what would fit whole.
        rows = max(math.ceil(count / 4), _MIN_ROWS)
        row_bytes = max(count * samples.element_size(), tile_bytes(samples.device) // rows)
        for tile in tiles(count, row_bytes, samples.device, least=min(rows, _BEST_ROWS)):
            yield tile, self(samples[tile.start :], samples[tile])
