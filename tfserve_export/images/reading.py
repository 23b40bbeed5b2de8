"""Read the bytes of one file in the graph. No read fails: past the end there are only zeros."""

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import tensorflow as tf

Count: TypeAlias = int | tf.Tensor  # int64, in which no sum of a file's 32-bit numbers overflows


def int64(value: Count | Sequence[int]) -> tf.Tensor:
    return tf.convert_to_tensor(value, tf.int64)


def length(data: tf.Tensor) -> tf.Tensor:
    return tf.cast(tf.strings.length(data), tf.int64)


def part(data: tf.Tensor, at: Count, size: Count) -> tf.Tensor:
    """Shorter than `size` where the file ends. A negative size takes all the rest."""
    return tf.strings.substr(data, tf.minimum(int64(at), length(data)), int64(size))


def starts_with(data: tf.Tensor, magic: bytes) -> tf.Tensor:
    return tf.equal(tf.strings.substr(data, 0, len(magic)), magic)


def has(data: tf.Tensor, at: Count, text: bytes) -> tf.Tensor:
    return tf.equal(part(data, at, len(text)), tf.constant(text))


def octets(data: tf.Tensor, at: Count, size: int) -> tf.Tensor:
    """int64 [size]."""
    return tf.cast(tf.io.decode_raw(part(data, at, size), tf.uint8, fixed_length=size), tf.int64)


def number(data: tf.Tensor, at: Count, size: int, *, little_endian: bool = True) -> tf.Tensor:
    """Unsigned."""
    weights = [256**place for place in range(size)]
    return tf.reduce_sum(octets(data, at, size) * (weights if little_endian else weights[::-1]))


def is_among(value: tf.Tensor, *choices: int | bytes) -> tf.Tensor:
    return tf.reduce_any(tf.equal(value[..., tf.newaxis], tf.constant(choices, value.dtype)), -1)


def walk(goes_on: Callable[..., tf.Tensor], step: Callable[..., Any], start: list[tf.Tensor], most: int) -> Any:
    """The state after at most `most` steps, so that no file can keep the server busy."""
    return tf.while_loop(
        lambda taken, state: (taken < most) & goes_on(*state),
        lambda taken, state: (taken + 1, list(step(*state))),
        (0, start),
        shape_invariants=(tf.TensorShape([]), [tf.TensorShape(None)] * len(start)),
        parallel_iterations=1,
    )[1]


def checked(value: tf.Tensor, condition: tf.Tensor, *message: str | tf.Tensor) -> tf.Tensor:
    """`value`, for ops that must not start unless the condition holds."""
    with tf.control_dependencies([tf.raw_ops.Assert(condition=condition, data=list(message))]):
        return tf.identity(value)


def pixel_check(pixels: tf.Tensor, max_pixels: int) -> tf.Operation:
    message = f"The image has more than {max_pixels} pixels (input.max_pixels):"
    return tf.raw_ops.Assert(condition=pixels <= max_pixels, data=[message, pixels])


def within_limit(data: tf.Tensor, pixels: tf.Tensor, max_pixels: int) -> tf.Tensor:
    with tf.control_dependencies([pixel_check(pixels, max_pixels)]):
        return tf.identity(data)


def for_each_row(convert: Callable[[tf.Tensor], tf.Tensor], count: tf.Tensor, dtype: tf.DType, name: str) -> tf.Tensor:
    """What `convert` gives for each row's number, stacked: tf.map_fn with fewer ops, which small images feel."""
    _, results = tf.while_loop(
        lambda row, _: row < count,
        lambda row, results: (row + 1, results.write(row, convert(row))),
        (0, tf.TensorArray(dtype, count)),
        parallel_iterations=32,
        name=name,
    )
    return results.stack()


def for_each_row_of_two_kinds(
    is_usual: tf.Tensor,
    *,
    usual: Callable[[tf.Tensor], tf.Tensor],
    other: Callable[[tf.Tensor], tf.Tensor],
    dtype: tf.DType,
    name: str,
) -> tf.Tensor:
    """As `for_each_row`, with a loop for each kind, so that the usual rows pay for none of the others' branches."""
    count = tf.size(is_usual)
    other_rows, usual_rows = tf.dynamic_partition(tf.range(count), tf.cast(is_usual, tf.int32), 2)
    results = _with_rows(tf.TensorArray(dtype, count), other_rows, other, name)
    return _with_rows(results, usual_rows, usual, f"{name}_usual").stack()


def _with_rows(
    results: tf.TensorArray, rows: tf.Tensor, convert: Callable[[tf.Tensor], tf.Tensor], name: str
) -> tf.TensorArray:
    count = tf.size(rows)

    def step(place: tf.Tensor, so_far: tf.TensorArray) -> tuple[tf.Tensor, tf.TensorArray]:
        row = tf.gather(rows, place)
        return place + 1, so_far.write(row, convert(row))

    return tf.while_loop(lambda place, _: place < count, step, (0, results), parallel_iterations=32, name=name)[1]
