"""The limits on input. Each is far above real use, and is checked before the work it bounds."""

from gaittorch.runtime.errors import DataError
from gaittorch.runtime.memory import format_bytes

MIN_FRAMES = 5  # Fewer are no walk.
MIN_BODY_HEIGHT = 8  # Pixels. A frame that shows anything smaller counts as blank.
MAX_PIXELS = 40_000_000  # An 8K frame has 33 million.
MAX_FRAMES = 100_000  # Over an hour at 25 a second.
MAX_FILE_BYTES = 1 << 30
MAX_EXPANSION = 10_000  # Deflate cannot pass 1,032 unless members overlap; xz and bzip2 can.


def check_pixels(height: int, width: int) -> None:
    if height * width > MAX_PIXELS:
        raise DataError(f"{width}x{height} pixels is over the limit of {MAX_PIXELS:,}")


def check_frames(count: int) -> None:
    if count > MAX_FRAMES:
        raise DataError(
            f"{count:,} frames is over the limit of {MAX_FRAMES:,}; cut it into shorter walks"
        )


def has_frames_shape(shape: tuple[int, ...]) -> bool:
    return len(shape) == 3 and min(shape[1:]) >= 8


def check_frames_shape(shape: tuple[int, ...]) -> None:
    if not has_frames_shape(shape):
        raise DataError(f"holds an array of shape {shape}, not (frames, height, width)")
    check_frames(shape[0])
    check_pixels(*shape[1:])


def check_file(size: int) -> None:
    if size > MAX_FILE_BYTES:
        raise DataError(
            f"{format_bytes(size)} is over the limit of {format_bytes(MAX_FILE_BYTES)} for one "
            "file; save the walk as an image for each frame"
        )


def check_expansion(unpacked: int, packed: int) -> None:
    if unpacked > MAX_EXPANSION * packed:
        raise DataError(
            f"expands over the limit of {MAX_EXPANSION:,} times its size; if you trust it, "
            "unpack it first"
        )
