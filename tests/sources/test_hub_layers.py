"""Keras files with TensorFlow Hub's KerasLayer."""

import shutil
from pathlib import Path

import pytest
import yaml

from support import FIXTURES, fails
from tfserve_export import InputError
from tfserve_export.sources.formats.keras.hub_layers import with_modules_found

SAVED = FIXTURES / "hub_layer"


def found(handle):
    config = {"class_name": "KerasLayer", "config": {"handle": handle}}
    return with_modules_found(config, Path("run/out/model.h5").absolute())["config"]["handle"]


@pytest.mark.parametrize("name", ["hub.h5", "hub.keras"])
def test_the_refusal_names_the_library(export, cli, name):
    shutil.copy(SAVED / name, ".")
    with fails("ops.needs-code", r'(?s)KerasLayer is from tensorflow_hub.*code: \["tensorflow_hub"\]'):
        export(f"source={name}")
    assert cli("init", name)[0] == 0
    recipe = Path("recipes/hub.yaml").read_text()
    assert ("tensorflow_hub" in recipe, yaml.safe_load(recipe)["model"]) == (True, {"code": ["???"]})


@pytest.mark.parametrize(
    ("handle", "folder"),
    [
        ("hub/a", "run/out/hub/a"),
        ("hub/a", "run/hub/a"),
        ("./a", "a"),
        (r"C:\hub\a", "run/out/a"),
        ("/no/a", "run/out/a"),
    ],
)
def test_a_module_is_found_from_any_working_folder(handle, folder):
    with pytest.raises(InputError, match=r"tensorflow_hub module .* Put a copy at .*run/out/a"):
        found(handle)
    Path(folder).mkdir(parents=True)
    assert found(handle) == str(Path(folder).absolute())
