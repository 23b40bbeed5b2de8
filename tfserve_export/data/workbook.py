"""The cells of an Excel workbook, as the text that a CSV file would hold."""

import datetime
import warnings
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from typing import Any, BinaryIO

from tfserve_export.core.errors import InputError
from tfserve_export.core.packed import DAMAGE, require_small_zip
from tfserve_export.core.phrases import listing

MAX_CELLS = 20_000_000  # with the empty ones, which take no room in the file


def sheet_rows(file: Path) -> Iterator[list[str]]:
    """Each row of the one visible sheet that holds anything, down to its last value."""
    try:
        require_small_zip(file)
        with file.open("rb") as stream, closing(_opened(stream, results=True)) as results:
            title = _only_sheet(file, results)
            with closing(_opened(stream, results=False)) as formulas:
                yield from _texts(file, results[title], formulas[title])
    except (*DAMAGE, KeyError, ValueError, TypeError, IndexError, SyntaxError, OSError) as cause:
        raise InputError(f"{file} cannot be read as a workbook: {cause}. Save it again as .xlsx or CSV.") from cause


def _opened(stream: BinaryIO, *, results: bool) -> Any:
    import openpyxl  # here, since every command would pay for it

    with warnings.catch_warnings(action="ignore"):  # about styles, which do not matter here
        return openpyxl.load_workbook(stream, read_only=True, data_only=results)


def _rows(file: Path, sheet: Any) -> Iterator[tuple[Any, ...]]:
    sheet.reset_dimensions()  # some programs state too few rows
    width = 1
    for count, row in enumerate(sheet.iter_rows(), 1):
        width = max(width, len(row))
        if count * width > MAX_CELLS:
            raise InputError(f"{file} spans more than the limit of {MAX_CELLS:,} cells. Save it as CSV.")
        yield row


def _only_sheet(file: Path, book: Any) -> str:
    visible = [sheet for sheet in book.worksheets if sheet.sheet_state == "visible"]
    filled = [sheet.title for sheet in visible if _holds_anything(file, sheet)]
    if len(filled) > 1:
        raise InputError(f"{file} has the sheets {listing(filled)}. Hide all but the one with the examples.")
    return filled[0] if filled else visible[0].title


def _holds_anything(file: Path, sheet: Any) -> bool:
    return any(cell.value is not None for row in _rows(file, sheet) for cell in row)


def _texts(file: Path, results: Any, formulas: Any) -> Iterator[list[str]]:
    width = empty_rows = 0
    for row, written in zip(_rows(file, results), _rows(file, formulas), strict=True):
        for cell, source in zip(row, written, strict=True):
            if source.data_type == "f" and cell.value is None and cell.data_type == "n":
                raise InputError(
                    f"{file} stores no result for the formula in {source.coordinate}. "
                    "Open it in a spreadsheet program and save it."
                )
        texts = [_text(cell.value) for cell in row]
        if not any(texts):
            empty_rows += 1  # held back, since those at the end only carry formatting
            continue
        width = max(width, len(texts))
        yield from ([""] * width for _ in range(empty_rows))
        empty_rows = 0
        yield texts + [""] * (width - len(texts))


def _text(value: object) -> str:
    if isinstance(value, datetime.datetime) and value.time() == datetime.time():
        return value.date().isoformat()
    return "" if value is None else str(value).strip()
