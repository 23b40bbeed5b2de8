"""Whether the first row of a table names its columns or is an example."""

import re
from collections.abc import Collection, Mapping
from itertools import pairwise
from pathlib import Path

from tfserve_export.core.errors import InputError
from tfserve_export.core.phrases import listing
from tfserve_export.core.tensors import Spec
from tfserve_export.data.table import Row, plain_name

FILE_HEADERS = ("path", "file", "filename", "image")
TEXT_HEADERS = ("text", "sentence", "review", "comment", "message", "content")
ID_HEADERS = ("id", "index", "idx", "row_id", "uuid")
_WORDS_OF_TEXT_HEADERS = {*TEXT_HEADERS, "body", "tweet", "description", "feedback", "title", "summary", "question"}
_LONGEST_HEADER = 3  # words
_YEARS = range(1900, 2101)
_WIDEST_COUNT_BY_CHANCE = 3


def is_header(file: Path, top: list[Row], inputs: Mapping[str, Spec], names: Collection[str]) -> bool:
    """Whether a table's first row names its columns.

    `top` is the first rows, `inputs` are without the keys, and `names` are plain. A doubt is an error.
    """
    first, *below = top
    cells = [plain_name(cell) for cell in first.cells if cell]
    if any(cell in names or cell in FILE_HEADERS for cell in cells):
        return True
    if not first.cells[0] and cells == _count(len(cells)) and below:  # pandas' header, above its index
        return True
    if all(spec.dtype == "string" for spec in inputs.values()):
        return _heads_texts(file, first, below, inputs)
    if not first.has_values:
        takes_words = any(spec.dtype == "bool" for spec in inputs.values())
        return not (takes_words and {"yes", "no"}.issuperset(cells))
    return bool(below) and all(re.fullmatch(r"\d{1,9}", cell) for cell in cells) and _heads_numbers(file, top, inputs)


def heads_lines(file: Path, first: Row, alias: str) -> bool:
    """Whether the first line of a text file is a header. There a word such as Review is an example."""
    (line,) = first.cells
    if line in (alias, "text") or (alias.endswith("_bytes") and plain_name(line) in FILE_HEADERS):
        return True
    if names_a_text(line) and "_" in plain_name(line):
        raise _unclear(file, first, alias)
    return False


def names_a_text(cell: str) -> bool:
    """Whether it is a header such as `review` or `Review Text`."""
    words = set(plain_name(cell).split("_"))
    return words <= _WORDS_OF_TEXT_HEADERS and not words.isdisjoint(TEXT_HEADERS)


def refuse_second_header(file: Path, top: list[Row], alias: str, columns: list[int]) -> None:
    """Refuse a header that goes on in the next row. `columns` are those that the input takes."""
    rows = [[row.cells[column] for column in columns] for row in top if len(row.cells) > max(columns, default=0)]
    if len(rows) < 2 or not columns:
        return
    header, second, *below = rows
    has_groups = len(set(header)) < len(header)
    is_name = len(second) == 1 and names_a_text(second[0])
    # The header x0, x1, ... is how a user says that such a row is an example.
    is_count = len(second) > 1 and second == _count(len(second)) and not header[0].endswith("0")
    stands_out = bool(below) and all(re.search(r"[.,]", cell) for row in below for cell in row)
    if has_groups or is_name or (is_count and stands_out):
        raise InputError(
            f"{file}:{top[1].line} could be the second row of a header: {listing(second)}, below {listing(header)}. "
            f"Keep one row of header, with a name of its own for each column of {alias}. "
            "If the header is like that already, move this example further down."
        )


def _heads_texts(file: Path, first: Row, below: list[Row], inputs: Mapping[str, Spec]) -> bool:
    if any(map(names_a_text, first.cells)) or (first.width > 1 and plain_name(first.cells[0]) in ID_HEADERS):
        return True
    sentences = sum(" " in row.cells[0] for row in below)
    is_lone_word = first.width == 1 and re.fullmatch(r"\w+", first.cells[0])
    is_doubtful = (is_lone_word and 2 * sentences > len(below)) or any(map(_may_name_a_text, first.cells))
    if is_doubtful and not any(alias.endswith("_bytes") for alias in inputs):
        raise _unclear(file, first, listing(inputs))
    return False


def _may_name_a_text(cell: str) -> bool:
    """`Customer Review` is a header, but `Great review` is not."""
    words = plain_name(cell).split("_")
    return 1 < len(words) <= _LONGEST_HEADER and words[-1] in _WORDS_OF_TEXT_HEADERS


def _heads_numbers(file: Path, top: list[Row], inputs: Mapping[str, Spec]) -> bool:
    """The first row is of whole numbers."""
    first, *below = top
    cells = [cell for cell in first.cells if cell]
    numbers = list(map(int, cells))
    steps = {later - earlier for earlier, later in pairwise(numbers)}
    # A program that writes floats gives each a decimal mark, so it did not write the first row as data.
    stands_out = all(re.search(r"[.,]", cell) for row in below for cell in row.cells if cell)
    is_count = cells == _count(len(cells))
    if is_count and len(cells) > 1 and (stands_out or len(cells) > _WIDEST_COUNT_BY_CHANCE):
        return True
    in_order = bool(steps) and (min(steps) > 0 or max(steps) < 0)
    is_years = in_order and all(number in _YEARS for number in numbers)
    if is_years and not first.cells[0]:
        return True
    if is_years or (is_count and len(cells) > 1) or (stands_out and (is_count or (in_order and len(steps) == 1))):
        alias = next(iter(inputs))
        raise _unclear(file, first, alias if len(cells) == 1 else f"{alias}0, {alias}1, ...")
    return False


def _count(size: int) -> list[str]:
    return [str(number) for number in range(size)]


def _unclear(file: Path, first: Row, header: str) -> InputError:
    return InputError(
        f"{file}:{first.line} could be a header or an example: {listing(filter(None, first.cells))}. "
        f"Write the header {header} in its place if it is a header, or above it if it is an example."
    )
