"""A picture of every stage for one walk, to show why a clip worked or failed."""

from pathlib import Path
from typing import Any, Unpack

import numpy as np
import torch
from torch import Tensor

from gaittorch import ops
from gaittorch.data import Batch, Data, Preparation, Store, load
from gaittorch.data.discovery.layouts import discover
from gaittorch.data.outputs import PREVIEW_MARK, output_path
from gaittorch.data.preparation.segmentation import Flaw, segment
from gaittorch.data.preparation.settings import background_of
from gaittorch.data.readers.filenames import is_video
from gaittorch.data.readers.video import read_video
from gaittorch.data.records import Record
from gaittorch.data.store.index import is_store
from gaittorch.data.store.packing import NothingUsable, preparation_for
from gaittorch.methods.stps import TimeSpectra
from gaittorch.ops.filters import gradients
from gaittorch.runtime.errors import InputError
from gaittorch.runtime.files import PathLike, replacing
from gaittorch.runtime.options import DataOptions, with_options

_FORMATS = (".png", ".pdf", ".svg", ".jpg")
_PANELS = [
    ["frame", "mask", "track", "track"],
    ["cycle", "cycle", "cycle", "cycle"],
    ["motion", "hog", "spectrum", "spectrum"],
]
_CYCLE_FRAMES, _HOG_CELL, _HOG_BINS = 12, 4, 9
_ARROWS = {"angles": "xy", "scale_units": "xy"}  # Measured in the image's own pixels.
_STROKES = _ARROWS | {"headaxislength": 0, "headlength": 0, "minlength": 0, "pivot": "middle"}
_STATES = {
    Flaw.NONE: ("usable", "tab:green"),
    Flaw.CUT_OFF: ("cut off", "tab:orange"),
    Flaw.CROWDED: ("crowded", "tab:red"),
    Flaw.CAMERA: ("camera moves", "tab:purple"),
}


@with_options
def preview(data: Data, file: PathLike, **options: Unpack[DataOptions]) -> None:
    """Draw the first walk of ``data``: frame, mask, passes, cycle, motion, HOG and spectrum.

    A video with no usable pass is drawn as far as it got.

    Args:
        data: Raw data or a store.
        file: The picture to write: ``.png``, ``.pdf``, ``.svg`` or ``.jpg``.

    Returns:
        Nothing.

    Example:
        >>> import gaittorch
        >>> data = gaittorch.data.write_synthetic("data", people=4)
        >>> gaittorch.preview(data, "stages.png", subjects="001")
    """
    from matplotlib.figure import Figure

    target = Path(file)
    if target.suffix.lower() not in _FORMATS:
        raise InputError(f"a preview is saved as {', '.join(_FORMATS)}, not as {target.name}.")
    data = data if isinstance(data, Store) else Path(data).expanduser()
    source = data.source if isinstance(data, Store) else data
    target = output_path(target, "preview", inputs=[source, options["background"]])
    figure = Figure(figsize=(13, 9), layout="constrained")
    axes = figure.subplot_mosaic(_PANELS, height_ratios=(3, 2, 3))  # type: ignore[arg-type]
    try:
        store = load(data, **options).usable()
        record: Record = store.walks[0]
        verdict = " (SYNTHETIC data)" if store.synthetic else ""
        if store.preparation.energy:
            raise InputError(f"{store.source} has only energy images, and a preview draws frames.")
        _draw_walk(axes, next(store.take([0]).batches()))
    except NothingUsable as error:
        record = error.walks[0]
        if not is_video(record.path):
            raise
        verdict = ": " + next(skip.reason for skip in error.skips if skip.path == record.path)
    if not isinstance(data, Store) and not is_store(Path(data)) and is_video(record.path):
        listing = discover(Path(data), options["layout"])
        preparation = preparation_for(listing, Preparation(), options)
        scene = background_of(listing.root, record, preparation)
        _draw_video(axes, listing.root / record.path, scene)
    for panel in axes.values():
        panel.set_visible(panel.has_data())
    figure.suptitle(record.path + verdict, parse_math=False, wrap=True)
    mark: dict[str, Any] = {"metadata": {"Creator": PREVIEW_MARK}}
    if target.suffix.lower() == ".jpg":
        mark = {"pil_kwargs": {"comment": PREVIEW_MARK}}
    with replacing(target) as partial:
        figure.savefig(partial, format=target.suffix[1:], dpi=100, **mark)


def _draw_video(axes: dict[Any, Any], file: Path, background: Path | str) -> None:
    """The walker's track, and the frame that shows the most, with the box taken for the body."""
    from kornia.image import draw_rectangle

    track, best_merit = [], (False, -np.inf)
    for block in segment(read_video(file, lambda problem: None), background, torch.device("cpu")):
        body = block.body
        boxes = torch.stack([body.left - 1, body.top - 1, body.right, body.bottom], 1)
        for row, frame in enumerate(block.frames):
            flaw, place = int(block.flaws[row]), float(body.centre[row]) / block.masks.shape[2]
            track.append((frame.seconds, place, flaw))
            # A usable frame comes first, and then a large body near the middle.
            merit = flaw == Flaw.NONE, float(body.area[row]) * (0.6 - abs(place - 0.5))
            if merit > best_merit:
                best_merit, pixels, mask, box = merit, frame.pixels, block.masks[row], boxes[row]
    if not track:
        return
    cyan = torch.tensor([0.0, 1.0, 1.0])
    boxed = draw_rectangle(mask.float().repeat(1, 3, 1, 1), box[None, None], cyan)[0]
    _show(axes["frame"], "Frame", pixels, vmin=0, vmax=255)
    _show(axes["mask"], "Mask", boxed.movedim(0, 2))
    panel, (seconds, places, flaws) = axes["track"], np.array(track).T
    for flaw, (label, colour) in _STATES.items():
        panel.plot(seconds[flaws == flaw], places[flaws == flaw], ".", color=colour, label=label)
    panel.set(title="Where the walker is", xlabel="Seconds", ylabel="Left to right")
    panel.set(xlim=(0, max(seconds[-1], 1)), ylim=(-0.05, 1.05))
    panel.legend(loc="center left", bbox_to_anchor=(1, 0.5))


def _draw_walk(axes: dict[Any, Any], batch: Batch) -> None:
    method, masks = TimeSpectra(), batch.masks.unpack()
    period = ops.gait_period(masks, batch.lengths, batch.times)
    cycle = masks[ops.gait_cycles(period, batch.lengths, batch.times) == 0]
    if len(cycle):
        _draw_frames(axes["cycle"], f"One gait cycle of {float(period):.2f} s", cycle)
    else:
        _draw_frames(axes["cycle"], "Less than a gait cycle", masks)
    _draw_motion(axes, masks, block=method.block // 2, radius=method.radius)
    channels, usable = method.describe(batch, method.histograms)
    if usable.sum() > 1:
        fps = 1 / float(batch.times.diff().median())
        _draw_spectrum(axes["spectrum"], channels[usable].flatten(1).T, fps, float(period))


def _draw_frames(panel: Any, title: str, masks: Tensor) -> None:
    from kornia.image import make_grid

    shown = masks[torch.linspace(0, len(masks) - 1, _CYCLE_FRAMES).round().long()]
    grid = make_grid(shown[:, None].float(), n_row=_CYCLE_FRAMES)[0]
    _show(panel, f"{title}, aligned and walking leftward", grid)


def _draw_motion(axes: dict[Any, Any], masks: Tensor, block: int, radius: int) -> None:
    """The motion and its HOG, in the frame that moves the most."""
    pictures, motion = ops.dynamic_images(masks, block=block, radius=radius)
    frame = int(pictures.sum((1, 2)).argmax())
    picture, moves = pictures[frame], motion[frame]
    _show(axes["motion"], "Motion", masks[frame], vmin=0, vmax=2)
    dx, dy = moves.where(moves.any(2, keepdim=True), torch.nan).unbind(2)  # No dots where still.
    axes["motion"].quiver(*_centres(moves, block), dx, dy, color="yellow", scale=0.6, **_ARROWS)

    _show(axes["hog"], "HOG of the moving edges", picture, vmax=2 * picture.max())
    cells = ops.orientation_histograms(*gradients(picture[None]), cell=_HOG_CELL, bins=_HOG_BINS)[0]
    for orientation, strength in enumerate((cells / cells.max()).sqrt().unbind(2)):
        along_edge = np.pi * (orientation + 0.5) / _HOG_BINS + np.pi / 2
        dx, dy = strength * np.cos(along_edge), strength * np.sin(along_edge)
        axes["hog"].quiver(*_centres(dx, _HOG_CELL), dx, dy, color="cyan", scale=0.15, **_STROKES)


def _draw_spectrum(panel: Any, signals: Tensor, fps: float, period: float) -> None:
    power = ops.welch(signals, fs=fps, nperseg=128, nfft=256).mean(0)
    panel.plot(torch.fft.rfftfreq(256, 1 / fps), power)
    panel.axvline(1 / period, color="C1", ls="--", label="stride")
    panel.axvline(2 / period, color="C2", ls="--", label="step")
    panel.set(title="Power spectrum of the HOG", xlabel="Hz", xlim=(0, 8), yticks=[])
    panel.legend()


def _show(panel: Any, title: str, image: Any, **style: Any) -> None:
    panel.imshow(np.asarray(image), cmap="gray", interpolation="nearest", **style)
    panel.set(title=title, xticks=[], yticks=[])


def _centres(cells: Tensor, side: int) -> list[Any]:
    """The x of each column of cells and the y of each row, in pixels."""
    return [(np.arange(count) + 0.5) * side - 0.5 for count in (cells.shape[1], cells.shape[0])]
