"""The kernels in Python, against their definitions, as Numba and as CuPy compile them."""

from functools import partial

import pytest
import torch

from gaittorch import ops
from gaittorch.data import Walker
from gaittorch.ops.filters import gradients
from gaittorch.ops.hog import gradient_histograms, normalise_blocks
from gaittorch.ops.legs import leg_cells, window_power
from gaittorch.ops.pooling import pool_bands
from gaittorch.ops.segments import weighted_sums, windows
from gaittorch.ops.signals import row_reaches
from tests.runtime.kernel_targets import both_paths, open_target, scattered


@pytest.fixture(
    params=[
        "cpu",
        pytest.param("host", marks=pytest.mark.host_cuda),
        pytest.param("cuda", marks=pytest.mark.cuda),
    ]
)
def target(request, monkeypatch):
    return open_target(request.param, monkeypatch)


@pytest.mark.parametrize(
    ("shape", "options"),
    [
        ((1, 3, 3), {}),
        ((2, 19, 37), {"threshold": 2, "regions": "3x2"}),
        ((1, 66, 46), {"regions": 10, "uniform": True}),
        ((3, 5, 131), {"regions": "rows"}),
    ],
)
def test_fuzzy_lbp_matches_its_definition(shape, options, target):
    images = 30 * scattered(target[0], *shape).mT.contiguous().mT
    paths = both_paths(
        target,
        "local_patterns",
        lambda: (ops.fuzzy_lbp(images, **options), ops.lbp(images.round())),
    )
    torch.testing.assert_close(*paths, rtol=1e-4, atol=1e-6)


@pytest.mark.parametrize(
    ("shape", "block", "radius"),
    [
        ((3, 7, 5), 2, 0),
        ((2, 27, 19), 8, 3),
        ((1, 25, 37), 12, 4),
        ((1, 41, 37), 35, 9),
        ((1, 4, 5), 3, 32),
    ],
)
def test_subpixel_motion_matches_its_definition(shape, block, radius, target):
    first, second = (255 * scattered(target[0], *shape[::-1]).permute(2, 1, 0) for _ in range(2))
    first[1:2, 0, 0] = torch.nan
    job = partial(ops.subpixel_motion, first - 90, second, block=block, radius=radius)
    paths = both_paths(target, "subpixel_motion", job)
    torch.testing.assert_close(*paths, rtol=0, atol=1e-3, equal_nan=True)


def test_subpixel_motion_breaks_ties_and_quantises_as_its_definition(target):
    masks = torch.rand(2, 3, 15, 13, device=target[0]) < 0.3
    masks[:, 2] = masks[0, 2]
    # Beside one bright pixel, these differ by about a quantisation step.
    faint = masks + scattered(target[0], 2, 3, 15, 13)
    faint[:, :, 0, 0] = 2047
    for pair in masks, faint:
        job = partial(ops.subpixel_motion, *pair, block=3, radius=3)
        torch.testing.assert_close(*both_paths(target, "subpixel_motion", job), rtol=0, atol=2e-3)
    assert not ops.subpixel_motion(masks[0, 2:], masks[1, 2:], block=3).any()


@pytest.mark.parametrize(
    ("cell", "bins", "signed"),
    [
        ((2, 22), 12, True),
        ((2, 44), 24, True),
        ((4, 22), 8, True),
        (8, 9, False),
        (16, 9, False),
        ((3, 1), 1, False),
        ((33, 45), 96, True),
    ],
)
def test_orientation_histograms_match_their_definition(cell, bins, signed, target):
    # Masks give zero vectors, and directions exactly on the bins' boundaries.
    masks = (torch.rand(2, 45, 33, device=target[0]) < 0.2).float().mT
    slopes = gradients(torch.cat([masks[:1], ops.smooth(masks[1:])]))
    across, down = (-part.mT.contiguous().mT for part in slopes)
    job = partial(ops.orientation_histograms, across, down, cell=cell, bins=bins, signed=signed)
    paths = both_paths(target, "orientation_histograms", job)
    torch.testing.assert_close(*paths, rtol=1e-4, atol=1e-7)


def test_orientation_histograms_put_a_rounded_boundary_in_the_upper_bin(target):
    device, _ = target
    angles = torch.arange(24, device=device).view(1, 1, 24) * (torch.pi / 12) - 3e-6
    vectors = angles.cos(), angles.sin()
    job = partial(ops.orientation_histograms, *vectors, cell=1, bins=24, signed=True)
    for result in both_paths(target, "orientation_histograms", job):
        torch.testing.assert_close(result[0, 0], torch.eye(24, device=device))


def test_fuzzy_lbp_keeps_nan_as_its_definition_does(target):
    images = 30 * torch.rand(2, 10, 9, device=target[0])
    images[0, 2, 3] = torch.nan
    job = partial(ops.fuzzy_lbp, images, regions="2x1")
    result, expected = both_paths(target, "local_patterns", job)
    assert expected.isnan().any(2).tolist() == [[True, False], [False, False]]
    torch.testing.assert_close(result, expected, rtol=1e-4, atol=1e-6, equal_nan=True)


@pytest.mark.parametrize("shape", [(2, 1, 1), (1, 2, 9), (3, 17, 70)])
def test_smooth_matches_its_definition(shape, target):
    grey = 255 * scattered(target[0], *shape)
    for images in grey, grey.byte(), grey > 99, ops.pack_masks(grey > 99):
        torch.testing.assert_close(*both_paths(target, "smooth", partial(ops.smooth, images)))


@pytest.mark.parametrize(
    ("shape", "block", "radius"), [((35, 16, 27), 8, 2), ((2, 13, 31), 5, 3), ((4, 2, 2), 2, 0)]
)
def test_dynamic_images_match_their_definition(shape, block, radius, target):
    device, _ = target
    grey = 255 * scattered(device, *shape)
    grey[1::3] = grey[1::3] / 4 + 50  # The range of grey differs from pair to pair.
    grey[2:4] = 0
    rates = scattered(device, shape[0] - 1)
    for frames in grey.byte(), ops.pack_masks(grey > 100):
        job = partial(ops.dynamic_images, frames, block=block, radius=radius, rates=rates)
        torch.testing.assert_close(*both_paths(target, "dynamic_images", job), rtol=0, atol=1e-4)


@pytest.mark.parametrize(
    ("shape", "cell"), [((2, 45, 33), (2, 22)), ((1, 70, 41), 8), ((2, 3, 1), 1), ((1, 1, 5), 1)]
)
def test_gradient_histograms_match_their_definition(shape, cell, target):
    images = ops.smooth(scattered(target[0], *shape) < 0.1).round()
    for pixels, signed in (images.mT.contiguous().mT, True), (images.byte(), False):
        job = partial(gradient_histograms, pixels, cell=cell, bins=12, signed=signed)
        paths = both_paths(target, "gradient_histograms", job)
        torch.testing.assert_close(*paths, rtol=1e-4, atol=1e-6)


@pytest.mark.parametrize("width", [1, 44, 56, 57, 131])
def test_counts_and_reaches_match_their_definitions(width, target):
    device, _ = target
    shares = torch.tensor([0, 0.02, 0.5, 1], device=device)[:, None]
    masks = ops.pack_masks(scattered(device, 600, 4, width) < shares)[::2]
    assert torch.equal(*both_paths(target, "row_reaches", partial(row_reaches, masks)))
    assert torch.equal(*both_paths(target, "count_cells", partial(leg_cells, masks)))
    keep = torch.rand(300, device=device) < 0.99
    job = partial(ops.energy_image, masks, torch.tensor([0, 1, 290, 9]), keep=keep)
    assert torch.equal(*both_paths(target, "count_masks", job))


@pytest.mark.parametrize("content", ["walker", 0, 0.15, 0.85, 1])
@pytest.mark.parametrize("size", [(64, 44), (8, 56), (4, 2)])
def test_pool_bands_matches_its_definition(size, content, target):
    device, _ = target
    if content == "walker":
        pixels = ops.align(Walker.sample(1).render(frames=9, fps=8), size=size).to(device)
    else:
        pixels = scattered(device, 9, *size) < content
    masks, following = ops.pack_masks(pixels), ops.pack_masks(pixels.roll(-2, 0))
    rates = scattered(device, 9) * (torch.arange(9, device=device) % 4)
    lengths = torch.tensor([1, 0, 5, 3], device=device)
    job = partial(pool_bands, masks, following, rates, scattered(device, 9, 2), lengths)
    torch.testing.assert_close(*both_paths(target, "pool_bands", job), rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("channels", [1, 7, 1030])
def test_sums_along_time_match_their_definitions(channels, target):
    device, _ = target
    lengths = torch.tensor([0, 1, 19, 8, 0], device=device)
    signals, weights = scattered(device, 28, channels), scattered(device, 28, 5)
    job = partial(weighted_sums, signals, lengths, weights)
    torch.testing.assert_close(*both_paths(target, "weighted_sums", job))
    signals[1:20, 0] = 0.3
    job = partial(window_power, signals, weights, *windows(lengths, 8, 28)[:2], 2)
    result, expected = both_paths(target, "window_power", job)
    torch.testing.assert_close(result, expected)
    assert not result[:4, 0].any()


@pytest.mark.parametrize("norm", ["L1", "L1-sqrt", "L2", "L2-Hys"])
@pytest.mark.parametrize("block", [(1, 1), (3, 2), (2, 5)])
def test_normalise_blocks_matches_its_definition(block, norm, target):
    cells = scattered(target[0], 3, 3, 5, 7) ** 4
    cells[1], cells[2, 0, 0, 0] = 0, torch.nan
    paths = both_paths(target, "normalise_blocks", partial(normalise_blocks, cells, block, norm))
    torch.testing.assert_close(*paths, equal_nan=True)
