"""The building blocks of the schema."""

from typing import Annotated, Any

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field

MAX_SIDE = 16_384


class Section(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", coerce_numbers_to_str=True, allow_inf_nan=False)


def _square(value: Any) -> Any:
    return value if isinstance(value, list | tuple) else (value, value)


def _listed(value: Any) -> Any:
    return value if isinstance(value, list | tuple) else [value]


def _typed(value: Any) -> Any:
    return {"type": value} if isinstance(value, str) else value


Count = Annotated[int, Field(gt=0, strict=True)]
Side = Annotated[int, Field(gt=0, le=MAX_SIDE, strict=True)]
Pair = Annotated[tuple[Side, Side], BeforeValidator(_square)]
OneOrMore = BeforeValidator(_listed)
Numbers = Annotated[tuple[float, ...], OneOrMore, Field(min_length=1)]
Divisors = Annotated[tuple[Annotated[float, Field(gt=0)], ...], OneOrMore, Field(min_length=1)]
BareType = BeforeValidator(_typed)  # "- flatten" stands for "- {type: flatten}"
