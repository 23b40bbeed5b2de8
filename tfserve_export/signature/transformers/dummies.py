"""`input.categories`: the one-hot columns that pandas's `get_dummies` makes, which leaves no file behind."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from tfserve_export.signature.transformers.base import Domain, Domains, GraphColumns, Transformer, columns_of
from tfserve_export.signature.transformers.encoders import category_domain, codes_by_category
from tfserve_export.signature.transformers.lookup import looked_up, one_hot

Layout = Sequence[tuple[str, Any]]  # for each column of the result: its input, and its category or None


class Dummies(Transformer):
    """A value that is not listed gives zeros, as the first category does after `drop_first`."""

    def __init__(self, layout: Layout) -> None:
        self.width, self._layout = len(layout), layout
        self.names = list(dict.fromkeys(name for name, _ in layout))
        self._marks = [(name, category) for name, category in layout if category is not None]
        self._positions: dict[str, dict[Any, int]] = {}
        for position, (name, category) in enumerate(self._marks):
            self._positions.setdefault(name, {})[category] = position
        self._domains = {
            name: category_domain(np.array(list(positions), object), takes_unknown=True)
            for name, positions in self._positions.items()
        }

    def apply(self, columns: GraphColumns) -> GraphColumns:
        by_name, count = dict(zip(self.names, columns, strict=True)), len(self._marks)
        codes = [
            codes_by_category(self._domains[name], np.array(list(positions), object), list(positions.values()))
            for name, positions in self._positions.items()
        ]
        found = looked_up([by_name[name] for name in self._positions], codes, [count] * len(codes))
        marks = columns_of(one_hot(found, count), count)
        return [
            by_name[name] if category is None else marks[self._positions[name][category]]
            for name, category in self._layout
        ]

    def takes(self, gives: Domains) -> Domains:
        plain: dict[str, Domain | None] = {name: each for (name, _), each in zip(self._layout, gives, strict=True)}
        return [self._domains.get(name) or plain[name] for name in self.names]

    def expected(self, columns: Mapping[str, np.ndarray]) -> dict[int, np.ndarray]:
        """The same in NumPy, by the place in the result, for the inputs that are given."""
        return {
            place: columns[name] if category is None else (columns[name] == category).astype(float)
            for place, (name, category) in enumerate(self._layout)
            if name in columns
        }
