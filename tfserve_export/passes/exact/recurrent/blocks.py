"""Take a whole sequence through a cell on LiteRT: a loop over blocks of steps, around a loop over a block's steps.

XNNPACK packs a copy of the kernel for each product in the graph, so a cell that is written once stays in the cache,
and is faster than an unrolled one. But LiteRT copies a loop's tables in every turn. Two loops keep that cheap, as the
inner one has small tables and the outer one takes few turns.
"""

import tensorflow as tf

from tfserve_export.graph.scan import scan
from tfserve_export.passes.exact.recurrent.cell import Formula
from tfserve_export.passes.exact.recurrent.read import Recurrence
from tfserve_export.passes.exact.recurrent.steps import States, Stepper, Weights

Tensors = list[tf.Tensor]


class BlockStepper(Stepper):
    def __init__(self, recurrence: Recurrence) -> None:
        super().__init__(recurrence)
        # Under a mask, each row ends at a step of its own.
        every_step = {each.formula for each in recurrence.results if recurrence.mask or each.form == "sequence"}
        self._tabled = [each for each in self._wanted if each in every_step or each not in self._updates.values()]

    @property
    def batch_thresholds(self) -> set[int]:
        return set()

    def run(self, sequence: tf.Tensor, states: States, weights: Weights) -> dict[Formula, tf.Tensor]:
        steps, rows = tf.shape(sequence)[0], tf.shape(sequence)[1]
        size = _steps_in_a_block(steps)
        count = tf.maximum((steps + size - 1) // size, 1)
        skipped = count * size - steps  # at the start of the first block
        padded = tf.pad(sequence, [[skipped, 0], [0, 0], [0, 0]])
        blocks = tf.reshape(padded, [count, size * rows, self._input.width])
        # Shapes that are worked out inside a loop would make LiteRT plan its memory anew in each turn.
        rows_of_step = tf.reshape(tf.range(size * rows), [size, rows])
        blank_block = [tf.zeros([size, rows, each.width]) for each in self._tabled]

        def take_block(number: tf.Tensor, before: Tensors) -> tuple[Tensors, Tensors]:
            inputs = tf.gather(blocks, number)
            projected = self._projected(inputs, weights)
            # TensorFlow cannot import into the loop over rows a tensor that goes straight through two loops.
            with tf.control_dependencies([number]):
                kernels, row_numbers, blank, stop = tf.nest.map_structure(
                    tf.identity, (list(weights.values()), rows_of_step, blank_block, size)
                )
            inner_weights = dict(zip(weights, kernels, strict=True))

            def take_step(step: tf.Tensor, before: Tensors) -> tuple[Tensors, Tensors]:
                own = tf.gather(row_numbers, step)
                own_projected = {gates: tf.gather(each, own) for gates, each in projected.items()}
                own_states = dict(zip(states, before, strict=True))
                values = self._step(tf.gather(inputs, own), own_projected, own_states, inner_weights)
                return [values[self._updates[state]] for state in states], [values[each] for each in self._tabled]

            start = tf.maximum(skipped - number * size, 0)
            return scan(take_step, start=start, stop=stop, states=before, tables=blank)

        blank_tables = [tf.zeros([count, size, rows, each.width]) for each in self._tabled]
        last, tables = scan(take_block, stop=count, states=list(states.values()), tables=blank_tables)
        results = {
            self._updates[state]: each[: tf.minimum(steps, 1) * rows] for state, each in zip(states, last, strict=True)
        }
        for formula, table in zip(self._tabled, tables, strict=True):
            results[formula] = tf.reshape(table, [-1, formula.width])[skipped * rows :]
        return results


def _steps_in_a_block(steps: tf.Tensor) -> tf.Tensor:
    """The root of the length would copy least. Twice that gives the inputs' product more rows."""
    return tf.maximum(tf.cast(2 * tf.sqrt(tf.cast(steps, tf.float32)), tf.int32), 1)
