"""Find the settings of an input or a head. An option of conf/ names them by `_target_`, and so can a recipe."""

from functools import cache
from typing import Any, ClassVar, Self

import yaml
from pydantic import Field

from tfserve_export.config.base import Section
from tfserve_export.core.own_code import resolved
from tfserve_export.core.paths import CONF

TARGET = "_target_"


class KindSection(Section):
    """The keys of one kind. `_target_` names this class, or a class that has it as its `Settings`.

    The built-in kinds keep their settings apart from their code, so that keys are checked before TensorFlow loads.
    """

    group: ClassVar[str]  # of conf/
    code: ClassVar[str | None] = None  # the import path of what makes the kind, where that is not `_target_`

    kind: str
    target: str | None = Field(default=None, alias="_target_")

    @classmethod
    def key_names(cls) -> list[str]:
        return [field.alias or name for name, field in cls.model_fields.items()]

    @classmethod
    def built_in(cls) -> dict[str, type[Self]]:
        return {kind: resolved(cls.group, target) for kind, target in _options(cls.group).items()}

    @classmethod
    def is_built_in(cls, values: dict[str, Any]) -> bool:
        return values.get(TARGET) in (None, *_options(cls.group).values())

    @classmethod
    def plain_defaults(cls) -> dict[str, Any]:
        """Of the keys of every built-in kind, where the default is one value or a list."""
        fields = {name: field for each in cls.built_in().values() for name, field in each.model_fields.items()}
        return {name: field.default for name, field in fields.items() if not isinstance(field.default, dict | Section)}

    @classmethod
    def not_for(cls, kind: object, key: str, section: str) -> str:
        owners = " or ".join(name for name, each in cls.built_in().items() if key in each.model_fields)
        kind = kind or cls.model_fields["kind"].default
        return f"{section}.{key} is for {cls.group}={owners}, not for {cls.group}={kind}"

    @classmethod
    def chosen_by(cls, values: dict[str, Any]) -> type[Self]:
        target = values.get(TARGET)
        if cls.is_built_in(values):
            kind = values.get("kind") or cls.model_fields["kind"].default
            if not isinstance(kind, str) or kind not in cls.built_in():
                raise ValueError(f"kind should be one of {', '.join(cls.built_in())}; found {kind!r}")
            return cls.built_in()[kind]
        found = resolved(f"{cls.group}.{TARGET}", str(target))
        settings = getattr(found, "Settings", found)
        if not (isinstance(settings, type) and issubclass(settings, cls) and (settings.code or settings is not found)):
            base = {"input": "Input", "output": "Head"}[cls.group]
            raise ValueError(f"{TARGET} should name a subclass of tfserve_export.extend.{base}; found {target}")
        return settings

    @classmethod
    def of_any_kind(cls, values: Any) -> Self:
        """Validate a section against the settings of the kind that it names."""
        if isinstance(values, cls):
            return values
        if not isinstance(values, dict | str):
            raise ValueError(f"should be a kind, or a map of keys; found {values!r}")
        stated = {"kind": values} if isinstance(values, str) else values
        stated = {key: value for key, value in stated.items() if value is not None}
        settings = cls.chosen_by(stated)
        if cls.is_built_in(stated):
            stated.pop(TARGET, None)
        else:
            stated["kind"] = stated[TARGET]
        for key in [key for key in stated if key not in settings.key_names()]:
            owners = {kind: each for kind, each in cls.built_in().items() if key in each.model_fields}
            if any(_is_unset(stated[key], each.model_fields[key].default) for each in owners.values()):
                del stated[key]  # as in the whole configuration that a manifest stores
            elif owners:
                raise ValueError(cls.not_for(stated.get("kind"), key, cls.group))
        return settings.model_validate(stated)

    @classmethod
    def foreign_keys(cls, values: dict[str, Any]) -> set[str]:
        """The keys that other kinds have, and the kind that `values` names does not."""
        try:
            own = cls.chosen_by(values).key_names()
        except ValueError:  # which validation reports
            return set()
        return {key for each in cls.built_in().values() for key in each.model_fields if key != "target"} - set(own)

    def maker(self) -> Any:
        """What is called with the settings and the model to give the input or the head."""
        return resolved(f"{self.group}.{TARGET}", self.code or self.target or "")


@cache
def _options(group: str) -> dict[str, str]:
    files = sorted((CONF / group).glob("*.yaml"))
    return {file.stem: yaml.safe_load(file.read_bytes())[TARGET] for file in files}


def _is_unset(value: Any, default: Any) -> bool:
    return value is False or (tuple(value) if isinstance(value, list) else value) == default
