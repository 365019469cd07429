"""Timing the stages and the whole methods, over sizes of image and of batch."""

import statistics
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from functools import partial
from itertools import accumulate, groupby
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Literal

import torch

from gaittorch.data import Data, Preparation, Store, load, write_synthetic
from gaittorch.data.layouts import discover
from gaittorch.data.store import is_store
from gaittorch.evaluation.diagnosis import versions
from gaittorch.evaluation.runs import evaluate
from gaittorch.evaluation.throughput.stages import STAGES, Sample, Work
from gaittorch.evaluation.throughput.timings import Timing, Timings
from gaittorch.methods import METHODS
from gaittorch.ops.products import inner_products
from gaittorch.runtime.devices import DeviceLike, device_name, resolve_device
from gaittorch.runtime.errors import GaitError, InputError, check_choice
from gaittorch.runtime.kernels import why_no_kernels
from gaittorch.runtime.memory import budget_bytes, memory_budget, require
from gaittorch.runtime.meter import Job, peak_bytes, seconds_of
from gaittorch.runtime.progress import progress_bar

_SIZES = ("64x44", "128x88")
_BATCHES = {"cpu": (1, 64), "cuda": (1, 64, 1024)}
_BYTES_A_PIXEL = 24  # The most that a stage holds: `align`, with its larger frames.


def bench(
    data: Data | None = None,
    *,
    stages: Sequence[str] | None = None,
    methods: Sequence[str] | None = None,
    sizes: Sequence[str] | None = None,
    batches: Sequence[int] | None = None,
    repeats: int = 5,
    layout: str | None = None,
    device: DeviceLike = "auto",
    workers: int | None = None,
    memory: int | str | None = None,
) -> Timings:
    """Measure throughput and peak memory. Nothing goes to the cache.

    Args:
        data: Raw data or a store, of which only the first people are read. By default, synthetic
            walkers. Walks are repeated where a stage needs more than there are.
        stages, methods: Names; all by default. A method's job is ``evaluate`` under ``holdout``,
            from a store, so it takes whole people, and at least two.
        sizes: Of the aligned frames. By default 64x44 and 128x88, or a store's own.
        batches: Numbers of sequences. By default 1 and 64, and on a GPU also 1,024.
    """
    where = resolve_device(device)
    stages = ["pack", *STAGES] if stages is None else stages
    methods = [*METHODS] if methods is None else methods
    batches = sorted({*(_BATCHES[where.type] if batches is None else batches)})
    for kind, names, known in ("stage", stages, ["pack", *STAGES]), ("method", methods, METHODS):
        for name in names:
            check_choice(kind, name, known)
    if min([repeats, *batches]) < 1 or not batches or not (stages or methods):
        raise InputError("give something to time, and repeats and batch sizes of 1 or more.")
    if packed := isinstance(data, Store) or (
        data is not None and is_store(Path(data).expanduser())
    ):
        data = load(data, layout=layout)
    own = data.preparation if isinstance(data, Store) else None
    hows = [Preparation(size) for size in sizes or _SIZES]  # type: ignore[arg-type]
    if own and sizes and {how.size for how in hows} != {own.size}:
        raise InputError(f"the store holds {own}. For other sizes, give the raw data.")

    with memory_budget(memory), ExitStack() as stack:
        run = _Run(where, repeats)
        source = data
        if data is None:
            source = _synthetic(stack.enter_context(TemporaryDirectory(prefix="gaittorch-")))
        bar = stack.enter_context(progress_bar("Timing", len(hows[:1] if own else hows), "size"))
        for how in [own] if own else hows:
            loading = {"layout": layout, "workers": workers, "like": how, "cache": False}
            subjects = _first_people(source, layout, batches[-1])
            packing = partial(load, source, subjects=subjects, **loading)  # type: ignore[arg-type]
            store = packing()
            if "pack" in stages and not packed:
                run.pack(packing, store)
            run.stages([name for name in stages if name != "pack"], store.usable(), batches)
            run.methods(methods, store.usable(), batches)
            bar.update()
    if "pack" in stages and packed:
        run.notes.append("pack was not timed: it needs raw data.")
    return Timings(
        run.rows,
        "Walkers" if data is None else store.source,
        store.synthetic,
        device_name(where),
        why_no_kernels(where) or "in use",
        *run.speeds,
        repeats,
        versions(),
        run.notes,
    )


class _Run:
    def __init__(self, device: torch.device, repeats: int) -> None:
        self.device, self.repeats = device, repeats
        self.rows: list[Timing] = []
        self.notes: list[str] = []
        self.speeds = _speeds(device)

    def pack(self, job: Job, store: Store) -> None:
        """Decoding is the CPU's work. Its floor is to write every pixel, and to read it once."""
        cpu = torch.device("cpu")
        pixels = sum(float(s.planes()["geometry"][:, 6:].prod(1).sum()) for s in store.shards)
        copying, _ = self.speeds if self.device == cpu else _speeds(cpu)
        self._time("pack", "stage", job, store, cpu, 2 * pixels / copying)

    def stages(self, names: Sequence[str], store: Store, batches: Sequence[int]) -> None:
        for count in batches if names else ():
            height, width = store.preparation.size
            size = (
                _BYTES_A_PIXEL
                * height
                * width
                * count
                * sum(w.frames for w in store.walks)
                // len(store)
            )
            require(size, f"a batch of {count:,} sequences of {height}x{width}", self.device)
            chosen = store.take(index % len(store) for index in range(count))
            sample = Sample(chosen, self.device)
            for name in names:
                try:
                    work: Work = STAGES[name](sample)
                    floor = max(work.bytes / self.speeds[0], work.operations / self.speeds[1])
                    self._time(name, "stage", work.job, chosen, self.device, floor)
                except GaitError as error:
                    self.notes.append(f"{name} was not timed on {count:,}: {error}")

    def methods(self, names: Sequence[str], store: Store, batches: Sequence[int]) -> None:
        for chosen in _whole_people(store, batches):
            for name in names:
                job = partial(evaluate, chosen, name, "holdout", device=self.device, cache=False)
                try:
                    self._time(name, "method", job, chosen, self.device, None)
                except GaitError as error:
                    self.notes.append(f"{name} was not timed on {len(chosen):,}: {error}")

    def _time(
        self,
        name: str,
        kind: Literal["stage", "method"],
        job: Job,
        store: Store,
        device: torch.device,
        floor: float | None,
    ) -> None:
        peak = peak_bytes(job, device)  # Also the warm-up: watching memory would slow a timed run.
        times = [seconds_of(job, device) for _ in range(self.repeats)]
        size, frames = "{}x{}".format(*store.preparation.size), sum(w.frames for w in store.walks)
        spread = statistics.median(times), min(times), max(times)
        self.rows.append(Timing(name, kind, size, len(store), frames, *spread, peak, floor))


def _synthetic(folder: str) -> Path:
    """PNGs like those of the CASIA sets."""
    return write_synthetic(folder, people=7, frames=48, png=True, size=(240, 320), travel=True)


def _first_people(data: Any, layout: str | None, count: int) -> list[str]:
    """Enough people to give ``count`` walks from one view, if there are that many."""
    records = (
        data.walks if isinstance(data, Store) else discover(Path(data).expanduser(), layout).records
    )
    people = [record.subject for record in records if record.view == records[0].view]
    return [*dict.fromkeys(people)][: max(len({*people[:count]}), 2)]


def _whole_people(store: Store, batches: Sequence[int]) -> Iterator[Store]:
    """For each batch size, the fewest people of one view whose walks reach it, and at least two."""
    rows = [row for row, walk in enumerate(store.walks) if walk.view == store.walks[0].view]
    people = groupby(rows, lambda row: store.walks[row].subject)
    ends = [*accumulate(len([*own]) for _, own in people)]
    counts = {next((end for end in ends[1:] if end >= count), ends[-1]) for count in batches}
    return (store.take(rows[:count]) for count in sorted(counts))


def _speeds(device: torch.device) -> tuple[float, float]:
    """Bytes a second of a large copy, and float32 operations a second of a large product."""
    size = min(budget_bytes(device) // 4, 256 << 20)
    source, target = (torch.ones(size // 4, device=device) for _ in range(2))
    side = min(int(len(source) ** 0.5), 4096 if device.type == "cuda" else 1536)
    matrix = source[: side**2].view(side, side)
    copying, multiplying = (
        min(seconds_of(job, device) for _ in range(5))
        for job in (lambda: target.copy_(source), lambda: inner_products(matrix, matrix))
    )
    return 2 * size / copying, 2 * side**3 / multiplying
