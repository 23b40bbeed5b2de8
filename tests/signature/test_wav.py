"""input=wav."""

import io
import json
import wave
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf

from support import save_model, served, signature_of, v1
from tfserve_export import InputError

WAV = ["input=wav", "input.sample_rate=8000"]
SAMPLES = np.random.default_rng(0).integers(-32768, 32768, (90, 2), "int16")


def echo(*shape):
    return f"source={save_model(lambda: ({'x': (x := v1.placeholder(tf.float32, shape))}, {'y': x * 1}))}"


def sound(samples, rate=8000, width=2):
    with wave.open(file := io.BytesIO(), "wb") as stream:
        stream.setparams((samples.shape[1], width, rate, 0, "NONE", ""))
        stream.writeframes(samples.tobytes())
    return file.getvalue()


def with_tags(data):
    """As ffmpeg writes it, with a LIST chunk before the samples."""
    body = data[8:36] + b"LIST\x04\0\0\0INFO" + data[36:]
    return b"RIFF" + len(body).to_bytes(4, "little") + body


@pytest.mark.parametrize("shape", [(None, 64), (1, 64, 1), (64,)])
def test_channels_are_averaged_and_the_end_is_cut_or_padded(export, shape):
    result = export(echo(*shape), *WAV, *["model.batch=add"] * (len(shape) == 1))
    assert signature_of(result)[0] == {"audio_bytes": ("string", [None])}
    reply = served(result.path, audio_bytes=[sound(SAMPLES), with_tags(sound(SAMPLES[:10, :1].copy()))])["y"]
    expected = [SAMPLES[:64].mean(1), np.pad(SAMPLES[:10, 0], (0, 54))]
    np.testing.assert_allclose(reply.reshape(2, 64), np.array(expected) / 32768, atol=1e-7)


def test_bad_files_are_refused_each_by_its_cause(export, cli):
    files = {
        "a.wav": (sound(SAMPLES, 44100), "takes 8000 Hz"),
        "b.wav": (sound(SAMPLES)[:-100], "cut short"),
        "c.wav": (sound(SAMPLES)[:20], "not a WAV file"),
        "e.wav": (sound(SAMPLES[:0]) + sound(SAMPLES)[44:], "has no samples"),
        "f.wav": (sound(SAMPLES) + bytes(32_000_000), "more than 32,000,000 bytes"),
        "d.wav": (sound(SAMPLES, width=1), "16-bit"),
        "e.WAV": (sound(SAMPLES), None),
    }
    for name, (data, _) in files.items():
        Path(name).write_bytes(data)
    source = echo(None, 64)
    _, out, _ = cli("predict", export(source, *WAV).path, *files, "--json")
    for line, (_, cause) in zip(map(json.loads, out.splitlines()), files.values(), strict=True):
        assert cause in line["error"] if cause else "outputs" in line
    with pytest.raises(InputError, match="which is 44100 Hz"):
        export(source, *WAV, "verify.samples=a.wav")


def test_a_model_of_any_length_is_told_to_choose_one(export):
    source = echo(None, None)
    with pytest.raises(InputError, match=r"input.shape=\[8000\]"):
        export(source, *WAV)
    assert served(export(source, *WAV, "input.shape=[32]").path, audio_bytes=[sound(SAMPLES)])["y"].shape == (1, 32)
