"""A picture of every stage for one walk, to show why a clip worked or failed."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from gaittorch import ops
from gaittorch.data import Batch, Data, Store, load
from gaittorch.data.filenames import is_video
from gaittorch.data.layouts import discover
from gaittorch.data.outputs import check_outputs
from gaittorch.data.packing import NothingUsable, preparation_of
from gaittorch.data.records import Record
from gaittorch.data.segmentation import Flaw, segment
from gaittorch.data.store import is_store
from gaittorch.data.video import read_video
from gaittorch.methods.stps import TimeSpectra
from gaittorch.ops.filters import gradients
from gaittorch.runtime.errors import InputError
from gaittorch.runtime.files import PathLike, replacing

_FORMATS = (".png", ".pdf", ".svg", ".jpg")
_STATES = {
    Flaw.NONE: ("usable", "tab:green"),
    Flaw.CUT_OFF: ("cut off", "tab:orange"),
    Flaw.CROWDED: ("crowded", "tab:red"),
    Flaw.CAMERA: ("camera moves", "tab:purple"),
}


@dataclass
class _Footage:
    """Each frame's time, position and flaw, and the one frame that shows the most."""

    track: list[tuple[float, float, int]] = field(default_factory=list)
    merit: tuple[bool, float] = (False, -np.inf)
    pixels: NDArray[Any] | None = None
    mask: NDArray[Any] | None = None


def preview(data: Data, file: PathLike, **options: Any) -> None:
    """Draw the first walk of ``data``: frame, mask, passes, cycle, motion, HOG and spectrum.

    A video with no usable pass is drawn as far as it got. ``options`` are those of ``load``.
    """
    from matplotlib.figure import Figure

    target = Path(file)
    if target.suffix.lower() not in _FORMATS:
        raise InputError(f"a preview is saved as {', '.join(_FORMATS)}, not as {target.name}.")
    source = data.source if isinstance(data, Store) else data
    check_outputs(target, inputs=[source, options.get("background")])
    figure = Figure(figsize=(13, 9), layout="constrained")
    axes = figure.subplot_mosaic(
        [
            ["frame", "mask", "track", "track"],
            ["cycle"] * 4,
            ["motion", "hog", "spectrum", "spectrum"],
        ],
        height_ratios=(3, 2, 3),
    )
    try:
        store = load(data, **options).usable()
        record: Record = store.walks[0]
        verdict = " (SYNTHETIC data)" * store.synthetic
        if store.preparation.energy:
            raise InputError(f"{store.source} has only energy images, and a preview draws frames.")
        _draw_walk(axes, next(store.take([0]).batches()))
    except NothingUsable as error:
        record = error.walks[0]
        if not is_video(record.path):
            raise
        verdict = ": " + next(skip.reason for skip in error.skips if skip.path == record.path)
    if not isinstance(data, Store) and not is_store(Path(data)) and is_video(record.path):
        root = discover(Path(data), options.get("layout")).root
        how = preparation_of(background=options.get("background", "auto"))
        _draw_footage(axes, _watch(root / record.path, how.background_of(root, record)))
    for panel in axes.values():
        panel.set_visible(panel.has_data())
    figure.suptitle(record.path + verdict, parse_math=False, wrap=True)
    with replacing(target) as partial:
        figure.savefig(partial, format=target.suffix[1:], dpi=100)


def _watch(file: Path, background: Path | str) -> _Footage:
    footage = _Footage()
    for block in segment(read_video(file, lambda problem: None), background, torch.device("cpu")):
        for row, frame in enumerate(block.frames):
            flaw, place = (
                int(block.flaws[row]),
                float(block.body.centre[row]) / block.masks.shape[2],
            )
            footage.track.append((frame.seconds, place, flaw))
            merit = flaw == Flaw.NONE, float(block.body.area[row]) * (0.6 - abs(place - 0.5))
            if merit > footage.merit:
                footage.merit, footage.pixels, footage.mask = (
                    merit,
                    frame.pixels,
                    block.masks[row].numpy(),
                )
    return footage


def _show(panel: Any, title: str, image: Any, **style: Any) -> None:
    panel.imshow(
        image.numpy() if isinstance(image, torch.Tensor) else image,
        cmap="gray",
        interpolation="nearest",
        **style,
    )
    panel.set(title=title, xticks=[], yticks=[])


def _draw_footage(axes: dict[Any, Any], footage: _Footage) -> None:
    _show(axes["frame"], "Frame", footage.pixels, vmin=0, vmax=255)
    _show(axes["mask"], "Mask", footage.mask, vmin=0, vmax=1)
    seconds, places, flaws = np.array(footage.track).T
    for flaw, (label, colour) in _STATES.items():
        axes["track"].plot(
            seconds[flaws == flaw], places[flaws == flaw], ".", color=colour, label=label
        )
    axes["track"].set(title="Where the walker is", xlabel="Seconds", ylabel="Left to right")
    axes["track"].set(xlim=(0, max(seconds[-1], 1)), ylim=(-0.05, 1.05))
    axes["track"].legend(loc="center left", bbox_to_anchor=(1, 0.5))


def _draw_walk(axes: dict[Any, Any], batch: Batch) -> None:
    method = TimeSpectra()
    masks = batch.masks.unpack()
    period = ops.gait_period(masks, batch.lengths, batch.times)
    cycle = (ops.gait_cycles(period, batch.lengths, batch.times) == 0).nonzero()[:, 0]
    title = f"One gait cycle of {float(period):.2f} s" if len(cycle) else "Less than a gait cycle"
    cycle = cycle if len(cycle) else torch.arange(len(masks))
    shown = cycle[torch.linspace(0, len(cycle) - 1, 12).round().long()]
    _show(axes["cycle"], f"{title}, aligned and walking leftward", torch.cat([*masks[shown]], 1))

    pictures, motion = ops.dynamic_images(masks, block=method.block // 2, radius=method.radius)
    frame = int(pictures.sum((1, 2)).argmax())
    _show(axes["motion"], "Motion", masks[frame], vmin=0, vmax=2)
    y, x = _centres(motion.shape[1:3], method.block // 2)
    moves = motion[frame].masked_fill((motion[frame] == 0).all(2, keepdim=True), torch.nan)
    axes["motion"].quiver(
        x, y, *moves.unbind(2), color="yellow", angles="xy", scale_units="xy", scale=0.6
    )

    _show(axes["hog"], "HOG of the moving edges", pictures[frame], vmax=2 * pictures[frame].max())
    cells = ops.orientation_histograms(*gradients(pictures[frame, None]), cell=4, bins=9)
    y, x = _centres(cells.shape[1:3], 4)
    for place, strength in enumerate((cells[0] / cells.max()).sqrt().unbind(2)):
        along = np.pi * ((place + 0.5) / cells.shape[-1] + 0.5)
        across, down = strength * np.cos(along), strength * np.sin(along)
        style = {"headaxislength": 0, "headlength": 0, "minlength": 0, "pivot": "middle"}
        axes["hog"].quiver(
            x, y, across, down, color="cyan", angles="xy", scale_units="xy", scale=0.15, **style
        )

    channels, usable = method.describe(batch, method.histograms)
    if usable.sum() > 1:
        rate = 1 / float(batch.times.diff().median())
        power = ops.welch(channels[usable].flatten(1).T, fs=rate, nperseg=128, nfft=256).mean(0)
        axes["spectrum"].plot(torch.fft.rfftfreq(256, 1 / rate), power)
        for harmonic, name in (1, "stride"), (2, "step"):
            axes["spectrum"].axvline(
                harmonic / float(period), color=f"C{harmonic}", ls="--", label=name
            )
        axes["spectrum"].set(title="Power spectrum of the HOG", xlabel="Hz", xlim=(0, 8), yticks=[])
        axes["spectrum"].legend()


def _centres(shape: Any, side: int) -> Any:
    return np.meshgrid(*((np.arange(count) + 0.5) * side - 0.5 for count in shape), indexing="ij")
