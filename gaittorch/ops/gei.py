"""Gait energy images."""

import torch
import torch.nn.functional as F
from torch import Tensor

from gaittorch.ops.bits import PackedMasks, count_masks, pack_masks
from gaittorch.ops.frames import Frames, check_images, levels
from gaittorch.ops.segments import check_lengths, segment_sum


def energy_image(frames: Frames, lengths: Tensor, *, keep: Tensor | None = None) -> Tensor:
    """Average each sequence into its gait energy image (Han and Bhanu, 2006).

    Args:
        frames: Aligned silhouettes of all sequences, end to end, shape (sum(lengths), H, W).
        lengths: Frames in each sequence, shape (N,).
        keep: The frames to average, as bool, such as ``gait_cycles(...) >= 0``. All by default.

    Returns:
        Images of shape (N, H, W) in [0, 255], on the device of ``frames``. Pixels that were set
        equally often are exactly equal, on every device.

    >>> energy_image(torch.tensor([[[True, True]], [[True, False]]]), torch.tensor([2]))
    tensor([[[255.0000, 127.5000]]])
    """
    check_images(frames, "frames")
    lengths = check_lengths(lengths, frames.shape[0], frames.device)
    if isinstance(frames, Tensor) and frames.dtype == torch.bool:
        frames = pack_masks(frames)
    if keep is None:
        keep = torch.ones(frames.shape[0], dtype=torch.bool, device=frames.device)
    elif isinstance(frames, PackedMasks):
        frames = PackedMasks(frames.bits * keep.byte()[:, None, None], frames.width)
    else:
        frames = frames * keep[:, None, None]
    if isinstance(frames, PackedMasks):
        total = count_masks(frames, lengths) * 255
    else:
        total = segment_sum(levels(frames), lengths)
    return total / segment_sum(keep.long(), lengths).clamp(min=1)[:, None, None]


def crop_to_body(images: Tensor) -> Tensor:
    """Stretch the bounding box of each image's non-zero pixels over the whole image.

    Args:
        images: Floats of shape (N, H, W). Resampling is bilinear.
    """
    check_images(images, "images")
    axes = []
    for profile in images.amax(1), images.amax(2):
        size = profile.shape[1]
        occupied = (profile > 0).byte()
        first, last = occupied.argmax(1), size - 1 - occupied.flip(1).argmax(1)
        share = torch.linspace(0, 1, size, dtype=images.dtype, device=images.device)
        axes.append((first[:, None] + share * (last - first)[:, None]) * 2 / max(size - 1, 1) - 1)
    grid = torch.stack(torch.broadcast_tensors(axes[0][:, None, :], axes[1][:, :, None]), -1)
    stretched = F.grid_sample(images[:, None], grid, padding_mode="border", align_corners=True)
    # Interpolation leaves rounding noise on flat ground, which crisp LBP would read as texture.
    return (stretched[:, 0] * 256).round() / 256
