"""Change a sound's rate in the graph, through its spectrum, with a filter shaped like that of librosa's soxr_hq."""

import tensorflow as tf

from tfserve_export.images.reading import walk

# Fitted to soxr's response: where it passes half, and how wide its edge is, as shares of the lower Nyquist frequency.
HALF_AT, EDGE = 0.95685, 0.0165
RINGING = 256  # samples at the lower rate, after which the filter has died down
_EUCLID_STEPS = 32


def frames_needed(own_rate: tf.Tensor, rate: int, count: int) -> tf.Tensor:
    """How many of a sound's frames the first `count` at the new rate depend on."""
    return (count * own_rate) // rate + _ringing(own_rate, rate)


def resampled(samples: tf.Tensor, own_rate: tf.Tensor, rate: int) -> tf.Tensor:
    """In float64, since a step that takes decibels would magnify float32's rounding in the quiet bands."""
    count = tf.size(samples, tf.int64)
    divisor = _greatest_divisor(own_rate, tf.constant(rate, tf.int64))
    # Padded to whole periods of both rates, and by enough that the end does not ring into the start.
    periods = (count + _ringing(own_rate, rate)) // (own_rate // divisor) + 1
    before, after = (tf.cast(periods * (each // divisor), tf.int32) for each in (own_rate, rate))
    spectrum = tf.signal.rfft(tf.cast(samples, tf.float64), [before])
    half = tf.cast(tf.minimum(before, after), tf.float64) / 2
    kept = spectrum[: tf.minimum(before, after) // 2 + 1]
    shares = tf.cast(tf.range(tf.size(kept)), tf.float64) / half
    gain = tf.math.erfc((shares - HALF_AT) / EDGE) / 2 * tf.cast(after, tf.float64) / tf.cast(before, tf.float64)
    result = tf.signal.irfft(kept * tf.cast(gain, tf.complex128), [after])
    return tf.cast(result[: (count * rate + own_rate // 2) // own_rate], tf.float32)


def _ringing(own_rate: tf.Tensor, rate: int) -> tf.Tensor:
    return RINGING * (own_rate // rate + 1)


def _greatest_divisor(one: tf.Tensor, other: tf.Tensor) -> tf.Tensor:
    divisor, _ = walk(lambda _, rest: rest > 0, lambda a, b: (b, a % b), [one, other], _EUCLID_STEPS)
    return tf.reshape(divisor, [])
