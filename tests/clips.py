"""Synthetic video files, for the tests of reading them."""

from fractions import Fraction

import numpy as np

from gaittorch.data import Walker
from gaittorch.data.synthetic.walkers import scene

SIZE = (120, 240)


def crossing(person=1, frames=100, **options):
    """Grey video of a walker who crosses leftward, and the true masks."""
    options = {"frames": frames, "size": SIZE, "travel": True, **options}
    walker = Walker.sample(person)
    return walker.render(grey=True, **options).numpy(), walker.render(**options).numpy()


def empty(frames):
    return np.repeat(scene(SIZE).numpy()[None], frames, 0)


def write_video(file, frames, times=None, rotation=0, codec="libx264", title="walk", **tags):
    """``tags`` may ask a player for a ``mirror`` image, or give FFmpeg's ``colorspace``."""
    import av

    file.parent.mkdir(parents=True, exist_ok=True)
    with av.open(str(file), "w") as container:
        container.metadata["title"] = title
        stream = container.add_stream(codec, 25)
        encoder = stream.codec_context
        encoder.height, encoder.width = frames.shape[1:]
        encoder.options = {"crf": "18"} if codec == "libx264" else {"qmax": "3"}
        if times is not None:
            encoder.time_base = Fraction(1, 6000)
        if rotation or "mirror" in tags:
            stream.set_display_rotation(rotation, hflip=tags.get("mirror", False))
        if "colorspace" in tags:
            encoder.colorspace = tags["colorspace"]
        for number, pixels in enumerate(frames):
            frame = av.VideoFrame.from_ndarray(np.ascontiguousarray(pixels, np.uint8), "gray")
            frame.pts = number if times is None else round(times[number] * 6000)
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return file
