import cv2
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from gaittorch import GaitError, ops
from gaittorch.data import Walker


def bodies(size=(240, 320), frames=6):
    return Walker.sample(1).render(frames=frames, size=size, travel=True, fps=4)


@pytest.mark.parametrize("size", [(240, 320), (97, 131), (700, 2100)])
def test_geometry_matches_opencv(size, device):
    masks = bodies(size)
    table = ops.locate_body(masks.to(device)).table().cpu()
    for mask, (top, bottom, left, right, centre, area) in zip(masks.numpy(), table, strict=True):
        assert cv2.boundingRect(mask.astype(np.uint8)) == (left, top, right - left, bottom - top)
        assert area == mask.sum()
        before = np.interp(float(centre), np.arange(size[1] + 1), np.r_[0, mask.sum(0).cumsum()])
        assert before == pytest.approx(mask.sum() / 2, abs=len(mask) / 2000)


@given(st.integers(0, 11), st.integers(1, 12), st.integers(0, 12), st.integers(1, 13))
def test_a_box_is_found_wherever_it_touches_the_edges(top, height, left, width):
    masks = torch.zeros(2, 12, 13, dtype=torch.bool)
    masks[1, top : top + height, left : left + width] = True
    bottom, right = min(top + height, 12), min(left + width, 13)
    area = (bottom - top) * (right - left)
    expected = [[0] * 6, [top, bottom, left, right, (left + right) / 2, area]]
    np.testing.assert_allclose(ops.locate_body(masks).table(), expected, atol=5e-4)


def test_alignment_matches_an_opencv_warp():
    masks = bodies()
    body = ops.locate_body(masks)
    hard, soft = ops.align(masks), ops.align(masks, samples=4)
    for k, mask in enumerate(masks.numpy()):
        scale = float(body.height[k]) / 64
        x, y = float(body.centre[k]) - 22 * scale - 0.5, float(body.top[k]) + scale / 2 - 0.5
        matrix = np.array([[scale, 0, x], [0, scale, y]])
        flags = cv2.WARP_INVERSE_MAP | cv2.INTER_LINEAR
        expected = cv2.warpAffine(mask.astype(np.float32), matrix, (44, 64), flags=flags)
        # OpenCV rounds positions to a 32nd of a pixel, which tips a few on the outline.
        assert np.mean(hard[k].numpy() != (expected > 0.5)) < 0.008
        assert np.abs(soft[k].numpy() - expected).mean() < 0.01


def test_position_makes_no_difference_and_aligned_frames_stay_as_they_are(device):
    masks = bodies().to(device)
    aligned = ops.align(masks)
    assert torch.equal(ops.align(masks.roll((-13, 21), (1, 2))), aligned)
    again = ops.align(aligned)
    assert torch.equal(ops.align(again), again)


def test_specks_and_a_distant_blob_change_nothing(device):
    clean = bodies(frames=2)
    dirty = clean.clone()
    centre = int(ops.locate_body(clean).centre[0])
    dirty[:, 3:6, centre : centre + 3] = True
    dirty[:, 120:124, 5:9] = dirty[:, 236:, 316:] = dirty[:, 100:120, 290:310] = True
    assert torch.equal(ops.align(dirty.to(device)).cpu(), ops.align(clean))


def test_a_head_parted_from_the_body_is_kept():
    masks = bodies(frames=1)
    top = int(ops.locate_body(masks).top)
    masks[:, top + 16 : top + 24] = False
    assert ops.locate_body(masks).top == top


@pytest.mark.parametrize("count", [0, 3])
def test_blank_frames_stay_blank(count, device):
    aligned = ops.align(torch.zeros(count, 30, 30, dtype=torch.bool, device=device))
    assert aligned.shape == (count, 64, 44)
    assert not aligned.any()


def test_geometry_that_does_not_fit_is_refused():
    table = ops.locate_body(bodies(frames=2)).table()
    for fields in table[0], table.T[..., None], [*table.T[:5], table[:1, 5]]:
        with pytest.raises(GaitError, match="must share a shape"):
            ops.Geometry(*fields)
    with pytest.raises(GaitError, match="3 images, but geometry for 2"):
        ops.align(bodies(frames=3), ops.Geometry(*table.T))
