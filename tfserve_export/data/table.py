"""Rows from a workbook, a CSV file as spreadsheets save it, what numpy.savetxt writes, or plain lines."""

import csv
import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import chain, islice, takewhile
from pathlib import Path

from tfserve_export.core.errors import InputError
from tfserve_export.core.packed import content_suffix
from tfserve_export.core.paths import open_text
from tfserve_export.data.numbers import TYPED, plain_number
from tfserve_export.data.workbook import sheet_rows

TABLES = (".csv", ".tsv", ".txt", ".xlsx")
MAX_CELL_CHARACTERS = 16_000_000
_DELIMITERS = "\t;|,"  # the comma last, as it is also found inside cells and numbers
_LOOKAHEAD = 50  # lines
_MOST_TITLES = 10  # rows
_SHARE_OF_WHOLE_ROWS = 0.8  # a few of the rows that a quote swallows may lack a cell
MISSING = ("", "na", "n/a", "nan", "null")


@dataclass(frozen=True)
class Row:
    line: int
    cells: list[str]
    delimiter: str

    @property
    def width(self) -> int:
        """The number of cells, without the empty ones at the end."""
        return max(column for column, cell in enumerate(self.cells) if cell) + 1

    @property
    def has_values(self) -> bool:
        return any(map(is_value, self.cells))


def is_value(cell: str) -> bool:
    """Whether it is something that an input of numbers could be given, and so is unlikely to be a name."""
    return bool(cell) and (cell.lower() in ("true", "false", "inf", "-inf", *MISSING) or plain_number(cell) is not None)


def plain_name(name: str) -> str:
    """Strip what differs between two spellings of one name. macOS, for one, decomposes accents."""
    return re.sub(r"[\s_-]+", "_", unicodedata.normalize("NFC", name).strip().casefold())


def every_line(file: Path) -> Iterator[Row]:
    """Each line as one cell, or as none if it is blank."""
    with open_text(file) as lines:
        for number, line in enumerate(lines, 1):
            text = line.strip()
            yield Row(number, [text] if text else [], "\n")


def every_row(file: Path, *, of_numbers: bool = False) -> Iterator[Row]:
    """Each row with its cells trimmed, even an empty one. A table `of_numbers` may have spaces between its cells."""
    if content_suffix(file) == ".xlsx":
        yield from (Row(number, cells, TYPED) for number, cells in enumerate(sheet_rows(file), 1))
        return
    csv.field_size_limit(max(csv.field_size_limit(), MAX_CELL_CHARACTERS))
    try:
        with open_text(file, newline="") as lines:
            head = list(islice(lines, _LOOKAHEAD))
            yield from _rows(file, chain(head, lines), _delimiter(head, of_numbers))
    except csv.Error as cause:
        raise InputError(f"{file} is not CSV: {cause}. A cell may hold {MAX_CELL_CHARACTERS:,} characters.") from cause


def read_rows(file: Path, names: Collection[str] = (), *, of_numbers: bool = False) -> Iterator[Row]:
    """Every row that holds anything, from the first one that is no title. The plain `names` help to find the header."""
    rows = (row for row in every_row(file, of_numbers=of_numbers) if any(row.cells))
    top = list(islice(rows, _LOOKAHEAD))
    width = _usual_width(row.cells for row in top)
    top = _without_comments(top) if of_numbers else top
    yield from chain(top[_title_count(top, width, names) :], rows)


def _rows(file: Path, lines: Iterable[str], delimiter: str) -> Iterator[Row]:
    taken: list[str] = []  # the lines of the row that is being read

    def watched() -> Iterator[str]:
        for line in lines:
            taken.append(line)
            yield line
        taken.append("")  # so that a quote left open in the last line also runs past its line

    reader = csv.reader(watched(), delimiter=delimiter, skipinitialspace=True, strict=True)
    while True:
        start = reader.line_num + 1
        taken.clear()
        try:
            cells = next(reader)
        except StopIteration:
            return
        except csv.Error as cause:
            if len(taken) > 1:
                raise _stray_quote(file, start) from cause
            cells = _loosely_quoted(taken[0], delimiter)
        if len(taken) > 1 and _are_whole_rows(taken, delimiter, len(cells)):
            raise _stray_quote(file, start)
        yield Row(reader.line_num, [cell.strip() for cell in cells], delimiter)


def _loosely_quoted(line: str, delimiter: str) -> list[str]:
    """The cells of a line that goes on after a closing quote. Unless only spaces follow, its quotes are text."""
    tight = re.sub(rf'" +(?={re.escape(delimiter)}|\s*$)', '"', line)
    try:
        return next(csv.reader([tight], delimiter=delimiter, skipinitialspace=True, strict=True))
    except csv.Error:
        return next(csv.reader([line], delimiter=delimiter, skipinitialspace=True, quoting=csv.QUOTE_NONE))


def _are_whole_rows(lines: list[str], delimiter: str, width: int) -> bool:
    """Whether the lines between two quotes are rows of the table, and not one text with line breaks."""
    if width == 1 or (len(lines) == 2 and delimiter != "\t"):  # two lines of a text can have that form by chance
        return False
    between_cells = re.compile(re.escape(delimiter) + "(?! )")  # in prose, a space follows
    fits = [len(between_cells.split(line)) == width for line in lines if line.strip()]
    return sum(fits) >= _SHARE_OF_WHOLE_ROWS * len(fits)


def _stray_quote(file: Path, line: int) -> InputError:
    return InputError(
        f"{file}:{line} opens a quote that is not closed where its cell ends, so it would swallow the rows below. "
        'Remove the ", or put the whole cell in quotes and double those inside it.'
    )


def _delimiter(head: list[str], of_numbers: bool) -> str:
    head = [line for line in head if line.strip() and not (of_numbers and line.startswith("# "))]
    split = {each: sum(len(cells) > 1 for cells in csv.reader(head, delimiter=each)) for each in _DELIMITERS}
    widths = {each: _usual_width(csv.reader(head, delimiter=each, skipinitialspace=True)) for each in _DELIMITERS}
    found = [each for each in _DELIMITERS if widths[each] > 1 or split[each] == len(head)]
    if found:
        # A label such as cat;dog splits some lines, but only the real delimiter splits the header too.
        return max(found, key=split.__getitem__)
    lines_in_words = (line.strip().split(" ") for line in head)
    spaced = [words for words in lines_in_words if len(words) > 1 and is_value(words[-1])]
    return " " if of_numbers and 2 * len(spaced) >= len(head) and is_value(spaced[-1][0] if spaced else "") else ","


def _usual_width(rows: Iterable[list[str]]) -> int:
    filled = (sum(bool(cell.strip()) for cell in cells) for cells in rows)
    widths = Counter(count for count in filled if count)
    return max(widths, key=lambda width: (widths[width], width), default=0)


def _without_comments(top: list[Row]) -> list[Row]:
    """numpy.savetxt puts "# " before each line of its header, the last of which may name the columns."""
    comments = list(takewhile(lambda row: (row.delimiter.join(row.cells) + " ").startswith("# "), top))
    rest = top[len(comments) :]
    if not comments or not rest or not rest[0].has_values:
        return rest
    last = comments[-1]
    cells = last.cells[1:] if last.cells[0] == "#" else [last.cells[0][1:].strip(), *last.cells[1:]]
    header = replace(last, cells=cells)
    return [header, *rest] if any(cells) and header.width == rest[0].width and not header.has_values else rest


def _title_count(top: list[Row], width: int, names: Collection[str]) -> int:
    """A title is what stands above a header. In a file without one, it is a lone cell above wider rows."""
    for at, row in enumerate(top[:_MOST_TITLES]):
        named = sum(plain_name(cell) in names for cell in row.cells)
        if at and (named > 1 or not row.has_values):
            above, below = top[:at], top[at + 1 : at + 2]
            is_set_off = row.line > above[-1].line + 1 and all(each.line == row.line + 1 for each in below)
            is_wider = row.width >= width > max(each.width for each in above)
            heads_values = width > 1 and any(each.has_values for each in below)
            if named > 1 or is_wider or (is_set_off and (named or heads_values)):
                return at
        if named and row.width >= width:
            break
        if is_value(next(filter(None, row.cells))):
            break
    lone = takewhile(lambda row: row.width == 1 < width and not row.has_values, top)
    return len(list(lone))


def as_text(cell: str) -> str:
    """Keep a cell of a CSV file that we write from being taken for a formula by a spreadsheet."""
    is_formula = cell.startswith(("=", "+", "-", "@", "\t", "\r")) and not re.fullmatch(r"-[\d.]+", cell)
    return f"'{cell}" if is_formula else cell
