"""The treadmill sets' layouts and protocols, on synthetic trees."""

import pytest
from PIL import Image

import gaittorch
from gaittorch.data import Walker
from tests.evaluation.test_evaluation import labels, rounds_of
from tests.trees import write_frames


def film(folder, person, fps, name="{:08d}.png", **options):
    masks = Walker.sample(person).render(frames=int(1.5 * fps), fps=fps, size=(64, 44), **options)
    write_frames(folder, masks.numpy(), name, Image.fromarray)


def test_treadmill_a_gives_a_table_of_speeds_in_numeric_order(tmp_path):
    for person in 1, 5, 34:
        for km in 2, 5, 10:
            for take, side in enumerate(("gallery", "probe")):
                film(
                    tmp_path / f"{person:05d}/{side}_{km}km",
                    person,
                    60,
                    speed=(km / 5) ** 0.5,
                    take=take,
                )
    store = gaittorch.load(tmp_path)
    assert next(store.batches()).times[1] == pytest.approx(1 / 60)
    for _, gallery, probes in rounds_of(store, "ou-treadmill-a"):
        assert (len(gallery), labels(gallery, "take")) == (3, {"gallery"})
        assert (len(probes), labels(probes, "take")) == (9, {"probe"})
    table = gaittorch.evaluate(store, "dynamics", "ou-treadmill-a").table()
    header, *rows = (line.split() for line in table.splitlines()[2:6])
    assert header[-4:-1] == [row[0] for row in rows] == ["2km", "5km", "10km"]
    assert [row[1 + k] for k, row in enumerate(rows)] == ["100.0"] * 3


def test_mobo_crosses_conditions_within_each_camera(tmp_path):
    for person in 4006, 4011:
        for take, walk in enumerate(("slowWalk", "fastWalk", "ball")):
            for camera, view in ("vr03_7", 90), ("vr05_7", 45):
                film(
                    tmp_path / f"0{person}/{walk}/{camera}",
                    person,
                    10,
                    "sil1{:04d}.pbm",
                    take=take,
                    view=view,
                )
    rounds = rounds_of(tmp_path, "mobo")
    assert len(rounds) == 6
    for _, gallery, probes in rounds:
        assert (len(gallery), len(probes), len(labels(gallery | probes, "view"))) == (2, 4, 1)
        assert not labels(gallery, "condition") & labels(probes, "condition")
