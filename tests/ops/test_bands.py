"""The descriptors of ``fused``, against loops over single pixels in float64."""

import math
from contextlib import nullcontext
from itertools import pairwise

import numpy as np
import pytest
import torch

from gaittorch import ops
from gaittorch.data import Walker
from gaittorch.ops import bands
from gaittorch.ops.pooling import pool_bands
from gaittorch.runtime.kernels import pytorch_only
from gaittorch.runtime.memory import memory_budget
from tests.oracles import CLOCKWISE, direction_histogram, row_reach

BANDS = 4


@pytest.fixture(params=["walker", "sparse", "dense", "blank", "no frames"])
def masks(request, device):
    """Frames whose last is only the one that follows. Random ones are odd in width, and strided."""
    if request.param == "walker":
        masks = ops.align(Walker.sample(1).render(frames=3, fps=8), size=(32, 22))
    else:
        share = {"sparse": 0.15, "dense": 0.8}.get(request.param, 0)
        masks = torch.rand(1 if request.param == "no frames" else 3, 11, 16).mT < share
    return masks.to(device, torch.uint8)


def assert_each_frame(result, expected, values):
    assert result.dtype == torch.float32
    expected = np.reshape(expected, (len(result), BANDS, values))
    np.testing.assert_allclose(result.cpu(), expected, atol=1e-5, rtol=1e-5)


def rows_of(band, height):
    return range(band * height // BANDS, (band + 1) * height // BANDS)


def outline(mask, band):
    rows = rows_of(band, len(mask))
    step, sizes, turns = len(rows), [], []
    for y in rows:
        above, here, below = (
            row_reach(mask[min(max(row, 0), len(mask) - 1)]) for row in (y - step, y, y + step)
        )
        sizes += [*here, sum(here), mask[y].sum()]
        turns += [*(below - above), *(below - 2 * here + above)]
    return [size / step for size in sizes] + [math.tanh(turn / step) for turn in turns]


def test_outlines_give_each_rows_sizes_and_turns(masks):
    frames = masks[:-1]
    expected = [outline(mask, band) for mask in frames.cpu().numpy() for band in range(BANDS)]
    assert_each_frame(bands.band_outlines(frames, BANDS), expected, 8 * masks.shape[1] // BANDS)


def gradient_of(masks):
    """Any field of vectors will do. As in real masks, many lie exactly between two bins."""
    images = ops.smooth(masks.float())
    return tuple(torch.gradient(images[:-1], dim=(2, 1))), images.diff(dim=0)


def test_gradients_are_histograms_of_each_half_band(masks):
    gradient, _ = gradient_of(masks)
    expected = [
        np.sqrt(direction_histogram(dx[rows], dy[rows], 24))
        for dx, dy in zip(*(part.cpu().numpy() for part in gradient), strict=True)
        for rows in np.split(np.arange(len(dx)), 2 * BANDS)
    ]
    assert_each_frame(bands.band_gradients(gradient, BANDS), expected, 48)


def test_flow_weighs_each_sides_edges_by_their_advance_and_their_retreat(masks):
    gradient, change = gradient_of(masks)
    half, expected = masks.shape[2] // 2, []
    for frame in torch.stack([*gradient, change], 1).cpu().double().numpy():
        for band in np.split(frame, BANDS, axis=1):
            for dx, dy, growth in band[..., :half], band[..., half : 2 * half]:
                for weight in np.maximum(growth, 0), np.maximum(-growth, 0):
                    expected.append(np.sqrt(direction_histogram(dx * weight, dy * weight, 8)))
    assert_each_frame(bands.band_flow(gradient, change, BANDS), expected, 32)


def patterns(mask, following, band):
    def code(points):
        inside = [0 <= y < len(mask) and 0 <= x < mask.shape[1] for _, y, x in points]
        return sum(2**bit for bit, (m, y, x) in enumerate(points) if inside[bit] and m[y, x])

    small, tall, change = np.zeros(256), np.zeros(256), np.zeros(64)
    for y, x in np.argwhere(mask):
        if y in rows_of(band, len(mask)):
            small[code([(mask, y + 2 * dy, x + 2 * dx) for dy, dx in CLOCKWISE])] += 1
            tall[code([(mask, y + 5 * dy, x + 2 * dx) for dy, dx in CLOCKWISE])] += 1
            places = (y, x - 2), (y, x + 2), (y - 2, x)
            change[code([(m, *place) for m in (mask, following) for place in places])] += 1
    arcs = [(start, size) for start in range(8) for size in range(9)]
    uniform = sorted({sum(2 ** ((start + i) % 8) for i in range(size)) for start, size in arcs})
    return np.sqrt([*small[uniform], *tall[uniform], *change])


def test_patterns_count_the_codes_around_each_pixel_of_the_body(masks):
    pairs = pairwise(masks.cpu().numpy())
    expected = [patterns(*pair, band) for pair in pairs for band in range(BANDS)]
    assert_each_frame(bands.band_patterns(masks[:-1], masks[1:], BANDS), expected, 58 + 58 + 64)


def test_leg_spread_is_the_rms_distance_of_the_lower_legs_from_the_centre(masks):
    frames, expected = masks[:-1], []
    for mask in frames.cpu().numpy():
        _, columns = mask[int(len(mask) * 46 / 64) :].nonzero()
        distances = columns - mask.shape[1] // 2
        expected.append(np.sqrt(np.mean(distances**2)) if len(distances) else 0)
    np.testing.assert_allclose(bands.leg_spread(ops.pack_masks(frames)).cpu(), expected, rtol=1e-6)


def pooled(channels, references):
    if not len(channels):
        return np.zeros((2 + references.shape[1], channels.shape[1]))
    standardised = (references - references.mean(0)) / (references.std(0) + 1e-3)
    covariances = standardised.T @ (channels - channels.mean(0)) / len(channels)
    return np.vstack([channels.mean(0), channels.std(0), covariances])


@pytest.mark.parametrize("context", [nullcontext, pytorch_only])
def test_pooling_gives_each_walks_moments_however_it_is_tiled(context, device):
    lengths = [0, 1, 16, 0, 17, 40, 0]
    masks = (torch.rand(74, 16, 12) < 0.6).byte()
    masks[1:17] = masks[1]  # A level far above the deviation can spoil a variance.
    rates, references = torch.rand(74), torch.randn(74, 2)
    references[17:34, 1] = 3  # A reference that stands still.
    later = torch.cat([masks[1:], masks[-1:]])
    channels = bands.band_descriptors(masks, later, masks.flip(0), rates, BANDS).flatten(1)
    walks = zip(*(part.double().split(lengths) for part in (channels, references)), strict=True)
    expected = [pooled(*(part.numpy() for part in walk)) for walk in walks]
    packed = (ops.pack_masks(part.to(device)) for part in (masks, masks.flip(0)))
    others = (part.to(device) for part in (rates, references, torch.tensor(lengths)))
    with context(), memory_budget("1MB"):
        result = pool_bands(*packed, *others)
    np.testing.assert_allclose(result.transpose(1, 2).flatten(2).cpu(), expected, atol=1e-5)


def test_gradients_pass_back_through_the_descriptors():
    def describe(dx, dy, change):
        return bands.band_gradients((dx, dy), 1), bands.band_flow((dx, dy), change, 1)

    shapes = [(5, 2, 4)] * 3
    inputs = [torch.randn(shape, dtype=torch.float64, requires_grad=True) for shape in shapes]
    assert torch.autograd.gradcheck(describe, inputs, fast_mode=True)
