"""Whose walks are being enrolled, and what ``enroll`` and ``remove`` answer."""

from dataclasses import dataclass, replace
from pathlib import Path, PurePosixPath

from gaittorch.data import Skip, Store, Walk
from gaittorch.data.names import name_key, usual_spellings
from gaittorch.data.wording import format_count, format_ranges, summarise_skips
from gaittorch.gallery.calibration import MIN_PEOPLE
from gaittorch.runtime.errors import InputError

_OWN_TREES = ("folders", "views", "energy-images")  # Layouts in which a folder names the person.


def check_people_are_named(store: Store, name: str | None) -> None:
    """Refuse data that does not say who is in it, and one name for several people."""
    subjects = set(usual_spellings(walk.subject for walk in store.walks))
    if name is not None:
        if not name_key(name):
            raise InputError(f"say who is in {store.source}, with --name.")
        if len(subjects) > 1:
            raise InputError(
                f"--name is for one person, but the data has {format_ranges(subjects)}."
            )
    elif store.layout in _OWN_TREES and len(subjects) == 1:
        # The folder around some walks is as likely "Downloads" or "staff" as their person.
        walk, source = store.walks[0], Path(store.source).name
        folders = PurePosixPath(walk.path).parts[:-1]
        if walk.subject not in folders or walk.subject in (source, source.partition(".")[0]):
            raise InputError(
                f"say who is in {store.source}, with --name. If it holds several people, give "
                "each a folder, as in staff/alice/monday.mp4."
            )


def with_names(walks: list[Walk], name: str | None, enrolled: list[str]) -> list[Walk]:
    """The walks under ``name`` or their own, spelt as in ``enrolled`` if the person is there."""
    names = usual_spellings([*enrolled, *(name or walk.subject for walk in walks)])[len(enrolled) :]
    return [replace(walk, subject=usual) for walk, usual in zip(walks, names, strict=True)]


@dataclass(frozen=True, repr=False)
class Enrolment:
    """What ``enroll`` did. ``print`` gives the report.

    Attributes:
        people: How many people the gallery now holds.
        walks: Those that were added, each with its person as ``subject``.
        repeated: How many were passed over as already enrolled.
        extended: The people who had walks before, and now have more.
        unlike: The people who were recorded unlike the rest.
        newcomers: The people in the data whom the gallery's own fit has not seen yet.
        known: The people in the data whom the gallery's model was trained on.
        calibrated: Whether the gallery has enough people for a threshold.
        without_appearance: How many walks are still as a gallery of version 1 kept them.
        folder: The gallery's.
        skips: What could not be read or used.

    Example:
        >>> import gaittorch
        >>> data = gaittorch.data.write_synthetic("data", people=2)
        >>> enrolment = gaittorch.enroll("gallery", data, method="gei-nn")
        >>> enrolment.people, len(enrolment.walks), enrolment.calibrated
        (2, 20, False)
    """

    folder: Path
    people: int
    walks: list[Walk]
    repeated: int
    extended: set[str]
    unlike: set[str]
    newcomers: set[str]
    known: set[str]
    calibrated: bool
    without_appearance: int
    skips: list[Skip]

    def __repr__(self) -> str:
        names = {walk.subject for walk in self.walks}
        whose = f" of {format_ranges(names)}" if names else ""
        lines = [f"Enrolled {format_count(len(self.walks), 'walk')}{whose}"]
        if len(names) == 1:  # So that a passer-by in the clip is noticed.
            lines += [f"  {walk.id}{walk.when}" for walk in self.walks if walk.part]
        if self.repeated:
            lines.append(f"Passed over {format_count(self.repeated, 'walk')} already enrolled")
        if self.extended:
            lines.append(f"Added to the walks already enrolled for {format_ranges(self.extended)}")
        lines.append(f"{self.folder} now holds {format_count(self.people, 'subject')}")
        return "\n".join([*lines, *self._cautions(), *summarise_skips(self.skips)])

    def _cautions(self) -> list[str]:
        lines = []
        if self.unlike:
            lines.append(
                f"Recorded unlike the rest: {format_ranges(self.unlike, limit=len(self.unlike))}. "
                "Strangers with the same view, clothes or camera would resemble them, so such "
                "matches are unverified. Enrol everyone alike."
            )
        if self.newcomers:
            lines.append(
                f"The gallery is not fitted on {format_ranges(self.newcomers)} yet, who will be "
                "named less often until it is. To fit it now, enrol the same data again."
            )
        if not self.calibrated:
            whom = " whom the model was not trained on" if self.known else ""
            lines.append(f"Matches are unverified until it holds {MIN_PEOPLE} people{whom}.")
            if self.known:
                lines.append(
                    f"The model was trained on {format_ranges(self.known)}. If these only share "
                    "their names, enrol them again with --different-people."
                )
        if self.without_appearance:
            lines.append(
                f"An earlier version enrolled {format_count(self.without_appearance, 'walk')}. "
                "Enrol the same data again, so that people recorded unlike the rest are surely "
                "found."
            )
        return lines


@dataclass(frozen=True, repr=False)
class Removal:
    """What ``remove`` did. ``print`` gives the report.

    Attributes:
        names: The people who were removed.
        known: Those of them whom the gallery's model was trained on.

    Example:
        >>> import gaittorch
        >>> data = gaittorch.data.write_synthetic("data", people=2)
        >>> enrolment = gaittorch.enroll("gallery", data, method="gei-nn")
        >>> gaittorch.Gallery("gallery").remove("002").names
        ['002']
    """

    names: list[str]
    known: set[str]

    def __repr__(self) -> str:
        lines = [f"Removed {', '.join(self.names)}."]
        if self.known:
            lines.append(
                f"The gallery's model was trained on {format_ranges(self.known)}, and still holds "
                "their features. To be rid of those, train again and start a new gallery."
            )
        lines.append("If other commands have read their data, also run `gaittorch cache --clear`.")
        return "\n".join(lines)
