"""A batch's tensors must agree on how many frames it has."""

from dataclasses import replace

import pytest
import torch
from torch._subclasses import FakeTensorMode

from gaittorch import GaitError, ops
from gaittorch.data import Batch


def six_frames(device="cpu"):
    rows = torch.zeros(6, device=device)
    masks = ops.PackedMasks(torch.zeros(6, 8, 2, dtype=torch.uint8, device=device), 12)
    soft = torch.zeros(6, 8, 12, dtype=torch.uint8, device=device)
    lengths = torch.full((2,), 3, device=device)
    return Batch(lengths, masks, soft, None, rows.long(), rows, ops.Geometry(*[rows] * 6))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"lengths": torch.tensor([[3, 3]])}, r"lengths must have shape \(N,\), not \(1, 2\)"),
        ({"lengths": torch.tensor([3, 4])}, "the 6 frames given, but they add up to 7"),
        ({"soft": torch.zeros(6, 8, 16)}, r"soft has shape \(6, 8, 16\).*\(6, 8, 12\)"),
        ({"grey": torch.zeros(5, 8, 12)}, "grey has shape"),
        ({"numbers": torch.arange(7)}, r"numbers has shape \(7,\).*\(6,\)"),
        ({"times": torch.zeros(6, 1)}, "times has shape"),
        ({"geometry": ops.Geometry(*torch.zeros(6, 5))}, "geometry has shape"),
    ],
)
def test_a_tensor_of_the_wrong_shape_is_named(change, message):
    batch = six_frames()
    with pytest.raises(GaitError, match=message):
        replace(batch, **change)


def test_shapes_on_a_gpu_are_checked_without_reading_a_value():
    with FakeTensorMode():  # A fake tensor has no values, so reading one raises.
        batch = six_frames("cuda")
        with pytest.raises(GaitError, match="times has shape"):
            replace(batch, times=torch.zeros(5, device="cuda"))
