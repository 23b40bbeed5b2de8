"""Files as pandas, NumPy and spreadsheets write them."""

import gzip
import pickle
from pathlib import Path

import h5py
import joblib
import numpy as np
import openpyxl
import pandas as pd
import pytest

from tfserve_export import InputError
from tfserve_export.core import packed
from tfserve_export.core.tensors import Spec
from tfserve_export.data.records import RecordReader

FRAME = pd.DataFrame({"ash": [1.125, 4.0, 7.0], "hue": [2.0, -5.5, 8.0], "label": ["cat", "dog", "cat"]})
VALUES = FRAME[["ash", "hue"]].to_numpy()
MATRIX = RecordReader({"x": Spec("float32", (None, 2))})
NAMED = RecordReader({"ash": Spec("float32", (None,)), "hue": Spec("float32", (None,))})
LAYOUTS = ["columns", "index", "split", "table", "records"]


def read(name, reader=MATRIX):
    return [
        each.problem or np.hstack([each.values[alias] for alias in reader.specs]).tolist()
        for each in reader.read([Path(name)])
    ]


@pytest.mark.parametrize("reader", [MATRIX, NAMED])
@pytest.mark.parametrize(
    ("name", "method", "options"),
    [
        ("a.xlsx", "to_excel", {}),
        ("a.xlsx", "to_excel", {"index": False, "startrow": 2, "startcol": 1}),
        ("a.csv.gz", "to_csv", {}),
        ("a.jsonl.gz", "to_json", {"orient": "records", "lines": True}),
        ("a.json", "to_json", {"indent": 2}),
        *[("a.json", "to_json", {"orient": layout}) for layout in LAYOUTS],
    ],
)
def test_what_pandas_writes(name, method, options, reader):
    getattr(FRAME, method)(name, **options)
    assert read(name, reader) == VALUES.tolist()
    assert [each.label for each in reader.read([Path(name)])] == ["cat", "dog", "cat"]


def test_json_without_names():
    pd.DataFrame(VALUES).to_json("a.json", orient="values")
    pd.DataFrame(VALUES).to_json("b.json")
    assert read("a.json") == VALUES.tolist()
    assert "which are rows and which are columns" in read("b.json")[0]


def test_fields_keep_their_places_from_line_to_line():
    Path("a.jsonl").write_text('{"a": 1, "b": 2}\n{"b": 4, "a": 3, "label": 0}\n{"a": 5, "c": 6}\n')
    *good, other = read("a.jsonl")
    assert (good, "no column for b" in other) == ([[1, 2], [3, 4]], True)


def test_what_numpy_writes():
    np.save("a.npy", VALUES)
    np.save("one.npy", VALUES[0])
    np.savez("a.npz", VALUES)
    np.savez_compressed("b.npz", hue=VALUES[:, 1], Ash=VALUES[:, 0], label=["cat", "dog", "cat"])
    assert read("a.npy") == read("a.npz") == read("b.npz", NAMED) == VALUES.tolist()
    assert read("one.npy") == [[1.125, 2]]
    assert [each.label for each in NAMED.read([Path("b.npz")])] == ["cat", "dog", "cat"]


def test_an_array_loses_no_value_to_the_type_of_its_input():
    np.save("a.npy", [1, 2.5, np.nan, 256])
    first, *others = read("a.npy", RecordReader({"n": Spec("uint8", (None,))}))
    assert (first, ["not a plain uint8" in each for each in others]) == ([1], [True] * 3)


@pytest.mark.parametrize(
    ("arrays", "words"),
    [
        ({"a": VALUES, "b": VALUES}, "holds a, b, but the model takes x"),
        ({"x": VALUES, "label": [1]}, "same number of rows"),
        ({"x": np.array([{}], object)}, "cannot be read"),
    ],
)
def test_arrays_in_doubt_are_refused(arrays, words):
    np.savez("a.npz", **arrays)
    with pytest.raises(InputError, match=words):
        read("a.npz")


def test_a_workbook_in_doubt_is_refused():
    book = openpyxl.Workbook()
    book.active.append([1, "=A1*2"])
    book.save("formula.xlsx")
    book.create_sheet("More").append([1, 2])
    book.save("sheets.xlsx")
    Path("text.xlsx").write_text("1,2")
    for name, words in {"formula": "formula in B1", "sheets": "Sheet, More", "text": "as a workbook"}.items():
        with pytest.raises(InputError, match=words):
            read(f"{name}.xlsx")


@pytest.mark.parametrize("name", ["a.xlsx", "a.npz", "a.csv.gz"])
def test_what_unpacks_is_limited(name, monkeypatch):
    FRAME.to_excel("a.xlsx")
    np.savez_compressed("a.npz", np.zeros((1000, 2)))
    Path("a.csv.gz").write_bytes(gzip.compress(b"1,2\n" * 100_000))
    monkeypatch.setattr(packed, "MAX_UNPACKED_BYTES", 1000)
    with pytest.raises(InputError, match="unpacks to more than the limit"):
        read(name)


def test_empty_cells_count_towards_the_limit():
    book = openpyxl.Workbook()
    book.active["XFD1"] = book.active["A1000000"] = 1
    book.save("a.xlsx")
    with pytest.raises(InputError, match="limit of 20,000,000 cells"):
        read("a.xlsx")


def test_a_truncated_gzip_file_is_refused():
    Path("a.csv.gz").write_bytes(gzip.compress(b"1,2\n" * 100)[:-5])
    with pytest.raises(InputError, match="cannot be unpacked"):
        read("a.csv.gz")


@pytest.mark.parametrize("name", ["a.csv", "a.json", "a.bin"])
@pytest.mark.parametrize(
    ("write", "words"),
    [
        (lambda name: Path(name).write_bytes(pickle.dumps(FRAME)), "pickle"),
        (lambda name: joblib.dump(VALUES, name), "joblib"),
        (lambda name: joblib.dump(VALUES, name, compress=3), "joblib"),
        (lambda name: FRAME.to_csv(name, compression="zip"), "zip archive"),
        (lambda name: h5py.File(name, "w").close(), "HDF5"),
    ],
)
def test_a_binary_file_is_called_by_its_name(name, write, words):
    write(name)
    with pytest.raises(InputError, match=words):
        read(name)
