import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from eval.stages import shifted_textures
from gaittorch import GaitError, ops
from gaittorch.data import Walker


def by_the_book(first, second, block, radius):
    """Exhaustive matching and one least-squares step, for blocks away from the border."""
    fy, fx = np.gradient(first)
    moves = sorted(
        np.ndindex(2 * radius + 1, 2 * radius + 1), key=lambda m: np.hypot(*np.subtract(m, radius))
    )
    motion = np.zeros((len(first) // block, first.shape[1] // block, 2))
    for row, column in np.ndindex(motion.shape[0] - 2, motion.shape[1] - 2):
        area = np.s_[
            (row + 1) * block : (row + 2) * block, (column + 1) * block : (column + 2) * block
        ]
        errors = [
            first[area] - np.roll(second, np.subtract(radius, m), (0, 1))[area] for m in moves
        ]
        best = np.argmin([np.abs(error).sum() for error in errors])
        slopes = np.stack([fx[area].ravel(), fy[area].ravel()], 1)
        step = np.linalg.lstsq(slopes, errors[best].ravel())[0]
        motion[row + 1, column + 1] = np.subtract(moves[best], radius)[::-1] + step
    return motion


@pytest.mark.parametrize(
    ("block", "radius", "size"), [(8, 3, (64, 44)), (5, 4, (31, 37)), (20, 3, (61, 70))]
)
def test_motion_follows_the_equations(block, radius, size, device):
    first, second, _ = (part.double() for part in shifted_textures(3, size))
    motion = ops.subpixel_motion(
        first.to(device), second.to(device), block=block, radius=radius
    ).cpu()
    expected = np.stack(
        [
            by_the_book(a, b, block, radius)
            for a, b in zip(first.numpy(), second.numpy(), strict=True)
        ]
    )
    assert np.quantile(np.abs(motion.numpy() - expected)[:, 1:-1, 1:-1], 0.95) < 0.01


@pytest.mark.parametrize("scale", [1, 1 / 255, 257])
def test_known_fractional_shifts_are_found_to_a_twentieth_of_a_pixel(scale, device):
    first, second, truth = (part.to(device) for part in shifted_textures(30, (64, 64)))
    motion = ops.subpixel_motion(first * float(scale), second * float(scale))
    assert (motion - truth[:, None, None]).norm(dim=3).mean() < 0.05


@given(st.integers(8, 30), st.integers(8, 30), st.floats(0, 255))
def test_flat_or_still_input_gives_exactly_zero(height, width, level):
    flat, texture = torch.full((1, height, width), level), torch.rand(2, height, width)
    for first, second in (flat, flat), (flat, flat + 9), (texture, texture), (texture > 0.5,) * 2:
        assert not ops.subpixel_motion(first, second, block=4).any()


def test_a_straight_edge_moves_only_across_itself():
    edge = ops.smooth((torch.arange(24) > 11).float().expand(1, 24, 24))
    motion = ops.subpixel_motion(edge, edge.roll(2, 2))[0, :, 1]
    torch.testing.assert_close(motion, torch.tensor([2.0, 0]).expand(3, 2))


def test_what_does_not_move_leaves_no_picture():
    masks = Walker.sample(1).render(frames=2)
    pictures, _ = ops.dynamic_images(masks[[0, 0, 1]])
    assert not pictures[0].any()
    assert pictures[1].max() > 0.5


def test_bad_input_names_the_cause():
    with pytest.raises(GaitError, match="but second"):
        ops.subpixel_motion(torch.zeros(1, 9, 9), torch.zeros(2, 9, 9))
    with pytest.raises(GaitError, match="block must be from 2 to 4"):
        ops.subpixel_motion(torch.zeros(1, 4, 9), torch.zeros(1, 4, 9))
