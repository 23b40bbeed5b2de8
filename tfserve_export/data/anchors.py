"""`output.anchors`: a file with four numbers for each of a detector's boxes."""

from pathlib import Path

import numpy as np

from tfserve_export.core.errors import InputError
from tfserve_export.data.numbers import plain_number
from tfserve_export.data.table import read_rows

_COLUMNS = 4


def read_anchors(file: Path) -> np.ndarray:
    """float32 [anchors, 4], from an .npy file or a table."""
    anchors = _from_array(file) if file.suffix.lower() == ".npy" else _from_table(file)
    if anchors.shape[-1:] != (_COLUMNS,) or not np.isfinite(anchors).all():
        raise InputError(f"output.anchors: {file} must hold four finite numbers for each anchor.")
    return anchors.reshape(-1, _COLUMNS)


def _from_array(file: Path) -> np.ndarray:
    try:
        with file.open("rb") as stream:
            return np.lib.format.read_array(stream, allow_pickle=False).astype(np.float32)
    except (OSError, ValueError, TypeError) as cause:
        raise InputError(f"output.anchors: {file} cannot be read as an array of numbers: {cause}.") from cause


def _from_table(file: Path) -> np.ndarray:
    anchors: list[list[float]] = []
    for row in read_rows(file, of_numbers=True):
        cells = [plain_number(cell) for cell in row.cells[: row.width]]
        numbers = [float(each) for each in cells if each is not None]
        if not anchors and not numbers:  # a header
            continue
        if len(numbers) != _COLUMNS or len(cells) != _COLUMNS:
            raise InputError(f"output.anchors: line {row.line} of {file} must hold four numbers and nothing else.")
        anchors.append(numbers)
    return np.array(anchors, np.float32)
