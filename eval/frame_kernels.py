"""Jobs for the kernels that turn raw frames into silhouettes. See ``eval/kernels.py``."""

from collections.abc import Callable, Iterator
from functools import partial

import torch

from gaittorch import ops
from gaittorch.data import Store, Walker
from gaittorch.ops.changes import clean_masks, compare_lighting, find_changes, sample_pixels

MAX_WALKS = 500
BLOCK, VIDEO_SIZE = 20, (360, 640)  # What `pack` segments at a time.


def preparation_jobs(
    store: Store, device: torch.device
) -> Iterator[tuple[str, Callable[[], object]]]:
    masks = store.take(range(min(len(store), MAX_WALKS))).batch(device).masks.unpack().contiguous()
    yield f"locate_body, {len(masks)} frames", partial(ops.locate_body, masks)
    yield f"sample_bodies, {len(masks)} frames", partial(ops.align, masks, ops.locate_body(masks))

    video = (
        Walker.sample(1).render(frames=BLOCK, size=VIDEO_SIZE, grey=True, travel=True).to(device)
    )
    scene, frames = ops.estimate_background(video[:9])[None], f"{BLOCK} frames of 640x360"
    yield "median_frame, 9 frames of 640x360", partial(ops.estimate_background, video[:9])
    yield f"compare_lighting, {frames}", partial(compare_lighting, video, sample_pixels(scene))
    yield f"find_changes, {frames}", partial(find_changes, video, scene)
    yield f"clean_masks, {frames}", partial(clean_masks, find_changes(video, scene))
