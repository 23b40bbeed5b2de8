"""Numbers as people write them: with either decimal mark, and with thousands set apart."""

import re
from collections.abc import Callable, Iterable
from decimal import Decimal
from functools import cached_property

NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d{1,3})?", re.ASCII)
TWO_WAYS = re.compile(r"[+-]?[1-9]\d{0,2}([.,])\d{3}", re.ASCII)  # about one, or about a thousand
_GROUPED = re.compile(
    r"([+-]?[1-9]\d{0,2}(?P<gap>[.,' \u00a0\u202f\u2019])(?:\d{2,3}(?P=gap))*\d{3})(?:(?!(?P=gap))[.,](\d+))?", re.ASCII
)
_ROWS_COMPARED = 50
TYPED = ""  # the delimiter of cells that were stored as numbers, and so are written with a point


def plain_number(cell: str) -> Decimal | None:
    """Takes the one mark in 1,234 or 1.234 for the decimal mark. `Notation` knows better."""
    text = _signed(cell)
    pointed = text.replace(",", ".")
    if NUMBER.fullmatch(pointed):
        return Decimal(pointed)
    grouped = _GROUPED.fullmatch(text)
    if grouped:
        return Decimal(f"{grouped[1].replace(grouped['gap'], '')}.{grouped[3] or ''}")
    return None


class Notation:
    """How one file writes numbers. Its `rows` of numeric cells are only read once a cell can be taken in two ways."""

    def __init__(self, delimiter: str, rows: Callable[[], Iterable[list[str]]]) -> None:
        self._delimiter, self._rows = delimiter, rows

    def number(self, cell: str) -> Decimal | None:
        text = _signed(cell)
        doubtful = TWO_WAYS.fullmatch(text)
        if not doubtful:
            return plain_number(cell)
        if self.decimal_mark is None or (not self._shown and doubtful[1] != self.decimal_mark):
            return None
        return Decimal(text.replace(doubtful[1], "." if doubtful[1] == self.decimal_mark else ""))

    @cached_property
    def decimal_mark(self) -> str | None:
        """The file's decimal mark, a point or a comma. None where it has both."""
        marks = self._shown or {"," if self._delimiter == ";" else "."}
        return next(iter(marks)) if len(marks) == 1 else None

    @cached_property
    def _shown(self) -> set[str]:
        marks: set[str] = set()
        if self._delimiter == TYPED:
            return marks
        for count, cells in enumerate(self._rows(), 1):
            marks.update(filter(None, map(_mark_shown_by, cells)))
            if marks and count >= _ROWS_COMPARED:
                break
        return marks


def is_two_ways(cell: str) -> bool:
    return bool(TWO_WAYS.fullmatch(_signed(cell)))


def _mark_shown_by(cell: str) -> str | None:
    if ("." not in cell and "," not in cell) or is_two_ways(cell) or plain_number(cell) is None:
        return None
    last, other = (".", ",") if cell.rfind(".") > cell.rfind(",") else (",", ".")
    return last if cell.count(last) == 1 else other


def _signed(cell: str) -> str:
    return cell.replace("\N{MINUS SIGN}", "-")
