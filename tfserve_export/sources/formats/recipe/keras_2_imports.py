"""Import the user's code so that `tf.keras` and `keras` mean Keras 2 in it, and nowhere else in the process.

Each of their modules is run afresh with an `__import__` of its own. So the meaning holds whenever their functions are
called later, and neither TensorFlow nor what their program has imported already is changed.
"""

import builtins
import importlib
import importlib.util
import sys
from collections.abc import Mapping, Sequence
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from pathlib import Path
from types import ModuleType
from typing import Any

from tfserve_export.core.own_code import INSTALLED
from tfserve_export.sources.keras_internals import KERAS_2_FOR_TF1, KERAS_2_SOURCES, KERAS_2_TF1_LAYERS

_LIBRARIES = ("tensorflow", "keras", "tf_keras", "tfserve_export")
# What a name meant beside Keras 2. The first entry that a name starts with counts.
_MEANINGS = {
    "keras.ops": "keras.ops",  # these four are of code that was ported, and work on the tensors of either Keras
    "keras.random": "keras.random",
    "keras.tree": "keras.tree",
    "keras.Layer": "tf_keras.layers.Layer",
    "keras.engine.topology": "tf_keras.layers",
    "keras.engine.Layer": "tf_keras.layers.Layer",
    "keras.engine.InputSpec": "tf_keras.layers.InputSpec",
    "keras": "tf_keras",
    "tensorflow.keras": "tf_keras",
    "tensorflow.python.keras": "tf_keras",
    "tensorflow.compat.v1.keras": KERAS_2_FOR_TF1,
    "tensorflow.compat.v1.layers": KERAS_2_TF1_LAYERS,
    "tensorflow.compat.v2.keras": "tf_keras",
    **{f"tensorflow.{name}": f"tf_keras.{name}" for name in ("initializers", "losses", "metrics", "optimizers")},
}


class _View(ModuleType):
    """A module of TensorFlow or Keras, with the members that it had beside Keras 2."""

    def __getattr__(self, member: str) -> Any:
        if member == "__all__":
            return [name for name in dir(_found(_meant(self.__name__))) if not name.startswith("_")]
        try:
            setattr(self, member, beside_keras_2(f"{self.__name__}.{member}"))
            return vars(self)[member]
        except ImportError as cause:
            raise AttributeError(f"{self.__name__} has no attribute {member} in Keras 2") from cause


def beside_keras_2(name: str) -> Any:
    """What a dotted name in `tensorflow` or `keras` meant when Keras 2 was installed."""
    if any(each.startswith(f"{name}.") for each in _MEANINGS):
        return _View(name)
    meant = _meant(name)
    try:
        found = _found(meant)
    except ImportError:
        if not meant.startswith("tf_keras."):
            raise
        return _found(meant.replace("tf_keras.", f"{KERAS_2_SOURCES}.", 1))  # where its inner modules have moved
    is_of_keras_2 = isinstance(found, ModuleType) and meant.startswith("tf_keras.")
    return _View(name) if is_of_keras_2 else found


def _meant(name: str) -> str:
    start = next((each for each in _MEANINGS if f"{name}.".startswith(f"{each}.")), "")
    return _MEANINGS.get(start, "") + name.removeprefix(start)


def _found(name: str) -> Any:
    parent, _, member = name.rpartition(".")
    if parent:
        holder = _found(parent)
        if hasattr(holder, member):
            return getattr(holder, member)
    return importlib.import_module(name)


class Keras2Imports:
    """The user's modules: those that are not installed, and the installed packages that the recipe names."""

    def __init__(self) -> None:
        self._modules: dict[str, ModuleType] = {}
        self._builtins = vars(builtins) | {"__import__": self._import}

    def module(self, name: str) -> ModuleType:
        if name in self._modules:
            return self._modules[name]
        package, _, member = name.rpartition(".")
        parent = self.module(package) if package else None
        if name in self._modules:  # its package imported it
            return self._modules[name]
        spec = _spec(name, parent)
        if spec is None or name.partition(".")[0] in _LIBRARIES or not _can_run_again(spec):
            return importlib.import_module(name)
        module = self.run(spec)
        if parent:
            setattr(parent, member, module)
        return module

    def run(self, spec: ModuleSpec) -> ModuleType:
        module = self._modules[spec.name] = importlib.util.module_from_spec(spec)
        vars(module)["__builtins__"] = self._builtins
        before = sys.modules.get(spec.name)
        sys.modules[spec.name] = module  # where a dataclass, for one, looks for it as it is defined
        try:
            assert spec.loader
            spec.loader.exec_module(module)
        except BaseException:
            del self._modules[spec.name]
            raise
        finally:
            if before:
                sys.modules[spec.name] = before
            else:
                del sys.modules[spec.name]
        return module

    def _import(
        self,
        name: str,
        globals: Mapping[str, Any] | None = None,
        locals: Mapping[str, Any] | None = None,
        fromlist: Sequence[str] | None = (),
        level: int = 0,
    ) -> Any:
        if level:
            name = importlib.util.resolve_name("." * level + name, (globals or {})["__package__"])
        top = name.partition(".")[0]
        if top in ("tensorflow", "keras"):
            return _library_import(name, fromlist or ())
        if top not in self._modules and not _is_local(top):
            return builtins.__import__(name, fromlist=fromlist or ())
        module = self.module(name)
        for member in fromlist or ():
            if not hasattr(module, member) and _spec(f"{name}.{member}", module):
                setattr(module, member, self.module(f"{name}.{member}"))
        return module if fromlist else self.module(top)


def _library_import(name: str, members: Sequence[str]) -> Any:
    module = beside_keras_2(name)
    if not members:
        return beside_keras_2(name.partition(".")[0])
    return module if isinstance(module, _View) or "keras" in name else builtins.__import__(name, fromlist=members)


def _spec(name: str, parent: ModuleType | None) -> ModuleSpec | None:
    if parent:
        return PathFinder.find_spec(name, getattr(parent, "__path__", []))
    if name in sys.modules:
        return None if name == "__main__" else getattr(sys.modules[name], "__spec__", None)
    return importlib.util.find_spec(name)


def _is_local(top: str) -> bool:
    spec = _spec(top, None)
    if spec is None or top in sys.stdlib_module_names:
        return False
    return not (spec.origin or next(iter(spec.submodule_search_locations or []), "")).startswith(INSTALLED)


def _can_run_again(spec: ModuleSpec) -> bool:
    """A module that the user's program has imported keeps its state, unless it has to do with Keras."""
    is_folder = spec.origin is None and spec.submodule_search_locations is not None
    if not is_folder and not isinstance(spec.loader, SourceFileLoader):
        return False
    if spec.name not in sys.modules or spec.submodule_search_locations is not None:
        return True
    return _reaches_keras(sys.modules[spec.name], set())


def _reaches_keras(module: ModuleType, seen: set[str]) -> bool:
    seen.add(module.__name__)
    file = Path(getattr(module, "__file__", None) or "")
    if file.is_file() and b"keras" in file.read_bytes():
        return True
    members = [each for each in vars(module).values() if isinstance(each, ModuleType) or callable(each)]
    homes = {each.__name__ if isinstance(each, ModuleType) else getattr(each, "__module__", "") for each in members}
    theirs = [home for home in homes - seen if home in sys.modules and _is_local(home.partition(".")[0])]
    return any(_reaches_keras(sys.modules[home], seen) for home in theirs)
