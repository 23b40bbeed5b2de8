"""The one file of a version that answers requests, on a server that is started as we print it."""

from pathlib import Path

from tfserve_export.artefacts.base import LoadedArtefact
from tfserve_export.artefacts.litert.load import LiteRtModel
from tfserve_export.artefacts.savedmodel.load import LoadedModel
from tfserve_export.artefacts.savedmodel.read import read_saved_model
from tfserve_export.core import layout
from tfserve_export.core.tensors import Signature


def load_as_served(path: Path) -> LoadedArtefact:
    """From a version's folder, or from the highest version in a folder of them."""
    folder = layout.version_folder(path)
    return LiteRtModel(folder) if (folder / layout.LITERT).is_file() else LoadedModel.load(folder)


def served_signatures(folder: Path) -> dict[str, Signature]:
    """Those of `load_as_served`, without restoring a SavedModel's weights."""
    if (folder / layout.LITERT).is_file():
        with LiteRtModel(folder) as model:
            return model.signatures
    return read_saved_model(folder).signatures
