"""A model.json with its shards, as `model.save` in TensorFlow.js or the Python converter writes them."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from tfserve_export.core import layout
from tfserve_export.core.errors import InputError
from tfserve_export.sources.formats.keras.as_source import as_source, traced_model
from tfserve_export.sources.formats.keras.budget import variables_within_reason
from tfserve_export.sources.formats.keras.rebuild import rebuild
from tfserve_export.sources.formats.keras.saved import SavedKeras
from tfserve_export.sources.formats.recipe.user_code import UserCode
from tfserve_export.sources.formats.tfjs.layers import as_keras_config, require_one_meaning
from tfserve_export.sources.formats.tfjs.masks import settle_masks
from tfserve_export.sources.formats.tfjs.weights import fill, read_arrays, shards
from tfserve_export.sources.location import Location
from tfserve_export.sources.model_json import is_graph_model, is_model_json, read_model_json
from tfserve_export.sources.reader import Reader, ReadOptions
from tfserve_export.sources.source import Source

_RESTATED_FOR = "2.15.0"  # the release of Keras, whose configs need no upgrade
_SHARED = "it shares with the export how the layers of TensorFlow.js are rebuilt in Keras"


class TfjsReader(Reader):
    name = "TensorFlow.js layers model"

    def is_model_file(self, file: Path) -> bool:
        return file.suffix.lower() == ".json" and is_model_json(file) and not is_graph_model(file)

    def recognise(self, path: Path, options: ReadOptions) -> Location | None:
        if not (path.is_file() and is_model_json(path)):
            return None
        with _well_formed(path):
            files = shards(path, read_model_json(path)["weightsManifest"])
        name = layout.model_name(path.parent.resolve()) if path.stem.lower() == "model" else path.stem
        return Location(path=path, name=name, files=[path, *files])

    def read(self, location: Location, options: ReadOptions) -> Source:
        file = location.path
        if options.model.is_built:
            raise InputError(f"{file} has its own architecture. Remove model._target_ and model.layers.")
        with _well_formed(file):
            stated = read_model_json(file)
            topology = stated["modelTopology"]
            config = as_keras_config(topology.get("model_config") or topology)
            settle_masks(config)
            arrays = read_arrays(file, stated["weightsManifest"])
            loss = (stated.get("trainingConfig") or topology.get("training_config") or {}).get("loss")
        saved = SavedKeras(file, "legacy HDF5", _RESTATED_FOR, config, fill=partial(fill, arrays=arrays))
        with variables_within_reason(*location.files):
            model = rebuild(saved, options.model.model_copy(update={"trust": False}), UserCode(), {}).model
        require_one_meaning(model)
        traced = traced_model(model, config, options.input)
        return as_source(traced, location, self.name, loss=loss, shared=[_SHARED])


@contextmanager
def _well_formed(file: Path) -> Iterator[None]:
    try:
        yield
    except (LookupError, TypeError, ValueError, AttributeError, RecursionError) as cause:
        found = f"it has no usable {cause}" if isinstance(cause, KeyError) else cause
        raise InputError(f"{file} is not as TensorFlow.js writes a model: {found}. Save it again.") from cause
