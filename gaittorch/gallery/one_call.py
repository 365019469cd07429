"""Opening a gallery and using it, in one call."""

from collections.abc import Sequence
from typing import Any, Unpack

from gaittorch.data import Data
from gaittorch.gallery.enrolment import Enrolment
from gaittorch.gallery.gallery import Gallery
from gaittorch.gallery.matches import Identification
from gaittorch.methods import MethodLike
from gaittorch.methods.settings import Settings
from gaittorch.runtime.devices import DeviceLike
from gaittorch.runtime.files import PathLike
from gaittorch.runtime.options import SourceOptions, with_options
from gaittorch.training import Model


@with_options
def enroll(
    gallery: PathLike,
    data: Data,
    *,
    name: str | None = None,
    method: MethodLike | None = None,
    model: Model | PathLike | None = None,
    settings: Settings | None = None,
    different_people: bool = False,
    device: DeviceLike = "auto",
    **options: Unpack[SourceOptions],
) -> Enrolment:
    """Add people to a gallery, making it if need be.

    Args:
        gallery: Its folder.
        data, name, method, model, settings, different_people: See :meth:`Gallery.enroll`.
        device: ``auto``, ``cpu`` or ``cuda[:N]``.

    Returns:
        What was added. ``print`` gives the report.

    Example:
        >>> import gaittorch
        >>> data = gaittorch.data.write_synthetic("data", people=4)
        >>> gaittorch.enroll("gallery", data, method="gei-nn", conditions="nm").people
        4
    """
    who: dict[str, Any] = {"name": name, "different_people": different_people}
    opened = Gallery(gallery, device=device)
    return opened.enroll(data, method=method, model=model, settings=settings, **who, **options)


@with_options
def identify(
    gallery: PathLike,
    clips: Data | Sequence[Data],
    *,
    false_accept: float = 0.05,
    top: int = 5,
    device: DeviceLike = "auto",
    **options: Unpack[SourceOptions],
) -> Identification:
    """Say who is in each walk, or that they are unknown.

    Args:
        gallery: Its folder.
        clips, false_accept, top: See :meth:`Gallery.identify`.
        device: ``auto``, ``cpu`` or ``cuda[:N]``.

    Returns:
        A match for each usable walk. ``print`` gives the report.

    Example:
        >>> import gaittorch
        >>> data = gaittorch.data.write_synthetic("data", people=4)
        >>> _ = gaittorch.enroll("gallery", data, method="gei-nn", conditions="nm")
        >>> answer = gaittorch.identify("gallery", data / "003/bg-01/090", top=2)
        >>> [len(match.candidates) for match in answer.matches]
        [2]
    """
    opened = Gallery(gallery, device=device)
    return opened.identify(clips, false_accept=false_accept, top=top, **options)
