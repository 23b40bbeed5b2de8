"""Time a version's LiteRT file against its SavedModel, each on one thread, as each gets on a busy server.

TensorFlow's threads are set once for a process, so the race has one of its own.
"""

import pickle
import statistics
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from subprocess import CalledProcessError, Popen

from tfserve_export.artefacts.base import LoadedArtefact
from tfserve_export.artefacts.litert.load import LiteRtModel
from tfserve_export.artefacts.savedmodel.load import LoadedModel
from tfserve_export.core.subprogram import started
from tfserve_export.core.tensors import Batch

RACE_SECONDS = 0.5  # for each batch
_MIN_ROUNDS = 3
# One thread, and the allocator of a server instead of the thrifty one of an export.
_AS_ON_A_SERVER = {"TF_NUM_INTRAOP_THREADS": "1", "TF_NUM_INTEROP_THREADS": "1", "TF_ONEDNN_USE_SYSTEM_ALLOCATOR": "0"}
Race = Callable[[Sequence[Batch]], float]


@contextmanager
def started_race(folder: Path) -> Iterator[Race]:
    """Get ready while the LiteRT file is still being written. The race can be run once."""
    with started(Path(__file__), [str(folder)], environment=_AS_ON_A_SERVER) as process:
        yield partial(_litert_gain, process)


def _litert_gain(process: Popen, batches: Sequence[Batch]) -> float:
    """How many times faster the LiteRT file is. Each batch counts the same. Raises CalledProcessError."""
    printed, _ = process.communicate(pickle.dumps(batches))
    if process.returncode:
        raise CalledProcessError(process.returncode, process.args)
    return float(printed.split()[-1])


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
    version, requests = Path(sys.argv[1]), pickle.load(sys.stdin.buffer)  # which waits until the file is written
    saved_model, litert = LoadedModel.load(version), LiteRtModel(version)
    print(statistics.geometric_mean(_gain(saved_model, litert, each) for each in requests))
