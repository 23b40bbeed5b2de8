"""JSON to tensors and back, as TensorFlow Serving does it, with its quirks and its error texts."""

import base64
import binascii
import json
import math
import re
from collections.abc import Iterator
from typing import Any

import numpy as np

from tfserve_export.core.tensors import Spec

MAX_NESTING = 32
_SHOWN = 256  # characters of a value in an error
_STRING = r'"[^"\\]*+(?:\\.[^"\\]*+)*+"?'
_NOT_PUNCTUATION = bytes(set(range(256)) - set(b"[]{},"))
_SHORT_CONSTANT = re.compile(_STRING + r"|(Inf\b|-NaN)", re.DOTALL)
_BASE64 = re.compile(r"(?:[A-Za-z0-9+/]{4})*+(?:[A-Za-z0-9+/]{2}(?:==)?|[A-Za-z0-9+/]{3}=?)?")
_TYPE_NAMES = {"float32": "float", "float64": "double", "float16": "half"}
# The server checks the narrow integers against int32, and then wraps them.
_CHECKED_AS = dict.fromkeys(("int8", "uint8", "int16", "int32"), "int32")
_CHECKED_AS |= {dtype: dtype for dtype in ("uint32", "int64", "uint64")}
JSON_DTYPES = frozenset({"float32", "float64", "bool", "string", *_CHECKED_AS})


class RequestError(Exception):
    """A refusal, with the name of its gRPC status code."""

    def __init__(self, message: str, code: str = "INVALID_ARGUMENT") -> None:
        super().__init__(message)
        self.code = code


def parse(body: bytes, *, alone: bool = False) -> Any:
    """The server ignores what follows the document; with `alone`, that is refused."""
    text = body.decode(errors="surrogateescape").lstrip(" \t\r\n")
    if not text:
        raise RequestError("JSON Parse error: The document is empty")
    if _is_too_deep(text):
        raise RequestError(f"JSON Parse error: nested more than {MAX_NESTING} levels deep")
    if "Inf" in text or "-NaN" in text:
        text = _SHORT_CONSTANT.sub(_spelled_for_python, text)
    decoder = json.JSONDecoder(object_pairs_hook=_first_wins, parse_float=_finite)
    try:
        return decoder.decode(text) if alone else decoder.raw_decode(text)[0]
    except ValueError as cause:
        raise RequestError(f"JSON Parse error: {cause}") from cause


def parse_object(body: bytes) -> dict[str, Any]:
    document = parse(body)
    if not isinstance(document, dict):
        raise RequestError(f"{shown(document)} Is not object")
    return document


def outer_lengths(body: bytes, above: int) -> Iterator[int]:
    """The lengths `above` that number, of the lists that lie in no other: a request's rows, in any of its forms.

    Nothing is parsed, since millions of rows take seconds and gigabytes as Python's objects.
    """
    if body.count(b",") < above:
        return
    marks = _punctuation(body.decode(errors="replace"))
    edges = np.flatnonzero(np.diff(_depths(marks, "[", "]") > 0, prepend=False, append=False))
    spans = edges.reshape(-1, 2)
    for start, end in spans[spans[:, 1] - spans[:, 0] > above]:
        inside = marks[start:end]
        length = 1 + int(np.count_nonzero((inside == ord(",")) & (_depths(inside, "[{", "]}") == 1)))
        if length > above:
            yield length


def to_array(value: Any, spec: Spec) -> np.ndarray:
    shape = _shape_of_first_items(value)
    leaves = list(_leaves(value, shape, 0))
    if spec.dtype not in JSON_DTYPES and leaves:
        raise RequestError(f"Conversion of {shown(leaves[0])} to type: {_type_name(spec)}", "UNIMPLEMENTED")
    if spec.dtype == "string":
        return spec.array([to_bytes(leaf, spec) for leaf in leaves]).reshape(shape)
    _require_numbers(leaves, spec)
    try:
        with np.errstate(over="ignore"):
            return np.array(leaves, _CHECKED_AS.get(spec.dtype, spec.dtype)).astype(spec.dtype).reshape(shape)
    except OverflowError as cause:
        raise RequestError("JSON Parse error: Number too big to be stored in double.") from cause


def is_binary(value: Any) -> bool:
    return isinstance(value, dict) and len(value) == 1 and isinstance(value.get("b64"), str)


def is_text(values: np.ndarray) -> bool:
    """Whether it holds no bytes but valid UTF-8."""
    return values.dtype != object or all(each.decode(errors="ignore").encode() == each for each in values.flat)


def to_bytes(value: Any, spec: Spec = Spec("string", ())) -> bytes:  # noqa: B008 - a frozen value
    if isinstance(value, str):
        try:
            return value.encode(errors="surrogateescape")
        except UnicodeEncodeError as cause:
            raise RequestError("JSON Parse error: The surrogate pair in string is invalid.") from cause
    if not isinstance(value, dict):
        raise _wrong_type(value, spec)
    if not is_binary(value):
        raise RequestError(f"{shown(value)} not formatted correctly for base64 data")
    text = "".join(value["b64"].split())
    if not _BASE64.fullmatch(text):
        raise RequestError("Unable to base64 decode")
    return binascii.a2b_base64(text + "==")


def shown(value: Any) -> str:
    text = json.dumps(value)
    return f"JSON Value: {text}" if len(text) <= _SHOWN else f"JSON Value: {text[:_SHOWN]}..."


def to_json(values: np.ndarray, *, binary: bool = False) -> Any:
    if values.dtype == object:
        convert_each = np.frompyfunc(as_b64 if binary else _text, 1, 1)
        return np.asarray(convert_each(values), object).tolist()
    if values.dtype.name not in JSON_DTYPES:
        raise RequestError(
            f"Conversion of tensor type: {_TYPE_NAMES.get(values.dtype.name, values.dtype.name)} to JSON",
            "UNIMPLEMENTED",
        )
    if values.dtype != np.float32:
        return values.tolist()
    # Six digits where they read back as the same float32, else nine.
    numbers = values.ravel().tolist()
    short = np.array([float(f"{number:g}") for number in numbers])
    for index in np.flatnonzero(short.astype(np.float32) != values.ravel()):
        short[index] = float(f"{numbers[index]:.9g}")
    return short.reshape(values.shape).tolist()


def dumps(document: Any) -> bytes:
    """Write JSON as the server does: NaN and Infinity bare, and text as the bytes that it was."""
    return json.dumps(document, ensure_ascii=False).encode(errors="surrogateescape")


def _is_too_deep(text: str) -> bool:
    if text.count("[") + text.count("{") <= MAX_NESTING:  # spares each line of JSON Lines the scan
        return False
    return int(_depths(_punctuation(text), "[{", "]}").max(initial=0)) > MAX_NESTING


def _punctuation(text: str) -> np.ndarray:
    """The brackets and commas outside strings, as bytes."""
    outside_strings = re.sub(_STRING, "", text, flags=re.DOTALL).encode(errors="ignore")
    return np.frombuffer(outside_strings.translate(None, _NOT_PUNCTUATION), np.uint8)


def _depths(marks: np.ndarray, opening: str, closing: str) -> np.ndarray:
    """How deep the text is after each mark."""
    steps = np.zeros(256, np.int8)
    steps[list(opening.encode())], steps[list(closing.encode())] = 1, -1
    return steps[marks].cumsum(dtype=np.int32)


def _first_wins(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """Of two members with one name the server takes the first, and Python the last."""
    members: dict[str, Any] = {}
    for name, value in pairs:
        members.setdefault(name, value)
    return members


def _spelled_for_python(match: re.Match[str]) -> str:
    """A string is matched only so that nothing inside it is, and stays as it was."""
    return {"Inf": "Infinity", "-NaN": "NaN"}.get(match[1], match[0])


def _shape_of_first_items(value: Any) -> list[int]:
    shape = []
    while isinstance(value, list):
        shape.append(len(value))
        value = value[0] if value else None
    return shape


def _require_numbers(leaves: list[Any], spec: Spec) -> None:
    """The server takes an integer for a float, but neither 3.0 for an integer nor 1 for true."""
    if spec.dtype in _CHECKED_AS:
        limits = np.iinfo(_CHECKED_AS[spec.dtype])
        least, most = limits.min, limits.max
        misfits = (leaf for leaf in leaves if type(leaf) is not int or not least <= leaf <= most)
    else:
        types = (bool,) if spec.dtype == "bool" else (int, float)
        misfits = (leaf for leaf in leaves if type(leaf) not in types)
    for leaf in misfits:
        raise _wrong_type(leaf, spec)


def _finite(text: str) -> float:
    number = float(text)
    if math.isinf(number):
        raise ValueError("Number too big to be stored in double.")
    return number


def _leaves(value: Any, shape: list[int], level: int) -> Iterator[Any]:
    is_list, should_be_list = isinstance(value, list), level < len(shape)
    if is_list != should_be_list:
        raise RequestError(
            f"{shown(value)} found at incorrect level: {level + 1} in the JSON DOM. Expected at level: {len(shape)}"
        )
    if not is_list:
        yield value
    elif len(value) != shape[level]:
        raise RequestError(
            f"Encountered list at unexpected size: {len(value)} at level: {level} expected size: {shape[level]}"
        )
    elif level + 1 == len(shape):
        yield from value
    else:
        for each in value:
            yield from _leaves(each, shape, level + 1)


def _wrong_type(value: Any, spec: Spec) -> RequestError:
    kinds = {str: "String", type(None): "Null", dict: "Object", list: "Array", bool: str(value)}
    return RequestError(
        f"{shown(value)} Type: {kinds.get(type(value), 'Number')} is not of expected type: {_type_name(spec)}"
    )


def _type_name(spec: Spec) -> str:
    return _TYPE_NAMES.get(spec.dtype, spec.dtype)


def as_b64(data: bytes) -> dict[str, str]:
    return {"b64": base64.b64encode(data).decode()}


def _text(data: bytes) -> str:
    return data.decode(errors="surrogateescape")
