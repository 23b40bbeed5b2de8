"""Write answers to a file, which appears whole or not at all."""

import csv
import json
import re
import tempfile
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from tfserve_export.core.errors import InputError
from tfserve_export.core.extras import needs_extra
from tfserve_export.core.tensors import Spec, over_json
from tfserve_export.data.codec import as_b64, to_json
from tfserve_export.data.table import as_text
from tfserve_export.predict.chunks import Chunk
from tfserve_export.predict.read import parquet_parts

_SIGNED_NUMBER = re.compile(r"-\d+([.,]\d+)?([eE][+-]?\d+)?", re.ASCII)  # as in a kept cell, which is no formula


def require_writable(target: Path, inputs: list[Path]) -> None:
    """What can be known before the model is loaded."""
    suffix = target.suffix.lower()
    if suffix not in (".csv", ".jsonl", ".parquet"):
        raise InputError(f"--output {target} must end in .csv, .jsonl or .parquet.")
    if target.exists() and not target.is_file():
        raise InputError(f"--output {target} exists, and is not a file. Choose another name.")
    for each in inputs:
        if target.exists() and any(map(target.samefile, [each, *parquet_parts(each)])):
            raise InputError(f"--output {target} is one of the inputs. Choose another name.")
        if suffix == ".parquet" and target.parent.resolve().is_relative_to(each.resolve()):
            raise InputError(
                f"--output {target} is inside the input {each}, so the next run would read it. Put it elsewhere."
            )
    if suffix == ".parquet":
        with needs_extra("parquet"):
            import pyarrow  # noqa: F401


def write_file(target: Path, outputs: Mapping[str, Spec], chunks: Iterable[Chunk], kept: Sequence[str] = ()) -> None:
    """The columns are the row's place, the `kept` ones of the input, the outputs and the error."""
    names = [*outputs]
    for name in (*kept, "input", "error"):
        names.append(_unlike(names, name))
    *copied, place, error = names[len(outputs) :]
    names = [place, *copied, *outputs, error]
    target.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".predict-", dir=target.parent) as folder:
        draft = Path(folder, "draft")
        match target.suffix.lower():
            case ".csv":
                _write_csv(draft, names, outputs, chunks)
            case ".jsonl":
                _write_json_lines(draft, names, outputs, chunks)
            case _:
                from tfserve_export.predict.parquet_output import write_parquet

                write_parquet(draft, names, outputs, chunks)
        draft.replace(target)


def json_columns(chunk: Chunk, aliases: Iterable[str]) -> Iterator[list[Any]]:
    """Values as the REST API gives them, and None where a row has none."""
    for alias in aliases:
        column: list[Any] = [None] * len(chunk)
        for rows, values in chunk.column(alias):
            plain = to_json(values.astype(over_json(values.dtype.name), copy=False), binary=alias.endswith("_bytes"))
            for row, value in zip(rows.tolist(), plain, strict=True):
                column[row] = value
        yield column


def _unlike(taken: Collection[str], name: str) -> str:
    """The model's own names come first."""
    return _unlike(taken, f"_{name}") if name in taken else name


def _columns(chunk: Chunk, outputs: Iterable[str]) -> list[list[Any]]:
    rows = range(len(chunk))
    kept = [each if isinstance(each, list) else each.to_pylist() for each in chunk.kept.values()]
    return [list(map(chunk.place, rows)), *kept, *json_columns(chunk, outputs), list(map(chunk.errors.get, rows))]


def _write_json_lines(file: Path, names: list[str], outputs: Iterable[str], chunks: Iterable[Chunk]) -> None:
    with file.open("w", encoding="utf-8") as stream:
        for chunk in chunks:
            rows = (dict(zip(names, row, strict=True)) for row in zip(*_columns(chunk, outputs), strict=True))
            stream.writelines(f"{json.dumps(row, default=_for_json)}\n" for row in rows)


def _write_csv(file: Path, names: list[str], outputs: Mapping[str, Spec], chunks: Iterable[Chunk]) -> None:
    # Without the byte order mark, Excel does not take the file for UTF-8.
    with file.open("w", encoding="utf-8-sig", errors="backslashreplace", newline="") as stream:
        writer = csv.writer(stream)
        writer.writerow(map(as_text, names))
        for chunk in chunks:
            columns = _columns(chunk, outputs)
            for at, spec in enumerate(outputs.values(), 1 + len(chunk.kept)):
                if spec.shape and spec.shape[1:] == (1,):  # a spreadsheet cannot sum lists
                    columns[at] = [value and value[0] for value in columns[at]]
            writer.writerows(zip(*(map(_csv_cell, column) for column in columns), strict=True))


def _for_json(value: Any) -> Any:
    """A kept column of Parquet may also hold bytes, dates and decimals."""
    return as_b64(value) if isinstance(value, bytes) else str(value)


def _csv_cell(value: Any) -> Any:
    if isinstance(value, bytes):
        value = _for_json(value)
    if isinstance(value, str):
        return value if _SIGNED_NUMBER.fullmatch(value) else as_text(value)
    if isinstance(value, dict) and value.keys() == {"b64"}:
        return as_text(value["b64"])
    return json.dumps(value, ensure_ascii=False, default=_for_json) if isinstance(value, list | dict) else value
