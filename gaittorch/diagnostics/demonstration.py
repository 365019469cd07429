"""Every method on synthetic walkers, with nothing to download."""

from tempfile import TemporaryDirectory

from gaittorch.data import load, write_synthetic
from gaittorch.evaluation import Comparison, compare
from gaittorch.methods import METHODS
from gaittorch.runtime.devices import DeviceLike, resolve_device


def demo(*, device: DeviceLike = "auto", seed: int = 0, people: int = 20) -> Comparison:
    """Draw walkers from three views, pack them, and evaluate each method. No file is left.

    Args:
        device: ``auto``, ``cpu`` or ``cuda[:N]``.
        seed: Chooses the walkers.
        people: How many to draw.

    Returns:
        A result for each method. The walkers are synthetic, so it is no evidence of accuracy.

    Example:
        >>> import gaittorch
        >>> print(gaittorch.demo(people=2))
        casia-b-same-view
        SYNTHETIC data...
    """
    device = resolve_device(device)
    with TemporaryDirectory(prefix="gaittorch-") as folder:
        write_synthetic(folder, people=people, views=(36, 90, 144), seed=seed)
        store = load(folder, cache=False)
    return compare(store, list(METHODS), "casia-b-same-view", device=device, cache=False)
