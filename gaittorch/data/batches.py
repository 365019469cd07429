"""What a method's ``extract`` receives."""

from dataclasses import dataclass

from torch import Tensor

from gaittorch.ops import Geometry, PackedMasks
from gaittorch.ops.frames import Frames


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
