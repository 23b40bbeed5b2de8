"""The releases of TensorFlow Serving, and their ops and attributes, from the tables of scripts/make_op_table.py."""

import json
import re
from dataclasses import dataclass
from functools import cache
from pathlib import Path

RELEASES = ("2.15.1", "2.16.1", "2.17.0", "2.17.1", "2.18.0", "2.18.1", "2.19.0", "2.19.1", "2.20.0", "2.21.0")
DEFAULT_RELEASE = RELEASES[-1]
ENABLE_XLA = "--xla_cpu_compilation_enabled=true"  # a server starts without XLA
WEBP_SINCE = "2.20"  # no table shows it: DecodeImage is older than its WebP
# Servers before 2.20 link TensorFlow Text 2.12.1 (tensorflow/serving#4057). These are the ops that it has gained since.
_NEWER_TEXT_SINCE = "2.20"
_NEWER_TEXT_OPS = frozenset({"TFText>RoundRobinTrim", "TFText>RoundRobinGenerateMasks", "TFText>Utf8Binarize"})
_OUR_TENSORFLOW = "2.22"  # it has no server yet, but recipes name it


@dataclass(frozen=True)
class ModuleSupport:
    """The newest module from JAX that a server runs."""

    call_version: int  # of XlaCallModule
    stablehlo: tuple[int, ...]


# From each TensorFlow wheel: compiler/tf2xla/python/xla.py, and stablehlo/dialect/Version.h among its headers.
_MODULE_SUPPORT: dict[tuple[int, ...], ModuleSupport] = {
    (2, 15): ModuleSupport(8, (0, 14)),
    (2, 16): ModuleSupport(9, (0, 17)),
    (2, 17): ModuleSupport(9, (1, 1)),
    (2, 18): ModuleSupport(9, (1, 7)),
    (2, 19): ModuleSupport(9, (1, 9)),
    (2, 20): ModuleSupport(10, (1, 12)),
    (2, 21): ModuleSupport(10, (1, 13)),
}
# The custom calls that came after 2.15, by the first release whose library holds their names.
_CUSTOM_CALL_SINCE = {
    "mhlo.erf": "2.16",
    "stablehlo.dynamic_approx_top_k": "2.17",
    **{f"mhlo.{name}": "2.21" for name in ("acos", "acosh", "asin", "asinh", "atanh", "cosh", "sinh")},
}


def series(text: str) -> tuple[int, ...]:
    return tuple(int(part) for part in text.split(".")[:2])


def known_server(version: str) -> str:
    """Raises ValueError unless `version` is near enough to a release for `server_release` to choose one."""
    if not re.fullmatch(r"\d+\.\d+(\.\d+)?", version) or series(version) not in map(
        series, (*RELEASES, _OUR_TENSORFLOW)
    ):
        raise ValueError(
            f"expected a release of TensorFlow Serving from 2.15 on, up to {DEFAULT_RELEASE}, "
            'such as "2.20" (in YAML, with the quotes)'
        )
    return version


def server_release(version: str | None) -> str:
    """The release of that name, or else the last one of its series or of an earlier series."""
    if version is None or version in RELEASES:
        return version or DEFAULT_RELEASE
    return [release for release in RELEASES if series(release) <= series(version)][-1]


def is_released(version: str) -> bool:
    return any(version in (release, release.rpartition(".")[0]) for release in RELEASES)


def decodes_webp(version: str | None) -> bool:
    return series(server_release(version)) >= series(WEBP_SINCE)


def module_support(version: str | None) -> ModuleSupport:
    return _MODULE_SUPPORT[series(server_release(version))]


def missing_custom_calls(version: str | None) -> set[str]:
    return {name for name, since in _CUSTOM_CALL_SINCE.items() if series(server_release(version)) < series(since)}


def missing_text_ops(version: str | None) -> frozenset[str]:
    return _NEWER_TEXT_OPS if series(server_release(version)) < series(_NEWER_TEXT_SINCE) else frozenset()


@cache
def op_table(release: str) -> dict[str, list[str]]:
    """Op name to attribute names, from the newest table that is no newer than `release`."""
    tables = {series(file.stem): file for file in Path(__file__).with_name("op_tables").glob("*.json")}
    return json.loads(tables[max(each for each in tables if each <= series(release))].read_bytes())
