"""input=wav."""

import io
import json
import wave
from pathlib import Path

import librosa
import numpy as np
import pytest
import soundfile
import tensorflow as tf

from support import fails, save_model, served, signature_of, v1
from tfserve_export import InputError
from tfserve_export.signature.steps.spectrogram import MelStep
from tfserve_export.sound import plain

WAV = ["input=wav", "input.sample_rate=8000"]
SAMPLES = np.random.default_rng(0).integers(-32768, 32768, (90, 2), "int16")
NOISE = np.random.default_rng(1).uniform(-0.9, 0.9, (6000, 2))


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


@pytest.mark.slow_except("shape0")
@pytest.mark.parametrize("shape", [(None, 64), (1, 64, 1), (64,)])
def test_channels_are_averaged_and_the_end_is_cut_or_padded(export, shape):
    result = export(echo(*shape), *WAV, *["model.batch=add"] * (len(shape) == 1))
    assert signature_of(result)[0] == {"audio_bytes": ("string", [None])}
    reply = served(result.path, audio_bytes=[sound(SAMPLES), with_tags(sound(SAMPLES[:10, :1].copy()))])["y"]
    expected = [SAMPLES[:64].mean(1), np.pad(SAMPLES[:10, 0], (0, 54))]
    np.testing.assert_allclose(reply.reshape(2, 64), np.array(expected) / 32768, atol=1e-7)


def test_bad_files_are_refused_each_by_its_cause(export, cli):
    files = {
        "a.wav": (sound(SAMPLES, 500), "rate is not between"),
        "b.wav": (sound(SAMPLES)[:-100], "cut short"),
        "c.wav": (b"ID3" + bytes(60), "not a WAV file"),
        "d.wav": (written(NOISE, subtype="ULAW"), "compressed"),
        "e.wav": (sound(SAMPLES[:0]), "has no samples"),
        "f.wav": (sound(SAMPLES) + bytes(32_000_000), "more than 32,000,000 bytes"),
        "g.wav": (sound(SAMPLES)[:20], "lacks its format or its samples"),
        "e.WAV": (sound(SAMPLES), None),
    }
    for name, (data, _) in files.items():
        Path(name).write_bytes(data)
    source = echo(None, 64)
    _, out, _ = cli("predict", export(source, *WAV).path, *files, "--json")
    for line, (_, cause) in zip(map(json.loads, out.splitlines()), files.values(), strict=True):
        assert cause in line["error"] if cause else "outputs" in line
    with pytest.raises(InputError, match="rate is not between"):
        export(source, *WAV, "verify.samples=a.wav")


def test_a_model_of_any_length_is_told_to_choose_one(export):
    source = echo(None, None)
    with pytest.raises(InputError, match=r"Set input\.duration"):
        export(source, *WAV)
    assert served(export(source, *WAV, "input.duration=0.004").path, audio_bytes=[sound(SAMPLES)])["y"].shape == (1, 32)


def written(samples, rate=8000, subtype="PCM_16", kind="WAV"):
    soundfile.write(file := io.BytesIO(), samples, rate, subtype, format=kind)
    return file.getvalue()


def loaded(data, length):
    return librosa.util.fix_length(librosa.load(io.BytesIO(data), sr=8000)[0], size=length)


@pytest.mark.slow
def test_every_encoding_layout_and_rate_against_librosa(export):
    path, plain = export(echo(None, 900), *WAV).path, written(NOISE)
    subtypes = ["PCM_U8", "PCM_16", "PCM_24", "PCM_32", "FLOAT", "DOUBLE"]
    files = [written(NOISE, subtype=subtype, kind=kind) for subtype in subtypes for kind in ("WAV", "WAVEX")]
    np.testing.assert_allclose(served(path, audio_bytes=files)["y"], [loaded(each, 900) for each in files], atol=1e-7)
    layouts = [plain[:12] + b"odd \1\0\0\0x\0" + plain[36:] + plain[12:36]]
    layouts += [b"RIFF" + size + plain[8:40] + size + plain[44:] for size in (b"\xff" * 4, b"\0\xf0\xff\x7f", bytes(4))]
    np.testing.assert_allclose(served(path, audio_bytes=layouts)["y"], [loaded(plain, 900)] * 4, atol=1e-7)
    for rate in (4000, 11025, 44100, 48000):
        for data in (written(NOISE, rate), written(NOISE[:300], rate)):
            (found,), wanted = served(path, audio_bytes=[data])["y"], loaded(data, 900)
            assert np.linalg.norm((found - wanted)[5:]) < 0.002 * np.linalg.norm(wanted), rate
            np.testing.assert_allclose(found[:5], wanted[:5], atol=0.03)


BANDS = {"n_fft": 256, "hop_length": 100, "n_mels": 20}
OTHER = {"win_length": 200, "window": "hamming", "pad_mode": "reflect", "htk": True, "fmin": 50, "power": 1}


@pytest.mark.slow_except("mel")
@pytest.mark.parametrize(
    ("steps", "features"),
    [
        (
            [{"type": "mel", "db": True, "ref": "max", **BANDS, **OTHER}, "transpose"],
            lambda y: librosa.power_to_db(librosa.feature.melspectrogram(y=y, sr=8000, **BANDS, **OTHER), ref=np.max).T,
        ),
        (
            [{"type": "mfcc", "n_mfcc": 9, "lifter": 4, **BANDS}, "mean"],
            lambda y: librosa.feature.mfcc(y=y, sr=8000, n_mfcc=9, lifter=4, **BANDS).mean(1),
        ),
    ],
    ids=["mel", "mfcc"],
)
def test_features_are_librosas(export, monkeypatch, steps, features):
    files = [written(NOISE), written(NOISE[:700] / 100), written(np.sin(np.arange(2000)) / 2)]
    wanted = np.array([features(loaded(each, 2000)) for each in files])
    arguments = [echo(None, *wanted.shape[1:], 1), *WAV, "input.duration=0.25"]
    reply = served(export(*arguments, preprocess=steps).path, audio_bytes=files)
    np.testing.assert_allclose(reply["y"][..., 0], wanted, atol=1e-3)
    right = MelStep._in_decibels
    monkeypatch.setattr(MelStep, "_in_decibels", lambda self, power: right(self, power) + 0.1)
    with fails("parity.differs"):
        export(*arguments, preprocess=steps)


def test_the_rate_is_found_behind_another_chunk():
    usual = plain.wav_file(np.zeros((8, 1)), 22050)
    with_junk = usual[:12] + b"JUNK\x04\0\0\0\0\0\0\0" + usual[12:]
    assert plain.sample_rate(usual) == plain.sample_rate(with_junk) == 22050
