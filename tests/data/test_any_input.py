"""Whatever a reader is given, it soon gives a result or a GaitError.

Input that has not been damaged must give a result. test_valid_input.py checks what it is.
"""

import os
import pickle
import struct
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pytest
import torch
from hypothesis import example, given
from hypothesis import strategies as st

import gaittorch
from gaittorch import GaitError, memory_budget
from gaittorch.data import Walk
from gaittorch.data.discovery.layouts import LAYOUTS
from gaittorch.data.preparation import image_sequences
from gaittorch.data.readers import limits
from gaittorch.data.readers.pickles import load_frames
from gaittorch.protocols import find_protocol
from gaittorch.protocols.splits import Splits
from tests.trees import masks_of, touch, walk, write_archive, write_frames, write_pickle

FRAMES = walk(frames=5, size=(24, 48))
PICKLE = pickle.dumps(FRAMES)
PATHS = [
    "001/nm-01/090/090.pkl",
    "001/nm-01/001-nm-01-090.png",
    "000-00/00001.png",
    "Seq00/0000024/1.png",
    "IDList_OULP-C1V1-A-55_Gallery.csv",
    "Silhouette_000-00/00001/1.png",
    "001-bkgrd-090.avi",
    "gaittorch-export.json",
]
words = st.sampled_from([*PATHS, "a", "train", "a.png", "a.zip", "a.pkl", "步 ²", "a\nb", "1.png"])
paths = st.lists(words, min_size=1, max_size=3).map("/".join)
edits = st.lists(st.tuples(st.integers(0, 1 << 16), st.integers(0, 4), st.binary(max_size=4)))


def edited(data, changes):
    data = bytearray(data)
    for place, length, new in changes:
        place %= len(data) + 1
        data[place : place + length] = new
    return bytes(data)


@contextmanager
def scratch(*, may_refuse):
    with TemporaryDirectory() as folder, suppress(GaitError if may_refuse else ()):
        yield Path(folder)


@example([], "manifest", False)
@example(PATHS[:1], None, False)
@given(st.lists(paths, max_size=5), st.none() | st.sampled_from(LAYOUTS), st.booleans())
def test_any_tree(names, layout, archived):
    with scratch(may_refuse=(names, layout) != (PATHS[:1], None)) as root:
        for name in names:
            with suppress(OSError):  # A file may already have the name of one of its folders.
                (touch(root, name) / name).write_bytes(PICKLE if name in PATHS[:1] else b"")
        if archived:
            write_archive(root / "all.zip", dict.fromkeys(names, PICKLE))
        walks = gaittorch.load(root, layout=layout, workers=1, cache=False).walks
        assert len({walk.id for walk in walks}) == len(walks)


@example([], "walks.csv")
@example([], PATHS[4])
@given(edits, st.sampled_from(["walks.csv", PATHS[4]]))
def test_any_manifest_or_id_list(changes, name):
    text = (
        b'path,subject,take\n"Seq00/0000024",001,1\n' if name == "walks.csv" else b"0000024,0,1,9\n"
    )
    with scratch(may_refuse=bool(changes)) as root:
        write_frames(root / "Seq00/0000024", FRAMES)
        (root / name).write_bytes(edited(text, changes))
        store = gaittorch.load(root / name if name == "walks.csv" else root, workers=1, cache=False)
        assert changes or [walk.frames for walk in store.walks] == [5]


KEYS = "name gallery probes probes.a division across diagonal folds train_subjects test_subjects"
VALUES = '"*" "[" "nm-01" "view" "holdout" "1-2" "3-999999999999" "1-9/0" [] [[1]] {} 001 -1 3 true'


@example({"probes.a": '"nm-02"'}, [])
@given(
    st.dictionaries(st.sampled_from(KEYS.split()), st.sampled_from(VALUES.split()), max_size=3),
    st.just([]) | edits,
)
def test_any_protocol(table, changes):
    text = "\n".join(f"{key} = {value}" for key, value in ({"gallery": '"nm-01"'} | table).items())
    walks = [Walk(p, "nm", take, "", p + take) for p in "123456" for take in ("01", "02")]
    with scratch(may_refuse=bool(changes) or table != {"probes.a": '"nm-02"'}) as root:
        (root / "p.toml").write_bytes(edited(text.encode(), changes))
        splits = Splits(find_protocol(root / "p.toml"), walks, 0)
        assert splits.folds
        for _, test in splits.folds:
            assert not any(set(r.gallery) & set(r.probes) for r in splits.of_fold(test))


@pytest.mark.parametrize("kind", ["zip", "tar", "tgz"])
@example(changes=[], name="")
@given(changes=edits, name=st.text(max_size=8) | paths)
def test_any_archive(kind, changes, name):
    with scratch(may_refuse=bool(changes or name)) as root:
        archive = write_archive(root / f"a.{kind}", {f"x{name}": b"", PATHS[0]: PICKLE})
        archive.write_bytes(edited(archive.read_bytes(), changes))
        frames = len(masks_of(gaittorch.load(archive, workers=1, cache=False)))
        assert frames <= 5 if changes else frames == 5


@example(4, [])
@given(st.integers(0, 5), edits)
def test_any_pickle(protocol, changes):
    with suppress(GaitError if changes else ()):
        data = pickle.dumps(np.ones((1, 8, 8), np.uint8), protocol)
        assert load_frames(edited(data, changes)).ndim == 3


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"Nr" + struct.pack("<I", 1 << 27) + b".", "numbers an object"),
        (b"Np134217728\n.", "numbers an object"),
        (b"\x8e" + struct.pack("<Q", 1 << 40) + b".", "but only 1 remain"),
        (b"\x96" + struct.pack("<Q", 1 << 30) + b".", "but only 1 remain"),
        (b"})" + b"2\x86" * 60 + b"Ns.", "holds a dict"),
        (b"(" * 1000 + b".", "many objects"),
    ],
    ids=["memo", "text memo", "bytes", "bytearray", "hashing", "steps"],
)
def test_a_pickle_bomb_is_refused_unopened(data, message):
    with pytest.raises(GaitError, match=message):
        load_frames(data)


def test_too_many_frames_are_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "MAX_FRAMES", 7)
    write_frames(tmp_path / "alice/images", walk())
    write_pickle(tmp_path / "alice/pickled.pkl", walk())
    with pytest.raises(GaitError, match=r"(?s)(8 frames is over the limit of 7.*){2}"):
        gaittorch.load(tmp_path, workers=1)


def test_a_huge_file_or_a_pipe_is_not_waited_for(tmp_path):
    folder = write_frames(tmp_path / "alice/walk", walk())
    os.truncate(folder / "001.png", limits.MAX_FILE_BYTES + 1)
    os.mkfifo(folder / "009.png")
    huge, pipe = gaittorch.load(tmp_path).skips
    assert "over the limit of 1.0 GB" in huge.reason
    assert pipe.path.endswith("009.png")


def test_decoding_follows_a_small_budget(tmp_path, monkeypatch):
    write_frames(tmp_path / "alice/walk", walk(size=(240, 320)))
    write_pickle(tmp_path / "alice/pickled.pkl", walk(size=(240, 320)))
    expected = masks_of(gaittorch.load(tmp_path, cache=False))
    sizes, foreground = [], image_sequences.foreground
    monkeypatch.setattr(
        image_sequences, "foreground", lambda f, **o: sizes.append(f.nbytes) or foreground(f, **o)
    )
    with memory_budget("1MB"):
        store = gaittorch.load(tmp_path, workers=1, cache=False)
    assert max(sizes) <= 1 << 18
    assert torch.equal(masks_of(store), expected)
