"""Put arguments as people type them into Hydra's override grammar."""

import re
from collections.abc import Sequence

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Quote, QuotedString

from tfserve_export.config.recipes import GROUPS
from tfserve_export.config.validate import known_keys, unknown_key
from tfserve_export.errors import InputError
from tfserve_export.paths import local_path

PATH_KEYS = {"source", "export_dir", "labels.file", "verify.samples"}
TEXT_KEYS = PATH_KEYS | {"name", "labels.column", "verify.label_column", "target.version"}
# Below these, users choose the key names.
OPEN_KEYS = ("model.", "preprocess.", "restore.rename.", "signature.", "input.shape.", "input.dtype.", "labels.names.")

_ASSIGNMENT = re.compile(r"(?P<plus>\+{0,2})(?P<key>\w[^=]*)=(?P<value>.*)", re.DOTALL)
_ALREADY_HYDRA = re.compile(r"null|'.*'|\".*\"|(choice|range)\(.*\)")


def for_hydra(arguments: Sequence[str]) -> list[str]:
    sweeping = not {"-m", "--multirun", "hydra.mode=MULTIRUN"}.isdisjoint(arguments)
    return [_translate(argument, sweeping) for argument in arguments]


def as_typed(override: str) -> str:
    """One job's override, as an argument that means the same without -m."""
    parsed = OverridesParser.create().parse_override(override)
    if parsed.key_or_group in TEXT_KEYS and isinstance(text := parsed.value(), str) and "${" not in text:
        return f"{parsed.key_or_group}={text}"
    return override.removeprefix("++")


def _translate(argument: str, sweeping: bool) -> str:
    match = _ASSIGNMENT.fullmatch(argument)
    if not match or match["key"].startswith("hydra") or "@" in match["key"]:
        return argument
    key, value = match["key"], match["value"]
    if key == "recipe":
        return f"+recipe={value}"
    if key in GROUPS and not value.startswith(("[", "{")):
        return f"{key}={value}"
    if key not in known_keys() and not key.startswith(OPEN_KEYS):
        raise InputError(unknown_key(key))
    if key in TEXT_KEYS and not _ALREADY_HYDRA.fullmatch(value):
        is_one = not sweeping or (key in PATH_KEYS and local_path(value).exists())
        value = ",".join(_quoted(choice) for choice in ([value] if is_one else value.split(",")))
    elif key.startswith(("model.constants", "restore.rename")) and value.startswith("{"):
        value = re.sub(r"(?<!\\)(:\d+:)", r"\\\1", value)  # the colon in a key such as keep_prob:0
    return f"++{key}={value}"  # the schema, not Hydra, says which keys exist


def _quoted(text: str) -> str:
    return QuotedString(text.replace("${", r"\${"), Quote.single).with_quotes()
