"""An argument may choose another input or head than the recipe's, for which some of the recipe's keys are not meant."""

from collections.abc import Iterator, Sequence
from typing import Any

from hydra.core.override_parser.overrides_parser import OverridesParser

from tfserve_export.config.heads import HeadSection
from tfserve_export.config.kinds import TARGET, KindSection
from tfserve_export.config.validate import KINDS
from tfserve_export.core.errors import InputError

_IN_EVERY_STARTER_RECIPE = {"orient"}  # `init` of release a2db0a0 set it for every kind of input


def for_their_kinds(values: dict[str, Any], arguments: Sequence[str]) -> dict[str, Any]:
    """Drop the keys that the chosen input and head do not have. One that an argument sets is an error."""
    overrides = OverridesParser.create().parse_overrides(list(arguments))
    typed = {key for each in overrides if not each.is_delete() for key in _keys(each.key_or_group, each.value())}
    values = values | {group: _for_its_kind(kinds, group, values[group], typed) for group, kinds in KINDS.items()}
    heads = values["output"].get("heads") if isinstance(values["output"], dict) else None
    if isinstance(heads, dict):
        values["output"]["heads"] = {
            name: _for_its_kind(HeadSection, f"output.heads.{name}", head, typed) for name, head in heads.items()
        }
    return values


def _keys(key: str, value: Any) -> Iterator[str]:
    """The dotted keys to which an argument gives a value."""
    if isinstance(value, dict):
        for name, inner in value.items():
            yield from _keys(f"{key}.{name}", inner)
    elif value is not None:
        yield key


def _for_its_kind(kinds: type[KindSection], section: str, values: Any, typed: set[str]) -> Any:
    if not isinstance(values, dict):
        return values
    foreign = kinds.foreign_keys(values)
    for key in sorted(foreign):
        if any(f"{each}.".startswith(f"{section}.{key}.") for each in typed):
            kind = values.get("kind") if kinds.is_built_in(values) else values[TARGET]
            raise InputError(f"{kinds.not_for(kind, key, section)}.")
    is_switched = not typed.isdisjoint({section, f"{section}.kind", f"{section}.{TARGET}"})
    idle = foreign if is_switched else foreign & _IN_EVERY_STARTER_RECIPE
    return {key: value for key, value in values.items() if key not in idle}
