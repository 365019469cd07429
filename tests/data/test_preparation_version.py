"""Packed frames are reused until the preparation's version rises, so it must when they change."""

import hashlib

import numpy as np
from PIL import Image

import gaittorch
from gaittorch.data.preparation.version import PREPARATION_VERSION
from gaittorch.data.store import jobs
from tests.trees import write_frames, write_lab, write_pickle

# What each version made of the samples below, oldest first. Only ever add to it.
FINGERPRINTS = ["cc9edb7c888d1e73", "dd633a49132eca21"]


def stick_walker(frames=70, height=96, width=200):
    """Drawn in whole numbers, so that it is the same on every machine. It walks rightward."""
    y, x = np.mgrid[:height, :width]
    images = np.zeros((frames, height, width), np.uint8)
    for number, image in enumerate(images):
        dx, swing = x - 25 - 2 * number, abs(number % 28 - 14) - 7
        head = dx**2 + (y - 18) ** 2 < 36
        torso = (abs(dx) < 7) & (y >= 22) & (y < 52)
        legs = (abs(abs(dx) - abs(swing) * (y - 50) // 14) < 4) & (y >= 50) & (y < 84)
        image[head | torso | legs] = 255
    return images


def write_video(file, frames):
    import av

    file.parent.mkdir(parents=True)
    with av.open(str(file), "w") as container:
        stream = container.add_stream("ffv1", 25, height=96, width=200, pix_fmt="gray")
        for pixels in frames:
            container.mux(stream.encode(av.VideoFrame.from_ndarray(pixels, "gray")))
        container.mux(stream.encode())


def test_the_version_rises_whenever_the_packed_output_changes(tmp_path):
    frames = stick_walker()
    flawed = frames.copy()
    flawed[3], flawed[5, 2:4, 190:192], flawed[9] = 0, 255, np.roll(frames[9], -40, 1)
    write_frames(tmp_path / "lab/ann/plain", flawed)
    write_frames(tmp_path / "lab/ann/inverted", 255 - frames[::-1], "{}.bmp")
    write_frames(tmp_path / "lab/bob/large", frames[:20].repeat(3, 1).repeat(3, 2))
    write_pickle(tmp_path / "lab/bob/pickled.pkl", frames[:, :, ::-1] // 255)
    parts = 255 - np.arange(96, dtype=np.uint8)[:, None] // 32 * 90
    write_frames(tmp_path / "lab/bob/parts", frames[:20] // 255 * parts)
    write_video(tmp_path / "lab/cy/clip.mkv", 160 - frames // 2)
    centred = np.stack([np.roll(frame, -2 * n, 1)[:, :50] for n, frame in enumerate(frames)])
    energy = (centred.sum(0, dtype=int) // len(frames)).astype(np.uint8)
    (tmp_path / "energy/001/nm-01").mkdir(parents=True)
    Image.fromarray(energy).save(tmp_path / "energy/001/nm-01/001-nm-01-090.png")

    state = hashlib.sha256()
    for name, soft in ("lab", False), ("lab", True), ("energy", False):
        store = gaittorch.pack(tmp_path / name, tmp_path / f"{name}{soft}", soft=soft, workers=1)
        assert all(walk.frames for walk in store.walks)
        state.update(repr([[*vars(walk).values()] for walk in store.walks]).encode())
        state.update(repr([(skip.kind, skip.path, skip.count) for skip in store.skips]).encode())
        for shard in store.shards:
            for _, values in sorted(shard.arrays().items()):
                state.update((values.double() * 100).round().long().numpy().tobytes())
    fingerprint = state.hexdigest()[:16]
    assert (len(FINGERPRINTS), FINGERPRINTS[-1]) == (PREPARATION_VERSION, fingerprint), (
        f"raise PREPARATION_VERSION by one, and add {fingerprint!r} to FINGERPRINTS"
    )


def test_only_a_new_version_decodes_the_data_again(tmp_path, monkeypatch):
    lab = write_lab(tmp_path / "lab")

    def written_at():
        return [shard.path.stat().st_ino for shard in gaittorch.load(lab, workers=1).shards]

    first = written_at()
    monkeypatch.setattr("gaittorch.runtime.files.PACKAGE", tmp_path)  # As if all source changed.
    gaittorch.runtime.files.code_digest.cache_clear()
    try:
        assert written_at() == first
    finally:
        gaittorch.runtime.files.code_digest.cache_clear()
    monkeypatch.setattr(jobs, "PREPARATION_VERSION", PREPARATION_VERSION + 1)
    assert written_at() != first
