"""The methods that have names."""

from collections.abc import Callable
from copy import deepcopy

from torch import Tensor

from gaittorch.data import Batch
from gaittorch.methods.contract import FeatureFunction, Method
from gaittorch.methods.dynamics import Dynamics
from gaittorch.methods.fused import Fused
from gaittorch.methods.gei import EnergyImageLda, NearestEnergyImage
from gaittorch.methods.lbp import PatternSvm
from gaittorch.methods.settings import (
    Settings,
    have_same_arguments,
    is_plain,
    remake,
    settings_of,
    with_settings,
)
from gaittorch.methods.stps import SignatureSpectrum, TimeSpectra, TimeSpectraMlp
from gaittorch.runtime.errors import DataError, InputError, check_choice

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


def register(name: str, method: type | Method) -> None:
    """Give a method a name, under which it trains, saves, enrols and sweeps.

    A file never names code to run, so a program registers the method again before it opens a
    model or a gallery that was made with it.

    Args:
        name: It replaces any method that had this name.
        method: A class with the four steps, whose arguments are its settings. Each has a
            default, and is kept in an attribute of its name. An instance stands for its class with
            other defaults.

    Returns:
        Nothing. The name is in ``METHODS`` from then on.

    Example:
        >>> import gaittorch
        >>> from gaittorch.methods import PatternSvm, register
        >>> data = gaittorch.data.write_synthetic("data", people=4)
        >>> register("coarse-lbp", PatternSvm(regions="4x2"))
        >>> gaittorch.train(data, "coarse-lbp").settings["regions"]
        '4x2'
    """
    try:
        instance = method() if isinstance(method, type) else method
    except TypeError as error:
        raise InputError(
            f"cannot make {name} without arguments ({error}). Give each a default, or register "
            "an instance."
        ) from error
    if not isinstance(instance, Method):
        raise InputError(f"{name} needs the steps extract, fit, enroll and score.")
    remake(instance, {})  # Its files will hold only its settings.
    METHODS[name] = instance


def create(method: MethodLike, settings: Settings | None = None) -> Method:
    """Make a method that is ready to be fitted.

    Args:
        method: A name, an object with the four steps, or a function from a batch to features.
        settings: Changes to its defaults. An unknown key is an error.

    Returns:
        A new object, unless an object was given with no settings.

    Example:
        >>> import gaittorch
        >>> gaittorch.methods.create("flbp-svm", {"threshold": 10}).threshold
        10.0
    """
    if isinstance(method, str):
        check_choice("method", method, METHODS)
        method = deepcopy(METHODS[method])
    elif isinstance(method, type):
        raise InputError(f"pass an instance as the method, such as {method.__name__}().")
    elif not isinstance(method, Method):
        if not callable(method):
            raise InputError(
                "a method is a name, a function of a batch, or an object with extract, fit, "
                f"enroll and score; not a {type(method).__name__}."
            )
        method = FeatureFunction(method)
    return with_settings(method, settings or {})


def registered_name(method: MethodLike) -> str | None:
    """Of the names that give this method's class, the one whose settings are most like its own."""
    if isinstance(method, str):
        return method
    own = settings_of(method)

    def agreement(name: str) -> int:
        return sum(value == own.get(key) for key, value in settings_of(METHODS[name]).items())

    names = [name for name, known in METHODS.items() if type(known) is type(method)]
    return max(reversed(names), key=agreement, default=None)


def name_for_file(method: Method, given: object = None) -> str:
    """The name from which its settings make this method again. A file never names code to run.

    Args:
        given: What the user asked for. If that is a name of its class, it is kept.
    """
    settings, name = settings_of(method), registered_name(method)
    if isinstance(given, str) and type(METHODS.get(given)) is type(method):
        name = given
    if odd := [key for key, value in settings.items() if not is_plain(value)]:
        raise InputError(
            f"a file cannot keep the setting {', '.join(odd)} of {name_of(method)}. Settings are "
            "numbers, text, flags, paths and lists of those."
        )
    if not (name and have_same_arguments(method, create(name, settings))):
        raise InputError(
            f"{name_of(method)} must be registered before a model or a gallery can keep it: "
            "call gaittorch.methods.register(name, method) with its class, or with this object."
        )
    return name


def create_saved(name: str, settings: Settings) -> Method:
    """The method that a model's or a gallery's file names."""
    if name not in METHODS:
        raise DataError(
            f"the file needs the method {name!r}. If it is your own, first call "
            "gaittorch.methods.register(name, method); otherwise upgrade gaittorch."
        )
    return create(name, settings)


def name_of(method: MethodLike) -> str:
    """What results call it."""
    return registered_name(method) or getattr(method, "__name__", type(method).__name__)
