import numpy as np
import pytest
import torch
from hypothesis import example, given
from hypothesis import strategies as st

from gaittorch import GaitError, ops


@given(st.lists(st.integers(0, 40), max_size=5), st.integers(1, 9), st.integers(1, 20))
@example([15, 16, 255, 256, 700], 3, 9)
def test_energy_image_is_the_mean_in_every_form(lengths, height, width):
    masks = np.random.default_rng(0).random((sum(lengths), height, width)) < 0.9
    masks[:, -1, -1] = True  # The counter that is first to overflow.
    parts = np.split(masks, np.cumsum(lengths, dtype=int))[:-1]
    expected = [255 * part.sum(0) / max(len(part), 1) for part in parts]
    masks = torch.from_numpy(masks)
    for frames in masks, ops.pack_masks(masks), masks.byte() * 255, masks.double() * 255:
        images = ops.energy_image(frames, torch.tensor(lengths, dtype=torch.int64))
        np.testing.assert_allclose(images, np.reshape(expected, (-1, height, width)), rtol=1e-6)


@given(st.integers(1, 70))
def test_packed_masks_have_numpys_layout(width):
    masks = torch.rand(3, 5, width + 1)[..., 1:] < 0.5
    packed = ops.pack_masks(masks)
    np.testing.assert_array_equal(packed.bits, np.packbits(masks, axis=-1, bitorder="little"))
    assert torch.equal(packed.unpack(), masks)


def test_only_kept_frames_are_averaged(device):
    masks, keep = torch.rand(9, 4, 4, device=device) < 0.5, torch.arange(9, device=device) % 2 == 0
    images = ops.energy_image(masks, torch.tensor([4, 5]), keep=keep)
    expected = [255 * masks[rows].float().mean(0) for rows in ([0, 2], [4, 6, 8])]
    torch.testing.assert_close(images, torch.stack(expected))


def test_lengths_that_do_not_cover_the_frames_are_refused():
    with pytest.raises(GaitError, match="add up to the 5 frames"):
        ops.energy_image(torch.zeros(5, 4, 4), torch.tensor([2, 2]))


def test_crop_stretches_the_bounding_box_and_keeps_flat_ground_flat(device):
    images = torch.zeros(2, 9, 9, device=device)
    images[0, 2:7, 3:6] = torch.tensor([10.0, 20.0, 30.0])
    images[1, 1:8, 1:7] = 255
    cropped = ops.crop_to_body(images).cpu()
    torch.testing.assert_close(cropped[0], torch.linspace(10, 30, 9).expand(9, 9))
    assert (cropped[1] == 255).all()


def test_a_keep_of_another_length_is_refused():
    with pytest.raises(GaitError, match="each of the 5 frames"):
        ops.energy_image(torch.zeros(5, 4, 4), [5], keep=torch.tensor([True]))
