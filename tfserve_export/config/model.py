"""The keys that say how to read a source: its architecture, its ports and its weights."""

from typing import Annotated, Any, Literal, Self

from pydantic import Field, model_validator

from tfserve_export.config.base import Alias, Count, LocalPath, OneOrMore, Section, Whole
from tfserve_export.config.layers import Layer, Role


class ModelSection(Section):
    inputs: dict[Alias, str] = {}
    outputs: dict[Alias, str] = {}
    constants: dict[str, Any] = {}
    signature: str | None = None
    batch: Literal["auto", "loop", "add", "free", "time_major"] | Count = "auto"
    state: Literal["reset", "carry"] | None = None
    layers: tuple[Layer, ...] = ()
    variables: dict[Role, str] = {}
    target: str | None = Field(default=None, alias="_target_")
    arguments: dict[str, Any] = {}
    architecture: LocalPath | None = None
    code: Annotated[tuple[str, ...], OneOrMore] | None = None
    lambdas: dict[str, str] | None = None
    trust: bool = False
    written_for: Literal["keras2", "keras3"] | None = None
    unsaved: dict[str, Literal["nearest", "bilinear", "zeros", "repeat"]] | None = None

    @model_validator(mode="before")
    @classmethod
    def _gather_arguments(cls, values: Any) -> Any:
        """As elsewhere in Hydra, the keys beside `_target_` are its arguments."""
        if not isinstance(values, dict) or not values.get("_target_"):
            return values
        ours = {field.alias or name for name, field in cls.model_fields.items()}
        # These say how to read a Keras file. With a target there is none to read, so one that is set is an argument.
        ours -= {key for key in ("architecture", "lambdas", "trust", "unsaved") if values.get(key)}
        ours -= set() if isinstance(values.get("code"), list | None) else {"code"}
        if values.get("written_for") not in (None, "keras2", "keras3"):
            ours.remove("written_for")
        if values.get("state") not in (None, "reset", "carry"):
            ours.remove("state")
        theirs = {key: value for key, value in values.items() if key not in ours}
        arguments = {**values.get("arguments", {}), **theirs}
        return {key: value for key, value in values.items() if key in ours} | {"arguments": arguments}

    @model_validator(mode="after")
    def _one_architecture(self) -> Self:
        if self.layers and self.target:
            raise ValueError("give layers or _target_, not both")
        return self

    @property
    def is_built(self) -> bool:
        """Whether the recipe gives the architecture, and the source only the weights."""
        return bool(self.layers or self.target)


class RestoreSection(Section):
    ema: Literal["auto", "require", "prefer", "never"] = "auto"
    ema_suffix: Alias = "/ExponentialMovingAverage"
    step: Literal["latest"] | Whole = "latest"
    prefix: str = ""
    rename: dict[str, str] = {}
    partial: bool = False
