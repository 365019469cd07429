"""The methods that have names."""

from collections.abc import Callable
from copy import copy
from typing import Any

from torch import Tensor

from gaittorch.data import Batch
from gaittorch.methods.contract import FeatureFunction, Method
from gaittorch.methods.dynamics import Dynamics
from gaittorch.methods.fused import Fused
from gaittorch.methods.gei import EnergyImageLda, NearestEnergyImage
from gaittorch.methods.lbp import PatternSvm
from gaittorch.methods.settings import Settings, configured
from gaittorch.methods.stps import SignatureSpectrum, TimeSpectra, TimeSpectraMlp
from gaittorch.runtime.errors import InputError, check_choice

MethodLike = str | Method | Callable[[Batch], Tensor]
"""A method's name, an object with the four steps, or a function from a batch to features."""

DEFAULT_METHOD = "fused"
METHODS: dict[str, Method] = {
    "fused": Fused(),
    "gei-nn": NearestEnergyImage(cycles=True),
    "gei-lda": EnergyImageLda(),
    "lbp-svm": PatternSvm(threshold=0.0),
    "flbp-svm": PatternSvm(),
    "flbp-paper": PatternSvm(
        cycles=True,
        regions="10",
        threshold=5.0,
        crop=True,
        uniform=False,
        root=False,
        balance=False,
    ),
    "stps-svm": TimeSpectra(),
    "stps-mlp": TimeSpectraMlp(),
    "stps-paper": SignatureSpectrum(),
    "dynamics": Dynamics(),
    "dynamics-paper": Dynamics(signals="paper", width=0.25, gain=0.2, sigma=0.01, replays=20),
}


def create(method: MethodLike, settings: Settings | None = None) -> Method:
    """A method that is ready to be fitted."""
    if isinstance(method, str):
        check_choice("method", method, METHODS)
        method = copy(METHODS[method])
    elif isinstance(method, type):
        raise InputError(f"pass an instance as the method, such as {method.__name__}().")
    elif not isinstance(method, Method):
        if not callable(method):
            raise InputError(
                "a method is a name, a function of a batch, or an object with extract, fit, "
                f"enroll and score; not a {type(method).__name__}."
            )
        method = FeatureFunction(method)
    return configured(method, settings or {})


def create_named(name: str, settings: Settings | None = None) -> Any:
    """Only a named method can be saved, since a file never names code to run."""
    check_choice("method", name, METHODS)
    return create(name, settings)


def name_of(method: MethodLike) -> str:
    return method if isinstance(method, str) else getattr(method, "__name__", type(method).__name__)


def title_of(method: Method) -> str:
    """The names under which a method's code goes."""
    return ", ".join(name for name, known in METHODS.items() if type(known) is type(method))


def is_built_in(method: Method) -> bool:
    return bool(title_of(method))
