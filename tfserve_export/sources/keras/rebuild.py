"""Build a saved model with the Keras that understands it, from a config that has been screened."""

import importlib
import json
import shutil
import tempfile
import zipfile
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import h5py

from tfserve_export.config.model import ModelSection
from tfserve_export.core.errors import ExportError, InputError
from tfserve_export.core.tensors import Shape
from tfserve_export.graph.execute import reason
from tfserve_export.sources.keras import old
from tfserve_export.sources.keras.lambdas import entries, restate_lambdas
from tfserve_export.sources.keras.old.configs import WeightsMisfit
from tfserve_export.sources.keras.saved import SavedKeras
from tfserve_export.sources.keras.screen import NeedsCode, screened
from tfserve_export.sources.user_code import UserCode


@dataclass(frozen=True)
class Rebuilt:
    model: Any
    unstated: list[str]  # the Lambda layers that only stand in
    notes: list[str]


def rebuild(saved: SavedKeras, section: ModelSection, shapes: Mapping[str, Shape]) -> Rebuilt:
    """`shapes` are those that the recipe gives for the outputs of layers."""
    assert saved.config
    code = UserCode.imported(section.code)
    keras = _library(saved, code)
    restated = restate_lambdas(keras, saved.config, section.lambdas or {}, code, shapes, trust=section.trust)
    upgraded = old.upgrade(replace(saved, config=restated.config))
    own = restated.objects | (upgraded.objects if keras.__name__ == _writer(saved) else {})
    needs = screened(keras, upgraded.config, code, own, trust=section.trust)
    may_be_cut_off = bool(section.inputs or section.outputs)
    if needs.classes or (restated.unstated and not may_be_cut_off):
        raise NeedsCode(restated.unstated, needs.classes | needs.unknown_layers)
    try:
        model = _load(keras, saved, upgraded.config, own | code.by_name | needs.objects, trust=section.trust)
    except Exception as cause:  # Keras raises whatever its layers' constructors do
        if not (restated.unstated and isinstance(cause, WeightsMisfit)):  # a stand-in may have another shape
            raise_ours_behind(cause)
        if restated.unstated or needs.unknown_layers:
            raise NeedsCode(restated.unstated, needs.unknown_layers) from cause
        remedy = "If another Python stored its Lambda layers, state them in model.lambdas." if section.trust else ""
        remedy = remedy or "If it uses functions or classes of your own, name their file in model.code."
        raise InputError(f"Keras cannot rebuild the model in {saved.file}: {reason(cause)}. {remedy}") from cause
    return Rebuilt(model, restated.unstated, upgraded.notes)


def raise_ours_behind(failure: BaseException | None) -> None:
    """Keras wraps what a layer raises, but an error in the user's own code has said it best already."""
    if failure:
        raise_ours_behind(failure.__context__)
    if isinstance(failure, ExportError):
        raise failure


def load_weights(model: Any, saved: SavedKeras) -> None:
    """Into a model that has been built already."""
    if saved.form == "legacy HDF5" and library_of(model).__name__ == "tf_keras":
        old.load_legacy_weights(model, saved)
        return
    with saved.named({"archive": "m.keras", "legacy HDF5": "m.h5", "weights.h5": "m.weights.h5"}[saved.form]) as file:
        model.load_weights(file)


def library_of(thing: Any) -> Any:
    """The Keras that a model, a layer or a class of them is made with; None for anything else."""
    homes = (each.__module__.partition(".")[0] for each in (thing if isinstance(thing, type) else type(thing)).__mro__)
    return next((_imported(home) for home in homes if home in ("keras", "tf_keras")), None)


def _imported(name: str) -> Any:
    keras = importlib.import_module(name)
    if (backend := keras.backend.backend()) != "tensorflow":
        raise InputError(
            f"Keras was imported with the {backend} backend, which cannot change within a process. "
            "Save the model, and export it with the command or in a process of its own."
        )
    return keras


def _writer(saved: SavedKeras) -> str:
    return "keras" if saved.release >= (3,) else "tf_keras"


def _library(saved: SavedKeras, code: UserCode) -> Any:
    """The one that wrote the file, unless the user's layers are built on the other, as `tf.keras` now is."""
    classes = (code.by_name.get(str(each["class_name"]).rpartition(">")[2]) for each in entries(saved.config))
    theirs = next(filter(None, map(library_of, filter(None, classes))), None)
    return theirs or _imported(_writer(saved))


def _load(keras: Any, saved: SavedKeras, config: dict[str, Any], objects: dict[str, Any], *, trust: bool) -> Any:
    """Without compiling: losses and optimizers are where old files differ most, and serving needs neither."""
    if keras.__name__ == "tf_keras":
        keras.backend.reset_uids()  # or the names that it makes up would depend on what was loaded before
    config = {key: value for key, value in config.items() if key != "compile_config"}
    with tempfile.TemporaryDirectory() as folder:
        if saved.form == "archive":
            file = _archive_with(config, saved, Path(folder, "m.keras"))
        elif keras.__name__ == "keras" and "module" not in config:  # only its loader of whole files reads such a config
            file = _hdf5_with(config, saved, Path(folder, "m.h5"))
        else:
            if keras.__name__ == "keras":
                model = keras.saving.deserialize_keras_object(config, objects, safe_mode=not trust)
            else:
                with (
                    keras.utils.custom_object_scope(objects),
                    keras.src.saving.serialization_lib.SafeModeScope(not trust),
                ):
                    model = keras.models.model_from_json(json.dumps(config), objects)
            load_weights(model, saved)
            return model
        return keras.models.load_model(str(file), objects, compile=False, safe_mode=not trust)


def _archive_with(config: dict[str, Any], saved: SavedKeras, file: Path) -> Path:
    """A copy with another config. Vocabularies are loaded only with a whole archive."""
    root = saved.file if saved.file.is_dir() else zipfile.Path(saved.file)
    with zipfile.ZipFile(file, "w") as copy:
        copy.writestr("config.json", json.dumps(config))
        pending: list[tuple[str, Any]] = [(each.name, each) for each in root.iterdir() if each.name != "config.json"]
        for name, member in pending:
            if member.is_dir():
                pending += [(f"{name}/{each.name}", each) for each in member.iterdir()]
            elif not (isinstance(member, Path) and not member.resolve().is_relative_to(saved.file.resolve())):
                with member.open("rb") as source, copy.open(name, "w", force_zip64=True) as target:
                    shutil.copyfileobj(source, target)
    return file


def _hdf5_with(config: dict[str, Any], saved: SavedKeras, file: Path) -> Path:
    with saved.weights() as source, h5py.File(file, "w") as copy:
        source.copy(source.get("model_weights", source), copy, "model_weights")
        copy.attrs["model_config"] = json.dumps(config)
    return file
