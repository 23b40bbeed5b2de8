"""`input=dense` with `input.transform` or `input.categories`: raw columns, encoded and scaled as in training."""

import math
from collections.abc import Mapping, Sequence

import numpy as np
import tensorflow as tf

from tfserve_export.config.inputs import DenseSettings
from tfserve_export.core.description import RequestDescription
from tfserve_export.core.errors import InputError
from tfserve_export.core.phrases import counted, listing
from tfserve_export.core.tensors import Batch, Port, Spec, joined
from tfserve_export.graph.build import Tensors
from tfserve_export.graph.examples import ROWS
from tfserve_export.graph.variety import Varied
from tfserve_export.signature.inputs.base import InputSettings, SingleInput, require_numbers
from tfserve_export.signature.transformers.base import Domain, GraphColumn, columns_of, matrix_of
from tfserve_export.signature.transformers.made_up import made_up_tables
from tfserve_export.signature.transformers.preparation import Preparation

_MOST_ROUNDING_IN_EXAMPLES = 1e-3  # of a feature, once it is transformed
_FREE_STEPS = 8  # in a made-up window, where the model takes any number


class TransformedTable(SingleInput):
    """A request has an input for each named column, or else one array. Either may have an axis of steps."""

    def __init__(self, settings: InputSettings[DenseSettings], into: str, port: Port) -> None:
        super().__init__(into, port)
        require_numbers(into, port)
        self._steps = settings.steps
        self._preparation = Preparation(settings.given, port.shape[-1] if port.shape else None)
        self.questions += self._preparation.questions
        self._domains, self._names = self._preparation.domains, self._preparation.names
        self._window, self._shape = self._shapes(settings.given)
        self._dtypes = {place: _sent_type(each, settings.in_examples) for place, each in self._domains.items()}
        self.specs = self._named_specs() if self._names else {into: self._array_spec()}
        if self._names and not self._window:
            self.may_be_blank = [self._names[place] for place, each in self._domains.items() if each.takes_missing]
        if settings.in_examples:
            self._require_float32_to_do()

    def convert(self, request: Tensors) -> Tensors:
        sent = [request[alias] for alias in self.specs]
        x = matrix_of(self._preparation.apply(self._graph_columns(request)))
        sizes = [tf.shape(sent[0])[axis] if size is None else size for axis, size in enumerate(self._shape, 1)]
        return self._after_steps(self._steps, tf.reshape(x, [tf.shape(sent[0])[0], *sizes]))

    def expected(self, row: Batch) -> Batch:
        if self._names:
            columns = {place: row[self._names[place]].ravel() for place in self._domains}
        else:
            columns = dict(enumerate(row[self.into].reshape(-1, self._preparation.count).T))
        sent = row[next(iter(self.specs))]
        sizes = [sent.shape[axis] if size is None else size for axis, size in enumerate(self._shape, 1)]
        return self._expected_after_steps(self._steps, self._preparation.expected(columns).reshape(len(sent), *sizes))

    def examples(self) -> Batch:
        return joined([each.values for each in self._made_up()[:ROWS]])

    def variety(self, for_the_model: Mapping[str, Sequence[Varied]]) -> Sequence[Varied]:
        return self._made_up()

    def describe(self) -> RequestDescription:
        return RequestDescription(is_scaled=True)

    def _shapes(self, given: DenseSettings) -> tuple[tuple[int | None, ...], tuple[int | None, ...]]:
        """The axes of a request before its columns, and the shape of one example once it is transformed."""
        width = self._preparation.width
        if not all(step.keeps_shape for step in self._steps):
            window = given.shape[:-1] if isinstance(given.shape, tuple) else ()
            return window, (*window, width)
        sizes = self.port.shape[1:] if self.port.shape else (None,)
        if None not in sizes and math.prod(size or 1 for size in sizes) == width:
            is_array_of_one_step = not self._names and sizes[-1:] == (width,)
            return sizes[:-1] if is_array_of_one_step else (), sizes
        if sizes and sizes[-1] in (None, width):
            return sizes[:-1], (*sizes[:-1], width)
        if width == self._preparation.count == 1:  # the steps of one series
            return sizes, sizes
        raise InputError(
            f"{self._preparation.key} gives {counted(width, 'column')}, but the model's input {self.into} is "
            f"{self.port}. Is it what this model was trained with?"
        )

    def _named_specs(self) -> dict[str, Spec]:
        return {self._names[place]: Spec(dtype, (None, *self._window)) for place, dtype in self._dtypes.items()}

    def _array_spec(self) -> Spec:
        dtypes = set(self._dtypes.values())
        if "string" in dtypes and len(dtypes) > 1:
            raise InputError(
                f"{self._preparation.key} takes both text and numbers, which one array cannot hold, and was fitted "
                f"without names. Name its {self._preparation.count} columns in input.features."
            )
        dtype = dtypes.pop() if len(dtypes) == 1 else "float64"
        is_one_series = self._window == self._shape
        return Spec(dtype, (None, *self._window) if is_one_series else (None, *self._window, self._preparation.count))

    def _graph_columns(self, request: Tensors) -> list[GraphColumn]:
        count = self._preparation.count
        if not self._names:
            return columns_of(_widened(tf.reshape(request[self.into], [-1, count])), count)
        found: dict[int, GraphColumn] = {}
        for dtype in dict.fromkeys(self._dtypes.values()):
            places = [place for place, own in self._dtypes.items() if own == dtype]
            stacked = tf.stack([request[self._names[place]] for place in places], -1)
            matrix = _widened(tf.reshape(stacked, [-1, len(places)]))
            found |= zip(places, columns_of(matrix, len(places)), strict=True)
        unread = next(iter(found.values()))
        return [found.get(place, unread) for place in range(count)]

    def _made_up(self) -> list[Varied]:
        window = [size or _FREE_STEPS for size in self._window]
        tables = made_up_tables(self._domains, math.prod(window))
        return [Varied(self._as_sent(columns, window), is_usual) for columns, is_usual in tables]

    def _as_sent(self, columns: Mapping[int, np.ndarray], window: Sequence[int]) -> Batch:
        if self._names:
            named = {self._names[place]: values for place, values in columns.items()}
            return {name: self.specs[name].array(values).reshape(1, *window) for name, values in named.items()}
        spec, unread = self.specs[self.into], next(iter(columns.values()))
        array = spec.array(np.column_stack([columns.get(place, unread) for place in range(self._preparation.count)]))
        return {self.into: array.reshape(1, *window) if self._window == self._shape else array.reshape(1, *window, -1)}

    def _require_float32_to_do(self) -> None:
        (columns, _), *_ = made_up_tables(self._domains, ROWS)
        rounded = {place: each.astype("float32") if each.dtype.kind == "f" else each for place, each in columns.items()}
        try:
            moved = np.nanmax(np.abs(self._preparation.expected(columns) - self._preparation.expected(rounded)))
        except ValueError:  # a rounded category is no longer known
            moved = np.inf
        if moved > _MOST_ROUNDING_IN_EXAMPLES:
            raise InputError(
                f"signature.methods: a tf.Example holds float32, which would move what {self._preparation.key} makes "
                f"of {listing(self.specs)} by up to {moved:.2g}. Leave out classify and regress."
            )


def _sent_type(domain: Domain, in_examples: bool) -> str:
    """Numbers are float64, as scikit-learn's are, so that a Unix time keeps its digits until it is scaled."""
    if domain.usual.dtype.kind != "f":
        return {"O": "string", "b": "bool"}.get(domain.usual.dtype.kind, "int64")
    return "float32" if in_examples else domain.usual.dtype.name


def _widened(x: tf.Tensor) -> tf.Tensor:
    return x if x.dtype == tf.string else tf.cast(x, tf.float64)
