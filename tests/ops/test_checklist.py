"""One checklist for every operation: oracle, odd and empty shapes, dtype, strides and gradient.

A new name in ``ops.__all__`` needs a row in ``ROWS``. All inputs here are synthetic.
"""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, partial
from itertools import pairwise

import numpy as np
import pytest
import torch
from scipy import ndimage, signal
from skimage import feature

from gaittorch import GaitError, ops
from tests import oracles

USUAL = (31, 0, 24)  # The frames in each sequence.
EDGE_CASES = [(), (0,), (1,), (2, 1)]
DTYPES = [torch.uint8, torch.int64, torch.float16, torch.float32]
IMAGES = "bodies", "film", "legs", "masks", "noise", "video"
STRIDE_S = 1.2


class Inputs:
    """Arrays of odd sizes. Those that come first in a call hold whole numbers from 0 to 255."""

    def __init__(self, lengths):
        count, rng = sum(lengths), np.random.default_rng(0)
        self.lengths = np.array(lengths, np.int64)
        self.times = rng.integers(6, 15, count).cumsum() / 100
        self.period = np.ones(len(lengths))
        self.noise = rng.integers(1, 256, (count, 7, 9)).astype(float)
        self.signed = rng.normal(0, 100, self.noise.shape)
        self.bytes = rng.integers(0, 256, (count, 3, 2), np.uint8)
        self.signals = rng.integers(0, 256, (count, 3, 37)).astype(float)
        self.channels, self.weights = self.signals[:, :, 0], rng.random(count)
        self.activity, self.cycles = rng.integers(0, 5, count) * 1.0, rng.integers(-1, 3, count)

        # A texture that drifts down and to the left, and flickers.
        texture = rng.integers(1, 200, (9, 11))
        drift = [np.roll(texture, (i, -i), (0, 1)) for i in range(count + 1)]
        film = drift + rng.integers(0, 30, (count + 1, 9, 11)).astype(float)
        self.film, self.later = film[:-1], film[1:]

        # A body with an arm, and a speck far from it; a dark block before a wall; two legs.
        self.bodies, self.legs = np.zeros((count, 19, 27)), np.zeros((count, 17, 21))
        self.wall, self.video = np.full((23, 47), 200.0), np.full((count, 23, 47), 200.0)
        for i, (top, left, size) in enumerate(rng.integers(0, 5, (count, 3))):
            self.bodies[i, top : 14 + size, left : left + 5] = 1
            self.bodies[i, top + 3, left : left + 7 + size] = self.bodies[i, 0, -1] = 1
            self.video[i, 6:17, 4 + 15 * (i % 3) : 12 + 15 * (i % 3)] = 30
            swing = round(3 * np.sin(2 * np.pi * self.times[i] / STRIDE_S))
            self.legs[i, :, 9 - swing : 12 - swing] = self.legs[i, :, 9 + swing : 12 + swing] = 255
        self.bodies *= rng.integers(1, 256, self.bodies.shape)
        self.masks = self.bodies * (rng.random(self.bodies.shape) < 0.5)

        # Boxes that cross the image, and are cut at a margin on both sides.
        centre, one = 5.0 + 4 * np.arange(count), np.ones(count)
        left, right = (centre - 9).clip(3, 200), (centre + 9).clip(4, 210)
        self.table = np.stack([one, 41 * one, left, right, centre, 200 * one], 1)


@dataclass
class Row:
    """How to call an operation, and what it should give.

    Attributes:
        inputs: Names of :class:`Inputs`. The first is the one whose dtype is varied.
        oracle: Takes those arrays.
        dtype: Of the result. By default float64 for float64, and otherwise float32.
        step: Of the finite difference that checks the gradient. None where there is no gradient.
        min_frames: With fewer, the operation must refuse.
    """

    inputs: str
    call: Callable
    oracle: Callable
    dtype: torch.dtype | str | None = None
    step: float | None = 1e-8
    atol: float = 1e-4
    min_frames: int = 0


def each_frame(oracle, *settings, **options):
    return lambda *arrays: [oracle(*row, *settings, **options) for row in zip(*arrays, strict=True)]


def each_sequence(oracle):
    def over_sequences(values, lengths, *others):
        parts = [slice(*ends) for ends in pairwise([0, *lengths.cumsum()])]
        return [oracle(*(array[part] for array in (values, *others))) for part in parts]

    return over_sequences


def joined(oracle):
    return lambda *arrays: [value for sequence in oracle(*arrays) for value in sequence]


def geometry(table):
    return ops.Geometry(*table.T)


def geometry_columns(table):
    body = geometry(table)
    return torch.column_stack([body.table(), body.height, body.width])


def smoothed(image):
    return ndimage.correlate(image, np.outer([1, 2, 1], [1, 2, 1]) / 16, mode="nearest")


def cropped(image):
    spans = zip(image.nonzero(), image.shape, strict=True)
    axes = [np.linspace(occupied.min(), occupied.max(), size) for occupied, size in spans]
    return ndimage.map_coordinates(image, np.meshgrid(*axes, indexing="ij"), order=1)


def soft_body(image):
    return oracles.aligned_body(image, 16, 10).reshape(8, 2, 5, 2).mean((1, 3))


def background(frames):
    ratios = [np.sort((frame[::3, ::3] + 1) / (frames[0, ::3, ::3] + 1), None) for frame in frames]
    exposures = np.array([ratio[(len(ratio) - 1) // 2] for ratio in ratios])
    return np.sort(frames / exposures[:, None, None], 0)[len(frames) // 2]


def moving_edges(frames):
    pictures = []
    for first, second in pairwise(smoothed(frame) / 255 for frame in frames):
        speed = np.linalg.norm(oracles.block_motion(first, second, 4, 1), axis=2)
        dy, dx = np.gradient(first)
        dx[:, [0, -1]] = dy[[0, -1]] = 0
        pixel_speed = np.pad(np.kron(speed, np.ones((4, 4))), ((0, 1), (0, 3)), "edge")
        pictures.append(2 * np.hypot(dx, dy) * pixel_speed)
    return pictures


def cell_histograms(dx, dy):
    cells = [[np.s_[y : y + 3, x : x + 4] for x in (0, 4)] for y in (0, 3)]
    return [[oracles.direction_histogram(dx[at], dy[at], 7) for at in row] for row in cells]


def region_histograms(image):
    """The 5x7 inner pixels in a grid of 2x3, whose boundaries round to the nearest pixel."""
    cuts = [(rows, columns) for rows in pairwise([0, 3, 5]) for columns in pairwise([0, 2, 5, 7])]
    parts = [image[top : bottom + 2, left : right + 2] for (top, bottom), (left, right) in cuts]
    return [oracles.pattern_histogram(part, 0) for part in parts]


def edges(image, bands):
    reach = np.array([oracles.row_reach(row > 127.5) for row in image]) / len(image)
    ends = np.linspace(0, len(image), bands + 1)  # A row that two bands share counts in both.
    means = [reach[int(start) : int(np.ceil(end))].mean(0) for start, end in pairwise(ends)]
    return np.transpose(means).ravel()


def shapes(image, box):
    top, bottom, left, right, _, area = box
    return (right - left) / (bottom - top), edges(image, 4)[3::4].sum() * (bottom - top), area


def clipped(table):
    top, bottom, left, right, centre, _ = table.T
    return [
        np.ptp(centre) > bottom[i] - top[i] and (left[i] == left.min() or right[i] == right.max())
        for i in range(len(table))
    ]


def true_period(frames, times):
    return STRIDE_S if len(frames) > 20 else np.nan


def whole_cycles(period, lengths, times):
    def number(times):
        if len(times) < 2:
            return [-1] * len(times)
        count = int(np.ptp(times) * len(times) / (len(times) - 1))  # The period is a second.
        start = (times[0] + times[-1] - count) / 2
        return [int(time - start) if start <= time < start + count else -1 for time in times]

    return joined(each_sequence(number))(times, lengths)


def busiest(activity, cycles):
    rows = sorted(range(len(cycles)), key=lambda row: -activity[row])
    kept = [row for cycle in range(3) for row in [r for r in rows if cycles[r] == cycle][:3]]
    return [row in kept for row in range(len(cycles))]


def resampled(values, times):
    samples = np.full((61, values.shape[1]), np.nan)
    times = np.round(100 * (times - times[:1]))
    for step, time in enumerate(7 * np.arange(61)):
        before, after = times[times <= time], times[times >= time]
        if len(after) and after[0] - before[-1] <= 12:
            samples[step] = [np.interp(time, times, channel) for channel in values.T]
    return samples


def fourier_series(values, phase, weights):
    angles = 2 * np.pi * np.outer(phase, [1, 2])
    basis = np.column_stack([np.ones(len(phase)), np.cos(angles), np.sin(angles)])
    ridge = np.diag([1e-6, 0.5, 0.5, 0.5, 0.5])
    return np.linalg.solve(basis.T * weights @ basis + ridge, basis.T * weights @ values)


HOG = {"orientations": 7, "pixels_per_cell": (2, 3), "cells_per_block": (2, 2)}
WELCH = {"fs": 25.0, "nperseg": 11, "nfft": 13}

# A key is the operation's name, and may go on to name a variant.
ROWS = {
    "Geometry": Row(
        "table",
        geometry_columns,
        each_frame(lambda box: [*box, box[1] - box[0], box[3] - box[2]]),
        dtype="same",
    ),
    "PackedMasks": Row(
        "bytes",
        lambda bits: ops.PackedMasks(bits.byte(), 13).unpack(),
        lambda bits: np.unpackbits(bits, axis=2, count=13, bitorder="little"),
        dtype=torch.bool,
        step=None,
    ),
    "align": Row(
        "bodies",
        partial(ops.align, size=(8, 5)),
        each_frame(oracles.aligned_body, 8, 5),
        dtype="same",
    ),
    "align soft": Row("bodies", partial(ops.align, size=(8, 5), samples=2), each_frame(soft_body)),
    "body_regions": Row(
        "noise",
        lambda images: ops.lbp(images, regions=ops.body_regions("2x3")),
        each_frame(region_histograms),
        step=None,
    ),
    "clipped_frames": Row(
        "table lengths",
        lambda table, lengths: ops.clipped_frames(geometry(table), lengths),
        joined(each_sequence(clipped)),
        dtype=torch.bool,
        step=None,
    ),
    # Its result is rounded to 1/256 of a grey level, which a small step would not show through.
    "crop_to_body": Row("bodies", ops.crop_to_body, each_frame(cropped), step=0.5, atol=4e-3),
    "difference_neighbours": Row(
        "video",
        ops.difference_neighbours,
        lambda video: video[1:-1] < 100,
        dtype=torch.bool,
        step=None,
    ),
    "dynamic_images": Row(
        "film",
        lambda frames: ops.dynamic_images(frames, block=4, radius=1)[0],
        moving_edges,
    ),
    "edge_signals": Row(
        "masks",
        partial(ops.edge_signals, bands=5),
        each_frame(edges, 5),
        dtype=torch.float32,
        step=None,
    ),
    "energy_image": Row(
        "noise lengths",
        ops.energy_image,
        each_sequence(lambda frames: frames.sum(0) / max(len(frames), 1)),
    ),
    "estimate_background": Row("noise", ops.estimate_background, background, min_frames=1),
    "fuzzy_lbp": Row(
        "noise",
        partial(ops.fuzzy_lbp, threshold=60),
        each_frame(oracles.pattern_histogram, 60),
        atol=1e-6,
    ),
    "gait_cycles": Row(
        "period lengths times", ops.gait_cycles, whole_cycles, dtype=torch.int64, step=None
    ),
    "gait_period": Row(
        "legs lengths times",
        ops.gait_period,
        each_sequence(true_period),
        dtype=torch.float32,
        step=None,
        atol=0.05,
    ),
    "harmonics": Row(
        "channels lengths times weights",
        partial(ops.harmonics, count=2),
        each_sequence(fourier_series),
        atol=2e-3,
    ),
    "hog": Row("noise", partial(ops.hog, **HOG), each_frame(feature.hog, **HOG)),
    "hog sqrt": Row(
        "masks",
        partial(ops.hog, block_norm="L1-sqrt", transform_sqrt=True, **HOG),
        each_frame(feature.hog, block_norm="L1-sqrt", transform_sqrt=True, **HOG),
    ),
    "key_frames": Row(
        "activity lengths cycles",
        lambda activity, lengths, cycles: ops.key_frames(activity, cycles, lengths, count=3),
        joined(each_sequence(busiest)),
        dtype=torch.bool,
        step=None,
    ),
    "lbp": Row("noise", ops.lbp, each_frame(oracles.pattern_histogram, 0), step=None),
    "locate_body": Row(
        "bodies",
        lambda masks: ops.locate_body(masks).table(),
        each_frame(oracles.body_geometry),
        dtype=torch.float32,
        step=None,
    ),
    "orientation_histograms": Row(
        "noise signed",
        partial(ops.orientation_histograms, cell=(3, 4), bins=7, signed=True),
        each_frame(cell_histograms),
    ),
    "pack_masks": Row(
        "masks",
        lambda masks: ops.pack_masks(masks).bits,
        lambda masks: np.packbits(masks > 0, axis=2, bitorder="little"),
        dtype=torch.uint8,
        step=None,
    ),
    "periodogram": Row(
        "signals", ops.periodogram, each_frame(lambda x: signal.periodogram(x)[1]), atol=1e-2
    ),
    "resample": Row(
        "channels lengths times",
        partial(ops.resample, steps=61, step_s=0.07, longest_gap_s=0.12),
        each_sequence(resampled),
    ),
    "shape_signals": Row(
        "masks table",
        lambda frames, table: ops.shape_signals(frames, geometry(table.float())),
        each_frame(shapes),
        dtype=torch.float32,
        step=None,
    ),
    "smooth": Row("noise", ops.smooth, each_frame(smoothed)),
    "subpixel_motion": Row(
        "film later",
        partial(ops.subpixel_motion, block=4, radius=2),
        each_frame(oracles.block_motion, 4, 2),
    ),
    "subtract_background": Row(
        "video wall",
        ops.subtract_background,
        lambda video, wall: video != wall,
        dtype=torch.bool,
        step=None,
    ),
    "welch": Row(
        "signals", partial(ops.welch, **WELCH), each_frame(lambda x: signal.welch(x, **WELCH)[1])
    ),
}
every_row = pytest.mark.parametrize("name", ROWS)
inputs_for = cache(Inputs)


def arrays_of(name, lengths):
    return [getattr(inputs_for(lengths), key) for key in ROWS[name].inputs.split()]


def tensors_of(name, device, lengths=USUAL):
    return [torch.tensor(array, device=device) for array in arrays_of(name, lengths)]


@cache
def expected_of(name, lengths):
    return np.array(ROWS[name].oracle(*arrays_of(name, lengths)), np.float64)


def check(name, result, first, lengths=USUAL):
    """The result has the oracle's values and shape, the promised dtype and the input's device."""
    row, expected = ROWS[name], expected_of(name, lengths)
    if not expected.size:
        expected = expected.reshape(0, *expected_of(name, USUAL).shape[1:])
    floats = torch.float64 if first.dtype == torch.float64 else torch.float32
    dtype = {None: floats, "same": first.dtype}.get(row.dtype, row.dtype)
    assert (result.shape, result.dtype, result.device) == (expected.shape, dtype, first.device)
    np.testing.assert_allclose(result.detach().cpu().double(), expected, rtol=1e-4, atol=row.atol)


def test_every_operation_has_a_row():
    assert {name.split()[0] for name in ROWS} == set(ops.__all__)


@every_row
def test_it_matches_its_oracle_and_leaves_its_input_alone(name, device):
    tensors = tensors_of(name, device)
    check(name, ROWS[name].call(*tensors), tensors[0])
    assert len(np.unique(expected_of(name, USUAL))) > 1, "the inputs are too dull to show a fault"
    assert all(map(torch.equal, tensors, tensors_of(name, device)))


@every_row
def test_empty_and_tiny_batches(name, device):
    for lengths in EDGE_CASES:
        tensors = tensors_of(name, device, lengths)
        if sum(lengths) < ROWS[name].min_frames:
            with pytest.raises(GaitError):
                ROWS[name].call(*tensors)
        else:
            check(name, ROWS[name].call(*tensors), tensors[0], lengths)


@every_row
def test_the_same_numbers_in_any_dtype(name, device):
    first, *others = tensors_of(name, device)
    for dtype in DTYPES:
        check(name, ROWS[name].call(first.to(dtype), *others), first.to(dtype))


def with_gaps(tensor):
    return torch.stack([tensor, tensor], -1)[..., 1]


def transposed_in_memory(tensor):
    return tensor.transpose(0, -1).contiguous().transpose(0, -1)


@every_row
def test_strided_input(name, device):
    first, *others = tensors_of(name, device)
    for stride in with_gaps, transposed_in_memory:
        for typed in first.byte(), first.float():
            check(name, ROWS[name].call(*map(stride, [typed, *others])), typed)


@pytest.mark.parametrize("name", [name for name in ROWS if not ROWS[name].step])
def test_what_has_no_gradient_still_takes_input_that_wants_one(name, device):
    first, *others = tensors_of(name, device)
    check(name, ROWS[name].call(first.double().requires_grad_(), *others), first.double())


@pytest.mark.parametrize("name", [name for name in ROWS if ROWS[name].step])
def test_the_gradient_matches_a_finite_difference(name, device):
    row, (first, *others) = ROWS[name], tensors_of(name, device)
    # Whole numbers tie, and a tie has no gradient. Zeros stay, since they say where the body is.
    first = first * (1 + torch.rand_like(first) / 100)
    direction = first * (2 * torch.rand_like(first) - 1)
    weights = torch.randn_like(row.call(first, *others))

    def loss(values):
        return (weights * row.call(values, *others)).nansum()

    expected = (loss(first + row.step * direction) - loss(first - row.step * direction)) / 2
    (gradient,) = torch.autograd.grad(loss(first.requires_grad_()), first)
    assert float((gradient * direction).sum()) == pytest.approx(
        float(expected) / row.step, rel=1e-3
    )


@pytest.mark.parametrize("name", [name for name in ROWS if ROWS[name].inputs.startswith(IMAGES)])
def test_packed_masks_are_taken_as_bools_or_refused_and_a_lone_image_is_refused(name, device):
    row, (first, *others) = ROWS[name], tensors_of(name, device)
    with pytest.raises(GaitError, match="shape"):
        row.call(first[0], *others)
    expected = row.call(first > 100, *others)
    with suppress(GaitError):
        result = row.call(ops.pack_masks(first > 100), *others)
        torch.testing.assert_close(result, expected, equal_nan=True)
