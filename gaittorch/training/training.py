"""Fitting a method once, to use on other people."""

from copy import deepcopy
from typing import Unpack

from gaittorch.data import Data, load
from gaittorch.data.names import usual_spellings
from gaittorch.features.extraction import extract_store
from gaittorch.methods.registry import DEFAULT_METHOD, MethodLike, create, name_of
from gaittorch.methods.settings import Settings, settings_of
from gaittorch.protocols import Protocol, find_protocol
from gaittorch.protocols.splits import training_walks
from gaittorch.runtime.devices import DeviceLike, resolve_device, seeded
from gaittorch.runtime.errors import DataError
from gaittorch.runtime.files import PathLike
from gaittorch.runtime.options import DataOptions, with_options
from gaittorch.training.behaviour import behaviour_of
from gaittorch.training.fitting import fit_on, number_people
from gaittorch.training.model import Model, training_record
from gaittorch.training.state import state_of


@with_options
def train(
    data: Data,
    method: MethodLike = DEFAULT_METHOD,
    protocol: PathLike | Protocol | None = None,
    *,
    settings: Settings | None = None,
    device: DeviceLike = "auto",
    seed: int = 0,
    **options: Unpack[DataOptions],
) -> Model:
    """Fit a method, to use on other people.

    Args:
        data: Raw data or a store.
        method: A name, an object with the four steps, or a function from a batch to features.
        protocol: Train only on its training people or, if it has none, on its gallery.
        settings: Changes to the method's defaults.
        device: ``auto``, ``cpu`` or ``cuda[:N]``.
        seed: For methods that draw random numbers.

    Returns:
        The model, which ``save`` writes to a file.

    Example:
        >>> import gaittorch
        >>> data = gaittorch.data.write_synthetic("data", people=4)
        >>> print(gaittorch.train(data, "gei-lda", subjects="001-003"))
        gei-lda, trained on 30 sequences of 3 subjects (001-003) (SYNTHETIC data)
    """
    unfitted, device = create(method, settings), resolve_device(device)
    rules = None if protocol is None else find_protocol(protocol)
    with seeded(seed, device):
        store = load(data, **options)
        if rules:
            store = store.take(training_walks(rules, store.walks))
        features = extract_store(store, unfitted, device, cache=options["cache"])
        subjects = usual_spellings(walk.subject for walk in features.walks)
        names, people = number_people(subjects, device)
        if len(names) < 2:
            raise DataError(f"training needs usable walks of two or more people, not {len(names)}.")
        fitted = deepcopy(unfitted)
        fit_on(fitted, features.table, people)
    return Model(
        name=name_of(method),
        settings=settings_of(unfitted),
        learned=state_of(fitted, unfitted),
        preparation=store.preparation,
        trained_on=training_record(features.walks),
        synthetic=features.synthetic,
        skips=features.skips,
        unfitted=deepcopy(unfitted),
        behaviour=behaviour_of(fitted, store.preparation, device, fitted=True),
    )
