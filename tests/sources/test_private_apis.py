"""Private APIs of TensorFlow and of Keras are used in one module each, and Keras is capped where it is tested."""

import ast
import re
import tomllib
from importlib.metadata import version

import pytest
from packaging.requirements import Requirement
from packaging.version import Version

from tfserve_export.core.paths import PACKAGE

PRIVATE_MODULE = re.compile(r"tensorflow\.(lite\.)?python\b|\w*keras\.(src|api\._v\d)\b")
# Hydra's key, and the public methods of a named tuple.
PUBLIC_DESPITE_UNDERSCORE = {"_target_", "_replace", "_asdict", "_fields"}
# What users' old code imports. We give that name a meaning, and never import it.
ONLY_TRANSLATED = {"tensorflow.python.keras"}
# These use Python's own unpickler, and what scikit-learn stores in a fitted transformer. pyproject.toml caps that too.
OF_OTHER_LIBRARIES = "data/pickles.py", "signature/transformers"
ELSEWHERE = {
    "core/backend.py": {"keras.src.optimizers"},  # before TensorFlow is imported
    "artefacts/litert/converter_process.py": {"tensorflow.lite.python.lite"},  # a program of its own
    "core/subprogram.py": {"_exit"},  # of os
    "artefacts/litert/signatures.py": {"_WriteBlob"},  # of FlatBuffers
}


def is_private(name):
    if name in ("src", "__internal__"):
        return True
    return name.startswith("_") and not name.endswith("__") and name not in PUBLIC_DESPITE_UNDERSCORE


def private_uses(code):
    for node in ast.walk(ast.parse(code)):
        match node:
            case ast.Import(names=names):
                yield from (each.name for each in names if PRIVATE_MODULE.match(each.name))
            case ast.ImportFrom(module=module, names=names):
                yield from (module for each in names if PRIVATE_MODULE.match(f"{module}.{each.name}"))
            case ast.Attribute(value=ast.Name(id="self" | "cls")):
                pass
            case ast.Attribute(attr=name) if is_private(name):
                yield name
            case ast.Call(func=ast.Name(id="getattr" | "hasattr" | "setattr"), args=[_, ast.Constant(value=name), *_]):
                if is_private(name):
                    yield name
            case ast.Constant(value=str(text)) if PRIVATE_MODULE.match(text) and text not in ONLY_TRANSLATED:
                yield text


def test_private_apis_are_kept_in_one_module_each():
    uses = {
        file.relative_to(PACKAGE).as_posix(): list(private_uses(file.read_text(encoding="utf-8")))
        for file in PACKAGE.rglob("*.py")
        if not any(file.is_relative_to(PACKAGE / each) for each in OF_OTHER_LIBRARIES)
    }
    assert uses.pop("graph/tensorflow_internals.py")
    assert uses.pop("sources/keras_internals.py")
    assert {file: set(names) for file, names in uses.items() if names} == ELSEWHERE


@pytest.mark.parametrize(
    "code",
    [
        "from tensorflow.python.framework import ops",
        "from tensorflow import python",
        "import keras.src.saving",
        "self.keras.src.utils",
        "tf.__internal__.tracking",
        "model._flatten_layers()",
        "getattr(tensor, '_keras_mask', None)",
        "sys.modules.get('tf_keras.src.engine')",
    ],
)
def test_a_private_use_is_seen(code):
    assert list(private_uses(code))


@pytest.mark.parametrize("name", ["keras", "tf-keras"])
def test_keras_is_capped(name):
    project = tomllib.loads((PACKAGE.parent / "pyproject.toml").read_text(encoding="utf-8"))["project"]
    (allowed,) = (each.specifier for each in map(Requirement, project["dependencies"]) if each.name == name)
    tested = Version(version(name))
    assert tested in allowed
    assert f"{tested.major}.{tested.minor + 1}.0" not in allowed
