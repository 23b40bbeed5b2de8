"""Time a version's LiteRT file against its SavedModel, each on one thread, as each gets on a busy server.

TensorFlow's threads are set once for a process, so the race has one of its own.
"""

import os
import pickle
import statistics
import subprocess
import sys
import time
from collections.abc import Sequence
from pathlib import Path

from tfserve_export.artefacts.base import LoadedArtefact
from tfserve_export.artefacts.litert.load import LiteRtModel
from tfserve_export.artefacts.savedmodel.load import LoadedModel
from tfserve_export.core.tensors import Batch

RACE_SECONDS = 0.5  # for each batch
_MIN_ROUNDS = 3
# One thread, and the allocator of a server instead of the thrifty one of an export.
_AS_ON_A_SERVER = {"TF_NUM_INTRAOP_THREADS": "1", "TF_NUM_INTEROP_THREADS": "1", "TF_ONEDNN_USE_SYSTEM_ALLOCATOR": "0"}


def litert_gain(folder: Path, batches: Sequence[Batch]) -> float:
    """How many times faster the LiteRT file is. Each batch counts the same. Raises CalledProcessError."""
    environment = os.environ | _AS_ON_A_SERVER | {"PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))}
    command = [sys.executable, "-P", "-m", __name__, str(folder)]  # -P: no module from the working folder
    ended = subprocess.run(command, input=pickle.dumps(batches), env=environment, capture_output=True, check=True)
    return float(ended.stdout.split()[-1])


def _gain(first: LoadedArtefact, second: LoadedArtefact, batch: Batch) -> float:
    def seconds(model: LoadedArtefact) -> float:
        start = time.process_time()  # which other work on the machine hardly moves
        model.run(batch)
        return time.process_time() - start

    for model in (first, second):
        model.run(batch)  # kernels are chosen on the first run of each shape
    rounds: list[tuple[float, float]] = []
    deadline = time.monotonic() + RACE_SECONDS
    while len(rounds) < _MIN_ROUNDS or time.monotonic() < deadline:
        rounds.append((seconds(first), seconds(second)))
    before, after = (sum(times) for times in zip(*rounds, strict=True))  # sums, since the clock may tick coarsely
    return before / max(after, sys.float_info.epsilon)


if __name__ == "__main__":
    version = Path(sys.argv[1])
    saved_model, litert = LoadedModel.load(version), LiteRtModel(version)
    print(statistics.geometric_mean(_gain(saved_model, litert, each) for each in pickle.load(sys.stdin.buffer)))
