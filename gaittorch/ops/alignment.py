"""Finding the body in a mask, and bringing it to a common size and place."""

import math
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from gaittorch.ops.bits import as_words, count_bytes
from gaittorch.ops.frames import as_float, check_images, root
from gaittorch.runtime.devices import is_asynchronous
from gaittorch.runtime.errors import InputError
from gaittorch.runtime.threads import tiled

# A detached piece belongs to the body if the gap is at most this many times its own size, where
# size is the square root of area. A head is kept across a missing neck; a speck is not.
_MAX_GAP_PER_SIZE = 2.0


@dataclass(frozen=True)
class Geometry:
    """Where the body is in each frame, in that frame's own pixels.

    Every field has shape (F,), and all are 0 for a blank frame.

    Args:
        top: The first row of the bounding box.
        bottom: The row after its last.
        left: Its first column.
        right: The column after its last.
        centre: The horizontal position with half of the body's pixels on each side.
        area: The number of the body's pixels.

    Example:
        >>> import torch
        >>> from gaittorch import ops
        >>> body = ops.Geometry(*torch.tensor([[10.0], [90], [20], [50], [35], [1500]]))
        >>> body.height, body.width
        (tensor([80.]), tensor([30.]))
    """

    top: Tensor
    bottom: Tensor
    left: Tensor
    right: Tensor
    centre: Tensor
    area: Tensor

    def __post_init__(self) -> None:
        shapes = {name: tuple(field.shape) for name, field in vars(self).items()}
        if any(shape != (self.top.numel(),) for shape in shapes.values()):
            raise InputError(f"the fields of a Geometry must share a shape (F,), not {shapes}.")

    @property
    def height(self) -> Tensor:
        """The height of each bounding box, shape (F,)."""
        return self.bottom - self.top

    @property
    def width(self) -> Tensor:
        """The width of each bounding box, shape (F,)."""
        return self.right - self.left

    def table(self) -> Tensor:
        """Put the fields side by side. ``Geometry(*table.T)`` undoes it.

        Returns:
            Top, bottom, left, right, centre and area as columns, shape (F, 6).

        Example:
            >>> import torch
            >>> from gaittorch import ops
            >>> ops.locate_body(torch.ones(1, 8, 4)).table()
            tensor([[ 0.,  8.,  0.,  4.,  2., 32.]])
        """
        return torch.stack(list(vars(self).values()), 1)


def locate_body(masks: Tensor) -> Geometry:
    """Measure the body in each mask, leaving out specks and other blobs away from it.

    Args:
        masks: Shape (F, H, W). Any pixel that is not zero is foreground.

    Returns:
        The box, centre and area of each body, as float32 fields of shape (F,).

    Example:
        >>> import torch
        >>> from gaittorch import ops
        >>> masks = torch.zeros(1, 60, 80, dtype=torch.bool)
        >>> masks[0, 10:50, 20:30] = masks[0, 5, 70] = True  # A body and a speck.
        >>> body = ops.locate_body(masks)
        >>> body.centre, body.area
        (tensor([25.]), tensor([400.]))
    """
    check_images(masks, "masks", allow_packed=False)
    window_bytes = masks.shape[1:].numel() // 2  # Only a window of each mask is ever copied.
    table = tiled(lambda tile: _body_table(masks[tile]), len(masks), window_bytes, masks.device)
    return Geometry(*table.T)


def _body_table(masks: Tensor) -> Tensor:
    """The :meth:`Geometry.table` of one tile. Pixels are counted eight at a time, as words."""
    words, x0, y0 = _occupied_window(masks if masks.dtype == torch.uint8 else masks.bool())

    # Clear the columns that lie away from the body, and then the rows.
    _, _, in_columns = _main_span(count_bytes(words, 1)[:, 0], max_gap=0.5)
    words &= in_columns.view(torch.int64)[:, None, :]
    row_areas = count_bytes(words, 2).sum(2, dtype=torch.int32)
    top, bottom, in_rows = _main_span(row_areas, max_gap=1.0)
    words *= in_rows.long()[:, :, None]

    column_areas = count_bytes(words, 1)[:, 0]
    area, running_area = column_areas.sum(1, keepdim=True), column_areas.cumsum(1)
    has_body = area.sign()
    left = torch.searchsorted(running_area, has_body)
    right = torch.searchsorted(running_area, area) + 1
    middle = torch.searchsorted(running_area, area // 2 + has_body)
    # The centre cuts the middle column. The share beyond it is rounded, so that the centre's own
    # rounding is the same wherever the body stands.
    surplus = running_area.gather(1, middle) - area / 2
    beyond = (1024 * (surplus / column_areas.gather(1, middle).clamp(min=1))).round() / 1024
    centre = x0 + middle + 1 - beyond
    return torch.cat([y0 + top, y0 + bottom, x0 + left, x0 + right, centre, area], 1) * has_body


def _occupied_window(masks: Tensor) -> tuple[Tensor, Tensor, int]:
    """Each frame's occupied part as words of 0s and 1s, with its left pixel and top row.

    A GPU keeps whole frames, since it would have to wait for the window's size.
    """
    words = as_words(masks)
    count, height, width = words.shape
    first, top = words.new_zeros(count), 0
    if count and not is_asynchronous(words.device):
        # A maximum over whole groups of rows at a time runs at the speed of the memory.
        row_groups = words.view(torch.uint8).unflatten(1, (-1, math.gcd(height, 16)))
        is_occupied = row_groups.amax(1).clamp_(max=1).view(torch.int64).amax(1).sign()
        first = is_occupied.argmax(1)
        last = (is_occupied * torch.arange(width, device=words.device)).argmax(1)
        span = int((last - first).max()) + 1
        first = first.clamp(max=width - span)
        columns = first[:, None, None] + torch.arange(span, device=words.device)
        words = words.gather(2, columns.expand(-1, height, -1))
        rows = words.view(torch.uint8).amax(0).amax(1).nonzero()[:, 0].tolist() or [0]
        words, top = words[:, rows[0] : rows[-1] + 1], rows[0]
    return words.view(torch.uint8).clamp(max=1).view(torch.int64), 8 * first[:, None], top


def _main_span(profile: Tensor, max_gap: float) -> tuple[Tensor, Tensor, Tensor]:
    """The heaviest run in each row of ``profile``, together with the pieces near it.

    Args:
        profile: The area in each column, or each row, of every frame, shape (F, L).
        max_gap: No piece is kept across a wider gap than this many times the size of the run.

    Returns:
        The span's start and end, shape (F, 1), and which entries it covers, shape (F, L).
    """
    # Entries share a label when no empty one parts them; labels differ by the gap between runs.
    labels = (1 - profile.sign()).cumsum(1)
    runs = torch.arange(profile.shape[1] + 1, device=profile.device)
    areas = profile.new_zeros(len(profile), len(runs)).scatter_add_(1, labels, profile)
    sizes = root(areas.float())
    main_size, main_run = sizes.max(1, keepdim=True)
    is_near = (runs - main_run).abs() < (_MAX_GAP_PER_SIZE * sizes).minimum(max_gap * main_size)
    first_run = runs.where(is_near, len(runs)).amin(1, keepdim=True)
    last_run = runs.where(is_near, 0).amax(1, keepdim=True)
    # A run's label starts at the empty entry before it, except at the very edge.
    start = torch.searchsorted(labels, first_run) + (first_run > 0)
    end = torch.searchsorted(labels, last_run, right=True)
    return start, end, (labels >= first_run) & (labels <= last_run)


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

    Example:
        >>> import torch
        >>> from gaittorch import ops
        >>> ops.align(torch.ones(1, 8, 2), size=(4, 3))[0, 0]
        tensor([0., 1., 0.])
    """
    check_images(images, "images", allow_packed=False)
    count, height, width = images.shape
    if min(*size, samples) < 1:
        raise InputError(f"size and samples must be at least 1, not {size} and {samples}.")
    if geometry is not None and len(geometry.area) != count:
        raise InputError(f"there are {count} images, but geometry for {len(geometry.area)}.")
    table = None if geometry is None else geometry.table()

    def align_tile(tile: slice) -> Tensor:
        bodies = _body_table(images[tile]) if table is None else table[tile]
        points = _sample_bodies(images[tile], Geometry(*bodies.T), size, samples)
        return points if samples == 1 else F.avg_pool2d(as_float(points)[:, None], samples)[:, 0]

    sampled_bytes = size[0] * samples * (width + size[1] * samples) * images.element_size()
    return tiled(align_tile, count, max(height * width // 2, sampled_bytes), images.device)


def _sample_bodies(images: Tensor, body: Geometry, size: tuple[int, int], samples: int) -> Tensor:
    """The pixel under each of ``samples`` x ``samples`` points in every output pixel."""
    count, height, width = images.shape
    y, x = ((torch.arange(side * samples, device=images.device) + 0.5) / samples for side in size)
    scale = body.height[:, None] / size[0]
    rows = (body.top[:, None] + y * scale).long()
    columns = (body.centre[:, None] + (x - size[1] // 2 - 0.5) * scale).floor()
    in_box = ((columns >= body.left[:, None]) & (columns < body.right[:, None]))[:, None, :]

    rows += torch.arange(count, device=images.device)[:, None] * height
    strips = images.flatten(0, 1).index_select(0, rows.flatten()).view(count, len(y), width)
    points = strips.gather(2, columns.long().clamp_(0, width - 1)[:, None].expand(-1, len(y), -1))
    if points.element_size() == 1:  # PyTorch multiplies bytes several times faster than bools.
        return points.view(torch.uint8).mul_(in_box.view(torch.uint8)).view(points.dtype)
    return points * in_box
