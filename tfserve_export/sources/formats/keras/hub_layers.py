"""TensorFlow Hub's KerasLayer, which saves where its module is and not the module itself."""

import copy
from pathlib import Path, PureWindowsPath
from typing import Any

from tfserve_export.core.errors import InputError
from tfserve_export.sources.formats.keras.lambdas import entries

HUB = "tensorflow_hub"
HUB_ADVICE = (
    f"KerasLayer is from {HUB}: run `pip install --no-deps tensorflow-hub`. It loads the module that the file names, "
    "from a folder or the web and without our screening, so name it only if you trust that module. "
    "Or save the model as a SavedModel where it was trained, which needs neither."
)


def is_hub_layer(entry: dict[str, Any]) -> bool:
    settings = entry.get("config")
    is_named_so = str(entry["class_name"]).rpartition(">")[2] == "KerasLayer"
    return is_named_so and isinstance(settings, dict) and isinstance(settings.get("handle"), str)


def with_modules_found(config: dict[str, Any], file: Path) -> dict[str, Any]:
    """A module's path was saved as it was typed, in whichever folder training ran."""
    if not any(map(is_hub_layer, entries(config))):
        return config
    config = copy.deepcopy(config)
    for entry in filter(is_hub_layer, entries(config)):
        handle = entry["config"]["handle"]
        if not handle.startswith(("http://", "https://")):
            entry["config"]["handle"] = str(_module_folder(handle, file))
    return config


def _module_folder(handle: str, file: Path) -> Path:
    beside = file.parent / PureWindowsPath(handle).name
    as_typed = [] if "://" in handle else [each / handle for each in (file.parent, file.parent.parent, Path.cwd())]
    for folder in (*as_typed, beside):
        if folder.is_dir():
            return folder
    raise InputError(f"{file} needs the {HUB} module {handle}, which is no folder here. Put a copy at {beside}.")
