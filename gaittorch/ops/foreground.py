"""The moving foreground of grey video from a still camera, by frame differencing."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

from gaittorch.ops.alignment import Geometry
from gaittorch.ops.changes import clean_masks, exposure_of, find_changes, sample_pixels
from gaittorch.ops.filters import gradients, smooth
from gaittorch.ops.frames import check_images, kernel_pixels, levels
from gaittorch.ops.motion import subpixel_motion
from gaittorch.runtime.errors import InputError
from gaittorch.runtime.item_kernels import ItemKernel, Workspace
from gaittorch.runtime.kernels import example_values

_BLOCK = 12  # Pixels on a side, of those whose motion shows the camera's.
_RUN = 160  # Pixels of a row that one item of the median's kernel takes.


def estimate_background(frames: Tensor) -> Tensor:
    """The scene behind whatever moves: the median of the frames, at the first one's exposure.

    Args:
        frames: Values from 0 to 255, shape (N, H, W). A dozen frames, spread over a few seconds,
            are enough. The work grows with the square of their number.

    Returns:
        Floats of shape (H, W). Of two middle values, it takes the upper.

    Example:
        >>> import torch
        >>> from gaittorch import ops
        >>> frames = torch.full((3, 40, 40), 100.0)
        >>> frames[1, 10:30, 15:25] = 0  # Someone passes.
        >>> ops.estimate_background(frames).unique()
        tensor([100.])
    """
    check_images(frames, "frames", allow_packed=False)
    if not len(frames):
        raise InputError("a background cannot be estimated from no frames.")
    count, height, width = frames.shape
    exposure = _exposure(frames, frames[:1])
    if not MEDIAN.accepts(frames):
        return (levels(frames) / exposure).sort(0).values[count // 2]
    scene, ranked = exposure.new_empty(height, width), Workspace(torch.float32, count * _RUN)
    inputs = kernel_pixels(frames), exposure.flatten(), _RUN
    MEDIAN.launch(height * math.ceil(width / _RUN), *inputs, ranked, scene)
    return scene


def subtract_background(frames: Tensor, background: Tensor) -> Tensor:
    """Find where frames differ from the empty scene.

    Each frame is brought to the scene's exposure, and thresholded by its own noise. A pixel's
    shake, specks and soft shadows are removed, and small holes are filled.

    Args:
        frames: Values from 0 to 255, shape (N, H, W).
        background: Shape (H, W), or one for each frame.

    Returns:
        Bool masks of shape (N, H, W).

    Example:
        >>> import torch
        >>> from gaittorch import ops
        >>> wall = torch.full((40, 40), 200.0)
        >>> frames = wall.repeat(1, 1, 1)
        >>> frames[0, 10:30, 15:25] = 30
        >>> ops.locate_body(ops.subtract_background(frames, wall)).height
        tensor([20.])
    """
    check_images(frames, "frames", allow_packed=False)
    shape, size = tuple(frames.shape), frames.shape[1:]
    if background.shape not in (size, (1, *size), shape):
        raise InputError(f"the frames are {shape}, the scene {tuple(background.shape)}.")
    return clean_masks(find_changes(frames, background.reshape(-1, *size)))


def difference_neighbours(frames: Tensor, *, gap: int = 1) -> Tensor:
    """Find what differs from both an earlier frame and a later one.

    This needs no background, but finds only the outline of plain clothes.

    Args:
        frames: Consecutive frames with values from 0 to 255, shape (N, H, W).
        gap: How many frames earlier and later to look.

    Returns:
        Bool masks of all but the first and last ``gap`` frames, shape (N - 2 * gap, H, W).

    Example:
        >>> import torch
        >>> from gaittorch import ops
        >>> frames = torch.full((3, 40, 60), 200.0)
        >>> frames[0, 10:30, :10] = frames[1, 10:30, 20:30] = frames[2, 10:30, 40:50] = 30
        >>> ops.locate_body(ops.difference_neighbours(frames)).centre
        tensor([25.])
    """
    check_images(frames, "frames", allow_packed=False)
    if gap < 1:
        raise InputError(f"gap must be 1 or more, not {gap}.")
    before, middle, after = frames[: -2 * gap], frames[gap:-gap], frames[2 * gap :]
    return clean_masks(find_changes(middle, before) & find_changes(middle, after))


def camera_motion(first: Tensor, second: Tensor) -> Tensor:
    """How far the scene has moved between frames, as a share of their height, shape (N,).

    It is the median motion of blocks, which a walker does not sway, and reads up to about 0.04.
    """
    shrink = max(round(min(first.shape[1:]) / 120), 1)
    first, second = (smooth(_shrink(frames, shrink)) for frames in (first, second))
    motion = subpixel_motion(first / _exposure(first, second), second, block=_BLOCK, radius=4)
    # A plain wall's shading shifts with the walker's shadow, so only texture is believed.
    dx, dy = gradients(first)
    is_textured = _shrink(dx.abs() + dy.abs(), _BLOCK) > 2
    median = (motion * is_textured[..., None]).flatten(1, 2).median(1).values
    return median.norm(dim=1) / first.shape[1]


def _shrink(images: Tensor, factor: int) -> Tensor:
    return F.avg_pool2d(levels(images), factor) if factor > 1 else images


def trim_ground(masks: Tensor, body: Geometry) -> Tensor:
    """Clear what lies on the ground beyond the reach of the shins, such as a hard shadow."""
    pixels = masks.view(torch.uint8)  # Bytes are several times faster than bools.
    y, x = (torch.arange(side, device=masks.device) for side in masks.shape[1:])
    above_soles = (body.bottom[:, None] - y) / body.height[:, None].clamp(min=1)
    is_above_feet = (above_soles > 0.18).byte()[..., None]
    shin_columns = (pixels * (is_above_feet & (above_soles < 0.3)[..., None])).amax(1)
    foot_length = 0.14 * body.height[:, None]
    left = shin_columns.argmax(1, keepdim=True) - foot_length
    right = len(x) - shin_columns.flip(1).argmax(1, keepdim=True) + foot_length
    is_near = ((x >= left) & (x < right)).byte()[:, None, :]
    return (pixels & (is_near | is_above_feet)).view(torch.bool)


def _exposure(frames: Tensor, scenes: Tensor) -> Tensor:
    samples = (levels(sample_pixels(images)) for images in (frames, scenes))
    return exposure_of(*samples)[..., None]


MEDIAN = ItemKernel(
    "foreground",
    "median_frame",
    lambda device: estimate_background(example_values(device, 4, 5, 7)),
)
