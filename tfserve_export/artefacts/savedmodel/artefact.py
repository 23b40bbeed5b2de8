"""The SavedModel, which every version holds."""

import shutil
from dataclasses import dataclass
from pathlib import Path

from tfserve_export.artefacts.base import Artefact, LoadedArtefact, Opened, Servable
from tfserve_export.artefacts.savedmodel.load import LoadedModel
from tfserve_export.artefacts.savedmodel.platforms import platform_rules
from tfserve_export.artefacts.savedmodel.read import SavedModel, read_saved_model
from tfserve_export.artefacts.savedmodel.rules import model_rules
from tfserve_export.artefacts.savedmodel.stored import wrongly_stored
from tfserve_export.artefacts.savedmodel.widen import widened
from tfserve_export.artefacts.savedmodel.write import write_saved_model
from tfserve_export.config.schema import TargetSection
from tfserve_export.core import layout
from tfserve_export.core.errors import CheckFailed
from tfserve_export.graph.screen import ops_of_the_server_alone, unknown_ops


@dataclass
class SavedModelArtefact(Artefact):
    name = "SavedModel"

    target: TargetSection
    small_weights_as_constants: bool = True
    rounding: str | None = None  # bfloat16

    def write(self, servable: Servable, folder: Path) -> None:
        is_cloud_ml = self.target.platform == "cloud_ml"
        write_saved_model(servable, folder, constants=self.small_weights_as_constants, collections=is_cloud_ml)

    def erase(self, folder: Path) -> None:
        (folder / layout.GRAPH_FILES[0]).unlink(missing_ok=True)
        for own in (folder / layout.VARIABLES.parent, folder / layout.ASSETS):
            if own.exists():
                shutil.rmtree(own)

    def load(self, folder: Path) -> LoadedArtefact:
        return LoadedModel(read_saved_model(folder))

    def open(self, folder: Path) -> Opened:
        saved = read_saved_model(folder)
        findings = model_rules(saved) + platform_rules(saved, self.target)
        cannot_run = ops_of_the_server_alone(saved.graph)
        if cannot_run:
            return Opened(findings + unknown_ops(saved.graph) + cannot_run, None, saved.graph)
        try:
            model = LoadedModel(saved)
        except CheckFailed as failure:
            return Opened(findings + failure.findings, None, saved.graph)
        return Opened(findings, model, saved.graph, broken_signatures=_with_missing_tensors(saved))

    def wrongly_stored(self, servable: Servable, folder: Path) -> list[str]:
        return wrongly_stored(servable.network, folder)

    def load_unrounded(self, folder: Path) -> LoadedArtefact:
        # TensorFlow's fusions would put the exact constants of a GELU in place of the rounded ones.
        return LoadedModel(widened(read_saved_model(folder)), optimize=False)


def _with_missing_tensors(saved: SavedModel) -> frozenset[str]:
    keys = set()
    for key, signature in saved.signatures.items():
        ports = [*signature.inputs.values(), *signature.outputs.values()]
        if any(port.tensor not in saved.graph for port in ports):
            keys.add(key)
    return frozenset(keys)
