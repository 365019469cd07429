import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from skimage.feature import local_binary_pattern

from gaittorch import GaitError, memory_budget, ops
from tests.oracles import pattern_histogram


@given(st.integers(3, 9), st.integers(3, 9), st.sampled_from([0, 0.5, 5, 40]))
def test_histograms_follow_the_papers_equations(height, width, threshold):
    images = torch.randint(14, (2, height, width)).double()
    result = ops.fuzzy_lbp(images, threshold=threshold) if threshold else ops.lbp(images)
    expected = [pattern_histogram(image, threshold) for image in images]
    np.testing.assert_allclose(result, expected, atol=1e-12)


@pytest.mark.parametrize("regions", [1, 5, 7, 8, 10, "3x2", "5x4", "rows", [(0.2, 0.9, 0.1, 0.5)]])
def test_each_region_is_the_histogram_of_its_own_pixels(regions, device):
    image = torch.randint(20, (22, 12), dtype=torch.uint8)
    result = ops.fuzzy_lbp(image[None].to(device), regions=regions)[0].cpu()
    shares = regions if isinstance(regions, list) else ops.body_regions(regions, 20)
    covered = np.zeros((20, 10))
    for histogram, share in zip(result, shares, strict=True):
        top, bottom, left, right = np.floor(np.multiply(share, [20, 20, 10, 10]) + 0.5).astype(int)
        patch = image[top : bottom + 2, left : right + 2]
        np.testing.assert_allclose(histogram, pattern_histogram(patch, 5), atol=1e-6)
        covered[top:bottom, left:right] += 1
    assert isinstance(regions, list) or (covered == 1).all()
    assert not isinstance(regions, int) or len(result) == regions


def test_crisp_codes_agree_with_scikit_image_where_it_does_not_interpolate():
    image = np.random.default_rng(0).integers(4, size=(30, 30), dtype=np.uint8)
    theirs = local_binary_pattern(image, 4, 1)[1:-1, 1:-1].astype(int)
    # Its four neighbours are right, up, left and down: bits 3, 1, 7 and 5 here.
    codes = np.arange(256)
    four = sum(((codes >> bit) & 1) << place for place, bit in enumerate((3, 1, 7, 5)))
    ours = np.bincount(four, ops.lbp(torch.from_numpy(image)[None])[0])
    np.testing.assert_allclose(ours, np.bincount(theirs.ravel(), minlength=16) / 28**2, atol=1e-6)


def test_ties_on_flat_float_ground_are_defined(device):
    flat = torch.full((1, 9, 9), 255 / 7, device=device)
    assert ops.lbp(flat)[0, 255] == 1
    torch.testing.assert_close(ops.fuzzy_lbp(flat).cpu(), torch.full((1, 256), 1 / 256))


def test_uniform_keeps_the_codes_with_at_most_two_transitions():
    images = torch.rand(2, 8, 8) * 20
    rings = [f"{code:08b}" + f"{code:08b}"[0] for code in range(256)]
    uniform = [ring.count("01") + ring.count("10") <= 2 for ring in rings]
    assert sum(uniform) == 58
    assert torch.equal(ops.fuzzy_lbp(images, uniform=True), ops.fuzzy_lbp(images)[:, uniform])


def test_the_budget_changes_no_result():
    images = torch.rand(9, 64, 44) * 255
    with memory_budget("1MB"):
        small = ops.fuzzy_lbp(images, regions=7)
    torch.testing.assert_close(small, ops.fuzzy_lbp(images, regions=7))


def test_gradients_are_right():
    images = (9 * torch.rand(1, 4, 5, dtype=torch.float64)).requires_grad_()
    assert torch.autograd.gradcheck(ops.fuzzy_lbp, images)


def test_an_empty_batch_gives_no_histograms(device):
    assert ops.fuzzy_lbp(torch.zeros(0, 8, 8, device=device), regions="2x2").shape == (0, 4, 256)


@pytest.mark.parametrize(
    ("images", "options", "message"),
    [
        (torch.zeros(8, 8), {}, r"shape \(N, H, W\)"),
        (np.zeros((1, 8, 8)), {}, "must be a tensor"),
        (torch.zeros(1, 2, 8), {}, "at least 3x3"),
        (torch.zeros(1, 8, 8), {"threshold": 0}, "use lbp"),
        (torch.zeros(1, 8, 8), {"regions": 6}, "1, 5, 7, 8, 10"),
        (torch.zeros(1, 8, 8), {"regions": "9x1"}, "fewer regions"),
    ],
)
def test_bad_input_names_the_cause(images, options, message):
    with pytest.raises(GaitError, match=message):
        ops.fuzzy_lbp(images, **options)
