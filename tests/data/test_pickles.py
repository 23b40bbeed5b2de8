"""Pickles are data."""

import collections
import gzip
import pickle
from pathlib import Path

import joblib
import numpy as np
import pytest

from tfserve_export import InputError
from tfserve_export.data import pickles
from tfserve_export.data.pickles import read_pickle

FILE = Path("file.pkl")
ARRAYS = [
    np.arange(6.0).reshape(2, 3),
    np.asfortranarray(np.arange(6, dtype=">i4").reshape(2, 3)),
    np.array(["Zürich", ""]),
    np.array(["a", None, 2.5], object),
    np.array([True, False]),
    np.empty((0, 2), "float32"),
    np.float32(1.5),
]
PLAIN = [{1, 2}, b"\xff", b"", slice(1, 3), range(3), collections.OrderedDict(a=1), collections.defaultdict(int, a=2)]


class Saved:
    pass


class Built:
    pass


class WritesAFile:
    def __reduce__(self):
        return open, ("written", "w")


def pickled(protocol):
    return lambda value: FILE.write_bytes(pickle.dumps(value, protocol))


def dumped(compress):
    return lambda value: joblib.dump(value, FILE, compress)


WRITERS = [*map(pickled, range(6)), *map(dumped, [0, 3, "gzip", "bz2", "xz", "lzma"])]


@pytest.mark.parametrize("write", WRITERS)
def test_arrays_containers_and_listed_classes(write, monkeypatch):
    monkeypatch.setattr(Saved, "__module__", "collections")
    monkeypatch.setattr(collections, "Saved", Saved, raising=False)
    saved = Saved()
    saved.arrays, saved.plain = ARRAYS, PLAIN
    write(saved)
    built = read_pickle(FILE, {"collections.Saved": Built})
    assert type(built) is Built and built.plain == PLAIN
    for found, expected in zip(built.arrays, ARRAYS, strict=True):
        assert (found.tolist(), found.dtype.name) == (expected.tolist(), expected.dtype.name)


@pytest.mark.parametrize("write", WRITERS)
@pytest.mark.parametrize("value", [WritesAFile(), {"classes": np.array([WritesAFile()], object)}])
def test_nothing_in_it_runs(write, value):
    write(value)
    with pytest.raises(InputError, match=r"holds _?io\.open, .* Nothing in it was run"):
        read_pickle(FILE, {})
    assert not Path("written").exists()


def test_a_listed_class_cannot_be_changed():
    FILE.write_bytes(b"capp\nBuilt\n(N}Vchanged\nI1\nstb.")
    with pytest.raises(InputError, match="attributes of a class"):
        read_pickle(FILE, {"app.Built": Built})
    assert not hasattr(Built, "changed")


@pytest.mark.parametrize(
    "content", [b"", b"cat\n", pickle.dumps(ARRAYS)[:-20], gzip.compress(b"N." * 99, mtime=0)[:-9]]
)
def test_a_damaged_file(content):
    FILE.write_bytes(content)
    with pytest.raises(InputError, match=r"file\.pkl"):
        read_pickle(FILE, {})


@pytest.mark.parametrize("compress", [0, 3, "gzip"])
def test_the_limit_counts_what_is_decompressed(monkeypatch, compress):
    monkeypatch.setattr(pickles, "MAX_BYTES", 2000)
    joblib.dump(np.zeros(1000), FILE, compress)
    with pytest.raises(InputError, match="limit of 2,000 bytes"):
        read_pickle(FILE, {})
