"""Write answers as Parquet, with no Python work for each row."""

import json
from collections.abc import Iterable, Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from tfserve_export.core.errors import InputError
from tfserve_export.core.tensors import Spec
from tfserve_export.data.records import bytes_in
from tfserve_export.predict.chunks import Chunk

_GROUP_ROWS, _GROUP_BYTES = 2**16, 32_000_000  # a row group is written when it reaches either


def write_parquet(file: Path, names: list[str], outputs: Mapping[str, Spec], chunks: Iterable[Chunk]) -> None:
    """Write the answers as Parquet. `names` are the columns for the place, what is kept, the outputs and the error."""
    chunks, first = iter(chunks), []
    for chunk in chunks:  # where the signature does not give a rank, the first answer does
        first.append(chunk)
        if chunk.stacks or all(spec.shape for spec in outputs.values()):
            break
    answer = next((stack.values for chunk in first for stack in chunk.stacks), None)
    ranks = {alias: answer[alias].ndim if answer else len(spec.shape or [None]) for alias, spec in outputs.items()}
    kept = [_kept(each).type for each in first[0].kept.values()] if first else []
    kept = kept or [pa.string()] * (len(names) - len(outputs) - 2)
    kinds = [pa.string(), *kept, *(_type(alias, spec, ranks[alias]) for alias, spec in outputs.items()), pa.string()]
    schema = pa.schema(zip(names, kinds, strict=True))
    texts = [alias for alias, spec in outputs.items() if spec.dtype == "string"]  # scores and places never repeat

    with (
        file.open("wb") as stream,
        pq.ParquetWriter(stream, schema, use_dictionary=texts, write_statistics=names[1:]) as writer,
        ThreadPoolExecutor(1) as background,  # one group is encoded while the model answers the next
    ):

        def write(group: list[Chunk]) -> None:
            writer.write_table(pa.Table.from_batches([_record_batch(chunk, schema) for chunk in group]))

        writing: Future[None] | None = None
        for group in _groups(chain(first, chunks)):
            if writing:
                writing.result()
            writing = background.submit(write, group)
        if writing:
            writing.result()


def _groups(chunks: Iterable[Chunk]) -> Iterator[list[Chunk]]:
    group, rows, held = [], 0, 0
    for chunk in chunks:
        group.append(chunk)
        rows += len(chunk)
        held += sum(bytes_in(values) for stack in chunk.stacks for values in stack.values.values())
        if rows >= _GROUP_ROWS or held >= _GROUP_BYTES:
            yield group
            group, rows, held = [], 0, 0
    if group:
        yield group


def _type(alias: str, spec: Spec, rank: int) -> pa.DataType:
    if rank > 1:
        return pa.list_(_type(alias, spec, rank - 1))
    if spec.dtype == "string":
        return pa.binary() if alias.endswith("_bytes") else pa.string()
    return pa.from_numpy_dtype(np.dtype("float32" if spec.dtype == "bfloat16" else spec.dtype))


def _record_batch(chunk: Chunk, schema: pa.Schema) -> pa.RecordBatch:
    if isinstance(chunk.places, list):
        places = _texts(chunk.places)
    else:
        places = pc.binary_join_element_wise(_texts([chunk.prefix])[0], pa.array(chunk.places).cast(pa.string()), "")
    outputs = (
        _in_place(
            [(rows, _array(each.name, values, each.type)) for rows, values in chunk.column(each.name)], each, chunk
        )
        for each in list(schema)[1 + len(chunk.kept) : -1]
    )
    kept = [_as_in(field, _kept(values)) for field, values in zip(list(schema)[1:], chunk.kept.values(), strict=False)]
    errors = [(np.array(list(chunk.errors), int), _texts(chunk.errors.values()))] if chunk.errors else []
    return pa.record_batch([places, *kept, *outputs, _in_place(errors, schema[-1], chunk)], schema=schema)


def _kept(values: list[Any] | pa.Array) -> pa.Array:
    """Parquet's columns keep their type. Those of other files state none, so they are text."""
    if not isinstance(values, list):
        return values
    return pa.array([each if isinstance(each, str | None) else json.dumps(each) for each in values], pa.string())


def _as_in(field: pa.Field, values: pa.Array) -> pa.Array:
    """A later file's column in the type that the first file gave it, if that changes no value, as it would "007"."""
    if values.type == field.type:
        return values
    if values.null_count == len(values):
        return pa.nulls(len(values), field.type)
    with suppress(pa.ArrowException):
        cast = values.cast(field.type)
        if cast.cast(values.type).equals(values):
            return cast
    raise InputError(
        f"--keep {field.name} is {field.type} in one file, and {values.type} in another. "
        "Score the files one by one, or write .jsonl."
    )


def _in_place(parts: list[tuple[np.ndarray, pa.Array]], field: pa.Field, chunk: Chunk) -> pa.Array:
    """Null where a row has no value."""
    if not parts:
        return pa.nulls(len(chunk), field.type)
    rows, values = np.concatenate([rows for rows, _ in parts]), pa.concat_arrays([values for _, values in parts])
    if np.array_equal(rows, np.arange(len(chunk))):
        return values
    sources = np.full(len(chunk), -1)
    sources[rows] = np.arange(len(rows))
    return values.take(pa.array(sources, mask=sources < 0))


def _array(alias: str, values: np.ndarray, kind: pa.DataType) -> pa.Array:
    if pa.types.is_list(kind) != (values.ndim > 1):
        raise InputError(
            f"The rank of the output {alias} changes between rows, which Parquet cannot hold. Write .jsonl."
        )
    if values.ndim > 1:
        count, length, *rest = values.shape
        items = _array(alias, values.reshape(count * length, *rest), kind.value_type)
        return pa.ListArray.from_arrays(pa.array(np.arange(count + 1) * length, pa.int32()), items)
    if kind != pa.string():
        return pa.array(values.astype("float32") if values.dtype.name == "bfloat16" else values, kind)
    try:
        return pa.array(values, pa.binary()).cast(kind)
    except pa.ArrowInvalid:
        return pa.array([each.decode(errors="backslashreplace") for each in values], kind)


def _texts(texts: Iterable[str]) -> pa.Array:
    """A file's name need not be UTF-8."""
    return pa.array([each.encode(errors="backslashreplace") for each in texts], pa.string())
