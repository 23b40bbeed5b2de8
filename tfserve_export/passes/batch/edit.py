"""Put -1 wherever a shape states the batch size, and keep the result if rows are then shown to stay apart."""

import logging

import numpy as np
from tensorflow.core.framework.node_def_pb2 import NodeDef

from tfserve_export.core.tensors import Batch, Shape, cycled
from tfserve_export.graph.execute import RUN_ERRORS, NetworkRunner, reason
from tfserve_export.graph.network import Network
from tfserve_export.graph.nodes import attr
from tfserve_export.graph.rows import why_rows_may_mix
from tfserve_export.passes.batch.loop import as_it_was, freed, shapes_for_one_run

log = logging.getLogger(__name__)


def edit_shapes(network: Network, example: Batch) -> Network:
    if network.batching.is_free or network.batching.unbatched or network.batching.padded:
        return network
    result = with_free_shapes(network, example)
    return (
        freed(result, f"Freed the batch axis, {as_it_was(network.batching)}, by editing shapes.") if result else network
    )


def with_free_shapes(network: Network, example: Batch) -> Network | None:
    """Free the batch axis by editing the shapes that fix it. None if the result is not shown to keep rows apart."""
    result, shapes = network.copy(), shapes_for_one_run(network)
    for alias, port in network.inputs.items():
        result.reshape_input(alias, port.shape and (None, *port.shape[1:]))
    for node in (network[name] for name in sorted(network.depends_on_inputs())):
        if node.op in ("PlaceholderWithDefault", "EnsureShape"):
            result.put_identity(node.name, node.input[0])
        elif node.op == "Reshape":
            shape = network.value(node.input[1])
            if shape is None:
                continue
            free = _free_shape(shape, shapes.get(f"{node.name}:0"), network.batching.rows or 1)
            if free is not None:
                controls = network[network.origin(node.input[1])].input
                result.edit(node.name).input[1] = result.add_const(f"{node.name}/free_shape", free, *controls)
        elif _squeezes_every_axis(node) and shapes.get(node.input[0]):
            axes = [axis for axis, size in enumerate(shapes[node.input[0]] or ()) if axis and size == 1]
            if axes:
                result.put(node.name, "Squeeze", node.input[0], T=attr(node, "T"), squeeze_dims=axes)
            else:
                result.put_identity(node.name, node.input[0])
    result.prune()
    cause = why_rows_may_mix(result, example) or _why_a_batch_fails(result, example)
    if cause:
        log.info("Editing shapes does not free the batch axis: %s", cause)
        return None
    return result


def _why_a_batch_fails(network: Network, example: Batch) -> str | None:
    """The batch size may also be stated where only TensorFlow looks, as in the shapes of a loop."""
    try:
        with NetworkRunner(network) as run:
            run(cycled(example, 2))
    except RUN_ERRORS as cause:
        return reason(cause)
    return None


def _squeezes_every_axis(node: NodeDef) -> bool:
    return node.op == "Squeeze" and not attr(node, "squeeze_dims").list.i


def _free_shape(shape: np.ndarray, result: Shape | None, rows: int) -> np.ndarray | None:
    """`result` is what the reshape is known to give."""
    if shape.ndim != 1 or not shape.size or shape[0] <= 0 or shape[0] % rows:
        return None
    rest = result[1:] if result and None not in result[1:] else shape[1:].tolist()
    return None if -1 in rest else np.array([-1, *rest], shape.dtype)
