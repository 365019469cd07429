"""HOG, spectra and key frames, and the STPS features that they make."""

import math

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage, signal
from skimage import feature

import gaittorch
from gaittorch import GaitError, ops
from gaittorch.data import Walker
from gaittorch.methods import create
from gaittorch.ops.filters import dilate, erode, gradients
from tests.trees import write_pickle


@pytest.mark.parametrize(
    "options",
    [
        {},
        {
            "orientations": 8,
            "pixels_per_cell": (4, 11),
            "cells_per_block": (2, 1),
            "block_norm": "L2",
        },
        {"pixels_per_cell": (5, 5), "block_norm": "L1", "transform_sqrt": True},
        {"orientations": 12, "block_norm": "L1-sqrt", "feature_vector": False},
    ],
    ids=str,
)
def test_hog_matches_scikit_image(options, device):
    masks = ops.align(Walker.sample(1).render(frames=2)).byte() * 255
    for images in (
        masks,
        torch.randint(256, (2, 37, 51), dtype=torch.uint8),
        torch.rand(2, 30, 30).double(),
    ):
        expected = np.stack([feature.hog(image, **options) for image in images.numpy()])
        np.testing.assert_allclose(ops.hog(images.to(device), **options).cpu(), expected, atol=1e-5)


def test_signed_histograms_tell_opposite_directions_apart():
    across, down = torch.tensor([[[2.0, -4.0, 0.0, 0.0]]]), torch.tensor([[[0.0, 0.0, 8.0, -12.0]]])
    histogram = ops.orientation_histograms(across, down, cell=(1, 4), bins=4, signed=True)
    assert histogram.flatten().tolist() == [0.5, 2, 1, 3]


@given(
    st.integers(8, 300),
    st.integers(4, 64),
    st.sampled_from(["hann", "hamming", "boxcar"]),
    st.booleans(),
)
def test_spectra_match_scipy(length, segment, window, detrend):
    signals = torch.randn(2, 3, length, dtype=torch.float64) + 1
    ours = {"fs": 25.0, "window": window, "detrend": detrend}
    theirs = ours | {"detrend": detrend and "constant"}
    welch = {"nperseg": min(segment, length), "noverlap": 3, "nfft": segment + length % 7}
    for got, (_, expected) in (
        (ops.welch(signals, **ours, **welch), signal.welch(signals.numpy(), **theirs, **welch)),
        (ops.periodogram(signals, **ours), signal.periodogram(signals.numpy(), **theirs)),
    ):
        np.testing.assert_allclose(got, expected, atol=1e-12)


def test_harmonics_are_recovered_across_gaps_and_part_cycles(device):
    phase = torch.cat([torch.arange(70) / 26, torch.arange(400) / 31])
    signals = 3 + 2 * (2 * math.pi * phase).cos() - (4 * math.pi * phase).sin()
    weights = (torch.rand(470) < 0.8).float()
    inputs = signals.where(weights > 0, 99)[:, None], torch.tensor([70, 400]), phase, weights
    series = ops.harmonics(*(part.to(device) for part in inputs), count=2).cpu()
    np.testing.assert_allclose(series[..., 0], [[3, 2, 0, 0, -1]] * 2, atol=0.06)


@given(st.lists(st.integers(0, 12), min_size=1, max_size=4), st.integers(1, 4))
def test_key_frames_are_each_cycles_busiest(lengths, count):
    activity = torch.rand(sum(lengths))
    labels = [
        (walk, place // 5 - 1) for walk, length in enumerate(lengths) for place in range(length)
    ]
    kept = ops.key_frames(
        activity, torch.tensor([c for _, c in labels]).long(), lengths, count=count
    )
    for row, label in enumerate(labels):
        busier = sum(
            other == label and activity[k] > activity[row] for k, other in enumerate(labels)
        )
        assert kept[row] == (label[1] >= 0 and busier < count)


@given(
    st.integers(0, 9), st.integers(0, 9), st.integers(1, 7), st.integers(1, 12), st.integers(1, 2)
)
def test_filters_match_scipy(across, down, height, width, count):
    images, size = torch.rand(count, width, height).mT, (1, 2 * down + 1, 2 * across + 1)
    np.testing.assert_array_equal(
        dilate(images, across, radius_y=down), ndimage.maximum_filter(images, size)
    )
    np.testing.assert_array_equal(
        erode(images, across, radius_y=down), ndimage.minimum_filter(images, size)
    )
    expected = ndimage.correlate(images, np.outer([1, 2, 1], [1, 2, 1])[None] / 16, mode="nearest")
    np.testing.assert_allclose(ops.smooth(images), expected, atol=1e-6)
    for axis, slope in zip((2, 1), gradients(images), strict=True):
        expected = ndimage.correlate1d(images, [-1, 0, 1], axis)
        expected.swapaxes(0, axis)[[0, -1]] = 0
        np.testing.assert_allclose(slope, expected, atol=1e-6)


def test_filters_and_the_crop_match_kornia():
    import kornia

    images = F.pad(255 * torch.rand(2, 9, 7), (1, 3, 2, 0))
    batch, taps, window = images[:, None], torch.tensor([[0.25, 0.5, 0.25]]), torch.ones(5, 3)
    corners = torch.tensor([[1.0, 2], [7, 2], [7, 10], [1, 10]]).expand(2, 4, 2)
    for ours, theirs in (
        (ops.smooth(images), kornia.filters.filter2d_separable(batch, taps, taps, "replicate")),
        (dilate(images, 1, radius_y=2), kornia.morphology.dilation(batch, window)),
        (erode(images, 1, radius_y=2), kornia.morphology.erosion(batch, window)),
        (ops.crop_to_body(images), kornia.geometry.crop_and_resize(batch, corners, (11, 11))),
    ):
        torch.testing.assert_close(ours, theirs[:, 0], atol=4e-3, rtol=0)


def test_filters_pass_gradients_back():
    images = torch.rand(2, 4, 5, dtype=torch.float64, requires_grad=True)
    assert torch.autograd.gradcheck(
        lambda x: (ops.smooth(x), *gradients(x)), images, check_forward_ad=True
    )


def test_the_papers_dimensions_come_out_at_its_image_size(tmp_path):
    write_pickle(
        tmp_path / "data/alice/walk.pkl", Walker.sample(1).render(frames=16, fps=12).numpy()
    )
    store = gaittorch.pack(tmp_path / "data", tmp_path / "store", size="1200x451", fps=12)
    method, (batch,) = create("stps-paper"), store.batches()
    signatures = method.signatures(batch)
    assert (signatures.shape, signatures.numel()) == ((1, 5, 71_928), 359_640)
    taper = signal.windows.hamming(79_920)
    _, expected = signal.welch(
        signatures.flatten().double(), window=taper, nfft=2**17, detrend=False
    )
    assert expected.shape == (65_537,)
    np.testing.assert_allclose(method.extract(batch)[0, 0], expected, rtol=1e-2, atol=1e-5)


@pytest.mark.parametrize("name", ["stps-svm", "stps-paper"])
def test_standing_still_or_half_a_cycle_gives_no_features(name, tmp_path):
    masks = Walker.sample(1).render(frames=40).numpy()
    for take, frames in ("good", masks), ("short", masks[:12]), ("still", masks[[0] * 40]):
        write_pickle(tmp_path / f"alice/{take}.pkl", frames)
    features = gaittorch.extract(tmp_path, name)
    assert [walk.take for walk in features.walks] == ["good.pkl"]
    assert ["gait cycle" in skip.reason for skip in features.skips] == [True, True]


def test_grey_motion_needs_video(store):
    with pytest.raises(GaitError, match="needs video"):
        gaittorch.extract(store, "stps-svm", settings={"source": "grey"})


def test_flat_ground_leaves_the_gradient_of_hog_finite():
    images = torch.zeros(1, 24, 24)
    images[:, 8:16, 8:16] = torch.rand(8, 8)
    ops.hog(images.requires_grad_()).sum().backward()
    assert images.grad.isfinite().all()
    assert images.grad.any()


def test_a_missing_pixel_spoils_only_its_own_image(device):
    images = torch.rand(2, 24, 24, device=device)
    images[0, 5, 5] = torch.nan
    assert ops.hog(images).isnan().any(1).tolist() == [True, False]
