"""Everything that a request carries, and how it reaches the model."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TypeVar

import numpy as np
import tensorflow as tf

from tfserve_export.config.schema import SignatureSection
from tfserve_export.core.description import RequestDescription
from tfserve_export.core.errors import InputError
from tfserve_export.core.tensors import Batch, Port, Spec, each_row, joined, row_count
from tfserve_export.data.records import RecordReader
from tfserve_export.graph.build import Tensors
from tfserve_export.graph.variety import Varied
from tfserve_export.signature.defaults import Defaults
from tfserve_export.signature.inputs.base import Input
from tfserve_export.signature.inputs.pixels import Pixels
from tfserve_export.signature.inputs.tensor import OwnTensor
from tfserve_export.signature.tokens import Tokens

T = TypeVar("T")


@dataclass(frozen=True)
class Request:
    """Under their public aliases: pass-through keys, what `front` takes, and the model's other inputs."""

    front: Input | None
    ports: Mapping[str, Port]  # the model's inputs, each with a batch axis
    settings: SignatureSection
    given_defaults: Mapping[str, object] = field(default_factory=dict)  # `input.defaults`
    token_axes: Mapping[str, tuple[int, ...]] = field(default_factory=dict)  # of outputs with a value for each token

    def __post_init__(self) -> None:
        aliases = [self.public(alias) for alias in self.own_aliases]
        if twice := [alias for alias in aliases if aliases.count(alias) > 1]:
            raise InputError(
                f"Two inputs would be called {twice[0]}. Rename one in signature.keys or signature.aliases."
            )

    @cached_property
    def inputs(self) -> list[Input]:
        return [self.front, *self._own_tensors] if self.front else [*self._own_tensors]

    @property
    def own_aliases(self) -> list[str]:
        """Before `signature.aliases` renames any."""
        return [*self._keys, *(alias for each in self.inputs for alias in each.specs)]

    @property
    def keys(self) -> list[str]:
        return [self.public(alias) for alias in self._keys]

    @property
    def specs(self) -> dict[str, Spec]:
        return self._renamed(self._keys | {alias: spec for each in self.inputs for alias, spec in each.specs.items()})

    @cached_property
    def defaults(self) -> Defaults:
        own = {alias: spec for each in self.inputs for alias, spec in each.specs.items()}
        return Defaults.of(self.given_defaults, own)

    @property
    def tokens(self) -> Tokens | None:
        return replace(self.front.tokens, axes=self.token_axes) if self.front and self.front.tokens else None

    def reader(self, label_column: str) -> RecordReader:
        return RecordReader(self.specs, self.keys, label_column, self._for_missing_values)

    def public(self, alias: str) -> str:
        return self.settings.aliases.get(alias, alias)

    def convert(self, request: Tensors) -> Tensors:
        own = self.defaults.applied(self._own(request))
        return {alias: tensor for each in self.inputs for alias, tensor in each.convert(own).items()}

    def expected(self, row: Batch) -> Batch:
        """What the model should get from as much of one row as is given."""
        own = self.defaults.expected(self._own(row))
        given = (each for each in self.inputs if each.specs.keys() <= own.keys())
        return {alias: values for each in given for alias, values in each.expected(own).items()}

    def placements(self, request: Tensors) -> tf.Tensor:
        return self.pixels().placements(self._own(request))

    def expected_placements(self, request: Batch) -> np.ndarray:
        return np.stack([self.pixels().expected_placement(self._own(row)) for row in each_row(request)])

    def pixels(self) -> Pixels:
        """The input, for a head that answers in the pixels of its images."""
        if not isinstance(self.front, Pixels) or self.front.has_own_steps:
            raise InputError(
                "output.coordinates=image undoes the built-in steps of preprocess, so it needs images that go through "
                "those alone. Use input=jpeg with a model that takes pixels, or output.coordinates=model."
            )
        return self.front

    def departs_from_training(self, row: Batch) -> bool:
        return bool(self.front and self.front.departs_from_training(self._own(row)))

    def describe(self) -> RequestDescription:
        own = self.front.describe() if self.front else RequestDescription()
        return replace(own, defaults=self._for_missing_values)

    def expected_together(self, rows: Sequence[Batch]) -> Batch:
        """What the model should get from those rows as one batch."""
        return self.joined([self.expected(row) for row in rows])

    def expected_spans(self, rows: Sequence[Batch], length: int) -> np.ndarray:
        assert self.front
        spans = (self.front.expected_spans(self.defaults.expected(self._own(row))) for row in rows)
        return np.stack([np.pad(each, [(0, length - len(each)), (0, 0)]) for each in spans])

    def joined(self, model_inputs: Sequence[Batch]) -> Batch:
        if not (self.front and self.tokens):
            return joined(model_inputs)
        longest = max(each[self.tokens.alias].shape[1] for each in model_inputs)
        return joined([self.front.padded(each, longest) for each in model_inputs])

    def examples(self) -> Batch:
        """Ordinary rows for `front`. Those for the model's own inputs are found by trying it."""
        return self._renamed(self.front.examples() if self.front else {})

    def completed(self, part: Batch, model_inputs: Batch) -> Batch:
        """A whole request, from part of one and the inputs that the model was tried on."""
        own = {alias: spec.numbered(range(row_count(model_inputs))) for alias, spec in self._keys.items()}
        for each in self.inputs:
            own |= each.as_sent(model_inputs)
        return self._renamed(own) | part

    def variety(self, for_the_model: Mapping[str, Sequence[Varied]]) -> list[Varied]:
        """Whole rows. An input with fewer to offer than another starts over."""
        by_input = [each.variety(for_the_model) for each in self.inputs]
        rows = []
        for index in range(max(map(len, by_input))):
            parts = [own[index % len(own)] for own in by_input]
            values = {alias: spec.numbered([index]) for alias, spec in self._keys.items()}
            for part in parts:
                values |= part.values
            rows.append(Varied(self._renamed(values), all(part.is_usual for part in parts)))
        blank = self._renamed(self.defaults.blanked(self._own(rows[0].values)))
        return [Varied(blank, is_usual=True), *rows] if self.given_defaults else rows

    @cached_property
    def _own_tensors(self) -> list[OwnTensor]:
        filled = self.front.ports if self.front else {}
        return [OwnTensor(alias, port) for alias, port in self.ports.items() if alias not in filled]

    @property
    def _for_missing_values(self) -> dict[str, object]:
        """None where the value is sent blank, for the input to deal with."""
        return self._renamed({**dict.fromkeys(self.front.may_be_blank if self.front else ()), **self.given_defaults})

    @property
    def _keys(self) -> dict[str, Spec]:
        return {alias: Spec(dtype, (None,)) for alias, dtype in self.settings.keys.items() if dtype}

    def _renamed(self, own: Mapping[str, T]) -> dict[str, T]:
        return {self.public(alias): each for alias, each in own.items()}

    def _own(self, public: Mapping[str, T]) -> dict[str, T]:
        return {alias: public[self.public(alias)] for alias in self.own_aliases if self.public(alias) in public}
