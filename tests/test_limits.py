"""Small files that stand for something huge are refused before it is made."""

import json
import zipfile
from pathlib import Path

import keras
import pytest
import tensorflow as tf
import tf_keras
from google.protobuf import text_format

from tfserve_export import InputError
from tfserve_export.graph import inline

TYPES = " ".join(f'attr {{key: "{key}" value {{list {{type: DT_FLOAT}}}}}}' for key in ("Tin", "Tout"))
CALL = 'attr {key: "f" value {func {name: "f%d"}}}'


@pytest.mark.parametrize("library", [keras, tf_keras])
def test_a_keras_file_that_declares_huge_layers(cli, library):
    library.Sequential([library.Input([1000]), library.layers.Dense(7)]).save("small.keras")
    with zipfile.ZipFile("small.keras") as small, zipfile.ZipFile("huge.keras", "w") as huge:
        for name in small.namelist():
            huge.writestr(name, small.read(name).replace(b'"units": 7', b'"units": 2000000000'))
    code, _, err = cli("inspect", "huge.keras")
    assert (code, "its layers declare more than" in " ".join(err.split())) == (2, True), err


def test_functions_that_double_at_each_level(export, monkeypatch):
    def calling(name, argument, level):
        return f'name: "{name}" op: "PartitionedCall" input: "{argument}" {TYPES} {CALL % level}'

    signature = 'input_arg {name: "x" type: DT_FLOAT} output_arg {name: "y" type: DT_FLOAT}'
    functions = [f'signature {{name: "f0" {signature}}} ret {{key: "y" value: "x"}}'] + [
        f'signature {{name: "f{level + 1}" {signature}}} ret {{key: "y" value: "b:output:0"}} '
        f"node_def {{{calling('a', 'x', level)}}} node_def {{{calling('b', 'a:output:0', level)}}}"
        for level in range(22)
    ]
    text = (
        f'node {{name: "x" op: "Placeholder" attr {{key: "dtype" value {{type: DT_FLOAT}}}}}} '
        f"node {{{calling('y', 'x', 22)}}} library {{{' '.join(f'function {{{each}}}' for each in functions)}}}"
    )
    Path("deep.pb").write_bytes(text_format.Parse(text, tf.compat.v1.GraphDef()).SerializeToString())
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
