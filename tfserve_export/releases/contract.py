"""What the clients of a version rely on: its signatures, and what its manifest says that the values mean."""

import json
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from tfserve_export.artefacts.manifest import read_manifest
from tfserve_export.core import layout
from tfserve_export.core.errors import InputError
from tfserve_export.core.report import Export
from tfserve_export.core.tensors import DEFAULT_SIGNATURE, Port, Signature

HEAD_LABELS = "labels"  # in the manifest's serving_default: those of each of `output.heads`, whose files may change
OWN_OUTPUT = "the model's own output"
_STEPS_THAT_SCALE = ("scale", "normalize", "standardize", "reverse_channels")


@dataclass(frozen=True)
class Sense:
    """What one output of a head means."""

    text: str
    labels: list[str] | None = None  # None for an output that does not carry its head's classes
    classes: int | None = None
    threshold: float | None = None
    units: tuple[list[float], list[float]] | None = None  # the scale and the offset


@dataclass(frozen=True)
class Terms:
    """What only a manifest tells."""

    senses: dict[tuple[str, str], Sense]  # by signature and public alias
    holds: dict[str, str]  # "logits" or "probabilities", for the model's own outputs where that can be told
    tensors: dict[str, str]  # `model.outputs`, by public alias
    source: str  # its SHA-256
    may_hold_a_head: bool  # whether the source was a SavedModel, whose own outputs may be those of an earlier head
    input: dict[str, Any]
    defaults: set[str]  # the public aliases that a tf.Example may leave out
    scales_input: bool


@dataclass(frozen=True)
class Contract:
    signatures: dict[str, Signature]
    manifest: Export | None = None  # None for a SavedModel that another tool wrote
    terms: Terms | None = None
    faults: list[str] = field(default_factory=list)  # why a manifest that is there cannot be used

    @classmethod
    def of(cls, export: Export, folder: Path) -> "Contract":
        signatures = {
            key: Signature(each["method"], _ports(each["inputs"]), _ports(each["outputs"]))
            for key, each in export.signatures.items()
        }
        return cls(signatures, export, _terms(export, folder))

    @classmethod
    def stored_in(cls, folder: Path, *, trust_manifest: bool) -> "Contract":
        """With `trust_manifest`, the graph is read, and TensorFlow imported, only where no manifest can be used."""
        stated, faults = cls({}), []
        try:
            if manifest := read_manifest(folder):
                stated = cls.of(manifest, folder)
        except (InputError, OSError) as cause:
            faults = [str(cause)]
        except (KeyError, TypeError, AttributeError, ValueError) as cause:
            faults = [f"{folder / layout.MANIFEST} is not a whole manifest ({cause!r})."]
        if stated.manifest and trust_manifest:
            return stated
        return cls(_graph_signatures(folder), stated.manifest, stated.terms, faults)


def _graph_signatures(folder: Path) -> dict[str, Signature]:
    from tfserve_export.artefacts.savedmodel.read import read_signatures
    from tfserve_export.graph.files import read_meta_graphs

    file = layout.graph_file(folder)
    assert file
    served = [meta for meta in read_meta_graphs(file) if list(meta.meta_info_def.tags) == ["serve"]]
    if not served:
        raise InputError(f"{file} has no MetaGraph that is tagged serve alone, so no server loads it.")
    try:
        return read_signatures(served[0].signature_def)
    except (TypeError, ValueError) as cause:
        raise InputError(f"{file} has a damaged signature: {cause}") from cause


def _ports(stored: Mapping[str, Any]) -> dict[str, Port]:
    return {
        alias: Port(each["dtype"], None if each["shape"] is None else tuple(each["shape"]), each["tensor"])
        for alias, each in stored.items()
    }


def _terms(export: Export, folder: Path) -> Terms:
    config = export.config
    given, aliases = config["input"], config["signature"]["aliases"]
    scales = given["mean"] or given["scale"] or any(step["type"] in _STEPS_THAT_SCALE for step in config["preprocess"])
    return Terms(
        senses=dict(_senses(export)),
        holds=dict(_sampled(export, folder)) | dict(_given(export)),
        tensors={aliases.get(alias, alias): tensor for alias, tensor in config["model"]["outputs"].items()},
        source=export.source["sha256"],
        may_hold_a_head=export.source["format"] == "SavedModel",
        input=given,
        defaults={aliases.get(alias, alias) for alias in given.get("defaults", {})},
        scales_input=bool(scales),
    )


def _given(export: Export) -> Iterator[tuple[str, str]]:
    output, aliases = export.config["output"], export.config["signature"]["aliases"]
    own = list(export.signatures[DEFAULT_SIGNATURE]["outputs"])
    for name, head in (output.get("heads") or {"": output}).items():
        if head["kind"] == "raw" and head["given"] != "auto":
            of = head["of"] or name
            alias = aliases.get(of, of) or (export.answer["output"] if export.answer else own[0])
            yield alias, head["given"]


def _sampled(export: Export, folder: Path) -> Iterator[tuple[str, str]]:
    """What the sample reply shows of each float vector. Values within 0..1 that do not sum to 1 show nothing."""
    outputs = export.signatures[DEFAULT_SIGNATURE]["outputs"]
    with suppress(OSError, ValueError, LookupError, TypeError):  # `predict --replay` reports a damaged one
        rows = json.loads((folder / layout.SAMPLE_REPLY).read_bytes())["predictions"]
        for alias in (alias for alias, port in outputs.items() if port["dtype"].startswith("float")):
            values = np.array(rows if len(outputs) == 1 else [row[alias] for row in rows], float)
            if values.ndim < 2 or values.shape[-1] < 2:
                continue
            if values.min() < -0.01 or values.max() > 1.01:
                yield alias, "logits"
            elif np.allclose(values.sum(-1), 1, atol=1e-4):
                yield alias, "probabilities"


def _senses(export: Export) -> Iterator[tuple[tuple[str, str], Sense]]:
    output, aliases, answer = export.config["output"], export.config["signature"]["aliases"], export.answer or {}
    heads = output.get("heads") or {"": output}
    main = output["of"] if output["of"] in heads else next(iter(heads))
    recorded = export.signatures[DEFAULT_SIGNATURE].get(HEAD_LABELS, {})
    for name, head in heads.items():
        labels = list(map(str, answer.get("labels", []) if name == main else recorded.get(name, [])))
        classes = answer.get("classes") if name == main else None
        own_scores = (
            (head["of"] or name) == "scores" if name else answer.get("output") == aliases.get("scores", "scores")
        )
        for alias, sense in _written_by(head, labels, classes, own_scores=own_scores).items():
            alias = f"{name}_{alias}" if name else alias
            yield (DEFAULT_SIGNATURE, aliases.get(alias, alias)), sense
        methods = export.config["signature"]["methods"] if name == main else ()
        if "classify" in methods:
            kind = {"binary": "probabilities", "multi_label": "independent probabilities"}
            yield ("classify", "scores"), Sense(kind.get(head["kind"], head["scores"]))
            yield ("classify", "classes"), Sense("the names of classes" if labels else "the numbers of classes")
        if "regress" in methods:
            value = Sense("values", units=(head["scale"], head["offset"]))
            yield ("regress", "outputs"), Sense("probabilities") if head["kind"] == "binary" else value


def _written_by(head: Mapping[str, Any], labels: list[str], count: int | None, *, own_scores: bool) -> dict[str, Sense]:
    """With `own_scores`, the model's output is itself called `scores`, and output=raw does not rank it."""
    threshold, ranked = head["threshold"], Sense("classes, best first", labels, count)
    match head["kind"]:
        case "raw" if labels and own_scores:
            return {"classes": Sense("classes in the model's order", labels, count)}
        case "raw" if not labels:
            return {}
        case "raw" | "top_k":
            return {"classes": ranked, "scores": Sense(head["scores"])}
        case "multi_label":
            present = Sense("decisions", threshold=threshold)
            return {"classes": ranked, "scores": Sense("independent probabilities"), "present": present}
        case "binary":
            return {"prediction": Sense("decisions", labels, threshold=threshold), "score": Sense("probabilities")}
        case "regression":
            return {"prediction": Sense("values", labels, units=(head["scale"], head["offset"]))}
        case "embedding":
            pooled = "the first vector" if head["pool"] == "first" else "the mean vector"
            return {"embedding": Sense(f"{pooled}, scaled to length 1")}
        case "segmentation":
            return {"mask_bytes": Sense("masks", labels, count, threshold)}
        case "detection":
            return {"classes": Sense("the classes of boxes", labels, count), "scores": Sense("the scores of boxes")}
    return {}
