"""Tell a model that takes [steps, rows, ...] from one that takes its rows first."""

from dataclasses import replace

import tensorflow as tf

from tfserve_export.core.errors import ExportError, InputError
from tfserve_export.core.tolerance import Tolerance
from tfserve_export.graph.analysis.hints import is_stepped_through
from tfserve_export.graph.batching import Batching
from tfserve_export.graph.network import Network
from tfserve_export.graph.rows import why_rows_may_mix
from tfserve_export.passes.batch.arrange import put_rows_first
from tfserve_export.study.probe import probe
from tfserve_export.study.rows import faults_in_a_batch


def stated_time_major(network: Network) -> Batching:
    """For `model.batch=time_major`. Lengths and states keep their rows first, as they do in TensorFlow's RNNs."""
    shapes = {alias: port.shape or () for alias, port in network.inputs.items()}
    are_ids = {alias for alias, port in network.inputs.items() if not tf.as_dtype(port.dtype).is_floating}
    sequences = [alias for alias, shape in shapes.items() if len(shape) >= (2 if alias in are_ids else 3)]
    if not sequences:
        raise InputError("model.batch=time_major, but no input is declared as [steps, rows, ...].")
    return Batching(shapes[sequences[0]][1], time_major=frozenset(sequences))


def found_time_major(network: Network) -> Batching | None:
    """Where the graph steps along an input's first axis, carries values along it, and keeps its second axis apart."""
    stepped = [
        port for port in network.inputs.values() if len(port.shape or ()) > 1 and port.shape and port.shape[0] != 1
    ]
    with network.unchanged():
        takes_steps = any(is_stepped_through(network, port.tensor) for port in stepped)
    return with_rows_second(network) if takes_steps else None


def with_rows_second(network: Network) -> Batching | None:
    """The time-major reading, if values meet along the first axis and not along the second."""
    try:
        batching = stated_time_major(network)
        probed = probe(replace(network, batching=batching), {})
    except ExportError:
        return None
    as_declared = probed.batching.feeds(probed.trial.inputs)
    if not why_rows_may_mix(network, as_declared, len(as_declared[min(batching.time_major)])):
        return None
    arranged = put_rows_first(replace(network, batching=probed.batching))
    if batching.rows != 1 and faults_in_a_batch(arranged, probed.trial.inputs, Tolerance()) != []:
        return None
    return batching
