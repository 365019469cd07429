"""Refusing to score a model on people whom it has already met."""

from collections.abc import Callable

from gaittorch.data import Walk
from gaittorch.data.names import subject_key
from gaittorch.data.wording import format_ranges
from gaittorch.protocols.splits import Splits, gallery_walks
from gaittorch.runtime.errors import DataError
from gaittorch.training import Model

_WAY_OUT = "leave them out with --subjects. If they only share names, pass --different-people."


def check_overlap(
    model: Model, splits: Splits, different_people: bool, every_view: Callable[[], list[Walk]]
) -> list[str]:
    """Raise unless the model is new to the test people, or met them only in their gallery walks.

    Args:
        every_view: Gives the data's walks, with the views that were not chosen.

    Returns:
        A note for the result, in the second case.
    """
    protocol, walks = splits.protocol, splits.walks
    tested = [walks[index] for index in splits.needed]
    if not (known := set(model.knows(tested, different_people=different_people))):
        return []
    if protocol.train_subjects or protocol.folds > 1:
        raise DataError(
            f"{protocol.name} tests on people who are new to the model, but it was trained on "
            f"{format_ranges(known)}. Train with --protocol {protocol.name}, or {_WAY_OUT}"
        )
    enrolled = {walks[index] for split in splits for index in split.gallery}
    probes = {walks[index] for split in splits for index in split.probes}
    if seen := [walk.id for walk in probes if walk.digest in model.digests]:
        raise DataError(
            f"the model was trained on {len(seen):,} of the probes, such as {min(seen)}. "
            "Leave their people out with --subjects."
        )
    # Any other walk of theirs may be a probe that was saved anew, or seen by another camera.
    others = _digests_of(model, [walk for walk in tested if walk.subject in known])
    others -= {walk.digest for walk in enrolled}
    if others and others - _gallery_digests(splits, enrolled, probes, every_view()):
        raise DataError(
            f"the model was trained on walks of {format_ranges(known)} that are not in this "
            f"gallery, so it may know the probes. Train on the gallery alone, or {_WAY_OUT}"
        )
    return [
        f"The model was trained on the gallery walks of {format_ranges(known)}, so these figures "
        "overstate its accuracy on new people."
    ]


def _digests_of(model: Model, walks: list[Walk]) -> set[str]:
    """Of all that the model was trained on of these walks' people, under whatever name."""
    names, digests = {subject_key(walk.subject) for walk in walks}, {walk.digest for walk in walks}
    return {
        digest
        for name, record in model.trained_on.items()
        if subject_key(name) in names or not digests.isdisjoint(record["digests"])
        for digest in record["digests"]
    }


def _gallery_digests(
    splits: Splits, enrolled: set[Walk], probes: set[Walk], walks: list[Walk]
) -> set[str]:
    """Of those ``walks`` that show a gallery's recording, from any camera, and no probe's."""
    recordings = {walk.recording for walk in enrolled}
    if splits.protocol.division == "walks":  # The chosen views may lack one that others have.
        recordings |= {walks[row].recording for row in gallery_walks(splits.protocol, walks)}
    recordings -= {walk.recording for walk in probes}
    return {walk.digest for walk in walks if walk.recording in recordings}
