"""The kernels that turn raw frames into silhouettes, against their definitions."""

from functools import partial

import pytest
import torch

from gaittorch import ops
from gaittorch.data import Walker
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
