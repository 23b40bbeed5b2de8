"""Rewrite the loops of recurrent layers, which spend most of their time between ops and on narrow products.

A loop is recognised by what its body computes (`read.py`), and built anew from that (`results.py`, `steps.py`, and
`blocks.py` for LiteRT).
"""

import hashlib
from functools import cached_property
from typing import ClassVar

import tensorflow as tf
from tensorflow.core.framework.node_def_pb2 import NodeDef

from tfserve_export.core.phrases import counted
from tfserve_export.core.tensors import Shape, Spec
from tfserve_export.graph.build import splice_several
from tfserve_export.graph.execute import known_shapes
from tfserve_export.graph.graph import PASS_THROUGH
from tfserve_export.graph.network import Network, SequenceTrials
from tfserve_export.graph.nodes import data_inputs, output_index
from tfserve_export.passes.exact.recurrent.blocks import BlockStepper
from tfserve_export.passes.exact.recurrent.read import Recurrence, read_loop
from tfserve_export.passes.exact.recurrent.results import results_of
from tfserve_export.passes.exact.recurrent.steps import LENGTHS_TO_TRY, Stepper
from tfserve_export.passes.rule import LeftAlone, Rule


class RewriteRecurrentLoops(Rule[Recurrence]):
    name = "rewrite recurrent loops"
    needs_plain_nodes = False
    stepper: ClassVar[type[Stepper]] = Stepper

    def __init__(self, network: Network) -> None:
        super().__init__(network)
        self._stored: dict[tuple[Shape, bytes], str] = {}  # a layer that is applied twice keeps one copy of its weights

    def pattern(self) -> list[NodeDef]:
        return self.network.of_type("While", "StatelessWhile")

    def check(self, loop: NodeDef) -> Recurrence:
        if loop.name in self.view.framed:
            raise LeftAlone("it is inside another loop or a branch")
        network = self.view.unedited
        recurrence = read_loop(network, loop, self.view.shapes) or read_loop(network, loop, self._fuller_shapes)
        if recurrence is None:
            raise LeftAlone("its body is not that of an LSTM, a GRU or a simple RNN")
        return recurrence

    @cached_property
    def _fuller_shapes(self) -> dict[str, Shape | None]:
        """With the sizes that show only once the batch is fixed, as the length does behind a dense layer."""
        one, other = (_shapes_with(self.view.unedited, rows) for rows in (2, 3))
        shapes = dict(self.view.shapes)
        for tensor, shape in self.view.shapes.items():
            first, second = one.get(tensor), other.get(tensor)
            if shape and first and second and len(first) == len(second):
                shapes[tensor] = tuple(a if a == b else None for a, b in zip(first, second, strict=True))
        return shapes

    def rewrite(self, loop: NodeDef, recurrence: Recurrence) -> None:
        self.network.sequence_trials |= _trials(self.network, recurrence)
        _replace(self.network, recurrence, self.stepper(recurrence), self.view.shapes, self._stored)

    def report(self, plans: list) -> str:
        return f"Rewrote {counted(len(plans), 'recurrent loop')} to run fewer and larger ops."


class RewriteRecurrentLoopsForLiteRt(RewriteRecurrentLoops):
    name = "rewrite recurrent loops for LiteRT"
    stepper = BlockStepper

    def report(self, plans: list) -> str:
        return f"Rewrote {counted(len(plans), 'recurrent loop')} with ops that LiteRT has built in."


def _shapes_with(network: Network, rows: int) -> dict[str, Shape | None]:
    fixed = network.copy()
    for alias, port in network.inputs.items():
        if port.shape and port.shape[0] is None:
            fixed.reshape_input(alias, (rows, *port.shape[1:]))
    return known_shapes(fixed)


def _trials(network: Network, recurrence: Recurrence) -> SequenceTrials:
    lengths = LENGTHS_TO_TRY if recurrence.shape[0] is None else frozenset()
    if not recurrence.mask:
        return SequenceTrials(lengths)
    # A masking layer compares its input with a value of the user's choice.
    tests = (network[name] for name in network.data_ancestors([recurrence.mask]))
    compared = [edge for node in tests if node.op in ("Equal", "NotEqual") for edge in data_inputs(node)]
    constants = (network.value(network.origin(edge, PASS_THROUGH | {"Cast"})) for edge in compared)
    values = {float(each.item()) for each in constants if each is not None and each.size == 1 and each.dtype != object}
    return SequenceTrials(lengths, frozenset({0.0, *values}))


def _replace(
    network: Network,
    recurrence: Recurrence,
    stepper: Stepper,
    shapes: dict[str, Shape | None],
    stored: dict[tuple[Shape, bytes], str],
) -> None:
    scope = f"{recurrence.loop}/recurrent"
    specs = {
        tensor: Spec(network.dtype(tensor).name, _with_free_rows(shapes[tensor])) for tensor in recurrence.operands
    }
    weights = {}
    for key, value in stepper.weights.items():
        content = value.shape, hashlib.sha256(value.tobytes()).digest()
        if content not in stored:
            stored[content] = network.add_weight(f"{scope}_weight", value)
        weights[key] = stored[content]
        specs[stored[content]] = Spec("float32", value.shape)

    def build(*arguments: tf.Tensor) -> list[tf.Tensor]:
        live = dict(zip(specs, arguments, strict=True))
        return results_of(recurrence, stepper, live, {key: live[tensor] for key, tensor in weights.items()})

    results = splice_several(network, scope, specs, build)
    # The old nodes keep their names, so that their readers and control edges stay as they are.
    states = {}
    for each, result in zip(recurrence.results, results, strict=True):
        if each.form == "state":
            states[output_index(each.tensor)] = result
        else:
            network.put(each.tensor, "Identity", result, f"^{recurrence.loop}", T=tf.float32)
    outputs = [states.get(index, results[0]) for index in range(max(states, default=0) + 1)]
    network.put(recurrence.loop, "IdentityN", *outputs, T=[tf.float32] * len(outputs))
    network.batch_thresholds |= stepper.batch_thresholds


def _with_free_rows(shape: Shape | None) -> Shape | None:
    return shape and (*shape[:-2], None, shape[-1])
