"""Small files that stand for something huge are refused before it is made."""

import json
import zipfile
from pathlib import Path

import keras
import pytest
import tensorflow as tf
import tf_keras

from tfserve_export import InputError
from tfserve_export.graph import inline


@pytest.mark.parametrize("library", [keras, tf_keras])
def test_a_keras_file_that_declares_huge_layers(cli, library):
    library.Sequential([library.Input([1000]), library.layers.Dense(7)]).save("small.keras")
    with zipfile.ZipFile("small.keras") as small, zipfile.ZipFile("huge.keras", "w") as huge:
        for name in small.namelist():
            huge.writestr(name, small.read(name).replace(b'"units": 7', b'"units": 2000000000'))
    code, _, err = cli("inspect", "huge.keras")
    assert (code, "its layers declare more than" in " ".join(err.split())) == (2, True), err


def test_functions_that_double_at_each_level(export, monkeypatch):
    def doubled(inner):
        return tf.function(lambda x: inner(inner(x)), autograph=False)

    function = tf.function(lambda x: x + 1, autograph=False)
    for _ in range(22):
        function = doubled(function)
    graph = function.get_concrete_function(tf.TensorSpec([None], name="x")).graph
    Path("deep.pb").write_bytes(graph.as_graph_def().SerializeToString())
    monkeypatch.setattr(inline, "_inline", lambda *_: pytest.fail("a function was expanded"))
    with pytest.raises(InputError, match="more than 1,000,000 nodes"):
        export("source=deep.pb")


@pytest.mark.parametrize("last", ["[*a3, *a3, *a3]", "&self [*self]"])
def test_aliases_of_aliases(export, last):
    lines = [f"a0: &a0 {json.dumps([1] * 9)}", *(f"a{n}: &a{n} [{f'*a{n - 1}, ' * 9}]" for n in (1, 2, 3))]
    Path("recipes").mkdir()
    Path("recipes/bomb.yaml").write_text("\n".join([*(lines if "a3" in last else []), f"b: {last}"]))
    with pytest.raises(InputError, match="repeat more than 2,000 values"):
        export("+recipe=bomb")
