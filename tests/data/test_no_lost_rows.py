"""Every row is an example, a failure or counted as skipped, and no column is taken for another."""

from pathlib import Path

import pytest

from tfserve_export import InputError
from tfserve_export.core.tensors import Spec
from tfserve_export.data.records import RecordReader

TEXT, FILES = {"review_body": Spec("string", (None,))}, {"image_bytes": Spec("string", (None,))}
MATRIX = {"x": Spec("float32", (None, 3))}
NAMED = {"age": Spec("float32", (None,)), "city": Spec("string", (None,))}
KNOWN = {"x": ["ash", "hue", "proline"]}


def read(files, specs, path=None, **settings):
    """Each example's values or its problem, and what was skipped."""
    for name, content in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_bytes(content.encode() if isinstance(content, str) else content)
    reader = RecordReader(specs, **settings)
    records = reader.read([Path(path or next(iter(files)))])
    return [each.problem or [each.values[alias].tolist() for alias in specs] for each in records], reader.skipped


@pytest.mark.parametrize("delimiter", ["\t", ","])
@pytest.mark.parametrize("later", ['a 12" record', 'a record of 12"', "no quote", '"quoted"'])
def test_a_stray_quote_swallows_no_rows(delimiter, later):
    rows = ["text,label", "fine,1", '"Dull she said,0', *["good,1"] * 3, "short", f"{later},0", "bad,0"]
    with pytest.raises(InputError, match=r"a\.csv:3 opens a quote"):
        read({"a.csv": "\n".join(rows).replace(",", delimiter)}, TEXT)


@pytest.mark.parametrize(
    ("cell", "text"),
    [
        ('"one\ntwo, three\nfour, five"', "one\ntwo, three\nfour, five"),
        ('"Dull" she said', '"Dull" she said'),
        ('"a, ""b"""  ', 'a, "b"'),
        pytest.param("long " * 40_000 + "end", "long " * 40_000 + "end", id="long"),
    ],
)
def test_a_cell_keeps_its_text(cell, text):
    assert read({"a.csv": f"label,text\npos,{cell}\nneg,bad"}, TEXT)[0] == [[text.encode()], [b"bad"]]


def test_an_empty_row_takes_the_defaults_or_is_counted():
    file = {"a.csv": "People\n,\nage,city\n41,Bern\n,\n\nage,city\n7,Zug\n"}
    others = {"title row": 1, "repeated header": 1}
    assert read(file, NAMED, defaults={"age": 20, "city": "Oslo"}) == (
        [[41, b"Bern"], [20, b"Oslo"], [7, b"Zug"]],
        others | {"empty row": 2},
    )
    assert read(file, NAMED, defaults={"age": 20}) == ([[41, b"Bern"], [7, b"Zug"]], others | {"empty row": 3})


@pytest.mark.parametrize(
    ("text", "features"),
    [
        ("Unnamed: 0,ash,hue,proline\n0,1,2,3", {}),
        ("id,ash,hue,proline,date\n9,1,2,3,2024-01-05", {}),
        ("Proline,wine,ash,target,hue\n3,9,1,0,2", KNOWN),
        ("x0,x1,x2\n1,2,3", KNOWN),
        ("1,2,3", KNOWN),
    ],
)
def test_a_matrix_takes_its_features(text, features):
    assert read({"a.csv": text}, MATRIX, features=features)[0] == [[[1, 2, 3]]]


@pytest.mark.parametrize(
    ("text", "features", "words"),
    [
        ("id,ash,hue\n1,2,3", {}, "its column id"),
        ("ash,hue,Target\n1,2,3", {}, "its column Target"),
        ("Unnamed: 0,ash,hue\n1,2,3", {}, "has 2 columns"),
        ("ash,hue,quality\n1,2,3", KNOWN, "no column for proline"),
        ("lag,lag,lag\n0,1,2\n4,5,6", {}, "second row of a header"),
        ("a,b,c\n0,1,2\n0.5,0.1,0.2", {}, "second row of a header"),
    ],
)
def test_a_matrix_takes_nothing_else(text, features, words):
    with pytest.raises(InputError, match=words):
        read({"a.csv": text}, MATRIX, features=features)


@pytest.mark.parametrize(
    ("header", "names"), [("id,ash,hue,proline,label", KNOWN), ("id,x0,x1,x2,label", {}), (",0,1,2,label", {})]
)
def test_samples_give_the_names_of_features(header, names):
    Path("a.csv").write_text(f"{header}\n7,1,2,3,cat")
    assert RecordReader(MATRIX).feature_names(Path("a.csv")) == names


@pytest.mark.parametrize("text", ["Review Text\nso good", "Age,Review Text\n3,so good", "id,tweet\n3,so good"])
def test_a_header_is_no_text(text):
    assert read({"a.csv": text}, TEXT)[0] == [[b"so good"]]


@pytest.mark.parametrize(
    ("name", "top"), [("a.csv", "Customer Review"), ("a.txt", "Review Text"), ("a.csv", "review\ntext")]
)
def test_what_may_be_a_header_is_refused(name, top):
    with pytest.raises(InputError, match=r"could be .*header"):
        read({name: f"{top}\nso good\nbad"}, TEXT)


@pytest.mark.parametrize("specs", [FILES, TEXT])
def test_a_folder_of_photos(specs):
    others = ["a.xmp", "a.AAE", "a.jpg:Zone.Identifier", "a.txt", "LICENSE", ".DS_Store"]
    files = {f"d/cat/{name}": name for name in ["a.jpg", "b", *others]}
    assert read(files, specs, "d") == ([[b"a.jpg"], [b"b"]], {"other file": 6})


def test_a_folder_of_texts_by_class():
    files = {"d/neg/1.txt": "\ufeffso\r\nbad\r\n", "d/pos/1.txt": "good", "d/urls.txt": "no", "d/words.feat": "no"}
    assert read(files, TEXT, "d") == ([[b"so\nbad"], [b"good"]], {"other file": 2})
    assert [record.label for record in RecordReader(TEXT).read([Path("d")])] == ["neg", "pos"]
