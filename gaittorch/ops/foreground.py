"""The moving foreground of grey video from a still camera, by frame differencing."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from gaittorch.ops.alignment import Geometry
from gaittorch.ops.filters import binomial_sums, dilate, erode, gradients, smooth
from gaittorch.ops.frames import check_images, levels
from gaittorch.ops.motion import subpixel_motion
from gaittorch.runtime.errors import InputError
from gaittorch.runtime.host import row_medians
from gaittorch.runtime.threads import tiled

_LEAST_CHANGE = 8.0  # Grey levels. Compression alone gives less.
_NOISE_MULTIPLE = 6.0  # Of the median change, which is two thirds of a standard deviation.
_DARKEST_SHADOW = 0.55
_OUTLINE = 11, 20  # How far up a blurred edge its true place is, as a fraction.
_SHARP_EDGE = 14.0  # Grey levels across three pixels.
_SAMPLES = 1000
# Pixels are compared as int16, in quarters of a grey level. They clip at 409 levels, so that they
# can be multiplied by that fraction's denominator.
_STEPS = 4
_TOP = torch.iinfo(torch.int16).max // _OUTLINE[1]


class _Scene(NamedTuple):
    """What frames are compared with: some smoothed grey levels, and then planes of int16."""

    samples: Tensor
    pixels: Tensor
    brightest: Tensor
    darkest: Tensor
    deep_shadow: Tensor


def estimate_background(frames: Tensor) -> Tensor:
    """The scene behind whatever moves: the median of frames (N, H, W) at the first's exposure.

    A dozen frames, spread over a few seconds, are enough. The work grows with their square.
    """
    check_images(frames, "frames")
    frames = levels(frames)
    frames = frames / _exposure(_sampled(frames), _sampled(frames[:1]))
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
    _, height, width = frames.shape
    if background.shape not in ((height, width), (1, height, width), frames.shape):
        raise InputError(
            f"the frames are {tuple(frames.shape)}, the scene {tuple(background.shape)}."
        )
    return _cleaned(_changed(frames, background.reshape(-1, height, width)))


def difference_neighbours(frames: Tensor, *, gap: int = 1) -> Tensor:
    """What differs from both the frame ``gap`` before and the one ``gap`` after.

    This needs no background, but finds only the outline of plain clothes.

    Returns:
        Masks of all but the first and last ``gap`` frames.
    """
    check_images(frames, "frames")
    middle = frames[gap:-gap]
    before, after = (_changed(middle, part) for part in (frames[: -2 * gap], frames[2 * gap :]))
    return _cleaned(before & after)


def camera_motion(first: Tensor, second: Tensor) -> Tensor:
    """How far the scene has moved between frames, as a share of their height, shape (N,).

    It is the median motion of blocks, which a walker does not sway, and reads up to about 0.04.
    """
    step = max(round(min(first.shape[1:]) / 120), 1)
    first, second = (smooth(F.avg_pool2d(levels(frames), step)) for frames in (first, second))
    exposure = _exposure(_sampled(first), _sampled(second))
    motion = subpixel_motion(first / exposure, second, block=12, radius=4)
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


def _exposure(samples: Tensor, scene_samples: Tensor) -> Tensor:
    return row_medians((samples + 1) / (scene_samples + 1))[:, None, None]


def _smoothed(images: Tensor) -> Tensor:
    """Grey levels times 16, as floats. Bytes are added as int16, at a third of the cost."""
    wide = images.short() if images.dtype == torch.uint8 else levels(images).detach()
    return binomial_sums(wide).float()


def _quantised(sixteenths: Tensor, exposure: Tensor | float = 1) -> Tensor:
    return sixteenths.mul_(_STEPS / 16 / exposure).clamp_(0, _TOP).short()


def _scene(images: Tensor) -> _Scene:
    smoothed = _smoothed(images)
    samples, pixels = _sampled(smoothed) / 16, _quantised(smoothed)
    deep_shadow = (_DARKEST_SHADOW * pixels + 1).short()
    return _Scene(samples, pixels, dilate(pixels, 1), erode(pixels, 1), deep_shadow)


def _changed(frames: Tensor, scenes: Tensor) -> Tensor:
    """1 where ``frames`` shows something that one scene, or each one's own, does not, as uint8."""
    shared = _scene(scenes) if len(scenes) == 1 else None

    def changed(tile: slice) -> Tensor:
        return _margins(frames[tile], shared or _scene(scenes[tile])).clamp_(0, 1).byte()

    return tiled(changed, len(frames), 10 * frames.shape[1:].numel(), frames.device)


def _margins(frames: Tensor, scene: _Scene) -> Tensor:
    """By how much each pixel passes the hardest test of being foreground: above 0 if it does."""
    frames = _smoothed(frames)
    samples = _sampled(frames) / 16
    exposure = _exposure(samples, scene.samples)
    noise = row_medians((samples / exposure[:, 0] - scene.samples).abs_())[:, None, None]
    threshold = (_STEPS * _NOISE_MULTIPLE * noise).clamp_(_STEPS * _LEAST_CHANGE, _TOP)
    frames = _quantised(frames, exposure)
    # Only what no neighbouring pixel of the scene explains, so that a slight shake shows nothing.
    unexplained = (frames - scene.brightest).clamp_min_(scene.darkest - frames)
    unexplained -= (0.7 * threshold).short()

    # A shadow dims the scene a little and smoothly; a body brings edges of its own.
    change = frames - scene.pixels
    highest, lowest = dilate(change, 1), erode(change, 1)
    edges = dilate(highest - lowest, 1).sub_(threshold.clamp(min=_STEPS * _SHARP_EDGE).short())
    no_shadow = edges.clamp_min_(change).clamp_min_(scene.deep_shadow - frames)
    # Blur spreads a strong edge outward. Cutting it partway up puts the outline back.
    part, whole = _OUTLINE
    limit = highest.clamp_min_(lowest.neg_()).mul_(part).clamp_min_((whole * threshold).short())
    return change.abs_().mul_(whole).sub_(limit).clamp_max_(unexplained).clamp_max_(no_shadow)


def _cleaned(changed: Tensor) -> Tensor:
    count, height, width = changed.shape
    radius = max(round(height / 120), 1)

    def cleaned(tile: slice) -> Tensor:
        body = changed[tile] & dilate(erode(dilate(changed[tile], 1), 2), 2)
        return erode(dilate(body, radius, down=2 * radius), radius, down=2 * radius)

    return tiled(cleaned, count, 3 * height * width, changed.device).view(torch.bool)
