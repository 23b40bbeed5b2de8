"""Join request handling, the network and the head into one graph with its signatures."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace

import tensorflow as tf

from tfserve_export.assemble.head import Head
from tfserve_export.assemble.request import Request
from tfserve_export.config.schema import Config
from tfserve_export.errors import InputError
from tfserve_export.graph.build import Tensors, capture, embed, flat_graph, op_name, placeholders, port
from tfserve_export.graph.network import Network
from tfserve_export.phrases import listing
from tfserve_export.tensors import CLASSIFY, DEFAULT_SIGNATURE, PREDICT, REGRESS, Batch, Port, Signature, Spec, as_array


@dataclass(frozen=True)
class Servable:
    network: Network
    signatures: dict[str, Signature]


@dataclass(frozen=True)
class Wrapping:
    """What goes around the network."""

    config: Config
    request: Request
    head: Head

    def assemble(self, network: Network, examples: Batch, answers: Batch) -> Servable:
        """`examples` (a request) and `answers` (the model's) give the ranks that the graph does not state."""
        input_ranks = {alias: values.ndim for alias, values in examples.items()}
        output_ranks = {self._public(alias): values.ndim for alias, values in answers.items()}
        with flat_graph():
            inputs, serialized = self._inputs(self.request.specs(network.inputs))
            outputs = embed(network, self.request.for_model(inputs, network.inputs))
            if all(each.shape is not None for each in network.inputs.values()):
                for alias, tensor in outputs.items():
                    tensor.set_shape([None] * answers[alias].ndim)
            signatures: dict[str, Signature] = {}
            fetched: Tensors = {}
            for key, method, fed, reply in self._calls(inputs, serialized, outputs):
                named = {alias: tf.identity(each, f"{key}/{op_name(alias)}") for alias, each in reply.items()}
                fetched |= {f"{key}/{alias}": each for alias, each in named.items()}
                signatures[key] = Signature(method, _ports(fed, input_ranks), _ports(named, output_ranks))
            return Servable(capture(inputs, fetched, network), signatures)

    def expected(self, request: Batch, answers: Batch) -> Batch:
        """The reply that follows from the source's own answers."""
        reply = self._reply(*tf.nest.map_structure(tf.constant, (request, answers)))
        return {alias: as_array(tensor.numpy()) for alias, tensor in reply.items()}

    def answer(self) -> dict[str, object] | None:
        answer = self.head.answer()
        return answer and answer | {"output": self._public(answer["output"])}

    def _inputs(self, specs: Mapping[str, Spec]) -> tuple[Tensors, Tensors]:
        """Those of Predict, and that of Classify and Regress. Predict feeds the tensors that the others parse."""
        if set(self.config.signature.methods) <= {"predict"}:
            return placeholders(specs), {}
        serialized = tf.compat.v1.placeholder(tf.string, [None], "examples")
        keys = {alias: spec for alias, spec in specs.items() if alias in self.request.keys}
        features = {alias: spec for alias, spec in specs.items() if alias not in keys}
        return placeholders(keys) | _parsed(serialized, features), {"inputs": serialized}

    def _calls(
        self, inputs: Tensors, serialized: Tensors, outputs: Tensors
    ) -> Iterator[tuple[str, str, Tensors, Tensors]]:
        """For each signature: its key, its method, what it is fed and what it replies."""
        yield DEFAULT_SIGNATURE, PREDICT, inputs, self._reply(inputs, outputs)
        if "classify" in self.config.signature.methods:
            yield "classify", CLASSIFY, serialized, self.head.classification(outputs)
        if "regress" in self.config.signature.methods:
            yield "regress", REGRESS, serialized, self.head.regression(outputs)

    def _reply(self, inputs: Tensors, outputs: Tensors) -> Tensors:
        own = self.head.reply(outputs)
        if unknown := self.config.signature.aliases.keys() - {*own, *self.request.own_aliases}:
            raise InputError(
                f"signature.aliases: nothing is called {listing(sorted(unknown))}. There are: "
                f"{listing([*self.request.own_aliases, *own])}."
            )
        reply = {alias: inputs[alias] for alias in self.request.keys}
        reply |= {self._public(alias): each for alias, each in own.items()}
        if len(reply) < len(own) + len(self.request.keys):
            raise InputError(
                f"Two outputs would have one name, among {listing(reply)}. "
                "Rename one in signature.keys or signature.aliases."
            )
        return reply

    def _public(self, alias: str) -> str:
        return self.config.signature.aliases.get(alias, alias)


def _ports(tensors: Tensors, ranks: Mapping[str, int]) -> dict[str, Port]:
    """With a free batch axis, which the proof has shown even where shape inference cannot."""
    ports = {alias: port(tensor) for alias, tensor in tensors.items()}
    return {
        alias: replace(each, shape=(None, *(each.shape or (None,) * ranks.get(alias, 1))[1:]))
        for alias, each in ports.items()
    }


def _parsed(serialized: tf.Tensor, specs: Mapping[str, Spec]) -> Tensors:
    features = {}
    for alias, spec in specs.items():
        if not spec.shape or None in spec.shape[1:]:
            raise InputError(
                f"signature.methods: a tf.Example holds inputs of a fixed shape, but {alias} is {spec}. "
                "Set input.shape."
            )
        dtype = tf.as_dtype(spec.dtype)
        carried_as = dtype if dtype == tf.string else tf.float32 if dtype.is_floating else tf.int64
        features[alias] = tf.io.FixedLenFeature(spec.shape[1:], carried_as)
    parsed = tf.io.parse_example(serialized, features)
    return {
        alias: tf.compat.v1.placeholder_with_default(tf.cast(parsed[alias], spec.dtype), spec.shape, op_name(alias))
        for alias, spec in specs.items()
    }
