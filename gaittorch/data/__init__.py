"""From files to batches: discovery, readers, preparation, the store, and synthetic walkers."""

from gaittorch.data.batches import Batch
from gaittorch.data.preparation.settings import Preparation
from gaittorch.data.records import Skip, Walk
from gaittorch.data.store.dataset import WalkDataset
from gaittorch.data.store.exporting import export
from gaittorch.data.store.loading import Data, load
from gaittorch.data.store.packing import pack
from gaittorch.data.store.store import Store
from gaittorch.data.synthetic.datasets import write_synthetic
from gaittorch.data.synthetic.walkers import Walker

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
