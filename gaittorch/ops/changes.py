"""The steps of frame differencing: the lighting of each frame, its changes, and cleaning them."""

import math

import torch
from torch import Tensor

from gaittorch.ops.filters import dilate, erode, smooth
from gaittorch.runtime.item_kernels import ItemKernel, Workspace
from gaittorch.runtime.kernels import example_values
from gaittorch.runtime.memory import empty_output
from gaittorch.runtime.threads import tiled

_MIN_CHANGE = 8.0  # Grey levels. Compression alone gives less.
_NOISE_MULTIPLE = 6.0  # Of the median change, which is two thirds of a standard deviation.
_SHARP_EDGE = 14.0  # Grey levels across three pixels.
_SAMPLES = 1000
# In twentieths: the darkest that a shadow is, and how far up a blurred edge its true place is.
_DARKEST_SHADOW, _OUTLINE, _WHOLE = 11, 11, 20
# Pixels are compared as int16, in quarters of a grey level. They clip at 409 levels, so that they
# can be multiplied by those fractions.
_STEPS = 4
_MAX_VALUE = torch.iinfo(torch.int16).max // _WHOLE

_CPU_TILE_PIXELS, _GPU_TILE_SIDE = 1 << 15, 16
_FRAMES_PER_TILE = 16


def sample_pixels(images: Tensor) -> Tensor:
    """About ``_SAMPLES`` evenly spread pixels of each image."""
    step = _sample_step(images)
    return images[:, ::step, ::step].flatten(1)


def _sample_step(images: Tensor) -> int:
    return max(int((images.shape[1] * images.shape[2] / _SAMPLES) ** 0.5), 3)


def exposure_of(samples: Tensor, scene_samples: Tensor) -> Tensor:
    """How many times brighter each frame is than the scene, shape (N, 1)."""
    return ((samples + 1) / (scene_samples + 1)).median(1, keepdim=True).values


def _smooth_levels(images: Tensor) -> Tensor:
    return smooth(images.detach()).float()


def _quantise(levels: Tensor) -> Tensor:
    return levels.clamp(0, _MAX_VALUE).short()


def compare_lighting(frames: Tensor, scene_samples: Tensor) -> Tensor:
    """Each frame's exposure and its noise in grey levels, as columns. Less noise counts as 1."""
    count, height, width = frames.shape
    if frames.dtype == torch.uint8 and LIGHTING.accepts(frames, scene_samples):
        table, size = scene_samples.new_ones(count, 2), scene_samples.shape[1]
        spaces = Workspace(torch.float32, size), Workspace(torch.float32, size + width + 2)
        inputs = frames.contiguous(), scene_samples.contiguous(), _sample_step(frames)
        LIGHTING.launch(count, *inputs, *spaces, table)
        return table

    def samples_of(tile: slice) -> Tensor:
        return sample_pixels(_smooth_levels(frames[tile]))

    samples = tiled(samples_of, count, 16 * height * width, frames.device)
    exposure = exposure_of(samples, scene_samples)
    noise = (samples / exposure - scene_samples).abs().median(1, keepdim=True).values
    return torch.cat([exposure, noise.clamp(min=1)], 1)


def find_changes(frames: Tensor, scenes: Tensor) -> Tensor:
    """Where ``frames`` shows something that one scene, or each one's own, does not, as bool."""
    if len(scenes) == 1:
        return _find_changes(frames, scenes)
    scene_bytes = 16 * scenes.shape[1:].numel()

    def find(tile: slice) -> Tensor:
        return _find_changes(frames[tile], scenes[tile])

    return tiled(find, len(frames), scene_bytes, frames.device)


def _find_changes(frames: Tensor, scenes: Tensor) -> Tensor:
    count, height, width = frames.shape
    levels = _smooth_levels(scenes)
    exposure, noise = compare_lighting(frames, sample_pixels(levels)).unbind(1)
    threshold = (_STEPS * _NOISE_MULTIPLE * noise).clamp(_STEPS * _MIN_CHANGE, _MAX_VALUE)
    sharp_edge = threshold.clamp(min=_STEPS * _SHARP_EDGE)
    limits = torch.stack([0.7 * threshold, sharp_edge, _WHOLE * threshold], 1).short()
    gains, scenes = _STEPS / exposure, _quantise(_STEPS * levels)

    if frames.dtype == torch.uint8 and CHANGES.accepts(frames, scenes):
        group = _FRAMES_PER_TILE if len(scenes) == 1 and frames.is_cpu else 1
        tile, items, size = _tiling(frames, group, halo_y=3, halo_x=3)
        spaces = [Workspace(dtype, size) for dtype in [torch.int16] * 4 + [torch.uint8] * 3]
        constants = _table(frames, [_MAX_VALUE, _DARKEST_SHADOW, _OUTLINE, _WHOLE], torch.int16)
        changes = empty_output(frames.shape, torch.uint8, frames.device)
        inputs = frames.contiguous(), scenes.contiguous(), gains, limits, constants, tile
        CHANGES.launch(items, *inputs, *spaces, changes)
        return changes.view(torch.bool)

    def find(tile: slice) -> Tensor:
        pixels = _quantise(_smooth_levels(frames[tile]) * gains[tile, None, None])
        scene = scenes if len(scenes) == 1 else scenes[tile]
        return _is_foreground(pixels, scene, *limits[tile].T[..., None, None])

    return tiled(find, count, 24 * height * width, frames.device)


def _is_foreground(
    pixels: Tensor, scene: Tensor, margin: Tensor, sharp_edge: Tensor, least_cut: Tensor
) -> Tensor:
    # Only what no neighbouring pixel of the scene explains, so that a slight shake shows nothing.
    unexplained = (pixels > dilate(scene, 1) + margin) | (pixels < erode(scene, 1) - margin)

    # A shadow dims the scene a little and smoothly. A body brings edges, or is brighter, or darker.
    change = pixels - scene
    highest, lowest = dilate(change, 1), erode(change, 1)
    near_edge = dilate(highest - lowest > sharp_edge, 1)
    no_shadow = near_edge | (change > 0) | (_WHOLE * pixels <= _DARKEST_SHADOW * scene)

    # Blur spreads a strong edge outward. Cutting it partway up puts the outline back.
    cut = (_OUTLINE * highest.maximum(-lowest)).maximum(least_cut)
    return unexplained & no_shadow & (_WHOLE * change.abs() > cut)


def clean_masks(changes: Tensor) -> Tensor:
    """Drop from bool masks what is too thin to be part of a body, and then close small holes."""
    count, height, width = changes.shape
    radius = max(round(height / 120), 1)
    if CLEANING.accepts(changes):
        thinning = _steps(1, 1, needed=1) + _steps(2, 2, needed=3) + _steps(2, 2, needed=1)
        closing = _steps(radius, 2 * radius, needed=1) + _steps(radius, 2 * radius, needed=3)
        steps, halo = thinning + closing, (5 + 4 * radius, 5 + 2 * radius)
        tile, items, size = _tiling(changes, 1, *halo, scale=2)
        masks = empty_output(changes.shape, torch.bool, changes.device)
        work = Workspace(torch.uint8, 3 * size)
        inputs = changes.contiguous().view(torch.uint8), _table(changes, steps, torch.uint8)
        CLEANING.launch(items, *inputs, len(thinning), *halo, tile, work, masks.view(torch.uint8))
        return masks

    def clean(tile: slice) -> Tensor:
        near_thick_parts = dilate(erode(dilate(changes[tile], 1), 2), 2)
        grown = dilate(changes[tile] & near_thick_parts, radius, radius_y=2 * radius)
        return erode(grown, radius, radius_y=2 * radius)

    return tiled(clean, count, 4 * height * width, changes.device)


def _steps(radius: int, radius_y: int, needed: int) -> list[list[int]]:
    """For the kernel: ``dilate`` if one of three pixels is needed, and ``erode`` if all are."""
    return [[True, needed]] * radius + [[False, needed]] * radius_y


def _tiling(
    images: Tensor, frames: int, halo_y: int, halo_x: int, scale: int = 1
) -> tuple[Tensor, int, int]:
    """A kernel's tile as frames, rows and columns; how many there are; and a workspace's size."""
    count, height, width = images.shape
    rows, columns = _tile_size(images, halo_y, scale)
    items = math.ceil(count / frames) * math.ceil(height / rows) * math.ceil(width / columns)
    size = (min(rows + 2 * halo_y, height) + 2) * (min(columns + 2 * halo_x, width) + 2)
    return _table(images, [frames, rows, columns], torch.int64), items, size


def _tile_size(images: Tensor, halo_y: int, scale: int) -> tuple[int, int]:
    """A CPU wants long rows that stay in its cache, and a GPU wants many tiles."""
    if images.is_cpu:
        return max(scale**2 * _CPU_TILE_PIXELS // images.shape[2], 4 * halo_y), images.shape[2]
    return scale * _GPU_TILE_SIDE, scale * _GPU_TILE_SIDE


def _table(like: Tensor, values: list[int] | list[list[int]], dtype: torch.dtype) -> Tensor:
    return torch.tensor(values, dtype=dtype, device="cpu").to(like.device, non_blocking=True)


def _example_film(device: torch.device) -> tuple[Tensor, Tensor]:
    """Frames and their scene."""
    film = (100 + 20 * example_values(device, 3, 20, 40)).byte()
    film[1, 5:15, 10:20], film[2, :9, 25:] = 30, 200
    return film[1:], film[:1]


def _example_lighting(device: torch.device) -> Tensor:
    frames, scene = _example_film(device)
    return compare_lighting(frames, sample_pixels(_smooth_levels(scene)))


LIGHTING = ItemKernel("foreground", "compare_lighting", _example_lighting)
CHANGES = ItemKernel(
    "foreground", "find_changes", lambda device: find_changes(*_example_film(device))
)
CLEANING = ItemKernel(
    "foreground", "clean_masks", lambda device: clean_masks(example_values(device, 2, 20, 40) < 0.2)
)
