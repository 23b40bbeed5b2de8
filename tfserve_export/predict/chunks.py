"""The unit of work: consecutive rows, as arrays, with the ones that failed."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from tfserve_export.core.findings import Finding
from tfserve_export.core.tensors import Batch
from tfserve_export.data.skipped import Skipped


@dataclass(frozen=True)
class Stack:
    """Rows of one shape."""

    rows: np.ndarray  # their positions in the chunk
    values: Batch


@dataclass(frozen=True)
class Chunk:
    """Consecutive rows of a file: their inputs before the model has run, and their outputs after."""

    start: int  # how many rows came before, in all files
    prefix: str  # of every row's place
    places: np.ndarray | list[str]  # numbers in a table, so that no text is made for each row
    stacks: list[Stack] = field(default_factory=list)
    failed_keys: list[Stack] = field(default_factory=list)
    errors: dict[int, str] = field(default_factory=dict)
    kept: dict[str, Any] = field(default_factory=dict)  # whole columns of the input, as lists or Arrow's arrays
    warning: Finding | None = None
    skipped: Skipped = field(default_factory=Skipped)  # in all files; only a last chunk without rows has any

    def __len__(self) -> int:
        return len(self.places)

    def place(self, row: int) -> str:
        return f"{self.prefix}{self.places[row]}"

    def column(self, alias: str) -> list[tuple[np.ndarray, np.ndarray]]:
        """Positions, and the values at them."""
        return [(each.rows, each.values[alias]) for each in self.stacks + self.failed_keys if alias in each.values]
