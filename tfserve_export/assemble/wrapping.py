"""Join request handling, the network and the head into one graph with its signatures."""

from collections.abc import Mapping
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
        methods = self.config.signature.methods
        specs = self.request.specs(network.inputs)
        with flat_graph():
            serialized = (
                placeholders({"examples": Spec("string", (None,))}) if {"classify", "regress"} & set(methods) else {}
            )
            inputs = placeholders(
                {alias: spec for alias, spec in specs.items() if alias in self.request.keys or not serialized}
            )
            if serialized:  # Predict feeds the tensors that the other signatures parse
                features = {alias: spec for alias, spec in specs.items() if alias not in self.request.keys}
                inputs |= _parsed(serialized["examples"], features)
            outputs = embed(network, self.request.for_model(inputs, network.inputs))
            ranks = {alias: values.ndim for alias, values in answers.items()}
            for alias, tensor in outputs.items():
                if all(each.shape is not None for each in network.inputs.values()):
                    tensor.set_shape([None] * ranks[alias])
            replies = {DEFAULT_SIGNATURE: (PREDICT, inputs, self._reply(inputs, outputs))}
            if "classify" in methods:
                replies["classify"] = CLASSIFY, {"inputs": serialized["examples"]}, self.head.classification(outputs)
            if "regress" in methods:
                replies["regress"] = REGRESS, {"inputs": serialized["examples"]}, self.head.regression(outputs)
            signatures = {}
            fetched: Tensors = {}
            for key, (method, fed, results) in replies.items():
                results = {alias: tf.identity(each, f"{key}/{op_name(alias)}") for alias, each in results.items()}
                fetched |= {f"{key}/{alias}": each for alias, each in results.items()}
                known = {alias: values.ndim for alias, values in examples.items()}
                signatures[key] = Signature(
                    method,
                    _ports(fed, known),
                    _ports(results, {self._public(alias): rank for alias, rank in ranks.items()}),
                )
            return Servable(capture(inputs, fetched, network), signatures)

    def expected(self, request: Batch, answers: Batch) -> Batch:
        """The reply that follows from the source's own answers."""
        reply = self._reply(
            *({alias: tf.constant(values) for alias, values in side.items()} for side in (request, answers))
        )
        return {alias: as_array(tensor.numpy()) for alias, tensor in reply.items()}

    def answer(self) -> dict[str, object] | None:
        answer = self.head.answer()
        return answer and answer | {"output": self._public(answer["output"])}

    def _reply(self, inputs: Tensors, outputs: Tensors) -> Tensors:
        own = self.head.reply(outputs)
        if unknown := self.config.signature.aliases.keys() - {*own, *self.request.own_aliases}:
            raise InputError(
                f"signature.aliases: nothing is called {listing(sorted(unknown))}. There are: "
                f"{listing([*self.request.own_aliases, *own])}."
            )
        reply = {alias: inputs[alias] for alias in self.request.keys} | {
            self._public(alias): each for alias, each in own.items()
        }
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
        features[alias] = tf.io.FixedLenFeature(
            spec.shape[1:], dtype if dtype == tf.string else tf.float32 if dtype.is_floating else tf.int64
        )
    return {
        alias: tf.compat.v1.placeholder_with_default(
            values if values.dtype == tf.string else tf.cast(values, specs[alias].dtype),
            specs[alias].shape,
            op_name(alias),
        )
        for alias, values in tf.io.parse_example(serialized, features).items()
    }
