"""What ``identify`` answers."""

from dataclasses import asdict, dataclass
from typing import Any

from gaittorch.data import Skip
from gaittorch.data.outputs import output_path
from gaittorch.data.wording import format_ranges, summarise_skips
from gaittorch.gallery.calibration import MIN_PEOPLE
from gaittorch.runtime.files import PathLike, write_json


@dataclass(frozen=True)
class Match:
    """The candidates for one walk, best first, with their scores.

    Attributes:
        walk: Its path.
        candidates: Pairs of a name and a score.
        when: For a pass, where it begins in its video.
        threshold: The score to exceed, or ``None`` with too little data to calibrate one.
        recorded_unlike: There is none because the best candidate was recorded unlike the rest.

    Example:
        >>> import gaittorch
        >>> data = gaittorch.data.write_synthetic("data", people=2)
        >>> _ = gaittorch.enroll("gallery", data, method="gei-nn")
        >>> (match,) = gaittorch.identify("gallery", data / "002/nm-01/090").matches
        >>> match.status, match.person, match.candidates[0][0]  # Two people are too few to verify.
        ('unverified', None, '002')
    """

    walk: str
    when: str
    candidates: list[tuple[str, float]]
    threshold: float | None
    recorded_unlike: bool = False

    @property
    def status(self) -> str:
        """``identified``, ``unknown``, or without a threshold ``unverified``."""
        if self.threshold is None:
            return "unverified"
        return "identified" if self.candidates[0][1] > self.threshold else "unknown"

    @property
    def person(self) -> str | None:
        """The best candidate if the walker is identified, and otherwise ``None``."""
        return self.candidates[0][0] if self.status == "identified" else None


@dataclass(frozen=True, repr=False)
class Identification:
    """A match for each usable walk. ``print`` gives the report.

    Attributes:
        matches: In the order of the walks.
        false_accept: The share of strangers' walks that the thresholds let pass.
        skips: What could not be read or used.

    Example:
        >>> import gaittorch
        >>> data = gaittorch.data.write_synthetic("data", people=2)
        >>> _ = gaittorch.enroll("gallery", data, method="gei-nn")
        >>> answer = gaittorch.identify("gallery", data, conditions="bg")
        >>> len(answer.matches)
        4
        >>> answer.save("answer.json")
    """

    matches: list[Match]
    false_accept: float
    skips: list[Skip]

    def to_dict(self) -> dict[str, Any]:
        """Return the record that ``save`` writes."""
        matches = [
            {"walk": m.walk, "status": m.status, "person": m.person, "threshold": m.threshold}
            | {"candidates": [{"person": name, "score": score} for name, score in m.candidates]}
            for m in self.matches
        ]
        skipped = [asdict(skip) for skip in self.skips]
        return {"matches": matches, "false_accept": self.false_accept, "skipped": skipped}

    def save(self, file: PathLike) -> None:
        """Write the matches to ``file``, as JSON."""
        write_json(output_path(file, "JSON"), self.to_dict())

    def __repr__(self) -> str:
        lines = []
        for match in self.matches:
            answer = match.person or "unknown"
            if match.status == "unverified":
                answer = f"{match.candidates[0][0]} (unverified)"
            lines.append(f"{match.walk}{match.when}: {answer}")
            for place, (name, score) in enumerate(match.candidates, 1):
                lines.append(f"  {place:>2}. {score:8.3f}  {name}")
        thresholds = {match.threshold for match in self.matches}
        if limits := [limit for limit in thresholds if limit is not None]:
            lead = " (more, if another person comes near)" if len(limits) > 1 else ""
            lines.append(
                f"A name needs a score above {min(limits):.3f}{lead}. About "
                f"{100 * self.false_accept:g}% of strangers reach that when filmed like the people "
                "in the gallery."
            )
        if unlike := {match.candidates[0][0] for match in self.matches if match.recorded_unlike}:
            lines.append(
                f"Unverified: too few others were recorded like {format_ranges(unlike)}, so a "
                "stranger with the same view, clothes or camera would also match."
            )
        elif None in thresholds:
            lines.append(
                f"Unverified: a stranger would also get a name. Calibration needs {MIN_PEOPLE} "
                "enrolled people who were recorded alike, whom no model was trained on, "
                f"with about {1.2 / self.false_accept:.0f} walks in all."
            )
        return "\n".join([*lines, *summarise_skips(self.skips)])
