"""All that a recipe does to a table's columns: `input.categories`, then `input.transform` or a mean and a scale."""

from collections.abc import Mapping

import numpy as np

from tfserve_export.config.inputs import DenseSettings
from tfserve_export.core.errors import InputError
from tfserve_export.core.phrases import counted, listing
from tfserve_export.core.questions import Question
from tfserve_export.signature.transformers.base import Domain, GraphColumns, Transformer, plain_numbers
from tfserve_export.signature.transformers.composite import Chained
from tfserve_export.signature.transformers.dummies import Dummies, Layout
from tfserve_export.signature.transformers.numeric import Scaler
from tfserve_export.signature.transformers.saved import SavedTransformer


class Preparation:
    def __init__(self, given: DenseSettings, model_width: int | None) -> None:
        self._given = given
        self.key = f"input.transform ({given.transform})" if given.transform else "input.categories"
        self.questions: list[Question] = []
        self._features = list(given.features) if isinstance(given.features, tuple) else []
        self._saved = self._dummies = None
        steps: list[Transformer] = []
        if given.transform:
            unstated = model_width if given.categories else given.feature_count or model_width
            self._saved = SavedTransformer("input.transform", given.transform, width_if_unstated=unstated)
            self.names, self.count = self._saved.names or self._features, self._saved.count
            steps.append(self._saved.transformer)
        if given.categories:
            self._dummies = Dummies(self._fitted_layout() if self._saved and self._saved.names else self._layout())
            self.names, self.count = self._dummies.names, len(self._dummies.names)
            steps.insert(0, self._dummies)
        self._require_the_same_columns()
        if given.mean or given.scale:
            steps.append(self._scaler(steps[-1].width))
        self._whole = Chained(steps)
        self.width = self._whole.width
        self.domains = self._traced()  # of the columns that are read, by their places

    def apply(self, columns: GraphColumns) -> GraphColumns:
        if self._saved is None:
            return self._whole.apply(columns)
        with self._saved.refusing():
            return self._whole.apply(columns)

    def expected(self, sent: Mapping[int, np.ndarray]) -> np.ndarray:
        """By scikit-learn, where there is a file of its own."""
        columns = {place: _as_in_training(sent[place], domain) for place, domain in self.domains.items()}
        if self._dummies:
            columns = self._dummies.expected({self.names[place]: values for place, values in columns.items()})
        if self._saved:
            return self._saved.transform(columns)
        return (np.column_stack(list(columns.values())) - (self._given.mean or 0)) / (self._given.scale or 1)

    def _traced(self) -> dict[int, Domain]:
        if self._saved is None:
            domains = self._whole.takes(plain_numbers(self.width))
        else:
            with self._saved.refusing():
                domains = self._whole.takes(plain_numbers(self.width))
        return {place: domain for place, domain in enumerate(domains) if domain}

    def _layout(self) -> Layout:
        categories, order = self._given.categories, self._given.dummies
        listed = list(dict.fromkeys([*self._features, *categories]))
        last = [*(name for name in listed if name not in categories), *categories]
        if order is None and listed != last:
            seen = (
                f"input.features has the columns in the order {listing(listed, 20)}, "
                f"but get_dummies would leave them as {listing(last, 20)}."
            )
            readings = {
                "last": "the one-hot columns follow all others, in the order of input.categories",
                "in_place": "they stand where input.features has their column",
            }
            self.questions.append(Question("input.dummies", seen, readings))
        names = listed if order == "in_place" else last
        return [(name, category) for name in names for category in categories.get(name, [None])]

    def _fitted_layout(self) -> Layout:
        """A transformer that was fitted after `get_dummies` has the order, in names such as city_Bern."""
        assert self._saved
        marks = {f"{name}_{each}": (name, each) for name, own in self._given.categories.items() for each in own}
        layout = [marks.get(name, (name, None)) for name in self._saved.names]
        marked = {name for name, category in layout if category is not None}
        for name in self._given.categories:
            left_out = [own for own, category in layout if category is None and own.startswith(f"{name}_")]
            if name not in marked or set(left_out) - set(self._features):
                raise InputError(
                    f"input.categories.{name} does not match the columns of {self.key}: "
                    f"{listing(self._saved.names, 20)}. List each of its categories, and name any other column "
                    f"that starts with {name}_ in input.features."
                )
        return layout

    def _require_the_same_columns(self) -> None:
        if self._saved is None:
            return
        stated = self._dummies.width if self._dummies else self._given.feature_count
        if self._saved.names and self._features:
            if not set(self._features) <= set(self.names):
                raise InputError(
                    f"{self.key} names its own columns: {listing(self.names, 20)}. Leave out input.features, "
                    "and rename a column in signature.aliases."
                )
        elif stated not in (None, self._saved.count):
            raise InputError(f"{self.key} takes {counted(self._saved.count, 'column')}, but the recipe gives {stated}.")

    def _scaler(self, width: int) -> Scaler:
        for key, values in (("mean", self._given.mean), ("scale", self._given.scale)):
            if values and len(values) not in (1, width):
                raise InputError(
                    f"input.{key} has {len(values)} values. Give one, or one for each of the {width} columns "
                    "that there are with the one-hot ones."
                )
        return Scaler(width, self._given.mean or 0, self._given.scale or 1)


def _as_in_training(values: np.ndarray, domain: Domain) -> np.ndarray:
    if domain.is_text:
        return np.array([text.decode(errors="surrogateescape") or domain.blank for text in values], object)
    if domain.blank is None:
        return np.where(np.isnan(values), np.array(None), values)
    return values.astype(float)
