"""The keys of each step of `preprocess` and `postprocess`. A size that is left out means the model's input size."""

from functools import reduce
from operator import or_
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Literal, Self

from pydantic import ConfigDict, Discriminator, Field, Tag, model_validator

from tfserve_export.config.base import MAX_SIDE, BareType, Count, Divisors, Numbers, Pair, Section, Side

# A step may enlarge an image to this many squares of the longer side of its size, so images up to 50:1 always pass.
MAX_SQUARES = 50
MAX_RESIZED_SIDE = 1_000_000  # for resizing as Pillow or OpenCV does, whose tables of weights grow with it
_CODE = "tfserve_export.signature.steps"
_Edge = Annotated[int, Field(ge=0, le=MAX_SIDE)]


class StepSection(Section):
    code: ClassVar[str]  # the import path of its `Step`
    is_for_images: ClassVar[bool] = False
    scales: ClassVar[bool] = False  # whether it changes the range of the values
    keeps_shape: ClassVar[bool] = True  # of an input that is no image

    type: str


class Geometric(StepSection):
    """Changes the size of images."""

    is_for_images = True

    size: Pair | None = None

    @property
    def settles_size(self) -> bool:
        """Whether every image comes out of it at one size."""
        return False

    @property
    def needs_size(self) -> bool:
        return self.size is None


class Own(StepSection):
    """The user's own TensorFlow function of a batch. Its other keys are the function's arguments."""

    model_config = ConfigDict(extra="allow")
    code = f"{_CODE}.own.OwnFunction"
    keeps_shape = False

    type: Literal["own"] = Field(default="own", exclude=True)
    target: str = Field(alias="_target_")


class Decode(StepSection):
    is_for_images = True

    type: Literal["decode"] = "decode"
    dct: Literal["default", "fast", "accurate"] = "default"
    orient: bool = False


class Auto(StepSection):
    """Stands for the steps that score best on the labelled samples."""

    is_for_images = True

    type: Literal["auto"] = "auto"


class Crop(Geometric):
    code = f"{_CODE}.crop.CropStep"

    type: Literal["crop"] = "crop"
    fraction: Annotated[float, Field(gt=0, le=1)] | None = None
    box: tuple[_Edge, _Edge, _Edge, _Edge] | None = None  # left, top, right and bottom, as Pillow has them

    @model_validator(mode="after")
    def _one_extent(self) -> Self:
        if self.size and self.fraction:
            raise ValueError("give size or fraction, not both")
        if self.box and (self.size or self.fraction):
            raise ValueError("give box without size or fraction")
        if self.box and not (self.box[0] < self.box[2] and self.box[1] < self.box[3]):
            raise ValueError("box is [left, top, right, bottom], with right beyond left and bottom beyond top")
        return self

    @property
    def needs_size(self) -> bool:
        return not (self.size or self.fraction or self.box)


class Pad(Geometric):
    code = f"{_CODE}.pad.PadStep"

    type: Literal["pad"] = "pad"
    value: float = 0


class Resize(Geometric):
    code = f"{_CODE}.resize.ResizeStep"

    type: Literal["resize"] = "resize"
    convention: Literal["tf1", "align_corners", "half_pixel", "pillow", "opencv"]
    method: Literal["bilinear", "nearest", "bicubic", "lanczos", "area"] = "bilinear"
    antialias: bool = False
    keep_aspect: Literal["cover", "fit"] | None = None

    @model_validator(mode="after")
    def _antialias_is_tf2(self) -> Self:
        if self.antialias and self.convention != "half_pixel":
            raise ValueError("antialias needs convention: half_pixel")
        return self

    @model_validator(mode="after")
    def _method_is_the_conventions(self) -> Self:
        if self.method == "lanczos" and not self.is_in_8_bits:
            raise ValueError("method: lanczos needs convention: pillow or opencv")
        if self.method == "area" and self.convention == "pillow":
            raise ValueError("Pillow has no method: area. Choose nearest, bilinear, bicubic or lanczos")
        return self

    @property
    def is_in_8_bits(self) -> bool:
        """Whether it follows an image library, which takes and gives whole levels from 0 to 255."""
        return self.convention in ("pillow", "opencv")

    @property
    def settles_size(self) -> bool:
        return not self.keep_aspect


class Scale(StepSection):
    code = f"{_CODE}.values.ScaleStep"
    scales = True

    type: Literal["scale"] = "scale"
    range: tuple[float, float] | None = None
    factor: float = 1
    offset: float = 0

    @model_validator(mode="after")
    def _one_form(self) -> Self:
        if self.range and (self.factor, self.offset) != (1, 0):
            raise ValueError("give range, or factor and offset, not both")
        return self


class Normalize(StepSection):
    code = f"{_CODE}.values.NormalizeStep"
    scales = True

    type: Literal["normalize"] = "normalize"
    mean: Numbers = (0,)
    std: Divisors = (1,)


class Standardize(StepSection):
    code = f"{_CODE}.values.StandardizeStep"
    is_for_images = scales = True

    type: Literal["standardize"] = "standardize"


class ReverseChannels(StepSection):
    code = f"{_CODE}.values.ReverseChannelsStep"
    is_for_images = True

    type: Literal["reverse_channels"] = "reverse_channels"


class Mel(StepSection):
    """With the arguments and defaults of librosa.feature.melspectrogram, and of power_to_db."""

    code = f"{_CODE}.spectrogram.MelStep"
    keeps_shape = False

    type: Literal["mel", "mfcc"] = "mel"
    sr: Count | None = None
    n_fft: Side = 2048
    hop_length: Count = 512
    win_length: Side | None = None
    window: Literal["hann", "hamming", "blackman", "boxcar"] = "hann"
    center: bool = True
    pad_mode: Literal["constant", "reflect"] = "constant"
    power: Annotated[float, Field(gt=0)] = 2
    n_mels: Side = 128
    fmin: Annotated[float, Field(ge=0)] = 0
    fmax: Annotated[float, Field(gt=0)] | None = None
    htk: bool = False
    norm: Literal["slaney", "ortho"] | None = "slaney"
    db: bool = False
    ref: Literal["max"] | Annotated[float, Field(gt=0)] = 1
    top_db: Annotated[float, Field(ge=0)] | None = 80

    @model_validator(mode="after")
    def _keys_agree(self) -> Self:
        if (self.win_length or 0) > self.n_fft:
            raise ValueError("win_length cannot be above n_fft")
        if self.norm == ("ortho" if self.type == "mel" else "slaney"):
            raise ValueError(f"{self.type} has no norm {self.norm}")
        if not self.db and (self.ref, self.top_db) != (1, 80):
            raise ValueError("ref and top_db need db: true")
        return self


class Mfcc(Mel):
    """With the arguments and defaults of librosa.feature.mfcc."""

    code = f"{_CODE}.spectrogram.MfccStep"

    type: Literal["mfcc"] = "mfcc"
    n_mfcc: Side = 20
    dct_type: Literal[2] = 2
    norm: Literal["ortho"] | None = "ortho"
    mel_norm: Literal["slaney"] | None = "slaney"
    lifter: Annotated[float, Field(ge=0)] = 0
    db: Literal[True] = True


class Mean(StepSection):
    code = f"{_CODE}.axes.MeanStep"
    keeps_shape = False

    type: Literal["mean"] = "mean"
    axis: int = -1  # of one example


class Transpose(StepSection):
    code = f"{_CODE}.axes.TransposeStep"
    keeps_shape = False

    type: Literal["transpose"] = "transpose"
    axes: tuple[Annotated[int, Field(ge=0)], ...] | None = None  # of one example


def _type_of(step: Any) -> str | None:
    if isinstance(step, dict):
        return "own" if "_target_" in step else step.get("type")
    return getattr(step, "type", None)


BUILT_IN: list[type[StepSection]] = [Decode, Auto, Crop, Pad, Resize, Scale, Normalize, Standardize, ReverseChannels]
BUILT_IN += [Mel, Mfcc, Mean, Transpose]
if TYPE_CHECKING:
    AnyStep = StepSection
else:
    _TAGGED = (Annotated[each, Tag(each.model_fields["type"].default)] for each in (*BUILT_IN, Own))
    AnyStep = Annotated[reduce(or_, _TAGGED), Discriminator(_type_of), BareType]
