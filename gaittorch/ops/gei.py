"""Gait energy images."""

import torch
import torch.nn.functional as F
from torch import Tensor

from gaittorch.ops.bits import PackedMasks, pack_masks, spread_bytes
from gaittorch.ops.frames import Frames, check_images, levels
from gaittorch.ops.segments import (
    boundaries,
    check_lengths,
    segment_ids_of,
    segment_sum,
    weighted_sums,
)
from gaittorch.runtime.devices import constant
from gaittorch.runtime.errors import InputError
from gaittorch.runtime.item_kernels import ItemKernel
from gaittorch.runtime.kernels import example_values
from gaittorch.runtime.memory import tiles


def energy_image(frames: Frames, lengths: Tensor, *, keep: Tensor | None = None) -> Tensor:
    """Average each sequence into its gait energy image (Han and Bhanu, 2006).

    Args:
        frames: Aligned silhouettes of all sequences, end to end, shape (sum(lengths), H, W).
        lengths: Frames in each sequence, shape (N,).
        keep: The frames to average, as bool, such as ``gait_cycles(...) >= 0``. All by default.

    Returns:
        Images of shape (N, H, W) in [0, 255], on the device of ``frames``. Pixels that were set
        equally often are exactly equal, on every device.

    Example:
        >>> import torch
        >>> from gaittorch import ops
        >>> masks = torch.tensor([[[True, True]], [[True, False]]])
        >>> ops.energy_image(masks, torch.tensor([2]))
        tensor([[[255.0000, 127.5000]]])
    """
    check_images(frames, "frames")
    lengths = check_lengths(lengths, frames.shape[0], frames.device)
    if isinstance(frames, Tensor) and frames.dtype == torch.bool:
        frames = pack_masks(frames)
    if keep is not None and keep.shape != frames.shape[:1]:
        raise InputError(f"keep must hold a bool for each of the {frames.shape[0]} frames.")
    keep = None if keep is None else keep != 0
    if isinstance(frames, PackedMasks):
        total = _count_masks(frames, lengths, keep).float() * 255
    else:
        pixels = frames if frames.dtype == torch.uint8 else levels(frames)
        weights = torch.ones_like(levels(frames[:, 0, :1]))
        weights = weights if keep is None else weights * keep[:, None]
        total = weighted_sums(pixels.flatten(1), lengths, weights).view(-1, *frames.shape[1:])
    counts = lengths if keep is None else segment_sum(keep.long(), lengths)
    return total / counts.clamp(min=1)[:, None, None]


def _count_masks(masks: PackedMasks, lengths: Tensor, keep: Tensor | None) -> Tensor:
    """In how many kept frames of each sequence each pixel is set: int32 of shape (N, H, W)."""
    total, height, row_bytes = masks.bits.shape
    if keep is not None:
        masks = PackedMasks(masks.bits * keep.byte()[:, None, None], masks.width)
    counts = masks.bits.new_zeros(len(lengths), height, 8 * row_bytes, dtype=torch.int32)
    if KERNEL.accepts(masks.bits, lengths):
        inputs = masks.bits.flatten(1).contiguous(), boundaries(lengths), spread_bytes(masks.device)
        KERNEL.launch(len(lengths) * height * row_bytes, *inputs, counts.flatten(1))
        return counts[..., : masks.width]

    counts, segment_ids = counts[..., : masks.width], segment_ids_of(lengths, total)
    for tile in tiles(total, 48 * height * row_bytes, masks.device):
        counts.index_add_(0, segment_ids[tile], masks[tile].unpack().int())
    return counts


def crop_to_body(images: Frames) -> Tensor:
    """Stretch the bounding box of each image's non-zero pixels over the whole image.

    Args:
        images: Masks, or values from 0 to 255, shape (N, H, W).

    Returns:
        Floats of the same shape, resampled bilinearly and rounded to 1/256 of a grey level.

    Example:
        >>> import torch
        >>> from gaittorch import ops
        >>> ops.crop_to_body(torch.tensor([[[0.0, 10.0, 50.0, 0.0, 0.0]]]))
        tensor([[[10., 20., 30., 40., 50.]]])
    """
    check_images(images, "images")
    images = levels(images)
    x, y = _span_grid(images.amax(1)), _span_grid(images.amax(2))
    grid = torch.stack(torch.broadcast_tensors(x[:, None, :], y[:, :, None]), -1)
    cropped = F.grid_sample(images[:, None], grid, padding_mode="border", align_corners=True)
    # Interpolation leaves rounding noise on flat ground, which crisp LBP would read as texture.
    cropped.detach().mul_(256).round_().div_(256)  # The gradient passes this by.
    return cropped[:, 0]


def _span_grid(profile: Tensor) -> Tensor:
    """Even points from each row's first non-zero entry to its last, on a scale from -1 to 1."""
    size, is_occupied = profile.shape[1], (profile > 0).byte()
    first = is_occupied.argmax(1, keepdim=True)
    last = size - 1 - is_occupied.flip(1).argmax(1, keepdim=True)
    share = torch.linspace(0, 1, size, dtype=profile.dtype, device=profile.device)
    return (first + share * (last - first)) * 2 / max(size - 1, 1) - 1


def _example(device: torch.device) -> Tensor:
    lengths = constant([140, 0, 10], torch.int64, device)
    return energy_image(example_values(device, 150, 3, 11) < 0.9, lengths)


KERNEL = ItemKernel("masks", "count_masks", _example)
