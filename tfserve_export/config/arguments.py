"""Put arguments as people type them into Hydra's override grammar."""

import re
from collections.abc import Iterable, Sequence

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Quote, QuotedString

from tfserve_export.config import COMMANDS
from tfserve_export.config.recipes import GROUPS, group_options
from tfserve_export.config.validate import known_keys, not_a_value, section_keys, unknown_key
from tfserve_export.core.errors import InputError
from tfserve_export.core.paths import local_path
from tfserve_export.core.phrases import did_you_mean

PATH_KEYS = {
    *("source", "export_dir", "labels.file", "model.architecture", "input.vocab", "input.tokenizer"),
    *("verify.samples", "verify.expected"),
}
TEXT_KEYS = PATH_KEYS | {"name", "labels.column", "verify.label_column", "target.version", "target.storage_uri"}
# Below these, users choose the key names.
OPEN_KEYS = (
    *("model.", "preprocess.", "restore.rename.", "signature.", "labels.names."),
    *("input.", "output.", "postprocess."),  # a kind of their own has keys of its own
)

_ASSIGNMENT = re.compile(r"(?P<plus>\+{0,2})(?P<key>\w[^=]*)=(?P<value>.*)", re.DOTALL)
_DELETION = re.compile(r"~[\w.]+(=.*)?")
_LISTS_OF_TEXT = ("labels.names", "input.features", "model.code")
_ALREADY_HYDRA = re.compile(r"null|'.*'|\".*\"|(choice|range|glob)\(.*\)")
_SWEEP_FUNCTION = re.compile(r"(interval|tag|sort|shuffle|int|float|str)\(.*\)")


def for_hydra(arguments: Sequence[str]) -> list[str]:
    sweeping = not {"-m", "--multirun", "hydra.mode=MULTIRUN"}.isdisjoint(arguments)
    overrides, flags = [], []
    for before, argument in zip(["", *arguments], arguments, strict=False):
        if _ASSIGNMENT.fullmatch(argument) or _DELETION.fullmatch(argument):
            overrides.append(_translate(argument, sweeping))
        elif argument.startswith("-") or (before.startswith("-") and before not in ("-m", "--multirun")):
            flags.append(argument)
        else:
            raise InputError(_stray(argument))
    return overrides + flags  # Hydra takes no flag between two overrides


def as_typed(override: str) -> str:
    """One job's override, as an argument that means the same without -m."""
    parsed = OverridesParser.create().parse_override(override)
    key, value = parsed.key_or_group, parsed.value()
    if key == "recipe":
        return f"+recipe={value}"
    if key in TEXT_KEYS and isinstance(value, str) and "${" not in value:
        return f"{key}={value}"
    return override.removeprefix("++")


def _translate(argument: str, sweeping: bool) -> str:
    match = _ASSIGNMENT.fullmatch(argument)
    if not match or match["key"].startswith("hydra") or "@" in match["key"]:
        return argument
    key, value = match["key"], match["value"]
    if key == "recipe":
        return f"+recipe={_as_text(key, re.sub(r'^(./)?recipes/|[.]ya?ml$', '', value), sweeping)}"
    if key == "preprocess" and value.startswith("["):
        raise InputError(
            "preprocess: a list of steps goes in a recipe. Here, name a preset, or set preprocess.0.size=N."
        )
    if key in ("input.kind", "output.kind") and not value.startswith("{"):
        key = key.removesuffix(".kind")
    if key in GROUPS and not value.startswith("{"):
        return f"{key}={value}"
    if re.fullmatch(r"output\.heads\.[^.]+", key) and value in group_options("output"):
        key += ".kind"  # so that a later argument can add another key of that head
    if key in section_keys() and not value.startswith("{"):
        raise InputError(not_a_value(key))
    if key not in known_keys() and not key.startswith(OPEN_KEYS):
        raise InputError(unknown_key(key))
    if key in TEXT_KEYS:
        value = _as_text(key, value, sweeping)
    elif key.startswith("model.lambdas."):
        value = _as_text(key, value, sweeping=False)
    elif key in _LISTS_OF_TEXT and not {"'", '"', "$"} & set(value):
        value = re.sub(r"(?<=\[)[^\[\]]+(?=\])", lambda names: _each_quoted(map(str.strip, names[0].split(","))), value)
    elif key.startswith(("model.constants", "restore.rename")) and value.startswith("{"):
        value = re.sub(r"(?<!\\)(:\d+:)", r"\\\1", value)  # the colon in a key such as keep_prob:0
    return f"++{key}={value}"  # the schema, not Hydra, says which keys exist


def _as_text(key: str, value: str, sweeping: bool) -> str:
    if _ALREADY_HYDRA.fullmatch(value) or (sweeping and _SWEEP_FUNCTION.fullmatch(value)):
        return value
    # One sweep has one folder for its results.
    is_one = not sweeping or key == "export_dir" or (key in PATH_KEYS and _exists(value))
    return _each_quoted([value] if is_one else value.split(","))


def _exists(text: str) -> bool:
    return "://" not in text and local_path(text).exists()


def _stray(argument: str) -> str:
    hint = f" Did you mean source={argument}?" if _exists(argument) else did_you_mean(argument, COMMANDS)
    commands = ", ".join(COMMANDS)
    return f"{argument} is neither KEY=VALUE nor a command ({commands}).{hint} --help shows examples."


def _each_quoted(texts: Iterable[str]) -> str:
    return ",".join(QuotedString(text.replace("${", r"\${"), Quote.single).with_quotes() for text in texts)
