"""`input=wav`: WAV files, decoded and resampled in the graph."""

from collections.abc import Mapping, Sequence

import numpy as np
import tensorflow as tf

from tfserve_export.config.inputs import WavSettings
from tfserve_export.config.steps import Mel
from tfserve_export.core.description import RequestDescription
from tfserve_export.core.errors import InputError
from tfserve_export.core.tensors import Batch, Port, Spec
from tfserve_export.graph.build import Tensors
from tfserve_export.graph.examples import ROWS
from tfserve_export.graph.network import Network
from tfserve_export.graph.variety import Varied
from tfserve_export.images.reading import for_each_row
from tfserve_export.signature.inputs.base import Input, InputSettings, SingleInput, chosen_input, require_numbers
from tfserve_export.sound import limits, plain
from tfserve_export.sound.decode import read_header, read_samples
from tfserve_export.sound.resample import frames_needed, resampled

ALIAS = "audio_bytes"
_OTHER_RATES = {8000: 1, 44100: 0.5, 48000: 1.5}  # that the proof tries, each for that share of a clip


def make(settings: InputSettings[WavSettings], network: Network) -> Input:
    ports = network.batched_inputs()
    into = chosen_input(settings.given, ports, least_rank=2)
    return WavFiles(settings, into, ports[into])


class WavFiles(SingleInput):
    def __init__(self, settings: InputSettings[WavSettings], into: str, port: Port) -> None:
        super().__init__(into, port)
        require_numbers(into, port)
        assert settings.given.sample_rate
        self._rate = settings.given.sample_rate
        self._steps = [
            step.model_copy(update={"sr": step.sr or self._rate}) if isinstance(step, Mel) else step
            for step in settings.steps
        ]
        self._shape = self._shape_of_a_clip(settings.given)
        self._length = max(self._shape)
        self.specs = {ALIAS: Spec("string", (None,))}

    def convert(self, request: Tensors) -> Tensors:
        files = request[ALIAS]
        clips = for_each_row(lambda row: self._clip(tf.gather(files, row)), tf.size(files), tf.float32, "each_sound")
        return self._after_steps(self._steps, tf.reshape(clips, [-1, *self._shape]))

    def _clip(self, data: tf.Tensor) -> tf.Tensor:
        header = read_header(data)
        own = read_samples(data, header, frames_needed(header.rate, self._rate, self._length))
        samples = tf.cond(
            tf.equal(header.rate, self._rate), lambda: own, lambda: resampled(own, header.rate, self._rate)
        )
        samples = samples[: self._length]
        return tf.reshape(tf.pad(samples, [[0, self._length - tf.size(samples)]]), [self._length])

    def expected(self, row: Batch) -> Batch:
        samples = plain.load(row[ALIAS][0], self._rate, self._length)
        return self._expected_after_steps(self._steps, samples.reshape(1, *self._shape))

    def describe(self) -> RequestDescription:
        return RequestDescription("WAV files")

    def examples(self) -> Batch:
        return {ALIAS: np.array([self._sound(seed) for seed in range(ROWS)], object)}

    def variety(self, for_the_model: Mapping[str, Sequence[Varied]]) -> Sequence[Varied]:
        sounds = [self._sound(ROWS, volume=volume) for volume in (1, 0.01, 0)]
        sounds += [self._sound(ROWS + 1, share=share, channels=2) for share in (0.4, 1.7)]
        sounds += [self._sound(ROWS + 2, encoding=each) for each in limits.ENCODINGS]
        sounds += [self._sound(ROWS + 3, rate=rate, share=share) for rate, share in _OTHER_RATES.items()]
        return [Varied({ALIAS: np.array([sound], object)}, is_usual=True) for sound in sounds]

    def departs_from_training(self, row: Batch) -> bool:
        """Resampling is near to librosa's, and not the same."""
        return plain.sample_rate(row[ALIAS][0]) != self._rate

    def _shape_of_a_clip(self, given: WavSettings) -> tuple[int, ...]:
        """Before the steps."""
        length = round(given.duration * self._rate) if given.duration else None
        shape = (self.port.shape or (None, None))[1:]
        if not all(step.keeps_shape for step in self._steps):
            if isinstance(given.shape, tuple) and not length:
                shape = given.shape
            elif length or any(isinstance(step, Mel) for step in self._steps):
                shape = (length,)
        sizes = [size or length for size in shape]
        if None in sizes:
            raise InputError(
                f"Nothing says how long a clip for the model's input {self.into} {self.port} is, and the rows of a "
                "batch need one length. Set input.duration to the seconds that training cut or padded clips to."
            )
        lengths = [size for size in sizes if size and size > 1]
        if len(lengths) != 1 or not (self._steps or tf.as_dtype(self.port.dtype).is_floating):
            raise InputError(
                f"The model's input {self.into} is {self.port}, but input=wav gives one channel of floats in -1..1. "
                "If it takes a spectrogram, add the step mel or mfcc to preprocess."
            )
        if length not in (None, lengths[0]):
            raise InputError(f"input.duration gives {length} samples, but {self.into} takes {lengths[0]}.")
        return tuple(size or 1 for size in sizes)

    def _sound(
        self,
        seed: int,
        *,
        volume: float = 0.5,
        share: float = 1,
        channels: int = 1,
        rate: int | None = None,
        encoding: tuple[int, int] = (limits.PCM, 16),
    ) -> bytes:
        """A noisy tone, with another pitch in each channel, for that `share` of a clip's length."""
        rng, rate = np.random.default_rng(seed), rate or self._rate
        times = np.arange(max(int(self._length * share * rate / self._rate), 1))[:, np.newaxis]
        samples = 0.8 * np.sin(times * rng.uniform(0.02, 1, channels)) + rng.uniform(-0.2, 0.2, (len(times), channels))
        return plain.wav_file(samples * volume, rate, *encoding)
