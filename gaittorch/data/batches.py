"""What a method's ``extract`` receives."""

from dataclasses import dataclass

from torch import Tensor

from gaittorch.ops import Geometry, PackedMasks
from gaittorch.ops.frames import Frames
from gaittorch.ops.segments import owners

_USUAL_INTERVAL_S = 0.04


@dataclass(frozen=True)
class Batch:
    """N sequences with F frames in all, end to end on one device. It carries no labels.

    Attributes:
        lengths: Frames in each sequence, shape (N,).
        masks: Aligned masks, shape (F, H, W). ``masks.unpack()`` gives a bool tensor.
        soft: The same with soft edges, as uint8, if the store has them.
        grey: The walker's grey levels on black, as uint8, if all the sequences are from video.
        numbers: Each frame's original number, shape (F,).
        times: Seconds since the sequence began, shape (F,).
        geometry: Where the body was in each original frame, before any mirroring.
    """

    lengths: Tensor
    masks: PackedMasks
    soft: Tensor | None
    grey: Tensor | None
    numbers: Tensor
    times: Tensor
    geometry: Geometry

    def __len__(self) -> int:
        return len(self.lengths)

    @property
    def silhouettes(self) -> Frames:
        """The best form at hand: soft edges if there are any, or else the masks."""
        return self.masks if self.soft is None else self.soft

    def successors(self, longest_s: float) -> tuple[Tensor, Tensor]:
        """Which frames are followed, in their own sequence, by one less than ``longest_s`` later.

        Returns:
            That as bool, and the factor that scales a change toward the next frame to 25 frames a
            second, which is 0 for the others. Both have shape (F,).
        """
        owner = owners(self.lengths, len(self.times))
        interval = self.times.roll(-1) - self.times
        followed = (owner.roll(-1) == owner) & (interval > 0) & (interval < longest_s)
        return followed, (_USUAL_INTERVAL_S / interval).where(followed, 0)
