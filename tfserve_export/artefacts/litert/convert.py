"""Have TensorFlow's converter turn a network into LiteRT files, in a process of its own."""

import json
import logging
import math
import pickle
import tempfile
from collections.abc import Sequence
from pathlib import Path
from subprocess import Popen, TimeoutExpired

from tfserve_export.artefacts.base import Servable
from tfserve_export.artefacts.litert.obstacles import STAY_ON_TENSORFLOW, missing_ops
from tfserve_export.artefacts.savedmodel.write import write_saved_model
from tfserve_export.core.errors import CheckFailed
from tfserve_export.core.findings import Finding, error
from tfserve_export.core.subprogram import started
from tfserve_export.core.tensors import Batch
from tfserve_export.graph.freeze import freeze, read_tables_whole
from tfserve_export.graph.network import Network

log = logging.getLogger(__name__)
PROGRAM = Path(__file__).with_name("converter_process.py")
TIMEOUT_SECONDS = 1800
_LONGEST_REASON = 300


def converted(servable: Servable, types: Sequence[str], calibration: Sequence[Batch]) -> list[bytes]:
    """A file for each type of weights. Raises CheckFailed, and leaves nothing behind, where the converter fails."""
    # Whatever the converter leaves in its working folder, such as a core dump, goes with that.
    with tempfile.TemporaryDirectory() as name, started(PROGRAM, [name, *types], cwd=Path(name)) as converter:
        folder = Path(name)
        (folder / "model").mkdir()
        write_saved_model(_frozen(servable), folder / "model", constants=False, collections=False)
        (folder / "rows.pickle").write_bytes(pickle.dumps(list(calibration)))
        _let_it_run(converter)
        if (folder / "refusal.json").exists():
            refusal = json.loads((folder / "refusal.json").read_bytes())
            raise CheckFailed([_refused(servable.network, refusal["missing_ops"], refusal["message"])])
        return [(folder / f"{each}.tflite").read_bytes() for each in types]


def _frozen(servable: Servable) -> Servable:
    """The converter would keep variables as such, and XNNPACK packs only constant weights ahead of time."""
    network = servable.network.copy()
    read_tables_whole(network)
    freeze(network, budget=math.inf)
    return Servable(network, servable.signatures)


def _let_it_run(converter: Popen) -> None:
    try:
        _, complaints = converter.communicate(timeout=TIMEOUT_SECONDS)
    except TimeoutExpired:
        what = f"had not finished after {TIMEOUT_SECONDS} seconds"
    else:
        code = converter.returncode
        if not code:
            return
        log.info("The converter's last words: %s", complaints[-2000:].decode(errors="replace"))
        what = f"crashed with signal {-code}" if code < 0 else f"exited with {code}"
    raise CheckFailed([error("litert.converter-crashed", f"TensorFlow's converter {what}.", STAY_ON_TENSORFLOW)])


def _refused(network: Network, ops: list[str], message: str) -> Finding:
    log.info("The converter refused: %s", message)
    # It has lists only where it can size them, and then says no more than that it failed.
    lists = {node.op for node in network.with_bodies() if node.op in ("TensorArrayV3", "TensorListReserve")}
    if ops or lists:
        return missing_ops(ops or lists)
    reason = message.strip().partition("\n")[0][:_LONGEST_REASON].rstrip(".")
    return error("litert.not-converted", f"TensorFlow's converter refuses the model: {reason}.", STAY_ON_TENSORFLOW)
