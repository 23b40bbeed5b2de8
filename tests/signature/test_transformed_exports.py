"""Whole exports with `input.transform` and `output.transform`, and a wrong version of each transformer."""

import json
from pathlib import Path

import joblib
import keras
import numpy as np
import pandas as pd
import pytest
from sklearn import preprocessing as pre
from sklearn.compose import make_column_transformer
from sklearn.decomposition import PCA
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline

from support import asked, fails, random, rows, save_frozen, served, signature_of
from tfserve_export import InputError
from tfserve_export.signature.transformers import composite, dummies, encoders, imputer, numeric
from tfserve_export.signature.transformers.base import columns_of, matrix_of

FRAME = pd.DataFrame(
    {"age": [20, np.nan, 61, 35], "time": 1.7e9 + np.array([0.5, 3, 9, 4]), "city": ["Bern", "Zug", np.nan, "Zug"]}
)


def linear(width, outputs=2):
    """A frozen model's keys, and its weights."""
    weights = random(width, outputs)
    source = save_frozen(lambda: rows(width) @ weights)
    return {"source": source, "model": {"inputs": {"x": "x"}, "outputs": {"y": "matmul"}}}, weights


def test_the_shipped_recipe_from_raw_columns_to_a_class(export, cli):
    numbers = make_pipeline(SimpleImputer(), pre.StandardScaler())
    words = make_pipeline(SimpleImputer(strategy="most_frequent"), pre.OneHotEncoder(handle_unknown="ignore"))
    fitted = make_column_transformer((numbers, ["age", "time"]), (words, ["city"])).fit(FRAME.assign(unused=1))
    joblib.dump(fitted, "transform.joblib")
    joblib.dump(pre.LabelEncoder().fit(["stays", "leaves"]), "labels.joblib")
    model = keras.Sequential([keras.Input((4,)), keras.layers.Dense(2, "softmax")])
    model.save("model.keras")
    scores = model(fitted.transform(FRAME)).numpy()
    classes = np.array(["leaves", "stays"])[scores.argmax(1)]
    FRAME.assign(label=classes).to_csv("rows.csv", index=False)

    result = export(
        "+recipe=table_classifier", "source=model.keras", "verify.samples=rows.csv", "verify.min_accuracy=1"
    )
    number = ("float64", [None])
    assert signature_of(result)[0] == {"age": number, "time": number, "city": ("string", [None])}
    reply = served(result.path, age=FRAME.age, time=FRAME.time, city=list(FRAME.city.fillna("")))
    np.testing.assert_allclose(reply["scores"][:, 0], scores.max(1), atol=1e-6)

    FRAME.to_json("rows.jsonl", orient="records", lines=True)
    code, out, _ = cli("predict", result.path, "rows.csv", "rows.jsonl", "--json")
    assert code == 0, out
    assert [json.loads(line)["outputs"]["classes"][0] for line in out.splitlines()] == [*classes] * 2
    FRAME.rename(columns={"age": "years"}).to_csv("renamed.csv", index=False)
    code, _, err = cli("predict", result.path, "renamed.csv")
    assert code == 2 and "no column for age" in err


def test_a_target_is_undone_and_scored_as_a_vector(export):
    recipe, weights = linear(3)
    target = make_pipeline(pre.FunctionTransformer(np.log1p, np.expm1), pre.StandardScaler())
    target.fit(np.array([[1.0, 90], [9, 150]]))
    joblib.dump(target, "target.pkl")
    x = random(4, 3) / 3
    labels = target.inverse_transform(x @ weights) + np.array([1, -3])
    lines = [json.dumps({"x": row.tolist(), "label": label.tolist()}) for row, label in zip(x, labels, strict=True)]
    Path("rows.jsonl").write_text("\n".join(lines))
    keys = ["output=regression", "output.transform=target.pkl", "verify.samples=rows.jsonl"]
    result = export(*keys, "verify.max_error=2.01", **recipe)
    np.testing.assert_allclose(served(result.path, x=x)["prediction"], labels - [1, -3], rtol=1e-5)
    with fails("error.above-limit"):
        export(*keys, "verify.max_error=1.99", **recipe)


def test_a_target_that_is_one_column_of_the_features_scaler(export):
    recipe, weights = linear(3)
    joblib.dump(pre.MinMaxScaler().fit(pd.DataFrame({"a": [0, 1], "price": [10, 30], "c": [0, 5]})), "all.pkl")
    keys = ["output=regression", "output.transform=all.pkl"]
    assert list(asked(export, *keys, **recipe)["output.column"].readings) == ["a", "price", "c"]
    x = random(2, 3)
    reply = served(export(*keys, "output.column=price", **recipe).path, x=x)
    np.testing.assert_allclose(reply["prediction"], x @ weights * 20 + 10, rtol=1e-5)


def spoil(monkeypatch, kind, method):
    right = getattr(kind, method)

    def wrong(self, columns):
        given = right(self, columns)
        return columns_of(matrix_of(given) * 1.01 + 0.01, len(given))

    monkeypatch.setattr(kind, method, wrong)


FAULTS = {
    numeric.Scaler: pre.RobustScaler(),
    numeric.RowNormalizer: pre.Normalizer(),
    numeric.PrincipalComponents: PCA(),
    numeric.AppliedFunction: pre.FunctionTransformer(np.log1p),
    numeric.Unchanged: pre.FunctionTransformer(),
    imputer.Imputer: SimpleImputer(),
    encoders.OneHot: pre.OneHotEncoder(),
    encoders.Ordinal: pre.OrdinalEncoder(),
    composite.SideBySide: make_column_transformer(("passthrough", [1, 0])),
    composite.Chained: make_pipeline(pre.MaxAbsScaler()),
}


def test_every_transformer_has_a_fault():
    kinds = {*numeric.Transformer.__subclasses__(), *encoders.Encoder.__subclasses__()}
    assert kinds == {*FAULTS, encoders.Encoder, dummies.Dummies}  # the last is in proof/test_injected_faults.py


@pytest.mark.slow_except("Chained", "PrincipalComponents")
@pytest.mark.parametrize("kind", FAULTS, ids=lambda kind: kind.__name__)
def test_a_wrong_transformer_is_caught(export, monkeypatch, kind):
    width = FAULTS[kind].fit_transform(np.array([[1.0, 5], [2, 3], [4, 4]])).shape[1]
    joblib.dump(FAULTS[kind], "fitted.pkl")
    spoil(monkeypatch, kind, "apply")
    with fails("parity.differs", "serving_default"):
        export("input=dense", "input.transform=fitted.pkl", **linear(width)[0])


def test_a_wrong_fill_for_missing_values_is_caught(export, monkeypatch):
    joblib.dump(SimpleImputer().fit([[1.0, 5], [2, 3]]), "fitted.pkl")
    monkeypatch.setattr(imputer.Imputer, "_fill", lambda *_, **__: 0.0)
    with fails("parity.differs", "serving_default"):
        export("input=dense", "input.transform=fitted.pkl", **linear(2)[0])


def test_a_wrong_inverse_is_caught(export, monkeypatch):
    joblib.dump(pre.StandardScaler().fit([[1.0], [2]]), "target.pkl")
    spoil(monkeypatch, numeric.Scaler, "undo")
    with fails("parity.differs", "serving_default"):
        export("output=regression", "output.transform=target.pkl", **linear(2)[0])


def test_columns_of_every_type_also_in_regress(export):
    frame = pd.DataFrame(
        {"rate": np.float32([0.1, 0.2]), "member": [True, False], "rooms": [1, 5], "plan": ["a", None]}
    )
    fitted = pre.OneHotEncoder(sparse_output=False).fit(frame)
    joblib.dump(fitted, "fitted.pkl")
    recipe, weights = linear(8, 1)
    keys = ["input=dense", "input.transform=fitted.pkl", "output=regression", "signature.methods=[predict,regress]"]
    result = export(*keys, **recipe)
    types = {alias: dtype for alias, (dtype, _) in signature_of(result)[0].items()}
    assert types == {"rate": "float32", "member": "bool", "rooms": "int64", "plan": "string"}
    reply = served(result.path, **frame.fillna({"plan": ""}).to_dict("list"))
    np.testing.assert_allclose(reply["prediction"], fitted.transform(frame) @ weights, atol=1e-5)


def test_a_time_is_not_rounded_into_an_example(export):
    joblib.dump(pre.StandardScaler().fit(FRAME[["time"]]), "fitted.pkl")
    with pytest.raises(InputError, match=r"a tf\.Example holds float32"):
        export("input=dense", "input.transform=fitted.pkl", "signature.methods=[predict,regress]", **linear(1, 1)[0])
