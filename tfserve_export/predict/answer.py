"""Put chunks through a model. This is the same code on one machine and in Ray's workers."""

from collections.abc import Generator, Iterable
from dataclasses import replace
from itertools import groupby

import numpy as np

from tfserve_export.core.description import Description
from tfserve_export.core.findings import Finding
from tfserve_export.core.runner import SignatureRunner
from tfserve_export.core.tensors import joined, shapes_of, take
from tfserve_export.data.codec import RequestError
from tfserve_export.data.records import bytes_in
from tfserve_export.images.notice import orientation_warning, stays_on_its_side
from tfserve_export.predict.chunks import Chunk, Stack

_REQUEST_BYTES = 32_000_000


class Answerer:
    def __init__(self, predictor: SignatureRunner, batch_size: int, description: Description | None) -> None:
        self._predictor, self._batch_size, self._description = predictor, batch_size, description
        self._keys = predictor.signature.keys
        inputs = [alias for alias in predictor.signature.inputs if alias not in self._keys]
        self._files = [alias for alias in inputs if alias.endswith("_bytes") or len(inputs) == 1]
        self._files = [alias for alias in self._files if predictor.signature.inputs[alias].dtype == "string"]

    def answers(self, chunks: Iterable[Chunk]) -> Generator[Chunk]:
        yield from map(self.answer, chunks)

    def answer(self, chunk: Chunk) -> Chunk:
        result = replace(chunk, stacks=[], failed_keys=list(chunk.failed_keys), errors=dict(chunk.errors))
        for stack in chunk.stacks:
            for low in range(0, len(stack.rows), self._batch_size):
                self._ask(_part(stack, slice(low, low + self._batch_size)), result)
        alike = (list(run) for _, run in groupby(result.stacks, lambda each: shapes_of(each.values)))
        stacks = [
            Stack(np.concatenate([each.rows for each in run]), joined([each.values for each in run])) for run in alike
        ]
        return replace(result, stacks=stacks, warning=self._warning_of_orientation(chunk))

    def _ask(self, stack: Stack, result: Chunk) -> None:
        count = len(stack.rows)
        if count == 1 or sum(bytes_in(stack.values[alias]) for alias in self._files) <= _REQUEST_BYTES:
            try:
                result.stacks.append(self._answered(stack))
                return
            except RequestError as cause:
                if count == 1:
                    result.errors[int(stack.rows[0])] = str(cause)
                    result.failed_keys.append(Stack(stack.rows, {key: stack.values[key] for key in self._keys}))
                    return
        # One bad row fails its batch, so close in on it.
        self._ask(_part(stack, slice(count // 2)), result)
        self._ask(_part(stack, slice(count // 2, None)), result)

    def _answered(self, stack: Stack) -> Stack:
        outputs = self._predictor(stack.values)
        for alias, values in outputs.items():
            if values.shape[:1] != stack.rows.shape:
                found = f"{len(values)} rows" if values.ndim else "no rows"
                raise RequestError(f"the model answered with {found} in {alias}")
        return Stack(stack.rows, outputs)

    def _warning_of_orientation(self, chunk: Chunk) -> Finding | None:
        if not self._description or not self._files:
            return None
        for stack in chunk.stacks:
            for at, row in enumerate(stack.rows):
                if stays_on_its_side({alias: stack.values[alias][at, ...] for alias in self._files}, self._description):
                    self._description = None  # once is enough
                    return orientation_warning(chunk.place(row))
        return None


def _part(stack: Stack, rows: slice) -> Stack:
    return Stack(stack.rows[rows], take(stack.values, rows))
