"""The ways in which images are commonly preprocessed, as choices that can be combined."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache

import yaml

from tfserve_export.config.schema import Config
from tfserve_export.config.steps import Auto, Crop, Decode, Geometric, Pad, Resize, ReverseChannels, StepSection
from tfserve_export.core.paths import CONF

Size = tuple[int, int]
Steps = tuple[StepSection, ...]
_USUAL_CROP = 0.875  # 224 of 256
_RESIZES: list[Mapping[str, object]] = [
    {"convention": "half_pixel"},
    {"convention": "half_pixel", "antialias": True},
    {"convention": "half_pixel", "antialias": True, "method": "bicubic"},
    {"convention": "half_pixel", "method": "nearest"},
    {"convention": "tf1"},
    {"convention": "align_corners"},
    *({"convention": "pillow", "method": method} for method in ("nearest", "bilinear", "bicubic", "lanczos")),
    *({"convention": "opencv", "method": method} for method in ("nearest", "bilinear", "bicubic", "lanczos", "area")),
]


@dataclass(frozen=True)
class Pipeline:
    decode: Decode
    geometry: Steps
    scaling: Steps  # with the order of the channels

    @classmethod
    def of(cls, steps: Sequence[StepSection]) -> "Pipeline":
        decode = next((step for step in steps if isinstance(step, Decode)), Decode())
        scaling = (step for step in steps if not isinstance(step, Geometric | Decode | Auto))
        return cls(decode, tuple(step for step in steps if isinstance(step, Geometric)), tuple(scaling))

    @property
    def steps(self) -> Steps:
        return (*([] if self.decode == Decode() else [self.decode]), *self.geometry, *self.scaling)

    @property
    def preset(self) -> str | None:
        plain = replace(self, decode=self.decode.model_copy(update={"orient": False}))
        return next((name for name, each in presets().items() if each == plain), None)

    def as_yaml(self) -> list[str]:
        """One line for each step."""
        fields = ({"type": step.type} | step.model_dump(mode="json", exclude_defaults=True) for step in self.steps)
        return [yaml.safe_dump(each, default_flow_style=True, sort_keys=False, width=200).strip() for each in fields]

    def __str__(self) -> str:
        return self.preset or f"[{', '.join(self.as_yaml())}]"

    def with_each_scaling(self, channels: int) -> list["Pipeline"]:
        reverse = ReverseChannels()
        scalings = dict.fromkeys(tuple(step for step in each.scaling if step != reverse) for each in presets().values())
        orders = [(), (reverse,)] if channels == 3 else [()]
        return [replace(self, scaling=scaling + order) for order in orders for scaling in scalings]

    def with_each_framing(self, size: Size, own_size: Size | None) -> list["Pipeline"]:
        """`size` is the model's, and `own_size` that of the samples, where they all have the same."""
        resize = Resize(convention="half_pixel")
        wider = round(size[0] / _USUAL_CROP), round(size[1] / _USUAL_CROP)
        framings: list[Steps] = [
            (resize,),
            (Crop(fraction=_USUAL_CROP), resize),
            (resize.model_copy(update={"keep_aspect": "cover"}), Crop()),
            (resize.model_copy(update={"keep_aspect": "cover", "size": wider}), Crop()),
            (resize.model_copy(update={"keep_aspect": "fit"}), Pad()),
        ]
        if own_size and own_size != size and own_size[0] >= size[0] and own_size[1] >= size[1]:
            framings.append((resize.model_copy(update={"size": own_size}), Crop()))
        return [replace(self, geometry=framing) for framing in framings]

    def with_each_convention(self) -> list["Pipeline"]:
        def resized(way: Mapping[str, object]) -> Steps:
            plain = {"method": "bilinear", "antialias": False, **way}
            return tuple(step.model_copy(update=plain) if isinstance(step, Resize) else step for step in self.geometry)

        return [replace(self, geometry=resized(way)) for way in _RESIZES]

    def with_each_dct(self) -> list["Pipeline"]:
        return [replace(self, decode=self.decode.model_copy(update={"dct": dct})) for dct in ("default", "accurate")]


@cache
def presets() -> dict[str, Pipeline]:
    files = sorted(file for file in (CONF / "preprocess").glob("*.yaml") if file.stem != "auto")
    return {file.stem: Pipeline.of(Config(**yaml.safe_load(file.read_bytes())).preprocess) for file in files}
