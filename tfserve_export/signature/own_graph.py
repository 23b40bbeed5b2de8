"""Make graph code of a TensorFlow function that the user wrote."""

from collections.abc import Callable
from typing import Any

import tensorflow as tf

from tfserve_export.core.errors import InputError
from tfserve_export.core.own_code import running
from tfserve_export.graph.tensorflow_internals import eager_mode, with_variables_frozen


def called(what: str, function: Callable[[Any], Any], tensors: Any) -> Any:
    """`function(tensors)`, eagerly or in the default graph. `what` names it in errors."""
    with running(what):
        if tf.executing_eagerly():
            return function(tensors)
        try:
            return function(tensors)
        except RuntimeError:  # a plain graph cannot use a tensor or a variable that was made outside the function
            return _with_outer_values(what, function, tensors)


def _with_outer_values(what: str, function: Callable[[Any], Any], tensors: Any) -> Any:
    """Traced as a tf.function, which captures those values, and imported with them as constants."""
    specs = tf.nest.map_structure(lambda each: tf.TensorSpec(each.shape, each.dtype), tensors)
    with eager_mode():
        traced = tf.function(function, autograph=False).get_concrete_function(specs)
        if sum(each.dtype == tf.resource for each in traced.captured_inputs) > len(traced.variables):
            raise InputError(f"{what} uses a lookup table that is made outside of it. Make the table inside it.")
        frozen = with_variables_frozen(traced)
    feeds = dict(zip((each.name for each in frozen.inputs), tf.nest.flatten(tensors), strict=True))
    results = tf.graph_util.import_graph_def(
        frozen.graph.as_graph_def(), feeds, [each.name for each in frozen.outputs], name="own"
    )
    for result, stated in zip(results, traced.outputs, strict=True):
        result.set_shape(stated.shape)
    return tf.nest.pack_sequence_as(traced.structured_outputs, results)


def require_tensors_by_alias(what: str, result: Any) -> None:
    is_map = isinstance(result, dict) and result and all(isinstance(alias, str) for alias in result)
    if not is_map or any(not isinstance(each, tf.Tensor) or each.shape.rank == 0 for each in result.values()):
        raise InputError(f"{what} must return a dict of tensors, each with a row for each row, not {result!r:.80}.")
