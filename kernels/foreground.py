"""Frame differencing, for ``ops/foreground.py`` and ``ops/changes.py``.

Filters work on a tile, and on the halo around it that they reach. That region is copied to a
workspace, inside a rim of one pixel, so that each filter is a single long loop in which rows lie
``pitch`` apart. The rim repeats the region's border. That is right at the edge of the image, and
elsewhere it spoils only the halo.
"""

from typing import Any

import numpy as np

from gaittorch.runtime.primitives import HALF, ONE, ZERO, Array, Real, at

NO, IF_NEAR_EDGE, YES = 0, 1, 2
SIXTEENTH = np.float32(1 / 16)


def median_frame(
    item: int, frames: Array, exposure: Array, run: int, ranked: Array, scene: Array
) -> None:
    """An item is a run of pixels in one row. They are sorted side by side, by insertion."""
    runs = (scene.shape[1] + run - 1) // run
    y, left = item // runs, item % runs * run
    size = min(run, scene.shape[1] - left)
    for frame in range(len(frames)):
        row, divisor = frames[frame, y], exposure[frame]
        for x in range(size):
            ranked[at(frame * run + x)] = np.float32(row[at(left + x)]) / divisor
        for rank in range(frame):
            for x in range(size):
                held, added = ranked[at(rank * run + x)], ranked[at(frame * run + x)]
                comes_first = (added < held) | (held != held)  # NaN goes last.
                ranked[at(rank * run + x)] = added if comes_first else held
                ranked[at(frame * run + x)] = held if comes_first else added
    for x in range(size):
        scene[y, at(left + x)] = ranked[at(len(frames) // 2 * run + x)]


def compare_lighting(
    item: int, frames: Array, scenes: Array, step: int, levels: Array, values: Array, table: Array
) -> None:
    """An item is a frame. ``table`` gets its exposure and noise, and starts with the least noise.

    ``scenes`` has the samples of one scene, or of each frame's own.
    """
    frame, scene = frames[item], scenes[item if len(scenes) > 1 else 0]
    height, width, sample = frames.shape[1], frames.shape[2], 0
    for y in range(0, height, step):
        above, row = frame[at(max(y - 1, 0))], frame[at(y)]
        below = frame[at(min(y + 1, height - 1))]
        for x in range(width):
            values[at(x + 1)] = np.float32(np.int32(above[x]) + below[x] + row[x] + row[x])
        values[0], values[at(width + 1)] = values[1], values[at(width)]
        for x in range(0, width, step):
            centre = values[at(x + 1)]
            levels[at(sample)] = SIXTEENTH * (values[at(x)] + values[at(x + 2)] + centre + centre)
            sample += 1
    for place in range(len(levels)):
        values[place] = (levels[place] + ONE) / (scene[place] + ONE)
    exposure = _median(values, len(levels), ZERO)
    for place in range(len(levels)):
        values[place] = np.abs(levels[place] / exposure - scene[place])
    table[item, 0], table[item, 1] = exposure, _median(values, len(levels), table[item, 1])


def _median(values: Array, count: int, least: Real) -> Real:
    """The lower median, or ``least`` if that is more. Bisection, unlike sorting, is vectorised."""
    if _reaches_half(values, count, least):
        return least
    low, high = least, least + ONE + ONE
    while (high < np.inf) & (not _reaches_half(values, count, high)):
        low, high = high, high + high
    middle = HALF * (low + high)
    while (low < middle) & (middle < high):
        if _reaches_half(values, count, middle):
            high = middle
        else:
            low = middle
        middle = HALF * (low + high)
    return high


def _reaches_half(values: Array, count: int, limit: Real) -> bool:
    below = np.int32(0)
    for place in range(count):
        below = np.int32(below + np.int32(values[place] <= limit))
    return bool(2 * below >= count)


def find_changes(
    item: int,
    frames: Array,
    scenes: Array,
    gains: Array,
    limits: Array,
    constants: Array,
    tile: Array,
    scene: Array,
    darkest: Array,
    brightest: Array,
    change: Array,
    pixels: Array,
    edges: Array,
    verdicts: Array,
    changes: Array,
) -> None:
    """An item is one tile of a few frames, which share the work on their scene.

    The arguments from ``scene`` to ``verdicts`` are workspaces: four of int16, and three of bytes.
    """
    group, top, left, rows, pitch, y0, y1, x0, x1 = _region(item, frames, tile, 3, 3)
    start, end, first = pitch + 1, (rows + 1) * pitch - 1, group * tile[0]
    _load(scenes[first if len(scenes) > 1 else 0], top, left, rows, pitch, scene)
    for place in range(start, end):
        darkest[at(place)], brightest[at(place)] = _extremes(scene, place, pitch)
    max_value = np.float32(constants[0])
    shadow, outline, whole = constants[1], constants[2], constants[3]

    for frame in range(first, first + min(tile[0], len(frames) - first)):
        _load(frames[frame], top, left, rows, pitch, pixels)
        gain = SIXTEENTH * gains[frame]
        for place in range(start, end):
            total = _sum_three(pixels, place - pitch, 1, 2) + _sum_three(
                pixels, place + pitch, 1, 2
            )
            level = gain * np.float32(np.int16(total + 2 * _sum_three(pixels, place, 1, 2)))
            pixel = np.int16(level if level < max_value else max_value)
            change[at(place)] = pixel - scene[at(place)]
        _repeat_border(change, rows, pitch)

        margin, sharp_edge, least_cut = limits[frame, 0], limits[frame, 1], limits[frame, 2]
        for place in range(start, end):
            lowest, highest = _extremes(change, place, pitch)
            difference, behind = change[at(place)], scene[at(place)]
            pixel = np.int16(behind + difference)
            excess = _larger(pixel - brightest[at(place)], darkest[at(place)] - pixel)
            cut = _larger(outline * _larger(highest, -lowest), least_cut)
            differs = (excess > margin) & (np.int16(whole * np.abs(difference)) > cut)
            no_shadow = (difference > 0) | (np.int16(whole * pixel) <= np.int16(shadow * behind))
            verdicts[at(place)] = np.uint8((YES if no_shadow else IF_NEAR_EDGE) if differs else NO)
            edges[at(place)] = np.uint8(np.int16(highest - lowest) > sharp_edge)
        _repeat_border(edges, rows, pitch)
        for place in range(start, end):
            count = _sum_three(edges, place - pitch, 1, 1) + _sum_three(edges, place + pitch, 1, 1)
            near_edge = np.uint8(np.uint8(count + _sum_three(edges, place, 1, 1)) > 0)
            verdicts[at(place)] = np.uint8(np.uint8(verdicts[at(place)] + near_edge) >= YES)
        _store(verdicts, (1 - top) * pitch + 1 - left, pitch, y0, y1, x0, x1, changes[frame])


def clean_masks(
    item: int,
    changes: Array,
    steps: Array,
    thinning: int,
    halo_y: int,
    halo_x: int,
    tile: Array,
    work: Array,
    masks: Array,
) -> None:
    """An item is a tile. ``work`` holds three copies: the first, and two that take turns.

    Each row of ``steps`` is a filter of three pixels: whether they lie across or down, and how many
    must be set. After the first ``thinning`` steps, only pixels that were set at first are kept.
    """
    frame, top, left, rows, pitch, y0, y1, x0, x1 = _region(item, changes, tile, halo_y, halo_x)
    source, size = 0, len(work) // 3
    _load(changes[frame], top, left, rows, pitch, work)
    for step in range(len(steps)):
        stride, needed = 1 if steps[step, 0] else pitch, steps[step, 1]
        if steps[step, 0]:
            _repeat_sides(work, source, rows, pitch)
        else:
            _repeat_ends(work, source, rows, pitch)
        target = size * (1 + step % 2)
        for place in range(pitch + 1, (rows + 1) * pitch - 1):
            count = np.uint8(_sum_three(work, source + place, stride, 1))
            work[at(target + place)] = np.uint8(count >= needed)
        if step + 1 == thinning:
            for place in range(pitch + 1, (rows + 1) * pitch - 1):
                work[at(target + place)] &= work[at(place)]
        source = target
    _store(work, source + (1 - top) * pitch + 1 - left, pitch, y0, y1, x0, x1, masks[frame])


def _region(number: int, images: Array, tile: Array, halo_y: int, halo_x: int) -> tuple[int, ...]:
    """Which frames a tile is of; its region's top, left, rows and pitch; and its own bounds."""
    height, width = images.shape[1], images.shape[2]
    down, across = (height + tile[1] - 1) // tile[1], (width + tile[2] - 1) // tile[2]
    y0, x0 = number // across % down * tile[1], number % across * tile[2]
    y1, x1 = y0 + min(tile[1], height - y0), x0 + min(tile[2], width - x0)
    top, left = max(y0 - halo_y, 0), max(x0 - halo_x, 0)
    rows, columns = y1 - top + min(halo_y, height - y1), x1 - left + min(halo_x, width - x1)
    return number // (across * down), top, left, rows, columns + 2, y0, y1, x0, x1


def _load(image: Array, top: int, left: int, rows: int, pitch: int, region: Array) -> None:
    for y in range(rows):
        row = image[at(top + y)]
        for x in range(pitch - 2):
            region[at((y + 1) * pitch + 1 + x)] = row[at(left + x)]
    _repeat_border(region, rows, pitch)


def _store(
    region: Array, origin: int, pitch: int, y0: int, y1: int, x0: int, x1: int, image: Array
) -> None:
    for y in range(y0, y1):
        row = image[at(y)]
        for x in range(x0, x1):
            row[at(x)] = region[at(origin + y * pitch + x)]


def _repeat_border(region: Array, rows: int, pitch: int) -> None:
    _repeat_sides(region, 0, rows, pitch)
    _repeat_ends(region, 0, rows, pitch)


def _repeat_sides(region: Array, start: int, rows: int, pitch: int) -> None:
    for y in range(1, rows + 1):
        row = start + y * pitch
        region[at(row)] = region[at(row + 1)]
        region[at(row + pitch - 1)] = region[at(row + pitch - 2)]


def _repeat_ends(region: Array, start: int, rows: int, pitch: int) -> None:
    for x in range(start, start + pitch):
        region[at(x)] = region[at(x + pitch)]
        region[at(x + (rows + 1) * pitch)] = region[at(x + rows * pitch)]


def _sum_three(region: Array, place: int, stride: int, weight: int) -> int:
    """A pixel times ``weight``, and its two neighbours."""
    return weight * region[at(place)] + region[at(place - stride)] + region[at(place + stride)]


def _extremes(region: Array, place: int, pitch: int) -> tuple[int, int]:
    lowest, highest = region[at(place)], region[at(place)]
    for y in range(-1, 2):
        for x in range(-1, 2):
            value = region[at(place + y * pitch + x)]
            lowest, highest = value if value < lowest else lowest, _larger(value, highest)
    return lowest, highest


def _larger(first: int, second: int) -> Any:
    """In int16, of which a vector holds four times as many."""
    return np.int16(first) if np.int16(first) > np.int16(second) else np.int16(second)
