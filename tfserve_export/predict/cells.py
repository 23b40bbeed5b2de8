"""Turn a table into inputs a column at a time. A cell that is not plainly right is left to the rules in `Columns`."""

import math
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from tfserve_export.core.phrases import shape_text
from tfserve_export.core.tensors import Batch, Spec, take
from tfserve_export.data.columns import EXACT_IN_A_FLOAT, Columns, default_value, missing_words
from tfserve_export.data.numbers import NUMBER, TWO_WAYS, Notation
from tfserve_export.data.records import RecordReader, fits_shape
from tfserve_export.predict.chunks import Stack

_SHORT_INTEGER = re.compile(r"[+-]?\d{1,15}", re.ASCII)  # which a float holds exactly
_ONE_WAY_NUMBER = re.compile(rf"(?!{TWO_WAYS.pattern}$){NUMBER.pattern}", re.ASCII)


@dataclass(frozen=True)
class Cells:
    """Of one column, with more axes where it holds lists: numbers, `str` to be read, or `bytes` to be passed on."""

    values: np.ndarray
    null: np.ndarray | None = None


@dataclass(frozen=True)
class Converted:
    stack: Stack
    failed_keys: list[Stack]
    errors: dict[int, str]


def converted(
    reader: RecordReader,
    columns: Columns,
    cells_of: Callable[[int, str], Cells],
    rows: np.ndarray,
    start: int,
    known_errors: Mapping[int, str] = {},
) -> Converted:
    """Convert rows of a table to the model's inputs, column by column.

    `rows` are positions in a chunk that begins at row `start`. `cells_of` takes a column and the input it is for.
    """
    batch: Batch = {}
    errors, keys = dict(known_errors), {}
    for alias, spec in reader.specs.items():
        problems: dict[int, str] = {}
        if alias in columns.of:
            cells = {column: cells_of(column, alias) for column in columns.of[alias]}
            batch[alias], problems = _input(reader, columns, alias, cells, len(rows))
        elif alias in reader.keys:
            batch[alias] = spec.numbered(start + rows) if spec.dtype == "string" else (start + rows).astype(spec.dtype)
        else:
            batch[alias] = _defaults(reader, alias, len(rows))
        errors = problems | errors
        if alias in reader.keys:  # in a row of the wrong width, the key's cell may be another's
            keys[alias] = problems.keys() | (known_errors.keys() if alias in columns.of else set())
    if not errors:
        return Converted(Stack(rows, batch), [], {})
    good = np.delete(np.arange(len(rows)), list(errors))
    readable = {alias: np.array(sorted(errors.keys() - unread), int) for alias, unread in keys.items()}
    return Converted(
        Stack(rows[good], take(batch, good)),
        [Stack(rows[at], {alias: batch[alias][at]}) for alias, at in readable.items()],
        {int(rows[at]): problem for at, problem in errors.items()},
    )


def _input(
    reader: RecordReader, columns: Columns, alias: str, cells: Mapping[int, Cells], count: int
) -> tuple[np.ndarray, dict[int, str]]:
    spec, problems = reader.specs[alias], dict[int, str]()
    absent = np.full(count, alias in reader.defaults)
    if alias in reader.defaults:
        for each in cells.values():
            absent &= _is_missing(each, spec).reshape(count, -1).all(axis=1)
    if absent.all():
        return _defaults(reader, alias, count), {}
    parts = []
    for column, each in cells.items():
        values, plain = _plain_values(each, spec, columns.notation)
        plain[absent] = True
        doubtful = [] if plain.all() else np.argwhere(~plain).tolist()
        for at in map(tuple, doubtful):
            try:
                values[at] = columns.cell(_text(each, at), column, alias)
            except (ValueError, OSError) as cause:
                is_null = each.null is not None and each.null[at]
                problems.setdefault(int(at[0]), f"{columns.header[column]} is null" if is_null else str(cause))
        parts.append(values)
    if not parts:
        return np.empty(count), dict.fromkeys(range(count), f"has no {alias}")
    values = parts[0] if len(parts) == 1 else np.concatenate([each.reshape(count, -1).T for each in parts]).T
    found, wanted = values.shape[1:] or (1,), spec.shape and spec.shape[1:]
    shape = _fitted(found, wanted)
    if shape is None:
        problem = f"{alias} has shape {shape_text(found)}, but the model takes {shape_text(wanted)}"
        return values, dict.fromkeys(range(count), problem) | problems
    values = np.require(values.reshape(count, *shape), requirements=["C", "W"])
    if absent.any():
        values[absent] = default_value(alias, reader.defaults[alias], spec)
    return values, problems


def _fitted(found: tuple[int, ...], wanted: Sequence[int | None] | None) -> tuple[int, ...] | None:
    """Flat values are folded into the input's shape."""
    if wanted is None or fits_shape(found, tuple(wanted)):
        return found
    if len(found) > 1 or wanted.count(None) > 1:
        return None
    free = found[0] // math.prod(size or 1 for size in wanted)
    shape = tuple(free if size is None else size for size in wanted)
    return shape if math.prod(shape) == found[0] else None


def _defaults(reader: RecordReader, alias: str, count: int) -> np.ndarray:
    spec = reader.specs[alias]
    sizes = [size or 1 for size in (spec.shape or ())[1:]]
    return np.full([count, *sizes], default_value(alias, reader.defaults[alias], spec))


def _plain_values(cells: Cells, spec: Spec, notation: Notation) -> tuple[np.ndarray, np.ndarray]:
    """The values in the input's type, and which of them need no second look."""
    values = cells.values
    if spec.dtype == "string":  # `str` is left only where it is a file's path
        return values.copy(), np.full(values.shape, not values.size or isinstance(values.flat[0], bytes))
    plain = np.ones(values.shape, bool) if cells.null is None else ~cells.null
    kind = np.dtype(spec.dtype).kind
    if values.dtype == object:
        matches = _matches({"f": _ONE_WAY_NUMBER, "b": re.compile("[01]")}.get(kind, _SHORT_INTEGER), values)
        if kind == "f" and any(map(TWO_WAYS.fullmatch, values[~matches])) and notation.decimal_mark == ".":
            matches[~matches] = _matches(NUMBER, values[~matches])
        plain &= matches
        values = np.where(plain, values, "0").astype(float)
    with np.errstate(invalid="ignore", over="ignore"):
        cast = values.astype(spec.dtype)
        if kind == "f":
            return cast, plain & (np.abs(cast) < np.finfo(spec.dtype).max)
        if values.dtype.kind == "f":
            plain &= np.abs(values) < EXACT_IN_A_FLOAT
        return cast, plain & (cast == values)


def _matches(pattern: re.Pattern[str], texts: np.ndarray) -> np.ndarray:
    return np.fromiter(map(bool, map(pattern.fullmatch, texts.flat)), bool).reshape(texts.shape)


def _is_missing(cells: Cells, spec: Spec) -> np.ndarray:
    values = cells.values
    if values.dtype != object:
        missing = values != values
    elif spec.dtype == "string":
        missing = ~values.astype(bool)
    else:
        words = map(missing_words(spec).__contains__, map(str.lower, values.flat))
        missing = np.fromiter(words, bool).reshape(values.shape)
    return missing if cells.null is None else missing | cells.null


def _text(cells: Cells, at: tuple[int, ...]) -> str:
    """One cell as the text that a CSV file would hold."""
    value = cells.values[at]
    if cells.null is not None and cells.null[at]:
        return ""
    return f"{value:e}" if cells.values.dtype.kind == "f" and abs(value) >= EXACT_IN_A_FLOAT else str(value)
