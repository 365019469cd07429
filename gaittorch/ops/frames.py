"""The forms in which operations take silhouettes."""

import torch
from torch import Tensor

from gaittorch.ops.bits import PackedMasks, mask_bytes
from gaittorch.runtime.errors import InputError

Frames = Tensor | PackedMasks
"""Shape (F, H, W): packed masks, bool masks, or numbers from 0 to 255."""


def check_images(images: Frames, name: str, *, allow_packed: bool = True) -> None:
    """Refuse anything but a batch of images, calling the argument by its ``name``."""
    if not isinstance(images, Frames if allow_packed else Tensor):
        raise InputError(f"{name} must be a tensor, not {type(images).__name__}.")
    if len(images.shape) != 3 or 0 in images.shape[1:]:
        raise InputError(f"{name} must have shape (N, H, W), not {tuple(images.shape)}.")


def as_float(values: Tensor) -> Tensor:
    """The same numbers as float32, unless they are float64."""
    return values.to(torch.promote_types(values.dtype, torch.float32))


def levels(frames: Frames) -> Tensor:
    """The frames as floats from 0 to 255. Masks become 0 and 255."""
    if isinstance(frames, PackedMasks):
        frames = frames.unpack()
    if frames.dtype == torch.bool:
        return mask_bytes(frames).float().mul_(255)
    return as_float(frames)


def root(values: Tensor) -> Tensor:
    """The square root, with a gradient of 0 at 0, where most of a silhouette's values are."""
    if values.requires_grad:
        return values.clamp(min=torch.finfo(values.dtype).tiny).sqrt() * (values > 0)
    # On a CPU, sqrt is ten times slower than this where many values are 0.
    return values.rsqrt().reciprocal_() if values.is_cpu else values.sqrt()


def kernel_pixels(frames: Frames) -> Tensor:
    """The :func:`levels` as kernels read them: contiguous, and still bytes if they were bytes."""
    is_bytes = isinstance(frames, Tensor) and frames.dtype == torch.uint8
    return (frames if is_bytes else levels(frames)).contiguous()  # type: ignore[union-attr]


def stored_values(frames: Frames) -> Tensor:
    """The tensor that holds the frames, by which a kernel knows whether it can take them."""
    return frames.bits if isinstance(frames, PackedMasks) else frames
