"""The LiteRT file, which a version holds with `runtime=litert`."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from tfserve_export.artefacts.base import Artefact, LoadedArtefact, Opened, Servable
from tfserve_export.artefacts.litert.convert import converted
from tfserve_export.artefacts.litert.guards import guarded
from tfserve_export.artefacts.litert.load import LiteRtModel
from tfserve_export.artefacts.litert.obstacles import obstacles
from tfserve_export.artefacts.litert.rules import litert_rules, release_rules
from tfserve_export.artefacts.litert.signatures import with_signature
from tfserve_export.artefacts.litert.stored import wrongly_stored
from tfserve_export.artefacts.savedmodel.read import read_saved_model
from tfserve_export.config.schema import OptimizeSection
from tfserve_export.core import layout
from tfserve_export.core.errors import CheckFailed
from tfserve_export.core.tensors import DEFAULT_SIGNATURE, Batch
from tfserve_export.graph.network import Network
from tfserve_export.graph.nodes import attr
from tfserve_export.passes import for_litert
from tfserve_export.passes.manager import Pass


@dataclass
class LiteRtArtefact(Artefact):
    """With `rounding`, the model is converted twice: parity holds the float32 file, and `lossy` the written one."""

    name = "LiteRT file"
    suspects = "LiteRT's converter or its kernels"
    checked_values = "every table that it looks up"

    server: str | None = None  # target.version
    rounding: str | None = None  # float16 or int8
    calibration: Sequence[Batch] = ()  # for int8: requests of one row
    other_keys: Sequence[str] = ()  # under which the server also offers the default signature
    _unrounded: bytes = field(default=b"", init=False, repr=False)

    def suitable_passes(self, passes: Sequence[Pass], optimize: OptimizeSection) -> list[Pass]:
        return for_litert(passes, optimize)

    def write(self, servable: Servable, folder: Path) -> None:
        faults = obstacles(servable)
        if faults:
            raise CheckFailed(faults)
        types = ["float32", self.rounding] if self.rounding else ["float32"]
        files = converted(guarded(servable), types, self.calibration if _suits_fixed_ranges(servable.network) else ())
        files = [with_signature(each, servable.signatures[DEFAULT_SIGNATURE], self.other_keys) for each in files]
        self._unrounded = files[0] if self.rounding else b""
        (folder / layout.LITERT).write_bytes(files[-1])

    def erase(self, folder: Path) -> None:
        (folder / layout.LITERT).unlink(missing_ok=True)

    def load(self, folder: Path) -> LoadedArtefact:
        return LiteRtModel(folder)

    def load_unrounded(self, folder: Path) -> LoadedArtefact:
        return LiteRtModel(folder, self._unrounded)

    def open(self, folder: Path) -> Opened:
        saved = read_saved_model(folder)
        try:
            model = LiteRtModel(folder)
        except CheckFailed as failure:
            return Opened(failure.findings, None, saved.graph)
        return Opened(
            release_rules(model.content, self.server) + litert_rules(model, saved.signatures), model, saved.graph
        )

    def wrongly_stored(self, servable: Servable, folder: Path) -> list[str]:
        return wrongly_stored(servable.network, self._unrounded or (folder / layout.LITERT).read_bytes())


def _suits_fixed_ranges(network: Network) -> bool:
    """Whether int8 is to be calibrated. Otherwise each request sets its own ranges.

    The calibrator crashes on the loops of a recurrent layer. Calibrated attention is slower than float32, and its
    answers move many times further.
    """
    loops = {attr(node, "frame_name").s for node in network.of_type("Enter")}
    after_a_softmax = network.descendants(node.name for node in network.of_type("Softmax"))
    has_attention = any(node.name in after_a_softmax for node in network.of_type("BatchMatMulV2", "Einsum"))
    return len(loops) < 2 and not has_attention
