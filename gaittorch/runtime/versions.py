"""The versions of what runs, for the record of a run."""

import sys
from importlib.metadata import version

import torch

from gaittorch import __version__


def versions() -> dict[str, str]:
    return {
        "gaittorch": __version__,
        "python": sys.version.split()[0],
        "torch": str(torch.__version__),
        "numpy": version("numpy"),
        "scikit-learn": version("scikit-learn"),
    }
