"""A job of realistic size for each kernel, to time against its PyTorch definition."""

from collections.abc import Callable, Iterator
from functools import partial

import torch
from torch import Tensor

from eval.frame_kernels import preparation_jobs
from gaittorch import ops
from gaittorch.data import Store
from gaittorch.models import AdaptiveLaw
from gaittorch.models.dynamics.estimator_errors import filtered_drive, mean_norms
from gaittorch.models.dynamics.rbf import gaussians
from gaittorch.models.svm.solver import solve_pairs
from gaittorch.ops.filters import gradients
from gaittorch.ops.frames import levels
from gaittorch.ops.hog import gradient_histograms, normalise_blocks
from gaittorch.ops.legs import leg_cells, window_power
from gaittorch.ops.pooling import pool_bands
from gaittorch.ops.products import inner_products
from gaittorch.ops.segments import weighted_sums, windows
from gaittorch.ops.signals import row_reaches

NamedJobs = Iterator[tuple[str, Callable[[], object]]]
MAX_FRAMES, MAX_WALKS, MAX_CLASSES = 50_000, 2_000, 3_951
STEPS, CENTRES, SIGNALS = 80, 192, 24  # A usual walk, under the defaults of `dynamics`.


def jobs(store: Store, device: torch.device) -> NamedJobs:
    """Named jobs, whose inputs are ready on ``device``. Each name starts with its kernel's."""
    yield from _pattern_jobs(store, device)
    yield from _mask_jobs(store, device)
    yield from preparation_jobs(store, device)
    yield from _frame_jobs(store, device)
    yield from _solver_jobs(len(store), device)
    yield from _law_jobs(min(len(store), MAX_WALKS), device)
    yield from _estimator_jobs(min(len(store), MAX_WALKS), device)


def _noise(device: torch.device, *shape: int, seed: int = 0) -> Tensor:
    return torch.randn(shape, generator=torch.Generator(device).manual_seed(seed), device=device)


def _pattern_jobs(store: Store, device: torch.device) -> NamedJobs:
    images = torch.cat([ops.energy_image(b.masks, b.lengths) for b in store.batches(device)])
    for regions in "rows", 10:
        job = partial(ops.fuzzy_lbp, images, regions=regions)
        yield f"local_patterns, {len(images)} images, regions {regions}", job


def _mask_jobs(store: Store, device: torch.device) -> NamedJobs:
    batch = store.take(range(min(len(store), MAX_WALKS))).batch(device)
    masks, total = batch.masks, len(batch.times)
    yield f"count_masks, {total} frames", partial(ops.energy_image, masks, batch.lengths)
    yield f"row_reaches, {total} frames", partial(row_reaches, masks)
    yield f"count_cells, {total} frames", partial(leg_cells, masks)
    rows, inside, _ = windows(batch.lengths, 128, total)
    inputs = leg_cells(masks).flatten(1), _noise(device, total, 144), rows, inside, 69
    yield f"window_power, {len(rows)} windows", partial(window_power, *inputs)
    inputs = _noise(device, total, 768), batch.lengths, _noise(device, total, 5)
    yield f"weighted_sums, {total} frames of 768 values", partial(weighted_sums, *inputs)
    inputs = masks, masks, torch.ones_like(batch.times), _noise(device, total, 2), batch.lengths
    yield f"pool_bands, {total} frames", partial(pool_bands, *inputs)


def _frame_jobs(store: Store, device: torch.device) -> NamedJobs:
    parts, room = [], MAX_FRAMES
    for batch in store.batches(device):
        parts.append(ops.smooth(levels(batch.masks.unpack()[:room])))
        room -= len(parts[-1])
        if not room:
            break
    frames = torch.cat(parts)
    job = partial(ops.subpixel_motion, frames[:-1], frames[1:], radius=2)
    yield f"subpixel_motion, {len(frames) - 1} pairs of frames", job
    yield f"smooth, {len(frames)} frames", partial(ops.smooth, frames)
    yield f"dynamic_images, {len(frames)} frames", partial(ops.dynamic_images, frames.byte())
    job = partial(gradient_histograms, frames, cell=(2, 22), bins=12, signed=True)
    yield f"gradient_histograms, {len(frames)} frames, 2x22, 12 bins", job
    job = partial(normalise_blocks, gradient_histograms(frames, cell=8, bins=9), (3, 3), "L2-Hys")
    yield f"normalise_blocks, {len(frames)} frames", job
    dx, dy = gradients(frames)
    for tall, wide, bins, signed in (2, 22, 12, True), (2, 44, 24, True), (8, 8, 9, False):
        job = partial(
            ops.orientation_histograms, dx, dy, cell=(tall, wide), bins=bins, signed=signed
        )
        yield f"orientation_histograms, {len(frames)} frames, {tall}x{wide}, {bins} bins", job


def _solver_jobs(walks: int, device: torch.device) -> NamedJobs:
    for size, max_classes in (4, MAX_CLASSES), (44, 124):
        classes = min(max(walks // size, 2), max_classes)
        samples = _noise(device, classes, 1, 512) + 2 * _noise(device, classes, size, 512, seed=1)
        samples = samples.flatten(0, 1)
        sizes = torch.full((classes,), size, device=device)
        problem = inner_products(samples, samples), sizes, torch.ones_like(sizes).double()
        job = partial(solve_pairs, *problem, tolerance=1e-3, max_steps=20_000)
        yield f"pair_solver, {classes} classes of {size}", job


def _walks(count: int, device: torch.device) -> tuple[Tensor, Tensor, Tensor]:
    """The regressors, changes and valid steps of random orbits."""
    phase = torch.arange(STEPS + 1, device=device)[:, None] / 4
    states = (phase + 3 * _noise(device, count, 1, SIGNALS)).sin() * (2 / SIGNALS) ** 0.5
    centres = _noise(device, CENTRES, SIGNALS, seed=1) / SIGNALS**0.5
    valid = torch.ones(count, STEPS, dtype=torch.bool, device=device)
    return gaussians(states[:, :-1], centres, 1.4), states.diff(dim=1), valid


def _law_jobs(count: int, device: torch.device) -> NamedJobs:
    regressors, changes, valid = _walks(count, device)
    law = AdaptiveLaw(gain=0.1, replays=128)
    job = partial(law.coefficients, regressors @ regressors.mT, changes, valid, 0.04)
    yield f"adaptive_law, {count} patterns of {STEPS} steps", job


def _estimator_jobs(count: int, device: torch.device) -> NamedJobs:
    job = partial(filtered_drive, *_walks(count, device), step_s=0.04, b=0.2, rows=count * STEPS)
    yield f"estimator_filter, {count} probes of {STEPS} steps", job
    patterns = min(count, 32)  # About one tile, between two products with the weights.
    predicted = _noise(device, count * STEPS, patterns, SIGNALS)
    counts = torch.full((count,), STEPS, device=device)
    norms = partial(mean_norms, predicted, job(), counts)
    yield f"estimator_norms, {count} probes, {patterns} patterns", norms
