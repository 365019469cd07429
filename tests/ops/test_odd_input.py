"""Tensors that look like any other, but would mislead code that reads their memory."""

from functools import partial

import numpy as np
import pytest
import torch
from PIL import Image

from gaittorch import GaitError, ops
from gaittorch.data import Walker

TIMES = torch.arange(40) / 25
OF_MASKS = {
    "align": partial(ops.align, samples=2),
    "smooth": ops.smooth,
    "energy_image": partial(ops.energy_image, lengths=[40]),
    "edge_signals": ops.edge_signals,
    "hog": ops.hog,
}


@pytest.fixture(scope="module")
def masks():
    return ops.align(Walker.sample(1).render(frames=40, fps=25))


@pytest.mark.parametrize("name", OF_MASKS)
def test_bools_from_pillow_count_as_any_others(name, masks):
    theirs = torch.from_numpy(np.stack([Image.fromarray(mask) for mask in masks.numpy()]))
    assert theirs.view(torch.uint8).max() == 255
    torch.testing.assert_close(OF_MASKS[name](theirs), OF_MASKS[name](masks))


@pytest.mark.parametrize("name", sorted(OF_MASKS.keys() - {"align"}))
def test_the_padding_of_packed_masks_is_ignored(name, masks):
    inverted = ops.PackedMasks(~ops.pack_masks(~masks).bits, masks.shape[2])
    torch.testing.assert_close(OF_MASKS[name](inverted), OF_MASKS[name](masks))


@pytest.mark.parametrize("times", [TIMES.flip(0), TIMES * torch.nan], ids=["falling", "nan"])
def test_one_walks_bad_times_cost_only_its_own_period(times, masks):
    period = ops.gait_period(masks.repeat(2, 1, 1), [40, 40], torch.cat([TIMES, times]))
    assert period[0] == pytest.approx(ops.gait_period(masks, [40], TIMES)[0])
    assert period[1].isnan()


def test_the_period_does_not_follow_the_default_dtype(masks):
    expected = ops.gait_period(masks, [40], TIMES)
    torch.set_default_dtype(torch.float64)
    try:
        torch.testing.assert_close(ops.gait_period(masks, [40], TIMES), expected)
    finally:
        torch.set_default_dtype(torch.float32)


def test_a_missing_pixel_does_not_spoil_the_background():
    frames = torch.full((5, 40, 40), 100.0)
    frames[2, 0, 0] = torch.nan
    assert (ops.estimate_background(frames) == 100).all()


def test_any_frame_that_is_not_zero_is_kept(masks):
    kept = ops.energy_image(masks, [40], keep=torch.full((40,), 255, dtype=torch.uint8))
    assert torch.equal(kept, ops.energy_image(masks, [40]))


@pytest.mark.parametrize(("shape", "frames"), [((40,), 40), ((40, 3, 2), 40), ((40, 3), 39)])
def test_harmonics_refuses_shapes_that_do_not_fit(shape, frames):
    with pytest.raises(GaitError, match="need shapes"):
        ops.harmonics(torch.rand(shape), [40], TIMES[:frames], torch.ones(40), count=2)
