"""Hold composed values against the schema, and report every fault at once."""

from typing import Any

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from tfserve_export.config.heads import HeadSection
from tfserve_export.config.inputs import InputSection
from tfserve_export.config.kinds import KindSection
from tfserve_export.config.schema import Config
from tfserve_export.core.errors import InputError
from tfserve_export.core.phrases import did_you_mean, listing

KINDS: dict[str, type[KindSection]] = {"input": InputSection, "output": HeadSection}


def validate(values: Any, *, needs_source: bool = True) -> Config:
    try:
        config = Config.model_validate(values)
    except ValidationError as cause:
        faults: dict[str, list[ErrorDetails]] = {}
        for fault in cause.errors():
            faults.setdefault(_key(fault, values), []).append(fault)
        lines = [f"  - {_describe(key, alternatives)}" for key, alternatives in faults.items()]
        raise InputError("\n".join(["The configuration is not valid:", *lines])) from None
    if needs_source and config.source is None:
        raise InputError(
            "source is not set. Add source=PATH, naming a checkpoint, frozen graph, SavedModel or Keras file. "
            "--help shows examples."
        )
    return config


def known_keys(section: type[BaseModel] = Config, prefix: str = "") -> list[str]:
    keys = []
    for name, field in section.model_fields.items():
        key = prefix + (field.alias or name)
        keys.append(key)
        keys += _keys_of(field.default, f"{key}.")
    return keys


def _keys_of(default: object, prefix: str) -> list[str]:
    """Of a section. One that has kinds has the keys of them all."""
    if isinstance(default, KindSection):
        keys = (key for kind in KINDS[default.group].built_in().values() for key in kind.key_names())
        return [prefix + key for key in dict.fromkeys(keys) if key != "labels"]
    return known_keys(type(default), prefix) if isinstance(default, BaseModel) else []


def section_keys() -> dict[str, list[str]]:
    keys = {name: _keys_of(field.default, f"{name}.") for name, field in Config.model_fields.items()}
    return {name: own for name, own in keys.items() if own}


def not_a_value(section: str) -> str:
    return (
        f"{section} is a section, so it takes no value of its own. Set one of: {listing(section_keys()[section], 12)}."
    )


def unknown_key(key: str) -> str:
    keys = known_keys()
    same_ending = [known for known in keys if known.endswith(f".{key}")]
    hint = f" Did you mean {' or '.join(same_ending)}?" if same_ending else did_you_mean(key, keys)
    return f"{key} is not a key.{hint or ' docs/reference/configuration.md and --help list them.'}"


def _key(fault: ErrorDetails, values: Any) -> str:
    """The dotted key that the user wrote: pydantic's location, less the names of union members."""
    parts = []
    for index, part in enumerate(fault["loc"], 1):
        if (isinstance(values, dict) and part in values) or (isinstance(values, list) and part in range(len(values))):
            values = values[part]  # type: ignore[index]
            parts.append(str(part))
        elif fault["type"] == "missing" and index == len(fault["loc"]):
            parts.append(str(part))
    return ".".join(parts)


def _describe(key: str, alternatives: list[ErrorDetails]) -> str:
    first = alternatives[0]
    if first["type"] == "extra_forbidden":
        in_list = any(isinstance(part, int) for part in first["loc"])
        return f"{key} is not a key of this type; see docs/reference/configuration.md." if in_list else unknown_key(key)
    if key == "output" and isinstance(first["input"], dict) and isinstance(first["input"].get("kind"), dict):
        return "output.kind takes one name. For a head on each of several outputs, use output.heads."
    if first["type"] == "missing":
        return f"{key} is required."
    if first["type"] == "union_tag_not_found":
        return f"{key} needs a 'type', as in {{type: flatten}}; found {first['input']}."
    wishes = dict.fromkeys(fault["msg"].removeprefix("Value error, ").removeprefix("Input ") for fault in alternatives)
    found = "" if isinstance(first["input"], dict) else f"; found {first['input']!r}"
    if first["type"] == "string_type" and isinstance(first["input"], bool):
        found += " (YAML reads yes, no, on and off as booleans: put the word in quotes)"
    wish = " or ".join(wishes)
    heading = "" if wish.startswith((f"{key}.", f"{key}=")) or not key else f"{key}: "
    return f"{heading}{wish}{found}."
