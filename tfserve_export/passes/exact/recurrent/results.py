"""The results of a recurrent loop, from a run that knows of no mask.

A masked step changes no state. So each row's real steps are moved to its front, the run stops after the longest row,
and each step then looks up the latest real one. Padding that all rows share costs nothing.
"""

from collections.abc import Mapping

import tensorflow as tf

from tfserve_export.passes.exact.recurrent.read import LoopResult, Recurrence
from tfserve_export.passes.exact.recurrent.steps import Stepper, Weights


def results_of(
    recurrence: Recurrence, stepper: Stepper, operands: Mapping[str, tf.Tensor], weights: Weights
) -> list[tf.Tensor]:
    sequence = operands[recurrence.sequence]
    length, batch, features = recurrence.shape
    steps, rows = tf.unstack(tf.shape(sequence)[:2])
    mask = tf.reshape(operands[recurrence.mask][:steps], [steps, rows]) if recurrence.mask else None

    def initial(tensor: str | None, width: int) -> tf.Tensor:
        return operands[tensor] if tensor else tf.zeros([rows, width])

    def pick(table: tf.Tensor, step_numbers: tf.Tensor) -> tf.Tensor:
        """Each row of the batch reads its own part of a table that lists all rows, step after step."""
        return tf.gather(table, step_numbers * rows + tf.range(rows))

    if mask is not None:
        is_real = tf.cast(mask, tf.int32)
        seen, longest = tf.cumsum(is_real), tf.maximum(tf.reduce_max(tf.reduce_sum(is_real, 0)), 0)
        order = tf.math.top_k(tf.transpose(is_real) * steps - tf.range(steps), longest).indices
        sequence = pick(tf.reshape(sequence, [-1, features]), tf.transpose(order))
    states = {state: initial(tensor, state.width) for state, tensor in recurrence.initial.items()}
    tables = stepper.run(sequence, states, weights)

    def result(each: LoopResult) -> tf.Tensor:
        table, width = tables[each.formula], each.formula.width
        before, wanted = initial(each.initial, width), slice(None if each.form == "sequence" else -1, None)
        if mask is None and each.form == "sequence":
            values = tf.reshape(table, [steps, rows, width])
        elif mask is None:
            last = table[tf.maximum(tf.shape(table)[0] - rows, 0) :]
            values = tf.reshape(last, [tf.minimum(steps, 1), rows, width])
        else:
            values = pick(tf.concat([before, table], 0), (seen if each.is_held else seen * is_real)[wanted])
        # Reshaping states the sizes that are known, with an op that LiteRT has too.
        if each.form == "state":  # a sequence may have no steps
            return tf.reshape(tf.concat([before[None], values], 0)[-1], [batch or rows, width])
        return tf.reshape(values, [(length or steps) if each.form == "sequence" else 1, batch or rows, width])

    return [result(each) for each in recurrence.results]
