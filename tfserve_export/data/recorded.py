"""Read `verify.expected`: requests, and the replies that the user's own program gave to them."""

import zipfile
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from tfserve_export.core.errors import InputError
from tfserve_export.core.packed import require_small_zip
from tfserve_export.core.phrases import listing, shape_text
from tfserve_export.core.tensors import Batch
from tfserve_export.data import codec
from tfserve_export.data.json_file import json_documents
from tfserve_export.data.records import Record, RecordReader

UNNAMED = ""  # the alias of a reply that is one bare value
_RIFF_HEADER = 8  # bytes: the mark, and the length of the rest


@dataclass(frozen=True)
class Recorded:
    request: Record
    reply: Batch  # without a batch axis


def read_recorded(file: Path, reader: RecordReader) -> list[Recorded]:
    try:
        if not file.is_file():
            raise InputError(f"{file} is not a file. Give an .npz file or JSON Lines.")
        rows = list(_from_arrays(file, reader) if zipfile.is_zipfile(file) else _from_json(file, reader))
        if not rows:
            raise InputError(f"{file} holds no requests.")
    except InputError as cause:
        raise InputError(f"verify.expected: {cause}") from cause
    return rows


def reply_arrays(reply: object) -> Batch:
    """A value, or a dict of them by alias, with text as bytes. Raises ValueError for anything else."""
    named = reply if isinstance(reply, Mapping) and not codec.is_binary(reply) else {UNNAMED: reply}
    if not named:
        raise ValueError("it is empty")
    return {str(alias): _as_array(value) for alias, value in named.items()}


def _as_array(value: object) -> np.ndarray:
    # NumPy's own type for bytes would drop the zeros at the end of a file.
    values = np.asarray(value, object if isinstance(value, list | tuple | bytes) else None)
    if values.dtype.kind not in "OSU":
        return values
    items = values.ravel().tolist()
    if all(isinstance(each, str | bytes) or codec.is_binary(each) for each in items):
        texts = [each if isinstance(each, bytes) else codec.to_bytes(each) for each in items]
        return np.array(texts, object).reshape(values.shape)
    numbers = np.array(values.tolist())
    if numbers.dtype.kind not in "biuf":
        raise ValueError(f"{value!r:.60} is no number, text or array of either")
    return numbers


def _from_arrays(file: Path, reader: RecordReader) -> Iterator[Recorded]:
    arrays = _stored_arrays(file)
    inputs = {name.removeprefix("in_"): each for name, each in arrays.items() if name.startswith("in_")}
    outputs = {name.removeprefix("out_"): each for name, each in arrays.items() if name.startswith("out_")}
    if not inputs or not outputs:
        wanted = listing(f"in_{alias}" for alias in reader.specs)
        raise InputError(f"{file} needs {wanted}, and out_<alias> for an output. Its arrays are: {listing(arrays)}.")
    return _rows(str(file), _in_own_types(str(file), inputs, reader), reply_arrays(outputs), reader)


def _stored_arrays(file: Path) -> Batch:
    try:
        require_small_zip(file)
        with np.load(file) as stored:
            return {name: _with_whole_sound_files(values) for name, values in stored.items()}
    except (ValueError, zipfile.BadZipFile) as cause:
        raise InputError(
            f"{file} cannot be read: {cause}. Save it with numpy.savez, and text or files with dtype str or bytes."
        ) from cause


def _with_whole_sound_files(values: np.ndarray) -> np.ndarray:
    """NumPy drops the zeros at the end of bytes, so a WAV file that ends in silence gets back its stated length."""
    if values.dtype.kind != "S":
        return values

    def whole(data: bytes) -> bytes:
        stated = _RIFF_HEADER + int.from_bytes(data[4:_RIFF_HEADER], "little")
        return data.ljust(stated, b"\0") if data[:4] == b"RIFF" and stated <= values.itemsize else data

    return np.array([whole(each) for each in values.ravel().tolist()], object).reshape(values.shape)


def _from_json(file: Path, reader: RecordReader) -> Iterator[Recorded]:
    for where, text in json_documents(file):
        try:
            parsed = codec.parse(text, alone=True)
            for document in parsed if isinstance(parsed, list) else [parsed]:
                yield from _from_document(where, document, reader)
        except (ValueError, codec.RequestError) as cause:
            raise InputError(f"{where} cannot be read: {cause}.") from cause


def _from_document(where: str, document: Any, reader: RecordReader) -> Iterator[Recorded]:
    """It holds one request, or a batch of them as a server takes its `inputs`."""
    if not isinstance(document, dict) or not {"inputs", "outputs"} <= document.keys():
        raise InputError(f'{where} must be an object with "inputs" and "outputs", each a value or an object by alias.')
    given = document["inputs"]
    if isinstance(given, dict):  # pandas writes a missing value as null, which input.defaults may fill
        blanks = {alias: "" if reader.specs[alias].dtype == "string" else np.nan for alias in reader.defaults}
        defaults = blanks | {alias: each for alias, each in reader.defaults.items() if each is not None}
        given = {alias: defaults.get(alias) if value is None else value for alias, value in given.items()}
    inputs = _in_own_types(where, reply_arrays(given), reader)
    outputs = reply_arrays(document["outputs"])
    alone = reader.completed(Record(where, inputs), 0)
    if not alone.problem:
        yield Recorded(alone, outputs)
    elif all(each.ndim for each in inputs.values()) and not reader.completed(_row(where, inputs, 0), 0).problem:
        yield from _rows(where, inputs, outputs, reader)
    else:
        raise InputError(f"The request {where} cannot be used: {alone.problem}.")


def _rows(where: str, inputs: Batch, outputs: Batch, reader: RecordReader) -> Iterator[Recorded]:
    arrays = [*inputs.items(), *outputs.items()]
    counts = {each.shape[:1] for _, each in arrays}
    if len(counts) > 1 or () in counts:
        shapes = listing(f"{alias} {shape_text(each.shape)}".strip() for alias, each in arrays)
        raise InputError(f"In {where}, every array needs one row for each request, but they are: {shapes}.")
    for index in range(len(arrays[0][1])):
        request = reader.completed(_row(where, inputs, index), index)
        if request.problem:
            raise InputError(f"The request {request.where} cannot be used: {request.problem}.")
        yield Recorded(request, {alias: each[index, ...] for alias, each in outputs.items()})


def _row(where: str, inputs: Batch, index: int) -> Record:
    return Record(f"{where}[{index}]", {alias: each[index, ...] for alias, each in inputs.items() if len(each) > index})


def _in_own_types(where: str, inputs: Batch, reader: RecordReader) -> Batch:
    specs = reader.specs
    if UNNAMED in inputs:
        inputs = {next(alias for alias in specs if alias not in reader.keys): inputs[UNNAMED]}
    typed = {}
    for alias, given in inputs.items():
        if alias not in specs:
            raise InputError(f"{where} has an input {alias}, but the export takes: {listing(specs)}.")
        values, dtype = _as_array(given), specs[alias].dtype
        if (values.dtype == object) != (dtype == "string"):
            found = "text" if values.dtype == object else given.dtype
            raise InputError(f"In {where}, {alias} holds {found}, but the export takes {specs[alias]}.")
        typed[alias] = values if dtype == "string" else values.astype(dtype)
        if typed[alias].dtype.kind in "biu" and not np.array_equal(typed[alias], values):
            raise InputError(f"In {where}, {alias} has values that are no {dtype}, which the export takes.")
    return typed
