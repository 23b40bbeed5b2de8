"""Run the unchanged network in a loop over the request. That is right for every network, and the slowest way."""

from collections.abc import Callable
from dataclasses import replace

import tensorflow as tf
from tensorflow.core.framework.node_def_pb2 import NodeDef

from tfserve_export.core.tensors import LENGTHS, Shape
from tfserve_export.graph.batching import Batching, Padding
from tfserve_export.graph.build import Tensors, capture, embed, flat_graph, placeholders
from tfserve_export.graph.execute import known_shapes
from tfserve_export.graph.network import Network, resource_name
from tfserve_export.graph.nodes import attr
from tfserve_export.graph.scan import scan

_SHAPE = "/shape"


def loop_over_rows(network: Network, *, for_litert: bool = False) -> Network:
    if network.batching.is_free:
        return network
    rows = _rows_in_a_turn(network.batching)
    how = "running it once for each row" if rows == 1 else f"padding requests to multiples of {rows} rows"
    result = looped(network, for_litert=for_litert)
    if rows > 1:
        result.batch_thresholds |= {rows + 1}  # from there on the loop takes a second turn
    for alias, padding in network.batching.padded.items():
        lengths = f"; {alias}{LENGTHS} says how much of each is real" if padding.has_lengths else ""
        result.repairs.append(f"Padded {alias} to the longest row of a request{lengths}.")
    return freed(result, f"Freed the batch axis, {as_it_was(network.batching)}, by {how}.")


def freed(network: Network, repair: str) -> Network:
    return replace(network, batching=Batching(), repairs=[*network.repairs, repair])


def as_it_was(batching: Batching) -> str:
    if batching.unbatched:
        return "which was missing"
    return "whose rows may mix" if batching.mixing and not batching.rows else f"which was fixed at {batching.rows or 1}"


def shapes_for_one_run(network: Network) -> dict[str, Shape | None]:
    """Those of every tensor, when the network is fed as many rows as it was built for."""
    fixed, batching = network.copy(), network.batching
    for alias, port in network.inputs.items():
        if port.shape and alias not in batching.unbatched:
            fixed.reshape_input(alias, (batching.rows or 1, *port.shape[1:]))
    return known_shapes(fixed)


def looped(network: Network, *, for_litert: bool = False) -> Network:
    batching, shapes = network.batching, shapes_for_one_run(network)
    rows = _rows_in_a_turn(batching)
    with flat_graph():
        inputs = placeholders(network.batched_inputs())
        handles = {f"{node.name}:0": _same_handle(node) for node in network.of_type("VarHandleOp")}
        count = tf.shape(next(iter(inputs.values())))[0]
        padded_count = (count + rows - 1) // rows * rows
        turns = tf.reshape(tf.range(padded_count) % tf.maximum(count, 1), [-1, rows])  # the row numbers of each
        copies = (batching.rows or 1) // rows

        @tf.autograph.experimental.do_not_convert
        def answer(turn: tf.Tensor) -> Tensors:
            fed = tf.tile(turn, [copies]) if copies > 1 else turn
            feeds = {
                alias: tf.gather(each, turn[0] if alias in batching.unbatched else fed)
                for alias, each in inputs.items()
            }
            outputs = embed(network, feeds, handles)
            if copies > 1:
                outputs = {alias: tf.split(each, copies)[0] for alias, each in outputs.items()}
            for alias in batching.padded:  # rows of different sizes can leave a loop only as bytes
                row = outputs[alias] if alias in batching.stacked else outputs[alias][0]
                outputs |= {alias: tf.io.serialize_tensor(row), alias + _SHAPE: tf.shape(row)}
            return outputs

        dtypes = {alias: network.dtype(tensor) for alias, tensor in network.outputs.items()}
        carried = (
            dtypes | dict.fromkeys(batching.padded, tf.string) | {each + _SHAPE: tf.int32 for each in batching.padded}
        )
        specs = _fixed_answers(network, shapes, copies) if for_litert else None
        if specs:
            by_turn = _scanned(answer, turns, specs)
        else:
            by_turn = tf.map_fn(answer, turns, fn_output_signature=carried, name="each_row")
        outputs = {}
        for alias, tensor in network.outputs.items():
            is_stacked, shape = alias in batching.stacked, shapes.get(tensor)
            padding = batching.padded.get(alias)
            if padding:
                outputs[alias] = _padded(by_turn[alias], by_turn[alias + _SHAPE], dtypes[alias], padding)
                if padding.has_lengths:
                    outputs[alias + LENGTHS] = by_turn[alias + _SHAPE][:, 0]
            else:
                outputs[alias] = by_turn[alias] if is_stacked else _row_after_row(by_turn[alias], rows, count)
            if shape is not None:  # a loop forgets it
                outputs[alias] = tf.ensure_shape(outputs[alias], (None, *shape[0 if is_stacked else 1 :]))
        return capture(inputs, outputs, network)


def _fixed_answers(network: Network, shapes: dict[str, Shape | None], copies: int) -> dict[str, tf.TensorSpec] | None:
    """What one turn gives, if every size is known before it runs."""
    specs = {}
    for alias, tensor in network.outputs.items():
        shape = tf.TensorShape(shapes.get(tensor))
        if alias in network.batching.padded or not shape.is_fully_defined():
            return None
        specs[alias] = tf.TensorSpec([shape[0] // copies, *shape[1:]] if copies > 1 else shape, network.dtype(tensor))
    return specs


def _scanned(answer: Callable[[tf.Tensor], Tensors], turns: tf.Tensor, specs: dict[str, tf.TensorSpec]) -> Tensors:
    """What `tf.map_fn` gives, but without its TensorArrays, which LiteRT lacks."""

    def turn(number: tf.Tensor, _: list[tf.Tensor]) -> tuple[list[tf.Tensor], list[tf.Tensor]]:
        answers = answer(tf.gather(turns, number))
        return [], [answers[alias] for alias in specs]

    count = tf.shape(turns)[0]
    blank = [tf.zeros([count, *spec.shape], spec.dtype) for spec in specs.values()]
    _, tables = scan(turn, stop=count, states=[], tables=blank)
    return dict(zip(specs, tables, strict=True))


def _padded(rows: tf.Tensor, shapes: tf.Tensor, dtype: tf.DType, padding: Padding) -> tf.Tensor:
    largest, value = (
        tf.reduce_max(shapes, 0),
        tf.constant(padding.value, dtype) if padding.value else tf.zeros([], dtype),
    )

    @tf.autograph.experimental.do_not_convert
    def pad(serialized: tf.Tensor) -> tf.Tensor:
        row = tf.io.parse_tensor(serialized, dtype)
        after = largest - tf.shape(row)
        return tf.raw_ops.PadV2(input=row, paddings=tf.stack([0 * after, after], 1), constant_values=value)

    return tf.map_fn(pad, rows, fn_output_signature=dtype, name="each_padding")


def _rows_in_a_turn(batching: Batching) -> int:
    """Where rows may mix, a network that takes several gets copies of one."""
    return 1 if batching.mixing or batching.padded else batching.rows or 1


def _same_handle(node: NodeDef) -> tf.Tensor:
    dtype, shape = attr(node, "dtype").type, attr(node, "shape").shape
    return tf.raw_ops.VarHandleOp(shared_name=resource_name(node), dtype=dtype, shape=shape)


def _row_after_row(by_turn: tf.Tensor, rows: int, count: tf.Tensor) -> tf.Tensor:
    """The request fails if a turn gives other than `rows` rows, since they would be taken for those of the next."""
    if by_turn.shape.rank is not None and by_turn.shape[1] == 1:
        return tf.squeeze(by_turn, 1)
    turns = tf.shape(by_turn)[0]
    is_static = by_turn.shape[2:].is_fully_defined()
    shape = [turns * rows, *by_turn.shape[2:]] if is_static else tf.concat([[turns * rows], tf.shape(by_turn)[2:]], 0)
    return tf.reshape(by_turn, shape)[:count]
