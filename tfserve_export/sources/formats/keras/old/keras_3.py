"""What earlier releases of Keras 3 saved under names or with meanings that it has since changed."""

import importlib
from typing import Any

from tfserve_export.sources.formats.keras.lambdas import entries
from tfserve_export.sources.formats.keras.old.configs import Entry, layer_entries, refusal
from tfserve_export.sources.formats.keras.old.output_padding import restore_output_padding
from tfserve_export.sources.formats.keras.old.release import KerasRelease
from tfserve_export.sources.keras_internals import OP_MODULES

_CLASSES = {"OrthogonalInitializer": "Orthogonal"}
_PUBLIC_MODULES = ("initializers", "regularizers", "constraints")


def upgrade_keras_3(model: Entry, release: KerasRelease) -> dict[str, Any]:
    """Edit the config in place, and return the classes that it needs."""
    from tfserve_export.sources.formats.keras.old.keras_3_layers import stand_in  # it imports Keras, which is slow

    for entry in filter(_is_of_keras, entries(model)):
        entry["class_name"] = _CLASSES.get(entry["class_name"], entry["class_name"])
        _use_public_module(entry)
    restore_output_padding(model)
    if release.number < (3, 16):
        _turn_training_off(model)
        _unwrap_lone_outputs(model)
    used: dict[str, type] = {}
    for entry in filter(_is_of_keras, layer_entries(model)):
        kind, settings = entry["class_name"], entry["config"]
        if kind == "RandomRotation":
            settings.pop("value_range", None)  # which it no longer takes, and which had no part in inference
        is_interpolated = kind == "UpSampling2D" and settings.get("interpolation") != "nearest"
        if is_interpolated and settings.get("data_format") == "channels_first" and release.number < (3, 2):
            raise refusal(entry, "before Keras 3.2 it mixed up the axes of channels_first")
        earlier = stand_in(kind, settings, release) if "trainable" in settings else None
        if earlier:
            name = f"Earlier{kind}"
            used.setdefault(name, earlier)
            entry.update(class_name=name, module=None, registered_name=name)
        elif "module" not in entry:
            module = _module_in_hdf5(entry)
            if module:
                entry["module"] = module
    return used


def _turn_training_off(model: Entry) -> None:
    """A model's own `training` overrode that of each call, and random image layers saved theirs as true."""
    for entry in entries(model):
        for call in entry.get("inbound_nodes") or []:
            if isinstance(call, dict) and call.get("kwargs", {}).get("training") is True:
                call["kwargs"]["training"] = False


def _unwrap_lone_outputs(model: Entry) -> None:
    """A lone output was saved as a list of one. Today a nested model hands on that list, which becomes an axis."""
    for entry in entries(model):
        settings = entry.get("config")
        outputs = settings.get("output_layers") if isinstance(settings, dict) else None
        if entry is not model and isinstance(outputs, list) and len(outputs) == 1:
            entry["config"]["output_layers"] = outputs[0]


def _use_public_module(entry: Entry) -> None:
    """Keras 3.0.0 named the private modules of its classes, from which today's loads no initializer."""
    import keras

    parts = str(entry.get("module")).split(".")
    is_private = parts[:2] == ["keras", "src"] and len(parts) > 2 and parts[2] in _PUBLIC_MODULES
    if is_private and hasattr(getattr(keras, parts[2]), entry["class_name"]):
        entry.update(module=f"keras.{parts[2]}", registered_name=None)


def _is_of_keras(entry: Entry) -> bool:
    return "module" not in entry or str(entry["module"]).partition(".")[0] == "keras"


def _module_in_hdf5(entry: Entry) -> str | None:
    """An .h5 file names no modules, and so gets a loader that knows no ops and misreads some settings."""
    import keras

    kind, settings = entry["class_name"], entry["config"]
    if "trainable" in settings:
        is_misread = "score_mode" in settings or isinstance(settings.get("axis"), list)
        return "keras.layers" if is_misread and hasattr(keras.layers, kind) else None
    for module in OP_MODULES:
        found = getattr(importlib.import_module(module), kind, None)
        if isinstance(found, type) and issubclass(found, keras.Operation) and "inbound_nodes" in entry:
            return module
    return None
