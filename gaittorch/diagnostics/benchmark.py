"""Timing the stages and the whole methods, over sizes of image and of batch."""

import statistics
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from itertools import accumulate, groupby, product
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Literal, Unpack

import torch

from gaittorch.data import Data, Preparation, Store, load, write_synthetic
from gaittorch.data.records import Record
from gaittorch.data.store.index import is_store
from gaittorch.data.store.loading import load_listing
from gaittorch.data.store.packing import list_chosen
from gaittorch.diagnostics.stages import STAGES, Sample
from gaittorch.diagnostics.timings import Timing, Timings
from gaittorch.evaluation.runs import evaluate
from gaittorch.methods import METHODS
from gaittorch.ops.products import inner_products
from gaittorch.runtime.devices import CPU, DeviceLike, device_name, resolve_device
from gaittorch.runtime.errors import BudgetError, DataError, InputError, check_choice
from gaittorch.runtime.kernels import why_no_kernels
from gaittorch.runtime.memory import budget_bytes, require
from gaittorch.runtime.meter import Job, peak_bytes, seconds_of
from gaittorch.runtime.options import DataOptions, SourceOptions, with_options
from gaittorch.runtime.progress import progress_bar
from gaittorch.runtime.versions import versions

_SIZES = ("64x44", "128x88")
_BATCHES = {"cpu": (1, 64), "cuda": (1, 64, 1024)}
_BYTES_PER_PIXEL = 24  # The most that a stage holds: `align`, with its larger frames.


@with_options
def bench(
    data: Data | None = None,
    *,
    stages: Sequence[str] | None = None,
    methods: Sequence[str] | None = None,
    sizes: Sequence[str] | None = None,
    batches: Sequence[int] | None = None,
    repeats: int = 5,
    device: DeviceLike = "auto",
    **options: Unpack[SourceOptions],
) -> Timings:
    """Measure throughput and peak memory. Nothing goes to the cache.

    Args:
        data: Raw data or a store, of which only the first people are read. By default, synthetic
            walkers. Walks are repeated where a stage needs more than there are.
        stages, methods: Names; all by default. A method's job is ``evaluate`` under ``holdout``,
            from a store, so it takes whole people, and at least two.
        sizes: Of the aligned frames. By default 64x44 and 128x88, or a store's own.
        batches: Numbers of sequences. By default 1 and 64, and on a GPU also 1,024.
        repeats: Timed runs of each job, after one to warm up.
        device: ``auto``, ``cpu`` or ``cuda[:N]``.

    Returns:
        A row for each job, size and batch. ``print`` gives the table.

    Example:
        >>> import gaittorch
        >>> data = gaittorch.data.write_synthetic("data", people=4)
        >>> store = gaittorch.load(data)
        >>> with gaittorch.memory_budget("32MB"):
        ...     timings = gaittorch.bench(store, stages=["hog"], methods=[], batches=[2])
        >>> [(row.name, row.frames) for row in timings.rows]
        [('hog', 80)]
    """
    device = resolve_device(device)
    stages = ["pack", *STAGES] if stages is None else stages
    methods = list(METHODS) if methods is None else methods
    batches = sorted(set(_BATCHES[device.type] if batches is None else batches))
    for name in stages:
        check_choice("stage", name, ["pack", *STAGES])
    for name in methods:
        check_choice("method", name, METHODS)
    if min([repeats, *batches]) < 1 or not batches or not (stages or methods):
        raise InputError("give something to time, and repeats and batch sizes of 1 or more.")
    configs = [Preparation(size) for size in sizes or _SIZES]  # type: ignore[arg-type]

    with TemporaryDirectory(prefix="gaittorch-") as scratch:
        timer = _Timer(device, repeats, stages, methods, batches)
        source = _synthetic(scratch) if data is None else data
        if isinstance(source, Store) or is_store(Path(source).expanduser()):
            store = load(source, **options)
            if sizes and {config.size for config in configs} != {store.preparation.size}:
                raise InputError(
                    f"the store holds {store.preparation}. For other sizes, give the raw data."
                )
            timer.time_all(store.take(_first_people(store.walks, batches[-1])))
            if "pack" in stages:
                timer.notes.append("pack was not timed: it needs raw data.")
        else:
            listing = list_chosen(Path(source).expanduser(), options)
            first = [listing.records[row] for row in _first_people(listing.records, batches[-1])]
            uncached = DataOptions(**options, cache=False)
            for config in configs:
                packing = partial(load_listing, replace(listing, records=first), config, uncached)
                store = packing()
                if "pack" in stages:
                    timer.time_packing(packing, store)
                timer.time_all(store)
    return Timings(
        timer.rows,
        "Walkers" if data is None else store.source,
        store.synthetic,
        device_name(device),
        why_no_kernels(device) or "in use",
        timer.bytes_per_s,
        timer.operations_per_s,
        repeats,
        versions(),
        timer.notes,
    )


@dataclass
class _Timer:
    """Times these stages and methods at each batch size, and collects the rows and notes."""

    device: torch.device
    repeats: int
    stages: Sequence[str]
    methods: Sequence[str]
    batches: Sequence[int]

    def __post_init__(self) -> None:
        self.rows: list[Timing] = []
        self.notes: list[str] = []
        self.bytes_per_s, self.operations_per_s = _peak_speeds(self.device)

    def time_packing(self, job: Job, store: Store) -> None:
        """Decoding is the CPU's work. Its roofline is to write every pixel, and to read it once."""
        pixels = sum(float(s.arrays()["geometry"][:, 6:].prod(1).sum()) for s in store.shards)
        bytes_per_s = self.bytes_per_s if self.device == CPU else _peak_speeds(CPU)[0]
        self._time("pack", job, store, 2 * pixels / bytes_per_s)

    def time_all(self, store: Store) -> None:
        """Whatever does not suit the data or fit the budget gets a note in place of a time."""
        store, stages = store.usable(), [name for name in self.stages if name != "pack"]
        if store.preparation.energy and stages:
            self.notes.append("The stages were not timed: they need frames.")
            stages = []
        groups = list(_whole_people(store, self.batches))
        total = len(self.batches) * len(stages) + len(groups) * len(self.methods)
        with progress_bar(f"Timing {store.preparation}", total, "job") as bar:
            for count in self.batches if stages else ():
                with self._note_failure(f"A batch of {count:,}"):
                    sample = self._sample(store, count)
                    for name in stages:
                        self._time_stage(name, sample)
                        bar.update()
            for chosen, name in product(groups, self.methods):
                job = partial(evaluate, chosen, name, "holdout", device=self.device, cache=False)
                with self._note_failure(f"{name} on {len(chosen):,}"):
                    self._time(name, job, chosen)
                bar.update()

    def _time_stage(self, name: str, sample: Sample) -> None:
        with self._note_failure(f"{name} on {len(sample.store):,}"):
            work = STAGES[name](sample)
            roofline_s = max(work.bytes / self.bytes_per_s, work.operations / self.operations_per_s)
            self._time(name, work.job, sample.store, roofline_s)

    def _sample(self, store: Store, count: int) -> Sample:
        height, width = store.preparation.size
        frames = count * sum(walk.frames for walk in store.walks) // len(store)
        require(_BYTES_PER_PIXEL * height * width * frames, f"at {height}x{width} it", self.device)
        return Sample(store.take(index % len(store) for index in range(count)), self.device)

    @contextmanager
    def _note_failure(self, what: str) -> Iterator[None]:
        try:
            yield
        except (BudgetError, DataError, InputError) as error:
            self.notes.append(f"{what} was not timed: {error}")

    def _time(self, name: str, job: Job, store: Store, roofline_s: float | None = None) -> None:
        """Add a row. A stage has a roofline, and a method has none."""
        kind: Literal["stage", "method"] = "method" if roofline_s is None else "stage"
        device = CPU if (kind, name) == ("stage", "pack") else self.device
        peak = peak_bytes(job, device)  # Also the warm-up: watching memory would slow a timed run.
        times = [seconds_of(job, device) for _ in range(self.repeats)]
        size = "{}x{}".format(*store.preparation.size)
        frames = sum(walk.frames for walk in store.walks)
        spread = statistics.median(times), min(times), max(times)
        self.rows.append(Timing(name, kind, size, len(store), frames, *spread, peak, roofline_s))


def _synthetic(folder: str) -> Path:
    """PNGs like those of the CASIA sets."""
    return write_synthetic(folder, people=7, frames=48, png=True, size=(240, 320), travel=True)


def _first_people(records: Sequence[Record], count: int) -> list[int]:
    """The rows of enough people to give ``count`` walks from one view, if there are that many."""
    people = [record.subject for record in records if record.view == records[0].view]
    needed = max(len(set(people[:count])), 2)
    chosen = set(list(dict.fromkeys(people))[:needed])
    return [row for row, record in enumerate(records) if record.subject in chosen]


def _whole_people(store: Store, batches: Sequence[int]) -> Iterator[Store]:
    """For each batch size, the fewest people of one view whose walks reach it, and at least two."""
    rows = [row for row, walk in enumerate(store.walks) if walk.view == store.walks[0].view]
    people = groupby(rows, lambda row: store.walks[row].subject)
    ends = list(accumulate(len(list(own)) for _, own in people))
    counts = {next((end for end in ends[1:] if end >= count), ends[-1]) for count in batches}
    return (store.take(rows[:count]) for count in sorted(counts))


def _peak_speeds(device: torch.device) -> tuple[float, float]:
    """Bytes a second of a large copy, and float32 operations a second of a large product."""
    size = min(budget_bytes(device) // 4, 256 << 20)
    source, target = (torch.ones(size // 4, device=device) for _ in range(2))
    side = min(int(len(source) ** 0.5), 4096 if device.type == "cuda" else 1536)
    matrix = source[: side**2].view(side, side)
    copying = min(seconds_of(lambda: target.copy_(source), device) for _ in range(5))
    multiplying = min(seconds_of(lambda: inner_products(matrix, matrix), device) for _ in range(5))
    return 2 * size / copying, 2 * side**3 / multiplying
