"""Ways to give a network a free batch axis, fastest first. Each is a guess until it has been proved."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import tensorflow as tf
from tensorflow.core.framework.node_def_pb2 import NodeDef

from tfserve_export.graph.build import Tensors, capture, embed, flat_graph, placeholders
from tfserve_export.graph.execute import known_shapes
from tfserve_export.graph.hints import CONVOLUTIONS
from tfserve_export.graph.network import Network, resource_name
from tfserve_export.graph.nodes import attr, data_inputs, node_name
from tfserve_export.rewrite.cut import cut
from tfserve_export.rewrite.probe import Layout, Probe
from tfserve_export.tensors import Shape

_REDUCTIONS = ("Sum", "Mean", "Max", "Min", "Prod", "EuclideanNorm", "ArgMax", "ArgMin")


def batched_variants(network: Network, probe: Probe) -> Iterator[Network]:
    layout = probe.layout
    if not layout.unbatched:
        if _pools_rows(network, layout.rows or 1):
            return
        yield _noted(edited(network, layout.rows), f"Freed the batch axis, {_was(layout)}, by editing shapes.")
    elif (parts := _split(network)) and not _pools_rows(parts[1], 1):
        front, trunk = parts
        joined = _chained(looped(front, layout, frozenset()), edited(trunk, 1))
        waist = front.outputs["waist"]
        yield _noted(joined, f"Added a batch axis: rows run one by one as far as {waist}, then together.")


def looped_variant(network: Network, probe: Probe) -> Network:
    rows = probe.layout.rows or 1
    how = "running it once for each row" if rows == 1 else f"padding requests to multiples of {rows} rows"
    loop = looped(network, probe.layout, probe.stacked)
    return _noted(loop, f"Freed the batch axis, {_was(probe.layout)}, by {how}.")


def edited(network: Network, rows: int | None) -> Network:
    """The network with -1 wherever a shape seems to state the batch size. Unknown `rows` are taken for one."""
    result = network.copy()
    for alias, port in network.inputs.items():
        result.reshape_input(alias, port.shape and (None, *port.shape[1:]))
    served = network.depends_on_inputs()
    shapes = _shapes_at(network, rows or 1)
    for node in (network[name] for name in sorted(served)):
        if node.op in ("PlaceholderWithDefault", "EnsureShape"):
            result.put_identity(node.name, node.input[0])
        elif node.op == "Reshape" and (shape := network.value(node.input[1])) is not None:
            if (free := _freed(shape, shapes.get(f"{node.name}:0"), rows or 1)) is not None:
                controls = network[network.origin(node.input[1])].input
                result.edit(node.name).input[1] = result.add_const(f"{node.name}/free_shape", free, *controls)
        elif node.op == "Squeeze" and not attr(node, "squeeze_dims").list.i and (before := shapes.get(node.input[0])):
            if axes := [axis for axis, size in enumerate(before) if axis and size == 1]:
                result.put(node.name, "Squeeze", node.input[0], T=attr(node, "T"), squeeze_dims=axes)
            else:
                result.put_identity(node.name, node.input[0])
    result.prune()
    return result


def looped(network: Network, layout: Layout, stacked: frozenset[str]) -> Network:
    """The unchanged network in a loop over the request, `layout.rows` at a time."""
    rows = layout.rows or 1
    with flat_graph():
        inputs = placeholders(layout.ports(network))
        handles = {f"{node.name}:0": _same_handle(node) for node in network.of_type("VarHandleOp")}
        count = tf.shape(next(iter(inputs.values())))[0]
        chunks = tf.reshape(tf.range((count + rows - 1) // rows * rows) % tf.maximum(count, 1), [-1, rows])

        @tf.autograph.experimental.do_not_convert
        def answer(chunk: tf.Tensor) -> Tensors:
            feeds = {
                alias: tf.gather(values, chunk[0] if alias in layout.unbatched else chunk)
                for alias, values in inputs.items()
            }
            return embed(network, feeds, handles)

        dtypes = {alias: network.dtype(tensor) for alias, tensor in network.outputs.items()}
        results = tf.map_fn(answer, chunks, fn_output_signature=dtypes, name="each_row")
        outputs = {alias: each if alias in stacked else _unchunked(each, count) for alias, each in results.items()}
        return capture(inputs, outputs, network)


def _shapes_at(network: Network, rows: int) -> dict[str, Shape | None]:
    fixed = network.copy()
    for alias, port in network.inputs.items():
        fixed.reshape_input(alias, port.shape and (rows, *port.shape[1:]))
    return known_shapes(fixed)


def _pools_rows(network: Network, rows: int) -> bool:
    """Whether values are reduced over the batch axis. Behind a threshold, that can escape a proof by examples."""
    served = network.depends_on_inputs()
    reductions = [node for node in network.of_type(*_REDUCTIONS) if node.name in served]
    reductions = [node for node in reductions if network.dtype(node.input[0]).is_floating]
    shapes = _shapes_at(network, rows) if reductions else {}
    for node in reductions:
        axes, shape = network.value(node.input[1]), shapes.get(node.input[0]) or (None,)
        if axes is None or (shape[0] in (None, rows) and 0 in axes):
            return True
    return False


def _same_handle(node: NodeDef) -> tf.Tensor:
    dtype, shape = attr(node, "dtype").type, attr(node, "shape").shape
    return tf.raw_ops.VarHandleOp(shared_name=resource_name(node), dtype=dtype, shape=shape)


def _unchunked(values: tf.Tensor, count: tf.Tensor) -> tf.Tensor:
    if values.shape.rank is not None and values.shape[1] == 1:
        return tf.squeeze(values, 1)
    is_static = values.shape[2:].is_fully_defined()
    shape = [-1, *values.shape[2:]] if is_static else tf.concat([[-1], tf.shape(values)[2:]], 0)
    return tf.reshape(values, shape)[:count]


def _freed(shape: np.ndarray, result: Shape | None, rows: int) -> np.ndarray | None:
    if shape.ndim != 1 or not shape.size or shape[0] <= 0 or shape[0] % rows:
        return None
    rest = result[1:] if result and None not in result[1:] else shape[1:].tolist()
    return None if -1 in rest else np.array([-1, *rest], shape.dtype)


def _split(network: Network) -> tuple[Network, Network] | None:
    """Cut before the first convolution or matrix product, if a single row of fixed shape crosses there."""
    served = network.depends_on_inputs()
    heavy = [node.name for node in network.of_type(*CONVOLUTIONS, "MatMul") if node.name in served]
    trunk = network.descendants(heavy)
    before = served - trunk
    crossing = {edge for name in trunk for edge in data_inputs(network[name]) if node_name(edge) in before}
    if len(crossing) != 1 or not trunk.issuperset(map(node_name, network.outputs.values())):
        return None
    waist = crossing.pop()
    shape = known_shapes(network).get(waist)
    if not shape or shape[0] != 1 or None in shape:
        return None
    front = replace(network.copy(), outputs={"waist": waist})
    front.prune()
    rest = cut(network, {"waist": waist}, network.outputs)
    return front, replace(network.copy(), nodes=rest.nodes, inputs=rest.inputs, outputs=rest.outputs)


def _chained(front: Network, trunk: Network) -> Network:
    with flat_graph():
        inputs = placeholders(front.inputs)
        waist = tf.ensure_shape(embed(front, inputs)["waist"], trunk.inputs["waist"].shape)  # the loop forgets it
        outputs = embed(trunk, {"waist": waist})
        return capture(inputs, outputs, replace(trunk, weights=front.weights | trunk.weights))


def _was(layout: Layout) -> str:
    return "which was missing" if layout.unbatched else f"which was fixed at {layout.rows or 1}"


def _noted(network: Network, repair: str) -> Network:
    network.repairs.append(repair)
    return network
