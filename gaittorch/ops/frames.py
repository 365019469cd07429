"""The forms in which operations take silhouettes."""

import torch
from torch import Tensor

from gaittorch.ops.bits import PackedMasks
from gaittorch.runtime.errors import InputError

Frames = Tensor | PackedMasks
"""Shape (F, H, W): packed masks, bool masks, or numbers from 0 to 255."""


def check_images(images: Frames, name: str) -> None:
    if not isinstance(images, Tensor | PackedMasks):
        raise InputError(f"{name} must be a tensor, not {type(images).__name__}.")
    if len(images.shape) != 3:
        raise InputError(f"{name} must have shape (N, H, W), not {tuple(images.shape)}.")


def levels(frames: Frames) -> Tensor:
    """The frames as floats from 0 to 255. Floating input keeps its precision."""
    if isinstance(frames, PackedMasks):
        frames = frames.unpack()
    if frames.dtype == torch.bool:
        return frames.view(torch.uint8).float().mul_(255)
    return frames.to(torch.promote_types(frames.dtype, torch.float32))
