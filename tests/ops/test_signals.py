import numpy as np
import pytest
import torch

from gaittorch import ops
from gaittorch.ops.signals import clipped_frames, edge_signals, resample, shape_signals
from gaittorch.runtime.errors import InputError
from gaittorch.runtime.memory import memory_budget

GRID = {"steps": 50, "step_s": 0.04, "longest_gap_s": 0.17}


def figure(scale=1):
    """A trunk of 48x10 pixels on two feet of 16x4 that span 30."""
    mask = torch.zeros(1, 80, 100, dtype=torch.bool)
    mask[:, 8:56, 45:55] = mask[:, 56:72, 35:39] = mask[:, 56:72, 61:65] = True
    mask[:, 55, 35:65] = True
    return mask.repeat_interleave(scale, 1).repeat_interleave(scale, 2)


@pytest.mark.parametrize("scale", [1, 3])
def test_the_papers_signals_are_in_original_pixels(scale, device):
    masks = figure(scale).to(device)
    signals = shape_signals(ops.pack_masks(ops.align(masks)), ops.locate_body(masks))
    assert signals[0].tolist() == pytest.approx([30 / 64, 30 * scale, 628 * scale**2])


def test_edges_are_the_outline_of_each_band(device):
    masks = torch.rand(70, 32, 45) > 0.95
    expected = np.zeros((70, 2, 32))
    for frame, row in zip(*masks.any(2).numpy().nonzero(), strict=True):
        columns = masks[frame, row].numpy().nonzero()[0]
        expected[frame, :, row] = 22 - columns[0], columns[-1] + 1 - 22
    expected = torch.from_numpy(expected.reshape(70, 16, 4).mean(2) / 32).float()
    masks = masks.to(device)
    with memory_budget("1MB"):
        for frames in masks, ops.pack_masks(masks), masks * 150 + 50:
            torch.testing.assert_close(edge_signals(frames, bands=8).cpu(), expected)


def test_frames_cut_at_an_inner_margin_are_found_but_a_treadmill_loses_none():
    centre = torch.cat([torch.arange(15.0, 300, 10), 150 + torch.arange(20.0) % 3])
    left, right = (centre - 18).clamp(min=20), (centre + 18).clamp(max=290)
    one = torch.ones_like(centre)
    geometry = ops.Geometry(0 * one, 100 * one, left, right, centre, one)
    clipped = clipped_frames(geometry, torch.tensor([29, 20]))
    assert torch.equal(clipped, right - left < 36)
    assert clipped.sum() == 6


@pytest.mark.parametrize("fps", [7, 25, 30, 60])
def test_any_frame_rate_is_interpolated_to_the_same_times(fps, device):
    times = torch.arange(int(1.5 * fps) + 1) / fps
    values = (3 * times).sin()[:, None]
    samples = resample(values.to(device), [len(times)], times + 7, **GRID)[0, :, 0].cpu()
    expected = np.interp(np.arange(50) * 0.04, times, values[:, 0], right=np.nan)
    np.testing.assert_allclose(samples, expected, atol=2e-4)


def test_short_gaps_are_bridged_and_long_ones_stay_empty():
    numbers = torch.tensor([0, 1, 2, 5, 6, 7, 8, 20, 21, 22])
    values = numbers[:, None].float()
    values[5] = torch.nan
    samples = resample(values, [10], numbers / 25, **GRID)[0, :, 0]
    known = samples.isfinite().nonzero()[:, 0]
    assert known.tolist() == [*range(9), 20, 21, 22]
    torch.testing.assert_close(samples[known], known.float())


@pytest.mark.parametrize(
    ("numbers", "first"),
    [(range(150), 50), ([*range(10), *range(100, 110), *range(200, 250)], 200)],
)
def test_a_long_walk_gives_its_fullest_and_most_central_stretch(numbers, first):
    numbers = torch.tensor(numbers).float()
    samples = resample(numbers[:, None], [len(numbers)], numbers / 25, **GRID)
    assert samples.flatten().tolist() == list(range(first, first + 50))


def test_a_sequence_does_not_depend_on_its_batch():
    lengths = [0, 30, 4, 1, 200, 0, 6]
    times = [torch.rand(length).mul(0.2).add(0.01).cumsum(0) for length in lengths]
    values = [torch.randn(length, 2) for length in lengths]
    values[2][:] = values[6][:] = values[4][::7] = torch.nan
    together = resample(torch.cat(values), lengths, torch.cat(times), **GRID)
    assert together.isfinite().flatten(1).any(1).tolist() == [0, 1, 0, 1, 1, 0, 0]
    for row, value, time in zip(together, values, times, strict=True):
        alone = resample(value, [len(value)], time, **GRID)[0]
        torch.testing.assert_close(row, alone, equal_nan=True)


def test_bad_input_is_refused():
    with pytest.raises(InputError, match="bands"):
        edge_signals(figure(), bands=0)
    with pytest.raises(InputError, match="geometry for 1"):
        shape_signals(figure().repeat(2, 1, 1), ops.locate_body(figure()))
    with pytest.raises(InputError, match="frames, signals"):
        resample(torch.zeros(3), [3], torch.arange(3), **GRID)
    with pytest.raises(InputError, match="step_s"):
        resample(torch.zeros(3, 1), [3], torch.arange(3), **GRID | {"step_s": 0})
