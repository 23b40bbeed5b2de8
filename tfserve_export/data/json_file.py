"""The documents in a JSON file, and the rows of a table in the layouts that pandas writes."""

from collections.abc import Collection, Iterator
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import Any

from tfserve_export.core.errors import InputError
from tfserve_export.core.packed import content_suffix
from tfserve_export.core.paths import open_text, read_text
from tfserve_export.core.tensors import Batch
from tfserve_export.data import codec
from tfserve_export.data.columns import Columns, Wanted, size_of
from tfserve_export.data.header import FILE_HEADERS
from tfserve_export.data.numbers import TYPED
from tfserve_export.data.table import Row, plain_name

MAX_FILE_BYTES = 256_000_000  # for one image or request body, which is read whole
_LONGEST_PATH = 4096  # a longer text is taken for the file itself, in base64
JSON = (".json", ".jsonl", ".ndjson")


def json_documents(file: Path) -> Iterator[tuple[str, bytes]]:
    """Each line of JSON Lines with its place, or the whole of a .json file that is one document."""
    with open_text(file) as stream:
        lines = ((number, line.encode()) for number, line in enumerate(stream, 1) if line.strip())
        number, first = next(lines, (0, b""))
        if first and content_suffix(file) == ".json" and not _is_json(first):
            require_small(file)
            yield str(file), read_text(file).encode()
        elif first:
            for at, line in chain([(number, first)], lines):
                yield f"{file}:{at}", line


def require_small(file: Path) -> None:
    if file.stat().st_size > MAX_FILE_BYTES:
        raise InputError(f"{file} is above the limit of {MAX_FILE_BYTES:,} bytes for a file that is read whole.")


def frame_rows(document: Any, names: Collection[str]) -> list[dict[str, Any]] | None:
    """The rows of what DataFrame.to_json wrote, or None for another document. `names` are plain names of columns."""
    if _are_all(document, dict):
        return document
    if not isinstance(document, dict):
        return None
    if document.keys() - {"index"} == {"columns", "data"} and _are_all(document["data"], list):
        return _split_rows(document["columns"], document["data"])
    if document.keys() == {"schema", "data"} and _are_all(document["data"], dict):
        return [{name: value for name, value in row.items() if name != "index"} for row in document["data"]]
    if _are_all(list(document.values()), dict) and not any(map(codec.is_binary, document.values())):
        return _nested_rows(document, names)
    return None


class FieldColumns:
    """Reads the objects of one file as rows of a table, where they name a file or spread a matrix over fields."""

    def __init__(self, file: Path, wanted: Wanted) -> None:
        self._file, self._wanted = file, wanted
        self._names: list[str] = []
        self._columns: Columns | None = None

    def spread_a_matrix(self, instance: dict[str, Any]) -> bool:
        wanted = self._wanted
        absent = (alias for alias in wanted.inputs if alias not in instance and alias not in wanted.defaults)
        return any(1 < (size_of(wanted.specs[alias]) or 1) <= len(instance) for alias in absent) and all(instance)

    def name_a_file(self, instance: dict[str, Any]) -> bool:
        lacks_a_file = any(alias.endswith("_bytes") and alias not in instance for alias in self._wanted.inputs)
        paths = (value for name, value in instance.items() if plain_name(name) in FILE_HEADERS)
        return lacks_a_file and any(isinstance(path, str) and len(path) <= _LONGEST_PATH for path in paths)

    def values(self, instance: dict[str, Any]) -> Batch:
        """The first object names the matrix's columns for all, since the order of fields may change."""
        if self._columns is None or list(instance) != self._names:
            self._columns = Columns(self._file, Row(0, list(instance), TYPED), self._wanted)
            self._names = list(instance)
            self._wanted = replace(self._wanted, features={**self._columns.feature_names(), **self._wanted.features})
        return self._columns.values(Row(0, ["" if each is None else str(each) for each in instance.values()], TYPED))


def _split_rows(columns: Any, data: list[list[Any]]) -> list[dict[str, Any]]:
    names = list(map(str, columns)) if isinstance(columns, list) else []
    if len(set(names)) < len(names) or any(len(row) != len(names) for row in data):
        raise codec.RequestError("its columns do not give each value in a row of its data a name of its own")
    return [dict(zip(names, row, strict=True)) for row in data]


def _nested_rows(document: dict[str, dict[str, Any]], names: Collection[str]) -> list[dict[str, Any]]:
    """The layouts `columns` and `index` mirror each other, so only the keys can tell them apart."""
    outer = list(document)
    inner = list(dict.fromkeys(chain.from_iterable(document.values())))

    def signs_of_columns(keys: list[str]) -> tuple[bool, bool]:
        return any(plain_name(key) in names for key in keys), not all(map(str.isdecimal, keys))

    if signs_of_columns(outer) > signs_of_columns(inner):
        return [{name: column.get(row) for name, column in document.items()} for row in inner]
    if signs_of_columns(outer) < signs_of_columns(inner):
        return list(document.values())
    raise codec.RequestError('its keys do not show which are rows and which are columns. Save it with orient="records"')


def _are_all(values: Any, kind: type) -> bool:
    return isinstance(values, list) and bool(values) and all(isinstance(each, kind) for each in values)


def _is_json(line: bytes) -> bool:
    try:
        codec.parse(line)
    except codec.RequestError:
        return False
    return True
