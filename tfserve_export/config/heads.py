"""The keys of `output`, for each head."""

from typing import Annotated, Literal, Self

from pydantic import BeforeValidator, Field, SerializeAsAny, model_validator

from tfserve_export.config.base import Alias, Count, Divisors, Fraction, LocalPath, Numbers, Section
from tfserve_export.config.kinds import KindSection

Axis = Literal["first", "last", "none"]  # after the batch axis
Coordinates = Literal["model", "image"]
_CODE = "tfserve_export.signature.heads"


class LabelsSection(Section):
    names: tuple[str, ...] = ()
    file: LocalPath | None = None
    column: str | None = None
    offset: Annotated[int, Field(ge=-1000, le=1000)] = 0

    @property
    def is_stated(self) -> bool:
        return bool(self.names or self.file)


class HeadSection(KindSection):
    """What every head has."""

    group = "output"

    kind: str = "raw"
    of: str | None = None
    labels: LabelsSection = LabelsSection()  # for one of `output.heads`

    @property
    def needs_own_mask(self) -> bool:
        """Whether the source should also give the mask that the model keeps beside the output."""
        return False

    def by_output(self) -> list[tuple[str | None, "HeadSection"]]:
        """Each head that this stands for, with the output that it works on."""
        return [(self.of, self)]


AnyHead = Annotated[SerializeAsAny[HeadSection], BeforeValidator(HeadSection.of_any_kind)]


class ScoreSettings(HeadSection):
    given: Literal["auto", "logits", "probabilities", "log_probabilities"] = "auto"
    activation: Literal["softmax", "sigmoid"] | None = None


class RankingSettings(ScoreSettings):
    k: Count | None = None


class TopKSettings(RankingSettings):
    code = f"{_CODE}.top_k.make"

    kind: str = "top_k"
    scores: Literal["probabilities", "logits"] = "probabilities"

    @property
    def keeps_logits(self) -> bool:
        return self.scores == "logits"


class MultiLabelSettings(RankingSettings):
    code = f"{_CODE}.multi_label.MultiLabel"

    kind: str = "multi_label"
    threshold: Fraction = 0.5


class TaggingSettings(RankingSettings):
    code = f"{_CODE}.tagging.Tagging"

    kind: str = "tagging"


class BinarySettings(ScoreSettings):
    code = f"{_CODE}.binary.Binary"

    kind: str = "binary"
    threshold: Fraction = 0.5


class RegressionSettings(ScoreSettings):
    code = f"{_CODE}.regression.Regression"

    kind: str = "regression"
    scale: Numbers = (1,)
    offset: Numbers = (0,)
    transform: LocalPath | None = None
    column: Annotated[int, Field(ge=0, strict=True)] | str | None = None

    @model_validator(mode="after")
    def _is_rescaled_once(self) -> Self:
        if self.transform and (self.scale, self.offset) != ((1,), (0,)):
            raise ValueError("output.transform takes the place of output.scale and output.offset. Leave those out")
        if self.column is not None and not self.transform:
            raise ValueError("output.column names a column of output.transform, which is not set")
        return self


class RawSettings(TopKSettings):
    """With labels it ranks classes, and with `heads` it hands the model's outputs on to those."""

    code = f"{_CODE}.raw.make"

    kind: str = "raw"
    scale: Numbers = (1,)  # for Regress
    offset: Numbers = (0,)
    heads: dict[Alias, AnyHead] = {}

    @model_validator(mode="after")
    def _of_names_a_head(self) -> Self:
        if self.heads and self.of not in (None, *self.heads):
            raise ValueError(f"beside output.heads, output.of names the head that is scored: {', '.join(self.heads)}")
        return self

    def by_output(self) -> list[tuple[str | None, HeadSection]]:
        """The one that is scored comes first."""
        names = sorted(self.heads, key=lambda name: name != self.of)
        return [(self.heads[name].of or name, self.heads[name]) for name in names] or super().by_output()


class EmbeddingSettings(HeadSection):
    code = f"{_CODE}.embedding.Embedding"

    kind: str = "embedding"
    pool: Literal["mean", "first", "none"] | None = None
    mask: str | None = None
    axis: Axis | None = None

    @property
    def needs_own_mask(self) -> bool:
        return self.pool in (None, "mean") and not self.mask


class SegmentationSettings(ScoreSettings):
    code = f"{_CODE}.segmentation.Segmentation"

    kind: str = "segmentation"
    threshold: Fraction = 0.5
    axis: Axis | None = None
    coordinates: Coordinates = "model"


class DetectionSettings(RankingSettings):
    code = f"{_CODE}.detection.Detection"

    kind: str = "detection"
    threshold: Fraction = 0.5
    boxes: str | None = None
    box_format: Literal["corners", "center_size", "corner_size"] | None = None
    iou: Fraction = 0.5
    background: bool | Literal["last"] | None = None
    objectness: bool | str | None = None
    axis: Axis | None = None
    coordinates: Coordinates = "model"
    box_order: Literal["xy", "yx"] | None = None
    box_units: Literal["fractions", "pixels"] | None = None
    anchors: Literal[False] | LocalPath | None = None
    variances: Annotated[Divisors, Field(min_length=4, max_length=4)] | None = None

    @model_validator(mode="after")
    def _variances_scale_offsets(self) -> Self:
        if self.variances and not self.anchors:
            raise ValueError("output.variances needs a file in output.anchors")
        return self
