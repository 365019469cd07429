"""Refusing to score a model on people whom it has already met."""

from gaittorch.data import Walk
from gaittorch.data.wording import format_ranges
from gaittorch.protocols.splits import Splits
from gaittorch.runtime.errors import DataError
from gaittorch.training import Model

_WAY_OUT = "leave them out with --subjects. If they only share names, pass --different-people."


def check_overlap(
    model: Model, splits: Splits, walks: list[Walk], different_people: bool
) -> list[str]:
    """Raise unless the model is new to the test people, or met them in this very gallery.

    Returns:
        A note for the result, in the second case.
    """
    protocol, tested = splits.protocol, [walks[index] for index in splits.needed]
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
    gallery = {walk.digest for walk in enrolled if walk.subject in known and walk.frames}
    if not (gallery and (model.digests <= gallery or gallery <= model.digests)):
        raise DataError(
            f"the model was trained on {format_ranges(known)}, and not on their walks in this "
            f"gallery, so it may know the probes. Train on the gallery, or {_WAY_OUT}"
        )
    return [
        f"The model was trained on the gallery walks of {format_ranges(known)}, so these figures "
        "overstate its accuracy on new people."
    ]
