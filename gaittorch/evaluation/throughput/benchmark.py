"""Timing the stages and the whole methods, over sizes of image and of batch."""

import statistics
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from itertools import accumulate, groupby, product
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Literal

import torch

from gaittorch.data import Data, Preparation, Store, load, write_synthetic
from gaittorch.data.layouts import discover
from gaittorch.data.loading import load_listing
from gaittorch.data.records import Record
from gaittorch.data.store import is_store
from gaittorch.evaluation.diagnosis import versions
from gaittorch.evaluation.runs import evaluate
from gaittorch.evaluation.throughput.stages import STAGES, Sample
from gaittorch.evaluation.throughput.timings import Timing, Timings
from gaittorch.methods import METHODS
from gaittorch.ops.products import inner_products
from gaittorch.runtime.devices import DeviceLike, device_name, resolve_device
from gaittorch.runtime.errors import BudgetError, DataError, InputError, check_choice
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
    hows = [Preparation(size) for size in sizes or _SIZES]  # type: ignore[arg-type]

    with memory_budget(memory), TemporaryDirectory(prefix="gaittorch-") as scratch:
        run = _Run(where, repeats)
        source = _synthetic(scratch) if data is None else data
        if isinstance(source, Store) or is_store(Path(source).expanduser()):
            store = load(source, layout=layout)
            if sizes and {how.size for how in hows} != {store.preparation.size}:
                raise InputError(
                    f"the store holds {store.preparation}. For other sizes, give the raw data."
                )
            run.everything(
                store.take(_first_people(store.walks, batches[-1])), stages, methods, batches
            )
            run.notes += ["pack was not timed: it needs raw data."] * ("pack" in stages)
        else:
            listing = discover(Path(source).expanduser(), layout, workers)
            first = [listing.records[row] for row in _first_people(listing.records, batches[-1])]
            for how in hows:
                packing = partial(
                    load_listing, replace(listing, records=first), how, workers, False
                )
                store = packing()
                if "pack" in stages:
                    run.pack(packing, store)
                run.everything(store, stages, methods, batches)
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

    def everything(
        self, store: Store, stages: Sequence[str], methods: Sequence[str], batches: Sequence[int]
    ) -> None:
        """Whatever does not suit the data or fit the budget gets a note in place of a time."""
        store, names = store.usable(), [name for name in stages if name != "pack"]
        if store.preparation.energy:
            self.notes += ["The stages were not timed: they need frames."] * bool(names)
            names = []
        groups = [*_whole_people(store, batches)]
        total = len(batches) * len(names) + len(groups) * len(methods)
        with progress_bar(f"Timing {store.preparation}", total, "job") as bar:
            for count in batches if names else ():
                with self._noting(f"A batch of {count:,}"):
                    sample = self._sample(store, count)
                    for name in names:
                        with self._noting(f"{name} on {count:,}"):
                            work = STAGES[name](sample)
                            floor = max(
                                work.bytes / self.speeds[0], work.operations / self.speeds[1]
                            )
                            self._time(name, "stage", work.job, sample.store, self.device, floor)
                        bar.update()
            for chosen, name in product(groups, methods):
                with self._noting(f"{name} on {len(chosen):,}"):
                    job = partial(
                        evaluate, chosen, name, "holdout", device=self.device, cache=False
                    )
                    self._time(name, "method", job, chosen, self.device, None)
                bar.update()

    def _sample(self, store: Store, count: int) -> Sample:
        height, width = store.preparation.size
        frames = count * sum(walk.frames for walk in store.walks) // len(store)
        require(_BYTES_A_PIXEL * height * width * frames, f"at {height}x{width} it", self.device)
        return Sample(store.take(index % len(store) for index in range(count)), self.device)

    @contextmanager
    def _noting(self, what: str) -> Iterator[None]:
        try:
            yield
        except (BudgetError, DataError, InputError) as error:
            self.notes.append(f"{what} was not timed: {error}")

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


def _first_people(records: Sequence[Record], count: int) -> list[int]:
    """The rows of enough people to give ``count`` walks from one view, if there are that many."""
    people = [record.subject for record in records if record.view == records[0].view]
    chosen = {*[*dict.fromkeys(people)][: max(len({*people[:count]}), 2)]}
    return [row for row, record in enumerate(records) if record.subject in chosen]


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
