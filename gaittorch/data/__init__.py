"""From files to batches: layouts, readers, the store, the cache, and synthetic walkers."""

from gaittorch.data.batches import Batch
from gaittorch.data.dataset import WalkDataset
from gaittorch.data.exporting import export
from gaittorch.data.loading import Data, load
from gaittorch.data.packing import pack
from gaittorch.data.preparation import Preparation
from gaittorch.data.records import Skip, Walk
from gaittorch.data.store import Store
from gaittorch.data.synthetic import write_synthetic
from gaittorch.data.walkers import Walker

__all__ = [
    "Batch",
    "Data",
    "Preparation",
    "Skip",
    "Store",
    "Walk",
    "WalkDataset",
    "Walker",
    "export",
    "load",
    "pack",
    "write_synthetic",
]
