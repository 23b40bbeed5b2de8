"""Stream examples from files, folders, tables, arrays, JSON Lines and request bodies."""

import json
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from itertools import chain, islice
from pathlib import Path
from typing import Any

import numpy as np

from tfserve_export.core.errors import InputError
from tfserve_export.core.packed import binary_kind, content_suffix
from tfserve_export.core.paths import read_text
from tfserve_export.core.phrases import listing, shape_text
from tfserve_export.core.tensors import Batch, Shape, row_count
from tfserve_export.data import codec
from tfserve_export.data.arrays import ARRAYS, in_own_type, read_arrays
from tfserve_export.data.columns import Columns, Wanted, default_value
from tfserve_export.data.folder import example_files
from tfserve_export.data.json_file import JSON, FieldColumns, frame_rows, json_documents, require_small
from tfserve_export.data.numbers import TYPED, Notation
from tfserve_export.data.predict_json import read_predict
from tfserve_export.data.skipped import Skipped
from tfserve_export.data.table import TABLES, Row
from tfserve_export.data.table_file import open_table


@dataclass(frozen=True)
class Record:
    where: str
    values: Batch = field(default_factory=dict)  # one example, without a batch axis
    label: str | None = None
    problem: str | None = None
    number: float | None = None  # the label, where that is one
    fields: Mapping[str, Any] | None = None  # of an instance in JSON, as it was written


@dataclass(frozen=True)
class RecordReader(Wanted):
    skipped: Skipped = field(default_factory=Skipped, compare=False)  # what it has passed over so far

    def read(self, paths: Iterable[Path], start: int = 0) -> Iterator[Record]:
        records = chain.from_iterable(map(self._read, paths))
        return (
            record if record.problem else self.completed(record, number) for number, record in enumerate(records, start)
        )

    def open_table(self, file: Path) -> tuple[Columns, Iterator[Row]] | None:
        return open_table(file, self, self.skipped)

    def feature_names(self, samples: Path) -> dict[str, list[str]]:
        """What the header of a table of samples calls the columns of each matrix input."""
        table = self.open_table(samples) if samples.is_file() and content_suffix(samples) in TABLES else None
        return table[0].feature_names() if table else {}

    def _read(self, path: Path) -> Iterator[Record]:
        if path.is_dir():
            return self._folder(path)
        if not path.is_file():
            raise InputError(f"{path} does not exist.")
        if content_suffix(path) in TABLES:
            return self._table(path)
        if path.suffix.lower() in ARRAYS:
            return self._arrays(path)
        return self._json(path) if content_suffix(path) in JSON else iter([self._file(path)])

    def completed(self, record: Record, number: int) -> Record:
        """Add a record's keys and defaults, or a problem if it does not fit. `number` is that of its row."""
        values = {alias: self.specs[alias].numbered([number])[0, ...] for alias in self.keys} | record.values
        for alias, spec in self.specs.items():
            wanted = spec.shape and spec.shape[1:]
            if alias not in values and self.defaults.get(alias) is not None:
                sizes = [size or 1 for size in wanted or ()]
                values[alias] = np.full(sizes, default_value(alias, self.defaults[alias], spec))
            if alias not in values:
                fields = f", only {listing(record.fields, 20)}" if record.fields else ""
                return replace(record, problem=f"has no {alias}{fields}")
            if wanted == (1,) and not values[alias].shape:
                values[alias] = values[alias][np.newaxis]
            found = values[alias].shape
            if not fits_shape(found, wanted):
                problem = f"{alias} has shape {shape_text(found)}, but the model takes {shape_text(wanted)}"
                return replace(record, problem=problem)
        return replace(record, values=values)

    @property
    def _takes_files(self) -> bool:
        return [spec.dtype for spec in self.inputs.values()] == ["string"]

    @property
    def _may_take_text(self) -> bool:
        return self._takes_files and not next(iter(self.inputs)).endswith("_bytes")

    def _folder(self, folder: Path) -> Iterator[Record]:
        files = example_files(folder, self.skipped, takes_files=self._takes_files, may_take_text=self._may_take_text)
        for file, label in files:
            for record in self._arrays(file) if file.suffix.lower() in ARRAYS else [self._file(file)]:
                yield replace(record, label=record.label or label)

    def _file(self, file: Path) -> Record:
        if not self._takes_files:
            takes = listing(f"{alias} {spec}" for alias, spec in self.inputs.items())
            kind = binary_kind(file)
            found = f"{file} is {kind}, but the model takes {takes}."
            if not kind:
                found = f"{file}: the model takes {takes}, not a file's bytes as with input=jpeg or input=wav."
            raise InputError(f"{found} Give a file that ends in {', '.join((*TABLES, *JSON, *ARRAYS))}.")
        (alias,) = self.inputs
        try:
            require_small(file)
            is_text = file.suffix.lower() == ".txt" or (self._may_take_text and binary_kind(file))
            content = read_text(file).strip().encode() if is_text else file.read_bytes()
        except (OSError, InputError) as cause:
            return Record(str(file), problem=str(cause))
        return Record(str(file), {alias: np.array(content, object)})

    def _arrays(self, file: Path) -> Iterator[Record]:
        arrays = read_arrays(file, self.specs, self.keys, self.label_column)
        labels = None if self.label_column in self.specs else arrays.pop(self.label_column, None)
        for index in range(row_count(arrays)):
            where = f"{file}[{index}]"
            try:
                record = Record(where, self._array_values({alias: each[index, ...] for alias, each in arrays.items()}))
            except ValueError as cause:
                record = Record(where, problem=str(cause))
            if labels is not None:
                label = labels[index, ...]
                record = _labelled(record, (label.astype(str) if label.dtype.kind == "S" else label).tolist())
            yield record

    def _array_values(self, row: Batch) -> Batch:
        def takes_default(alias: str) -> bool:
            has_default = self.defaults.get(alias) is not None
            return has_default and row[alias].dtype.kind == "f" and bool(np.isnan(row[alias]).all())

        return {alias: in_own_type(alias, row[alias], self.specs[alias]) for alias in row if not takes_default(alias)}

    def _table(self, file: Path) -> Iterator[Record]:
        table = self.open_table(file)
        if not table:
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
        fields = FieldColumns(file, self)
        for where, text in json_documents(file):
            try:
                document = codec.parse(text, alone=True)
                if self._is_body(document, "inputs") and not self._is_body(document, "instances"):
                    yield from self._columnar(where, document)
                    continue
                instances = self._instances(file, document)
            except codec.RequestError as cause:
                yield Record(where, problem=str(cause))
                continue
            if instances is None:
                yield self._instance(where, document, fields)
            for index, instance in enumerate(instances or ()):
                yield self._instance(f"{where}[{index}]", instance, fields)

    def _is_body(self, document: Any, member: str) -> bool:
        return isinstance(document, dict) and member in document and not self.specs.keys() & document.keys()

    def _instances(self, file: Path, document: Any) -> list[Any] | None:
        """None if the document is itself one instance."""
        if self._is_body(document, "instances") and isinstance(document["instances"], list):
            return document["instances"]
        if content_suffix(file) != ".json" and not isinstance(document, list):
            return None
        rows = frame_rows(document, self.plain_names)
        if rows is None and content_suffix(file) == ".json" and len(self.inputs) == 1:
            (spec,) = self.inputs.values()
            if spec.shape and _depth(document) == len(spec.shape):  # a list with a batch axis
                return document
        return rows

    def _columnar(self, where: str, document: dict[str, Any]) -> Iterator[Record]:
        batch = read_predict(document, self.specs).feeds
        counts = {values.shape[:1] for values in batch.values()}
        if len(counts) != 1 or () in counts:
            raise codec.RequestError("its inputs do not have the same number of rows")
        for index in range(row_count(batch)):
            yield Record(f"{where}[{index}]", {alias: values[index, ...] for alias, values in batch.items()})

    def _instance(self, where: str, instance: Any, fields: FieldColumns) -> Record:
        if not isinstance(instance, dict) or codec.is_binary(instance):
            instance = {next(iter(self.inputs)): instance}
        given = {alias: value for alias, value in instance.items() if value is not None or alias not in self.defaults}
        try:
            if fields.spread_a_matrix(instance) or fields.name_a_file(instance):
                values = fields.values(instance)
            else:
                specs = self.specs.items()
                values = {alias: codec.to_array(given[alias], spec) for alias, spec in specs if alias in given}
                for alias in instance.keys() - given.keys():
                    if self.defaults[alias] is None:
                        values[alias] = default_value(alias, None, self.specs[alias])
        except (codec.RequestError, InputError, ValueError, OSError) as cause:
            return Record(where, problem=str(cause).removesuffix("."), fields=instance)
        return _labelled(Record(where, values, fields=instance), instance.get(self.label_column))


def _labelled(record: Record, label: Any) -> Record:
    """Give the record a label that has a type of its own, as in JSON."""
    if isinstance(label, list) and len(label) == 1:
        label = label[0]
    if label is None:
        return record
    text = json.dumps(label) if isinstance(label, list | dict) else str(label)
    number = Notation(TYPED, tuple).number(text)
    return replace(record, label=text, number=None if number is None else float(number))


def _depth(value: Any) -> int:
    return 1 + _depth(value[0]) if isinstance(value, list) and value else 0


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
    """Read the first samples at a path, in runs that can be stacked."""
    return list(in_batches(islice(sound_records(reader, path), count), size))


def fits_shape(found: Shape, wanted: Shape | None) -> bool:
    if wanted is None:
        return True
    return len(found) == len(wanted) and all(size in (own, None) for own, size in zip(found, wanted, strict=True))


def bytes_in(values: np.ndarray) -> int:
    return sum(map(len, values.flat)) if values.dtype == object else values.nbytes


def _shapes(record: Record) -> dict[str, tuple[int, ...]]:
    return {alias: values.shape for alias, values in record.values.items()}
