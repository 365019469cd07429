"""The features of ``fused``: descriptors of each band of the body, pooled over a walk."""

import torch
import torch.nn.functional as F
from torch import Tensor

from gaittorch import ops
from gaittorch.data import Batch
from gaittorch.ops import bands
from gaittorch.ops.filters import binomial_sums, gradients
from gaittorch.ops.morphing import morph
from gaittorch.ops.segments import segment_sum
from gaittorch.runtime.host import root
from gaittorch.runtime.memory import batch_bytes
from gaittorch.runtime.threads import tiled

_HEIGHT, _WIDTH, BANDS = 64, 44, 16
_MAX_INTERVAL_S = 0.13
_CHANGE_GROWTH = 0.5  # Between sparse frames, a limb moves by more than its width.
# Values for each band of a frame. Each is pooled in four ways; the texture is of the whole walk.
_PER_FRAME = {"outline": (16, 16), "gradients": (48,), "patterns": (58, 58, 64), "flow": (32,)}
_CHANNELS = sum(sum(sizes) for sizes in _PER_FRAME.values())
BLOCKS = [(name, size) for name, sizes in _PER_FRAME.items() for size in sizes] * 4
BLOCKS.append(("texture", 116))
DESCRIPTORS = (*_PER_FRAME, "texture")
FRAME_BYTES = 16 * BANDS * _CHANNELS


def band_features(batch: Batch) -> Tensor:
    """Shape (N, BANDS, values), in the order of ``BLOCKS``. A walk that shows no motion has NaN."""
    packed = _standard_size(batch.masks)
    total, device = packed.shape[0], packed.device
    followed, rate = batch.successors(_MAX_INTERVAL_S, growth=_CHANGE_GROWTH)
    share = rate.where(batch.sparse, 1)  # Of the way to the next frame, in 0.04 s.

    def leg_spread(tile: slice) -> Tensor:
        return bands.leg_spread(packed[tile].unpack().view(torch.uint8))

    spread = tiled(leg_spread, total, 2 * _HEIGHT * _WIDTH, device)
    # Pooling sets each channel against the legs' spread, and against its change.
    ahead = (spread.roll(-1) - spread) * rate
    references = torch.stack([spread, ahead + ahead.roll(1)], 1)
    # Only a walk that is too long for a batch makes more than one piece.
    size = max(batch_bytes(device) // FRAME_BYTES, 16)
    pieces = (slice(start, min(start + size, total)) for start in range(0, total, size))
    channels = (
        _channels(packed, piece, followed[piece], rate[piece], share[piece]) for piece in pieces
    )
    pooled = bands.pool_over_time(channels, batch.lengths, references)
    pooled = pooled.unflatten(2, (BANDS, -1)).transpose(1, 2).flatten(2)
    energy = F.pad(ops.energy_image(packed, batch.lengths), (1, 1, 1, 1))
    texture = ops.fuzzy_lbp(energy, threshold=20, regions=f"{2 * BANDS}x1", uniform=True)
    features = torch.cat([pooled, root(texture).view(len(batch), BANDS, -1)], 2)
    has_motion = segment_sum(followed.long(), batch.lengths) > 0
    return features.where(has_motion[:, None, None], torch.nan)


def _channels(
    packed: ops.PackedMasks, piece: slice, followed: Tensor, rate: Tensor, share: Tensor
) -> Tensor:
    """Every descriptor of each frame in ``piece``, band after band.

    ``followed``, ``rate`` and ``share`` are those of these frames; see ``Fused.extract``.
    """
    count, device = len(followed), packed.device
    rows = torch.arange(piece.start, piece.stop + 1, device=device).clamp(max=packed.shape[0] - 1)
    masks = packed[rows].unpack().contiguous().view(torch.uint8)  # With the frame that follows.
    later = torch.arange(count, device=device) + followed

    def patterns(tile: slice) -> Tensor:
        following = morph(masks[tile], masks.index_select(0, later[tile]), share[tile])
        return bands.band_patterns(masks[tile], following, BANDS)

    def edges(tile: slice) -> Tensor:
        images = binomial_sums(masks[tile.start : tile.stop + 1]).float().mul_(1 / 16)
        dx_dy = gradients(images[:-1])
        change = images.diff(dim=0).mul_(rate[tile, None, None])
        parts = bands.band_gradients(dx_dy, BANDS), bands.band_flow(dx_dy, change, BANDS)
        return torch.cat(parts, 2)

    pixels, sizes = _HEIGHT * _WIDTH, _PER_FRAME["gradients"] + _PER_FRAME["flow"]
    shape, flow = tiled(edges, count, 32 * pixels, device).split(sizes, 2)
    counts = tiled(patterns, count, 20 * pixels, device)
    return torch.cat([bands.band_outlines(masks[:-1], BANDS), shape, counts, flow], 2).flatten(1)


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
