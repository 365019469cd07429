import os
import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from gaittorch import GaitError
from gaittorch.data.readers.pickles import load_frames

FRAMES = np.arange(2 * 8 * 9, dtype=np.uint8).reshape(2, 8, 9)


@pytest.mark.parametrize("protocol", range(6))
@pytest.mark.parametrize(
    "array", [FRAMES, np.asfortranarray(FRAMES), FRAMES.mT, FRAMES.astype(">f4")]
)
def test_arrays_load_under_every_protocol(protocol, array):
    np.testing.assert_array_equal(load_frames(pickle.dumps(array, protocol)), array)


def test_numpy_1_names_load():
    data = pickle.dumps(FRAMES, 2)
    assert b"numpy._core" in data
    np.testing.assert_array_equal(load_frames(data.replace(b"numpy._core", b"numpy.core")), FRAMES)


def test_a_pickle_runs_no_code(tmp_path):
    class Call:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "made"),)

    with pytest.raises(GaitError, match="mkdir, but only a NumPy array"):
        load_frames(pickle.dumps(Call()))
    assert not (tmp_path / "made").exists()


@pytest.mark.parametrize(
    ("value", "message"),
    [
        ([FRAMES], "holds a list"),
        ({"frames": FRAMES}, "holds a dict"),
        (FRAMES.astype(object), "objects or text"),
        (FRAMES[0], r"shape \(8, 9\)"),
        (np.zeros((4, 17, 3)), r"shape \(4, 17, 3\)"),
    ],
)
def test_anything_else_is_named(value, message):
    with pytest.raises(GaitError, match=message):
        load_frames(pickle.dumps(value))


@given(st.integers(0, 250))
def test_a_cut_off_pickle_gives_our_own_error(length):
    with pytest.raises(GaitError, match="damaged"):
        load_frames(pickle.dumps(FRAMES)[:length])
