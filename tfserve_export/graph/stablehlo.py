"""Read StableHLO, the form in which JAX puts a whole network into one XlaCallModule op. Nothing here runs it.

MLIR's own parser reads the module, as it would for XLA, and its printer lists it. That puts each op at the start of a
line, whichever function, region or inner module holds it, and escapes the quotes and line breaks in every string.
"""

import re
import subprocess
import sys
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

from tfserve_export.graph.tensorflow_internals import mlir_library, stablehlo_library

Version = tuple[int, ...]

_PRINTER = Path(__file__).with_name("mlir_process.py")
_SECONDS_TO_PRINT = 120
_HEADER = re.compile(rb"ML\xefR.StableHLO_v(\d+)\.(\d+)\.\d+\x00", re.DOTALL)
# Every line gives its first word after the results, unless it only closes a region or labels a block.
_OP = re.compile(r'^ *+(?!\}|\^bb|$)(?:%[\w:]+(?:, %[\w:]+)* = )?("[^"\n]*"|[^\s(]*)', re.MULTILINE)
_PORTABLE_OP = re.compile(r'"?vhlo\.(\w+)_v\d+"?')
_TARGET = re.compile(r'call_target_name = (?:#vhlo\.string_v1<"([^"]*)">)?')
_RESULTS_OF_MAIN = re.compile(r"^  func\.func (?:public )?@main\(.*?^    return ?([^:\n]*)", re.MULTILINE | re.DOTALL)
_DYNAMIC_COMPOSITE = re.compile(r'"vhlo\.composite_v\d+".*[<x]\?x')
_COMPOSITE = re.compile(
    r'^(?P<results> *%[\w:]+ = )stablehlo\.composite "[^"]*" (?P<operands>[%\w#, ]*)'
    r"\{.*\bdecomposition = (?P<function>@[\w.$]+).*\} : ",
    re.MULTILINE,
)
_NARROW_TYPES = {"vhlo.f16_v1": "float16", "vhlo.bf16_v1": "bfloat16"}


@dataclass(frozen=True)
class Contents:
    ops: frozenset[str]  # by their names in StableHLO's specification; any other keeps its dialect and its quotes
    custom_calls: frozenset[str]
    has_tokens: bool  # which order side effects
    has_dynamic_composites: bool  # whose shapes TensorFlow resolves only from 2.22 on, which has no server yet
    narrow_types: frozenset[str]  # the 16-bit floats


@lru_cache(maxsize=8)
def contents(module: bytes) -> Contents | None:
    """What a module holds. None where TensorFlow cannot read it."""
    text = _printed(module)
    if text is None:
        return None
    return Contents(
        ops=frozenset(map(_plain_name, _OP.findall(text))),
        custom_calls=frozenset(target or "one without a name" for target in _TARGET.findall(text)),
        has_tokens="vhlo.token_v1" in text,
        has_dynamic_composites=bool(_DYNAMIC_COMPOSITE.search(text)),
        narrow_types=frozenset(name for spelling, name in _NARROW_TYPES.items() if spelling in text),
    )


def _printed(module: bytes, passes: str = "") -> str | None:
    command = [sys.executable, "-I", str(_PRINTER), mlir_library(), passes]
    try:
        done = subprocess.run(command, input=module, capture_output=True, timeout=_SECONDS_TO_PRINT, check=True)
    except subprocess.SubprocessError:
        return None
    return done.stdout.decode()


def _plain_name(word: str) -> str:
    portable = _PORTABLE_OP.fullmatch(word)
    return portable[1] if portable else word


@lru_cache(maxsize=8)
def arguments_returned(module: bytes) -> dict[int, int]:
    """For each result that is merely an argument handed back, the place of that argument."""
    try:
        plain = stablehlo_library().deserialize_portable_artifact_str(module)
    except ValueError:
        return {}
    found = _RESULTS_OF_MAIN.search(_printed(plain, "inline{default-pipeline=}") or "")
    results = found[1].strip().split(", ") if found else []
    return {place: int(name.removeprefix("%arg")) for place, name in enumerate(results) if name.startswith("%arg")}


def written_for(module: bytes) -> Version:
    """The oldest StableHLO, as major and minor number, that is sure to read the module. Empty if it does not say."""
    header = _HEADER.match(module)
    return (int(header[1]), int(header[2])) if header else ()


def own_version() -> Version:
    """The newest StableHLO that this TensorFlow reads."""
    return tuple(int(part) for part in stablehlo_library().get_current_version().split(".")[:2])


def rewritten_for(module: bytes, version: Version) -> bytes | None:
    """The same module for an older StableHLO. None where it uses something that came later."""
    library, held = stablehlo_library(), contents(module)
    try:
        plain = library.deserialize_portable_artifact_str(module)
        if held and "composite" in held.ops:
            plain = _with_composites_as_calls(plain)
        return library.serialize_portable_artifact_str(plain, f"{dotted(version)}.0")
    except ValueError:
        return None


def _with_composites_as_calls(plain: bytes) -> bytes:
    """By the specification, a composite means a call of its decomposition."""
    text = _printed(plain)
    if text is None:
        return plain
    return _COMPOSITE.sub(r"\g<results>func.call \g<function>(\g<operands>) : ", text).encode()


def dotted(version: Version) -> str:
    return ".".join(map(str, version))
