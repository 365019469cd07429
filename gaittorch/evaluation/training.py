"""Fitting a method once, to use on other people."""

from gaittorch.data import Data, load
from gaittorch.data.names import usual_spellings
from gaittorch.data.records import Names
from gaittorch.evaluation.protocols import Protocol, find_protocol
from gaittorch.evaluation.splits import training_walks
from gaittorch.methods.catalogue import DEFAULT_METHOD, create_named
from gaittorch.methods.contract import fit_on
from gaittorch.methods.extraction import extract_store
from gaittorch.methods.saved import Model, people_of
from gaittorch.methods.settings import Settings
from gaittorch.runtime.devices import DeviceLike, resolve_device, seeded
from gaittorch.runtime.errors import DataError
from gaittorch.runtime.files import PathLike
from gaittorch.runtime.memory import memory_budget


def train(
    data: Data,
    method: str = DEFAULT_METHOD,
    protocol: PathLike | Protocol | None = None,
    *,
    settings: Settings | None = None,
    subjects: Names = None,
    views: Names = None,
    layout: str | None = None,
    device: DeviceLike = "auto",
    workers: int | None = None,
    memory: int | str | None = None,
    seed: int = 0,
    cache: bool = True,
) -> Model:
    """Fit a named method on all the data, or on a protocol's training people.

    The arguments are those of ``evaluate``. ``save`` on the result writes it to a file.
    """
    chosen, where = create_named(method, settings), resolve_device(device)
    rules = None if protocol is None else find_protocol(protocol)
    with memory_budget(memory), seeded(seed, where):
        store = load(
            data, layout=layout, subjects=subjects, views=views, workers=workers, cache=cache
        )
        if rules:
            store = store.take(training_walks(rules, store.walks))
        features = extract_store(store, chosen, where, cache=cache)
        names, people = people_of(usual_spellings(w.subject for w in features.walks), where)
        if len(names) < 2:
            raise DataError(f"training needs usable walks of two or more people, not {len(names)}.")
        fit_on(chosen, features.table, people, where)
    return Model.of(method, chosen, store.preparation, features)
