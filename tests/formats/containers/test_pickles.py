import collections
import io
import os
import pickle
import struct
import tracemalloc

import numpy as np
import pytest

from episodestore.errors import FormatError
from episodestore.formats.containers import pickles
from tests.formats.damage import damaged

RECONSTRUCT = np.empty(0).__reduce__()[0]
DATA = {
    "c": np.arange(6.0).reshape(2, 3),
    "fortran": np.asfortranarray(np.arange(6, dtype="int16").reshape(2, 3)),
    "permuted": np.arange(24).reshape(2, 3, 4).transpose(1, 0, 2),
    "big-endian": np.arange(3, dtype=">u4"),
    "0-d": np.array(True),
    "empty": np.zeros((0, 3), "float32"),
    "text": np.array(["é", "abc"]),
    "objects": np.array([{}, {"a": 1}], object),
    "scalars": [np.float32(1.5), np.bool_(True), np.str_("x"), np.str_(""), np.dtype("uint8")],
    "plain": (None, 1j, b"", b"\xff", bytearray(b"a"), {1}, frozenset([2]), collections.OrderedDict(a=1)),
}


class Call:
    def __init__(self, *reduced):
        self.reduced = reduced

    def __reduce__(self):
        return self.reduced


def loads(data, **options):
    return pickles.load(io.BytesIO(data), **options)


@pytest.mark.parametrize("protocol", [2, 3, 4, 5])
def test_data_comes_back_as_pickle_gives_it(protocol):
    data = pickle.dumps(DATA, protocol)
    assert repr(loads(data)) == repr(pickle.loads(data))


def test_numpy_1_names_are_read():
    data = pickle.dumps(DATA, 3)
    assert repr(loads(data.replace(b"numpy._core", b"numpy.core"))) == repr(pickle.loads(data))


def test_code_is_never_run(tmp_path):
    data = pickle.dumps(Call(os.mkdir, (str(tmp_path / "ran"),), {"a": 1}))
    with pytest.raises(FormatError, match=r"x\.pkl: it needs '\w+\.mkdir'"):
        loads(data, where="x.pkl")
    made = loads(data, inert=["*.mkdir"])
    assert (made.args, made.state) == ((str(tmp_path / "ran"),), {"a": 1})
    assert not (tmp_path / "ran").exists()


def array(*state):
    return pickle.dumps(Call(RECONSTRUCT, (np.ndarray, (0,), b"b"), (1, *state)))


HOSTILE = {
    "pointers from a buffer": pickle.dumps(Call(np.ndarray, ((1,), "O", b"A" * 8))),
    "pointers from a scalar": pickle.dumps(Call(np.int8().__reduce__()[0], (np.dtype("O"), b"A" * 8))),
    "pointers from state": array((1,), np.dtype("O"), False, b"A" * 8),
    "pointers in a record": pickle.dumps(np.zeros(1, [("a", "O")])),
    "a short object list": array((1000,), np.dtype("O"), False, [1]),
    "a huge array": array((1 << 35,), np.dtype("f8"), False, b""),
    "huge bytes": b"\x80\x04\x8e" + struct.pack("<Q", 1 << 36),
    "a huge bytearray": b"\x80\x05\x96" + struct.pack("<Q", 1 << 36),
    "a huge frame": b"\x80\x04\x95" + struct.pack("<Q", 1 << 36),
    "a huge call": pickle.dumps(Call(bytearray, (1 << 36,))),
    "endless copies": pickle.dumps([Call(bytearray, args) for args in [(bytes(1 << 16),)] * 2000]),
    "a deep key": b"\x80\x02})" + b"\x85" * 500_000 + b"Ns.",
    "a wide key": b"\x80\x02})" + b"2\x86" * 80 + b"Ns.",
    "state on a function": b"\x80\x02cnumpy\ndtype\n}b.",
}


@pytest.mark.parametrize("name", HOSTILE)
def test_hostile_pickles_are_refused_in_little_memory(name):
    tracemalloc.start()
    try:
        with pytest.raises(FormatError):
            loads(HOSTILE[name])
        assert tracemalloc.get_traced_memory()[1] < 1 << 25
    finally:
        tracemalloc.stop()


def test_a_dtype_cannot_hide_that_it_holds_objects():
    hidden = Call(np.dtype, ("O8", False, True), (3, "|", None, None, None, -1, -1, 0))
    assert loads(pickle.dumps(hidden)).hasobject


@pytest.mark.parametrize("protocol", [2, 5])
def test_damaged_pickles_load_or_raise_format_error(protocol):
    refused = 0
    for data in damaged(pickle.dumps(DATA, protocol), 600):
        try:
            loads(data)
        except FormatError:
            refused += 1
    assert refused > 300
