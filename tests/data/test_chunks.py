import numpy as np
import pytest

from gaittorch.data.readers.chunks import stack_in_chunks


@pytest.mark.parametrize("size", [(240, 320), (241, 331), (250, 334)])
def test_trimmed_windows_hold_every_pixel_of_their_frames(size):
    frames = np.zeros((5, *size), np.uint8)
    frames[1, 0, 0] = frames[2, -1, -1] = frames[3, 7, -1] = 1
    frames[4, 30:200, 101:150] = np.random.default_rng(0).integers(0, 256, (170, 49))
    (chunk,) = stack_in_chunks(enumerate(frames), 1 << 20)
    assert chunk.images.nbytes < frames.nbytes / 4
    for frame, window, corner in zip(frames, chunk.images, chunk.corners, strict=True):
        np.testing.assert_array_equal(np.argwhere(window) + corner, np.argwhere(frame))
        np.testing.assert_array_equal(window[window > 0], frame[frame > 0])
