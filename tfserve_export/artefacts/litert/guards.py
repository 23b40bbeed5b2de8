"""Make a LiteRT model refuse the requests that the SavedModel refuses.

Left alone, its kernels read a row of twice the width as two rows, and its converter drops every Assert.
"""

from dataclasses import replace

import tensorflow as tf
from tensorflow.core.framework.node_def_pb2 import NodeDef

from tfserve_export.artefacts.base import Servable
from tfserve_export.artefacts.litert.obstacles import STAY_ON_TENSORFLOW
from tfserve_export.core.errors import CheckFailed
from tfserve_export.core.findings import error
from tfserve_export.core.tensors import DEFAULT_SIGNATURE, Port, Spec
from tfserve_export.graph.build import splice_several
from tfserve_export.graph.graph import PASS_THROUGH
from tfserve_export.graph.network import Network
from tfserve_export.graph.nodes import attr
from tfserve_export.passes.patterns import View

_IMPOSSIBLE_SIZE = -2


def guarded(servable: Servable) -> Servable:
    """The default signature alone. Its placeholders have no sizes, or the converter would drop the checks as idle."""
    network, signature = servable.network.copy(), servable.signatures[DEFAULT_SIGNATURE]
    network.outputs = {alias: port.tensor for alias, port in signature.outputs.items()}
    network.inputs = dict(signature.inputs)
    _check_shapes(network)
    network.prune()
    _keep_assertions(network)
    outputs = {alias: replace(port, tensor=network.outputs[alias]) for alias, port in signature.outputs.items()}
    return Servable(network, {DEFAULT_SIGNATURE: replace(signature, inputs=network.inputs, outputs=outputs)})


def _check_shapes(network: Network) -> None:
    """Reshape each input to its declared shape, with the first one's number of rows.

    The server allocates after resizing each input, and would fail while they disagree. Behind these reshapes, LiteRT
    works shapes out only once a request runs.
    """
    declared, network.inputs = network.inputs, {}
    for alias, port in declared.items():
        network.add_input(alias, tf.as_dtype(port.dtype), (None,) * len(port.shape or ()))

    def reshaped(*inputs: tf.Tensor) -> list[tf.Tensor]:
        rows = tf.shape(inputs[0])[0]
        return [_with_shape(each, rows, port) for each, port in zip(inputs, declared.values(), strict=True)]

    specs = {port.tensor: port for port in network.inputs.values()}
    for port, checked in zip(declared.values(), splice_several(network, "shapes", specs, reshaped), strict=True):
        network.put_identity(port.tensor, checked)


def _with_shape(values: tf.Tensor, rows: tf.Tensor, port: Port) -> tf.Tensor:
    found, declared = tf.shape(values), (port.shape or ())[1:]
    sizes = [found[axis] if size is None else size for axis, size in enumerate(declared, 1)]
    if len(sizes) > 1:  # the right number of values may come in another order, as with channels first
        rows = tf.where(tf.reduce_all(tf.equal(found[1:], tf.stack(sizes))), rows, _IMPOSSIBLE_SIZE)
    return tf.reshape(values, tf.stack([rows, *sizes]))


def _keep_assertions(network: Network) -> None:
    """Let the first output wait for a lookup that is out of range where an assertion does not hold."""
    conditions = _asserted(network)
    if not conditions:
        return
    alias, output = next(iter(network.outputs.items()))

    def checked(values: tf.Tensor, *holding: tf.Tensor) -> list[tf.Tensor]:
        failures = sum(tf.cast(tf.logical_not(each), tf.int32) for each in holding)
        zero = tf.gather([0], tf.reshape(failures, [1]))
        return [tf.reshape(values, tf.shape(values) + zero)]

    specs = {output: Spec(network.dtype(output).name, None)} | dict.fromkeys(conditions, Spec("bool", ()))
    (network.outputs[alias],) = splice_several(network, "assertions", specs, checked)


def _asserted(network: Network) -> list[str]:
    """The conditions that every request must meet. Raises CheckFailed for one that holds only in a loop or branch."""
    framed, conditions = View(network).framed, []
    for node in network.nodes.values():
        if node.op != "Assert" and not _calls_an_assertion(network, node):
            continue
        condition = network.origin(node.input[0], PASS_THROUGH | {"Switch"})
        if not (node.op == "Assert" or _only_asserts(network, node)) or network[condition].name in framed:
            message = f"LiteRT would drop the assertion in {node.name}, and answer requests that the model refuses."
            raise CheckFailed([error("litert.assertion", message, STAY_ON_TENSORFLOW)])
        conditions.append(condition)
    return conditions


def _calls_an_assertion(network: Network, node: NodeDef) -> bool:
    return any(each.op == "Assert" for function in network.functions_used([node]) for each in function.node_def)


def _only_asserts(network: Network, node: NodeDef) -> bool:
    """Whether it is the branch that tf.Assert wraps itself in, which fails unless its own condition holds."""
    if node.op not in ("If", "StatelessIf"):
        return False
    branches = (network.functions[attr(node, key).func.name] for key in ("then_branch", "else_branch"))
    ops = [{each.op for each in branch.node_def} - {"Identity", "NoOp", "Const"} for branch in branches]
    return ops == [set(), {"Assert"}]
