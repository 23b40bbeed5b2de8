from pathlib import Path

import pytest

from tfserve_export import InputError
from tfserve_export.core.tensors import Spec
from tfserve_export.data.records import RecordReader, in_batches

READER = RecordReader({"key": Spec("int64", (None,)), "x": Spec("float32", (None, 2))}, {"key"})
IMAGES = RecordReader({"image_bytes": Spec("string", (None,))})


def read(name, text, reader=READER):
    Path(name).write_bytes(text.encode())
    return list(reader.read([Path(name)]))


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.csv", "1.5,-2\n3,4e1\n"),
        ("a.csv", "\ufeffwidth,height\r\n\r\n1.5, -2\r\n3,40\r\n,\r\n"),
        ("a.csv", "Measurements\n\nKEY;x0;x1\n0;1,5;\N{MINUS SIGN}2\n1;3;40\n"),
        ("a.csv", 'sep=,\nx_1,note,x_0\n-2,"a, b","1,5"\n40,,3\n'),
        ("a.csv", ",a,b\n0,1.5,-2\n1,3,40\n"),
        ("a.tsv", "a\tb\n1.5\t-2\n3\t40"),
        ("a.jsonl", '\ufeff{"x": [1.5, -2]}\r\n\r\n[3, 40]\r\n'),
        ("a.json", '{"x": [1.5, -2]}\n{"x": [3, 40], "key": 1}'),
        ("a.json", '{\n  "instances": [{"key": 0, "x": [1.5, -2]}, {"key": 1, "x": [3, 40]}]\n}'),
        ("a.json", '[\n{"x": [1.5, -2]},\n{"x": [3, 40]}]'),
        ("a.json", '{"inputs": {"key": [0, 1], "x": [[1.5, -2], [3, 40]]}}'),
    ],
)
def test_files_as_people_save_them(name, text):
    found = [
        (record.problem, {alias: values.tolist() for alias, values in record.values.items()})
        for record in read(name, text)
    ]
    assert found == [(None, {"key": 0, "x": [1.5, -2]}), (None, {"key": 1, "x": [3, 40]})]


@pytest.mark.parametrize(
    ("row", "expected"),
    [
        ("1,2,", "b is ''"),
        ("1,2", "has 2 cells, not 3"),
        ("1,2,3,4", "has 4 cells, not 3"),
        ("1,n/a,3", "a is 'n/a'"),
        ('1,"1,234",3', "a is '1,234'"),
        ("1,1e60,3", "not a plain float32"),
        ("9.00720E+15,2,3", "not a plain int64"),
        ("1.5,2,3", "not a plain int64"),
    ],
)
def test_a_bad_row_is_named_and_the_rest_are_kept(row, expected):
    before, bad, after = read("a.csv", f"key,a,b\n9007199254740993,2,3\n{row}\n1,2,3\n")
    assert (bad.where, expected in bad.problem) == ("a.csv:3", True)
    assert (before.values["key"], after.problem) == (2**53 + 1, None)


def test_bad_json_lines_are_named_and_the_rest_are_kept():
    records = read("a.jsonl", '[1, 2]\n{oops\n[1]\n{"y": 1}\n[1, 2] [3, 4]\n[1, 2]\n')
    assert [bool(record.problem) for record in records] == [False, True, True, True, True, False]
    assert [len(run) for run in in_batches(records, 8)] == [1] * 6


def test_columns_that_do_not_add_up_are_refused():
    with pytest.raises(InputError, match="3 columns for the input x, which takes 2: c, a, b"):
        read("a.csv", "c,a,b\n1,2,3\n")


def test_images_by_folder_or_by_a_table_of_paths():
    for name in ("photos/cat/a.JPG", "photos/cat/Thumbs.db", "photos/dog/2020/b.png", "photos/.DS_Store"):
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_bytes(name.encode() + b"\0")
    table = read("photos/list.csv", "File,Label\ncat\\a.JPG,cat\ndog/2020/b.png,dog\n", IMAGES)
    for records in (IMAGES.read([Path("photos")]), table):
        found = [(record.values["image_bytes"].item(), record.label) for record in records]
        assert found == [(b"photos/cat/a.JPG\0", "cat"), (b"photos/dog/2020/b.png\0", "dog")]


def test_json_names_a_file_as_a_table_does():
    Path("set").mkdir()
    Path("set/a.jpg").write_bytes(b"pixels")
    lines = ['{"Image": "a.jpg", "width": 3, "label": "cat"}', '{"path": "gone.jpg"}', '{"photo": "a.jpg"}']
    found, gone, unnamed = read("set/rows.jsonl", "\n".join(lines), IMAGES)
    assert (found.values["image_bytes"].item(), found.label) == (b"pixels", "cat")
    assert "gone.jpg" in gone.problem
    assert unnamed.problem == "has no image_bytes, only photo"
