"""The kernels that turn raw frames into silhouettes, against their definitions."""

from functools import partial

import pytest
import torch

from gaittorch import ops
from gaittorch.data import Walker
from gaittorch.ops import changes
from gaittorch.runtime import memory
from tests.runtime.kernel_targets import both_paths, scattered
from tests.runtime.test_item_kernels import target  # noqa: F401

# ruff: noqa: F811  (The tests take the fixture that is imported.)


def speckled_walkers(device, size):
    """From blank frames, through bodies with more and more specks, to full frames."""
    bodies = Walker.sample(1).render(frames=12, size=(60, 90), travel=True, fps=4).to(device)
    shares = torch.tensor([0, 0, *[0.002] * 4, *[0.01] * 3, 0.1, 0.5, 1], device=device)
    bodies[0] = False
    masks = bodies | (scattered(device, *bodies.shape) < shares[:, None, None])
    return masks[:, : size[0], : size[1]]


@pytest.mark.parametrize("size", [(60, 90), (41, 47), (1, 90), (60, 1)])
def test_locate_body_matches_its_definition(size, target):
    masks = speckled_walkers(target[0], size)
    for images in masks, masks.byte() * 128, masks * -0.5:
        job = partial(ops.alignment.body_table, images)
        assert torch.equal(*both_paths(target, "locate_body", job))


@pytest.mark.parametrize(("size", "samples"), [((64, 44), 1), ((37, 9), 1), ((16, 45), 4)])
def test_sample_bodies_matches_its_definition(size, samples, target):
    masks = speckled_walkers(target[0], (60, 77))
    table = ops.locate_body(masks).table()
    table[-1, :5] = torch.tensor([-9, 75, -20, 100, 3.25])  # A box that is beyond the frame.
    for images in masks, (255 * scattered(target[0], *masks.shape)).byte():
        job = partial(ops.align, images, ops.Geometry(*table.T), size=size, samples=samples)
        result, expected = both_paths(target, "sample_bodies", job)
        assert result.dtype == expected.dtype
        # A GPU rounds a product and a sum as one, which can tip a point that is between pixels.
        assert (result != expected).float().mean() <= (0.01 if result.is_cuda else 0)


@pytest.fixture(params=["whole", "rows", "squares"])
def tiles(request, monkeypatch):
    """A CPU's tiles, as they are and as in a large frame; and a GPU's."""
    if request.param == "rows":
        monkeypatch.setattr(changes, "_CPU_TILE_PIXELS", 1)
    if request.param == "squares":
        monkeypatch.setattr(changes, "_tile_size", lambda *_: (7, 16))


def film(device, count, size):
    """A textured scene under changing light and noise, with patches of every brightness."""
    scene = 60 + 120 * ops.smooth(ops.smooth(scattered(device, 1, *size)))
    patches = scattered(device, count, size[0] // 6 + 1, size[1] // 6 + 1)
    patches = patches.repeat_interleave(6, 1).repeat_interleave(6, 2)[:, : size[0], : size[1]]
    light, noise = 0.3 + scattered(device, count, 1, 1), 20 * scattered(device, count, 1, 1)
    frames = light * scene * (6 * patches).where(patches < 0.3, 1)
    return (frames + noise * scattered(device, count, *size)).clamp(max=255).byte(), scene.byte()


@pytest.mark.parametrize("shape", [(1, 1, 1), (4, 3, 170), (9, 20, 31)])
def test_median_frame_matches_its_definition(shape, target):
    grey = 255 * scattered(target[0], *shape)
    for frames in grey, grey.byte():
        job = partial(ops.estimate_background, frames)
        assert torch.equal(*both_paths(target, "median_frame", job))


@pytest.mark.parametrize("size", [(1, 1), (31, 44), (130, 141)])
def test_compare_lighting_matches_its_definition(size, target):
    frames, scene = film(target[0], 6, size)
    frames[0], frames[1] = scene[0], 0
    for scenes in scene, frames.flip(0):
        job = partial(changes.compare_lighting, frames, changes.sample_pixels(ops.smooth(scenes)))
        assert torch.equal(*both_paths(target, "compare_lighting", job))


@pytest.mark.parametrize(("count", "size"), [(2, (1, 1)), (2, (2, 70)), (18, (41, 35))])
def test_find_changes_matches_its_definition(count, size, tiles, target):
    frames, scene = film(target[0], count, size)
    for scenes in scene, frames.flip(0):
        job = partial(changes.find_changes, frames.mT.contiguous().mT, scenes)
        result, expected = both_paths(target, "find_changes", job)
        assert torch.equal(result, expected)
        assert count < 18 or 0.02 < expected.float().mean() < 0.5


@pytest.mark.parametrize("size", [(1, 1), (2, 70), (61, 45), (310, 19)])
def test_clean_masks_matches_its_definition(size, tiles, target):
    shares = torch.tensor([0, 0.12, 0.2, 0.3, 1], device=target[0])[:, None, None]
    job = partial(changes.clean_masks, scattered(target[0], 5, *size) < shares)
    assert torch.equal(*both_paths(target, "clean_masks", job))


def test_a_result_in_huge_pages_is_like_any_other(monkeypatch):
    masks = speckled_walkers("cpu", (60, 90))
    expected = ops.align(masks, samples=2), changes.clean_masks(masks)
    monkeypatch.setattr(memory, "_HUGE_BYTES", 1)
    torch.testing.assert_close((ops.align(masks, samples=2), changes.clean_masks(masks)), expected)
