"""The graph's transformers against scikit-learn's own, without a model."""

import json
import pickle
from pathlib import Path

import joblib
import numpy as np
import pandas as pd
import pytest
import tensorflow as tf
from sklearn import preprocessing as pre
from sklearn.compose import make_column_transformer
from sklearn.decomposition import PCA
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline

from support import FIXTURES, v1
from tfserve_export import InputError
from tfserve_export.config.heads import LabelsSection
from tfserve_export.config.inputs import DenseSettings
from tfserve_export.core.tensors import Port, joined
from tfserve_export.data.labels import read_labels
from tfserve_export.graph.build import flat_graph, placeholders
from tfserve_export.signature.inputs.base import InputSettings
from tfserve_export.signature.inputs.transformed import TransformedTable
from tfserve_export.signature.transformers.numeric import FUNCTIONS

pytestmark = pytest.mark.filterwarnings("ignore")
RELEASES = FIXTURES / "sklearn"
NUMBERS, WORDS = ["age", "spend", "time"], ["city", "plan"]


def table_for(file=None, shape=(None, None), **keys):
    return TransformedTable(InputSettings(DenseSettings(transform=file, **keys)), "x", Port("float64", shape, "x:0"))


def saved(fitted):
    joblib.dump(fitted, "fitted.joblib")
    return "fitted.joblib"


def in_graph(table, request):
    with flat_graph(), v1.Session() as session:
        fed = placeholders(table.specs)
        return session.run(table.convert(fed)["x"], {fed[alias]: request[alias] for alias in fed})


def sent(table, columns):
    def plain(values):
        return [each.encode() if isinstance(each, str) else b"" for each in values]

    return {
        name: spec.array(plain(columns[name]) if spec.dtype == "string" else columns[name])
        for name, spec in table.specs.items()
    }


def dense(answer):
    return np.asarray(answer.toarray() if hasattr(answer, "toarray") else answer, float)


def assert_close(found, expected):
    np.testing.assert_allclose(found, expected, rtol=1e-6, atol=1e-6)


@pytest.mark.parametrize(
    "file", sorted(RELEASES.glob("*/*.joblib")), ids=lambda file: f"{file.parent.name}-{file.stem}"
)
def test_each_release_gets_its_own_answers(file):
    golden = json.loads((file.parent / "golden.json").read_text())
    table = table_for(file)
    request = sent(table, golden["request"])
    assert_close(in_graph(table, request), golden["answers"][file.stem])
    assert_close(table.expected(request)["x"], golden["answers"][file.stem])
    assert read_labels(LabelsSection(file=file.parent / "labels.pkl")) == ("Bern", "Zug", "Zürich")


def customers(rng, rows):
    frame = pd.DataFrame({"age": rng.normal(40, 9, rows), "spend": rng.uniform(1, 900, rows)})
    frame["time"] = 1.7e9 + rng.uniform(0, 900, rows)
    frame["rooms"] = rng.choice([1, 2, 5, 9], rows, p=[0.5, 0.3, 0.15, 0.05])
    frame["member"] = rng.random(rows) < 0.5
    frame["city"] = rng.choice(["Zürich", "Bern", "Zug", "free", "東京"], rows, p=[0.4, 0.3, 0.2, 0.05, 0.05])
    frame["plan"] = rng.choice(["free", "paid", "?"], rows)
    for name in ("age", "plan"):
        frame.loc[rng.permutation(rows)[:3], name] = np.nan
    return frame


def pick(rng, *options):
    return options[rng.integers(len(options))]


def some(rng, names):
    return rng.permutation(names)[: rng.integers(1, len(names) + 1)].tolist()


def random_scaler(rng):
    flags = (rng.random(2) < 0.7).tolist()
    return pick(
        rng,
        pre.StandardScaler(with_mean=flags[0], with_std=flags[1]),
        pre.RobustScaler(with_centering=flags[0], with_scaling=flags[1]),
        pre.MinMaxScaler((-1, 3), clip=flags[0]),
        pre.MaxAbsScaler(clip=flags[0]),
        "passthrough",
    )


def random_numbers(rng):
    imputer = SimpleImputer(strategy=pick(rng, "mean", "median", "constant"), add_indicator=pick(rng, True, False))
    mixing = pick(rng, pre.Normalizer(pick(rng, "l1", "l2", "max")), PCA(1, whiten=pick(rng, True, False)), None)
    first = pick(rng, pre.FunctionTransformer(pick(rng, np.log1p, np.sqrt)), random_scaler(rng))
    return make_pipeline(first, imputer, make_pipeline(pre.StandardScaler(), mixing), random_scaler(rng))


def random_categories(rng):
    rare = pick(rng, {}, {"min_frequency": 9}, {"max_categories": 3}, {"max_categories": 2})
    unknown = pick(rng, "ignore", "infrequent_if_exist", "warn")
    encoder = pick(
        rng,
        pre.OneHotEncoder(handle_unknown=unknown, drop=pick(rng, None, "first", "if_binary"), **rare),
        pre.OrdinalEncoder(handle_unknown="use_encoded_value", unknown_value=-1, encoded_missing_value=-2, **rare),
    )
    imputer = SimpleImputer(strategy="most_frequent")
    return pick(rng, encoder, make_pipeline(imputer, encoder))


@pytest.mark.parametrize("seed", range(25))
def test_random_pipelines(seed):
    rng = np.random.default_rng(seed)
    parts = [
        (random_numbers(rng), some(rng, NUMBERS)),
        (random_categories(rng), [*some(rng, WORDS), *pick(rng, [], ["rooms"], ["rooms", "member"])]),
        (make_column_transformer((random_numbers(rng), ["spend"]), remainder="passthrough"), ["rooms", "spend"]),
    ]
    fitted = make_column_transformer(*(parts[index] for index in some(rng, range(3))), sparse_threshold=0)
    fitted = make_pipeline(fitted, random_scaler(rng)).fit(customers(rng, 60))
    frame = customers(rng, 20)
    frame.loc[0, ["city", "rooms", "spend"]] = "Chur", 7, 5000
    table = table_for(saved(fitted))
    assert_close(in_graph(table, sent(table, frame)), dense(fitted.transform(frame)))
    made_up = joined([each.values for each in table.variety({}) if each.is_usual])
    assert_close(in_graph(table, made_up), table.expected(made_up)["x"])


@pytest.mark.parametrize("name", FUNCTIONS)
def test_each_function(name):
    values = np.array([[0.5, 2.5], [-3.2, 0], [np.nan, 17]])
    table = table_for(saved(pre.FunctionTransformer(getattr(np, name)).fit(values)))
    assert_close(in_graph(table, {"x": values}), getattr(np, name)(values))


@pytest.mark.parametrize(("marker", "column"), [("?", ["a", "?", "b", "a"]), (-999, [1, -999, 4, 1])])
def test_another_marker_of_missing_values(marker, column):
    frame = pd.DataFrame({"kind": column})
    imputer = SimpleImputer(missing_values=marker, strategy="most_frequent", add_indicator=True)
    fitted = make_pipeline(imputer, pre.OrdinalEncoder()).fit(frame)
    table = table_for(saved(fitted))
    assert_close(in_graph(table, sent(table, frame)), fitted.transform(frame))


def test_a_column_that_was_always_empty_is_dropped_as_in_training():
    values = np.array([[1, np.nan, 3], [np.nan, np.nan, 5]])
    assert_close(in_graph(table_for(saved(SimpleImputer().fit(values))), {"x": values}), [[1, 3], [1, 5]])


def test_what_scikit_learn_refuses_fails_the_request():
    table = table_for(saved(pre.OneHotEncoder().fit(pd.DataFrame({"plan": ["a", "b"], "city": ["Bern", "Zug"]}))))
    with pytest.raises(tf.errors.InvalidArgumentError, match=r"not fitted on the category .*city"):
        in_graph(table, {"plan": ["a"], "city": ["a"]})
    with pytest.raises(tf.errors.InvalidArgumentError, match="PCA takes no missing"):
        in_graph(table_for(saved(PCA(1).fit(np.eye(2)))), {"x": [[1, np.nan]]})


@pytest.mark.parametrize(
    ("fitted", "words"),
    [
        (make_pipeline(pre.PowerTransformer()), r"holds sklearn.*PowerTransformer.* It may hold: ColumnTransformer"),
        (pre.FunctionTransformer(np.log, kw_args={"where": True}).fit(np.eye(2)), "has kw_args"),
        (pre.FunctionTransformer(float).fit(np.eye(2)), "not one of NumPy's"),
        (pre.StandardScaler(), "StandardScaler was never fitted"),
        ({"scaler": 1}, "holds a dict"),
        (pre.OneHotEncoder().fit([[2**60]]), "too large"),
        (pre.OneHotEncoder().fit(np.array([["a", 1]], object)), "Name its 2 columns in input.features"),
        (pre.StandardScaler().fit(np.eye(3)), "gives 3 columns, but the model's input"),
    ],
)
def test_refusals(fitted, words):
    with pytest.raises(InputError, match=words):
        table_for(saved(fitted), (None, 2))


def test_a_file_from_a_later_release_is_refused(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr("sklearn.base.__version__", "99.0.1")
        Path("later.pkl").write_bytes(pickle.dumps(pre.StandardScaler().fit(np.eye(2))))
    with pytest.raises(InputError, match=r"scikit-learn 99\.0\.1 wrote"):
        table_for("later.pkl")


@pytest.mark.parametrize(
    ("columns", "model", "sent_shape"),
    [(3, (4, 3), (4, 3)), (3, (None, 3), (5, 3)), (1, (4,), (4,)), (1, (1, 4), (1, 4)), (3, (3, 1), (3,))],
)
def test_windows(columns, model, sent_shape):
    rng = np.random.default_rng(0)
    fitted, windows = pre.MinMaxScaler().fit(rng.normal(size=(9, columns))), rng.normal(size=(2, *sent_shape))
    table = table_for(saved(fitted), (None, *model))
    expected = fitted.transform(windows.reshape(-1, columns)).reshape(2, *(size or 5 for size in model))
    assert_close(in_graph(table, {"x": windows}), expected)
    assert_close(table.expected({"x": windows})["x"], expected)
    assert table.examples()["x"].ndim == windows.ndim


def test_categories_follow_get_dummies():
    frame = pd.DataFrame({"city": ["Zug", "Bern", "Chur"], "age": [1.0, 2, 3], "rooms": [5, 1, 1]})
    dummies = pd.get_dummies(frame, columns=["city", "rooms"], drop_first=True)
    keys = {"categories": {"city": ["Chur", "Zug"], "rooms": [5]}}
    table = table_for(features=["age"], **keys)
    assert table.questions == []
    assert_close(in_graph(table, sent(table, frame)), dense(dummies))

    assert [each.key for each in table_for(features=["city", "age"], **keys).questions] == ["input.dummies"]
    table = table_for(features=["city", "age"], dummies="in_place", **keys)
    assert_close(in_graph(table, sent(table, frame)), dense(dummies)[:, [1, 2, 0, 3]])

    scaler = pre.StandardScaler().fit(dummies)
    table = table_for(saved(scaler), **keys)
    assert_close(in_graph(table, sent(table, frame)), scaler.transform(dummies))
    assert_close(table.expected(sent(table, frame))["x"], scaler.transform(dummies))
    with pytest.raises(InputError, match=r"input\.categories\.city does not match"):
        table_for(saved(scaler), categories={"city": ["Zug"], "rooms": [5]})
