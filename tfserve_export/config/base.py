"""The building blocks of the schema."""

from pathlib import Path
from typing import Annotated, Any

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field

from tfserve_export.core.layout import MAX_VERSION
from tfserve_export.core.paths import local_path

MAX_SIDE = 16_384


class Section(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", coerce_numbers_to_str=True, allow_inf_nan=False)


def _path(value: Any) -> Any:
    if value == "":
        raise ValueError("the path is empty")
    return local_path(str(value)) if isinstance(value, str | int | Path) else value


def _square(value: Any) -> Any:
    return value if isinstance(value, list | tuple) else (value, value)


def _listed(value: Any) -> Any:
    return value if isinstance(value, list | tuple) else [value]


def _typed(value: Any) -> Any:
    return {"type": value} if isinstance(value, str) else value


LocalPath = Annotated[Path, BeforeValidator(_path)]
Alias = Annotated[str, Field(min_length=1)]
Whole = Annotated[int, Field(ge=0, le=MAX_VERSION)]
Fraction = Annotated[float, Field(ge=0, le=1)]
Count = Annotated[int, Field(gt=0, strict=True)]
Side = Annotated[int, Field(gt=0, le=MAX_SIDE, strict=True)]
Pair = Annotated[tuple[Side, Side], BeforeValidator(_square)]
OneOrMore = BeforeValidator(_listed)
Numbers = Annotated[tuple[float, ...], OneOrMore, Field(min_length=1)]
Divisors = Annotated[tuple[Annotated[float, Field(gt=0)], ...], OneOrMore, Field(min_length=1)]
BareType = BeforeValidator(_typed)  # "- flatten" stands for "- {type: flatten}"
