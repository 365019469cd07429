"""Finding the body in a mask, and bringing it to a common size and place."""

import math
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from gaittorch.ops.bits import mask_bytes
from gaittorch.ops.frames import as_float, check_images
from gaittorch.runtime.errors import InputError
from gaittorch.runtime.item_kernels import ItemKernel, Workspace
from gaittorch.runtime.kernels import example_values
from gaittorch.runtime.memory import empty_output
from gaittorch.runtime.threads import tiled

# A detached piece belongs to the body if the gap is at most this many times its own size, where
# size is the square root of area. A head is kept across a missing neck; a speck is not.
_MAX_GAP_PER_SIZE = 2.0
_MAX_KERNEL_SIDE = torch.iinfo(torch.int16).max
_MAX_GPU_PIXELS = 1 << 14  # One thread takes a whole frame, and video has too few for a GPU.
_STRIP = 64  # Rows of a result that one item of the kernel makes.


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
    return Geometry(*body_table(masks).unbind(1))


def body_table(masks: Tensor) -> Tensor:
    """:func:`locate_body` as a :meth:`Geometry.table`, for callers that would only stack it."""
    count, height, width = masks.shape
    fits = (
        max(height, width) <= _MAX_KERNEL_SIDE
        if masks.is_cpu
        else height * width <= _MAX_GPU_PIXELS
    )
    if not (fits and LOCATE.accepts(masks)):
        return tiled(
            lambda tile: _measure(masks[tile] != 0), count, 10 * height * width, masks.device
        )

    pixels = (masks if masks.dtype == torch.uint8 else masks.bool()).contiguous().view(torch.uint8)
    table = masks.new_empty(count, 6, dtype=torch.float32)
    profiles = Workspace(torch.int16, width), Workspace(torch.int16, height)
    LOCATE.launch(count, pixels, _MAX_GAP_PER_SIZE, *profiles, table)
    return table


def _measure(masks: Tensor) -> Tensor:
    # Clear the columns that lie away from the body, and then the rows.
    masks = masks & _main_span(masks.sum(1), max_gap=0.5)[:, None, :]
    masks = masks & _main_span(masks.sum(2), max_gap=1.0)[:, :, None]

    column_areas = masks.sum(1)
    area = column_areas.sum(1, keepdim=True)
    above, before = masks.sum(2).cumsum(1), column_areas.cumsum(1)  # Areas up to each, inclusive.
    top, left = ((running == 0).sum(1, keepdim=True) for running in (above, before))
    bottom, right = ((running < area).sum(1, keepdim=True) + 1 for running in (above, before))
    middle = (2 * before <= area).sum(1, keepdim=True) * area.sign()
    # The centre cuts the middle column. The share beyond it is rounded, so that the centre's own
    # rounding is the same wherever the body stands.
    surplus = before.gather(1, middle) - area.float() / 2
    beyond = (1024 * (surplus / column_areas.gather(1, middle).clamp(min=1))).round() / 1024
    return torch.cat([top, bottom, left, right, middle + 1 - beyond, area], 1) * area.sign()


def _main_span(profile: Tensor, max_gap: float) -> Tensor:
    """Which entries lie in the heaviest run of each row of ``profile``, or the pieces near it.

    Args:
        profile: The area in each column, or each row, of every frame, shape (F, L).
        max_gap: No piece is kept across a wider gap than this many times the size of the run.
    """
    # Entries share a label when no empty one parts them; labels differ by the gap between runs.
    labels = (profile == 0).cumsum(1)
    runs = torch.arange(profile.shape[1] + 1, device=profile.device)
    areas = profile.new_zeros(len(profile), len(runs)).scatter_add_(1, labels, profile)
    sizes = areas.float().sqrt()
    main_size, main_run = sizes.max(1, keepdim=True)
    is_near = (runs - main_run).abs() < (_MAX_GAP_PER_SIZE * sizes).minimum(max_gap * main_size)
    first_run = runs.where(is_near, len(runs)).amin(1, keepdim=True)
    last_run = runs.where(is_near, 0).amax(1, keepdim=True)
    return (labels >= first_run) & (labels <= last_run)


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
    count = len(images)
    if min(*size, samples) < 1:
        raise InputError(f"size and samples must be at least 1, not {size} and {samples}.")
    if geometry is not None and len(geometry.area) != count:
        raise InputError(f"there are {count} images, but geometry for {len(geometry.area)}.")
    table = body_table(images) if geometry is None else geometry.table()
    return sample_bodies(images, table, size, samples)


def sample_bodies(images: Tensor, table: Tensor, size: tuple[int, int], samples: int) -> Tensor:
    """:func:`align` by a :meth:`Geometry.table`."""
    count, is_bytes = len(images), images.dtype in (torch.bool, torch.uint8)
    if is_bytes and table.dtype == torch.float32 and SAMPLE.accepts(images, table):
        dtype = torch.uint8 if samples == 1 else torch.float32
        sums = empty_output((count, *size), dtype, images.device)
        is_summed_mask = samples > 1 and images.dtype == torch.bool
        pixels = mask_bytes(images) if is_summed_mask else images.view(torch.uint8)
        inputs = pixels.contiguous(), table, samples, _STRIP
        rows = Workspace(torch.int32, _STRIP * samples)
        SAMPLE.launch(count * math.ceil(size[0] / _STRIP), *inputs, rows, sums)
        return sums.view(images.dtype) if samples == 1 else sums.div_(samples**2)

    def align_tile(tile: slice) -> Tensor:
        points = _sample_points(images[tile], Geometry(*table[tile].T), size, samples)
        return points if samples == 1 else F.avg_pool2d(as_float(points)[:, None], samples)[:, 0]

    return tiled(align_tile, count, 16 * size[0] * size[1] * samples**2, images.device)


def _sample_points(images: Tensor, body: Geometry, size: tuple[int, int], samples: int) -> Tensor:
    """The pixel under each of ``samples`` x ``samples`` points in every output pixel."""
    count, height, width = images.shape
    y, x = ((torch.arange(side * samples, device=images.device) + 0.5) / samples for side in size)
    scale = body.height[:, None] / size[0]
    rows = (body.top[:, None] + y * scale).long().clamp(0, height - 1)
    columns = (body.centre[:, None] + (x - size[1] // 2 - 0.5) * scale).floor()
    in_box = (columns >= body.left[:, None]) & (columns < body.right[:, None])
    frames = torch.arange(count, device=images.device)[:, None, None]
    points = images[frames, rows[:, :, None], columns.long().clamp(0, width - 1)[:, None, :]]
    return points * in_box[:, None, :]


def _example_masks(device: torch.device) -> Tensor:
    return example_values(device, 3, 20, 30) < 0.03


LOCATE = ItemKernel("alignment", "locate_body", lambda device: body_table(_example_masks(device)))
SAMPLE = ItemKernel(
    "alignment",
    "sample_bodies",
    lambda device: align(_example_masks(device), size=(16, 11)).float(),
)
