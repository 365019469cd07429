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

_MIN_CHANGE = 8.0  # Grey levels. Compression alone gives less.
_NOISE_MULTIPLE = 6.0  # Of the median change, which is two thirds of a standard deviation.
_DARKEST_SHADOW = 0.55
_OUTLINE = 11, 20  # How far up a blurred edge its true place is, as a fraction.
_SHARP_EDGE = 14.0  # Grey levels across three pixels.
_SAMPLES = 1000
# Pixels are compared as int16, in quarters of a grey level. They clip at 409 levels, so that they
# can be multiplied by that fraction's denominator.
_STEPS = 4
_MAX_VALUE = torch.iinfo(torch.int16).max // _OUTLINE[1]


class _Scene(NamedTuple):
    """What frames are compared with: some smoothed grey levels, and then images of int16."""

    samples: Tensor
    pixels: Tensor
    brightest: Tensor
    darkest: Tensor
    deep_shadow: Tensor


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
    frames = levels(frames)
    ranked = list(frames / _exposure(_sample_pixels(frames), _sample_pixels(frames[:1])))
    for turn in range(len(ranked)):  # An odd-even sort, several times faster than torch.median.
        for i in range(turn % 2, len(ranked) - 1, 2):
            ranked[i : i + 2] = ranked[i].minimum(ranked[i + 1]), ranked[i].maximum(ranked[i + 1])
    return ranked[len(ranked) // 2]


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
    return _clean_masks(_find_changes(frames, background.reshape(-1, *size)))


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
    return _clean_masks(_find_changes(middle, before) & _find_changes(middle, after))


def camera_motion(first: Tensor, second: Tensor) -> Tensor:
    """How far the scene has moved between frames, as a share of their height, shape (N,).

    It is the median motion of blocks, which a walker does not sway, and reads up to about 0.04.
    """
    shrink = max(round(min(first.shape[1:]) / 120), 1)
    first, second = (smooth(F.avg_pool2d(levels(frames), shrink)) for frames in (first, second))
    exposure = _exposure(_sample_pixels(first), _sample_pixels(second))
    motion = subpixel_motion(first / exposure, second, block=12, radius=4)
    # A plain wall's shading shifts with the walker's shadow, so only texture is believed.
    dx, dy = gradients(first)
    is_textured = F.avg_pool2d(dx.abs_() + dy.abs_(), 12) > 2
    median = (motion * is_textured[..., None]).flatten(1, 2).median(1).values
    return median.norm(dim=1) / first.shape[1]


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


def _sample_pixels(images: Tensor) -> Tensor:
    """About ``_SAMPLES`` evenly spread pixels of each image."""
    step = max(int((images.shape[1] * images.shape[2] / _SAMPLES) ** 0.5), 3)
    return images[:, ::step, ::step].flatten(1)


def _exposure(samples: Tensor, scene_samples: Tensor) -> Tensor:
    """How many times brighter each frame is than the scene, shape (N, 1, 1)."""
    return row_medians((samples + 1) / (scene_samples + 1))[:, None, None]


def _smooth_sixteenths(images: Tensor) -> Tensor:
    """Smoothed grey levels times 16, as floats. Bytes are added as int16, at a third the cost."""
    wide = images.short() if images.dtype == torch.uint8 else levels(images).detach()
    return binomial_sums(wide).float()


def _quantise(sixteenths: Tensor, exposure: Tensor | float = 1) -> Tensor:
    return sixteenths.mul_(_STEPS / 16 / exposure).clamp_(0, _MAX_VALUE).short()


def _prepare_scene(images: Tensor) -> _Scene:
    sixteenths = _smooth_sixteenths(images)
    samples, pixels = _sample_pixels(sixteenths) / 16, _quantise(sixteenths)
    deep_shadow = (_DARKEST_SHADOW * pixels + 1).short()
    return _Scene(samples, pixels, dilate(pixels, 1), erode(pixels, 1), deep_shadow)


def _find_changes(frames: Tensor, scenes: Tensor) -> Tensor:
    """1 where ``frames`` shows something that one scene, or each one's own, does not, as uint8."""
    shared = _prepare_scene(scenes) if len(scenes) == 1 else None

    def find(tile: slice) -> Tensor:
        return _margins(frames[tile], shared or _prepare_scene(scenes[tile])).clamp_(0, 1).byte()

    return tiled(find, len(frames), 10 * frames.shape[1:].numel(), frames.device)


def _margins(frames: Tensor, scene: _Scene) -> Tensor:
    """By how much each pixel passes the hardest of three tests of being foreground.

    A test is passed where its margin is above 0, so a maximum (``clamp_min_``) stands for "or" and
    a minimum (``clamp_max_``) for "and". On int16 they are far quicker than comparisons.
    """
    sixteenths = _smooth_sixteenths(frames)
    samples = _sample_pixels(sixteenths) / 16
    exposure = _exposure(samples, scene.samples)
    noise = row_medians((samples / exposure[:, 0] - scene.samples).abs_())[:, None, None]
    threshold = (_STEPS * _NOISE_MULTIPLE * noise).clamp_(_STEPS * _MIN_CHANGE, _MAX_VALUE)
    pixels = _quantise(sixteenths, exposure)
    # Only what no neighbouring pixel of the scene explains, so that a slight shake shows nothing.
    unexplained = (pixels - scene.brightest).clamp_min_(scene.darkest - pixels)
    unexplained -= (0.7 * threshold).short()

    # A shadow dims the scene a little and smoothly. A body brings edges, or is brighter, or darker.
    change = pixels - scene.pixels
    highest, lowest = dilate(change, 1), erode(change, 1)
    edges = dilate(highest - lowest, 1).sub_(threshold.clamp(min=_STEPS * _SHARP_EDGE).short())
    no_shadow = edges.clamp_min_(change).clamp_min_(scene.deep_shadow - pixels)

    # Blur spreads a strong edge outward. Cutting it partway up puts the outline back.
    numerator, denominator = _OUTLINE
    strongest = highest.clamp_min_(lowest.neg_())
    cut = strongest.mul_(numerator).clamp_min_((denominator * threshold).short())
    inside_outline = change.abs_().mul_(denominator).sub_(cut)
    return inside_outline.clamp_max_(unexplained).clamp_max_(no_shadow)


def _clean_masks(changes: Tensor) -> Tensor:
    """Drop what is too thin to be part of a body, and then close small holes."""
    count, height, width = changes.shape
    radius = max(round(height / 120), 1)

    def clean(tile: slice) -> Tensor:
        near_thick_parts = dilate(erode(dilate(changes[tile], 1), 2), 2)
        grown = dilate(changes[tile] & near_thick_parts, radius, radius_y=2 * radius)
        return erode(grown, radius, radius_y=2 * radius)

    return tiled(clean, count, 3 * height * width, changes.device).view(torch.bool)
