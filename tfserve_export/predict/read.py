"""Stream the input files as chunks."""

import math
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path
from typing import Any, Self

import numpy as np

from tfserve_export.core.errors import InputError
from tfserve_export.core.extras import needs_extra
from tfserve_export.core.packed import content_suffix
from tfserve_export.core.phrases import listing
from tfserve_export.core.tensors import Signature, Spec
from tfserve_export.data.columns import Columns
from tfserve_export.data.records import Record, RecordReader, bytes_in, in_batches, stacked
from tfserve_export.data.table import TABLES, Row
from tfserve_export.predict.cells import Cells, converted
from tfserve_export.predict.chunks import Chunk, Stack

PARQUET = (".parquet", ".parq", ".pq")
_SMALL_BATCH, _TABULAR_BATCH = 32, 1024
_VALUES_IN_A_BATCH = 2**15
_BATCHES_IN_A_CHUNK = 32
_TEXT_ROWS = 4096  # at most, in a chunk of CSV or JSON, where each value is a Python object
_RECORD_BYTES = 32_000_000


def usual_batch_size(signature: Signature) -> int:
    """Large for named features and vectors. Images, sound, text and tokens take far more memory inside a model."""
    specs = {alias: spec for alias, spec in signature.inputs.items() if alias not in signature.keys}
    if [spec.dtype for spec in specs.values()] == ["string"] or not all(map(_is_feature, specs, specs.values())):
        return _SMALL_BATCH
    values = sum(math.prod(size or 1 for size in spec.shape or ()) for spec in specs.values())
    return max(_SMALL_BATCH, min(_TABULAR_BATCH, _VALUES_IN_A_BATCH // max(values, 1)))


def _is_feature(alias: str, spec: Spec) -> bool:
    if not spec.shape or alias.endswith("_bytes") or len(spec.shape) > 2 or None in spec.shape[1:]:
        return False
    return spec.shape[1:] in ((), (1,)) or spec.dtype.startswith("float")


def parquet_parts(path: Path) -> list[Path]:
    """The files of a Parquet data set, in the order of their numbers, without what Spark keeps beside them."""
    if not path.is_dir():
        return [path] if path.suffix.lower() in PARQUET else []
    files = (each for each in path.rglob("*") if each.suffix.lower() in PARQUET and not each.is_dir())
    parts = (each for each in files if not any(name[0] in "._" for name in each.relative_to(path).parts))
    return sorted(parts, key=lambda each: re.sub(r"\d+", lambda digits: digits[0].zfill(20), str(each)))


@dataclass(frozen=True)
class ChunkReader:
    records: RecordReader
    batch_size: int
    chunk_size: int

    @classmethod
    def of(cls, signature: Signature, records: RecordReader, batch_size: int, *, at_once: bool) -> Self:
        """A reader whose chunks hold several batches, or only one where somebody waits for each `at_once`."""
        usual = usual_batch_size(signature)
        rows = usual * (_BATCHES_IN_A_CHUNK if usual > _SMALL_BATCH else 2)
        batches = 1 if at_once else max(1, rows // batch_size)
        return cls(records, batch_size, batch_size * batches)

    def read(self, paths: Iterable[Path]) -> Iterator[Chunk]:
        start = 0
        self.records.skipped.clear()
        for path in paths:
            for chunk in self._read(path, start):
                yield chunk
                start += len(chunk)
        if self.records.skipped:
            yield Chunk(start, "", [], skipped=self.records.skipped.copy())

    def _read(self, path: Path, start: int) -> Iterator[Chunk]:
        parts = parquet_parts(path)
        if parts:
            with needs_extra("parquet"):
                from tfserve_export.predict.parquet_input import read_parquet
            return read_parquet(path, parts, self.records, start, self.chunk_size)
        if path.is_file() and content_suffix(path) in TABLES:
            return self._table(path, start)
        return self._others(path, start)

    @property
    def _text_rows(self) -> int:
        return min(self.chunk_size, self.batch_size * max(1, _TEXT_ROWS // self.batch_size))

    def _table(self, file: Path, start: int) -> Iterator[Chunk]:
        table = self.records.open_table(file)
        if not table:
            return
        columns, rows = table
        while run := list(islice(rows, self._text_rows)):
            yield self._table_chunk(file, columns, run, start)
            start += len(run)

    def _table_chunk(self, file: Path, columns: Columns, rows: list[Row], start: int) -> Chunk:
        width = len(columns.header)
        misfits = {at: problem for at, problem in enumerate(map(columns.misfit, rows)) if problem}
        texts = np.array([[""] * width if at in misfits else row.cells[:width] for at, row in enumerate(rows)], object)

        def cells_of(column: int, alias: str) -> Cells:
            if self.records.specs[alias].dtype == "string" and not alias.endswith("_bytes"):
                return Cells(np.array(list(map(str.encode, texts[:, column])), object))
            return Cells(texts[:, column])

        done = converted(self.records, columns, cells_of, rows=np.arange(len(rows)), start=start, known_errors=misfits)
        return Chunk(
            start=start,
            prefix=f"{file}:",
            places=np.array([row.line for row in rows]),
            stacks=[done.stack],
            failed_keys=done.failed_keys,
            errors=done.errors,
            kept={name: [_cell(row, column) for row in rows] for name, column in columns.kept().items()},
        )

    def _others(self, path: Path, start: int) -> Iterator[Chunk]:
        runs: list[list[Record]] = []
        count = held = 0
        records = _with_fields(self.records.read([path], start), self.records.kept, path)
        for run in in_batches(records, self.batch_size, _RECORD_BYTES):
            runs.append(run)
            count += len(run)
            held += sum(bytes_in(values) for record in run for values in record.values.values())
            if count >= self._text_rows or held >= _RECORD_BYTES / 2:
                yield self._record_chunk(runs, start)
                runs, start, count, held = [], start + count, 0, 0
        if runs:
            yield self._record_chunk(runs, start)

    def _record_chunk(self, runs: list[list[Record]], start: int) -> Chunk:
        chunk, at = Chunk(start, "", [record.where for run in runs for record in run]), 0
        for run in runs:
            rows = np.arange(at, at + len(run))
            problem = run[0].problem
            if problem:
                chunk.errors[at] = problem
                given = {alias: run[0].values.get(alias) for alias in self.records.keys}
                keys = {alias: key[np.newaxis] for alias, key in given.items() if key is not None and not key.ndim}
                chunk.failed_keys.append(Stack(rows, keys))
            else:
                chunk.stacks.append(Stack(rows, stacked(run)))
            at += len(run)
        records = [record for run in runs for record in run]
        return replace(chunk, kept={name: [_field(record, name) for record in records] for name in self.records.kept})


def _cell(row: Row, column: int) -> str | None:
    return row.cells[column] if column < len(row.cells) else None


def _with_fields(records: Iterable[Record], kept: Sequence[str], file: Path) -> Iterator[Record]:
    """Raises at the end if no instance had one of the `kept` fields, as when its name is misspelt."""
    seen: dict[str, Any] = {}
    for record in records:
        if kept:
            seen |= record.fields or {}
        yield record
    missing = [name for name in kept if name not in seen]
    if seen and missing:
        raise InputError(f"--keep: {file} has no field {listing(missing)}. It has {listing(seen, 20)}.")


def _field(record: Record, name: str) -> Any:
    """An instance may leave a field out, as JSON does for a value that is missing."""
    if record.fields is None and not record.problem:
        raise InputError(f"--keep {name} needs a table or instances in JSON, and {record.where} is neither.")
    return (record.fields or {}).get(name)
