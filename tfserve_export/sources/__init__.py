"""One reader for each format. Each gives a `Source`, from which `extract` and `restore` make a network."""

from pathlib import Path

from tfserve_export.config.inputs import InputSection
from tfserve_export.config.model import ModelSection, RestoreSection
from tfserve_export.sources.graph_files import read_graph_source
from tfserve_export.sources.keras import read_keras_source
from tfserve_export.sources.locate import locate
from tfserve_export.sources.source import Source
from tfserve_export.sources.store import open_checkpoint


def open_source(path: Path, policy: RestoreSection, model: ModelSection, given: InputSection) -> Source:
    location = locate(path, policy.step, model.architecture, is_built=model.is_built)
    if location.kind == "Keras file":
        return read_keras_source(location, model, given)
    store = open_checkpoint(location.checkpoint, policy.ema_suffix) if location.checkpoint else None
    if location.graph_file is None or (model.is_built and store):
        return Source(location, location.kind, store=store)
    return read_graph_source(location, store)
