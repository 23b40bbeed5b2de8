"""Take a whole sequence through a cell."""

from collections import defaultdict
from collections.abc import Mapping
from functools import partial, reduce

import numpy as np
import tensorflow as tf

from tfserve_export.passes.exact.recurrent.cell import (
    POINTWISE,
    Formula,
    Given,
    Linear,
    PlainLstm,
    Pointwise,
    as_lstm,
    parts_of,
)
from tfserve_export.passes.exact.recurrent.read import Recurrence

LOOP_FROM_ROWS = 2  # one row of an LSTM is a single op, whose product of several rows is slow on some CPUs
STEPS_IN_A_TURN = 8  # more would add nodes to load, and hardly any speed
# Remaining steps with no whole turn before them, one turn alone, and turns with few and with the most steps remaining.
LENGTHS_TO_TRY = frozenset({1, STEPS_IN_A_TURN - 1, STEPS_IN_A_TURN, STEPS_IN_A_TURN + 2, 3 * STEPS_IN_A_TURN - 1})

Gates = tuple[Linear, ...]  # those that read the same formulas, and so share their products
Weights = Mapping[tuple[Gates, Formula | None], tf.Tensor]  # the kernel for each formula, and under None the bias
States = dict[Given, tf.Tensor]


class Stepper:
    def __init__(self, recurrence: Recurrence) -> None:
        self._input, self._updates = recurrence.step_input, recurrence.updates
        self._wanted = list(dict.fromkeys(each.formula for each in recurrence.results))
        self._parts = parts_of([*self._wanted, *self._updates.values()])
        gives_only_states = set(self._wanted) <= set(self._updates.values())
        self.lstm = as_lstm(self._input, self._updates) if gives_only_states else None
        by_operands = defaultdict(list)
        for part in self.lstm.gates if self.lstm else self._parts:
            if isinstance(part, Linear):
                by_operands[frozenset(part.kernels), part.width].append(part)
        self._groups: list[Gates] = [tuple(gates) for gates in by_operands.values()]

    @property
    def weights(self) -> dict[tuple[Gates, Formula | None], np.ndarray]:
        weights: dict[tuple[Gates, Formula | None], np.ndarray] = {}
        for gates in self._groups:
            weights[gates, None] = np.hstack([gate.bias for gate in gates])
            weights |= {(gates, each): np.hstack([gate.kernels[each] for gate in gates]) for each in gates[0].kernels}
        return weights

    @property
    def batch_thresholds(self) -> set[int]:
        """The numbers of rows from which `run` takes another way."""
        return {LOOP_FROM_ROWS} if self.lstm else set()

    def run(self, sequence: tf.Tensor, states: States, weights: Weights) -> dict[Formula, tf.Tensor]:
        """Run the cell over a sequence.

        For each result's formula, a matrix with the rows of the first step, then those of the second, and so on.
        It may hold the last step alone, if no other is read.
        """
        loop = partial(self._in_a_loop, sequence, states, weights)
        if self.lstm:
            one_op = partial(self._in_one_op, self.lstm, sequence, states, weights)
            is_small = (tf.shape(sequence)[1] < LOOP_FROM_ROWS) & (tf.size(sequence) > 0)
            tables = tf.compat.v1.cond(is_small, one_op, loop, strict=True)
        else:
            tables = loop()
        return dict(zip(self._wanted, tables, strict=True))

    def _in_one_op(self, lstm: PlainLstm, sequence: tf.Tensor, states: States, weights: Weights) -> list[tf.Tensor]:
        no_peephole = tf.zeros(lstm.output.width)
        block = tf.raw_ops.BlockLSTMV2(
            seq_len_max=tf.shape(sequence, tf.int64)[0],
            x=sequence,
            cs_prev=states[lstm.memory],
            h_prev=states[lstm.output],
            w=tf.concat([weights[lstm.gates, self._input], weights[lstm.gates, lstm.output]], 0),
            wci=no_peephole,
            wcf=no_peephole,
            wco=no_peephole,
            b=weights[lstm.gates, None],
        )
        sequences = {self._updates[lstm.output]: block.h, self._updates[lstm.memory]: block.cs}
        return [tf.reshape(sequences[each], [-1, each.width]) for each in self._wanted]

    def _in_a_loop(self, sequence: tf.Tensor, states: States, weights: Weights) -> list[tf.Tensor]:
        """Several steps to a turn, and then the remaining ones singly."""
        length, (steps, rows) = sequence.shape[0], tf.unstack(tf.shape(sequence)[:2])
        size = min(length or STEPS_IN_A_TURN, STEPS_IN_A_TURN)
        inputs = tf.reshape(sequence, [-1, self._input.width])
        turns, remaining = steps // size, steps % size
        tables = [
            tf.TensorArray(tf.float32, turns + remaining, infer_shape=False, element_shape=[None, each.width])
            for each in self._wanted
        ]

        @tf.autograph.experimental.do_not_convert
        def turn(size: int, number: tf.Tensor, start: tf.Tensor, before: list, tables: list) -> tuple:
            count = size * rows
            block = inputs[start : start + count]
            after, values = self._steps(block, size, dict(zip(states, before, strict=True)), weights)
            tables = [table.write(number, each) for table, each in zip(tables, values, strict=True)]
            return number + 1, start + count, list(after.values()), tables

        carried = (0, 0, list(states.values()), tables)
        carried = tf.while_loop(lambda number, *_: number < turns, partial(turn, size), carried)
        if length is None or length % size:
            end = turns + remaining
            carried = tf.while_loop(lambda number, *_: number < end, partial(turn, 1), carried)
        return [table.concat() for table in carried[-1]]

    def _steps(self, block: tf.Tensor, size: int, states: States, weights: Weights) -> tuple[States, list[tf.Tensor]]:
        """`block` holds the inputs of `size` steps. They need no state, so they take one product together."""
        projected = {gates: tf.split(each, size) for gates, each in self._projected(block, weights).items()}
        history = []
        for step, step_input in enumerate(tf.split(block, size)):
            values = self._step(step_input, {gates: each[step] for gates, each in projected.items()}, states, weights)
            states = {state: values[self._updates[state]] for state in states}
            history.append(values)
        return states, [tf.concat([values[each] for values in history], 0) for each in self._wanted]

    def _projected(self, inputs: tf.Tensor, weights: Weights) -> dict[Gates, tf.Tensor]:
        """What the inputs and the bias add to the gates."""
        return {
            gates: tf.nn.bias_add(_product(inputs, weights[gates, self._input]), weights[gates, None])
            for gates in self._groups
            if self._input in gates[0].kernels
        }

    def _step(
        self, step_input: tf.Tensor, projected: Mapping[Gates, tf.Tensor], states: States, weights: Weights
    ) -> dict[Formula, tf.Tensor]:
        """The value of every formula in one step."""
        values: dict[Formula, tf.Tensor] = dict([(self._input, step_input), *states.items()])
        for part in self._parts:
            if isinstance(part, Pointwise):
                operands = (each if isinstance(each, np.ndarray) else values[each] for each in part.operands)
                values[part] = POINTWISE[part.op](*operands)
            elif isinstance(part, Linear) and part not in values:
                gates = next(each for each in self._groups if part in each)
                terms = [
                    _product(values[each], weights[gates, each]) for each in part.kernels if each is not self._input
                ]
                if gates in projected:
                    total = reduce(tf.add, terms, projected[gates])
                else:
                    total = tf.nn.bias_add(reduce(tf.add, terms), weights[gates, None])
                values |= zip(gates, tf.split(total, len(gates), 1) if len(gates) > 1 else [total], strict=True)
        return values


def _product(left: tf.Tensor, right: tf.Tensor) -> tf.Tensor:
    return tf.raw_ops.MatMul(a=left, b=right)
