"""Make graph code of a TensorFlow function that the user wrote."""

from collections.abc import Callable
from functools import partial
from typing import Any

import tensorflow as tf

from tfserve_export.core.errors import InputError
from tfserve_export.core.own_code import running
from tfserve_export.core.tensors import Batch, Spec, as_array, each_row, joined
from tfserve_export.core.tolerance import Tolerance
from tfserve_export.graph.build import capture, flat_graph, placeholders
from tfserve_export.graph.network import Network
from tfserve_export.graph.nodes import as_shape
from tfserve_export.graph.rows import why_rows_may_mix
from tfserve_export.graph.tensorflow_internals import eager_mode, with_variables_frozen
from tfserve_export.signature.made_up import plain_rows

Function = Callable[[Any], Any]  # from a tensor, or a dict of them, to either


def called(what: str, function: Function, tensors: Any) -> Any:
    """`function(tensors)`, eagerly or in the default graph. `what` names it in errors."""
    with running(what):
        if tf.executing_eagerly():
            return function(tensors)
        build = partial(_in_graph, what, function)
        if _may_mix_rows_unseen(function, build, tensors):
            return _row_by_row(build, tensors)
        return build(tensors)


def _in_graph(what: str, function: Function, tensors: Any) -> Any:
    """Traced as a tf.function and imported, since in a plain graph `==` compares objects and nothing is captured."""
    specs = tf.nest.map_structure(lambda each: tf.TensorSpec(each.shape, each.dtype), tensors)
    with eager_mode():
        traced = tf.function(function, autograph=False).get_concrete_function(specs)
        has_tables = sum(each.dtype == tf.resource for each in traced.captured_inputs) > len(traced.variables)
        frozen = None if has_tables else with_variables_frozen(traced)
    if frozen is None:
        _require_the_same_in_a_plain_graph(what, function, specs, traced.graph)
        return function(tensors)
    feeds = dict(zip((each.name for each in frozen.inputs), tf.nest.flatten(tensors), strict=True))
    results = tf.graph_util.import_graph_def(
        frozen.graph.as_graph_def(), feeds, [each.name for each in frozen.outputs], name="own"
    )
    for result, stated in zip(results, traced.outputs, strict=True):
        result.set_shape(stated.shape)
    return tf.nest.pack_sequence_as(traced.structured_outputs, results)


def _require_the_same_in_a_plain_graph(what: str, function: Function, specs: Any, traced: tf.Graph) -> None:
    """A lookup table cannot be frozen, so it has to be made in the graph that is served."""
    with flat_graph() as plain:
        try:
            function(tf.nest.map_structure(lambda spec: tf.compat.v1.placeholder(spec.dtype, spec.shape), specs))
        except RuntimeError as cause:
            raise InputError(
                f"{what} uses a lookup table, so it cannot use a table, tensor or variable of its module. "
                "Make the table inside it, and the others too."
            ) from cause
    if _comparisons(plain) < _comparisons(traced):
        raise InputError(f"{what} uses a table, so it must write == as tf.equal, and != as tf.not_equal.")


def _comparisons(graph: tf.Graph) -> int:
    whole = graph.as_graph_def()
    nodes = [*whole.node, *(node for function in whole.library.function for node in function.node_def)]
    return sum(node.op in ("Equal", "NotEqual") for node in nodes)


def _may_mix_rows_unseen(function: Function, build: Function, tensors: Any) -> bool:
    """Whether rows are not shown to stay apart, as behind a threshold that no example reaches.

    Code that plainly mixes them is left for the proof to refuse, since a loop would hide that mistake.
    """
    given = tf.nest.flatten(tensors)
    if all(each.shape[:1].is_fully_defined() for each in given):  # in a loop over rows already
        return False
    specs = {f"in_{at}": Spec(each.dtype.name, as_shape(each.shape)) for at, each in enumerate(given)}
    example = {alias: plain_rows(spec) for alias, spec in specs.items()}
    with flat_graph():
        inputs = placeholders(specs)
        results = tf.nest.flatten(build(tf.nest.pack_sequence_as(tensors, list(inputs.values()))))
        if not all(isinstance(each, tf.Tensor) for each in results):  # which the caller reports
            return False
        network = capture(inputs, {f"out_{at}": each for at, each in enumerate(results)}, Network())
    if not why_rows_may_mix(network, example):
        return False

    def answer(rows: Batch) -> Batch:
        with eager_mode():
            replies = function(tf.nest.pack_sequence_as(tensors, [tf.constant(each) for each in rows.values()]))
            return {str(at): as_array(each.numpy()) for at, each in enumerate(tf.nest.flatten(replies))}

    try:
        alone = joined([answer(row) for row in each_row(example)])
        return not Tolerance().compare(actual=answer(example), expected=alone).faults
    except (ValueError, tf.errors.OpError):  # it does not take made-up rows
        return True


def _row_by_row(build: Function, tensors: Any) -> Any:
    def of_one(row: Any) -> Any:
        results = build(tf.nest.map_structure(lambda each: each[tf.newaxis], row))
        return tf.nest.map_structure(lambda each: each[0], results)

    dtypes = tf.nest.map_structure(lambda each: each.dtype, build(tensors))
    return tf.map_fn(of_one, tensors, fn_output_signature=dtypes, name="each_row")


def require_tensors_by_alias(what: str, result: Any) -> None:
    is_map = isinstance(result, dict) and result and all(isinstance(alias, str) for alias in result)
    if not is_map or any(not isinstance(each, tf.Tensor) or each.shape.rank == 0 for each in result.values()):
        raise InputError(f"{what} must return a dict of tensors, each with a row for each row, not {result!r:.80}.")
