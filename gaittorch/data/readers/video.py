"""Reading video as a stream of upright grey frames. PyAV is imported only here, on first use."""

from collections.abc import Callable, Iterator
from contextlib import closing
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from gaittorch.data.readers.damage import report_damage
from gaittorch.data.readers.filenames import is_image
from gaittorch.data.readers.images import decode_photograph
from gaittorch.data.readers.limits import check_file, check_pixels
from gaittorch.runtime.errors import DataError

# Frames are shrunk to this on their shorter side, which leaves a walker well over 64 pixels tall.
WORKING_SIDE = 360
_MIN_INTERVAL_S = 0.028  # Thins 50, 60 or 120 frames a second to 25 or 30.
_UNSPECIFIED_COLOUR_SPACE = 2
# Files that only name other files or addresses, such as playlists, are not followed.
_OPTIONS = {
    "format_whitelist": "avi,mov,matroska,mpeg,mpegts,mpegvideo,asf,flv,mp3,wav",
    "protocol_whitelist": "file",
}


class VideoFrame(NamedTuple):
    """A picture, its number in the file from 1, its time, and the factor that it was shrunk by."""

    number: int
    seconds: float
    shrink: float
    pixels: NDArray[np.uint8]


def read_video(file: Path, complain: Callable[[str], None]) -> Iterator[VideoFrame]:
    """Every frame that can be decoded. ``complain`` is told if that is not the whole file."""
    with report_damage("cannot be decoded", advice="; convert it to H.264"):
        yield from _frames(file, complain)


def _frames(file: Path, complain: Callable[[str], None]) -> Iterator[VideoFrame]:
    import av

    try:
        container = av.open(f"file:{file}", container_options=_OPTIONS)
    except av.FFmpegError as error:
        cause = error.strerror if isinstance(error, OSError) else "not a video, or cut off"
        raise DataError(str(cause)) from error
    with container:
        if not container.streams.video:
            raise DataError("has no video stream")
        stream = container.streams.video[0]
        interval = 1 / float(stream.guessed_rate or 25)
        reformatter = av.video.reformatter.VideoReformatter()
        number, seconds, kept, damaged = 0, -interval, -np.inf, False
        origin, size = None, None
        for picture in _pictures(container, stream, av.FFmpegError):
            if picture is None or picture.is_corrupt:
                damaged = True
                continue
            number += 1
            # AVI keeps no times of display. FFmpeg makes some up, in the order of decoding.
            ticks = picture.dts if container.format.name == "avi" else picture.pts
            time = None if ticks is None else float(ticks * stream.time_base)
            origin = time if origin is None else origin
            claimed = -np.inf if time is None else time - (origin or 0)
            seconds = claimed if claimed > seconds else seconds + interval
            if seconds - kept < _MIN_INTERVAL_S:
                continue
            kept = seconds
            if size is None:
                check_pixels(picture.height, picture.width)
                wide = picture.width * float(stream.sample_aspect_ratio or 1)
                shrink = max(min(wide, picture.height) / WORKING_SIDE, 1.0)
                size = round(wide / shrink), round(picture.height / shrink)
                matrix = _display_matrix(picture)
            if picture.format.components[0].is_luma:
                # FFmpeg will not convert some, such as YCgCo, but grey needs no colours.
                picture.colorspace = _UNSPECIFIED_COLOUR_SPACE
            grey = reformatter.reformat(picture, *size, "gray", interpolation="AREA").to_ndarray()
            yield VideoFrame(number, seconds, shrink, _orient(grey, matrix))
        if not number:
            raise DataError("a damaged video or an unknown codec: no frame can be decoded")
        if stream.duration is None:  # Matroska gives only the time at which the whole file ends.
            end = (origin or 0) + seconds + interval
            damaged |= end < 0.9 * (container.duration or 0) / av.time_base
        declared = float((stream.duration or 0) * (stream.time_base or 0))
        ends_early = seconds < 0.9 * max(declared, stream.frames * interval)
        if damaged or (ends_early and number < 0.9 * stream.frames):
            complain(f"damaged or cut off; {seconds + interval:.1f} s could be read")


def _display_matrix(picture: Any) -> NDArray[np.int32]:
    """The 2x2 matrix that takes a stored (x, y) to where a player shows it."""
    stored = picture.side_data.get("DISPLAYMATRIX")
    if stored is None:
        return np.eye(2, dtype=np.int32)
    return np.frombuffer(bytes(stored), np.int32).reshape(3, 3)[:2, :2]


def _orient(pixels: NDArray[Any], matrix: NDArray[np.int32]) -> NDArray[np.uint8]:
    """An angle alone would not do: it cannot tell a mirror from half a turn."""
    (x_to_x, x_to_y), (y_to_x, y_to_y) = matrix.tolist()
    if abs(x_to_y) > abs(x_to_x):
        pixels, dx, dy = pixels.T, y_to_x, x_to_y
    else:
        dx, dy = x_to_x, y_to_y
    return pixels[:: -1 if dy < 0 else 1, :: -1 if dx < 0 else 1]


def _pictures(container: Any, stream: Any, failure: type[Exception]) -> Iterator[Any]:
    """Decoded frames, with ``None`` wherever the file is damaged."""
    try:
        for packet in container.demux(stream):
            try:
                yield from packet.decode()
            except failure:
                yield None
    except failure:
        yield None


def read_scene(file: Path, shape: tuple[int, ...]) -> NDArray[np.uint8]:
    """Frames of the empty scene, from a picture or a clip, at the ``shape`` of a video's frames."""
    try:
        if is_image(file.name):
            check_file(file.stat().st_size)
            pictures = [Image.fromarray(decode_photograph(file.read_bytes()))]
        else:
            with closing(read_video(file, lambda problem: None)) as frames:  # type: ignore[type-var]
                pictures = [Image.fromarray(frame.pixels) for frame in islice(frames, 0, 45, 5)]
    except (OSError, DataError) as error:
        raise DataError(f"its background {file} cannot be read ({error})") from error
    height, width = shape
    if abs(pictures[0].width * height / (pictures[0].height * width) - 1) > 0.02:
        raise DataError(f"its background {file} has other proportions than the video")
    resized = [picture.resize((width, height), Image.Resampling.BOX) for picture in pictures]
    return np.array(resized)
