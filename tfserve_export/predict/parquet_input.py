"""Read Parquet files, with no Python work for each row."""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from itertools import pairwise
from pathlib import Path
from urllib.parse import unquote

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from tfserve_export.core.errors import InputError
from tfserve_export.data.columns import Columns
from tfserve_export.data.records import RecordReader
from tfserve_export.data.table import Row, plain_name
from tfserve_export.predict.cells import Cells, converted
from tfserve_export.predict.chunks import Chunk

_READ_BYTES = 2**18  # for each column at a time; by default a whole row group is read, however large
_HIVE_NULL = "__HIVE_DEFAULT_PARTITION__"


class _UnevenLists(Exception):
    pass


def read_parquet(root: Path, parts: list[Path], reader: RecordReader, start: int, size: int) -> Iterator[Chunk]:
    order: list[str] = []
    for file in parts:
        with _naming(file), file.open("rb") as stream:
            source = pq.ParquetFile(stream, buffer_size=_READ_BYTES, pre_buffer=False)
            if not source.metadata.num_rows:
                continue
            schema = source.schema_arrow
            names = [name for name in schema.names if name and not name.startswith("__index_level_")]
            # A vector takes its columns in their order, which must not change from part to part.
            order = order if sorted(order) == sorted(names) else names
            constants = _partition_values(file.relative_to(root), reader, order)
            yield from _chunks(file, source, names=order, constants=constants, reader=reader, start=start, size=size)
            start += source.metadata.num_rows


@contextmanager
def _naming(file: Path) -> Iterator[None]:
    try:
        yield
    except (pa.ArrowException, OSError) as cause:
        raise InputError(f"{file} cannot be read as Parquet: {str(cause).strip()}") from cause


def _partition_values(part: Path, reader: RecordReader, names: list[str]) -> dict[str, str | None]:
    """A folder named city=Bern stands for a column."""
    wanted = set(map(plain_name, [*reader.specs, *reader.kept])) - set(map(plain_name, names))
    pairs = (map(unquote, folder.split("=", 1)) for folder in part.parts[:-1] if "=" in folder)
    return {name: None if value == _HIVE_NULL else value for name, value in pairs if plain_name(name) in wanted}


def _chunks(
    file: Path,
    source: pq.ParquetFile,
    names: list[str],
    constants: dict[str, str | None],
    reader: RecordReader,
    start: int,
    size: int,
) -> Iterator[Chunk]:
    twice = [name for name, count in Counter(names).items() if count > 1]
    if twice:
        raise InputError(f"{file} has two columns named {twice[0]}. Remove one.")
    header = [*names, *constants]
    if not header:
        raise InputError(f"{file} has no named columns.")
    schema = source.schema_arrow  # built anew on each use
    lists = {at for at, name in enumerate(names) if _is_list(schema.field(name).type)}
    columns = Columns(file, Row(0, header, ","), reader, lists=lists)
    used = {column: header[column] for each in columns.of.values() for column in each}
    kept = {name: header[column] for name, column in columns.kept().items()}
    stored = [name for name in dict.fromkeys([*used.values(), *kept.values()]) if name not in constants]
    before = 0
    for batch in source.iter_batches(size, columns=stored, use_threads=False):
        named = {name: pa.repeat(pa.scalar(value, pa.string()), len(batch)) for name, value in constants.items()}
        named |= {name: _unwrapped(batch[name]) for name in stored}
        arrays = {column: named[name] for column, name in used.items()}
        places = np.arange(before + 1, before + len(batch) + 1)
        chunk = Chunk(start + before, f"{file}:", places, kept={name: named[own] for name, own in kept.items()})
        for low, high in pairwise(_edges(list(arrays.values()), len(batch))):
            _add_rows(chunk, reader, columns, arrays, low=low, high=high)
        yield chunk
        before += len(batch)


def _edges(arrays: list[pa.Array], count: int) -> list[int]:
    """Of the runs of rows whose lists are equally long."""
    lengths = [pc.list_value_length(each).fill_null(-1).to_numpy() for each in arrays if _is_list(each.type)]
    return sorted({0, count}.union(*((np.flatnonzero(np.diff(each)) + 1).tolist() for each in lengths)))


def _add_rows(
    chunk: Chunk, reader: RecordReader, columns: Columns, arrays: dict[int, pa.Array], low: int, high: int
) -> None:
    cells_of = partial(_cells_of, reader, columns, {column: array[low:high] for column, array in arrays.items()})
    try:
        done = converted(reader, columns, cells_of, np.arange(low, high), chunk.start)
    except _UnevenLists as cause:
        if high - low == 1:
            chunk.errors[low] = f"{cause} holds lists of different lengths"
        else:
            middle = (low + high) // 2
            _add_rows(chunk, reader, columns, arrays, low=low, high=middle)
            _add_rows(chunk, reader, columns, arrays, low=middle, high=high)
        return
    chunk.stacks.append(done.stack)
    chunk.failed_keys.extend(done.failed_keys)
    chunk.errors.update(done.errors)


def _cells_of(reader: RecordReader, columns: Columns, arrays: dict[int, pa.Array], column: int, alias: str) -> Cells:
    array, shape, name = arrays[column], [len(arrays[column])], columns.header[column]
    while _is_list(array.type):
        if len(shape) == 1 and array.null_count == len(array):
            return Cells(np.full(shape, "", object), np.ones(shape, bool))
        least, most = pc.min_max(pc.list_value_length(array)).as_py().values()
        if array.null_count or least != most:
            raise _UnevenLists(name)
        array, shape = _unwrapped(array.flatten()), [*shape, most or 0]
    kind, dtype = array.type, reader.specs[alias].dtype
    if pa.types.is_nested(kind):
        raise InputError(f"The column {name} holds {kind}, but the input {alias} takes {dtype}. Flatten that column.")
    null = array.is_null().to_numpy(zero_copy_only=False).reshape(shape) if array.null_count else None
    is_number = pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_boolean(kind)
    if dtype != "string" and is_number:
        array = array.fill_null(pa.scalar(0).cast(kind)) if array.null_count else array
    elif dtype == "string" and _is_binary(kind):
        array = array.cast(pa.large_binary()).fill_null(b"")
    elif dtype == "string" and not alias.endswith("_bytes"):
        array = array.cast(pa.large_string()).fill_null("").cast(pa.large_binary())
    else:
        array = pc.utf8_trim_whitespace(array.cast(pa.large_string()).fill_null(""))
    return Cells(array.to_numpy(zero_copy_only=False).reshape(shape), null)


def _unwrapped(array: pa.Array) -> pa.Array:
    if isinstance(array, pa.ExtensionArray):
        return array.storage
    return array.dictionary_decode() if pa.types.is_dictionary(array.type) else array


def _is_list(kind: pa.DataType) -> bool:
    return isinstance(getattr(kind, "storage_type", kind), pa.ListType | pa.LargeListType | pa.FixedSizeListType)


def _is_binary(kind: pa.DataType) -> bool:
    return kind in (pa.binary(), pa.large_binary(), pa.binary_view()) or pa.types.is_fixed_size_binary(kind)
