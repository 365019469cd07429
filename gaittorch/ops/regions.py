"""Ways to cut a body into regions."""

import re
from itertools import pairwise

from gaittorch.runtime.errors import InputError

Region = tuple[float, float, float, float]
"""Top, bottom, left and right, as shares of an image's height and width."""

_MOST_CELLS_A_SIDE = 1024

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
    """The fuzzy-LBP paper's 1, 5, 7, 8 or 10 regions, or a grid such as ``"16x2"`` (rows first).

    ``"rows"`` makes a region of each row of an image of this ``height``.

    >>> body_regions("2x1")
    ((0.0, 0.5, 0.0, 1.0), (0.5, 1.0, 0.0, 1.0))
    """
    text = str(spec).strip().lower()
    if text == "rows":
        return tuple((row / height, (row + 1) / height, 0, 1) for row in range(height))
    if text in map(str, _PAPER_BANDS):
        return tuple((top, bottom, 0, 1) for top, bottom in pairwise(_PAPER_BANDS[int(text)]))
    grid = re.fullmatch(r"([1-9]\d{0,3})x([1-9]\d{0,3})", text)
    if not grid or max(map(int, grid.groups())) > _MOST_CELLS_A_SIDE:
        raise InputError(
            f"regions must be 1, 5, 7, 8, 10, rows, or a grid such as 16x2, not {spec!r}."
        )
    rows, columns = int(grid[1]), int(grid[2])
    return tuple(
        (row / rows, (row + 1) / rows, column / columns, (column + 1) / columns)
        for row in range(rows)
        for column in range(columns)
    )


def region_pixels(
    regions: tuple[Region, ...], height: int, width: int
) -> list[tuple[int, int, int, int]]:
    """Round regions to whole pixels: top, left, height and width of each."""
    boxes = []
    for region in regions:
        top, bottom, left, right = (
            int(share * size + 0.5)
            for share, size in zip(region, (height, height, width, width), strict=True)
        )
        if not (0 <= top < bottom <= height and 0 <= left < right <= width):
            raise InputError(
                f"a region is empty or outside the {height}x{width} pixels. Use fewer regions."
            )
        boxes.append((top, left, bottom - top, right - left))
    return boxes
