"""`predict` from and to files."""

import csv
import json
import sys
from decimal import Decimal
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import tensorflow as tf

import tfserve_export
from support import encoded, golden, picture, rows, said, save_model, v1
from support.preview import preview
from tfserve_export.core.tensors import Spec
from tfserve_export.data.records import RecordReader
from tfserve_export.predict.read import ChunkReader


def save(name, **columns):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(pa.table(columns), name, row_group_size=7)


def written(name):
    if name.endswith(".parquet"):
        return pq.read_table(name).to_pylist()
    with Path(name).open(encoding="utf-8-sig", newline="") as stream:
        return list(csv.DictReader(stream) if name.endswith(".csv") else map(json.loads, stream))


def column(name, alias):
    return [row[alias] for row in written(name)]


def read(specs, *names, keys=(), defaults={}):
    """Each row's inputs as lists, or its error."""
    results = []
    for chunk in ChunkReader(RecordReader(specs, keys, defaults=defaults), 4, 8).read(map(Path, names)):
        found = dict(chunk.errors)
        for stack in chunk.stacks:
            for at, row in enumerate(stack.rows):
                found[row] = {alias: values[at, ...].tolist() for alias, values in stack.values.items()}
        results += [found[row] for row in range(len(chunk))]
    return results


@pytest.fixture
def doubler():
    """Doubles x, and refuses a batch with a negative number."""

    def build():
        x, key = rows(2), v1.placeholder(tf.string, [None])
        with tf.control_dependencies([v1.assert_non_negative(x)]):
            return {"x": x, "key": key}, {"key": tf.identity(key), "y": x * 2}

    return save_model(build)


@pytest.mark.parametrize("output", ["out.csv", "out.jsonl", "deep/out.parquet"])
def test_answers_keys_and_failed_rows_are_in_their_places(cli, shipped, output):
    expected = golden("dense")
    features = {f"x{at}": expected["x"][:, at].tolist() for at in reversed(range(13))}
    features["x4"][3] = None
    save("wine.parquet", **features, Key=np.arange(40) + 2**60)
    code, out, err = cli("predict", shipped["dense_binary"].path, "wine.parquet", "--output", output, "--json")
    assert (code, json.loads(out)) == (2, {"output": output, "rows": 40, "failed": 1, "skipped": 0})
    assert "wine.parquet:4: x4 is null" in err
    results = written(output)
    assert list(results[0]) == ["input", "key", "prediction", "score", "error"]
    assert [(row["input"], int(row["key"])) for row in results] == [
        (f"wine.parquet:{at + 1}", 2**60 + at) for at in range(40)
    ]
    failed = results.pop(3)
    assert (failed["score"] or None, failed["error"]) == (None, "x4 is null")
    assert not any(row["error"] for row in results)
    scores = np.array([row["score"] for row in results], float).ravel()
    np.testing.assert_allclose(scores, np.delete(expected["probability"].ravel(), 3), atol=1e-5)


def test_a_row_that_the_model_refuses_fails_alone(cli, doubler):
    save("a.parquet", x=[[1, 2], [-1, 0], [3, 4], [5], None, [6, 7]])
    assert cli("predict", doubler, "a.parquet", "a.parquet", "--output", "b.parquet")[0] == 2
    assert column("b.parquet", "y") == [[2, 4], None, [6, 8], None, None, [12, 14]] * 2
    assert column("b.parquet", "key") == list(map(str, range(12)))
    assert column("b.parquet", "error")[3:5] == ["x has shape [1], but the model takes [2]", "x is null"]


def test_a_file_in_which_every_row_fails_has_the_usual_columns(cli, doubler):
    Path("a.jsonl").write_text('{"key": "k", "x": [1]}\nnonsense\n')
    assert cli("predict", doubler, "a.jsonl", "--output", "b.parquet")[0] == 2
    assert pq.read_schema("b.parquet").field("y").type == pa.list_(pa.float32())
    assert column("b.parquet", "key") == ["k", None]


def test_text_stays_text_in_a_spreadsheet(cli, doubler):
    save("=a.parquet", key=["=1+1", "@x", "-2+3", 'Zürich, "a"\nb'], x=[[1.5, 2]] * 4)
    assert cli("predict", doubler, "=a.parquet", "--output", "b.csv")[0] == 0
    assert column("b.csv", "key") == ["'=1+1", "'@x", "'-2+3", 'Zürich, "a"\nb']
    assert written("b.csv")[0] == {"input": "'=a.parquet:1", "key": "'=1+1", "y": "[3.0, 4.0]", "error": ""}


def test_outputs_of_any_name_and_length(cli):
    def build():
        x = v1.placeholder(tf.int64, [None, None])
        return {"x": x}, {"error": v1.placeholder_with_default(x + 1, None)}

    save("a.parquet", x=[[1], [2, 3], [], [4, 5]])
    assert cli("predict", save_model(build), "a.parquet", "--output", "b.parquet")[0] == 0
    assert (column("b.parquet", "error"), column("b.parquet", "_error")) == ([[2], [3, 4], [], [5, 6]], [None] * 4)


def test_images_as_files_paths_and_bytes(cli, shipped):
    images = [encoded(picture(seed=1)), b"no image", encoded(picture(seed=2))]
    Path("images").mkdir()
    for at, image in enumerate(images):
        Path(f"images/{at}.jpg").write_bytes(image)
    save("paths.parquet", path=[f"images/{at}.jpg" for at in range(3)])
    save("bytes.parquet", image_bytes=images)
    model = shipped["cifar10_jpeg"].path
    assert cli("predict", model, "images", "paths.parquet", "bytes.parquet", "--output", "b.parquet")[0] == 2
    classes = column("b.parquet", "classes")
    assert (classes, [bool(each) for each in classes[:3]]) == (classes[:3] * 3, [True, False, True])


def test_from_a_server(cli, doubler):
    save("a.parquet", x=[[1, 2], [-1, 0], [3, 4]])
    with preview(doubler.parent) as server:
        assert cli("predict", doubler, "a.parquet", "--url", server.rest, "--output", "b.parquet")[0] == 2
    assert column("b.parquet", "y") == [[2, 4], None, [6, 8]]


@pytest.mark.parametrize("dtype", ["float32", "float64", "int64", "uint8", "bool", "string"])
@pytest.mark.parametrize("defaults", [{}, {"a": 1}])
def test_columns_are_read_as_rows_are(dtype, defaults):
    cells = ["1", "0", "-1", "2.0", "2.5", "256", "1e3", "1e39", "1e999", "", "NA", "nan", "inf", "1,5", "1,234", "1_0"]
    cells += ["yes", "\N{MINUS SIGN}3", "9007199254740993", "9.0072E+15", "0x1", "\N{ARABIC-INDIC DIGIT ONE}"]
    Path("a.csv").write_text("a,b\n" + "".join(f'"{cell}",1\n' for cell in cells), encoding="utf-8")
    save("a.parquet", a=cells, b=[1] * len(cells))
    specs = {"a": Spec(dtype, (None,)), "b": Spec("int32", (None, 1))}
    expected = [
        record.problem or {alias: values.tolist() for alias, values in record.values.items()}
        for record in RecordReader(specs, defaults=defaults).read([Path("a.csv")])
    ]
    assert read(specs, "a.csv", defaults=defaults) == read(specs, "a.parquet", defaults=defaults) == expected


@pytest.mark.parametrize(
    ("values", "dtype", "expected"),
    [
        ([1.0, 2.5, np.nan, 2.0**60], "int64", [1, None, None, None]),
        ([1, -1, 256], "uint8", [1, None, None]),
        (pa.array([2**63, 2**62 + 1], pa.uint64()), "int64", [None, 2**62 + 1]),
        ([1e39, np.inf, None, 0.5], "float32", [None, None, None, 0.5]),
        ([True, False, None], "float32", [1, 0, None]),
        ([1, 0, 2], "bool", [True, False, None]),
        ([Decimal("1.50")], "float32", [1.5]),
        ([7, None], "string", [b"7", b""]),
        (pa.array([" a", "b", " a"]).dictionary_encode(), "string", [b" a", b"b", b" a"]),
    ],
)
def test_a_column_of_another_type_is_converted_or_refused(values, dtype, expected):
    save("a.parquet", anything=values)
    results = read({"a": Spec(dtype, (None,))}, "a.parquet")
    assert [None if isinstance(each, str) else each["a"] for each in results] == expected


def test_nulls_and_missing_columns_take_defaults():
    specs = {"age": Spec("float32", (None,)), "city": Spec("string", (None,)), "n": Spec("int64", (None,))}
    save("a.parquet", Age=[None, np.nan, 3], city=["Bern", None, ""], __index_level_0__=[5, 6, 7])
    assert read(specs, "a.parquet", defaults={"age": 20, "city": "Oslo", "n": 1}) == [
        {"age": age, "city": city, "n": 1} for age, city in [(20, b"Bern"), (20, b"Oslo"), (3, b"Oslo")]
    ]


def test_nested_lists():
    save("a.parquet", id=[1, 2, 3], x=[[[1, 2], [3, 4]], [[1], [2, 3, 4]], [[5, 6], [None, 8]]])
    assert read({"x": Spec("float32", (None, 2, 2))}, "a.parquet") == [
        {"x": [[1, 2], [3, 4]]},
        "x holds lists of different lengths",
        "x is null",
    ]


def test_a_folder_of_parts():
    save("parts/city=New%20York/part-10.parquet", b=[6], a=[5])
    save("parts/city=New%20York/part-2.parquet", a=[3], b=[4])
    save("parts/city=Bern/part-0.parquet", a=[1], b=[2])
    save("parts/_temporary/part-0.parquet", a=[0], b=[0])
    Path("parts/_SUCCESS").touch()
    specs = {"x": Spec("float32", (None, 2)), "city": Spec("string", (None,)), "key": Spec("int64", (None,))}
    assert read(specs, "parts", keys={"key"}) == [
        {"x": [1, 2], "city": b"Bern", "key": 0},
        {"x": [3, 4], "city": b"New York", "key": 1},
        {"x": [5, 6], "city": b"New York", "key": 2},
    ]


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("parts/a.parquet --output link.parquet", "is one of the inputs"),
        ("parts --output link.parquet", "is one of the inputs"),
        ("parts --output parts/new.parquet", "the next run would read it"),
        ("parts --output b.xlsx", "must end in .csv"),
        ("parts --ray", "--ray writes a file"),
        ("parts broken.parquet --output old.csv", "broken.parquet cannot be read as Parquet"),
        ("empty.parquet --output old.csv", "holds no examples"),
        ("wide.parquet --output old.csv", "has 3 columns for the input x"),
    ],
)
def test_a_run_that_fails_changes_no_file(cli, doubler, arguments, words):
    save("parts/a.parquet", x=[[1, 2]])
    save("empty.parquet", x=[])
    save("wide.parquet", a=[1], b=[2], c=[3])
    Path("link.parquet").symlink_to("parts/a.parquet")
    Path("broken.parquet").write_bytes(Path("parts/a.parquet").read_bytes()[:-9])
    Path("old.csv").write_text("old")

    def files():
        return {each: each.is_file() and each.read_bytes() for each in Path().rglob("*")}

    before = files()
    code, _, err = cli("predict", doubler, *arguments.split())
    assert (code, words in err, files()) == (2, True, before), err


def test_only_parquet_needs_its_extra(cli, doubler, monkeypatch):
    monkeypatch.setitem(sys.modules, "pyarrow", None)
    Path("a.csv").write_text("1,2\n")
    assert "the extra 'parquet'" in cli("predict", doubler, "a.csv", "--output", "b.parquet")[2]
    assert cli("predict", doubler, "a.csv", "--output", "b.jsonl")[:2] == (0, "Wrote 1 row to b.jsonl.\n")


def test_a_failed_row_lines_up_in_the_printed_table(cli, doubler):
    Path("a.csv").write_text("1,a\n" + "1,2\n" * 10)
    header, failed, *_, last = cli("predict", doubler, "a.csv")[1].splitlines()
    assert header.index("key") == failed.index("ERROR") == len("a.csv:11  ")
    assert last.split() == ["a.csv:11", "10", "2,", "4"]


def test_the_summary_counts_what_was_skipped(cli, doubler):
    Path("a.csv").write_text("Our rows\na,b\n1,2\n,\n3,4\n,\n")
    code, out, err = cli("predict", doubler, "a.csv", "--output", "b.parquet", "--json")
    assert (code, json.loads(out)) == (0, {"output": "b.parquet", "rows": 2, "failed": 0, "skipped": 3})
    assert "Skipped 1 title row, 2 empty rows." in err


def test_a_matrix_is_filled_by_the_names_in_the_samples(cli):
    expected, names = golden("dense"), list("abcdefghijklm")
    frame = pd.DataFrame(expected["x"], columns=names)
    frame.to_csv("samples.csv", index_label="id")
    Path("samples.csv").write_text(Path("samples.csv").read_text() + ",,\n")
    export = tfserve_export.export("+recipe=dense_binary", "verify.samples=samples.csv", "export_dir=out")
    assert export.signatures["serving_default"]["inputs"]["x"]["columns"] == names
    assert "1 empty row" in said(export.checks, "skipped")
    frame[names[::-1]].assign(target=1, note="new").to_excel("rows.xlsx")
    assert cli("predict", export.path, "rows.xlsx", "--output", "b.jsonl")[0] == 0
    np.testing.assert_allclose(np.ravel(column("b.jsonl", "score")), expected["probability"].ravel(), atol=1e-5)
    frame.rename(columns={"m": "quality"}).to_parquet("rows.parquet")
    assert "no column for m" in cli("predict", export.path, "rows.parquet")[2]
