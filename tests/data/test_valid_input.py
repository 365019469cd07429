"""However valid input is saved, it is read as exactly what was written."""

import csv
import io
import pickle
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from gaittorch.data.discovery.layouts import discover
from gaittorch.data.readers.arrays import load_array
from gaittorch.data.records import Record
from tests.trees import touch, write_archive

ENCODINGS = st.sampled_from(["utf-8", "utf-8-sig"])
LINE_ENDS = st.sampled_from(["\n", "\r\n"])
QUOTING = st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL])
PEOPLE = ["001", "Lee, Ann", 'Bo "B" Ek', "José", "步", "a;b"]
# Each cell as it is typed, and the label that it stands for.
CONDITIONS = {"": "", "NM": "nm", "coat, long": "coat, long"}
TAKES = {"": "", "1": "01", "2.0": "02", "am": "am"}
VIEWS = {"": "", "90": "090", "000": "000", "side": "side"}


def table(rows, **dialect):
    text = io.StringIO(newline="")
    csv.writer(text, **dialect).writerows(rows)
    return text.getvalue()


@given(
    labels=st.lists(
        st.tuples(*(st.sampled_from(list(cells)) for cells in (PEOPLE, CONDITIONS, TAKES, VIEWS))),
        min_size=1,
        max_size=5,
    ),
    folder=st.sampled_from(["walks", "a, b; c", 'the "lab"', "día 1"]),
    order=st.permutations(range(5)),
    capitals=st.sampled_from([str.lower, str.upper, str.title]),
    delimiter=st.sampled_from(",;\t"),
    quoting=QUOTING,
    line_end=LINE_ENDS,
    encoding=ENCODINGS,
)
def test_a_manifest(labels, folder, order, capitals, delimiter, quoting, line_end, encoding):
    header = [capitals(name) for name in ("subject", "condition", "take", "view", "path")]
    rows = [[*cells, f"{folder}/{number}"] for number, cells in enumerate(labels)]
    shuffled = [[row[column] for column in order] for row in (header, *rows)]
    text = table(shuffled, delimiter=delimiter, quoting=quoting, lineterminator=line_end)
    with TemporaryDirectory() as root:
        Path(root, "walks.csv").write_bytes(text.encode(encoding))
        listing = discover(Path(root, "walks.csv"))
    assert listing.skips == []
    assert sorted(listing.records, key=lambda record: record.path) == [
        Record(person, CONDITIONS[condition], TAKES[take], VIEWS[view], path)
        for person, condition, take, view, path in rows
    ]


@given(
    st.dictionaries(st.integers(0, 9_999_999), st.integers(1, 99), min_size=1, max_size=3),
    st.sampled_from(["0", "00", "Seq00"]),
    QUOTING,
    LINE_ENDS,
    ENCODINGS,
)
def test_an_id_list(first_frames, sequence, quoting, line_end, encoding):
    rows = [[person, sequence, first, first + 30] for person, first in first_frames.items()]
    text = table(rows, quoting=quoting, lineterminator=line_end)
    with TemporaryDirectory() as folder:
        root = touch(Path(folder), *(f"Seq00/{person:07d}/1.png" for person in first_frames))
        (root / "IDList_OULP-C1V1-A-55_Gallery.csv").write_bytes(text.encode(encoding))
        records = discover(root).records
    assert records == [
        Record(f"{person:07d}", "", "gallery", "055", f"Seq00/{person:07d}:{first}-{first + 30}")
        for person, first in sorted(first_frames.items())
    ]


@given(
    st.sets(st.sampled_from(PEOPLE), min_size=2),
    st.sets(st.sampled_from(["walk1", "Monday", "2", "步 2"]), min_size=1),
    st.sampled_from(["", ".zip", ".tar", ".tgz"]),
)
def test_a_tree_of_people_and_walks(people, walks, packing):
    expected = {(person, walk) for person in people for walk in walks}
    files = [f"{person}/{walk}/{frame}.png" for person, walk in expected for frame in range(5)]
    with TemporaryDirectory() as folder:
        data = Path(folder, f"lab{packing}")
        if packing:
            write_archive(data, dict.fromkeys(files, b""))
        else:
            touch(data, *files)
        records = discover(data, workers=1).records
    assert sorted((record.subject, record.take) for record in records) == sorted(expected)


@given(
    arrays(st.sampled_from(["?", "u1", ">u2", "<i8"]), (3, 8, 9)),
    st.sampled_from("CF"),
    st.sampled_from([0, 1, 2, 3, 4, 5, np.save, np.savez, np.savez_compressed]),
)
def test_an_array(frames, order, protocol_or_save):
    saved, file = np.asarray(frames, order=order), io.BytesIO()
    if callable(protocol_or_save):
        protocol_or_save(file, saved)
        name = "walk.npy" if protocol_or_save is np.save else "walk.npz"
    else:
        pickle.dump(saved, file, protocol_or_save)
        name = "walk.pkl"
    np.testing.assert_array_equal(load_array(name, file.getvalue()), frames)
