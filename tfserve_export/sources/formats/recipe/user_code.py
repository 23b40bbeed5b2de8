"""The user's own Python, which their recipe names and which therefore runs."""

import importlib
import importlib.util
import inspect
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from types import ModuleType
from typing import Any

from tfserve_export.core.errors import InputError
from tfserve_export.core.own_code import NOT_THEIRS, resolved, running
from tfserve_export.core.paths import local_path
from tfserve_export.sources.formats.recipe.keras_2_imports import Keras2Imports, beside_keras_2


@dataclass(frozen=True)
class UserCode:
    """The modules of `model.code`."""

    modules: Sequence[ModuleType] = ()
    keras_2: Keras2Imports | None = None  # where `tf.keras` and `keras` mean Keras 2 in them

    @classmethod
    def imported(cls, names: Sequence[str] | None, *, on_keras_2: bool = False) -> "UserCode":
        keras_2 = Keras2Imports() if on_keras_2 else None
        return cls([_module(name, keras_2) for name in names or ()], keras_2)

    def resolved(self, key: str, path: str) -> Any:
        """What an import path such as `models.build` or `models:build` names."""
        if not self.keras_2:
            return resolved(key, path)
        with running(f"{key}: importing {path}"):
            return _walked(path.replace(":", ".").split("."), self.keras_2.module)

    @property
    def by_name(self) -> dict[str, Any]:
        """Their Keras classes and their own functions. What else they import stays out of a model file's reach."""
        found = ((name, each, module) for module in self.modules for name, each in vars(module).items())
        return {name: each for name, each, module in found if _is_theirs(each, module)}

    def find(self, name: str, module: str | None) -> Any:
        """What a Keras file calls `name`, perhaps as "package>Name", and says that `module` defined."""
        name = name.rpartition(">")[2]
        if name in self.by_name:
            return self.by_name[name]
        for package in self.modules:
            if module and f"{module}.".startswith(f"{package.__name__}."):
                with running(f"model.code: importing {module}"):
                    home = self.keras_2.module(module) if self.keras_2 else importlib.import_module(module)
                    found = getattr(home, name, None)
                return found if _is_theirs(found, package) else None
        return None


def _walked(parts: list[str], imported: Callable[[str], ModuleType]) -> Any:
    """Each part is a member of the one before, or else a module in it."""
    found = beside_keras_2(parts[0]) if parts[0] in ("tensorflow", "keras") else imported(parts[0])
    for count, part in enumerate(parts[1:], 2):
        is_unimported = hasattr(found, "__path__") and not hasattr(found, part)
        found = imported(".".join(parts[:count])) if is_unimported else getattr(found, part)
    return found


def _module(name: str, keras_2: Keras2Imports | None) -> ModuleType:
    if not name.lower().endswith(".py"):
        with running(f"model.code: importing {name}"):
            return keras_2.module(name) if keras_2 else importlib.import_module(name)
    file = local_path(name)
    if not file.is_file():
        raise InputError(f"model.code: {file} does not exist. Name a Python file, or a module that can be imported.")
    spec = importlib.util.spec_from_file_location(file.stem, file)
    assert spec and spec.loader
    if str(file.parent) not in sys.path:  # as when it is run, so that it can import its neighbours
        sys.path.append(str(file.parent))
    with running(f"model.code: importing {name}"):
        if keras_2:
            return keras_2.run(spec)
        module = importlib.util.module_from_spec(spec)
        sys.modules.setdefault(file.stem, module)
        spec.loader.exec_module(module)
    return module


def _is_theirs(value: Any, module: ModuleType) -> bool:
    if not (inspect.isclass(value) or inspect.isfunction(inspect.unwrap(value) if callable(value) else None)):
        return False
    home = str(getattr(value, "__module__", ""))
    if f"{home}.".startswith(f"{module.__name__}."):
        return True
    if inspect.isclass(value) and hasattr(value, "get_config"):
        return home.partition(".")[0] not in ("keras", "tf_keras", "tensorflow")
    function = inspect.unwrap(value)
    if inspect.isfunction(function):  # its module may be one of ours alone, and so not in sys.modules
        return not (function.__globals__.get("__file__") or "<").startswith(NOT_THEIRS)
    return not (getattr(sys.modules.get(home), "__file__", None) or "<").startswith(NOT_THEIRS)
