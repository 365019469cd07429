import tracemalloc
import wave

import numpy as np
import pytest
import torch
from PIL import ExifTags, Image
from scipy import ndimage

import gaittorch
from gaittorch import GaitError, ops
from gaittorch.data import Walker
from gaittorch.data.discovery.layouts import discover
from gaittorch.data.readers.video import read_scene, read_video
from gaittorch.data.store import jobs
from tests.clips import crossing, empty, write_video
from tests.trees import masks_of, write_pickle

VIDEO, MASKS = crossing()


def energy(store):
    return gaittorch.extract(
        store, lambda b: ops.energy_image(b.masks, b.lengths), device="cpu"
    ).values


def overlap(first, second):
    return float(np.minimum(first, second).sum() / np.maximum(first, second).sum())


@pytest.fixture(scope="module")
def truth(tmp_path_factory):
    file = tmp_path_factory.mktemp("truth") / "alice/walk.pkl"
    write_pickle(file, MASKS)
    return energy(gaittorch.load(file, cache=False))[0].numpy()


@pytest.fixture
def load(tmp_path):
    def load(frames, name="walk.mp4", background="auto", **options):
        file = write_video(tmp_path / "alice" / name, frames, **options)
        return gaittorch.load(file, background=background)

    return load


def test_the_estimated_background_is_the_median(device):
    frames = 100 + torch.randint(-1, 2, (7, 40, 40)) * (torch.rand(7, 40, 40) < 0.3) * 50
    torch.testing.assert_close(
        ops.estimate_background(frames.to(device)).cpu(), frames.float().median(0).values
    )


def test_neighbours_must_be_other_frames():
    with pytest.raises(GaitError, match="gap must be"):
        ops.difference_neighbours(torch.zeros(5, 9, 9), gap=0)


def test_bytes_and_floats_give_the_same_masks_even_against_a_far_brighter_scene(device):
    frames, wall = torch.from_numpy(VIDEO[40:44]).to(device), torch.from_numpy(empty(1)).to(device)
    dark = frames // 8
    dark[:, 20:40, 20:40] = 255  # At the scene's exposure this lamp is far beyond white.
    for film in frames, dark:
        masks = ops.subtract_background(film, wall)
        assert torch.equal(masks, ops.subtract_background(film.double(), wall.float()))
        assert overlap(masks[:, :, 44:].cpu().numpy(), MASKS[40:44, :, 44:]) > 0.8
    assert masks[:, 22:38, 22:38].all()


def test_exposure_drift_specks_and_a_soft_shadow_are_removed(device):
    frames, masks = VIDEO[40:60].astype(float), MASKS[40:60]
    shadow = ndimage.gaussian_filter(np.roll(masks, 30, 2).astype(float), (0, 4, 4))
    frames *= (1 - 0.35 * shadow * ~masks) * np.linspace(0.8, 1.1, 20)[:, None, None]
    frames[:, [5, 12, 110], 3::31] = 255
    inputs = torch.tensor(frames).float(), torch.tensor(empty(1)[0])
    found = ops.subtract_background(*(part.to(device) for part in inputs)).cpu().numpy()
    assert overlap(found, masks) > 0.8
    assert (found & ~ndimage.binary_dilation(masks, np.ones((1, 9, 9)))).sum() < 0.01 * masks.sum()


@pytest.mark.parametrize(
    ("background", "least"), [("estimate", 0.8), ("neighbours", 0.55), ("scene.png", 0.8)]
)
def test_each_kind_of_differencing_finds_the_walker(
    background, least, load, truth, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    Image.fromarray(empty(1)[0]).resize((480, 240)).save("scene.png")
    store = load(VIDEO, background=background)
    assert len(store) == 1
    assert overlap(energy(store)[0].numpy(), truth) > least


def test_a_clip_is_cut_into_passes_and_direction_does_not_matter(load):
    wide, _ = crossing(frames=170)
    back = np.where(crossing(frames=170)[1][:, :, ::-1], wide[:, :, ::-1], empty(1))
    store = load(np.concatenate([wide, empty(20), back]))
    assert [(walk.part, walk.mirrored) for walk in store.walks] == [(1, False), (2, True)]
    assert overlap(*energy(store).numpy()) > 0.9
    geometry = next(store.batches()).geometry
    assert geometry.left.min() > 0
    assert geometry.right.max() < 240
    assert "cut-off frame" in {skip.kind for skip in store.skips}


def test_black_bars_cut_a_walker_off_as_the_edge_does(load):
    wide, _ = crossing(frames=170)
    plain, barred = load(wide), load(np.pad(wide, ((0, 0), (0, 0), (40, 40))), "barred.mp4")
    assert barred.walks[0].frames == pytest.approx(plain.walks[0].frames, abs=6)


def test_turning_back_in_view_starts_a_new_pass(load):
    assert [walk.mirrored for walk in load(np.concatenate([VIDEO, VIDEO[::-1]])).walks] == [
        False,
        True,
    ]


@pytest.mark.parametrize("turns", [1, 2, 3])
def test_a_phones_rotation_is_undone(turns, load, truth):
    store = load(np.rot90(VIDEO, -turns, (1, 2)), "walk.mov", rotation=90 * turns)
    assert overlap(energy(store)[0].numpy(), truth) > 0.8


@pytest.mark.parametrize("turns", [0, 1, 2, 3])
def test_a_mirrored_clip_is_shown_as_a_player_shows_it(turns, tmp_path):
    shown = VIDEO[20:22]
    stored = np.rot90(shown[:, :, ::-1], -turns, (1, 2))  # A player turns it, and then mirrors it.
    file = write_video(tmp_path / "a.mov", stored, rotation=90 * turns, mirror=True)
    read = np.stack([frame.pixels for frame in read_video(file, print)])
    assert abs(read.astype(int) - shown)[MASKS[20:22]].mean() < 8


@pytest.mark.parametrize("colorspace", [1, 8, 9, 10, 11, 14])  # 8 is YCgCo.
def test_a_clip_in_any_colour_space_gives_its_brightness(colorspace, tmp_path):
    import av

    file = write_video(tmp_path / "a.mp4", VIDEO[:2], colorspace=colorspace)
    with av.open(file) as container:
        assert next(container.decode(video=0)).colorspace == colorspace
    read = np.stack([frame.pixels for frame in read_video(file, print)])
    assert abs(read.astype(int) - VIDEO[:2]).mean() < 4


@pytest.mark.parametrize("name", ["walk.ts", "walk.m2ts", "walk.flv"])
def test_a_recorders_container_gives_the_same_frames(name, tmp_path):
    clips = [write_video(tmp_path / file, VIDEO[:30]) for file in (name, "walk.mp4")]
    problems = []
    read, expected = (list(read_video(clip, problems.append)) for clip in clips)
    assert [frame.seconds for frame in read] == pytest.approx(np.arange(30) / 25)
    assert abs(read[-1].pixels.astype(int) - expected[-1].pixels).mean() < 2
    assert not problems
    assert [record.path for record in discover(clips[0]).records] == [name]


@pytest.mark.parametrize("form", ["16-bit", "12-bit", "float", "turned"])
def test_a_picture_of_the_scene_is_the_same_however_it_was_saved(form, tmp_path):
    wall, file = empty(1)[0], tmp_path / ("scene.tif" if form == "float" else "scene.png")
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6 if form == "turned" else 1
    pixels = {
        "16-bit": wall.astype(np.uint16) * 257,
        "12-bit": wall.astype(np.uint16) * 16,
        "float": wall / np.float32(255),
        "turned": np.rot90(wall),
    }
    Image.fromarray(pixels[form]).save(file, exif=exif)
    np.testing.assert_allclose(read_scene(file, wall.shape)[0], wall.astype(int), atol=1)


def test_the_black_around_a_video_of_masks_is_not_taken_for_bars(load, truth):
    rows = np.flatnonzero(MASKS.any((0, 2)))
    tight = MASKS[:, rows[0] : rows[0] + len(rows) + len(rows) % 2]
    store = load(np.pad(tight, ((0, 0), (30, 30), (0, 0))) * np.uint8(255))
    assert overlap(energy(store)[0].numpy(), truth) > 0.8


@pytest.mark.parametrize("kept", [1.0, 0.4])
def test_sixty_frames_a_second_and_a_variable_rate_keep_true_time(kept, load):
    video, _ = crossing(frames=240, fps=60)
    chosen = np.flatnonzero(np.random.default_rng(0).random(240) < kept)
    batch = next(load(video[chosen], times=chosen / 60).batches())
    period = ops.gait_period(batch.masks, batch.lengths, batch.times)
    assert period.tolist() == pytest.approx([Walker.sample(1).period()], rel=0.03)
    assert batch.times.diff().min() > 1 / 35


def test_a_large_frame_keeps_its_geometry_in_original_pixels(load):
    video, masks = crossing(frames=45, size=(480, 640))
    batch = next(load(video).batches())
    expected = ops.locate_body(torch.tensor(masks))
    assert (batch.geometry.height - expected.height[batch.numbers - 1]).abs().median() < 5


def test_casia_b_video_uses_its_empty_scene_for_a_frontal_walk(tmp_path):
    video, masks = crossing(frames=60, view=0)
    write_video(tmp_path / "001-nm-01-000.avi", video, codec="mpeg4")
    with pytest.raises(GaitError, match="--background"):
        gaittorch.load(tmp_path)
    write_video(tmp_path / "001-bkgrd-000.avi", empty(10), codec="mpeg4")
    store = gaittorch.load(tmp_path)
    assert [walk.name for walk in store.walks] == ["001/nm-01/000"]
    assert (
        overlap(masks_of(store).numpy().mean(0), ops.align(torch.tensor(masks)).numpy().mean(0))
        > 0.8
    )


def two_people(offset):
    other, masks = (np.roll(part, offset, 2) for part in crossing(2))
    return np.where(masks, other, VIDEO)


def panning():
    wall = ndimage.gaussian_filter(np.random.default_rng(0).normal(110, 120, (120, 600)), 2)
    still = {"frames": 80, "size": (120, 240)}
    walker = Walker.sample(1)
    walls = np.stack([wall[:, 300 - 2 * k : 540 - 2 * k] for k in range(80)])
    return np.where(walker.render(**still), walker.render(grey=True, **still), walls)


def sliding_box():
    frames = empty(100)
    for number, frame in enumerate(frames):
        frame[30:90, 10 + 2 * number : 28 + 2 * number] = 20
    return frames


@pytest.mark.parametrize(
    ("frames", "message"),
    [
        (lambda: empty(60), "no walker was found"),
        (lambda: two_people(50), "several people"),
        (lambda: two_people(16), "several people"),
        (panning, "camera moves"),
        (sliding_box, "no moving legs"),
        (lambda: np.concatenate([empty(30), VIDEO[40:58], empty(30)]), "less than one gait cycle"),
        (lambda: VIDEO[:, :90], "cut off"),
    ],
)
def test_a_clip_that_cannot_be_used_names_the_cause(frames, message, load):
    with pytest.raises(GaitError, match=message):
        load(frames())


def test_a_cut_off_file_gives_what_it_holds_or_names_the_cause(tmp_path, truth):
    for name in "walk.avi", "walk.mp4":
        file = write_video(tmp_path / "alice" / name, VIDEO, codec="mpeg4")
        file.write_bytes(file.read_bytes()[: file.stat().st_size * 2 // 3])
    with wave.open(str(tmp_path / "alice/sound.avi"), "w") as sound:
        sound.setparams((1, 2, 8000, 0, "NONE", ""))
        sound.writeframes(bytes(8000))
    store = gaittorch.load(tmp_path)
    reasons = {skip.path: skip.reason for skip in store.skips if skip.reason}
    assert "cut off" in reasons["alice/walk.avi"]
    assert "cut off" in reasons["alice/walk.mp4"]
    assert "no video stream" in reasons["alice/sound.avi"]
    (image,) = energy(store).numpy()
    assert overlap(image, truth) > 0.75


@pytest.mark.parametrize("name", ["walk.mkv", "walk.avi"])
def test_a_whole_clip_keeps_its_times_and_a_cut_off_one_is_named(name, tmp_path):
    file, complaints = write_video(tmp_path / name, VIDEO), []
    times = [frame.seconds for frame in read_video(file, complaints.append)]
    np.testing.assert_allclose(times, np.arange(len(VIDEO)) / 25, atol=1e-6)
    assert not complaints
    file.write_bytes(file.read_bytes()[: file.stat().st_size * 7 // 10])
    assert 0 < len([*read_video(file, complaints.append)]) < len(VIDEO)
    assert ["cut off" in complaint for complaint in complaints] == [True]


def test_a_title_that_is_not_utf_8_does_no_harm(tmp_path):
    file = write_video(tmp_path / "walk.avi", VIDEO[:9], codec="mpeg4", title="Zoe walks")
    saved = file.read_bytes()
    assert b"Zoe walks" in saved
    file.write_bytes(saved.replace(b"Zoe walks", "Zoë walks".encode("latin-1")))
    assert [frame.number for frame in read_video(file, pytest.fail)] == [*range(1, 10)]


def test_a_playlist_under_a_videos_name_is_not_followed(tmp_path):
    write_video(tmp_path / "private.mp4", VIDEO)
    (tmp_path / "walk.avi").write_text("ffconcat version 1.0\nfile private.mp4\n")
    with pytest.raises(GaitError, match="not a video"):
        gaittorch.load(tmp_path / "walk.avi")


def test_a_repack_that_stopped_within_a_long_clip_is_not_read_as_a_mixture(tmp_path, monkeypatch):
    monkeypatch.setattr(jobs, "MAX_SHARD_FRAMES", 20)
    file = write_video(tmp_path / "alice/long.mp4", np.concatenate([VIDEO, empty(15)] * 2))
    second = gaittorch.pack(file, tmp_path / "store").shards[1].path
    before = second.read_bytes()
    file.touch()
    gaittorch.pack(file, tmp_path / "store")
    second.write_bytes(before)
    with pytest.raises(GaitError, match="unfinished"):
        gaittorch.load(tmp_path / "store")


@pytest.mark.slow
def test_a_long_clip_needs_no_more_memory_than_a_short_one(tmp_path, monkeypatch):
    monkeypatch.setattr(jobs, "MAX_SHARD_FRAMES", 150)
    peaks = []
    for passes in 3, 12:
        file = write_video(
            tmp_path / f"alice/{passes}.mp4", np.concatenate([VIDEO, empty(15)] * passes)
        )
        tracemalloc.start()
        store = gaittorch.load(file)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
        assert [walk.part for walk in store.walks] == [*range(1, passes + 1)]
    assert peaks[1] < 1.15 * peaks[0]
    monkeypatch.setattr(jobs, "prepare_video", None)
    assert gaittorch.load(file).walks == store.walks


def test_people_are_recognised_from_video_by_masks_or_grey(tmp_path):
    for person in 1, 2, 3:
        for take in 0, 1:
            frames = crossing(person, take=take)[0], empty(20)
            write_video(tmp_path / f"p{person}/walk{take}.mp4", np.concatenate(frames))
    for method, settings in ("flbp-svm", {}), ("stps-svm", {"source": "grey"}):
        result = gaittorch.evaluate(tmp_path, method, "leave-one-out", settings=settings)
        assert (result.rank1, result.probes) == ({"all": 100}, {"all": 6})


@pytest.mark.cuda
def test_a_gpu_segments_as_the_cpu_does(tmp_path):
    file = write_video(tmp_path / "alice/walk.mp4", VIDEO)
    cpu, cuda = (
        energy(gaittorch.pack(file, tmp_path / name, device=name)) for name in ("cpu", "cuda")
    )
    assert overlap(cpu.numpy(), cuda.numpy()) > 0.99


def test_a_preview_is_drawn_for_a_good_clip_a_failed_one_and_a_store(tmp_path, store):
    clips = (
        write_video(tmp_path / f"alice/${k}$.mp4", v) for k, v in enumerate((VIDEO, two_people(50)))
    )
    texts = []
    for data in *clips, store:
        gaittorch.preview(data, tmp_path / "preview.svg")
        texts.append((tmp_path / "preview.svg").read_text())
    stages = "Mask", "One gait cycle", "Motion", "HOG of", "Power spectrum", "several people"
    assert [[stage in text for stage in stages] for text in texts] == [
        [True, True, True, True, True, False],
        [True, False, False, False, False, True],
        [False, True, True, True, True, False],
    ]
