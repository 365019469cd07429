"""Opening data of any kind as a store."""

from dataclasses import replace
from pathlib import Path

import torch

from gaittorch.data.layouts import Listing
from gaittorch.data.packing import listed, pack_listing, preparation_of, suited
from gaittorch.data.preparation import Preparation
from gaittorch.data.records import Names
from gaittorch.data.segmentation import NEIGHBOURS
from gaittorch.data.store import Store, is_store
from gaittorch.runtime import ranks
from gaittorch.runtime.errors import InputError
from gaittorch.runtime.files import PathLike, cache_folder
from gaittorch.runtime.workers import shared_workers

Data = PathLike | Store
"""A folder or archive of raw data, a CSV manifest, the folder of a store, or an open store."""


@shared_workers()
def load(
    data: Data,
    *,
    layout: str | None = None,
    subjects: Names = None,
    views: Names = None,
    workers: int | None = None,
    background: PathLike = "auto",
    fps: float | None = None,
    like: Preparation | None = None,
    cache: bool = True,
) -> Store:
    """Open a store, or pack raw data with the default settings into the user's cache.

    Args:
        background: What raw video is compared with; see :class:`Preparation`.
        fps: Frames a second of raw images. By default the layout's, or else that of ``like``.
        like: A model's preparation. Raw data gets it; a store must have its size and edges.
        cache: If false, raw data goes to a temporary folder instead.
    """
    if not isinstance(data, Store):
        path = Path(data).expanduser()
        if not is_store(path):
            listing = listed(path, layout, subjects, views, workers)
            return load_listing(listing, like or Preparation(), workers, cache, background, fps)
        data = Store.open(path)
    held = data.preparation
    # Energy images are soft by nature, and compare with the mean of either kind of frame.
    if like and (
        like.size != held.size or (like.soft != held.soft and not (like.energy or held.energy))
    ):
        raise InputError(
            f"the model takes frames of {like}, but the store holds {held}. Give it "
            "the raw data, or pack that again with the same --size and --soft."
        )
    if background != "auto":
        raise InputError("a background applies to raw video, and this is a store.")
    if fps not in (None, held.fps):
        raise InputError(f"the store was packed at {held.fps:g} fps. Pack it again with --fps.")
    if layout not in (None, data.layout):
        raise InputError(f"the store was packed with the {data.layout} layout, not {layout}.")
    return data if subjects is None and views is None else data.select(subjects, views)


def load_listing(
    listing: Listing,
    like: Preparation,
    workers: int | None,
    cache: bool,
    background: PathLike = "auto",
    fps: float | None = None,
) -> Store:
    """:func:`load` for raw data that is already listed."""
    if background == "auto" and like.background == NEIGHBOURS:
        background = NEIGHBOURS  # An empty scene, unlike this, belongs to one place.
    asked = preparation_of(like.size, like.soft, like.fps if fps is None else fps, background)
    how = suited(asked, listing, fps)
    if cache and (cached := ranks.once(lambda: cache_folder("shards"))):
        folder, scratch = ranks.shared(cached, "GAITTORCH_CACHE"), None
    else:
        folder, scratch = ranks.scratch_folder()
    store = pack_listing(listing, folder, how, workers, {}, torch.device("cpu"))
    return replace(store, scratch=scratch)
