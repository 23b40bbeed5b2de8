"""Match the columns of a table to a model's inputs."""

import math
import re
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

import numpy as np

from tfserve_export.core.errors import InputError
from tfserve_export.core.phrases import counted, listing
from tfserve_export.core.tensors import Spec
from tfserve_export.data.header import FILE_HEADERS, ID_HEADERS, TEXT_HEADERS, names_a_text
from tfserve_export.data.numbers import Notation, is_two_ways
from tfserve_export.data.table import MISSING, Row, plain_name

EXACT_IN_A_FLOAT = 2**53
_TRUTH = {"true": True, "1": True, "yes": True, "false": False, "0": False, "no": False}
_INDEX = re.compile(r"(Unnamed: \d+(\.\d+)?)?")  # the header of pandas' index, before and after it is read back
_BESIDE_FEATURES = (*ID_HEADERS, "date", "timestamp")
_NAMES_A_ROW = re.compile(r"(.*_)?(id|key|name|no)")
_HARDLY_FEATURES = (*ID_HEADERS, "target", "label")


@dataclass(frozen=True)
class Wanted:
    """What a model wants from a file."""

    specs: Mapping[str, Spec]
    keys: Collection[str] = ()  # the inputs that get the row's number where a file has no value for them
    label_column: str = "label"
    defaults: Mapping[str, object] = field(default_factory=dict)  # None: a cell may be empty, but the column is needed
    features: Mapping[str, Sequence[str]] = field(default_factory=dict)  # the names of a matrix's columns, if known
    kept: Sequence[str] = ()  # the columns that `predict` copies to its output

    @cached_property
    def inputs(self) -> dict[str, Spec]:
        """The model's inputs, without the keys."""
        return {alias: spec for alias, spec in self.specs.items() if alias not in self.keys}

    @cached_property
    def plain_names(self) -> set[str]:
        """Of every column that means something to the model."""
        features = (name for names in self.features.values() for name in names)
        return set(map(plain_name, [*self.specs, self.label_column, *features, *self.kept]))


class Columns:
    """An input takes the column of its name. One without such a column takes its features, or all that are left."""

    def __init__(
        self,
        file: Path,
        first: Row,
        wanted: Wanted,
        *,
        lists: Collection[int] = (),
        has_header: bool = True,
        read_again: Callable[[], Iterable[Row]] = tuple,
    ) -> None:
        """A file with a schema says which of its columns hold `lists`. Text is read again for its decimal mark."""
        specs, keys, label = wanted.specs, wanted.keys, wanted.label_column
        optional = {alias: value for alias, value in wanted.defaults.items() if value is not None}
        self._lists, self._features, self._has_header = lists, wanted.features, has_header
        self._file, self._specs, self._defaults = file, specs, wanted.defaults
        self.all_have_defaults = wanted.inputs.keys() <= wanted.defaults.keys()
        self._width, self._kept = first.width, wanted.kept
        self._read_again = read_again
        self.notation = Notation(first.delimiter, self._numeric_cells)
        self.header = first.cells[: self._width]
        if not has_header:
            self.header = [f"column {column + 1}" for column in range(self._width)]
        self._by_name: dict[str, list[int]] = {}
        for column, name in enumerate(self.header):
            self._by_name.setdefault(plain_name(name), []).append(column)

        scalars = {alias: self._named(alias) for alias, spec in specs.items() if self._takes_one(alias, spec)}
        self.of = {alias: [column] for alias, column in scalars.items() if column is not None}
        self.label = None if self._named(label) in scalars.values() else self._named(label)
        taken = {*scalars.values(), self.label}
        left = [column for column, name in enumerate(self.header) if column not in taken and not _INDEX.fullmatch(name)]
        unnamed = [alias for alias in specs if alias not in self.of and alias not in keys]
        unnamed = [alias for alias in unnamed if alias not in optional or not self.of]
        lacks_one_of_several = bool(self.of.keys() - keys) and any(alias in scalars for alias in unnamed)
        if len(unnamed) > 1 or lacks_one_of_several:
            raise InputError(f"{file} has no column for {listing(unnamed)}. Its columns: {listing(self.header, 20)}.")
        for alias in unnamed:
            self.of[alias] = self._all_of(alias, left, label)

    def values(self, row: Row) -> dict[str, np.ndarray]:
        """Convert a row's cells to values. Raises ValueError, which names the cell."""
        problem = self.misfit(row)
        if problem:
            raise ValueError(problem)
        values = {}
        for alias, columns in self.of.items():
            spec = self._specs[alias]
            if alias in self._defaults and all(row.cells[column].lower() in missing_words(spec) for column in columns):
                if self._defaults[alias] is None:
                    values[alias] = default_value(alias, None, spec)
                continue
            shape = [-1 if size is None else size for size in (spec.shape or (None, None))[1:]]
            values[alias] = spec.array([self.cell(row.cells[column], column, alias) for column in columns]).reshape(
                shape
            )
        return values

    def kept(self) -> dict[str, int]:
        """Where each column is that is to be kept."""
        found = {name: self._named(name) for name in self._kept}
        missing = [name for name, column in found.items() if column is None]
        if missing:
            raise InputError(
                f"--keep: {self._file} has no column {listing(missing)}. It has {listing(self.header, 20)}."
            )
        return {name: column for name, column in found.items() if column is not None}

    def misfit(self, row: Row) -> str | None:
        if len(row.cells) < self._width or any(row.cells[self._width :]):
            return f"has {counted(len(row.cells), 'cell')}, not {self._width}"
        return None

    def feature_names(self) -> dict[str, list[str]]:
        """The headers of each matrix's columns, where they say more than the columns' places."""
        found = {}
        for alias, columns in self.of.items():
            names = [self.header[column] for column in columns]
            place = re.compile(rf"(x|{re.escape(plain_name(alias))})?_?\d+")
            are_places = all(place.fullmatch(plain_name(name)) for name in names)
            are_distinct = len(set(map(plain_name, names))) == len(names)
            if self._has_header and size_of(self._specs[alias]) == len(names) > 1 and are_distinct and not are_places:
                found[alias] = names
        return found

    def _takes_one(self, alias: str, spec: Spec) -> bool:
        return size_of(spec) == 1 or (bool(self._lists) and self._named(alias) in self._lists)

    def _named(self, name: str) -> int | None:
        columns = self._by_name.get(plain_name(name), [])
        if len(columns) > 1:
            raise InputError(f"{self._file} has two columns named {name}. Remove one.")
        return next(iter(columns), None)

    def _numeric_cells(self) -> Iterator[list[str]]:
        """Only the inputs' cells show the decimal mark: a label such as 1,5 may be two classes."""
        numeric = [column for alias, each in self.of.items() if self._specs[alias].dtype != "string" for column in each]
        return ([row.cells[column] for column in numeric] for row in self._read_again() if not self.misfit(row))

    def _all_of(self, alias: str, left: list[int], label: str) -> list[int]:
        size = size_of(self._specs[alias])
        lists = [column for column in left if column in self._lists]
        if size != 1 and len(lists) == 1 and size != len(left):
            return lists
        named = self._by_feature_names(alias)
        if named:
            return named
        if size == 1 and self._specs[alias].dtype == "string":
            texts = [column for column in left if plain_name(self.header[column]) in TEXT_HEADERS]
            texts = texts or [column for column in left if names_a_text(self.header[column])]
            if len(texts) == 1 and not alias.endswith("_bytes"):
                return texts
            if not texts or alias.endswith("_bytes"):
                left = [column for column in left if plain_name(self.header[column]) in FILE_HEADERS][:1] or left
        numbered = self._numbered(alias, left, size or len(left))
        if numbered:
            return numbered
        # A kept column may be a feature too, so only its name can say that it is none.
        beside = {*_BESIDE_FEATURES, *filter(_NAMES_A_ROW.fullmatch, map(plain_name, self._kept))}
        others = [column for column in left if plain_name(self.header[column]) not in beside]
        left = others if len(others) == size else left
        if size is not None and len(left) != size:
            surplus = f"Remove the others; labels go in a column headed {label}."
            advice = surplus if len(left) > size else "Add the missing ones."
            raise InputError(
                f"{self._file} has {counted(len(left), 'column')} for the input {alias}, which takes {size}: "
                f"{listing((self.header[column] for column in left), 20)}. {advice}"
            )
        doubtful = [self.header[column] for column in left if plain_name(self.header[column]) in _HARDLY_FEATURES]
        if doubtful:
            raise InputError(
                f"{self._file} would give the input {alias} its column {doubtful[0]}, which is seldom a feature. "
                "Put the missing column in its place or, if it is a feature, give it another name."
            )
        return left

    def _by_feature_names(self, alias: str) -> list[int]:
        """Empty if the header has none of the names, as when it says x0, x1, ..."""
        columns = {name: self._named(name) for name in self._features.get(alias, ()) if self._has_header}
        found = [column for column in columns.values() if column is not None]
        missing = [name for name, column in columns.items() if column is None]
        if found and missing:
            raise InputError(
                f"{self._file} has no column for {listing(missing)}, which the input {alias} takes. "
                f"Its columns: {listing(self.header, 20)}."
            )
        return found

    def _numbered(self, alias: str, left: list[int], size: int) -> list[int] | None:
        """x0, x1, ... say both which columns and in which order. lag_3, lag_2, ... leave the order in doubt."""
        families: dict[str, dict[int, int]] = {}
        for column in left:
            match = re.fullmatch(r"(.*?)_?(\d{1,18})", plain_name(self.header[column]))
            if match:
                families.setdefault(match[1], {})[column] = int(match[2])
        families = {stem: places for stem, places in families.items() if len(places) == size}
        stem = plain_name(alias) if plain_name(alias) in families else next(iter(families), "")
        if not families or (stem != plain_name(alias) and (len(families) > 1 or size == 1)):
            return None
        places = families[stem]
        in_order = sorted(places, key=places.__getitem__)
        are_positions = stem == "x" or (stem == plain_name(alias) and min(places.values()) == 0)
        if in_order != list(places) and not are_positions:
            raise InputError(
                f"{self._file} has the columns {listing((self.header[column] for column in places), 20)}, which the "
                f"input {alias} could take in that order or by their numbers. Head them {alias}0, {alias}1, ... "
                "by their places in the input."
            )
        return in_order

    def cell(self, text: str, column: int, alias: str) -> object:
        dtype = self._specs[alias].dtype
        if dtype == "string" and alias.endswith("_bytes"):
            return (self._file.parent / text.replace("\\", "/")).read_bytes()
        if dtype == "string":
            return text.encode()
        if dtype == "bool" and text.lower() in _TRUTH:
            return _TRUTH[text.lower()]
        if text.lower() in ("true", "false"):  # as pandas writes the columns of get_dummies
            return int(text.lower() == "true")
        number, kind = self.notation.number(text), np.dtype(dtype).kind
        if number is None and is_two_ways(text):
            raise ValueError(
                f"{self.header[column]} is {text!r}, and the file does not show whether that mark sets off decimals "
                "or thousands. Save it with one decimal mark and no thousands separators"
            )
        if number is not None and kind == "f" and abs(float(number)) <= float(np.finfo(dtype).max):
            return float(number)
        # 9.0072E+15 is what a spreadsheet makes of a long key, and its last digits are lost.
        if number is not None and kind in "iu":
            limits = np.iinfo(dtype)
            has_all_digits = "e" not in text.lower() or (
                int(number.as_tuple().exponent) <= 0 and abs(number) < EXACT_IN_A_FLOAT
            )
            if has_all_digits and number == number.to_integral() and limits.min <= number <= limits.max:
                return int(number)
        raise ValueError(f"{self.header[column]} is {text!r}, which is not a plain {dtype}")


def size_of(spec: Spec) -> int | None:
    sizes = (spec.shape or (None, None))[1:]
    return None if None in sizes else math.prod(size or 1 for size in sizes)


def missing_words(spec: Spec) -> tuple[str, ...]:
    """How a cell says that it has no value."""
    return ("",) if spec.dtype == "string" else MISSING


def default_value(alias: str, value: object, spec: Spec) -> np.ndarray:
    """One of `input.defaults`, in the type of its input. None gives the blank of that type."""
    if value is None:
        return spec.array(b"" if spec.dtype == "string" else np.nan)
    if spec.dtype == "string":
        if isinstance(value, bool):
            raise InputError(f"input.defaults.{alias}: YAML reads yes, no, on and off as booleans. Put it in quotes.")
        return spec.array(str(value).encode())
    with suppress(OverflowError):
        if not isinstance(value, str) and (np.dtype(spec.dtype).kind == "f" or spec.array(value) == value):
            return spec.array(value)
    raise InputError(f"input.defaults.{alias} is {value!r}, but that input takes {spec.dtype}.")
