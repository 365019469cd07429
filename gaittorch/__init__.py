"""Recognise people by their walk: a GPU gait-recognition engine in PyTorch."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

__version__ = "0.1.0"

if TYPE_CHECKING:
    from gaittorch import data as data
    from gaittorch import evaluation as evaluation
    from gaittorch import methods as methods
    from gaittorch import models as models
    from gaittorch import ops as ops
    from gaittorch.data import load as load
    from gaittorch.data import pack as pack
    from gaittorch.data.cache import Cache as Cache
    from gaittorch.evaluation import Gallery as Gallery
    from gaittorch.evaluation import bench as bench
    from gaittorch.evaluation import compare as compare
    from gaittorch.evaluation import demo as demo
    from gaittorch.evaluation import doctor as doctor
    from gaittorch.evaluation import enroll as enroll
    from gaittorch.evaluation import evaluate as evaluate
    from gaittorch.evaluation import identify as identify
    from gaittorch.evaluation import preview as preview
    from gaittorch.evaluation import sweep as sweep
    from gaittorch.evaluation import train as train
    from gaittorch.methods import Model as Model
    from gaittorch.methods import extract as extract
    from gaittorch.runtime.errors import GaitError as GaitError
    from gaittorch.runtime.memory import memory_budget as memory_budget
    from gaittorch.runtime.ranks import distributed as distributed

# Names resolve on first use, so that `gaittorch --help` does not wait for PyTorch to load.
_PACKAGES = ("data", "evaluation", "methods", "models", "ops")
_HOMES = {
    "Cache": "data.cache",
    "bench": "evaluation",
    "distributed": "runtime.ranks",
    "GaitError": "runtime.errors",
    "Gallery": "evaluation",
    "compare": "evaluation",
    "enroll": "evaluation",
    "identify": "evaluation",
    "train": "evaluation",
    "demo": "evaluation",
    "Model": "methods",
    "doctor": "evaluation",
    "evaluate": "evaluation",
    "extract": "methods",
    "load": "data",
    "memory_budget": "runtime.memory",
    "pack": "data",
    "preview": "evaluation",
    "sweep": "evaluation",
}


def __getattr__(name: str) -> Any:
    if name in _PACKAGES:
        return import_module(f"gaittorch.{name}")
    if name in _HOMES:
        return getattr(import_module(f"gaittorch.{_HOMES[name]}"), name)
    raise AttributeError(f"module 'gaittorch' has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*_PACKAGES, *_HOMES, "__version__"]
