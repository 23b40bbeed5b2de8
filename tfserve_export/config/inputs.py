"""The keys of `input`, for each kind."""

from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, SerializeAsAny, field_serializer, model_validator

from tfserve_export.config.base import Alias, Count, Divisors, LocalPath, Numbers, Pair, Whole
from tfserve_export.config.kinds import KindSection

MAX_TOKENS = 65_536
ExampleShape = tuple[Count | None, ...]
DType = Literal["float32", "float64", "int32", "int64", "uint8", "bool", "string"]
_CODE = "tfserve_export.signature.inputs"


class InputSection(KindSection):
    """What every kind has."""

    group = "input"

    kind: str = "tensor"
    into: str | None = None
    shape: ExampleShape | dict[Alias, ExampleShape] | None = None
    dtype: DType | dict[Alias, DType] = "float32"
    lengths: bool | None = None
    defaults: dict[Alias, bool | int | float | str] = {}
    max_pixels: Count = 64_000_000  # a model may decode images by itself, whatever its other inputs are

    @field_serializer("dtype")
    def _dtype_if_stated(self, dtype: Any) -> Any:
        """Stated, it is the type of a request before steps, so a stored configuration must not state it."""
        return dtype if "dtype" in self.model_fields_set else None

    @property
    def example_shape(self) -> Any:
        """What the keys say of the shape of one example: a shape, a map of them by alias, or None."""
        return self.shape

    @property
    def size_key(self) -> str:
        """The key that sets that."""
        return "input.shape"


class ImageSettings(InputSection):
    image_size: Pair | None = None
    channels: Literal[1, 3] | None = None
    layout: Literal["channels_last", "channels_first"] | None = None

    @property
    def example_shape(self) -> Any:
        return (*self.image_size, self.channels or 3) if self.shape is None and self.image_size else self.shape


class TensorSettings(ImageSettings):
    code = f"{_CODE}.tensor.make"


class JpegSettings(ImageSettings):
    code = f"{_CODE}.jpeg.make"

    kind: str = "jpeg"
    orient: bool = True

    @property
    def size_key(self) -> str:
        return "input.image_size"


class DenseSettings(InputSection):
    code = f"{_CODE}.dense.make"

    kind: str = "dense"
    features: Count | Annotated[tuple[Alias, ...], Field(min_length=1)] | None = None
    mean: Numbers | None = None
    scale: Divisors | None = None
    transform: LocalPath | None = None
    categories: dict[Alias, Annotated[tuple[bool | int | float | str, ...], Field(min_length=1)]] = {}
    dummies: Literal["last", "in_place"] | None = None

    @model_validator(mode="after")
    def _is_scaled_once(self) -> Self:
        if self.transform and (self.mean or self.scale):
            raise ValueError("input.transform takes the place of input.mean and input.scale. Leave those out")
        return self

    @model_validator(mode="after")
    def _plain_categories(self) -> Self:
        for name, categories in self.categories.items():
            if len({isinstance(each, str) for each in categories}) > 1:
                raise ValueError(f"categories.{name} mixes text with other values: {list(categories)}. Quote each")
            if len(set(categories)) < len(categories):
                raise ValueError(f"categories.{name} has a category twice: {list(categories)}")
        return self

    @model_validator(mode="after")
    def _distinct_features(self) -> Self:
        if isinstance(self.features, tuple) and len(set(self.features)) < len(self.features):
            raise ValueError(f"features names a column twice: {list(self.features)}")
        return self

    @property
    def feature_count(self) -> int | None:
        return len(self.features) if isinstance(self.features, tuple) else self.features

    @property
    def example_shape(self) -> Any:
        return (self.feature_count,) if self.shape is None and self.features else self.shape

    @property
    def size_key(self) -> str:
        return "input.features"


class TextSettings(InputSection):
    code = f"{_CODE}.text.make"

    kind: str = "text"
    vocab: LocalPath | None = None
    tokenizer: LocalPath | None = None
    pair: bool = False
    padding: Literal["pre", "post"] | None = None
    truncating: Literal["pre", "post"] | None = None
    lowercase: bool | None = None
    strip_accents: bool | None = None
    framing: Literal["bert", "mpnet", "start_end", "bos_eos", "bos", "eos", "none"] | None = None
    max_tokens: Annotated[int, Field(ge=3, le=MAX_TOKENS, strict=True)] | None = None
    pad: Literal["longest", "max_tokens"] = "longest"
    pad_id: Whole | None = None

    @model_validator(mode="after")
    def _has_a_vocabulary(self) -> Self:
        if bool(self.vocab) == bool(self.tokenizer):
            raise ValueError(
                "input=text needs input.vocab, a vocab.txt, or else input.tokenizer, a tokeniser's file. "
                "Leave input=text out for a model that takes strings itself, as one with TextVectorization does"
            )
        return self


class WavSettings(InputSection):
    code = f"{_CODE}.wav.make"

    kind: str = "wav"
    sample_rate: Annotated[Count, Field(ge=1_000, le=384_000)] | None = None
    duration: Annotated[float, Field(gt=0, le=3600)] | None = None

    @model_validator(mode="after")
    def _has_a_rate(self) -> Self:
        if not self.sample_rate:
            raise ValueError("input=wav needs input.sample_rate, the rate in Hz that the model was trained on")
        return self


AnyInput = Annotated[SerializeAsAny[InputSection], BeforeValidator(InputSection.of_any_kind)]
