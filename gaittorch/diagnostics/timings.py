"""What ``bench`` returns."""

from dataclasses import asdict, dataclass
from typing import Any, Literal

from gaittorch.data.outputs import output_path
from gaittorch.data.wording import mark_synthetic
from gaittorch.reports.tables import text_table
from gaittorch.runtime.files import PathLike, write_json
from gaittorch.runtime.memory import format_bytes

_HEADER = ["", "Size", "Sequences", "ms", "Range", "Frames/s", "Seq./s", "Peak", "Above roofline"]


@dataclass(frozen=True)
class Timing:
    """One job at one size.

    Attributes:
        seconds, least_s, most_s: The median of the runs, and their range.
        peak_bytes: On a GPU, of tensors. On a CPU, the resident size of the process and workers.
        floor_s: A stage's roofline: the time of its bytes at the device's copying speed, or of its
            operations at the speed of a matrix product, whichever is longer.
    """

    name: str
    kind: Literal["stage", "method"]
    size: str
    sequences: int
    frames: int
    seconds: float
    least_s: float
    most_s: float
    peak_bytes: int
    floor_s: float | None

    @property
    def frames_per_s(self) -> float:
        return self.frames / self.seconds

    @property
    def sequences_per_s(self) -> float:
        return self.sequences / self.seconds


@dataclass(frozen=True, repr=False)
class Timings:
    """What ``bench`` measured. ``print`` gives the table.

    Attributes:
        rows: One for each job, size and batch. It has ``name``, ``kind``, ``size``, ``sequences``
            and ``frames``; the median ``seconds``, between ``least_s`` and ``most_s``;
            ``frames_per_s``, ``sequences_per_s`` and ``peak_bytes``; and for a stage ``floor_s``,
            its roofline: the least time that its bytes or its arithmetic would take.
        data, synthetic: The source of the walks, and whether they were drawn by a program.
        device, versions: What the jobs ran on.
        kernels: Why PyTorch ran in place of the CUDA kernels, or ``in use``.
        bytes_per_s, operations_per_s: The speeds behind the roofline, as measured in this run.
        repeats: The timed runs of each job.
        notes: What was not timed, and why.

    Example:
        >>> import gaittorch
        >>> store = gaittorch.load(gaittorch.data.write_synthetic("data", people=1))
        >>> with gaittorch.memory_budget("16MB"):
        ...     timings = gaittorch.bench(store, stages=["lbp"], methods=[], batches=[1])
        >>> [(row.name, row.sequences) for row in timings.rows]
        [('lbp', 1)]
    """

    rows: list[Timing]
    data: str
    synthetic: bool
    device: str
    kernels: str
    bytes_per_s: float
    operations_per_s: float
    repeats: int
    versions: dict[str, str]
    notes: list[str]

    def to_dict(self) -> dict[str, Any]:
        """Return the attributes as plain values, with a dictionary for each row."""
        rows = [
            asdict(row) | {"frames_per_s": row.frames_per_s, "sequences_per_s": row.sequences_per_s}
            for row in self.rows
        ]
        return asdict(self) | {"rows": rows}

    def save(self, file: PathLike) -> None:
        """Write what ``to_dict`` returns to ``file``, as JSON."""
        write_json(output_path(file, "JSON"), self.to_dict())

    def __repr__(self) -> str:
        table = "\n".join(text_table([_HEADER, *(_cells(row) for row in self.rows)]))
        data = mark_synthetic(self.data, self.synthetic)
        summary = (
            f"{data} on {self.device}\nCUDA kernels: {self.kernels}\n\n{table}\n\n"
            f"Medians of {self.repeats} runs after a warm-up. The roofline takes copying at "
            f"{self.bytes_per_s / 1e9:,.0f} GB/s and arithmetic at "
            f"{self.operations_per_s / 1e9:,.0f} GFLOP/s, as measured here."
        )
        return "\n".join([summary, *self.notes])


def _cells(row: Timing) -> list[str]:
    median, low, high = (_format(1e3 * time) for time in (row.seconds, row.least_s, row.most_s))
    above = f"{_format(row.seconds / row.floor_s)}x" if row.floor_s else "-"
    cells = [row.name, row.size, f"{row.sequences:,}", median, f"{low}-{high}"]
    cells += [_format(row.frames_per_s), _format(row.sequences_per_s)]
    return [*cells, format_bytes(row.peak_bytes), above]


def _format(value: float) -> str:
    """To three digits, with no exponent."""
    return f"{float(f'{value:.3g}'):,.10g}"
