"""Every method on synthetic walkers, with nothing to download."""

from tempfile import TemporaryDirectory

from gaittorch.data import load, write_synthetic
from gaittorch.evaluation.results import Comparison
from gaittorch.evaluation.runs import compare
from gaittorch.methods import METHODS
from gaittorch.runtime.devices import DeviceLike, resolve_device


def demo(*, device: DeviceLike = "auto", seed: int = 0, people: int = 20) -> Comparison:
    """Draw walkers from three views, pack them, and evaluate each method. No file is left."""
    where = resolve_device(device)
    with TemporaryDirectory(prefix="gaittorch-") as folder:
        write_synthetic(folder, people=people, views=(36, 90, 144), seed=seed)
        store = load(folder, cache=False)
    return compare(store, [*METHODS], "casia-b-same-view", device=where, cache=False)
