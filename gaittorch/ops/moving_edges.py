"""Pictures of a walker's motion: the dynamic gait features of Masood and Farooq (2022)."""

import math

import torch
from torch import Tensor

from gaittorch.ops.bits import PackedMasks, pack_masks, padded_pixels
from gaittorch.ops.filters import gradients, smooth
from gaittorch.ops.frames import Frames, check_images, root, stored_values
from gaittorch.ops.motion import check_search, kernel_settings, subpixel_motion
from gaittorch.runtime.devices import is_asynchronous
from gaittorch.runtime.errors import InputError
from gaittorch.runtime.item_kernels import ItemKernel, Workspace
from gaittorch.runtime.kernels import example_values

_MAX_KERNEL_PIXELS = 128 * 128  # A whole frame is one thread's work.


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
    check_images(frames, "frames")
    count, height, width = frames.shape
    check_search(block, radius, height, width)
    values = stored_values(frames)
    if rates is None:
        rates = torch.ones(max(count - 1, 0), dtype=torch.float32, device=frames.device)
    if rates.shape != (max(count - 1, 0),):
        raise InputError(f"rates must hold a number for each of {count - 1} pairs of frames.")
    is_small = values.dtype == torch.uint8 and height * width <= _MAX_KERNEL_PIXELS
    if is_small and rates.is_floating_point() and KERNEL.accepts(values, rates):
        return _launch(frames, rates, block, radius)

    images = smooth(frames)
    motion = subpixel_motion(images[:-1], images[1:], block=block, radius=radius)
    motion = motion * rates[:, None, None, None]
    speed = _magnitude(*motion.unbind(3))
    for dim in 2, 1:  # Pixels beyond the last whole block move with it.
        blocks = torch.arange(images.shape[dim], device=images.device) // block
        speed = speed.index_select(dim, blocks.clamp(max=speed.shape[dim] - 1))
    return _magnitude(*gradients(images[:-1])) * speed / 255, motion


def _magnitude(dx: Tensor, dy: Tensor) -> Tensor:
    return root(dx * dx + dy * dy)


def _launch(frames: Frames, rates: Tensor, block: int, radius: int) -> tuple[Tensor, Tensor]:
    pairs, (_, height, width), rim = len(rates), frames.shape, max(radius, 1)
    if isinstance(frames, PackedMasks):
        pixels, white = padded_pixels(frames), 1
    else:
        pixels, white = frames.contiguous(), 255
    motion = rates.new_empty(pairs, height // block, width // block, 2)
    pictures = rates.new_empty(pairs, height, width)
    # In a run, each frame is smoothed once for its two pairs. A GPU would rather have more threads.
    run = 1 if is_asynchronous(frames.device) else 16
    inputs = pixels, rates.contiguous(), 1 / (16 * white), run
    settings, constants = kernel_settings(block, radius, frames.device)
    size = (height + 2 * rim) * (width + 2 * rim)
    spaces = (
        Workspace(torch.float32, size),
        Workspace(torch.float32, 2 * size),
        Workspace(torch.int16, 2 * size),
        Workspace(torch.float32, width),
    )
    KERNEL.launch(
        math.ceil(pairs / run), *inputs, *settings, *spaces, motion, pictures, **constants
    )
    return pictures, motion


def _example(device: torch.device) -> Tensor:
    masks = pack_masks(example_values(device, 3, 11, 19) < 0.4)
    return dynamic_images(masks)[0]


KERNEL = ItemKernel("motion", "dynamic_images", _example, atol=1e-4)
