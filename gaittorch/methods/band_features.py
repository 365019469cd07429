"""The features of ``fused``: descriptors of each band of the body, pooled over a walk."""

import torch
import torch.nn.functional as F
from torch import Tensor

from gaittorch import ops
from gaittorch.data import Batch
from gaittorch.ops.bands import leg_spread
from gaittorch.ops.frames import root
from gaittorch.ops.morphing import morph
from gaittorch.ops.pooling import pool_bands
from gaittorch.ops.segments import segment_sum
from gaittorch.runtime.devices import is_asynchronous
from gaittorch.runtime.threads import tiled

_HEIGHT, _WIDTH, BANDS = 64, 44, 16
_MAX_INTERVAL_S = 0.13
_CHANGE_GROWTH = 0.5  # Between sparse frames, a limb moves by more than its width.
# Values for each band of a frame. Each is pooled in four ways; the texture is of the whole walk.
_PER_FRAME = {"outline": (16, 16), "gradients": (48,), "patterns": (58, 58, 64), "flow": (32,)}
BLOCKS = [(name, size) for name, sizes in _PER_FRAME.items() for size in sizes] * 4
BLOCKS.append(("texture", 116))
DESCRIPTORS = (*_PER_FRAME, "texture")
FRAME_BYTES = 8192


def band_features(batch: Batch) -> Tensor:
    """Shape (N, BANDS, values), in the order of ``BLOCKS``. A walk that shows no motion has NaN."""
    packed = _standard_size(batch.masks)
    total, device = packed.shape[0], packed.device
    followed, rate = batch.successors(_MAX_INTERVAL_S, growth=_CHANGE_GROWTH)
    spread = tiled(lambda tile: leg_spread(packed[tile]), total, _HEIGHT * _WIDTH, device)
    # Pooling sets each descriptor against the legs' spread, and against its change.
    ahead = (spread.roll(-1) - spread) * rate
    references = torch.stack([spread, ahead + ahead.roll(1)], 1)
    following = _following(packed, followed, rate.where(batch.sparse, 1))
    pooled = pool_bands(packed, following, rate, references, batch.lengths).flatten(2)
    energy = F.pad(ops.energy_image(packed, batch.lengths), (1, 1, 1, 1))
    texture = ops.fuzzy_lbp(energy, threshold=20, regions=f"{2 * BANDS}x1", uniform=True)
    features = torch.cat([pooled, root(texture).view(len(batch), BANDS, -1)], 2)
    has_motion = segment_sum(followed.long(), batch.lengths) > 0
    return features.mul_(torch.where(has_motion, 1, torch.nan)[:, None, None])


def _following(packed: ops.PackedMasks, followed: Tensor, share: Tensor) -> ops.PackedMasks:
    """Each mask as it would be 0.04 s later, which is that ``share`` of the way to the next."""
    (total, _, width), device = packed.shape, packed.device
    later = packed[torch.arange(total, device=device) + followed]
    if not is_asynchronous(device) and bool((share == 1).all()):  # A GPU would have to wait.
        return later

    def between(tile: slice) -> Tensor:
        first, second = (masks[tile].unpack().byte() for masks in (packed, later))
        return ops.pack_masks(morph(first, second, share[tile])).bits

    return ops.PackedMasks(tiled(between, total, 24 * _HEIGHT * _WIDTH, device), width)


def _standard_size(packed: ops.PackedMasks) -> ops.PackedMasks:
    """Frames of another size are resampled about their centre column, keeping proportions."""
    total, height, width = packed.shape
    if (height, width) == (_HEIGHT, _WIDTH):
        return packed

    def resample(tile: slice) -> Tensor:
        masks = packed[tile].unpack().contiguous()
        one = masks.new_ones(len(masks), dtype=torch.float32)
        zero, centre = torch.zeros_like(one), (width // 2 + 0.5) * one
        body = ops.Geometry(zero, height * one, zero, width * one, centre, one)  # The whole frame.
        return ops.pack_masks(ops.align(masks, body, size=(_HEIGHT, _WIDTH))).bits

    return ops.PackedMasks(tiled(resample, total, 4 * height * width, packed.device), _WIDTH)
