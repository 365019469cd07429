"""Ways to cut a body into regions."""

import re
from itertools import pairwise, product

from gaittorch.runtime.errors import InputError

Region = tuple[float, float, float, float]
"""Top, bottom, left and right, as shares of an image's height and width."""
Box = tuple[int, int, int, int]
"""Top, left, height and width, in pixels."""

_MAX_CELLS_A_SIDE = 1024

# Binsaadoon and El-Alfy give one boundary, the head's. The others follow the body: chest, waist,
# hips, knees and ankles, with bands split further as the count grows.
_PAPER_BANDS = {
    1: (0, 1),
    5: (0, 0.19, 0.38, 0.57, 0.78, 1),
    7: (0, 0.19, 0.32, 0.45, 0.58, 0.72, 0.86, 1),
    8: (0, 0.10, 0.19, 0.32, 0.45, 0.58, 0.72, 0.86, 1),
    10: (0, 0.10, 0.19, 0.29, 0.39, 0.49, 0.59, 0.69, 0.79, 0.89, 1),
}


def body_regions(spec: int | str, height: int = 64) -> tuple[Region, ...]:
    """Cut a body into the regions that :func:`lbp` and :func:`fuzzy_lbp` describe.

    Args:
        spec: The fuzzy-LBP paper's 1, 5, 7, 8 or 10 bands; a grid such as ``"16x2"``, rows first;
            or ``"rows"``, for a region of each row of pixels.
        height: The number of those rows.

    Returns:
        The top, bottom, left and right of each region, as shares of the image's sides.

    Example:
        >>> from gaittorch import ops
        >>> ops.body_regions("2x1")
        ((0.0, 0.5, 0.0, 1.0), (0.5, 1.0, 0.0, 1.0))
    """
    text = str(spec).strip().lower()
    if text == "rows":
        return _grid(height, 1)
    if text in map(str, _PAPER_BANDS):
        return tuple((top, bottom, 0, 1) for top, bottom in pairwise(_PAPER_BANDS[int(text)]))
    grid = re.fullmatch(r"([1-9]\d{0,3})x([1-9]\d{0,3})", text)
    if grid and max(int(grid[1]), int(grid[2])) <= _MAX_CELLS_A_SIDE:
        return _grid(int(grid[1]), int(grid[2]))
    raise InputError(f"regions must be 1, 5, 7, 8, 10, rows, or a grid such as 16x2, not {spec!r}.")


def _grid(rows: int, columns: int) -> tuple[Region, ...]:
    cells = product(range(rows), range(columns))
    return tuple((y / rows, (y + 1) / rows, x / columns, (x + 1) / columns) for y, x in cells)


def region_pixels(regions: tuple[Region, ...], height: int, width: int) -> list[Box]:
    """Round regions to whole pixels."""
    boxes = []
    for region in regions:
        top, bottom = (int(share * height + 0.5) for share in region[:2])
        left, right = (int(share * width + 0.5) for share in region[2:])
        if not (0 <= top < bottom <= height and 0 <= left < right <= width):
            raise InputError(
                f"a region is empty or outside the {height}x{width} pixels. Use fewer regions."
            )
        boxes.append((top, left, bottom - top, right - left))
    return boxes
