"""Jobs for the kernels that turn raw frames into silhouettes. See ``eval/kernels.py``."""

from collections.abc import Callable, Iterator
from functools import partial

import torch

from gaittorch import ops
from gaittorch.data import Store

MAX_WALKS = 500


def preparation_jobs(
    store: Store, device: torch.device
) -> Iterator[tuple[str, Callable[[], object]]]:
    masks = store.take(range(min(len(store), MAX_WALKS))).batch(device).masks.unpack().contiguous()
    yield f"locate_body, {len(masks)} frames", partial(ops.locate_body, masks)
    yield f"sample_bodies, {len(masks)} frames", partial(ops.align, masks, ops.locate_body(masks))
