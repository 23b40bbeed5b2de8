"""Join the request, the network and the head into one graph with its signatures."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TypeVar

import numpy as np
import tensorflow as tf

from tfserve_export.artefacts.base import Servable
from tfserve_export.artefacts.savedmodel.api import to_examples
from tfserve_export.core.description import OutputDescription, what_vectors_hold
from tfserve_export.core.errors import InputError
from tfserve_export.core.masks import with_masks_on_a_grid, with_masks_read
from tfserve_export.core.phrases import listing
from tfserve_export.core.scores import Answer
from tfserve_export.core.tensors import (
    CLASSIFY,
    DEFAULT_SIGNATURE,
    LENGTHS,
    PREDICT,
    REGRESS,
    Batch,
    Port,
    Signature,
    Spec,
    each_row,
    over_json,
)
from tfserve_export.graph.build import Tensors, capture, embed, flat_graph, op_name, placeholders, port
from tfserve_export.graph.network import Network
from tfserve_export.signature.heads.base import Head
from tfserve_export.signature.placement import PLACEMENT
from tfserve_export.signature.postprocess import Postprocess
from tfserve_export.signature.request import Request
from tfserve_export.signature.tokens import REAL, SPANS, Tokens

T = TypeVar("T")
_METHODS = {"classify": CLASSIFY, "regress": REGRESS}


@dataclass(frozen=True)
class Interface:
    """What a client sees: the signatures, and what each should answer."""

    request: Request
    head: Head
    parses_examples: bool = False  # whether the model's own input is what Classify and Regress are sent
    key: str = DEFAULT_SIGNATURE  # of the first signature, which takes the request as it is
    method: str = PREDICT
    postprocess: Postprocess = field(default_factory=Postprocess)

    @property
    def signature_keys(self) -> list[str]:
        return [self.key, *(key for key in _METHODS if key in self.request.settings.methods)]

    def assemble(self, network: Network, example: Batch, answers: Batch) -> Servable:
        """`example` (a request) and `answers` (the model's) give the ranks that the graph does not state."""
        request = replace(self.request, ports=network.inputs)
        input_ranks = {alias: values.ndim for alias, values in example.items()}
        output_ranks = {
            request.public(alias): values.ndim for alias, values in self.postprocess.expected(answers).items()
        }
        signatures: dict[str, Signature] = {}
        fetched: Tensors = {}
        with flat_graph():
            inputs, serialized = self._inputs(request.specs)
            declared = {alias: replace(port(each), shape=request.specs[alias].shape) for alias, each in inputs.items()}
            converted = request.convert(_with_columns(inputs, request.specs))
            outputs = embed(network, converted)
            if request.tokens or all(each.shape is not None for each in network.inputs.values()):
                for alias, tensor in outputs.items():
                    tensor.set_shape([None] * answers[alias].ndim)
            outputs = {alias: tf.cast(each, over_json(each.dtype.name)) for alias, each in outputs.items()}
            if tokens := self._tokens:
                real = tokens.real(converted)
                lengths = dict.fromkeys(self._lengths, tf.reduce_sum(tf.cast(real, tf.int32), 1))
                outputs = tokens.blanked(outputs, real) | lengths | {REAL: real}
                if self.head.needs_spans:
                    outputs[SPANS] = converted[SPANS]
            outputs = self.postprocess.apply(outputs)
            if self.head.is_in_image:
                outputs |= {PLACEMENT: request.placements(inputs)}
            for key in self.signature_keys:
                reply = self._reply(key, inputs, outputs)
                named = {alias: tf.identity(each, f"{op_name(key)}/{op_name(alias)}") for alias, each in reply.items()}
                fetched |= {f"{key}/{alias}": each for alias, each in named.items()}
                fed = declared if key == self.key else {alias: port(each) for alias, each in serialized.items()}
                signatures[key] = Signature(
                    self.method if key == self.key else _METHODS[key],
                    _batched(fed, input_ranks),
                    _batched({alias: port(each) for alias, each in named.items()}, output_ranks),
                )
            return Servable(capture(inputs, fetched, network), signatures)

    def feeds(self, key: str, request: Batch) -> Batch:
        """A request, in the form that the signature takes."""
        if key == self.key:
            return request
        if self.parses_examples:
            return {"inputs": next(iter(self._features(request).values()))}
        return {"inputs": np.array([each.SerializeToString() for each in to_examples(self._features(request))], object)}

    def _features(self, request: Mapping[str, T]) -> dict[str, T]:
        """What a tf.Example carries."""
        return {alias: values for alias, values in request.items() if alias not in self.request.keys}

    def expected(self, key: str, request: Batch, answers: Batch) -> Batch:
        """The reply that follows from the source's own answers, computed in NumPy."""
        outputs = {alias: each.astype(over_json(each.dtype.name)) for alias, each in answers.items()}
        if tokens := self._tokens:
            real = tokens.expected_real(self.request.expected_together(each_row(request)))
            outputs |= dict.fromkeys(self._lengths, real.sum(1, dtype=np.int32)) | {REAL: real}
            if self.head.needs_spans:
                outputs[SPANS] = self.request.expected_spans(each_row(request), real.shape[1])
        outputs = self.postprocess.expected(outputs)
        if self.head.is_in_image:
            outputs |= {PLACEMENT: self.request.expected_placements(request)}
        if key == self.key:
            return self._named(request, outputs, self.head.expected_prediction(outputs))
        return (
            self.head.expected_classification(outputs) if key == "classify" else self.head.expected_regression(outputs)
        )

    def unranked(self, answers: Batch) -> Batch:
        """For each output that lists the best scores: all the scores that follow from the source's answers."""
        scores = self.head.expected_unranked(self.postprocess.expected(answers))
        return {self.request.public(alias): each for alias, each in scores.items()}

    def describe(self, answers: Sequence[Batch], tensors: Mapping[str, str]) -> dict[str, dict[str, OutputDescription]]:
        """The outputs of each signature. `answers` are the source's, and `tensors` is `model.outputs`."""
        answers, described = list(map(self.postprocess.expected, answers)), self.head.describe()
        for alias in answers[0].keys() - set(self.head.consumed):
            holds = described[alias].holds if alias in described else what_vectors_hold(each[alias] for each in answers)
            described[alias] = OutputDescription(holds, is_own=True, tensor=tensors.get(alias))
        others = {key: self.head.describe_method(key) for key in self.signature_keys[1:]}
        return {self.key: {self.request.public(alias): described[alias] for alias in sorted(described)}, **others}

    def answer(self) -> Answer | None:
        answer = self.head.answer()
        return answer and answer.renamed(self.request.public)

    def comparable(self, reply: Batch) -> Batch:
        return with_masks_read(reply, [self.request.public(alias) for alias in self.head.masks])

    def comparable_in_batches(self, reply: Batch) -> Batch:
        """As `comparable`, with one shape for every row, though each mask may have its own image's size."""
        if not self.head.is_in_image:
            return self.comparable(reply)
        return with_masks_on_a_grid(reply, [self.request.public(alias) for alias in self.head.masks])

    @property
    def _tokens(self) -> Tokens | None:
        return self.request.tokens if self.request.token_axes else self.head.tokens

    @property
    def _lengths(self) -> list[str]:
        """The outputs that say how many tokens are real, for each that passes through with a value for every token."""
        return [alias + LENGTHS for alias in self.request.token_axes if alias not in self.head.consumed]

    @property
    def _defaults(self) -> Batch:
        return {self.request.public(alias): value for alias, value in self.request.defaults.values.items()}

    def _inputs(self, specs: Mapping[str, Spec]) -> tuple[Tensors, Tensors]:
        """Those of Predict, and that of Classify and Regress. Predict feeds the tensors that the others parse."""
        if self.signature_keys == [self.key]:
            return _fed(specs), {}
        if self.parses_examples:
            inputs = placeholders(specs)
            return inputs, {"inputs": next(iter(self._features(inputs).values()))}
        serialized = tf.compat.v1.placeholder(tf.string, [None], "examples")
        keys = {alias: spec for alias, spec in specs.items() if alias in self.request.keys}
        features = {alias: spec for alias, spec in specs.items() if alias not in keys}
        return placeholders(keys) | _parsed(serialized, features, self._defaults), {"inputs": serialized}

    def _reply(self, key: str, inputs: Tensors, outputs: Tensors) -> Tensors:
        if key == self.key:
            return self._named(inputs, outputs, self.head.in_reply(outputs))
        reply = self.head.classify(outputs) if key == "classify" else self.head.regress(outputs)
        return {alias: tf.cast(each, tf.float32) if each.dtype.is_floating else each for alias, each in reply.items()}

    def _named(self, request: Mapping[str, T], outputs: Mapping[str, T], from_head: Mapping[str, T]) -> dict[str, T]:
        """Predict's reply: the keys, the outputs that pass through and the head's own, under their public aliases."""
        for_the_head = *self.head.consumed, PLACEMENT, REAL, SPANS
        passed = {alias: each for alias, each in outputs.items() if alias not in for_the_head}
        if clash := passed.keys() & from_head.keys():
            raise InputError(
                f"output={self.head.output.kind} writes {listing(clash)}, which the model also has. "
                "Rename it in model.outputs."
            )
        own = {**passed, **from_head}
        if unknown := self.request.settings.aliases.keys() - {*own, *self.request.own_aliases}:
            raise InputError(
                f"signature.aliases: nothing is called {listing(sorted(unknown))}. There are: "
                f"{listing([*self.request.own_aliases, *own])}."
            )
        reply = {alias: request[alias] for alias in self.request.keys}
        reply |= {self.request.public(alias): each for alias, each in own.items()}
        if len(reply) < len(own) + len(self.request.keys):
            raise InputError(
                f"Two outputs would have one name, among {listing(reply)}. "
                "Rename one in signature.keys or signature.aliases."
            )
        return reply


def _fed(specs: Mapping[str, Spec]) -> Tensors:
    """A column [rows, 1] may also be sent as [rows], and no server holds a request to its signature's shape."""
    return placeholders(
        {alias: replace(spec, shape=None) if _is_column(spec) else spec for alias, spec in specs.items()}
    )


def _with_columns(inputs: Tensors, specs: Mapping[str, Spec]) -> Tensors:
    if not (columns := [alias for alias, spec in specs.items() if _is_column(spec)]):
        return inputs
    shape = tf.stack([tf.shape(inputs[columns[0]])[0], 1])  # -1 would make two rows of a row with two values
    return inputs | {alias: tf.reshape(inputs[alias], shape) for alias in columns}


def _is_column(spec: Spec) -> bool:
    return spec.shape == (None, 1)


def _batched(ports: Mapping[str, Port], ranks: Mapping[str, int]) -> dict[str, Port]:
    """Give the ports a free batch axis, which the proof has shown even where shape inference cannot."""
    return {
        alias: replace(each, shape=(None, *(each.shape or (None,) * ranks.get(alias, 1))[1:]))
        for alias, each in ports.items()
    }


def _parsed(serialized: tf.Tensor, specs: Mapping[str, Spec], defaults: Batch) -> Tensors:
    features = {}
    for alias, spec in specs.items():
        if not spec.shape or None in spec.shape[1:]:
            raise InputError(
                f"signature.methods: a tf.Example holds inputs of a fixed shape, but {alias} is {spec}. "
                "Set input.shape."
            )
        dtype = tf.as_dtype(spec.dtype)
        carried_as = dtype if dtype == tf.string else tf.float32 if dtype.is_floating else tf.int64
        sizes = [size or 1 for size in spec.shape[1:]]
        default = np.full(sizes, defaults[alias], carried_as.as_numpy_dtype) if alias in defaults else None
        features[alias] = tf.io.FixedLenFeature(spec.shape[1:], carried_as, default)
    parsed = tf.io.parse_example(serialized, features)
    return {
        alias: tf.compat.v1.placeholder_with_default(
            tf.cast(parsed[alias], spec.dtype), None if _is_column(spec) else spec.shape, op_name(alias)
        )
        for alias, spec in specs.items()
    }
