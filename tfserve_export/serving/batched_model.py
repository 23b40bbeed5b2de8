"""The preview's batching, with the real server's faults: requests that are joined also fail together."""

import threading
from collections.abc import Mapping, Sequence
from concurrent.futures import Future
from dataclasses import dataclass, field

import numpy as np

from tfserve_export.artefacts.base import LoadedArtefact
from tfserve_export.config.schema import ServingSection
from tfserve_export.core.tensors import DEFAULT_SIGNATURE, Batch, joined, take
from tfserve_export.data.codec import RequestError


@dataclass
class _OpenBatch:
    requests: list[Batch] = field(default_factory=list)
    rows: int = 0
    full: threading.Event = field(default_factory=threading.Event)
    outputs: Future[Batch] = field(default_factory=Future)


class BatchedModel(LoadedArtefact):
    """The thread of a batch's first request waits for others to join, and then runs them all."""

    def __init__(self, model: LoadedArtefact, serving: ServingSection, stopping: threading.Event) -> None:
        self.folder, self.signatures, self.signature_defs = model.folder, model.signatures, model.signature_defs
        self._model, self._serving, self._stopping = model, serving, stopping
        self._open: dict[tuple[str, ...], _OpenBatch] = {}
        self._joining = threading.Lock()

    def run(self, feeds: Mapping[str, np.ndarray], key: str = DEFAULT_SIGNATURE, only: Sequence[str] = ()) -> Batch:
        rows, queue = _row_count(feeds), (key, *only)
        with self._joining:
            batch = self._open.setdefault(queue, _OpenBatch())
            is_first, start = not batch.requests, batch.rows
            batch.requests.append(dict(feeds))
            batch.rows += rows
            if batch.rows >= self._serving.max_batch_size:
                del self._open[queue]
                batch.full.set()
        if is_first:
            self._wait_and_close(queue, batch)
            try:
                batch.outputs.set_result(self._run_together(batch, key, only))
            except Exception as failure:  # whatever it is, the other requests are waiting for it
                batch.outputs.set_exception(failure)
        return take(batch.outputs.result(), slice(start, start + rows))

    def close(self) -> None:
        self._model.close()

    def _wait_and_close(self, queue: tuple[str, ...], batch: _OpenBatch) -> None:
        batch.full.wait(self._serving.batch_timeout_micros / 1_000_000)
        while not batch.rows and not self._stopping.is_set():  # the server never runs a batch of no rows
            batch.full.wait(0.01)
        with self._joining:
            if self._open.get(queue) is batch:
                del self._open[queue]

    def _run_together(self, batch: _OpenBatch, key: str, only: Sequence[str]) -> Batch:
        for alias in batch.requests[0]:
            if len({request[alias].shape[1:] for request in batch.requests}) > 1:
                raise RequestError(f"The requests in a batch differ in the shape of {alias}.", "FAILED_PRECONDITION")
        outputs = self._model.run(joined(batch.requests), key, only)
        for alias, values in outputs.items():
            if values.shape[:1] != (batch.rows,):
                raise RequestError(f"Batching needs one row of {alias} for each row of input.", "FAILED_PRECONDITION")
        return outputs


def _row_count(feeds: Mapping[str, np.ndarray]) -> int:
    counts = {values.shape[:1] for values in feeds.values()}
    if len(counts) != 1 or () in counts:
        raise RequestError("Batching needs inputs that all have a first dimension, of the same size.")
    return counts.pop()[0]
