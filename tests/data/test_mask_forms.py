"""Masks as users really save them give the same frames as clean ones."""

import numpy as np
import pytest
import torch
from PIL import ExifTags, Image
from scipy import ndimage

import gaittorch
from gaittorch import GaitError
from tests.trees import masks_of, walk, write_frames, write_pickle

FRAMES = walk()


def palette(frame):
    image = Image.fromarray((frame == 0).astype(np.uint8), "P")
    image.putpalette([128, 0, 0, 0, 0, 0])
    return image


def layers(*planes):
    return lambda f: Image.fromarray(
        np.dstack([f if p is None else np.full_like(f, p) for p in planes])
    )


PARTS = (1 + np.arange(96, dtype=np.uint8) // 16)[:, None]
# The dark ones fall below any threshold of brightness, and one is black as a grey.
COLOURS = [0, 0, 0, 0, 0, 128, 255, 255, 0, 0, 0, 2, 128, 0, 0, 0, 128, 0, 192, 192, 192]


def coloured_parts(frame, colours=COLOURS):
    image = Image.fromarray(frame // 255 * PARTS, "P")
    image.putpalette(colours)
    return image


def with_shadow(frame):
    """As OpenCV's background subtractors mark one."""
    return Image.fromarray(np.maximum(frame, np.roll(frame, 9, 1) // 255 * 127))


def on_its_side(name):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    return {"convert": lambda f: Image.fromarray(np.rot90(f)), "name": name, "exif": exif}


FORMS = {
    "0/1": {"convert": lambda f: Image.fromarray(f // 255)},
    "0/254": {"convert": lambda f: Image.fromarray(f // 255 * 254)},
    "black on white": {"convert": lambda f: Image.fromarray(255 - f)},
    "1-bit": {"convert": lambda f: Image.fromarray(f > 0)},
    "palette": {"convert": palette},
    "rgb": {"convert": layers(None, None, None)},
    "green": {"convert": layers(0, None, 0)},
    "opaque alpha": {"convert": layers(None, None, None, 255)},
    "alpha only": {"convert": layers(0, 0, 0, None)},
    "16-bit": {"convert": lambda f: Image.fromarray(f.astype(np.uint16) * 257)},
    "16-bit 0/1": {"convert": lambda f: Image.fromarray(f.astype(np.uint16) // 255)},
    "float": {"convert": lambda f: Image.fromarray(f / np.float32(255)), "name": "{}.tif"},
    "jpeg": {"name": "{}.jpg", "quality": 80},
    "part labels": {
        "convert": lambda f: Image.fromarray(
            f // 255 * (1 + np.arange(96, dtype=np.uint8)[:, None] // 8)
        )
    },
    "palette parts": {"convert": coloured_parts},
    "parts on white": {"convert": lambda f: coloured_parts(f, [255] * 3 + COLOURS[3:])},
    "rgb parts": {"convert": lambda f: coloured_parts(f).convert("RGB")},
    "grey parts": {"convert": lambda f: Image.fromarray(f // 255 * (255 - PARTS // 2 * 70))},
    "marked shadow": {"convert": with_shadow},
    "marked shadow in a palette": {"convert": lambda f: with_shadow(f).quantize(3)},
    "exif png": on_its_side("{}.png"),
    "exif jpeg": on_its_side("{}.jpg") | {"quality": 90},
    "bmp": {"name": "{}.bmp"},
    "pbm": {"convert": lambda f: Image.fromarray(f > 0), "name": "sil1{:04d}.pbm"},
    "upper case": {"name": "F{}.PNG"},
    "unpadded": {"name": "{}0.png"},
    "number first": {"name": "{}_cam2.png"},
    "wrong extension": {"name": "{}.png", "format": "BMP"},
}


@pytest.fixture
def packed(tmp_path):
    def pack(frames, label="other", **options):
        return gaittorch.load(write_frames(tmp_path / label / "alice" / "walk", frames, **options))

    return pack


@pytest.mark.parametrize("form", FORMS)
def test_every_form_of_mask_gives_the_same_frames(form, packed):
    store = packed(FRAMES, **FORMS[form])
    assert torch.equal(masks_of(store), masks_of(packed(FRAMES, "clean")))
    assert not store.skips


@pytest.mark.parametrize("dtype", [np.uint8, bool, np.float32, ">u2"])
def test_a_pickle_gives_the_same_frames_as_images(dtype, packed, tmp_path):
    write_pickle(tmp_path / "tree/001/nm-01/090/090.pkl", FRAMES.astype(dtype))
    assert torch.equal(masks_of(gaittorch.load(tmp_path / "tree")), masks_of(packed(FRAMES)))


@pytest.mark.parametrize("size", ["64x44", "32x21"])
def test_the_walking_direction_makes_no_difference(size, tmp_path):
    leftward, rightward = (
        gaittorch.pack(
            write_frames(tmp_path / name / "a/w", frames), tmp_path / f"{name}.s", size=size
        )
        for name, frames in (("left", FRAMES), ("right", FRAMES[:, :, ::-1]))
    )
    assert [store.walks[0].mirrored for store in (leftward, rightward)] == [False, True]
    assert (masks_of(leftward) != masks_of(rightward)).float().mean() < 0.002


def test_blank_and_cut_off_frames_are_counted_and_the_gap_is_kept(packed):
    frames = walk(frames=10)
    frames[4] = 0
    frames[9] = np.roll(frames[9], 3 - np.flatnonzero(frames[9].any(0)).mean().astype(int), 1)
    frames[9, :, 64:] = 0
    store = packed(frames)
    batch = next(store.batches())
    assert [(skip.kind, skip.count) for skip in store.skips] == [
        ("blank frame", 1),
        ("cut-off frame", 1),
    ]
    assert batch.numbers.tolist() == [1, 2, 3, 4, 6, 7, 8, 9]
    torch.testing.assert_close(batch.times, (batch.numbers - 1) / 25)
    assert batch.geometry.area.tolist() == (frames[batch.numbers - 1] > 0).sum((1, 2)).tolist()


def test_frames_cropped_tight_to_the_body_are_not_taken_for_cut_off(packed):
    crops = [frame[np.ix_(frame.any(1), frame.any(0))] for frame in FRAMES]
    assert torch.equal(masks_of(packed(crops)), masks_of(packed(FRAMES, "clean")))


def test_clock_readings_as_names_do_not_become_hours(tmp_path):
    for number, frame in enumerate(FRAMES):
        write_frames(tmp_path / "alice/walk", [frame], f"{1700000000000 + 40 * number}.png")
    torch.testing.assert_close(next(gaittorch.load(tmp_path).batches()).times, torch.arange(8) / 25)


def test_photographs_are_refused_as_such(packed):
    video = gaittorch.data.Walker.sample(1).render(frames=6, grey=True).numpy()
    with pytest.raises(GaitError, match="photograph"):
        packed(video)


@pytest.mark.parametrize("scene", ["horizon", "texture", "door"])
def test_a_thresholded_scene_is_no_silhouette(scene, packed):
    rows, columns = np.mgrid[:96, :128]
    noise = ndimage.gaussian_filter(np.random.default_rng(0).normal(size=(96, 128)), 3)
    dark = {
        "horizon": rows > 60,
        "texture": noise > 0.02,
        "door": (rows > 4) & (rows < 92) & (columns > 20) & (columns < 120) & (noise < 0.12),
    }
    with pytest.raises(GaitError, match="thresholded scene"):
        packed(np.where((FRAMES > 0) | dark[scene], 0, 255).astype(np.uint8))


def test_one_odd_file_costs_only_itself(packed, tmp_path):
    folder = write_frames(tmp_path / "odd/alice/walk", [FRAMES[0], *FRAMES[1:] // 255])
    random = np.random.default_rng(0)
    write_frames(folder, FRAMES[:1], "001 - Copy.png")
    write_frames(folder, [random.integers(256, size=(50, 60), dtype=np.uint8)], "IMG_2041.jpg")
    write_frames(folder, [random.integers(3, size=(96, 128), dtype=np.uint8)], "009.png")
    Image.fromarray(np.dstack([FRAMES[0], 0 * FRAMES[0]])).save(folder / "010.png")
    store = gaittorch.load(folder)
    assert torch.equal(masks_of(store), masks_of(packed(FRAMES)))
    counts = {skip.kind: skip.count for skip in store.skips}
    assert counts == {"stray path": 1, "photograph": 1, "blank frame": 2}


def test_energy_images_of_views_are_not_taken_for_frames(tmp_path):
    with pytest.raises(GaitError, match="an energy image for each view"):
        gaittorch.load(write_frames(tmp_path / "001/nm-01", FRAMES, "001-nm-01-{:03d}.png"))


def test_two_files_with_one_number_are_refused(tmp_path):
    write_frames(write_frames(tmp_path / "alice/walk", FRAMES), FRAMES, "{:03d}.bmp")
    with pytest.raises(GaitError, match=r"001\.png and 001\.bmp have the same frame number"):
        gaittorch.load(tmp_path)


@pytest.mark.parametrize(
    ("damage", "reason"),
    [
        (lambda data: b"", "empty"),
        (lambda data: b"<html>", "not an image"),
        (lambda data: data[:20], "damaged"),
        (lambda data: data[: len(data) // 2], "damaged"),
        (lambda data: data[:60] + bytes([data[60] ^ 16]) + data[61:], "damaged"),
        (lambda data: data[:16] + b"\0\1\0\0" * 2 + data[24:], "over the limit"),
    ],
)
def test_a_broken_image_is_named_and_the_rest_is_kept(damage, reason, tmp_path):
    file = write_frames(tmp_path / "alice/walk", FRAMES) / "003.png"
    file.write_bytes(damage(file.read_bytes()))
    store = gaittorch.load(tmp_path)
    assert store.walks[0].frames == 7
    assert [skip.path for skip in store.skips] == ["alice/walk/003.png"]
    assert reason in store.skips[0].reason
