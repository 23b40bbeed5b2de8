"""`mel` and `mfcc`, which give [bands, frames]. The proof holds them to librosa itself."""

from typing import Any, Generic, TypeVar

import numpy as np
import tensorflow as tf

from tfserve_export.config import steps
from tfserve_export.core.errors import InputError
from tfserve_export.core.extras import needs_extra
from tfserve_export.signature.steps.base import Step

with needs_extra("audio"):
    import librosa

_LEAST_POWER = 1e-10  # librosa's amin
_OF_THE_TRANSFORM = {"sr", "n_fft", "hop_length", "win_length", "window", "center", "pad_mode", "power"}
_OF_THE_BANDS = {"n_mels", "fmin", "fmax", "htk"}
MelKeys = TypeVar("MelKeys", bound=steps.Mel)


class MelStep(Step[MelKeys], Generic[MelKeys]):
    def __init__(self, settings: MelKeys) -> None:
        super().__init__(settings)
        if not settings.sr:
            raise InputError(f"preprocess: {settings.type} needs sr, the rate in Hz, unless the input is wav.")

    def apply(self, batch: tf.Tensor) -> tf.Tensor:
        return tf.transpose(self._bands(batch), [0, 2, 1])

    def expected(self, row: np.ndarray) -> np.ndarray:
        step = self.settings
        arguments = step.model_dump(include=_OF_THE_TRANSFORM | _OF_THE_BANDS)
        try:
            power = librosa.feature.melspectrogram(y=row, norm=self._norm_of_bands, **arguments)
        except librosa.ParameterError as cause:
            raise ValueError(str(cause)) from cause
        reference: Any = np.max if step.ref == "max" else step.ref
        return librosa.power_to_db(power, ref=reference, top_db=step.top_db) if step.db else power

    @property
    def _norm_of_bands(self) -> Any:
        return self.settings.norm

    def _bands(self, batch: tf.Tensor) -> tf.Tensor:
        """[rows, frames, bands]"""
        step = self.settings
        if batch.shape.rank != 2:
            raise ValueError("it needs one channel of samples for each row")
        if step.center:
            batch = tf.pad(batch, [[0, 0], [step.n_fft // 2] * 2], step.pad_mode.upper())
        window = librosa.filters.get_window(step.window, step.win_length or step.n_fft)
        # In float64, as librosa has it: decibels would magnify float32's rounding in the quiet bands.
        frames = tf.signal.frame(tf.cast(batch, tf.float64), step.n_fft, step.hop_length)
        spectrum = tf.signal.rfft(frames * librosa.util.pad_center(window, size=step.n_fft))
        power = tf.cast(tf.square(tf.math.real(spectrum)) + tf.square(tf.math.imag(spectrum)), tf.float32)
        arguments = step.model_dump(include={"sr", "n_fft", *_OF_THE_BANDS})
        weights = librosa.filters.mel(norm=self._norm_of_bands, **arguments)
        bands = (power if step.power == 2 else power ** (step.power / 2)) @ weights.T
        return self._in_decibels(bands) if step.db else bands

    def _in_decibels(self, power: tf.Tensor) -> tf.Tensor:
        """The reference and the floor go by each row's own peak."""
        step = self.settings
        decibels = tf.math.log(tf.maximum(power, _LEAST_POWER)) * float(10 / np.log(10))
        peak = tf.reduce_max(decibels, [1, 2], keepdims=True)
        if step.top_db is not None:
            decibels = tf.maximum(decibels, peak - step.top_db)
        return decibels - (peak if step.ref == "max" else float(10 * np.log10(max(float(step.ref), _LEAST_POWER))))


class MfccStep(MelStep[steps.Mfcc]):
    def apply(self, batch: tf.Tensor) -> tf.Tensor:
        step = self.settings
        orders, bands = np.arange(min(step.n_mfcc, step.n_mels)), np.arange(step.n_mels)[:, np.newaxis]
        cosines = 2 * np.cos(np.pi * orders * (bands + 0.5) / step.n_mels)
        if step.norm:
            cosines /= np.sqrt(np.where(orders, 2, 4) * step.n_mels)
        if step.lifter:
            cosines *= 1 + step.lifter / 2 * np.sin(np.pi * (orders + 1) / step.lifter)
        # Its sums of large decibels cancel, which float32 would not survive.
        coefficients = tf.cast(self._bands(batch), tf.float64) @ cosines
        return tf.transpose(tf.cast(coefficients, tf.float32), [0, 2, 1])

    def expected(self, row: np.ndarray) -> np.ndarray:
        step = self.settings
        return librosa.feature.mfcc(S=super().expected(row), n_mfcc=step.n_mfcc, norm=step.norm, lifter=step.lifter)

    @property
    def _norm_of_bands(self) -> Any:
        return self.settings.mel_norm
