"""Finding the body in a mask, and bringing it to a common size and place."""

import math
from dataclasses import dataclass, fields

import torch
from torch import Tensor

from gaittorch.ops.bits import as_words, count_bytes
from gaittorch.ops.frames import check_images
from gaittorch.runtime.devices import is_asynchronous
from gaittorch.runtime.errors import InputError
from gaittorch.runtime.host import root
from gaittorch.runtime.threads import tiled

# A detached piece belongs to the body if the gap is at most this many times its own size, where
# size is the square root of area. A head is kept across a missing neck; a speck is not.
_REACH = 2.0


@dataclass(frozen=True)
class Geometry:
    """Where the body is in each frame, in that frame's own pixels. Each field has shape (F,).

    Attributes:
        top, bottom, left, right: The bounding box. ``bottom`` and ``right`` are exclusive.
        centre: The horizontal position with half of the body's pixels on each side.
        area: The body's pixels; 0 in a blank frame.
    """

    top: Tensor
    bottom: Tensor
    left: Tensor
    right: Tensor
    centre: Tensor
    area: Tensor

    @property
    def height(self) -> Tensor:
        return self.bottom - self.top

    @property
    def width(self) -> Tensor:
        return self.right - self.left

    def table(self) -> Tensor:
        """The fields as columns, shape (F, 6). ``Geometry(*table.T)`` undoes it."""
        return torch.stack([getattr(self, field.name) for field in fields(self)], 1)


def locate_body(masks: Tensor) -> Geometry:
    """Measure the body in each mask, leaving out specks and other blobs away from it.

    Args:
        masks: Shape (F, H, W). Any pixel that is not zero is foreground.
    """
    check_images(masks, "masks")
    table = tiled(lambda tile: _located(masks[tile]), *_sizes(masks), masks.device)
    return Geometry(*table.T)


def _sizes(images: Tensor) -> tuple[int, int]:
    """Only a window of each image is ever copied, so a tile holds about their own size."""
    return len(images), images.shape[1] * images.shape[2] // 2


def _located(masks: Tensor) -> Tensor:
    # Eight pixels are added with each instruction, and only in a window that holds them all.
    words, x, y = _window(masks if masks.dtype in (torch.uint8, torch.bool) else masks.bool())
    across = torch.arange(8 * words.shape[2], dtype=torch.float32, device=masks.device)
    down = torch.arange(words.shape[1], dtype=torch.float32, device=masks.device)

    left, right = _main_span(count_bytes(words, 1)[:, 0], reach=0.5)
    words &= _within(across, left, right).to(torch.uint8).view(torch.int64)[:, None, :]
    top, bottom = _main_span(count_bytes(words, 2).sum(2, dtype=torch.int32), reach=1.0)
    words *= _within(down, top, bottom).long()[:, :, None]

    columns = count_bytes(words, 1)[:, 0]
    running = columns.cumsum(1)
    area = running[:, -1:]
    wanted = torch.cat([area.sign(), area, area // 2 + area.sign()], 1)
    left, last, middle = torch.searchsorted(running, wanted)[..., None].unbind(1)
    beyond = (running.gather(1, middle) - area / 2) / columns.gather(1, middle).clamp(min=1)
    beyond = (1024 * beyond).round_() / 1024  # So that it rounds alike wherever the body stands.
    table = [top + y, bottom + y, left + x, last + x + 1, middle + x + 1 - beyond, area]
    return torch.cat(table, 1) * area.sign()


def _window(masks: Tensor) -> tuple[Tensor, Tensor, int]:
    """Each frame's occupied part as words of 0s and 1s, with its left pixel and top row."""
    words = as_words(masks)
    count, height, width = words.shape
    first, top = words.new_zeros(count), 0
    if count and not is_asynchronous(words.device):
        # A maximum over whole groups of rows at a time runs at the speed of the memory.
        pixels, rows = words.view(torch.uint8), math.gcd(height, 16)
        folded = pixels.unflatten(1, (-1, rows)).amax(1).clamp_(max=1)
        occupied = folded.view(torch.int64).amax(1).sign()
        first = occupied.argmax(1)
        last = (occupied * torch.arange(width, device=words.device)).argmax(1)
        span = int((last - first).max()) + 1
        first = first.clamp(max=width - span)
        index = first[:, None, None] + torch.arange(span, device=words.device)
        words = words.gather(2, index.expand(-1, height, -1))
        used = words.view(torch.uint8).amax(0).amax(1).nonzero()[:, 0].tolist() or [0]
        words, top = words[:, used[0] : used[-1] + 1], used[0]
    return words.view(torch.uint8).clamp(max=1).view(torch.int64), 8 * first[:, None], top


def _within(positions: Tensor, start: Tensor, end: Tensor) -> Tensor:
    """1 from ``start`` up to ``end``, and 0 elsewhere. Faster than comparisons."""
    return (positions - start).add_(1).minimum(end - positions).clamp_(0, 1)


def _main_span(profile: Tensor, reach: float) -> tuple[Tensor, Tensor]:
    """The start and end of the heaviest run of each row of ``profile``, with its near pieces.

    Args:
        reach: No piece is kept across a wider gap than this many times the size of the run.
    """
    # Entries share a label when no empty one parts them; labels differ by the gap between runs.
    label = (1 - profile.sign()).cumsum(1)
    mass = profile.new_zeros(profile.shape[0], profile.shape[1] + 1).scatter_add_(1, label, profile)
    size = root(mass.float())
    largest, main = size.max(1, keepdim=True)
    labels = torch.arange(mass.shape[1], dtype=size.dtype, device=size.device)
    allowed = size.mul_(_REACH).minimum(reach * largest)
    kept = allowed.sub_((labels - main).abs_()).clamp_(min=0).sign_()
    first = (kept * (len(labels) - labels)).amax(1, keepdim=True).neg_().add_(len(labels))
    after = (kept * labels).amax(1, keepdim=True).add_(1)
    start, end = (
        torch.searchsorted(label, torch.cat([first, after], 1).long()).float()[..., None].unbind(1)
    )
    # A run's label starts at the empty entry before it, except at the very edge.
    return start + first.sign(), end


def align(
    images: Tensor,
    geometry: Geometry | None = None,
    *,
    size: tuple[int, int] = (64, 44),
    samples: int = 1,
) -> Tensor:
    """Scale each body to the full height, keeping its proportions, and centre it.

    The column that holds the body's centre lands on column ``size[1] // 2``, as in the aligned
    data sets that this field shares. Everything outside the bounding box is cleared.

    Args:
        images: Masks or grey images, shape (F, H, W).
        geometry: Where the bodies are. By default, :func:`locate_body` of ``images``.
        size: Height and width of the result.
        samples: Points averaged along each axis of an output pixel. With 1, pixels are copied
            and keep their type; with more, edges come out soft, as floats.

    Returns:
        Images of shape (F, *size). Blank frames stay blank.

    >>> align(torch.ones(1, 8, 2), size=(4, 3))[0, 0]
    tensor([0., 1., 0.])
    """
    check_images(images, "images")
    if min(*size, samples) < 1:
        raise InputError(f"size and samples must be at least 1, not {size} and {samples}.")
    table = None if geometry is None else geometry.table()

    def part(tile: slice) -> Tensor:
        body = Geometry(*(_located(images[tile]) if table is None else table[tile]).T)
        return _aligned(images[tile], body, size, samples)

    count, image_bytes = _sizes(images)
    sampled = size[0] * samples * (images.shape[2] + size[1] * samples) * images.element_size()
    return tiled(part, count, max(image_bytes, sampled), images.device)


def _aligned(images: Tensor, body: Geometry, size: tuple[int, int], samples: int) -> Tensor:
    count, height, width = images.shape
    down, across = (
        (torch.arange(side * samples, device=images.device) + 0.5) / samples for side in size
    )
    scale = body.height[:, None] / size[0]
    rows = (body.top[:, None] + down * scale).long()
    columns = (body.centre[:, None] + (across - size[1] // 2 - 0.5) * scale).floor()
    inside = (columns >= body.left[:, None]) & (columns < body.right[:, None])

    rows += torch.arange(count, device=images.device)[:, None] * height
    strips = images.flatten(0, 1).index_select(0, rows.flatten()).view(count, len(down), width)
    index = columns.long().clamp_(0, width - 1)[:, None, :].expand(-1, len(down), -1)
    aligned = strips.gather(2, index)
    # PyTorch multiplies bytes several times faster than bools.
    if aligned.dtype in (torch.bool, torch.uint8):
        aligned.view(torch.uint8).mul_(inside.view(torch.uint8)[:, None, :])
    else:
        aligned = aligned * inside[:, None, :]
    if samples == 1:
        return aligned
    return torch.nn.functional.avg_pool2d(aligned.float()[:, None], samples)[:, 0]
