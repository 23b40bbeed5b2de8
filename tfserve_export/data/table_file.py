"""Open a table or a text file as examples for a model, for whoever reads it by rows or by columns."""

import re
from collections.abc import Collection, Iterable, Iterator
from functools import partial
from itertools import islice
from pathlib import Path

from tfserve_export.core.packed import content_suffix
from tfserve_export.data.columns import Columns, Wanted, size_of
from tfserve_export.data.header import FILE_HEADERS, heads_lines, is_header, refuse_second_header
from tfserve_export.data.skipped import EMPTY_ROW, REPEATED_HEADER, TITLE_ROW, Skipped
from tfserve_export.data.table import Row, every_line, every_row, is_value, plain_name, read_rows

_ROWS_COMPARED = 20  # with the first, to tell whether that is a header


def open_table(file: Path, wanted: Wanted, skipped: Skipped) -> tuple[Columns, Iterator[Row]] | None:
    """The columns and the examples, or None for an empty file. Other rows are counted in `skipped` as they pass."""
    inputs = wanted.inputs
    names = {name for name in wanted.plain_names if not is_value(name)}
    takes_one_text = [(spec.dtype, size_of(spec) or 1) for spec in inputs.values()] == [("string", 1)]
    if takes_one_text and content_suffix(file) == ".txt" and not _has_columns(file, names):
        (alias,) = inputs
        first = _first_line(file)
        if first is None:
            return None
        columns = Columns(file, Row(0, [alias], first.delimiter), wanted)
        header = first if heads_lines(file, first, alias) else None
        return columns, _examples(every_line(file), first, header, columns, skipped)

    of_numbers = all(spec.dtype != "string" for spec in inputs.values())
    read = partial(read_rows, file, names if of_numbers else {*names, "text"}, of_numbers=of_numbers)
    top = list(islice(read(), _ROWS_COMPARED))
    if not top:
        return None
    header = top[0] if is_header(file, top, inputs, names) else None
    columns = Columns(file, top[0], wanted, has_header=header is not None, read_again=read)
    if header:
        for alias, taken in columns.of.items():
            if alias in inputs:
                refuse_second_header(file, top, alias, taken)
    return columns, _examples(every_row(file, of_numbers=of_numbers), top[0], header, columns, skipped)


def _examples(rows: Iterable[Row], first: Row, header: Row | None, columns: Columns, skipped: Skipped) -> Iterator[Row]:
    """`first` is the first row below the titles."""
    for row in rows:
        if header and row.line == header.line:
            continue
        if not any(row.cells):
            is_in_the_table = row.line > first.line and not columns.misfit(row)
            if is_in_the_table and columns.all_have_defaults:
                yield row
            else:
                skipped[EMPTY_ROW] += 1
        elif row.line < first.line:
            skipped[TITLE_ROW] += 1
        elif header and row.cells == header.cells and header.width > 1 and not header.has_values:
            skipped[REPEATED_HEADER] += 1  # as where files were joined
        else:
            yield row


def _first_line(file: Path) -> Row | None:
    return next((row for row in every_line(file) if row.cells), None)


def _has_columns(file: Path, names: Collection[str]) -> bool:
    """A spreadsheet can save a table as .txt. Its header tells it from lines of text."""
    first = _first_line(file)
    line = first.cells[0] if first else ""
    cells = {plain_name(cell.strip(' "')) for cell in re.split(r"[\t;|,]", line)}
    return len(cells & {*names, "text", *FILE_HEADERS}) >= (1 if "\t" in line else 2)
