"""Pictures of a walker's motion: the dynamic gait features of Masood and Farooq (2022)."""

import torch
from torch import Tensor

from gaittorch.ops.filters import gradients, smooth
from gaittorch.ops.frames import Frames, root
from gaittorch.ops.motion import subpixel_motion
from gaittorch.runtime.item_kernels import ItemKernel, Workspace
from gaittorch.runtime.kernels import example_values


def dynamic_images(
    frames: Frames, *, block: int = 8, radius: int = 2, rates: Tensor | None = None
) -> tuple[Tensor, Tensor]:
    """Each edge's strength times its speed toward the next frame. What is still stays black.

    Args:
        frames: Consecutive masks or grey frames, shape (F, H, W). They are smoothed first.
        block: The side of the blocks whose motion :func:`subpixel_motion` finds.
        radius: The largest whole motion that it tries.
        rates: A factor for each frame's motion, shape (F - 1,), to even out frame rates.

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
    images = smooth(frames)
    motion = subpixel_motion(images[:-1], images[1:], block=block, radius=radius)
    if rates is not None:
        motion = motion * rates[:, None, None, None]
    return moving_edges(images[:-1], motion / 255, block), motion


def moving_edges(images: Tensor, motion: Tensor, block: int) -> Tensor:
    """The strength of each edge, times the speed of its block."""
    if KERNEL.accepts(images, motion):
        pictures, speeds = images.new_empty(images.shape), Workspace(images.dtype, images.shape[2])
        items = motion.shape[:2].numel()
        KERNEL.launch(items, images.contiguous(), motion.contiguous(), block, speeds, pictures)
        return pictures

    speed = _magnitude(*motion.unbind(3))
    for dim in 2, 1:  # Pixels beyond the last whole block move with it.
        blocks = torch.arange(images.shape[dim], device=images.device) // block
        speed = speed.index_select(dim, blocks.clamp(max=speed.shape[dim] - 1))
    return _magnitude(*gradients(images)) * speed


def _magnitude(dx: Tensor, dy: Tensor) -> Tensor:
    return root(dx * dx + dy * dy)


def _example(device: torch.device) -> Tensor:
    return moving_edges(example_values(device, 2, 7, 11), example_values(device, 2, 2, 3, 2), 3)


KERNEL = ItemKernel("filters", "moving_edges", _example)
