"""What is known about a walk apart from its pixels."""

import re
from dataclasses import dataclass, field

from gaittorch.data.names import is_number

UNREADABLE = "unreadable file"
NOT_READ = "other file"
_FRAME_RANGE = re.compile(r"(.+):[0-9]+-[0-9]+")


@dataclass(frozen=True)
class Record:
    """One walk seen by one camera. Labels that the data does not have are empty.

    Attributes:
        path: The folder of frames, array or video, relative to the data's root. A range of a
            folder's frames follows it, as in ``Seq00/0000024:12-45``.
        background: Likewise, a picture or clip of a video's empty scene.
        recording_id: Names its recording where the other labels do not.
    """

    subject: str
    condition: str
    take: str
    view: str
    path: str
    background: str = ""
    recording_id: str = field(default="", kw_only=True)

    @property
    def walk(self) -> str:
        """Its condition and take, such as ``nm-01``. The views of one walk share it."""
        return "-".join(filter(None, (self.condition, self.take)))

    @property
    def recording(self) -> tuple[str, str]:
        """A key that the simultaneous views of a walk share, as do the passes of a video."""
        return self.subject, self.recording_id or (self.walk if self.take else self.path)

    @property
    def cut_from(self) -> str:
        """The folder that its frames are a range of, or nothing if they are all of one."""
        match = _FRAME_RANGE.fullmatch(self.path)
        return match[1] if match else ""

    @property
    def name(self) -> str:
        """All its labels, such as ``001/nm-01/090``."""
        return "/".join(filter(None, (self.subject, self.walk, self.view)))


@dataclass(frozen=True)
class Walk(Record):
    """One sequence in a store, without its pixels. Labels that the data lacks are empty.

    Attributes:
        subject: The person.
        condition: How they walked, such as ``nm`` (normally) or ``bg`` (with a bag).
        take: Tells apart their walks under one condition.
        view: The camera, usually as an angle such as ``090``.
        path: Its folder of frames, array or video, relative to the data's root.
        background: The path of a picture or clip of a video's empty scene, if the data has one.
        recording_id: Names its recording where the other labels do not.
        frames: Usable frames. A walk with none stays listed, since as a probe it counts as wrong.
        mirrored: Whether it was flipped to walk leftward.
        digest: A hash of its masks. Walks that share one are copies of each other.
        part: Which pass of its video it is, from 1. Other walks have 0.
        start_s: When that pass begins in its video.

    Example:
        >>> import gaittorch
        >>> data = gaittorch.data.write_synthetic("data", people=2, frames=20)
        >>> walk = gaittorch.load(data, conditions="nm").walks[0]
        >>> walk.name, walk.subject, walk.frames
        ('001/nm-01/090', '001', 20)
    """

    frames: int = 0
    mirrored: bool = False
    digest: str = ""
    part: int = 0
    start_s: float = 0.0

    @property
    def when(self) -> str:
        """Where to find a pass in its video, to follow its name."""
        return f" (from {self.start_s:.1f} s)" if self.part else ""

    @property
    def id(self) -> str:
        """Its path, and for a pass its number, as in ``alice/monday.mp4#2``."""
        return f"{self.path}#{self.part}" if self.part else self.path


@dataclass(frozen=True)
class Skip:
    """Something that was left out, and why.

    Attributes:
        kind: What it was, for counting: ``unreadable file``, ``blank frame`` and so on.
        path: The file or folder, relative to the data's root.
        reason: What is wrong with it, if ``kind`` does not say it all.
        count: How many frames or files this stands for.

    Example:
        >>> import gaittorch
        >>> data = gaittorch.data.write_synthetic("data", people=2, frames=20)
        >>> (data / "001/nm-01/090/090.pkl").write_bytes(b"broken")
        6
        >>> [(skip.kind, skip.path) for skip in gaittorch.load(data).skips]
        [('unreadable file', '001/nm-01/090/090.pkl')]
    """

    kind: str
    path: str
    reason: str = ""
    count: int = 1


def standard_record(
    path: str, subject: str, condition: str = "", take: str = "", view: str = ""
) -> Record:
    """A record with its labels in standard form: ``NM, 1, 90`` becomes ``nm, 01, 090``."""
    take = f"{int(take):02d}" if is_number(take) else take
    view = f"{int(view):03d}" if is_number(view) else view
    return Record(subject, condition.lower(), take, view, path)
