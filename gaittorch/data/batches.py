"""What a method's ``extract`` receives."""

from dataclasses import dataclass
from functools import cached_property

from torch import Tensor

from gaittorch.ops import Geometry, PackedMasks
from gaittorch.ops.cycles import usual_intervals
from gaittorch.ops.frames import Frames
from gaittorch.ops.segments import check_lengths, segment_ids_of
from gaittorch.runtime.errors import InputError

_STANDARD_INTERVAL_S = 0.04
# A sequence is sparse below about 16 frames a second. Below about 4, a step has under two frames.
_SPARSE_INTERVAL_S, _MAX_INTERVAL_S = 0.061, 0.26
# Frames of a sparse sequence are seldom evenly spaced, and may be this much further apart.
_JITTER = 1.55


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

    Example:
        >>> import gaittorch
        >>> data = gaittorch.data.write_synthetic("data", people=2, frames=20)
        >>> batch = gaittorch.load(data, conditions="bg").batch()
        >>> batch.lengths.tolist(), batch.masks.shape
        ([20, 20, 20, 20], (80, 64, 44))
    """

    lengths: Tensor
    masks: PackedMasks
    soft: Tensor | None
    grey: Tensor | None
    numbers: Tensor
    times: Tensor
    geometry: Geometry

    def __post_init__(self) -> None:
        if self.lengths.ndim != 1:
            raise InputError(f"lengths must have shape (N,), not {tuple(self.lengths.shape)}.")
        images, frames = self.masks.shape, self.masks.shape[:1]
        for name, tensor, shape in (
            ("soft", self.soft, images),
            ("grey", self.grey, images),
            ("numbers", self.numbers, frames),
            ("times", self.times, frames),
            ("geometry", self.geometry.area, frames),
        ):
            if tensor is not None and tensor.shape != shape:
                raise InputError(f"{name} has shape {tuple(tensor.shape)}; the masks need {shape}.")
        if self.lengths.is_cpu:  # Adding them up on a GPU would make the host wait for it.
            check_lengths(self.lengths, frames[0], self.lengths.device)

    def __len__(self) -> int:
        return len(self.lengths)

    @property
    def silhouettes(self) -> Frames:
        """The best form at hand: soft edges if there are any, or else the masks."""
        return self.masks if self.soft is None else self.soft

    @cached_property
    def intervals(self) -> Tensor:
        """The usual seconds from one frame to the next in each sequence, shape (N,)."""
        return usual_intervals(self.times, self.lengths)

    @property
    def sparse(self) -> Tensor:
        """Which frames are of a sequence with a low frame rate, as bool, shape (F,)."""
        return self.intervals[segment_ids_of(self.lengths, len(self.times))] > _SPARSE_INTERVAL_S

    def longest_gaps(self, longest_s: float) -> Tensor:
        """The longest time between two frames that still counts as no break in each sequence.

        Args:
            longest_s: That time, in seconds, at an ordinary frame rate.

        Returns:
            ``longest_s``, or more where the frame rate is low, shape (N,).
        """
        needed = (_JITTER * self.intervals).where(self.intervals <= _MAX_INTERVAL_S, 0)
        return needed.where(self.intervals > _SPARSE_INTERVAL_S, 0).clamp(min=longest_s)

    def successors(self, longest_s: float, *, growth: float = 1.0) -> tuple[Tensor, Tensor]:
        """Which frames are followed, in their own sequence, within :meth:`longest_gaps`.

        Args:
            longest_s: As in :meth:`longest_gaps`.
            growth: The power of time by which the caller's measure of change grows between sparse
                frames. It is under 1 if the measure saturates when a limb moves far.

        Returns:
            That as bool, and the factor that scales a change toward the next frame to 25 frames a
            second, which is 0 for the others. Both have shape (F,).
        """
        segment_ids = segment_ids_of(self.lengths, len(self.times))
        interval = self.times.roll(-1) - self.times
        near = (interval > 0) & (interval < self.longest_gaps(longest_s)[segment_ids])
        followed = near & (segment_ids.roll(-1) == segment_ids)
        rate = _STANDARD_INTERVAL_S / interval
        return followed, rate.where(~self.sparse, rate**growth).where(followed, 0)
