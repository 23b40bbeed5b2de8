"""`input=wav`: 16-bit PCM files, decoded in the graph."""

import io
import wave
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager

import numpy as np
import tensorflow as tf

from tfserve_export.config.inputs import WavSettings
from tfserve_export.core.description import RequestDescription
from tfserve_export.core.errors import InputError
from tfserve_export.core.tensors import Batch, Port, Spec
from tfserve_export.graph.build import Tensors
from tfserve_export.graph.examples import ROWS
from tfserve_export.graph.network import Network
from tfserve_export.graph.variety import Varied
from tfserve_export.signature.inputs.base import Input, InputSettings, SingleInput, chosen_input, require_numbers

ALIAS = "audio_bytes"
_SAMPLE_BYTES, _FULL_SCALE = 2, 2**15
_HEADER_BYTES = 44
_NOT_WAV = "The bytes are not a WAV file. In JSON, send an object with their base64 under b64"
MAX_BYTES = 32_000_000
_TOO_LARGE = f"The WAV file has more than {MAX_BYTES:,} bytes. Cut it to the part that the model hears"
_NO_SAMPLES = "The WAV file's header says that it has no samples. Write it to a file, and not to a pipe"
_CUT_SHORT = "The WAV file is cut short: it has fewer bytes than its header says"


def make(settings: InputSettings[WavSettings], network: Network) -> Input:
    ports = network.batched_inputs()
    into = chosen_input(settings.given, ports, least_rank=2)
    return WavFiles(settings, into, ports[into])


class WavFiles(SingleInput):
    def __init__(self, settings: InputSettings[WavSettings], into: str, port: Port) -> None:
        super().__init__(into, port)
        require_numbers(into, port)
        rate, stated = settings.given.sample_rate, settings.given.shape
        assert rate
        self._rate, self._steps = rate, settings.steps
        self._shape = stated if self._steps and isinstance(stated, tuple) else (port.shape or (None, None))[1:]
        self.specs = {ALIAS: Spec("string", (None,))}
        if None in self._shape:
            raise InputError(
                f"The model's input {into} {port} takes any length, but the rows of a batch need the same one. "
                f"Set it with input.shape, as in input.shape=[{rate}] for one second."
            )
        lengths = [size for size in self._shape if size and size > 1]
        if len(lengths) != 1 or not tf.as_dtype(port.dtype).is_floating:
            raise InputError(f"The model's input {into} is {port}, but input=wav gives one channel of floats in -1..1.")
        (self._length,) = lengths

    def convert(self, request: Tensors) -> Tensors:
        files = request[ALIAS]
        is_wav = tf.equal(tf.strings.substr(files, 0, 4), b"RIFF") & (tf.strings.length(files) >= _HEADER_BYTES)
        with _asserting(is_wav, _NOT_WAV), _asserting(tf.strings.length(files) <= MAX_BYTES, _TOO_LARGE):
            stated = tf.io.decode_raw(tf.strings.substr(files, 4, 4), tf.int32)
        # Writers disagree on whether the stated size counts the first eight bytes.
        with _asserting(tf.reshape(stated, [-1]) <= tf.strings.length(files), _CUT_SHORT):
            files = tf.identity(files)
        samples = tf.map_fn(self._decoded, files, fn_output_signature=tf.float32, name="each_sound")
        return self._after_steps(self._steps, tf.reshape(samples, [-1, *self._shape]))

    @tf.autograph.experimental.do_not_convert
    def _decoded(self, data: tf.Tensor) -> tf.Tensor:
        channels, rate = tf.audio.decode_wav(data)
        has_the_rate = _asserting(tf.equal(rate, self._rate), f"{self._other_rate}, which is in Hz:", rate)
        with has_the_rate, _asserting(tf.size(channels) > 0, _NO_SAMPLES):
            samples = tf.reduce_mean(channels[: self._length], 1)
        return tf.pad(samples, [[0, self._length - tf.size(samples)]])

    def expected(self, row: Batch) -> Batch:
        if len(row[ALIAS][0]) > MAX_BYTES:
            raise ValueError(_TOO_LARGE)
        try:
            with wave.open(io.BytesIO(row[ALIAS][0])) as sound:
                stated, data = sound.getparams(), sound.readframes(sound.getnframes())
        except (wave.Error, EOFError, RuntimeError) as cause:
            raise ValueError(f"it is not a 16-bit PCM WAV file ({cause or 'it ends early'})") from cause
        if stated.sampwidth != _SAMPLE_BYTES:
            raise ValueError(f"it has {8 * stated.sampwidth} bits for each sample, not 16")
        if stated.framerate != self._rate:
            raise ValueError(f"{self._other_rate}, which is {stated.framerate} Hz")
        if not stated.nframes:
            raise ValueError(_NO_SAMPLES)
        if len(data) < stated.nframes * stated.nchannels * _SAMPLE_BYTES:
            raise ValueError(_CUT_SHORT)
        samples = np.frombuffer(data, "<i2").reshape(-1, stated.nchannels)[: self._length].mean(1) / _FULL_SCALE
        padded = np.pad(samples, (0, self._length - len(samples)))
        rows = padded.astype(np.float32).reshape([1, *(size or 1 for size in self._shape)])
        return self._expected_after_steps(self._steps, rows)

    def describe(self) -> RequestDescription:
        return RequestDescription("WAV files", sample_rate=self._rate)

    def examples(self) -> Batch:
        return {ALIAS: np.array([self._sound(seed, 1, 0.5, 1) for seed in range(ROWS)], object)}

    def variety(self, for_the_model: Mapping[str, Sequence[Varied]]) -> Sequence[Varied]:
        sorts = [(1, 1, 1), (1, 0.01, 1), (1, 0, 1), (0.4, 0.5, 1), (1.7, 0.5, 1), (1, 0.8, 2), (0.8, 0.2, 2)]
        sounds = (self._sound(seed, *sort) for seed, sort in enumerate(sorts, ROWS))
        return [Varied({ALIAS: np.array([sound], object)}, is_usual=True) for sound in sounds]

    @property
    def _other_rate(self) -> str:
        return f"The model takes {self._rate} Hz (input.sample_rate). Resample the file from its own rate"

    def _sound(self, seed: int, share_of_length: float, volume: float, channels: int) -> bytes:
        """A noisy tone, with another pitch in each channel."""
        rng, times = np.random.default_rng(seed), np.arange(int(self._length * share_of_length))[:, np.newaxis]
        samples = 0.8 * np.sin(times * rng.uniform(0.02, 1, channels)) + rng.uniform(-0.2, 0.2, (len(times), channels))
        with wave.open(file := io.BytesIO(), "wb") as sound:
            sound.setparams((channels, _SAMPLE_BYTES, self._rate, 0, "NONE", ""))
            sound.writeframes((samples * volume * (_FULL_SCALE - 1)).astype("<i2").tobytes())
        return file.getvalue()


def _asserting(condition: tf.Tensor, *message: object) -> AbstractContextManager[None]:
    return tf.control_dependencies([tf.raw_ops.Assert(condition=tf.reduce_all(condition), data=list(message))])
