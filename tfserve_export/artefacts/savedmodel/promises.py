"""What a version's manifest tells a client, beyond its signatures."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from tfserve_export.artefacts.manifest import read_manifest
from tfserve_export.core.findings import Finding, warning
from tfserve_export.core.phrases import listing
from tfserve_export.core.scores import Answer
from tfserve_export.core.tensors import Batch
from tfserve_export.images.plain import orientation


@dataclass(frozen=True)
class Promises:
    answer: Answer | None = None
    defaults: Mapping[str, object] = field(default_factory=dict)  # by public alias
    orients: bool = False  # whether the graph applies an image's EXIF orientation
    turns_on_ties: bool = False  # whether a reply holds so many choices that rounding is likely to turn one
    in_bfloat16: bool = False  # whether the export brought it in; each CPU and batch size rounds it in its own way
    terms_cancel: bool = False  # whether the proof found that rounding differs that much between batch sizes

    @property
    def varies_with_the_batch(self) -> bool:
        return self.turns_on_ties or self.in_bfloat16 or self.terms_cancel

    @classmethod
    def stored_in(cls, folder: Path, otherwise: "Promises | None" = None) -> "Promises":
        """`otherwise` is for a SavedModel that another tool wrote."""
        if not (export := read_manifest(folder)):
            return otherwise or cls()
        promises = cls.of_config(export.config, Answer(**export.answer) if export.answer else None)
        return replace(
            promises, terms_cancel=("rows", "warning") in ((each.check, each.level) for each in export.checks)
        )

    @classmethod
    def of_config(cls, config: Mapping[str, Any], answer: Answer | None) -> "Promises":
        aliases, defaults = config["signature"]["aliases"], config["input"].get("defaults", {})
        orients = any(each.get("orient") for each in (config["input"], *config["preprocess"]))
        orients &= config["input"]["kind"] == "jpeg"
        heads = {each["kind"] for each in (config["output"], *config["output"].get("heads", {}).values())}
        public = {aliases.get(alias, alias): value for alias, value in defaults.items()}
        in_bfloat16 = config["optimize"].get("compute") == "bfloat16"
        return cls(answer, public, orients, bool(heads & {"segmentation", "detection"}), in_bfloat16)

    def ignores_orientation_of(self, row: Batch) -> bool:
        files = (each for values in row.values() if values.dtype == object for each in values.flat)
        return not self.orients and any(orientation(each) > 1 for each in files)

    @staticmethod
    def orientation_warning(names: Sequence[str]) -> Finding:
        message = f"The model does not apply the EXIF rotation of {listing(names, 2)}."
        return warning("samples", message, "Export it with input=jpeg, and without input.orient=false.")
