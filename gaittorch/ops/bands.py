"""Descriptors of each horizontal band of the body in each frame, and their pooling over time.

Masks are uint8, 0 or 1, of shape (F, H, W), with H a multiple of twice the bands. Each descriptor
has shape (F, bands, values).
"""

from collections.abc import Iterable

import torch
import torch.nn.functional as F
from torch import Tensor

from gaittorch.ops.bits import pack_masks
from gaittorch.ops.hog import cell_starts, orientation_histograms
from gaittorch.ops.lbp import NEIGHBOURS, UNIFORM
from gaittorch.ops.segments import segment_ids_of, segment_sum, windows
from gaittorch.ops.signals import row_reaches
from gaittorch.runtime.devices import constant, full_precision
from gaittorch.runtime.host import root, without_zeros

_REACH, _TALL_REACH = 2, 5  # How far the patterns reach, and how far the tall one does vertically.
# The point that gives each bit of a pattern: 0 in this frame or 1 in the next, then dy and dx.
_SMALL_RING = [(0, _REACH * dy, _REACH * dx) for dy, dx in NEIGHBOURS]
_TALL_RING = [(0, _TALL_REACH * dy, _REACH * dx) for dy, dx in NEIGHBOURS]
_CHANGE = [(t, dy, dx) for t in (0, 1) for dy, dx in ((0, -_REACH), (0, _REACH), (-_REACH, 0))]


def band_outlines(masks: Tensor, bands: int) -> Tensor:
    """For each row: its reach to both sides, width and area, and each side's gradient and bend.

    Lengths are in band heights. A band holds its rows' four sizes, and then their four turns.
    """
    band_height = masks.shape[1] // bands
    reach = row_reaches(pack_masks(masks.view(torch.bool)))
    width, area = reach.sum(1, keepdim=True), masks.float().sum(2)[:, None]
    sizes = torch.cat([reach, width, area], 1) / band_height
    padded = F.pad(reach, (band_height, band_height), mode="replicate")
    above, below = padded[..., : -2 * band_height], padded[..., 2 * band_height :]
    turns = torch.cat([below - above, below + above - 2 * reach], 1).div_(band_height).tanh_()
    shape = len(masks), bands, 4 * band_height
    return torch.cat([sizes.mT.reshape(shape), turns.mT.reshape(shape)], 2)


def band_gradients(gradient: tuple[Tensor, Tensor], bands: int) -> Tensor:
    """Signed HOG of smoothed masks, in two cells of full width, so sideways shifts do not show."""
    count, height, width = gradient[0].shape
    cell = height // (2 * bands), width
    histograms = orientation_histograms(*gradient, cell=cell, bins=24, signed=True)
    return root(histograms).view(count, bands, 2 * 24)


def band_flow(gradient: tuple[Tensor, Tensor], change: Tensor, bands: int) -> Tensor:
    """The directions of the edges that advance and of those that retreat, on each side."""
    dx, dy = gradient
    cell = change.shape[1] // bands, change.shape[2] // 2
    advance, retreat = (
        orientation_histograms(dx * weight, dy * weight, cell=cell, bins=8, signed=True)
        for weight in (change.clamp(min=0), change.neg().clamp_(min=0))
    )
    return root(torch.cat([advance, retreat], 3)).flatten(2)


def band_patterns(masks: Tensor, following: Tensor, bands: int) -> Tensor:
    """Counts of binary patterns around the body's pixels: its corners, curves and their change.

    They are the uniform codes on a small ring and on a tall one, and all codes of the points to the
    left, right and above, now and in the ``following`` masks. Each count is under a square root.
    """
    # With padded frames laid out as one long row, each neighbour is a fixed distance away.
    frames = [F.pad(part, (0, _REACH, 0, _TALL_REACH)) for part in (masks, following)]
    body, pitch = frames[0], masks.shape[2] + _REACH
    margin = _TALL_REACH * pitch + _REACH
    long_rows = [F.pad(part.flatten(), (margin, margin)) for part in frames]
    pick = without_zeros(body)
    cells, grid = cell_starts(body, (masks.shape[1] // bands, pitch), 1)
    weights, cells = pick(body).float(), pick(cells).long()

    def count_codes(points: list[tuple[int, int, int]]) -> Tensor:
        codes, bins = body.new_zeros(body.numel()), 2 ** len(points)
        for bit, (frame, dy, dx) in enumerate(points):
            start = margin + dy * pitch + dx
            codes.add_(long_rows[frame][start : start + len(codes)], alpha=2**bit)
        slots = pick(codes).long().add_(cells, alpha=bins)
        return weights.new_zeros(grid.numel() * bins).scatter_add_(0, slots, weights).view(-1, bins)

    uniform = constant(UNIFORM, torch.int64, masks.device)
    rings = [count_codes(ring).index_select(1, uniform) for ring in (_SMALL_RING, _TALL_RING)]
    counts = torch.cat([*rings, count_codes(_CHANGE)], 1)
    return root(counts).unflatten(0, grid[:2])[:, :bands]  # Further bands hold only padding.


def leg_spread(masks: Tensor) -> Tensor:
    """How far the lower legs are from the body's centre, shape (F,). It rises with every step."""
    height, width = masks.shape[1:]
    column_areas = masks[:, 23 * height // 32 :].float().sum(1)
    offsets = torch.arange(width, device=masks.device) - width // 2
    return ((column_areas * offsets**2).sum(1) / column_areas.sum(1).clamp(min=1)).sqrt()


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
    segment_ids = segment_ids_of(lengths, len(references))
    mean, variance, _ = _moments(references, lengths, references[:, :0])
    references = (references - mean[segment_ids, 0]) / (root(variance)[segment_ids, 0] + 1e-3)

    ends, start, parts = lengths.cumsum(0), 0, []
    for channels in pieces:
        stop = start + len(channels)
        counts = ends.clamp(start, stop) - (ends - lengths).clamp(start, stop)  # Of each walk.
        share = (counts.to(channels) / lengths.clamp(min=1))[:, None, None]
        reference_mean = segment_sum(references[start:stop], counts) / counts.clamp(min=1)[:, None]
        parts.append((share, reference_mean, *_moments(channels, counts, references[start:stop])))
        start = stop

    # The moments of the pieces, moved to the mean of the whole walk (Chan et al., 1979).
    columns = zip(*parts, strict=True)
    shares, reference_means, means, variances, covariances = map(torch.stack, columns)
    mean = (shares * means).sum(0)
    offsets = means - mean
    variance = (shares * (variances + offsets.square())).sum(0)
    covariance = (shares * (covariances + offsets * reference_means[..., None])).sum(0)
    return torch.cat([mean, root(variance), covariance], 1)


def _moments(values: Tensor, lengths: Tensor, others: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Each walk's mean and variance, shape (N, 1, C), and covariance with others, (N, R, C).

    Every sum is a matrix product over windows of frames, which is far quicker than adding rows.
    """
    rows, inside, counts = windows(lengths, 16, len(values))
    segment_ids = segment_ids_of(counts, len(rows))
    weights = (inside.to(values) / lengths[segment_ids, None].clamp(min=1))[..., None]
    windowed = values.index_select(0, rows.flatten()).unflatten(0, rows.shape)
    mean = segment_sum(weights.mT @ windowed, counts)
    centred = windowed.sub_(mean.index_select(0, segment_ids))
    covariance = segment_sum((weights * others[rows]).mT @ centred, counts)
    squares = centred.square() if covariance.requires_grad else centred.mul_(centred)
    return mean, segment_sum(weights.mT @ squares, counts), covariance
