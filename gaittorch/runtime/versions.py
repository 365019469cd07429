"""The versions of what runs, for the record of a run."""

from importlib.metadata import version
from platform import python_version

import torch

from gaittorch import __version__


def versions() -> dict[str, str]:
    own = {"gaittorch": __version__, "python": python_version(), "torch": str(torch.__version__)}
    return own | {name: version(name) for name in ("numpy", "scikit-learn")}
