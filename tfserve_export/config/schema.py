"""Every configuration key, with its type and default. docs/configuration.md says what each one means."""

from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, Field, PlainSerializer, PlainValidator, model_validator

from tfserve_export.config.base import Alias, Count, Divisors, LocalPath, Numbers, OneOrMore, Pair, Section, Whole
from tfserve_export.config.model import ModelSection, RestoreSection
from tfserve_export.config.server_ops import known_server
from tfserve_export.config.steps import Auto, Decode, Step
from tfserve_export.core.paths import CONF, SAMPLE_PREFIX, SAMPLES, Place, Url, place, source_place
from tfserve_export.core.tolerance import Tolerance

MAX_TOKENS = 65_536


def _place(value: Any, parse: Callable[[str], Place] = place) -> Place:
    if value == "" or not isinstance(value, str | int | Path | Url):
        raise ValueError("the path is empty" if value == "" else "should be a path, or a gs:// or s3:// URL")
    return parse(str(value))


def _place_text(value: Place) -> str:
    return SAMPLE_PREFIX + value.name if value.parent == SAMPLES else str(value)


def _folder_name(name: str) -> str:
    if name in ("", ".", "..") or "/" in name or "\\" in name or not name.isprintable():
        raise ValueError("the name becomes one folder, so it needs printable text without slashes")
    return name


def _option_of(group: str) -> AfterValidator:
    """A kind is listed by its file in conf/, and nowhere else."""

    def listed(kind: str) -> str:
        if kind not in (options := sorted(file.stem for file in (CONF / group).glob("*.yaml"))):
            raise ValueError(f"should be one of {', '.join(options)}")
        return kind

    return AfterValidator(listed)


AnyPlace = Annotated[Place, PlainValidator(_place), PlainSerializer(_place_text)]
SourcePlace = Annotated[Place, PlainValidator(lambda value: _place(value, source_place)), PlainSerializer(_place_text)]
Margin = Annotated[float, Field(ge=0)]
Fraction = Annotated[float, Field(ge=0, le=1)]
ExampleShape = tuple[Count | None, ...]
DType = Literal["float32", "float64", "int32", "int64", "uint8", "bool", "string"]
Platform = Literal["tf_serving", "vertex", "cloud_ml"]
Method = Literal["predict", "classify", "regress"]


class InputSection(Section):
    kind: Annotated[str, _option_of("input")] = "tensor"
    into: str | None = None
    image_size: Pair | None = None
    channels: Literal[1, 3] | None = None
    max_pixels: Count = 64_000_000
    orient: bool | None = None
    layout: Literal["channels_last", "channels_first"] | None = None
    features: Count | Annotated[tuple[Alias, ...], Field(min_length=1)] | None = None
    mean: Numbers | None = None
    scale: Divisors | None = None
    shape: ExampleShape | dict[Alias, ExampleShape] | None = None
    dtype: DType | dict[Alias, DType] = "float32"
    lengths: bool | None = None
    defaults: dict[Alias, bool | int | float | str] = {}
    vocab: LocalPath | None = None
    lowercase: bool | None = None
    strip_accents: bool | None = None
    framing: Literal["bert", "mpnet", "start_end", "bos_eos", "none"] | None = None
    max_tokens: Annotated[int, Field(ge=3, le=MAX_TOKENS, strict=True)] | None = None
    pad: Literal["longest", "max_tokens"] = "longest"
    sample_rate: Annotated[Count, Field(le=1_000_000)] | None = None

    @model_validator(mode="after")
    def _has_what_its_kind_needs(self) -> Self:
        if self.kind == "text" and not self.vocab:
            raise ValueError("input=text needs input.vocab, the path of the model's vocab.txt")
        if self.kind == "wav" and not self.sample_rate:
            raise ValueError("input=wav needs input.sample_rate, the rate in Hz that the model was trained on")
        return self

    @model_validator(mode="after")
    def _distinct_features(self) -> Self:
        if isinstance(self.features, tuple) and len(set(self.features)) < len(self.features):
            raise ValueError(f"features names a column twice: {list(self.features)}")
        return self


class LabelsSection(Section):
    names: tuple[str, ...] = ()
    file: LocalPath | None = None
    column: str | None = None
    offset: Annotated[int, Field(ge=-1000, le=1000)] = 0


class HeadSection(Section):
    kind: Annotated[str, _option_of("output")] = "raw"
    of: str | None = None
    given: Literal["auto", "logits", "probabilities", "log_probabilities"] = "auto"
    activation: Literal["softmax", "sigmoid"] | None = None
    axis: Literal["first", "last", "none"] | None = None
    k: Count | None = None
    scores: Literal["probabilities", "logits"] = "probabilities"
    threshold: Fraction = 0.5
    scale: Numbers = (1,)
    offset: Numbers = (0,)
    pool: Literal["mean", "first", "none"] | None = None
    mask: str | None = None
    boxes: str | None = None
    box_format: Literal["corners", "center_size", "corner_size"] | None = None
    iou: Fraction = 0.5
    background: bool | Literal["last"] | None = None
    objectness: bool | str | None = None


class NamedHeadSection(HeadSection):
    labels: LabelsSection = LabelsSection()

    @model_validator(mode="before")
    @classmethod
    def _kind_alone(cls, values: Any) -> Any:
        return {"kind": values} if isinstance(values, str) else values

    @property
    def has_labels(self) -> bool:
        return bool(self.labels.names or self.labels.file)


class OutputSection(HeadSection):
    heads: dict[Alias, NamedHeadSection] = {}

    @model_validator(mode="after")
    def _one_head_or_several(self) -> Self:
        if self.heads and self.kind != "raw":
            raise ValueError(f"give output.heads or output={self.kind}, not both")
        if self.heads and self.of not in (None, *self.heads):
            raise ValueError(f"beside output.heads, output.of names the head that is scored: {', '.join(self.heads)}")
        return self


class SignatureSection(Section):
    methods: Annotated[tuple[Method, ...], OneOrMore] = ("predict",)
    keys: dict[Alias, Literal["int64", "int32", "string"] | None] = {}
    aliases: dict[str, Alias] = {}
    keep: Literal["all"] | Annotated[tuple[str, ...], OneOrMore] = Field(default="all", union_mode="left_to_right")


class TargetSection(Section):
    platform: Platform = "tf_serving"
    version: Annotated[str, AfterValidator(known_server)] | None = None


class OptimizeSection(Section):
    rewrite: bool = True
    weights: Literal["float32", "float16", "int8"] = "float32"
    fast_decode: bool = False
    compute: Literal["own", "float32", "bfloat16"] = "own"
    skip: Annotated[tuple[str, ...], OneOrMore] = ()
    tune: bool = False

    @model_validator(mode="after")
    def _weights_are_rounded_once(self) -> Self:
        if self.compute == "bfloat16" and self.weights != "float32":
            raise ValueError(f"compute=bfloat16 stores weights as bfloat16, so leave out weights={self.weights}")
        return self


class AcceptSection(Section):
    """Each key says that the recipe is meant as it stands, though some evidence speaks against it."""

    preprocess: bool = False
    vocabulary: bool = False
    labels: bool = False
    score: bool = False


class VerifySection(Section):
    atol: Margin = Tolerance.atol
    rtol: Margin = Tolerance.rtol
    expected: LocalPath | None = None
    reference: Alias | None = None
    own_atol: Margin | None = None
    samples: LocalPath | None = None
    publish_samples: bool = False
    label_column: str = "label"
    min_accuracy: Fraction | None = None
    max_error: Margin | None = None
    compatible: bool | None = None
    against_live: bool = False
    max_drop: Margin = 0
    max_lossy_change: Margin | None = None
    accept: AcceptSection = AcceptSection()

    @property
    def tolerance(self) -> Tolerance:
        return Tolerance(atol=self.atol, rtol=self.rtol)

    @property
    def needs_labels(self) -> bool:
        return self.min_accuracy is not None or self.max_error is not None or self.against_live

    @model_validator(mode="after")
    def _gates_need_samples(self) -> Self:
        if self.needs_labels and not self.samples:
            raise ValueError("min_accuracy, max_error and against_live need labelled verify.samples")
        return self


class ServingSection(Section):
    warmup_batches: Annotated[tuple[Annotated[Count, Field(le=1024)], ...], OneOrMore, Field(max_length=100)] = (1, 8)
    files: bool = False
    batching: bool = False
    max_batch_size: Count = 32
    batch_timeout_micros: Whole = 2000


class Config(Section):
    source: SourcePlace | None = None
    name: Annotated[str, AfterValidator(_folder_name)] | None = None
    export_dir: AnyPlace = Field(default=Path("exports"), validate_default=True)
    version: Literal["next", "step"] | Whole = "next"
    input: InputSection = InputSection()
    preprocess: tuple[Step, ...] = ()
    model: ModelSection = ModelSection()
    restore: RestoreSection = RestoreSection()
    output: OutputSection = OutputSection()
    labels: LabelsSection = LabelsSection()
    signature: SignatureSection = SignatureSection()
    target: TargetSection = TargetSection()
    optimize: OptimizeSection = OptimizeSection()
    verify: VerifySection = VerifySection()
    serving: ServingSection = ServingSection()

    @model_validator(mode="before")
    @classmethod
    def _with_unstated_keys_settled(cls, values: Any) -> Any:
        """Image files are turned upright unless a key says otherwise, and a null `preprocess` is not stated at all."""
        if not isinstance(values, dict):
            return values
        values = {key: value for key, value in values.items() if key != "preprocess" or value is not None}
        given, steps = values.get("input"), values.get("preprocess")
        if isinstance(given, dict) and given.get("kind") == "jpeg" and given.get("orient") is None:
            first = steps[0] if steps and isinstance(steps, list) else None
            is_turned_off = isinstance(first, dict) and first.get("orient") is False
            values["input"] = given | {"orient": not is_turned_off}
        return values

    @model_validator(mode="after")
    def _sections_agree(self) -> Self:
        if any(isinstance(step, Decode) for step in self.preprocess[1:]):
            raise ValueError("preprocess: decode must be the first step")
        if self.input.kind != "dense" and (self.input.features or self.input.mean or self.input.scale):
            raise ValueError("input.features, input.mean and input.scale need input=dense")
        if self.input.kind not in ("tensor", "jpeg") and self.preprocess:
            instead = "; use input.mean and input.scale" if self.input.kind == "dense" else ""
            raise ValueError(f"preprocess is for images, not for input={self.input.kind}{instead}")
        if self.searches_preprocess and sum(not isinstance(step, Decode) for step in self.preprocess) > 1:
            raise ValueError("preprocess: auto stands for every step but decode, so list no others")
        if self.searches_preprocess and not self.verify.samples:
            raise ValueError("preprocess=auto needs labelled verify.samples")
        return self

    @property
    def states_preprocess(self) -> bool:
        """`preprocess=none` says that pixels stay as they are. A recipe without the key says nothing."""
        return "preprocess" in self.model_fields_set

    @property
    def searches_preprocess(self) -> bool:
        return Auto() in self.preprocess

    def as_data(self) -> dict[str, Any]:
        return self.model_dump(mode="json", by_alias=True)
