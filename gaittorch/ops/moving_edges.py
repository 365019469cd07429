"""Pictures of a walker's motion: the dynamic gait features of Masood and Farooq (2022)."""

import torch
from torch import Tensor

from gaittorch.ops.filters import gradients, length, smooth
from gaittorch.ops.frames import Frames, levels
from gaittorch.ops.motion import subpixel_motion


def dynamic_images(frames: Frames, *, block: int = 8, radius: int = 2) -> tuple[Tensor, Tensor]:
    """Each edge's strength times its speed toward the next frame. What is still stays black.

    Args:
        frames: Consecutive masks or grey frames, shape (F, H, W). They are smoothed first.
        block, radius: Of :func:`subpixel_motion`.

    Returns:
        The pictures, shape (F - 1, H, W), and the motion that they show.
    """
    images = smooth(levels(frames)) / 255
    motion = subpixel_motion(images[:-1], images[1:], block=block, radius=radius)
    speed = length(*motion.unbind(3))
    for dim in 2, 1:  # Pixels beyond the last whole block move with it.
        blocks = torch.arange(images.shape[dim], device=images.device) // block
        speed = speed.index_select(dim, blocks.clamp(max=speed.shape[dim] - 1))
    return length(*gradients(images[:-1])).mul_(speed), motion
