"""Every configuration key, with its type and default. docs/reference/configuration.md says what each one means."""

import re
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, Field, PlainSerializer, PlainValidator, model_validator

from tfserve_export.config.base import Alias, Count, Fraction, LocalPath, OneOrMore, Section, Whole
from tfserve_export.config.heads import AnyHead, LabelsSection, RawSettings
from tfserve_export.config.inputs import AnyInput, ImageSettings, InputSection, TensorSettings
from tfserve_export.config.model import ModelSection, RestoreSection
from tfserve_export.config.pretrained import with_pretrained_files
from tfserve_export.config.server_ops import known_server
from tfserve_export.config.steps import AnyStep, Auto, Decode
from tfserve_export.core.paths import SAMPLE_PREFIX, SAMPLES, Place, Url, place, source_place
from tfserve_export.core.tolerance import Tolerance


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


def _storage_uri(uri: str) -> str:
    if not re.fullmatch(r"(pvc|gs|s3)://[^/]+(/.*)?", uri) or not uri.isprintable():
        raise ValueError("expected pvc://CLAIM/PATH, gs://BUCKET/PATH or s3://BUCKET/PATH")
    return uri


AnyPlace = Annotated[Place, PlainValidator(_place), PlainSerializer(_place_text)]
SourcePlace = Annotated[Place, PlainValidator(lambda value: _place(value, source_place)), PlainSerializer(_place_text)]
Margin = Annotated[float, Field(ge=0)]


Platform = Literal["tf_serving", "vertex", "cloud_ml", "kserve"]
Method = Literal["predict", "classify", "regress"]


class SignatureSection(Section):
    methods: Annotated[tuple[Method, ...], OneOrMore] = ("predict",)
    keys: dict[Alias, Literal["int64", "int32", "string"] | None] = {}
    aliases: dict[str, Alias] = {}
    keep: Literal["all"] | Annotated[tuple[str, ...], OneOrMore] = Field(default="all", union_mode="left_to_right")


class TargetSection(Section):
    platform: Platform = "tf_serving"
    version: Annotated[str, AfterValidator(known_server)] | None = None
    storage_uri: Annotated[str, AfterValidator(_storage_uri)] | None = None

    @model_validator(mode="after")
    def _storage_is_for_kserve(self) -> Self:
        if self.storage_uri and self.platform != "kserve":
            raise ValueError("storage_uri needs target=kserve")
        return self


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


class RuntimeSection(Section):
    kind: Literal["tensorflow", "litert", "fastest"] = "tensorflow"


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
    input: AnyInput = TensorSettings()
    preprocess: tuple[AnyStep, ...] = ()
    model: ModelSection = ModelSection()
    restore: RestoreSection = RestoreSection()
    postprocess: tuple[AnyStep, ...] = ()
    output: AnyHead = RawSettings()
    labels: LabelsSection = LabelsSection()
    signature: SignatureSection = SignatureSection()
    target: TargetSection = TargetSection()
    optimize: OptimizeSection = OptimizeSection()
    runtime: RuntimeSection = RuntimeSection()
    verify: VerifySection = VerifySection()
    serving: ServingSection = ServingSection()

    @model_validator(mode="before")
    @classmethod
    def _with_unstated_keys_settled(cls, values: Any) -> Any:
        """Image files are turned upright unless a key says otherwise, and a null `preprocess` is not stated at all."""
        if not isinstance(values, dict):
            return values
        values = {key: value for key, value in values.items() if key != "preprocess" or value is not None}
        values = with_pretrained_files(values)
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
        for_images = [step.type for step in self.preprocess if step.is_for_images]
        if for_images and not isinstance(self.input, ImageSettings):
            raise ValueError(f"preprocess: {for_images[0]} is for images, not for input={self.input.kind}")
        if any(isinstance(step, Auto | Decode) for step in self.postprocess):
            raise ValueError("postprocess: auto and decode belong in preprocess")
        if self.output.labels != LabelsSection():
            raise ValueError("output.labels is for each of output.heads; use labels")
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

    @property
    def model_input(self) -> InputSection:
        """`input`, as it applies to the source. Before steps that may change it, `input.shape` is that of a request."""
        is_before_steps = any(not step.keeps_shape for step in self.preprocess) and not self.model.is_built
        return self.input.model_copy(update={"shape": None}) if is_before_steps else self.input

    def as_data(self) -> dict[str, Any]:
        return self.model_dump(mode="json", by_alias=True)
