"""What ``bench`` returns."""

from dataclasses import asdict, dataclass
from typing import Any, Literal

from gaittorch.evaluation.reporting.tables import text_table
from gaittorch.runtime.files import PathLike, write_json
from gaittorch.runtime.memory import format_bytes


@dataclass(frozen=True)
class Timing:
    """One job at one size.

    Attributes:
        seconds, least_s, most_s: The median of the runs, and their range.
        peak_bytes: On a GPU, of tensors. On a CPU, the resident size of the process and workers.
        floor_s: For a stage, its bytes at the device's copying speed or its operations at the
            speed of a matrix product, whichever takes longer.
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
    """``print`` gives the table.

    Attributes:
        bytes_per_s, operations_per_s: The speeds behind the floors, as measured in this run.
        kernels: Why PyTorch ran in place of the CUDA kernels, or ``in use``.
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
        rows = [
            asdict(row) | {"frames_per_s": row.frames_per_s, "sequences_per_s": row.sequences_per_s}
            for row in self.rows
        ]
        return asdict(self) | {"rows": rows}

    def save(self, file: PathLike) -> None:
        write_json(file, self.to_dict())

    def __repr__(self) -> str:
        table = [
            ["", "Size", "Sequences", "ms", "Range", "Frames/s", "Seq./s", "Peak", "Above floor"]
        ]
        for row in self.rows:
            median, least, most = (
                _rounded(1e3 * s) for s in (row.seconds, row.least_s, row.most_s)
            )
            rates = map(_rounded, (row.frames_per_s, row.sequences_per_s))
            above = f"{_rounded(row.seconds / row.floor_s)}x" if row.floor_s else "-"
            times = median, f"{least}-{most}", *rates
            table.append(
                [
                    row.name,
                    row.size,
                    f"{row.sequences:,}",
                    *times,
                    format_bytes(row.peak_bytes),
                    above,
                ]
            )
        return "\n".join(
            [
                f"{self.data}{' (SYNTHETIC data)' * self.synthetic} on {self.device}",
                f"CUDA kernels: {self.kernels}",
                "",
                *text_table(table),
                "",
                f"Medians of {self.repeats} runs after a warm-up. Floors take copying at "
                f"{self.bytes_per_s / 1e9:,.0f} GB/s and arithmetic at "
                f"{self.operations_per_s / 1e9:,.0f} GFLOP/s, as measured here.",
                *self.notes,
            ]
        )


def _rounded(value: float) -> str:
    """To three digits, with no exponent."""
    return f"{float(f'{value:.3g}'):,.10g}"
