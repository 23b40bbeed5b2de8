"""Class names, from the recipe or from a text, CSV, JSON, NumPy or pickle file."""

import ast
import json
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

from tfserve_export.config.heads import LabelsSection
from tfserve_export.core.errors import InputError
from tfserve_export.core.paths import read_text
from tfserve_export.core.phrases import listing
from tfserve_export.data import pickles, saved_labels
from tfserve_export.data.table import plain_name, read_rows

MAX_BYTES = 100_000_000
BACKGROUND = "background"
_NAME_HEADER = re.compile(r"(?i)(display[ _]?|class[ _]?|label[ _]?)?names?|labels?|class(es)?|category")
_INDEX_HEADER = re.compile(r"(?i)((class|label)[ _]?)?(id|idx|index|no\.?|nr\.?|number)|label|class|#")
_BETWEEN = r"(?:\s*[:,;\t]\s*|\s+)"
_NUMBERED_LINES = (rf"(?P<index>\d+){_BETWEEN}(?P<name>\S.*)", rf"(?P<name>.*?\S){_BETWEEN}(?P<index>\d+)")
_LITERAL = re.compile(r"""\s*(\{\s*[\d'"]|\[\s*['"])""")  # a dict or a list, as Python prints it


def read_labels(labels: LabelsSection) -> tuple[str, ...]:
    """One name for each output of the model, once the offset is applied."""
    names = _read_file(labels.file, labels.column) if labels.file else list(labels.names)
    if not names:
        return ()
    if -labels.offset >= len(names):
        raise InputError(f"labels.offset is {labels.offset}, which drops all {len(names)} labels. Try -1.")
    if labels.offset < 0:
        return tuple(names[-labels.offset :])
    return tuple([BACKGROUND] * labels.offset + names)


def _read_file(file: Path, column: str | None) -> list[str]:
    if not file.is_file():
        raise InputError(f"labels.file: {file} is not a file.")
    if file.stat().st_size > MAX_BYTES:
        raise InputError(f"labels.file: {file} is above the limit of {MAX_BYTES:,} bytes. Is it the right file?")
    match file.suffix.lower():
        case ".json":
            names = _from_data(file, json.loads)
        case ".csv" | ".tsv" | ".xlsx":
            names = _from_table(file, column)
        case ".npy":
            names = _from_value(file, saved_labels.from_array_file(file))
        case suffix if suffix in pickles.SUFFIXES:
            names = _from_value(file, saved_labels.from_pickle(file))
        case _:
            names = _from_lines(file)
    if not names:
        raise InputError(f"labels.file: {file} holds no labels. Write one name on each line.")
    return names


def _from_lines(file: Path) -> list[str]:
    text = read_text(file)
    if _LITERAL.match(text):
        return _from_data(file, ast.literal_eval)
    lines = [line.strip() for line in text.split("\n") if line.strip()]
    for pattern in _NUMBERED_LINES:
        matches = (re.fullmatch(pattern, line) for line in lines)
        numbered = [(int(match["index"]), match["name"]) for match in matches if match]
        is_one_word = len({name.removesuffix("s") for _, name in numbered}) == 1  # "2 stars", or "class 2"
        if len(numbered) == len(lines) and not is_one_word and _is_count([index for index, _ in numbered]):
            if pattern is _NUMBERED_LINES[1]:
                _check_trailing(file, [index for index, _ in numbered])
            return _by_index(file, numbered)
    return lines


def _check_trailing(file: Path, numbers: list[int]) -> None:
    """After a name, a count from 0 is an index. One from 1 may be a rank, so it never reorders the classes."""
    if _is_count(numbers) and 0 not in numbers and numbers != sorted(numbers):
        raise InputError(
            f"labels.file: the numbers after the names in {file} ({listing(map(str, numbers))}) may or may not be "
            "the classes' indices. If they are, put each before its name. If not, give the names as a JSON list."
        )


def _is_count(numbers: list[int]) -> bool:
    """Names may hold numbers ("30 km/h"), so only a full count from 0 or 1 is taken for indices."""
    return sorted(numbers) in (list(range(len(numbers))), list(range(1, len(numbers) + 1)))


def _from_table(file: Path, wanted: str | None) -> list[str]:
    rows = [row.cells for row in read_rows(file)]
    if not rows:
        return []
    width = max(map(len, rows))
    columns = [[cells[index] if index < len(cells) else "" for cells in rows] for index in range(width)]
    columns = [column for column in columns if any(column)]
    columns = [_as_whole_numbers(file, column) for column in columns] if min(len(columns), len(rows)) > 1 else columns
    if len(rows) == 1:
        is_header = any(map(_NAME_HEADER.fullmatch, rows[0]))
        return [] if is_header else [column[0] for column in columns]
    numbers = [column for column in columns if len(columns) > 1 and all(map(str.isdecimal, column[1:]))]
    indices = _index_column(file, numbers)
    if indices and indices[0].isdecimal() and indices is not columns[0]:
        _check_trailing(file, list(map(int, indices)))
    texts = [column for column in columns if column not in numbers] or [each for each in columns if each is not indices]
    if wanted:
        named = [column for column in texts if plain_name(column[0]) == plain_name(wanted)]
    else:
        named = [column for column in texts if _NAME_HEADER.fullmatch(column[0])]
    if len(named) != 1 and (wanted or len(texts) > 1):
        headers = listing(column[0] for column in columns)
        raise InputError(
            f"labels.file: cannot tell which column of {file} has the names ({headers}). "
            "Set labels.column to its header."
        )
    has_header = not (indices or numbers[0])[0].isdecimal() if numbers else bool(named)
    start = 1 if has_header else 0
    names = (named or texts)[0][start:]
    if "" in names:
        raise InputError(f"labels.file: entry {names.index('') + 1} of {file} has no name.")
    return _by_index(file, list(zip(map(int, indices[start:]), names, strict=True))) if indices else names


def _as_whole_numbers(file: Path, column: list[str]) -> list[str]:
    """pandas may write indices as 1.0. A column of indices with a flaw must not pass for one of text."""
    cells = [re.sub(r"^(\d+)[.,]0+$", r"\1", cell) for cell in column]
    flawed = [cell for cell in cells[1:] if not cell.isdecimal()]
    if flawed and 2 * len(flawed) < len(cells) and re.search(r"(?i)(\b|_)(id|idx|index)$", cells[0]):
        raise InputError(f"labels.file: the column {cells[0]} of {file} has {flawed[0]!r} where an index should be.")
    return column if flawed else cells


def _index_column(file: Path, numbers: list[list[str]]) -> list[str] | None:
    """Of the columns of whole numbers, the one that says which output each name belongs to."""
    headed = [column for column in numbers if _INDEX_HEADER.fullmatch(column[0])]
    counting = [column for column in numbers if _is_count([int(cell) for cell in column if cell.isdecimal()])]
    unheaded = [column for column in numbers if column[0].isdecimal() or not column[0]]
    candidates = [column for column in headed if column in counting] or headed or counting or unheaded[:1]
    orders = {tuple(sorted(range(1, len(each)), key=lambda row: int(each[row]))) for each in candidates}
    if len(orders) > 1:
        raise InputError(
            f"labels.file: {file} numbers its rows in several ways ({listing(each[0] for each in candidates)}). "
            "Head the model's own numbering, and no other, with 'index'."
        )
    found = next(iter(candidates), None)
    if found and found not in headed + unheaded and found[1:] != sorted(found[1:], key=int):
        raise InputError(
            f"labels.file: the column {found[0]} of {file} numbers the names in another order than its rows. "
            "Head it 'index' if that is the model's order, and remove it if not."
        )
    return found


def _from_data(file: Path, parse: Callable[[str], Any]) -> list[str]:
    try:
        data = parse(read_text(file).strip())
    except (ValueError, SyntaxError, TypeError, RecursionError) as cause:
        raise InputError(f"labels.file: {file} is not a valid list or map: {cause}.") from cause
    return _from_value(file, data)


def _from_value(file: Path, data: Any) -> list[str]:
    if isinstance(data, dict) and isinstance(data.get("id2label"), dict):  # Hugging Face's config.json
        data = data["id2label"]
    if isinstance(data, dict):  # Teachable Machine's metadata.json, for images and for sounds
        data = next((data[key] for key in ("labels", "wordLabels") if isinstance(data.get(key), list)), data)
    if isinstance(data, list) and data and all(map(_is_numbered_pair, data)):
        pairs = (pair if type(pair[0]) is int else pair[::-1] for pair in data)
        return _by_index(file, [(index, name.strip()) for index, name in pairs])
    if isinstance(data, list):
        return [_name(file, entry) for entry in data]
    if isinstance(data, dict) and all(type(index) is int for index in data.values()):  # Keras's class_indices
        return _by_index(file, [(index, str(name)) for name, index in data.items()])
    if isinstance(data, dict) and all(str(key).strip().isdecimal() for key in data):
        return _by_index(file, [(int(index), _name(file, entry)) for index, entry in data.items()])
    raise InputError(f'labels.file: {file} must hold a list of names, or a map such as {{"0": "cat", "1": "dog"}}.')


def _is_numbered_pair(entry: Any) -> bool:
    return isinstance(entry, list) and list(map(type, entry)) in ([int, str], [str, int])


def _name(file: Path, entry: Any) -> str:
    name = entry[-1] if isinstance(entry, list) and entry else entry  # ImageNet's index holds [id, name]
    if type(name) not in (str, int):
        raise InputError(f"labels.file: {file} has {entry!r} where a name should be.")
    return str(name).strip()


def _by_index(file: Path, entries: list[tuple[int, str]]) -> list[str]:
    """In order. Counting may start at 1, in which case the model's width shows whether 0 is a background class."""
    entries = sorted(entries)
    first = min(entries[0][0], 1) if entries else 0
    for expected, (index, _) in enumerate(entries, first):
        if index != expected:
            raise InputError(
                f"labels.file: the indices in {file} must count up without gaps, "
                f"but {index} stands where {expected} should."
            )
    return [name for _, name in entries]
