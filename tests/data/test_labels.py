from pathlib import Path

import joblib
import numpy as np
import pytest
from sklearn.preprocessing import LabelBinarizer, LabelEncoder, OneHotEncoder

from tfserve_export import InputError
from tfserve_export.config.heads import LabelsSection
from tfserve_export.data.labels import read_labels

NAMES = ("great dane", "café", "tench, Tinca")


def read(name, text, **options):
    Path(name).write_bytes(text if isinstance(text, bytes) else text.encode())
    return read_labels(LabelsSection(file=name, names=["ignored"], **options))


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.txt", "great dane\ncafé\ntench, Tinca"),
        ("a.txt", "\ufeffgreat dane \r\n\r\n café\r\ntench, Tinca\r\n\r\n"),
        ("a.txt", "great dane\rcafé\rtench, Tinca\r"),
        ("a.txt", "1: café\n0: great dane\n2: tench, Tinca\n"),
        ("a.txt", "1 great dane\n2 café\n3 tench, Tinca\n"),
        ("a.txt", "café\t1\ngreat dane\t0\ntench, Tinca\t2\n"),
        ("a.txt", "{0: 'great dane',\n 1: \"café\",\n 2: 'tench, Tinca'}\n"),
        ("a.csv", ',class_id,name\n0,2,"tench, Tinca"\n1,1,café\n2,0,great dane\n'),
        ("a.csv", 'name,rank,index,count\ncafé,1,1,70\ngreat dane,2,0,9\n"tench, Tinca",3,2,8\n'),
        ("a.json", '[[2, "tench, Tinca"], [0, "great dane"], [1, "café"]]'),
        ("a.json", '[["café", 1], ["great dane", 0], ["tench, Tinca", 2]]'),
        ("a.CSV", '\ufeffgreat dane\r\ncafé\r\n"tench, Tinca"\r\n'),
        ("a.csv", 'Label\ngreat dane\ncafé\n"tench, Tinca"\n'),
        ("a.csv", 'great dane,café,"tench, Tinca"\n'),
        ("a.csv", "Our classes;\n\nid;breed\n2;tench, Tinca\n0;great dane\n1;café\n;\n"),
        ("a.csv", 'index,mid,display_name\n0,/m/0,great dane\n1,/m/1,café\n2,/m/2,"tench, Tinca"\n'),
        ("a.csv", 'name,images\ngreat dane,70\ncafé,9\n"tench, Tinca",8\n'),
        ("a.csv", 'breed,rank\ngreat dane,1\ncafé,2\n"tench, Tinca",3\n'),
        ("a.csv", 'index,name\n1.0,café\n0.0,great dane\n2.0,"tench, Tinca"\n'),
        ("a.tsv", "great dane\t0\ncafé\t1\ntench, Tinca\t2\n"),
        ("a.json", '\ufeff["great dane", "café", "tench, Tinca"]'),
        ("a.json", '{"2": "tench, Tinca", "0": "great dane", "1": "caf\\u00e9"}'),
        ("a.json", '{"0": ["n1", "great dane"], "1": ["n2", "café"], "2": ["n3", "tench, Tinca"]}'),
        ("a.json", '{"café": 1, "great dane": 0, "tench, Tinca": 2}'),
    ],
)
def test_files_as_people_save_them(name, text):
    assert read(name, text) == NAMES


def test_names_that_start_with_numbers_stay_whole():
    assert read("a.txt", "1 star\n2 stars\n") == ("1 star", "2 stars")
    assert read("a.txt", "class 1\nclass 0\n") == ("class 1", "class 0")
    assert read("a.txt", "[PAD]\n[UNK]\n") == ("[PAD]", "[UNK]")
    assert read("a.csv", "7\n3\n") == ("7", "3")


def test_a_column_can_be_chosen():
    text = "id,en,fr\n0,cat,chat\n1,dog,chien\n"
    with pytest.raises(InputError, match=r"labels\.column"):
        read("a.csv", text)
    assert read("a.csv", text, column="FR") == ("chat", "chien")


@pytest.mark.parametrize(
    ("name", "text", "expected"),
    [
        ("a.txt", "\n\n", "holds no labels"),
        ("a.csv", "index,name\n", "holds no labels"),
        ("a.txt", "café".encode("cp1252"), "not UTF-8"),
        ("a.txt", "cat\ndog".encode("utf-16-le"), "not UTF-8"),
        ("a.json", '{"0": "a", "2": "b"}', "2 stands where 1 should"),
        ("a.json", '{"names": ["a"]}', "must hold a list"),
        ("a.json", "[null]", "where a name should be"),
        ("a.csv", "a,b,name\n0,1,cat\n1,0,dog\n", "numbers its rows in several ways"),
        ("a.csv", "name,priority\ncat,3\ndog,1\nfox,2\n", "the column priority .* another order"),
        ("a.csv", "cat,3\ndog,1\nfox,2\n", "may or may not be"),
        ("a.txt", "Apple 1\nBanana 3\nCherry 2\n", "may or may not be"),
        ("a.csv", "index,name\n1,cat\n,dog\n0,fox\n", "has '' where an index should be"),
        ("a.csv", "0,a\n1,\n2,c\n", "has no name"),
    ],
)
def test_what_cannot_be_read_is_named(name, text, expected):
    with pytest.raises(InputError, match=expected):
        read(name, text)


def test_a_count_in_order_after_the_names_is_their_index():
    Path("a.txt").write_text("cat 1\ndog 2\n")
    assert read_labels(LabelsSection(file="a.txt")) == ("cat", "dog")


@pytest.mark.parametrize(
    ("saved", "names"),
    [
        (LabelEncoder().fit(["dog", "cat"]), ("cat", "dog")),
        (LabelEncoder().fit([30, 4]), ("4", "30")),
        (LabelBinarizer().fit([True, False]), ("False", "True")),
        (OneHotEncoder().fit([["dog"], ["cat"]]), ("cat", "dog")),
        (["dog", np.str_("cat")], ("dog", "cat")),
        ({"dog": np.int64(1), "cat": np.int64(0)}, ("cat", "dog")),
    ],
)
def test_labels_from_a_pickle(saved, names):
    joblib.dump(saved, "labels.pkl")
    assert read_labels(LabelsSection(file="labels.pkl")) == names


@pytest.mark.parametrize(("saved", "words"), [({"cat", "dog"}, "no order"), (LabelEncoder(), "must be fitted")])
def test_a_pickle_without_an_order_of_classes(saved, words):
    joblib.dump(saved, "labels.pkl")
    with pytest.raises(InputError, match=words):
        read_labels(LabelsSection(file="labels.pkl"))


@pytest.mark.parametrize("dtype", [str, object, bytes])
def test_labels_from_an_array(dtype):
    np.save("classes.npy", np.array(["dog", "cat"], dtype))
    assert read_labels(LabelsSection(file="classes.npy")) == ("dog", "cat")


def test_labels_from_the_configuration_of_a_hugging_face_model():
    Path("config.json").write_text('{"dim": 768, "id2label": {"1": "POSITIVE", "0": "NEGATIVE"}}')
    assert read_labels(LabelsSection(file="config.json")) == ("NEGATIVE", "POSITIVE")
