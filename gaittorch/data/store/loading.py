"""Opening data of any kind as a store."""

from dataclasses import replace
from pathlib import Path
from typing import Unpack

import torch

from gaittorch.data.discovery.layouts import Listing
from gaittorch.data.preparation.settings import Preparation
from gaittorch.data.store.index import is_store
from gaittorch.data.store.packing import list_chosen, pack_listing, preparation_for
from gaittorch.data.store.store import Store
from gaittorch.runtime import ranks
from gaittorch.runtime.errors import InputError
from gaittorch.runtime.files import PathLike, cache_folder
from gaittorch.runtime.options import DataOptions, with_options
from gaittorch.runtime.workers import shared_workers

Data = PathLike | Store
"""A folder or archive of raw data, a CSV manifest, the folder of a store, or an open store."""


@with_options
@shared_workers()
def load(data: Data, *, like: Preparation | None = None, **options: Unpack[DataOptions]) -> Store:
    """Open a store, or pack raw data with the default settings.

    Raw data goes into the user's cache or, without ``cache``, into a temporary folder.

    Args:
        data: A folder or archive of videos or silhouettes, a CSV manifest, or a store.
        like: A model's preparation. Raw data gets it; a store must have its size and edges.

    Returns:
        The chosen walks. ``print`` says what they are, and what is missing or broken.

    Example:
        >>> import gaittorch
        >>> data = gaittorch.data.write_synthetic("data", people=4)
        >>> store = gaittorch.load(data, subjects="001-002", conditions="nm")
        >>> len(store), store.walks[0].name
        (12, '001/nm-01/090')
    """
    if not isinstance(data, Store):
        path = Path(data).expanduser()
        if not is_store(path):
            return load_listing(list_chosen(path, options), like or Preparation(), options)
        data = Store.open(path)
    held = data.preparation
    # Energy images are soft by nature, and compare with the mean of either kind of frame.
    other_edges = like and like.soft != held.soft and not (like.energy or held.energy)
    if like and (like.size != held.size or other_edges):
        raise InputError(
            f"the model takes frames of {like}, but the store holds {held}. Give it "
            "the raw data, or pack that again with the same --size and --soft."
        )
    if options["background"] != "auto":
        raise InputError("a background applies to raw video, and this is a store.")
    if options["fps"] not in (None, held.fps):
        raise InputError(f"the store was packed at {held.fps:g} fps. Pack it again with --fps.")
    if (layout := options["layout"]) not in (None, data.layout):
        raise InputError(f"the store was packed with the {data.layout} layout, not {layout}.")
    labels = options["subjects"], options["views"], options["conditions"]
    return data if all(names is None for names in labels) else data.select(*labels)


def load_listing(listing: Listing, like: Preparation, options: DataOptions) -> Store:
    """:func:`load` for raw data that is already listed."""
    preparation = preparation_for(listing, like, options)
    if options["cache"] and (cached := ranks.once(lambda: cache_folder("shards"))):
        folder, scratch = ranks.shared(cached, "GAITTORCH_CACHE"), None
    else:
        folder, scratch = ranks.scratch_folder()
    store = pack_listing(listing, folder, preparation, options["workers"], {}, torch.device("cpu"))
    return replace(store, scratch=scratch)
