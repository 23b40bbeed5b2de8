"""Guess the inputs and outputs of a graph that does not state them."""

import re
from collections.abc import Container, Iterable
from dataclasses import dataclass
from typing import Any

from tensorflow.core.framework.node_def_pb2 import NodeDef

from tfserve_export.graph.analysis.hints import CONVOLUTIONS
from tfserve_export.graph.cut import bound, cut
from tfserve_export.graph.graph import INTO_BRANCH_OR_LOOP, PASS_THROUGH, Graph
from tfserve_export.graph.nodes import data_inputs, node_name
from tfserve_export.graph.screen import VARIABLES, WRITE
from tfserve_export.passes.repair.branches import with_branches_resolved
from tfserve_export.passes.repair.switches import serving_values

_MOST = 12  # candidates
_DEQUEUE = re.compile(r"QueueDequeue\w*|IteratorGetNext(Sync)?|Unstage")
_BACKWARD = re.compile(r"(^|/)(gradients?(_\d+)?|gradient_tape)/")
_BOOKKEEPING = re.compile(r".*(Summary|Save|Restore|Enqueue|Iterator|Dataset|Assert|NoOp|ShardedFilename|MergeV2).*")
_LEFT_OVER = re.compile(r"(^|/)(switch_[tf] |save(_\d+)?/)|(Exit|Shape|Size)$")  # matched against "name op"
_READS_SHAPE = ("Shape", "ShapeN", "Size", "Rank", "TensorArraySizeV3", "ZerosLike")
_AUTOMATIC_NAME = re.compile(r"([A-Z]\w*|add|mul|batch|shuffle_batch|contents|truediv)(_\d+)?")
_ESTIMATOR_PREDICTION = re.compile(r"(.*/)?\w*head(_\d+)?/predictions/probabilities")
_LOSS_SCOPE = re.compile(r"(?i)loss|cross_?entropy|xent|accuracy|zero_fraction|summar")
_PRODUCTS = ("MatMul", "BatchMatMul", "BatchMatMulV2", "Conv3D", "Conv2DBackpropInput")
_HEAVY = (*CONVOLUTIONS, *_PRODUCTS, "Gather", "GatherV2", "ResourceGather")
_ACTIVATIONS = {"Softmax", "LogSoftmax", "Sigmoid", "Tanh", "Relu", "Relu6", "Elu", "Selu", "LeakyRelu", "Softplus"}
# What may lie between a model's last weights and its output.
_TAIL = PASS_THROUGH | _ACTIVATIONS | {"BiasAdd", "Add", "AddV2", "Reshape", "Squeeze", "DepthToSpace"}


@dataclass(frozen=True)
class Candidates:
    inputs: list[str]  # those that the first output needs come first
    outputs: list[str]
    needs: dict[str, list[str]]  # the inputs of each output
    switches: dict[str, Any]  # with the values that select inference

    @property
    def is_unambiguous(self) -> bool:
        return len(self.outputs) == 1 and bool(self.needs[self.outputs[0]])


def find_candidates(graph: Graph) -> Candidates:
    feeds = entry_points(graph)
    backward = graph.descendants(filter(_BACKWARD.search, graph.nodes), controls=False)
    forward = graph.descendants(feeds, controls=False) - backward
    loose_ends = [] if backward else _loose_ends(graph, forward)
    outputs = _estimator_predictions(graph) or loose_ends or _trained_outputs(graph, forward)
    needs: dict[str, list[str]] = {}
    switches: dict[str, Any] = {}
    for output in outputs[:_MOST]:
        needs[output], its_switches = needs_of(graph, [output])
        switches |= its_switches
    inputs = list(dict.fromkeys(tensor for tensors in needs.values() for tensor in tensors))
    return Candidates(inputs or feeds[:_MOST], list(needs), needs, switches)


def entry_points(graph: Graph) -> list[str]:
    """Where data can enter: placeholders, what queues and iterators yield, and a sample file built into a decoder."""
    tensors = []
    for node in graph.nodes.values():
        if node.op == "Placeholder":
            tensors.append(f"{node.name}:0")
        elif _DEQUEUE.fullmatch(node.op):
            tensors += [f"{node.name}:{index}" for index in range(len(graph.output_types(node)))]
        elif node.op in ("DecodeJpeg", "DecodePng", "DecodeWav") and graph[node.input[0]].op == "Const":
            tensors.append(node.input[0])
    return tensors


def needs_of(graph: Graph, outputs: Iterable[str], fed: Iterable[str] = ()) -> tuple[list[str], dict[str, Any]]:
    """The entry points that the outputs need at inference, and the switches that select inference."""
    entries = entry_points(graph)
    cuts = {tensor: tensor for tensor in fed if not graph[tensor].op.startswith("Placeholder")}
    network = cut(graph, cuts, {tensor: tensor for tensor in outputs})
    switches = serving_values(network)
    network = with_branches_resolved(bound(network, switches))
    stop = set(map(node_name, entries))
    needed = network.ancestors(network.outputs.values(), stop) - stop
    read = {edge for name in needed for edge in network[name].input} | set(network.outputs.values())
    return [tensor for tensor in entries if tensor in read], switches


def _estimator_predictions(graph: Graph) -> list[str]:
    """What each head of an Estimator gives, which its training graph computes but nothing in it reads."""
    return [f"{name}:0" for name in graph.nodes if _ESTIMATOR_PREDICTION.fullmatch(name)]


def _loose_ends(graph: Graph, forward: set[str]) -> list[str]:
    """Find the outputs of a graph without training: what nothing reads, and whose values follow from weights."""
    consumers = graph.consumers()
    layers = [node.name for node in graph.of_type(*_HEAVY) if node.name in forward]
    float_layers = [name for name in layers if graph.dtype(name).is_floating]
    after_layers = graph.descendants(float_layers, controls=False, stop_at=_READS_SHAPE) & forward
    eligible = after_layers or forward

    def is_loose_end(node: NodeDef) -> bool:
        computes = node.input and graph.output_types(node)
        is_left_over = _is_bookkeeping(node) or _LEFT_OVER.search(f"{node.name} {node.op}")
        return bool(computes) and not is_left_over and all(map(_is_bookkeeping, consumers[node.name]))

    return [f"{name}:0" for name, node in graph.nodes.items() if name in eligible and is_loose_end(node)]


def _trained_outputs(graph: Graph, forward: set[str]) -> list[str]:
    """Find the outputs of a training graph: where the chain after each last weighted op ends, before the loss."""
    consumers, ends = graph.consumers(), []
    for last in _last_weighted(graph, forward):
        new_data = forward - graph.ancestors([last.name])
        chain = [last]
        for node in chain:
            readers = [each for each in consumers[node.name] if each.name in forward and each not in chain]
            following = [each for each in readers if _is_tail(each, new_data - {node.name}, consumers[each.name])]
            activations = [each for each in following if each.op in _ACTIVATIONS]
            chain += activations or following
            if not following:
                ends.append(f"{node.name}:0")
    return list(dict.fromkeys(ends))


def _last_weighted(graph: Graph, forward: set[str]) -> list[NodeDef]:
    """The ops that apply weights to data, and that no other such op comes after."""
    weights = graph.descendants((node.name for node in graph.of_type(*VARIABLES)), controls=False) - forward

    def applies_weights(node: NodeDef) -> bool:
        is_beside_the_model = _is_bookkeeping(node) or _is_loss(node) or node.op in INTO_BRANCH_OR_LOOP
        return not is_beside_the_model and any(node_name(edge) in weights for edge in data_inputs(node))

    weighted = [node for name, node in graph.nodes.items() if name in forward and applies_weights(node)]
    weighted = [node for node in weighted if node.op in _HEAVY] or weighted
    earlier = graph.ancestors(edge for node in weighted for edge in data_inputs(node))
    return [node for node in weighted if node.name not in earlier]


def _is_tail(node: NodeDef, new_data: set[str], readers: list[NodeDef]) -> bool:
    """Whether the node is still the model's: an op that models end with, fed by nothing new such as labels."""
    if node.op == "Reshape":
        return not _is_loss(node) and not any("CrossEntropy" in reader.op for reader in readers)
    is_unnamed_copy = re.search(r"/Identity(_\d+)?$", node.name)
    if node.op not in _TAIL or _is_loss(node) or is_unnamed_copy:
        return False
    return new_data.isdisjoint(map(node_name, node.input))


def _is_loss(node: NodeDef) -> bool:
    return bool(_LOSS_SCOPE.search(node.name.rpartition("/")[0]))


def _is_bookkeeping(node: NodeDef) -> bool:
    return bool(_BOOKKEEPING.fullmatch(node.op) or WRITE.fullmatch(node.op))


def aliases_for(tensors: Iterable[str], fallback: str, taken: Container[str] = ()) -> dict[str, str]:
    """A readable alias for each tensor: its node's name where someone chose that, else `fallback`."""
    aliases: dict[str, str] = {}
    for tensor in tensors:
        alias = base = _alias(tensor, fallback)
        while alias in aliases or alias in taken:
            alias = f"{base}_{len(aliases)}" if alias == base else f"{alias}_"
        aliases[alias] = tensor
    return aliases


def _alias(tensor: str, fallback: str) -> str:
    name = re.sub(r"\W", "_", node_name(tensor).rpartition("/")[2])
    if name == "contents":  # the file that a decoder reads
        return "image_bytes"
    return fallback if _AUTOMATIC_NAME.fullmatch(name) else name
