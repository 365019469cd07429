"""Kills, full disks, runs that meet, and bits that flip."""

import os
import random
import shutil
import signal
import sys
import threading
import time

import pytest
import torch

import gaittorch
from gaittorch import GaitError, Gallery, Model
from gaittorch.gallery.files import GalleryContents
from tests.processes import ended, start
from tests.trees import masks_of

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(sys.platform != "linux", reason="forks and kills processes"),
]
resource = pytest.importorskip("resource")
FILE_EVENTS = ("open", "os.rename", "os.remove", "os.mkdir")


def pack(walkers, folder, subjects):
    gaittorch.pack(walkers, folder / "out", subjects=subjects, views="090", workers=1)


def train(walkers, folder, subjects):
    options = {"subjects": subjects, "views": "090", "workers": 1, "device": "cpu"}
    gaittorch.train(walkers, "flbp-svm", **options).save(folder / "out")


def enroll(walkers, folder, subjects):
    options = {"subjects": subjects, "views": "090", "workers": 1, "device": "cpu"}
    gaittorch.enroll(folder / "out", walkers, method="gei-nn", **options)


def state(job, folder):
    """All that the output holds. Raises if it is damaged."""
    if job is pack:
        return masks_of(gaittorch.load(folder / "out")).numpy().tobytes()
    if job is train:
        return Model.load(folder / "out").learned["mean"].numpy().tobytes()
    contents = GalleryContents.read(folder / "out")
    return contents.entries, contents.templates.numpy().tobytes()


def killed(job, walkers, folder, events, seconds):
    """Die at so many operations on files in ``folder``, or after so long."""

    def count(event, arguments):
        nonlocal events
        if event in FILE_EVENTS and str(folder) in str(arguments[0]) and not (events := events - 1):
            os.kill(os.getpid(), signal.SIGKILL)

    sys.addaudithook(count)
    timer = threading.Timer(seconds, os.kill, (os.getpid(), signal.SIGKILL))
    timer.daemon = True
    timer.start()
    job(walkers, folder, "1-4")


def on_a_full_disk(job, walkers, folder, size):
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, size))
    with pytest.raises((OSError, GaitError), match=r"too large|No usable temporary"):
        job(walkers, folder, "1-4")


@pytest.fixture(params=[pack, train, enroll])
def trial(request, walkers, tmp_path, monkeypatch):
    """A job, and a check of it under a fault, on top of an earlier run's output."""
    job = request.param

    def run(name, subjects):
        (tmp_path / name).mkdir(exist_ok=True)
        monkeypatch.setenv("GAITTORCH_CACHE", str(tmp_path / name / "cache"))
        job(walkers, tmp_path / name, subjects)
        return state(job, tmp_path / name)

    before = run("before", "1-2")
    begun = time.perf_counter()
    after = run("clean", "1-4")
    seconds = time.perf_counter() - begun

    def check(fault, *arguments):
        folder = shutil.copytree(tmp_path / "before", tmp_path / "faulty")
        (code,) = ended(start(fault, job, walkers, folder, *arguments, cache=str(folder / "cache")))
        assert state(job, folder) in (before, after)
        assert run("faulty", "1-4") == after
        assert job is train or not [*(folder / "out").glob(".*.partial")]
        shutil.rmtree(folder)
        return code

    return check, seconds


def test_a_kill_at_any_moment_loses_nothing_and_the_rerun_equals_a_clean_run(trial):
    (check, seconds), draw, kills = trial, random.Random(0), 0
    for attempt in range(100):
        moment = (draw.randint(1, 12), 99) if attempt % 2 else (-1, draw.uniform(0, seconds))
        if (kills := kills + (check(killed, *moment) == -signal.SIGKILL)) == 20:
            return
    pytest.fail(f"only {kills} runs were killed")


def test_a_full_disk_is_an_error_and_loses_nothing(trial):
    assert [trial[0](on_a_full_disk, size) for size in (0, 9000)] == [0, 0]


def extraction(walkers, file, subjects):
    options = {"subjects": subjects, "workers": 1, "device": "cpu", "memory": "2MB"}
    torch.save(
        gaittorch.extract(walkers, "gei-nn", **options).table.read(torch.device("cpu")), file
    )


def test_runs_that_share_a_cache_get_what_they_would_alone(walkers, tmp_path):
    choices = "1-8", "1-8", "3-6"
    runs = [start(extraction, walkers, tmp_path / str(n), who) for n, who in enumerate(choices)]
    assert ended(*runs) == [0, 0, 0]
    for number, who in enumerate(choices):
        for cache in True, False:
            expected = gaittorch.extract(walkers, "gei-nn", subjects=who, device="cpu", cache=cache)
            assert torch.equal(torch.load(tmp_path / str(number)), expected.values)


def flip(file, place):
    data = bytearray(file.read_bytes())
    data[data.index(place) if isinstance(place, bytes) else place] ^= 1
    file.write_bytes(data)


@pytest.mark.parametrize("place", [-1, -5000, b"nm"])
def test_one_flipped_bit_is_named_as_damage(place, walkers, tmp_path):
    shard = gaittorch.pack(walkers, tmp_path / "store", subjects="1-2").shards[1].path
    expected = masks_of(gaittorch.load(tmp_path / "store"))
    gaittorch.train(tmp_path / "store", "gei-lda").save(tmp_path / "model")
    gaittorch.enroll(tmp_path / "gallery", tmp_path / "store", method="gei-nn")
    for file, read in [
        (shard, lambda: gaittorch.extract(tmp_path / "store", "gei-nn")),
        (tmp_path / "model", lambda: Model.load(tmp_path / "model")),
        (tmp_path / "gallery/people.safetensors", lambda: Gallery(tmp_path / "gallery").people),
    ]:
        flip(file, b"002" if place == b"nm" and file != shard else place)
        with pytest.raises(GaitError, match="damaged") as error:
            read()
        assert file.name in str(error.value)
    assert torch.equal(masks_of(gaittorch.pack(walkers, shard.parent, subjects="1-2")), expected)


def test_a_flipped_bit_in_the_cache_is_made_again(walkers, cache):
    expected = gaittorch.extract(walkers, "gei-nn", subjects="1").values
    files = [*cache.rglob("*.safetensors")]
    assert len(files) == 2
    for file in files:
        flip(file, -9000)
    assert torch.equal(gaittorch.extract(walkers, "gei-nn", subjects="1").values, expected)
