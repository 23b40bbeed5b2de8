"""Read a pickle or a joblib file as data: only what the caller lists is built, and nothing in the file runs."""

import bz2
import collections
import gzip
import io
import lzma
import math
import pickle
import zlib
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from tfserve_export.core.errors import InputError

MAX_BYTES = 200_000_000  # of the file, and of what it holds once decompressed
MAX_RANGE = 10_000_000
SUFFIXES = ".pkl", ".pickle", ".pk", ".p", ".joblib", ".jbl", ".sav", ".save", ".gz", ".z", ".bz2", ".xz", ".lzma"

_OPENERS: dict[bytes, Callable[[io.BytesIO], Any]] = {
    b"\x1f\x8b": gzip.open,
    b"BZh": bz2.open,
    b"\xfd7zXZ": lzma.open,
    b"\x5d\x00\x00": lzma.open,
}
_ZLIB = b"\x78\x01", b"\x78\x5e", b"\x78\x9c", b"\x78\xda"  # by the level of compression
_LZ4 = b"\x04\x22\x4d\x18"
_UNCOMPRESSED = b"\x80", b"ccopy_reg\n", b"ccopyreg\n"  # from protocol 2 on, and an object in protocol 0 or 1


class UnlistedName(InputError):
    """A pickle names a class or a function that the caller has not allowed."""

    def __init__(self, message: str, name: str = "") -> None:
        super().__init__(message)
        self.name = name


def starts_a_pickle(start: bytes) -> bool:
    """Whether a file's first bytes are those of a pickled object, or of a compression that joblib writes."""
    return start.startswith((*_UNCOMPRESSED, *_OPENERS, *_ZLIB, _LZ4))


def read_pickle(file: Path, allowed: Mapping[str, Any]) -> Any:
    """What the file holds. `allowed` maps each "module.Name" that it may use to what is built in its place.

    NumPy's arrays and Python's plain containers are always allowed. The file chooses the arguments and the
    attributes of what is listed, so list only what is harmless with any.
    """
    if not file.is_file():
        raise InputError(f"{file} is not a file.")
    with file.open("rb") as stream:
        return unpickle(stream.read(MAX_BYTES + 1), file, allowed)


def unpickle(content: bytes, file: Path, allowed: Mapping[str, Any]) -> Any:
    """Read a pickle that is only a part of `file`, with the limits of `read_pickle`."""
    try:
        return _DataUnpickler(io.BytesIO(_decompressed(content, file)), file, {**_ALWAYS, **allowed}).load()
    except InputError:
        raise
    except Exception as cause:  # a damaged pickle can fail in any way
        raise InputError(
            f"{file} is not a whole pickle or joblib file ({type(cause).__name__}: {cause}). Save it again."
        ) from cause


def _decompressed(content: bytes, file: Path) -> bytes:
    opener = next((each for magic, each in _OPENERS.items() if content.startswith(magic)), None)
    if content.startswith(_LZ4):
        raise InputError(f"{file} is compressed with LZ4, which is not read. Save it with compress=3, or without.")
    if len(content) <= MAX_BYTES and opener:
        content = opener(io.BytesIO(content)).read(MAX_BYTES + 1)
    elif len(content) <= MAX_BYTES and content.startswith(_ZLIB):
        content = zlib.decompressobj().decompress(content, MAX_BYTES + 1)
    if len(content) > MAX_BYTES:
        raise InputError(f"{file} holds more than the limit of {MAX_BYTES:,} bytes. Is it the right file?")
    return content


class _JoblibArray:
    """What joblib writes in an array's place. The values follow it in the file."""

    shape: tuple[int, ...]
    order: Any
    dtype: np.dtype
    numpy_array_alignment_bytes: int | None = None


class _DataUnpickler(pickle._Unpickler):
    """The unpickler that is written in Python, since only it lets joblib's arrays be read between two opcodes."""

    stack: list[Any]
    dispatch = dict(pickle._Unpickler.dispatch)

    def __init__(self, stream: io.BytesIO, file: Path, allowed: Mapping[str, Any]) -> None:
        super().__init__(stream, encoding="utf-8")
        self._stream, self._file, self._allowed = stream, file, allowed

    def find_class(self, module: str, name: str) -> Any:
        current = {"__builtin__": "builtins", "copy_reg": "copyreg"}.get(module, module)
        known = f"{current}.{name}".replace("numpy.core.", "numpy._core.")
        if known not in self._allowed:
            raise UnlistedName(
                f"{self._file} holds {module}.{name}, which is not among the things that are read from such a file. "
                "Nothing in it was run.",
                f"{module}.{name}",
            )
        return self._allowed[known]

    def _build(self) -> None:
        """Give an object its state. NumPy trusts a state to fit its memory, so it gets only checked ones."""
        target, state = self.stack[-2:]
        if callable(target):
            raise ValueError("it sets the attributes of a class or a function")
        if isinstance(target, np.dtype):
            self.stack[-1] = target.newbyteorder(state[1]).__reduce__()[2]
        elif isinstance(target, np.ndarray):
            shape, _, _, values = state[-4:]
            if isinstance(values, list) and len(values) != math.prod(shape):
                raise ValueError("an array has more or fewer values than its shape")
        super().load_build()  # type: ignore[misc]
        if isinstance(target, _JoblibArray):
            self.stack[-1] = self._array_after(target)

    dispatch[pickle.BUILD[0]] = _build  # type: ignore[assignment]

    def _array_after(self, stated: _JoblibArray) -> np.ndarray:
        if stated.dtype.hasobject:  # a pickle of its own, which joblib would load without any limits
            return _DataUnpickler(self._stream, self._file, self._allowed).load()
        if stated.numpy_array_alignment_bytes is not None:
            self._stream.read(self._stream.read(1)[0])
        values = self._stream.read(math.prod(stated.shape) * stated.dtype.itemsize)
        return _from_buffer(values, stated.dtype, stated.shape, stated.order)


def _dtype(code: str, *_: Any) -> np.dtype:
    dtype = np.dtype(code, copy=True)
    if dtype.kind not in "biufOSU":
        raise ValueError(f"it has an array of {dtype}, and only numbers and text are read")
    return dtype


def _empty_array(*_: Any) -> np.ndarray:
    return np.empty(0)


def _from_buffer(values: bytes, dtype: np.dtype, shape: tuple[int, ...], order: Any) -> np.ndarray:
    return np.frombuffer(values, dtype).reshape(shape, order=order).copy()


def _scalar(dtype: np.dtype, value: bytes) -> Any:
    return np.frombuffer(value, dtype)[0] if dtype.itemsize else dtype.type()


def _bytes(text: str = "", *_: Any) -> bytes:
    return text.encode("latin-1")


def _range(*limits: int) -> range:
    if len(range(*limits)) > MAX_RANGE:
        raise ValueError(f"it has a range of more than {MAX_RANGE:,} numbers")
    return range(*limits)


def _instance(kind: type, *_: Any) -> Any:
    """As protocols 0 and 1 make one."""
    return object.__new__(kind)


_PLAIN_TYPES = bool, dict, float, frozenset, int, list, object, set, slice, str, tuple
_NUMPY_TYPES = "bool_ float16 float32 float64 int8 int16 int32 int64 uint8 uint16 uint32 uint64"
_ALWAYS: dict[str, Any] = {
    **{f"builtins.{each.__name__}": each for each in _PLAIN_TYPES},
    **{f"numpy.{name}": getattr(np, name) for name in _NUMPY_TYPES.split()},
    "builtins.bytes": _bytes,
    "builtins.long": int,
    "builtins.range": _range,
    "builtins.unicode": str,
    "builtins.xrange": _range,
    "_codecs.encode": _bytes,
    "collections.Counter": collections.Counter,
    "collections.OrderedDict": collections.OrderedDict,
    "collections.defaultdict": collections.defaultdict,
    "copyreg._reconstructor": _instance,
    "joblib.numpy_pickle.NumpyArrayWrapper": _JoblibArray,
    "numpy.bool": np.bool_,
    "numpy.dtype": _dtype,
    "numpy.ndarray": _empty_array,  # the real one would take any bytes for pointers to objects
    "numpy._core.multiarray._reconstruct": _empty_array,
    "numpy._core.multiarray.scalar": _scalar,
    "numpy._core.numeric._frombuffer": _from_buffer,
    "sklearn.externals.joblib.numpy_pickle.NumpyArrayWrapper": _JoblibArray,
}
