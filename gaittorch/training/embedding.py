"""The features of a data set, or a trained model's embeddings of it."""

from dataclasses import replace
from typing import Unpack

from gaittorch.data import Data, load
from gaittorch.features import Features
from gaittorch.features.extraction import extract_store
from gaittorch.methods import MethodLike, create, traits_of
from gaittorch.methods.registry import DEFAULT_METHOD
from gaittorch.methods.settings import Settings
from gaittorch.methods.table import FeatureTable
from gaittorch.runtime.devices import DeviceLike, resolve_device
from gaittorch.runtime.errors import InputError
from gaittorch.runtime.files import PathLike
from gaittorch.runtime.options import DataOptions, with_options
from gaittorch.training.fitting import embed_all
from gaittorch.training.model import Model, check_no_settings


@with_options
def extract(
    data: Data,
    method: MethodLike | None = None,
    *,
    model: Model | PathLike | None = None,
    settings: Settings | None = None,
    device: DeviceLike = "auto",
    **options: Unpack[DataOptions],
) -> Features:
    """Work out a method's features for every usable walk, or a model's embeddings.

    Args:
        data: Raw data or a store.
        method: A name, an object with the four steps, or a function from a batch to features. It
            is ``fused`` by default, and nothing is fitted.
        model: A trained model or its file, in place of a method.
        settings: Changes to the method's defaults.
        device: ``auto``, ``cpu`` or ``cuda[:N]``.

    Returns:
        The features, of shape (walks, ...), with each walk's labels.

    Example:
        >>> import gaittorch
        >>> data = gaittorch.data.write_synthetic("data", people=4)
        >>> gaittorch.extract(data, "flbp-svm", conditions="cl").values.shape
        torch.Size([8, 64, 58])
        >>> model = gaittorch.train(data, "gei-lda", subjects="001-003")
        >>> gaittorch.extract(data, model=model, subjects="004").values.shape
        torch.Size([10, 2])
    """
    device, cache = resolve_device(device), options["cache"]
    if model is None:
        unfitted = create(DEFAULT_METHOD if method is None else method, settings)
        return extract_store(load(data, **options), unfitted, device, cache=cache)

    check_no_settings(method, settings)
    model = Model.load(model)
    fitted = model.method(device)
    if not traits_of(fitted).embeds:
        raise InputError(f"{model.name} makes no embeddings. For its features, give the method.")
    store = load(data, like=model.preparation, **options)
    features = extract_store(store, fitted, device, cache=cache)
    if not features.walks:
        return features
    return replace(features, table=FeatureTable.of(embed_all(fitted, features.table, device)))
