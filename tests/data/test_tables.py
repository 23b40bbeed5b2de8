"""Each file is read twice, by rows and by columns."""

from pathlib import Path

import numpy as np
import pytest

from tfserve_export import InputError
from tfserve_export.core.tensors import Spec
from tfserve_export.data.records import RecordReader
from tfserve_export.predict.read import ChunkReader

THREE, TEXT = Spec("float64", (None, 3)), Spec("string", (None,))


def read(text, spec=THREE, name="a.csv", alias="values"):
    """Each row's value, or its error. The model also has a key that is a string."""
    if text is not None:
        Path(name).write_bytes(text.encode())
    reader = RecordReader({"key": TEXT, alias: spec}, {"key"})
    by_rows = [record.problem or record.values[alias].tolist() for record in reader.read([Path(name)])]
    by_columns = []
    for chunk in ChunkReader(reader, 4, 8).read([Path(name)]):
        found = dict(chunk.errors)
        for stack in chunk.stacks:
            found |= dict(zip(stack.rows, stack.values[alias].tolist(), strict=True))
        by_columns += [found[row] for row in range(len(chunk))]
    assert by_rows == by_columns
    return by_rows


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("1,5;1.200;250.000", [[1.5, 1200, 250000]]),
        ('"1,5",1.200,-250.000', [[1.5, 1200, -250000]]),
        ("1.5;1.200;250,000", [[1.5, 1.2, 250000]]),
        ("1,200;7;3", [[1.2, 7, 3]]),
        ("1.200,7,3", [[1.2, 7, 3]]),
        ('"1,250.5","1,250","1,250,000"', [[1250.5, 1250, 1250000]]),
        ("1.250,5;1.250;1.250.000", [[1250.5, 1250, 1250000]]),
        ("1\u202f250,5;1 250;1'250", [[1250.5, 1250, 1250]]),
        ("1.200\t7\t3\n" * 99 + "0,5\t7\t3", [[1200, 7, 3]] * 99 + [[0.5, 7, 3]]),
        ('a,b,c,label\n1.200,7,3,"1,5"', [[1.2, 7, 3]]),
        ("True,False,TRUE\nfalse,2,True", [[1, 0, 1], [0, 2, 1]]),
        ("1,2,3\n4,5,6", [[1, 2, 3], [4, 5, 6]]),
        ("0,1,2", [[0, 1, 2]]),
    ],
)
def test_numbers(text, expected):
    assert read(text) == expected


@pytest.mark.parametrize("text", ["1.200;7;3", '"1,200",7,3', "1.200;0.5;0,5", "1,200;0.5;0,5"])
def test_a_mark_that_could_be_either_is_named(text):
    (problem,) = read(text)
    assert "decimals or thousands" in problem


@pytest.mark.parametrize(
    "top",
    [
        "0,1,2\n",
        "x0,x1,x2\n",
        "lag_1,lag_2,lag_3\n",
        "Sales,March\na,b,c\n",
        "Exported,2024,\n,,\na,b,c\n",
        "Sales,March,draft\n\na,b,c\n",
        "Sales\n",
        "# made today, by hand\n# a,b,c\n",
    ],
)
def test_headers_and_titles_are_no_rows(top):
    assert read(f"{top}10.0,20.0,30.5\n1.0,2.0,3.0\n") == [[10, 20, 30.5], [1, 2, 3]]


@pytest.mark.parametrize(
    "text", [",0,1,2\n0,10,20,30", ",2021,2022,2023\n0,10,20,30", "values_2,values_0,values_1\n30,10,20"]
)
def test_columns_with_numbers_for_names(text):
    assert read(text) == [[10, 20, 30]]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("lag_3,lag_2,lag_1\n10,20,30", "in that order or by their numbers"),
        ("f1,f10,f2\n10,20,30", "in that order or by their numbers"),
        ("a,b\n1,2", "Add the missing ones"),
        ("a0,a1,a2,b0,b1,b2\n1,2,3,4,5,6", "6 columns for the input"),
        ("2021,2022,2023\n10,20,30", "a.csv:1 could be a header or an example"),
        ("0,1,2\n10,20,30", "could be a header or an example"),
        ("10,20,30\n0.5,0.1,0.2", "could be a header or an example"),
        ('a,b,c\n1,2,3\n"4,5,6\n7,8,9\n', "a.csv:3 opens a quote"),
    ],
)
def test_what_is_in_doubt_is_refused(text, expected):
    with pytest.raises(InputError, match=expected):
        read(text)


def test_a_first_row_of_missing_values_is_reported():
    assert read("nan,nan,nan\n4,5,6") == ["column 1 is 'nan', which is not a plain float64", [4, 5, 6]]


@pytest.mark.parametrize("dtype", ["float64", "int64"])
@pytest.mark.parametrize("shape", [(1, 3), (2, 3), (2, 1)])
@pytest.mark.parametrize(
    "options",
    [{}, {"delimiter": ","}, {"fmt": "%8.1f"}, {"header": "a b c"}, {"header": "Run 7, raw\na,b,c", "delimiter": ","}],
)
def test_what_numpy_saves(dtype, shape, options):
    values = np.array([[1500, -2, 0], [7, 123456, 9]])[: shape[0], : shape[1]]
    np.savetxt("a.txt", values, **options)
    assert read(None, Spec(dtype, (None, shape[1])), "a.txt") == values.tolist()


@pytest.mark.parametrize("first", ["Image", "Label", "Review", '"Open quote', "Well, text", "# one; two"])
def test_each_line_of_a_text_file_is_one_text(first):
    lines = [first, '"Fine", she said', "a, b, c", "café\tau lait"]
    assert read("\ufeff" + "\r\n".join(lines) + "\r\n\r\n", TEXT, "a.txt") == [line.encode() for line in lines]


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.csv", "text\nso good\nbad"),
        ("a.csv", "so good\nbad"),
        ("a.csv", "Our reviews\n\ntext\nso good\nbad"),
        ("a.csv", "id,Review,image\n1,so good,a.png\n2,bad,b.png"),
        ("a.csv", ",0\n0,so good\n1,bad"),
        ("a.csv", "text,label\nso good,cat;dog\nbad,dog;fox"),
        ("a.csv", "text,label\nso good,cat|dog\nbad,dog|fox"),
        ("a.csv", "text;label\nso good;\nbad;"),
        ("a.txt", "text\nso good\nbad"),
        ("a.txt", "values\tlabel\nso good\t1\nbad\t0"),
    ],
)
def test_texts_under_a_header(name, text):
    assert read(text, TEXT, name) == [b"so good", b"bad"]


def test_a_lone_word_above_sentences_is_in_doubt():
    with pytest.raises(InputError, match="Write the header values"):
        read("tweet_body\nso good\nso bad", TEXT)
