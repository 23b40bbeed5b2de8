"""A loop that collects a value in each turn, in a form that LiteRT runs with built-in ops on any number of rows.

The converter refuses a TensorArray, and a list whose items have a free size. So each table is a tensor that takes a
new item at its end and drops its first. No tensor changes its shape between turns, so LiteRT plans its memory once.
"""

from collections.abc import Callable, Sequence

import tensorflow as tf

# From the turn's number and the states: the new states, and an item for each table.
Turn = Callable[[tf.Tensor, list[tf.Tensor]], tuple[list[tf.Tensor], list[tf.Tensor]]]


def scan(
    turn: Turn, *, start: tf.Tensor | int = 0, stop: tf.Tensor, states: Sequence[tf.Tensor], tables: Sequence[tf.Tensor]
) -> tuple[list[tf.Tensor], list[tf.Tensor]]:
    """The states after the turns from `start` up to `stop`, and the tables, which end with those turns' items."""

    @tf.autograph.experimental.do_not_convert
    def body(number: tf.Tensor, states: list[tf.Tensor], tables: list[tf.Tensor]) -> tuple:
        after, items = turn(number, states)
        return number + 1, after, [_shifted(table, item) for table, item in zip(tables, items, strict=True)]

    _, states, tables = tf.while_loop(lambda number, *_: number < stop, body, (start, list(states), list(tables)))
    # The converter loses an output that comes straight from a loop.
    return [tf.identity(each) for each in states], [tf.identity(each) for each in tables]


def _shifted(table: tf.Tensor, item: tf.Tensor) -> tf.Tensor:
    shifted = tf.concat([table[1:], tf.expand_dims(item, 0)], 0)
    shifted.set_shape(table.shape)
    return shifted
