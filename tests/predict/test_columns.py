"""`predict --keep` and `--by-class`."""

import datetime
import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import tensorflow as tf

import tfserve_export
from support import random, rows, save_model

KERNEL = random(2, 3)
TABLE = pd.DataFrame({"Customer Name": ["007", "=Eva", "Uli"], "a": [-1.5, 2, 0.25], "b": [3.5, -4, 1]})
WANTED = tf.nn.softmax(TABLE[["a", "b"]].to_numpy("float32") @ KERNEL).numpy()
TOP_K = "output=top_k", "output.given=logits", "labels.names=[cat,ant,bee]"


def exported(folder, *arguments):
    def build():
        x = rows(2)
        return {"x": x}, {"y": x @ KERNEL}

    return tfserve_export.export(
        f"source={save_model(build, folder / 'm/1')}", f"export_dir={folder}", "name=x", *arguments
    ).path


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return exported(tmp_path_factory.mktemp("model"), *TOP_K)


def read(name):
    if name.endswith(".csv"):
        return pd.read_csv(name, dtype={"Customer Name": str})
    return pd.read_parquet(name) if name.endswith(".parquet") else pd.read_json(name, lines=True, dtype=False)


@pytest.mark.parametrize("target", ["out.csv", "out.jsonl", "out.parquet"])
@pytest.mark.parametrize("source", ["in.csv", "in.jsonl", "in.parquet"])
def test_kept_columns_and_a_column_for_each_class(cli, model, source, target):
    TABLE.to_csv("in.csv", index=False)
    TABLE.to_json("in.jsonl", orient="records", lines=True)
    TABLE.to_parquet("in.parquet")
    code, _, err = cli("predict", model, source, "--output", target, "--keep", "Customer Name,a", "--by-class")
    assert code == 0, err
    found = read(target)
    assert [*found][:3] == ["input", "Customer Name", "a"]
    assert [*found["Customer Name"]] == ["007", "'=Eva" if target == "out.csv" else "=Eva", "Uli"]
    assert [*found["a"].astype(float)] == [*TABLE["a"]]
    np.testing.assert_allclose(found[["scores_cat", "scores_ant", "scores_bee"]], WANTED, atol=1e-6)


def test_a_failed_row_keeps_its_columns_and_an_outputs_name_comes_first(cli, model):
    Path("in.csv").write_text("scores,x0,x1\nfirst,1,2\nsecond,x,2\n")
    assert cli("predict", model, "in.csv", "--output", "out.jsonl", "--keep", "scores", "--by-class")[0] == 2
    good, bad = map(json.loads, Path("out.jsonl").read_text().splitlines())
    assert (good["_scores"], len(good["scores"])) == ("first", 3)
    assert (bad["_scores"], bad["scores_cat"]) == ("second", None)


def test_a_field_is_kept_if_any_instance_has_it(cli, model):
    Path("in.jsonl").write_text('{"x": [1, 2]}\n{"x": [3, 4], "name": "second"}\n')
    assert cli("predict", model, "in.jsonl", "--output", "out.jsonl", "--keep", "name")[0] == 0
    assert [*read("out.jsonl")["name"].fillna("")] == ["", "second"]
    code, _, err = cli("predict", model, "in.jsonl", "--output", "other.jsonl", "--keep", "nmae")
    assert (code, "no field nmae" in err, Path("other.jsonl").exists()) == (2, True, False)


def test_parquet_keeps_its_types(cli, model):
    TABLE.assign(**{"Customer Name": datetime.date(2020, 1, 2)}).to_parquet("in.parquet")
    for target in ("out.parquet", "out.jsonl"):
        assert cli("predict", model, "in.parquet", "--output", target, "--keep", "customer_name")[0] == 0
    assert pd.read_parquet("out.parquet")["customer_name"][0] == datetime.date(2020, 1, 2)
    assert '"customer_name": "2020-01-02"' in Path("out.jsonl").read_text()


def test_kept_bytes_are_written_in_base64(cli, model):
    TABLE.assign(**{"Customer Name": b"\xff\0a"}).to_parquet("in.parquet")
    for target, wanted in (("out.csv", "/wBh"), ("out.jsonl", {"b64": "/wBh"})):
        assert cli("predict", model, "in.parquet", "--output", target, "--keep", "Customer Name")[0] == 0
        assert read(target)["Customer Name"][0] == wanted


@pytest.mark.slow
def test_a_binary_model_is_not_told_to_rank(cli, shipped):
    Path("in.csv").write_text("1,2\n")
    code, _, err = cli("predict", shipped["dense_binary"].path, "in.csv", "--output", "out.csv", "--by-class")
    assert (code, "output=binary" in err, "top_k" in err) == (2, True, False)


@pytest.mark.parametrize(("later", "wanted"), [(["007", "8", "9"], None), ([7.0, 8, 9], [1, 2, 3, 7, 8, 9])])
def test_a_kept_column_of_another_type_in_a_later_file_never_changes(cli, model, later, wanted):
    TABLE.assign(**{"Customer Name": [1, 2, 3]}).to_parquet("first.parquet")
    TABLE.assign(**{"Customer Name": later}).to_parquet("later.parquet")
    files = "first.parquet", "later.parquet", "--output", "out.parquet"
    code, _, err = cli("predict", model, *files, "--keep", "Customer Name")
    if wanted:
        assert [*read("out.parquet")["Customer Name"]] == wanted
    else:
        assert (code, "int64 in one file" in err, Path("out.parquet").exists()) == (2, True, False)


@pytest.mark.parametrize("arguments", [(), ("labels.names=[0,1,2]",), ("output=top_k", "output.given=logits")])
def test_classes_without_names_or_in_their_own_order(cli, tmp_path, arguments):
    TABLE[["a", "b"]].to_csv("in.csv", index=False)
    assert cli("predict", exported(tmp_path, *arguments), "in.csv", "--output", "out.csv", "--by-class")[0] == 0
    scores = read("out.csv").filter(regex=r"_\d$").to_numpy()
    np.testing.assert_allclose(scores if "output=top_k" in arguments else tf.nn.softmax(scores), WANTED, atol=1e-6)


def test_what_cannot_be_written_is_refused(cli, model, tmp_path):
    TABLE[["a", "b"]].to_csv("in.csv", index=False)
    Path("surplus.csv").write_text("customer,a,b\n7,1,2\n")
    np.save("in.npy", random(2, 2))
    two_of_three = exported(tmp_path, *TOP_K, "output.k=2")
    for arguments, naming in [
        ((model, "in.csv", "--keep", "city"), "city"),
        ((model, "surplus.csv", "--keep", "a"), "3 columns"),  # which does not make a feature of the customer
        ((model, "in.npy", "--keep", "a"), "in.npy"),
        ((two_of_three, "in.csv", "--by-class"), "output.k=3"),
    ]:
        code, _, err = cli("predict", *arguments, "--output", "out.csv")
        assert code == 2
        assert naming in err
    assert not Path("out.csv").exists()
