"""Stream examples from image files, folders, CSV, JSON Lines and request bodies."""

import codecs
import json
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from itertools import chain, islice
from pathlib import Path
from typing import Any

import numpy as np

from tfserve_export.core.errors import InputError
from tfserve_export.core.paths import not_utf8
from tfserve_export.core.phrases import listing, shape_text
from tfserve_export.core.tensors import Batch, Shape, Spec, row_count
from tfserve_export.data import codec
from tfserve_export.data.columns import Columns, default_value
from tfserve_export.data.numbers import NUMBER
from tfserve_export.data.predict_json import read_predict
from tfserve_export.data.table import Row
from tfserve_export.data.table_file import open_table

MAX_FILE_BYTES = 256_000_000  # for one image or request body, which is read whole
TABLES = (".csv", ".tsv", ".txt")
_JSON = (".json", ".jsonl", ".ndjson")
_NOT_EXAMPLES = (*TABLES, *_JSON, ".md", ".db", ".ini", ".xml", ".yaml", "")


@dataclass(frozen=True)
class Record:
    where: str
    values: Batch = field(default_factory=dict)  # one example, without a batch axis
    label: str | None = None
    problem: str | None = None
    number: float | None = None  # the label, where that is one


@dataclass(frozen=True)
class RecordReader:
    specs: Mapping[str, Spec]
    keys: Collection[str] = ()  # the inputs that get the row's number where a file has no value for them
    label_column: str = "label"
    defaults: Mapping[str, object] = field(default_factory=dict)

    def read(self, paths: Iterable[Path], start: int = 0) -> Iterator[Record]:
        records = chain.from_iterable(map(self._read, paths))
        return (
            record if record.problem else self.completed(record, number) for number, record in enumerate(records, start)
        )

    def open_table(self, file: Path) -> tuple[Columns, Iterator[Row]] | None:
        return open_table(file, self.specs, self.keys, self.label_column, self.defaults)

    def _read(self, path: Path) -> Iterator[Record]:
        if path.is_dir():
            return self._folder(path)
        if not path.is_file():
            raise InputError(f"{path} does not exist.")
        suffix = path.suffix.lower()
        if suffix in TABLES:
            return self._table(path)
        return self._json(path) if suffix in _JSON else iter([self._file(path)])

    def completed(self, record: Record, number: int) -> Record:
        """With its keys and defaults, or with a problem if it does not fit. `number` is that of its row."""
        values = {alias: self.specs[alias].numbered([number])[0, ...] for alias in self.keys} | record.values
        for alias, spec in self.specs.items():
            wanted = spec.shape and spec.shape[1:]
            if alias not in values and alias in self.defaults:
                sizes = [size or 1 for size in wanted or ()]
                values[alias] = np.full(sizes, default_value(alias, self.defaults[alias], spec))
            if alias not in values:
                return replace(record, problem=f"has no {alias}")
            if wanted == (1,) and not values[alias].shape:
                values[alias] = values[alias][np.newaxis]
            found = values[alias].shape
            if not fits_shape(found, wanted):
                problem = f"{alias} has shape {shape_text(found)}, but the model takes {shape_text(wanted)}"
                return replace(record, problem=problem)
        return replace(record, values=values)

    def _folder(self, folder: Path, label: str | None = None) -> Iterator[Record]:
        """A subfolder's name is the label of everything below it."""
        for child in sorted(folder.iterdir()):
            if child.name.startswith((".", "__MACOSX")):
                continue
            if child.is_dir():
                yield from self._folder(child, label or child.name)
            elif child.suffix.lower() not in _NOT_EXAMPLES:
                yield replace(self._file(child), label=label)

    def _file(self, file: Path) -> Record:
        aliases = [alias for alias in self.specs if alias not in self.keys]
        if [self.specs[alias].dtype for alias in aliases] != ["string"]:
            takes = listing(f"{alias} {self.specs[alias]}" for alias in aliases)
            raise InputError(
                f"{file}: the model takes {takes}, not a file's bytes. "
                "Give CSV or JSON Lines, or export with input=jpeg or input=wav."
            )
        try:
            return Record(str(file), {aliases[0]: np.array(_whole(file), object)})
        except (OSError, InputError) as cause:
            return Record(str(file), problem=str(cause))

    def _table(self, file: Path) -> Iterator[Record]:
        if not (table := self.open_table(file)):
            return
        columns, rows = table
        for row in rows:
            where = f"{file}:{row.line}"
            try:
                values = columns.values(row)
            except (ValueError, OSError) as cause:
                yield Record(where, problem=str(cause))
                continue
            if columns.label is None:
                yield Record(where, values)
            else:
                number = columns.notation.number(row.cells[columns.label])
                yield Record(
                    where, values, row.cells[columns.label] or None, number=None if number is None else float(number)
                )

    def _json(self, file: Path) -> Iterator[Record]:
        return chain.from_iterable(self._document(where, text) for where, text in json_documents(file))

    def _document(self, where: str, text: bytes) -> Iterator[Record]:
        try:
            document = codec.parse(text, alone=True)
            if isinstance(document, list) and document and all(isinstance(each, dict) for each in document):
                document = {"instances": document}  # as pandas writes its records
            is_body = isinstance(document, dict) and not self.specs.keys() & document.keys()
            if is_body and isinstance(document.get("instances"), list):
                for index, instance in enumerate(document["instances"]):
                    yield self._instance(f"{where}[{index}]", instance)
            elif is_body and "inputs" in document:
                batch = read_predict(document, self.specs).feeds
                counts = {values.shape[:1] for values in batch.values()}
                if len(counts) != 1 or () in counts:
                    raise codec.RequestError("its inputs do not have the same number of rows")
                for index in range(row_count(batch)):
                    yield Record(f"{where}[{index}]", {alias: values[index, ...] for alias, values in batch.items()})
            else:
                yield self._instance(where, document)
        except codec.RequestError as cause:
            yield Record(where, problem=str(cause))

    def _instance(self, where: str, instance: Any) -> Record:
        if not isinstance(instance, dict) or codec.is_binary(instance):
            instance = {next(alias for alias in self.specs if alias not in self.keys): instance}
        given = {alias: value for alias, value in instance.items() if value is not None or alias not in self.defaults}
        try:
            values = {alias: codec.to_array(given[alias], spec) for alias, spec in self.specs.items() if alias in given}
        except codec.RequestError as cause:
            return Record(where, problem=str(cause))
        label = instance.get(self.label_column)
        label = label[0] if isinstance(label, list) and len(label) == 1 else label
        text = None if label is None else json.dumps(label) if isinstance(label, list | dict) else str(label)
        return Record(where, values, text, number=float(text) if text and NUMBER.fullmatch(text) else None)


def json_documents(file: Path) -> Iterator[tuple[str, bytes]]:
    """Each line of JSON Lines with its place, or the whole of a .json file that is one document."""
    with file.open("rb") as stream:
        start = stream.read(len(codecs.BOM_UTF8))
        if b"\0" in start or start.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
            raise not_utf8(file)
        stream.seek(len(start) if start == codecs.BOM_UTF8 else 0)
        lines = ((number, line) for number, line in enumerate(stream, 1) if line.strip())
        number, first = next(lines, (0, b""))
        if first and file.suffix.lower() == ".json" and not _is_json(first):
            yield str(file), _whole(file).removeprefix(codecs.BOM_UTF8)
        elif first:
            for at, line in chain([(number, first)], lines):
                yield f"{file}:{at}", line


def in_batches(records: Iterable[Record], size: int, max_bytes: int = 32_000_000) -> Iterator[list[Record]]:
    """Runs of records that can be stacked, in order. A record with a problem comes alone."""
    run: list[Record] = []
    held = 0
    for record in records:
        weight = sum(map(bytes_in, record.values.values()))
        fits = run and not record.problem and not run[0].problem and _shapes(record) == _shapes(run[0])
        if run and not (fits and len(run) < size and held + weight <= max_bytes):
            yield run
            run, held = [], 0
        run.append(record)
        held += weight
    if run:
        yield run


def stacked(records: list[Record]) -> Batch:
    return {alias: np.stack([record.values[alias] for record in records]) for alias in records[0].values}


def sound_records(reader: RecordReader, path: Path) -> Iterator[Record]:
    """A bad sample stops everything, since skipping it would change the score."""
    record = None
    for record in reader.read([path]):
        if record.problem:
            raise InputError(f"The sample {record.where} cannot be used: {record.problem}.")
        yield record
    if record is None:
        raise InputError(f"{path} holds no examples. Give a folder of images, a CSV file or JSON Lines.")


def first_samples(reader: RecordReader, path: Path, count: int, size: int = 32) -> list[list[Record]]:
    """In runs that can be stacked."""
    return list(in_batches(islice(sound_records(reader, path), count), size))


def fits_shape(found: Shape, wanted: Shape | None) -> bool:
    if wanted is None:
        return True
    return len(found) == len(wanted) and all(size in (own, None) for own, size in zip(found, wanted, strict=True))


def bytes_in(values: np.ndarray) -> int:
    return sum(map(len, values.flat)) if values.dtype == object else values.nbytes


def _shapes(record: Record) -> dict[str, tuple[int, ...]]:
    return {alias: values.shape for alias, values in record.values.items()}


def _whole(file: Path) -> bytes:
    if file.stat().st_size > MAX_FILE_BYTES:
        raise InputError(f"{file} is above the limit of {MAX_FILE_BYTES:,} bytes for a file that is read whole.")
    return file.read_bytes()


def _is_json(line: bytes) -> bool:
    try:
        codec.parse(line)
    except codec.RequestError:
        return False
    return True
