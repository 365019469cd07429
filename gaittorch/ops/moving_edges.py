"""Pictures of a walker's motion: the dynamic gait features of Masood and Farooq (2022)."""

import torch
from torch import Tensor

from gaittorch.ops.filters import gradients, smooth
from gaittorch.ops.frames import Frames
from gaittorch.ops.motion import subpixel_motion
from gaittorch.runtime.host import root


def dynamic_images(frames: Frames, *, block: int = 8, radius: int = 2) -> tuple[Tensor, Tensor]:
    """Each edge's strength times its speed toward the next frame. What is still stays black.

    Args:
        frames: Consecutive masks or grey frames, shape (F, H, W). They are smoothed first.
        block: The side of the blocks whose motion :func:`subpixel_motion` finds.
        radius: The largest whole motion that it tries.

    Returns:
        The pictures, shape (F - 1, H, W), and the motion that they show, shape
        (F - 1, H // block, W // block, 2).

    Example:
        >>> import torch
        >>> from gaittorch import ops
        >>> pictures, motion = ops.dynamic_images(torch.rand(10, 64, 44) > 0.5)
        >>> pictures.shape, motion.shape
        (torch.Size([9, 64, 44]), torch.Size([9, 8, 5, 2]))
    """
    images = smooth(frames) / 255
    motion = subpixel_motion(images[:-1], images[1:], block=block, radius=radius)
    speed = _magnitude(*motion.unbind(3))
    for dim in 2, 1:  # Pixels beyond the last whole block move with it.
        blocks = torch.arange(images.shape[dim], device=images.device) // block
        speed = speed.index_select(dim, blocks.clamp(max=speed.shape[dim] - 1))
    return _magnitude(*gradients(images[:-1])).mul_(speed), motion


def _magnitude(dx: Tensor, dy: Tensor) -> Tensor:
    return root((dx * dx).addcmul_(dy, dy))
