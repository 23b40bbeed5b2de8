"""Fit transformers with the installed scikit-learn, and save them with its own answers as fixtures.

Run it once for each release, from the project's folder: python scripts/make_transformers.py
"""

import json
import pickle
import warnings
from pathlib import Path

import joblib
import numpy as np
import pandas as pd
import sklearn
from sklearn import preprocessing as pre
from sklearn.compose import ColumnTransformer, make_column_selector, make_column_transformer
from sklearn.decomposition import PCA
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline

RELEASE = tuple(map(int, sklearn.__version__.split(".")[:2]))
DENSE = {"sparse_output" if RELEASE >= (1, 2) else "sparse": False}


def table(rows, seed):
    rng = np.random.RandomState(seed)
    frame = pd.DataFrame({"age": rng.normal(40, 9, rows), "spend": rng.uniform(1, 900, rows)})
    frame["time"] = 1.7e9 + rng.uniform(0, 50, rows)
    frame["rooms"] = np.resize([1, 2, 2, 5], rows)
    frame["city"] = np.resize(["Zürich", "Bern", "Zug", "Zürich", "Zug", "Zug", "Zürich"], rows)
    frame["plan"] = np.resize(["free", "paid"], rows)
    frame.loc[2, ["age", "plan"]] = np.nan
    return frame


def transformers(frame):
    filled = make_pipeline(SimpleImputer(strategy="median", add_indicator=True), pre.StandardScaler())
    words = make_pipeline(SimpleImputer(strategy="most_frequent"), pre.OneHotEncoder(handle_unknown="ignore"))
    logged = make_pipeline(pre.FunctionTransformer(np.log1p), pre.MinMaxScaler(clip=True))
    found = {
        "by_index": make_column_transformer(
            (filled, frame.select_dtypes("number").columns), (words, make_column_selector(dtype_exclude=np.number))
        ),
        "mixed": ColumnTransformer(
            [
                ("log", logged, ["spend"]),
                ("fill", SimpleImputer(strategy="constant", fill_value=-1), [True] + [False] * 5),
                ("axes", make_pipeline(pre.RobustScaler(), PCA(2, whiten=True)), slice("spend", "rooms")),
                ("rank", pre.OrdinalEncoder(handle_unknown="use_encoded_value", unknown_value=-1), ["city"]),
                ("hot", pre.OneHotEncoder(drop="first", **DENSE), [5, 3]),
                ("unit", make_pipeline(pre.MaxAbsScaler(), pre.Normalizer("l1")), ["spend", "rooms"]),
            ],
            transformer_weights={"log": 3},
        ),
        "remainder": make_column_transformer((words, ["city", "plan"]), ("drop", ["age"]), remainder="passthrough"),
    }
    if RELEASE >= (1, 1):
        rare = pre.OneHotEncoder(drop="first", handle_unknown="infrequent_if_exist", max_categories=2)
        found["rare"] = make_column_transformer((rare, ["city", "rooms"]))
    if RELEASE >= (1, 2):
        first = make_column_transformer((filled, ["age"]), ("passthrough", ["city"]), verbose_feature_names_out=False)
        second = make_column_transformer(
            (pre.OneHotEncoder(handle_unknown="ignore", **DENSE), ["city"]), remainder="passthrough"
        )
        found["frames"] = make_pipeline(first, second).set_output(transform="pandas")
    if RELEASE >= (1, 6):
        found["warn"] = make_column_transformer((pre.OneHotEncoder(handle_unknown="warn", max_categories=2), ["city"]))
    return found


def main():
    warnings.simplefilter("ignore")
    folder = Path("tests/fixtures/sklearn") / sklearn.__version__
    folder.mkdir(parents=True, exist_ok=True)
    training, request = table(28, 0), table(5, 1)
    request.loc[3, ["city", "spend"]] = "Chur", 2000.0
    answers = {}
    for name, transformer in transformers(training).items():
        joblib.dump(transformer.fit(training), folder / f"{name}.joblib", compress=9)
        answer = transformer.transform(request)
        answers[name] = np.asarray(answer.toarray() if hasattr(answer, "toarray") else answer, float).tolist()
    (folder / "labels.pkl").write_bytes(pickle.dumps(pre.LabelEncoder().fit(training["city"])))
    sent = request.fillna({"plan": ""}).to_dict("list")
    (folder / "golden.json").write_text(json.dumps({"request": sent, "answers": answers}) + "\n")


if __name__ == "__main__":
    main()
