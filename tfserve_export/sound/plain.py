"""What decoding and resampling should give, stated once more in NumPy. The tests hold this to libsndfile and soxr."""

import math
import struct
from typing import NamedTuple

import numpy as np

from tfserve_export.sound import limits
from tfserve_export.sound.resample import EDGE, HALF_AT, RINGING


def load(data: bytes, rate: int, count: int) -> np.ndarray:
    """The first `count` samples at that rate, with zeros after the end. Raises ValueError for a bad file."""
    fmt, raw = _chunks(data)
    encoding, channels, own_rate, bits = _format(fmt)
    if (encoding, bits) not in limits.ENCODINGS or not channels:
        raise ValueError(limits.OTHER_ENCODING)
    if not limits.LEAST_RATE <= own_rate <= limits.MOST_RATE:
        raise ValueError(limits.OTHER_RATE)
    ringing, frame_size = RINGING * (own_rate // rate + 1), channels * bits // 8
    frames = min(len(raw) // frame_size, count * own_rate // rate + ringing)
    if not frames:
        raise ValueError(limits.NO_SAMPLES)
    samples = _values(raw[: frames * frame_size], encoding, bits).reshape(frames, channels).mean(1)
    if own_rate != rate:
        samples = _resampled(samples, own_rate, rate, ringing)
    return np.pad(samples[:count], (0, max(count - len(samples), 0)))


def sample_rate(data: bytes) -> int:
    """The rate that a file was recorded at. Raises ValueError for a bad file."""
    fmt, _ = _chunks(data)
    return _format(fmt).rate


def wav_file(samples: np.ndarray, rate: int, encoding: int = limits.PCM, bits: int = 16) -> bytes:
    """From [frames, channels] in -1..1."""
    if encoding == limits.FLOAT:
        raw = samples.astype(f"<f{bits // 8}").tobytes()
    else:
        octets = (samples * (2**31 - 1)).astype("<i4").reshape(-1, 1).view(np.uint8)[:, 4 - bits // 8 :]
        raw = (octets ^ 128 if bits == 8 else octets).tobytes()
    frame_size = samples.shape[1] * bits // 8
    fmt = struct.pack("<IHHIIHH", 16, encoding, samples.shape[1], rate, rate * frame_size, frame_size, bits)
    body = b"WAVEfmt " + fmt + b"data" + struct.pack("<I", len(raw)) + raw
    return b"RIFF" + struct.pack("<I", len(body)) + body


class _Format(NamedTuple):
    encoding: int
    channels: int
    rate: int
    bits: int


def _format(fmt: bytes) -> _Format:
    tag, channels, rate, bits, subformat = struct.unpack_from("<HHI6xH8xH", fmt.ljust(26, b"\0"))
    return _Format(subformat if tag == limits.EXTENSIBLE else tag, channels, rate, bits)


def _chunks(data: bytes) -> tuple[bytes, bytes]:
    """The format and the samples."""
    if (data[:4], data[8:12]) != (b"RIFF", b"WAVE"):
        raise ValueError(limits.NOT_WAV)
    if len(data) > limits.MAX_BYTES:
        raise ValueError(limits.TOO_LARGE)
    found: dict[bytes, tuple[int, int]] = {}
    at = 12
    for _ in range(limits.MAX_CHUNKS):
        if at + 8 > len(data) or {b"fmt ", b"data"} <= found.keys():
            break
        name, size = struct.unpack_from("<4sI", data, at)
        found[name] = at + 8, size
        at += 8 + size + size % 2
    if not {b"fmt ", b"data"} <= found.keys():
        raise ValueError(limits.NO_CHUNKS)
    (start, size), whole = found[b"data"], int.from_bytes(data[4:8], "little")
    if size >= limits.OPEN_SIZE or (size == 0 and not start - 8 < whole < limits.OPEN_SIZE):
        size = len(data) - start
    if start + size > len(data):
        raise ValueError(limits.CUT_SHORT)
    return data[found[b"fmt "][0] :][:26], data[start : start + size]


def _values(raw: bytes, encoding: int, bits: int) -> np.ndarray:
    if encoding == limits.FLOAT:
        return np.frombuffer(raw, f"<f{bits // 8}").astype(np.float32)
    octets = np.frombuffer(raw, np.uint8).reshape(-1, bits // 8)
    signed = octets ^ 128 if bits == 8 else octets
    return np.pad(signed, [(0, 0), (4 - bits // 8, 0)]).view("<i4")[:, 0].astype(np.float32) / 2**31


def _resampled(samples: np.ndarray, own_rate: int, rate: int, ringing: int) -> np.ndarray:
    period = own_rate // math.gcd(own_rate, rate)
    before = ((len(samples) + ringing) // period + 1) * period
    after, shorter = before * rate // own_rate, min(before, before * rate // own_rate)
    gain = [math.erfc((2 * index / shorter - HALF_AT) / EDGE) / 2 for index in range(shorter // 2 + 1)]
    spectrum = np.fft.rfft(samples.astype(float), before)[: len(gain)] * gain
    result = np.fft.irfft(spectrum, after) * after / before
    return result[: math.floor(len(samples) * rate / own_rate + 0.5)].astype(np.float32)
