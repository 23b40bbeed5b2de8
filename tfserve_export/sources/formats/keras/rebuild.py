"""Build a saved model with the Keras that understands it, from a config that has been screened."""

import copy
import importlib
import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from tfserve_export.config.model import ModelSection
from tfserve_export.core.errors import ExportError, InputError
from tfserve_export.core.phrases import listing
from tfserve_export.core.tensors import Shape
from tfserve_export.graph.execute import reason
from tfserve_export.sources.formats.keras import old
from tfserve_export.sources.formats.keras.archive import load_state
from tfserve_export.sources.formats.keras.hub_layers import with_modules_found
from tfserve_export.sources.formats.keras.lambdas import entries, restate_lambdas, usual_names
from tfserve_export.sources.formats.keras.old.changes import ATTENTIONS, MERGES, may_have_masks
from tfserve_export.sources.formats.keras.old.configs import MODELS, WeightsMisfit, inner_entries, layer_entries
from tfserve_export.sources.formats.keras.old.weights import load_weights as load_legacy_weights
from tfserve_export.sources.formats.keras.saved import SavedKeras
from tfserve_export.sources.formats.keras.screen import NeedsCode, screened, unknown_names
from tfserve_export.sources.formats.keras.vocabularies import require_vocabularies
from tfserve_export.sources.formats.keras.wiring import require_connected
from tfserve_export.sources.formats.recipe.user_code import UserCode
from tfserve_export.sources.keras_internals import (
    model_from_hdf5_config,
    reading_an_archive,
    safe_mode,
    sharing_objects,
)


@dataclass(frozen=True)
class Rebuilt:
    model: Any
    unstated: list[str]  # the Lambda layers that only stand in
    upgraded: old.Upgraded
    # Builds the config as it was saved. None where it was not changed, or where no installed Keras would read it right.
    without_upgrade: Callable[[], Any] | None


def rebuild(saved: SavedKeras, section: ModelSection, code: UserCode, shapes: Mapping[str, Shape]) -> Rebuilt:
    """Screen a saved config, bring it up to date, and build it with its weights.

    `shapes` are those that the recipe gives for the outputs of layers.
    """
    assert saved.config
    require_connected(saved.config, saved.file)
    keras = _library(saved, code)
    restated = restate_lambdas(
        keras, config=saved.config, stated=section.lambdas or {}, code=code, shapes=shapes, trust=section.trust
    )
    upgraded = old.upgrade(replace(saved, config=restated.config), section.unsaved or {})
    is_its_own_keras = keras.__name__ == _writer(saved)
    if not is_its_own_keras:
        _refuse_other_masks(saved)
    own = restated.objects | (upgraded.objects if is_its_own_keras else {})
    needs = screened(keras, upgraded.config, code, own, trust=section.trust)
    may_be_cut_off = bool(section.inputs or section.outputs)
    if needs.classes or (restated.unstated and not may_be_cut_off):
        raise NeedsCode(restated.unstated, needs.classes | needs.unknown_layers)
    objects = own | code.by_name | needs.objects
    if section.trust and keras.__name__ == "tf_keras":
        objects = usual_names(keras) | objects  # it gives these to a stored function as its globals
    load = partial(_load, keras, saved, objects=objects, trust=section.trust)
    try:
        model = load(upgraded.config)
    except Exception as cause:  # Keras raises whatever its layers' constructors do
        if not (restated.unstated and isinstance(cause, WeightsMisfit)):  # a stand-in may have another shape
            raise_ours_behind(cause)
        if restated.unstated or needs.unknown_layers:
            raise NeedsCode(restated.unstated, needs.unknown_layers) from cause
        remedy = _remedy(keras, upgraded.config, objects, trust=section.trust)
        why = reason(_first_failure(cause))
        raise InputError(f"Keras cannot rebuild the model in {saved.file}: {why}. {remedy}") from cause

    def load_as_saved() -> Any:
        screened(keras, restated.config, code, restated.objects, trust=False)
        return load(restated.config)

    changes = upgraded.changes
    # A layer of the user's own may make a mask, which is all that some stand-ins are for.
    can_do_without = changes.layers and not changes.are_needed and not (needs.objects or section.trust)
    return Rebuilt(model, restated.unstated, upgraded, load_as_saved if can_do_without else None)


def raise_ours_behind(failure: BaseException | None) -> None:
    """Keras wraps what a layer raises, but an error in the user's own code has said it best already."""
    if failure:
        raise_ours_behind(failure.__context__)
    if isinstance(failure, ExportError):
        raise failure


def _first_failure(failure: Exception) -> Exception:
    """Keras wraps what went wrong in a TypeError for each model around the layer, which only repeats the config."""
    while isinstance(failure, TypeError) and isinstance(failure.__context__, Exception):
        failure = failure.__context__
    return failure


def load_weights(model: Any, saved: SavedKeras, *, is_rebuilt: bool = False) -> None:
    """Load the file's weights into a model that has been built already."""
    keras = library_of(model)
    if saved.fill:
        saved.fill(model)
    elif saved.form == "legacy HDF5":
        with saved.weights() as file:
            load_legacy_weights(model, file, is_keras_3=keras.__name__ == "keras")
    else:
        load_state(keras, model, saved, is_rebuilt=is_rebuilt)
    require_vocabularies(model, saved.file)


def library_of(thing: Any) -> Any:
    """The Keras that a model, a layer or a class of them is made with; None for anything else."""
    homes = (each.__module__.partition(".")[0] for each in (thing if isinstance(thing, type) else type(thing)).__mro__)
    return next((_imported(home) for home in homes if home in ("keras", "tf_keras")), None)


def _imported(name: str) -> Any:
    keras = importlib.import_module(name)
    backend = keras.backend.backend()
    if backend != "tensorflow":
        raise InputError(
            f"Keras was imported with the {backend} backend, which cannot change within a process. "
            "Save the model, and export it with the command or in a process of its own."
        )
    return keras


def _writer(saved: SavedKeras) -> str:
    return "keras" if saved.release >= (3,) else "tf_keras"


def _library(saved: SavedKeras, code: UserCode) -> Any:
    """The one that wrote the file, unless the user's layers are built on the other."""
    classes = (code.by_name.get(str(each["class_name"]).rpartition(">")[2]) for each in entries(saved.config))
    theirs = next(filter(None, map(library_of, filter(None, classes))), None)
    return theirs or _imported(_writer(saved))


def _refuse_other_masks(saved: SavedKeras) -> None:
    """Where several masks meet, Keras 2 and 3 hand on different ones."""
    assert saved.config
    meeting = [each for each in layer_entries(saved.config) if each["class_name"] in (*MERGES, *ATTENTIONS)]
    if meeting and may_have_masks(saved.config):
        raise InputError(
            f"Keras {saved.version} wrote {saved.file.name}, but the layers in model.code need another Keras, where "
            f"{meeting[0]['config'].get('name')} treats a mask differently. "
            "Name the code that the model was trained with."
        )


def _remedy(keras: Any, config: dict[str, Any], objects: Mapping[str, Any], *, trust: bool) -> str:
    """Code is asked for only where the config names something that Keras lacks."""
    if trust and any(each["class_name"] == "Lambda" for each in entries(config)):
        return "If another Python stored its Lambda layers, state them in model.lambdas."
    unknown = [name for name in unknown_names(keras, config) if name not in objects]
    if unknown:
        return f"Name the file that defines {listing(unknown)} in model.code."
    return "In the Keras that wrote the file, save the model as a SavedModel, and name that."


def _load(keras: Any, saved: SavedKeras, config: dict[str, Any], objects: dict[str, Any], *, trust: bool) -> Any:
    """Build the model and load its weights. It is not compiled: serving needs neither loss nor optimizer."""
    config = with_modules_found(config, saved.file)
    config = {key: value for key, value in copy.deepcopy(config).items() if key != "compile_config"}
    if keras.__name__ == "tf_keras":
        keras.backend.reset_uids()  # or the names that it makes up would depend on what was loaded before
        model = _built_by_keras_2(keras, config, objects, is_archive=saved.form == "archive", trust=trust)
    else:
        model = _built_by_keras_3(keras, config, objects, trust=trust)
    load_weights(model, saved, is_rebuilt=True)
    return _as_model(keras, model, saved)


def _built_by_keras_2(
    keras: Any, config: dict[str, Any], objects: dict[str, Any], *, is_archive: bool, trust: bool
) -> Any:
    with keras.utils.custom_object_scope(objects), safe_mode(keras, is_on=not trust):
        if not is_archive:
            return keras.models.model_from_json(json.dumps(config), objects)
        _leave_building_to_the_call(keras, config, objects)
        with reading_an_archive(keras), sharing_objects(keras):
            return keras.saving.deserialize_keras_object(config, objects, safe_mode=not trust)


def _leave_building_to_the_call(keras: Any, config: dict[str, Any], objects: Mapping[str, Any]) -> None:
    """Keras 2 builds a layer of the user's from its config and again at its call, which reorders its variables."""
    for model in entries(config):
        if model["class_name"] not in MODELS:
            continue
        for layer in inner_entries(model):
            build = getattr(objects.get(layer["class_name"]), "build_from_config", None)
            if build is keras.layers.Layer.build_from_config:
                layer.pop("build_config", None)


def _built_by_keras_3(keras: Any, config: dict[str, Any], objects: dict[str, Any], *, trust: bool) -> Any:
    if "module" in config:
        with sharing_objects(keras):
            return keras.saving.deserialize_keras_object(config, objects, safe_mode=not trust)
    with safe_mode(keras, is_on=not trust):
        return model_from_hdf5_config(keras, config, objects)


def _as_model(keras: Any, loaded: Any, saved: SavedKeras) -> Any:
    if isinstance(loaded, keras.utils.FeatureSpace):
        return keras.Model(loaded.get_inputs(), loaded.get_encoded_features(), name="feature_space")
    if not isinstance(loaded, keras.Model):
        raise InputError(
            f"{saved.file} holds a {type(loaded).__name__}, which is no model. Save a keras.Model that holds it."
        )
    return loaded
