"""Answer chunks on Ray Data.

One task on this node reads the inputs, and the model travels through Ray's object store, so the nodes share no disk.
Each row of the dataset is a whole chunk, which keeps the batches, and so the answers, those of a local run.
"""

import logging
import os
import pickle
import tempfile
from collections.abc import Generator, Iterator
from contextlib import chdir, contextmanager
from pathlib import Path
from typing import Any

from tfserve_export.core import layout
from tfserve_export.core.errors import ExportError, InputError
from tfserve_export.core.extras import needs_extra
from tfserve_export.predict.chunks import Chunk
from tfserve_export.predict.read import ChunkReader

_RETRIES = 3  # of a task whose worker dies; Ray Data would go on for ever, even if one chunk kills every worker
_WORKER_ENVIRONMENT = {"TF_CPP_MIN_LOG_LEVEL": "3", "TF_NUM_INTRAOP_THREADS": "1", "TF_NUM_INTEROP_THREADS": "1"}


def answers_from_ray(
    reader: ChunkReader, inputs: list[Path], folder: Path, key: str, batch_size: int
) -> Generator[Chunk]:
    with _connected() as ray:
        files = (each for each in folder.rglob("*") if each.is_file())
        model = {str(each.relative_to(folder)): ray.put(each.read_bytes()) for each in files}
        workers = max(1, int(ray.cluster_resources().get("CPU", 1)))
        here = {"ray.io/node-id": ray.get_runtime_context().get_node_id()}
        start = ray.data.from_items([0])  # not range(1), whose task would wait for a processor that the workers hold
        chunks = start.map_batches(
            _read,
            fn_args=(reader, inputs, Path.cwd()),
            batch_size=None,
            num_cpus=0,
            label_selector=here,
            max_retries=_RETRIES,
        )
        answers = chunks.map_batches(
            RayWorker,
            fn_constructor_args=(model, key, batch_size),
            compute=ray.data.ActorPoolStrategy(min_size=1, max_size=workers, initial_size=workers),
            batch_size=None,
            batch_format="pyarrow",
            num_cpus=1,
            max_task_retries=_RETRIES,
        )
        count = 0
        for block in answers.iter_batches(batch_size=None, batch_format="pyarrow"):
            for chunk in _unpacked(block):
                if isinstance(chunk, Exception):
                    raise chunk
                if chunk.start != count:
                    raise ExportError(f"Ray returned row {chunk.start:,} where row {count:,} was due. Run it again.")
                count += len(chunk)
                yield chunk


@contextmanager
def _connected() -> Iterator[Any]:
    address = os.environ.get("RAY_ADDRESS") or "local"
    if address.startswith(("ray://", "http://", "https://")):
        raise InputError(f"RAY_ADDRESS is {address}, but Ray Data needs HOST:6379. Run this on a node of the cluster.")
    os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
    if address == "local":
        os.environ.setdefault("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")  # on any system, it keeps Ray on loopback
    with needs_extra("ray"):
        import ray
        import ray.data
    logging.getLogger("ray.data").setLevel(logging.CRITICAL)
    try:
        ray.init(address, include_dashboard=False, log_to_driver=False, logging_level=logging.ERROR)
    except (ConnectionError, ValueError, RuntimeError) as cause:
        raise InputError(f"Ray did not start at RAY_ADDRESS={address}: {cause}") from cause
    try:
        context = ray.data.DataContext.get_current()
        context.execution_options.preserve_order = True
        context.enable_progress_bars = context.print_on_execution_start = False
        context.target_max_block_size = 1  # so that each chunk is passed on as soon as it is read
        yield ray
    except ray.exceptions.RayError as cause:
        reason = str(cause).strip().splitlines()[-1]
        raise InputError(f"Ray could not finish: {reason} Has each node this package, and memory enough?") from cause
    finally:
        ray.shutdown()


def _read(_: object, reader: ChunkReader, inputs: list[Path], working_folder: Path) -> Iterator[Any]:
    try:
        with chdir(working_folder):
            yield from map(_packed, reader.read(inputs))
    except (ExportError, OSError) as failure:  # as a value, it reaches the user without Ray's tracebacks
        yield _packed(failure)


class RayWorker:
    """Loads the model once."""

    def __init__(self, model: dict[str, Any], key: str, batch_size: int) -> None:
        os.environ.update(_WORKER_ENVIRONMENT | dict(os.environ))
        import ray

        from tfserve_export.artefacts.manifest import stored_description
        from tfserve_export.predict.answer import Answerer
        from tfserve_export.serving.predictors import Local

        self._copy = tempfile.TemporaryDirectory(prefix="tfserve-export-")
        folder = Path(self._copy.name)
        for name, content in model.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_bytes(ray.get(content))
        self._failure: ExportError | None = None
        try:
            self._answerer = Answerer(Local(folder, key), batch_size, stored_description(folder))
        except ExportError as failure:
            self._failure = failure
        if not (folder / layout.ASSETS).exists():  # which a graph may read at any time
            self._copy.cleanup()

    def __call__(self, block: Any) -> Iterator[Any]:
        for chunk in _unpacked(block):
            yield _packed(chunk if isinstance(chunk, Exception) else self._failure or self._answerer.answer(chunk))


def _packed(value: Chunk | Exception) -> Any:
    import pyarrow as pa

    return pa.table({"chunk": pa.array([pickle.dumps(value, pickle.HIGHEST_PROTOCOL)], pa.large_binary())})


def _unpacked(block: Any) -> Iterator[Chunk | Exception]:
    return (pickle.loads(each.as_buffer()) for each in block["chunk"])
