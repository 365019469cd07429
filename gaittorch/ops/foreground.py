"""The moving foreground of grey video from a still camera, by frame differencing."""

import torch
import torch.nn.functional as F
from torch import Tensor

from gaittorch.ops.alignment import Geometry
from gaittorch.ops.filters import dilate, erode, gradients, smooth
from gaittorch.ops.frames import check_images, levels
from gaittorch.ops.motion import subpixel_motion
from gaittorch.runtime.errors import InputError
from gaittorch.runtime.threads import tiled

_LEAST_CHANGE = 8.0  # Grey levels. Compression alone gives less.
_NOISE_MULTIPLE = 6.0  # Of the median change, which is two thirds of a standard deviation.
_DARKEST_SHADOW = 0.55
_SHARP_EDGE = 14.0  # Grey levels across three pixels.
_SAMPLES = 1000


def estimate_background(frames: Tensor) -> Tensor:
    """The scene behind whatever moves: the median of frames (N, H, W) at the first's exposure.

    A dozen frames, spread over a few seconds, are enough. The work grows with their square.
    """
    check_images(frames, "frames")
    frames = levels(frames)
    frames = frames / _exposure(frames, frames[:1])
    for turn in range(len(frames)):  # An odd-even sort, several times faster than torch.median.
        first, second = frames[turn % 2 : -1 : 2], frames[turn % 2 + 1 :: 2]
        least = first.minimum(second)
        second.clamp_min_(first)
        first.copy_(least)
    return frames[len(frames) // 2]


def subtract_background(frames: Tensor, background: Tensor) -> Tensor:
    """Where frames differ from the empty scene, as bool masks of shape (N, H, W).

    Each frame is brought to the scene's exposure, and thresholded by its own noise. A pixel's
    shake, specks and soft shadows are removed, and small holes are filled.

    Args:
        frames: Values from 0 to 255, shape (N, H, W).
        background: Shape (H, W), or one for each frame.
    """
    check_images(frames, "frames")
    count, height, width = frames.shape
    if background.shape not in ((height, width), (1, height, width), frames.shape):
        raise InputError(
            f"the frames are {tuple(frames.shape)}, the scene {tuple(background.shape)}."
        )
    scenes = background.reshape(-1, height, width)

    def masks(tile: slice) -> Tensor:
        return _cleaned(_changed(frames[tile], scenes[tile] if len(scenes) > 1 else scenes))

    return tiled(masks, count, 32 * height * width, frames.device)


def difference_neighbours(frames: Tensor, *, gap: int = 1) -> Tensor:
    """What differs from both the frame ``gap`` before and the one ``gap`` after.

    This needs no background, but finds only the outline of plain clothes.

    Returns:
        Masks of all but the first and last ``gap`` frames.
    """
    check_images(frames, "frames")
    middle = frames[gap:-gap]
    return _cleaned(_changed(middle, frames[: -2 * gap]) & _changed(middle, frames[2 * gap :]))


def camera_motion(first: Tensor, second: Tensor) -> Tensor:
    """How far the scene has moved between frames, as a share of their height, shape (N,).

    It is the median motion of blocks, which a walker does not sway, and reads up to about 0.04.
    """
    step = max(round(min(first.shape[1:]) / 120), 1)
    first, second = (smooth(F.avg_pool2d(levels(frames), step)) for frames in (first, second))
    motion = subpixel_motion(first / _exposure(first, second), second, block=12, radius=4)
    # A plain wall's shading shifts with the walker's shadow, so only texture is believed.
    across, down = gradients(first)
    texture = F.avg_pool2d(across.abs_() + down.abs_(), 12)
    return (motion * (texture > 2)[..., None]).flatten(1, 2).median(1).values.norm(
        dim=1
    ) / first.shape[1]


def trim_ground(masks: Tensor, body: Geometry) -> Tensor:
    """Clear what lies on the ground beyond the reach of the shins, such as a hard shadow."""
    down, across = (torch.arange(side, device=masks.device) for side in masks.shape[1:])
    above_soles = (body.bottom[:, None] - down) / body.height[:, None].clamp(min=1)
    shins = ((above_soles > 0.18) & (above_soles < 0.3)).view(torch.uint8)
    columns = (masks.view(torch.uint8) * shins[..., None]).amax(1)
    reach = 0.14 * body.height[:, None]
    left = columns.argmax(1, keepdim=True) - reach
    right = len(across) - columns.flip(1).argmax(1, keepdim=True) + reach
    near = ((across >= left) & (across < right)).view(torch.uint8)
    keep = near[:, None, :] | (above_soles > 0.18).view(torch.uint8)[..., None]
    return (masks.view(torch.uint8) & keep).view(torch.bool)


def _sampled(images: Tensor) -> Tensor:
    step = max(int((images.shape[1] * images.shape[2] / _SAMPLES) ** 0.5), 3)
    return images[:, ::step, ::step].flatten(1)


def _exposure(frames: Tensor, scene: Tensor) -> Tensor:
    ratios = (_sampled(frames) + 1) / (_sampled(scene) + 1)
    return ratios.median(1).values[:, None, None]


def _changed(frames: Tensor, scene: Tensor) -> Tensor:
    """1 where ``frames`` shows something that ``scene`` does not, as uint8."""
    frames, scene = (smooth(levels(images).detach()) for images in (frames, scene))
    frames /= _exposure(frames, scene)
    change = frames - scene
    noise = _sampled(change).abs().median(1).values[:, None, None]
    threshold = (_NOISE_MULTIPLE * noise).clamp(min=_LEAST_CHANGE)
    # Only what no neighbouring pixel of the scene explains, so that a slight shake shows nothing.
    changed = _over(
        (frames - dilate(scene, 1)).clamp_min_(erode(scene, 1) - frames), 0.7 * threshold
    )

    # A shadow dims the scene a little and smoothly; a body brings edges of its own.
    highest, lowest = dilate(change, 1), erode(change, 1)
    edges = dilate(_over(highest - lowest, threshold.clamp(min=_SHARP_EDGE)), 1)
    dimmed = _over(frames, _DARKEST_SHADOW * scene).sub_(_over(frames, scene))
    shadow = dimmed.sub_(edges).clamp_(min=0)
    # Blur spreads a strong edge outward. Cutting it partway up puts the outline back.
    limit = highest.clamp_min_(lowest.neg_()).mul_(0.55).clamp_min_(threshold)
    return changed.mul_(_over(change.abs_(), limit)).sub_(shadow).clamp_(min=0).byte()


def _over(values: Tensor, limit: Tensor) -> Tensor:
    """``values > limit`` as floats, which is several times faster than as bools."""
    return torch.gt(values, limit, out=torch.empty_like(values))


def _cleaned(changed: Tensor) -> Tensor:
    radius = max(round(changed.shape[1] / 120), 1)
    solid = erode(dilate(changed, 1), 1)
    body = changed & dilate(erode(solid, 1), 2)
    return erode(dilate(body, radius, down=2 * radius), radius, down=2 * radius).view(torch.bool)
