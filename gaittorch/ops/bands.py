"""Descriptors of each horizontal band of the body in each frame, and their pooling over time.

Masks are uint8, 0 or 1, of shape (F, H, W), with H a multiple of twice the bands. Each descriptor
has shape (F, bands, values).
"""

from collections.abc import Iterable

import torch
import torch.nn.functional as F
from torch import Tensor

from gaittorch.ops.bits import pack_masks
from gaittorch.ops.orientations import cell_starts, orientation_histograms
from gaittorch.ops.patterns import NEIGHBOURS, UNIFORM
from gaittorch.ops.segments import owners, segment_sum, windows
from gaittorch.ops.signals import row_reaches
from gaittorch.runtime.devices import constant, full_precision
from gaittorch.runtime.host import root, without_zeros

_ACROSS, _SHORT, _TALL = 2, 2, 5  # How far the patterns reach sideways, and up and down.


def band_outlines(masks: Tensor, bands: int) -> Tensor:
    """For each row: its reach to both sides, width and mass, and each side's slope and bend."""
    rows = masks.shape[1] // bands
    reach = row_reaches(pack_masks(masks.view(torch.bool)))
    sizes = torch.cat([reach, reach.sum(1, keepdim=True), masks.float().sum(2)[:, None]], 1)
    padded = F.pad(reach, (rows, rows), mode="replicate")
    above, below = padded[..., : -2 * rows], padded[..., 2 * rows :]
    turns = torch.cat([below - above, below + above - 2 * reach], 1).div_(rows).tanh_()
    parts = sizes / rows, turns
    return torch.cat([part.mT.reshape(len(masks), bands, -1) for part in parts], 2)


def band_gradients(slopes: tuple[Tensor, Tensor], bands: int) -> Tensor:
    """Signed HOG of smoothed masks, in two cells of full width, so sideways shifts do not show."""
    count, height, width = slopes[0].shape
    cell = height // (2 * bands), width
    histograms = orientation_histograms(*slopes, cell=cell, bins=24, signed=True)
    return root(histograms).view(count, bands, -1)


def band_flow(slopes: tuple[Tensor, Tensor], change: Tensor, bands: int) -> Tensor:
    """The directions of the edges that advance and of those that retreat, on each side."""
    cell = change.shape[1] // bands, change.shape[2] // 2
    parts = [
        orientation_histograms(*(s * weight for s in slopes), cell=cell, bins=8, signed=True)
        for weight in (change.clamp(min=0), change.neg().clamp_(min=0))
    ]
    return root(torch.cat(parts, 3)).flatten(2)


def band_patterns(masks: Tensor, following: Tensor, bands: int) -> Tensor:
    """Counts of binary patterns around the body's pixels: its corners, curves and their change.

    They are the uniform codes on a small ring and on a tall one, and all codes of the points to the
    left, right and above, now and in the ``following`` masks.
    """
    _, height, width = masks.shape
    # In one long row of padded frames, each neighbour is a fixed distance away.
    pitch = width + _ACROSS
    margin = _TALL * pitch + _ACROSS
    frames = [F.pad(part, (0, _ACROSS, 0, _TALL)) for part in (masks, following)]
    lines, body = [F.pad(part.flatten(), (margin, margin)) for part in frames], frames[0]
    pick = without_zeros(body)
    starts, grid = cell_starts(body, (height // bands, pitch), 1)
    weights, cells = pick(body).float(), pick(starts).long()

    def counts(points: list[tuple[int, int, int]]) -> Tensor:
        codes, bins = body.new_zeros(body.numel()), 1 << len(points)
        for bit, (frame, y, x) in enumerate(points):
            codes.add_(lines[frame].narrow(0, margin + y * pitch + x, len(codes)), alpha=1 << bit)
        totals = weights.new_zeros(grid.numel() * bins)
        totals.scatter_add_(0, pick(codes).long().add_(cells, alpha=bins), weights)
        return totals.view(-1, bins)

    uniform = constant(UNIFORM, torch.int64, masks.device)
    rings = (
        [(0, tall * (y - 1), _ACROSS * (x - 1)) for y, x in NEIGHBOURS] for tall in (_SHORT, _TALL)
    )
    parts = [counts(ring).index_select(1, uniform) for ring in rings]
    points = (0, -_ACROSS), (0, _ACROSS), (-_SHORT, 0)
    parts.append(counts([(frame, *at) for frame in (0, 1) for at in points]))
    return root(torch.cat(parts, 1)).view(*grid[:2], -1)[:, :bands]


def leg_spread(masks: Tensor) -> Tensor:
    """How far the lower legs are from the body's centre, shape (F,). It rises with every step."""
    height, width = masks.shape[1:]
    columns = masks[:, 23 * height // 32 :].float().sum(1)
    squares = (torch.arange(width, device=masks.device) - width // 2) ** 2
    return ((columns * squares).sum(1) / columns.sum(1).clamp(min=1)).sqrt()


@full_precision()
def pool_over_time(pieces: Iterable[Tensor], lengths: Tensor, references: Tensor) -> Tensor:
    """Each channel's mean, its deviation, and its covariance with each standardised reference.

    Against the legs' spread and its rate of change, the covariances say when in the step a
    channel rises, with no need to find the cycles.

    Args:
        pieces: The channels, of shape (sum(lengths), C), cut anywhere into consecutive pieces.
            Only one is held at a time, so a walk may be of any length.
        lengths: Frames in each walk, shape (N,).
        references: Shape (sum(lengths), R).

    Returns:
        Shape (N, 2 + R, C).
    """
    segment_ids = owners(lengths, len(references))
    mean, variance, _ = _moments(references, lengths, references[:, :0])
    standardised = (references - mean[segment_ids, 0]) / (root(variance)[segment_ids, 0] + 1e-3)

    ends, start, parts = lengths.cumsum(0), 0, []
    for channels in pieces:
        stop = start + len(channels)
        inside = ends.clamp(start, stop) - (ends - lengths).clamp(start, stop)
        share = (inside / lengths.clamp(min=1)).to(channels)[:, None, None]
        reference_sums = segment_sum(standardised[start:stop], inside)
        reference_means = (reference_sums / inside.clamp(min=1)[:, None])[..., None]
        parts.append(
            (share, reference_means, *_moments(channels, inside, standardised[start:stop]))
        )
        start = stop

    # The moments of the pieces, moved to the mean of the whole walk (Chan et al., 1979).
    shares, reference_means, means, variances, covariances = map(
        torch.stack, zip(*parts, strict=True)
    )
    mean = (shares * means).sum(0)
    offsets = means - mean
    variance = (shares * (variances + offsets.square())).sum(0)
    covariance = (shares * (covariances + offsets * reference_means)).sum(0)
    return torch.cat([mean, root(variance), covariance], 1)


def _moments(values: Tensor, lengths: Tensor, others: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Each walk's mean and variance, shape (N, 1, C), and covariance with others, (N, R, C)."""
    rows, inside, counts = windows(lengths, 16, len(values))
    segment_ids = owners(counts, len(rows))
    weights = (inside / lengths[segment_ids, None].clamp(min=1)).to(values)[..., None]
    runs = values.index_select(0, rows.flatten()).view(*rows.shape, values.shape[1])
    mean = segment_sum(weights.mT @ runs, counts)
    runs.sub_(mean.index_select(0, segment_ids))
    covariance = segment_sum((weights * others[rows]).mT @ runs, counts)
    return mean, segment_sum(weights.mT @ runs.mul_(runs), counts), covariance
