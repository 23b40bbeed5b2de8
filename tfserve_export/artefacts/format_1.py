"""The migration of a manifest from format 1, as releases ca6f432 and a2db0a0 wrote it, to format 2.

Format 1 has no description, so one is made from its configuration. ca6f432 lacks the keys that came after it.
"""

import json
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import numpy as np

from tfserve_export.core import layout
from tfserve_export.core.description import Description, OutputDescription, RequestDescription, what_vectors_hold
from tfserve_export.core.scores import Answer
from tfserve_export.core.tensors import DEFAULT_SIGNATURE

Fields = Mapping[str, Any]
_ENCODED = {"jpeg": "image files", "wav": "WAV files", "text": "text"}
_STEPS_THAT_SCALE = ("scale", "normalize", "standardize", "reverse_channels")


def migrated(fields: Fields, folder: Path | None) -> dict[str, Any]:
    """`folder` is the version's, where that is local."""
    config = fields["config"]
    heads = config["output"].get("heads") or {"": config["output"]}
    in_bfloat16 = config["optimize"].get("compute") == "bfloat16"
    picks_among_values = any(head["kind"] in ("segmentation", "detection") for head in heads.values())
    terms_cancel = any((each["check"], each["level"]) == ("rows", "warning") for each in fields["checks"])
    outputs = {DEFAULT_SIGNATURE: _own_outputs(fields, heads, folder)}
    for key, alias, description in _written_outputs(fields, heads):
        outputs.setdefault(key, {})[alias] = description
    whole = Description(
        request=_request(config),
        outputs=outputs,
        answer=Answer(**fields["answer"]) if fields["answer"] else None,
        in_bfloat16=in_bfloat16,
        varies_with_the_batch=picks_among_values or in_bfloat16 or terms_cancel,
    )
    return {**fields, "description": asdict(whole)}


def _request(config: Fields) -> RequestDescription:
    given, steps, aliases = config["input"], config["preprocess"], config["signature"]["aliases"]
    takes_images = given["kind"] == "jpeg"
    return RequestDescription(
        holds=_ENCODED.get(given["kind"]),
        sample_rate=given["sample_rate"] if given["kind"] == "wav" else None,
        max_pixels=given["max_pixels"] if takes_images else None,
        is_scaled=bool(given["mean"] or given["scale"] or any(step["type"] in _STEPS_THAT_SCALE for step in steps)),
        is_turned_upright=takes_images and any(each.get("orient") for each in (given, *steps)),
        defaults={aliases.get(alias, alias): value for alias, value in given.get("defaults", {}).items()},
    )


def _own_outputs(fields: Fields, heads: Fields, folder: Path | None) -> dict[str, OutputDescription]:
    """Every output of serving_default, as if no head had written it."""
    config, public = fields["config"], list(fields["signatures"][DEFAULT_SIGNATURE]["outputs"])
    aliases, holds = config["signature"]["aliases"], _shown_by_the_sample(fields, folder)
    for name, head in heads.items():
        if head["kind"] == "raw" and head["given"] != "auto":
            of = head["of"] or name
            only = fields["answer"]["output"] if fields["answer"] else public[0]
            holds[aliases.get(of, of) or only] = head["given"]
    tensors = {aliases.get(alias, alias): tensor for alias, tensor in config["model"]["outputs"].items()}
    return {alias: OutputDescription(holds.get(alias, ""), is_own=True, tensor=tensors.get(alias)) for alias in public}


def _shown_by_the_sample(fields: Fields, folder: Path | None) -> dict[str, str]:
    outputs, holds = fields["signatures"][DEFAULT_SIGNATURE]["outputs"], {}
    with suppress(OSError, ValueError, LookupError, TypeError):  # `predict --replay` reports a damaged one
        rows = json.loads((folder / layout.SAMPLE_REPLY).read_bytes())["predictions"] if folder else []
        for alias in (alias for alias, port in outputs.items() if port["dtype"].startswith("float")):
            values = rows if len(outputs) == 1 else [row[alias] for row in rows]
            holds[alias] = what_vectors_hold([np.array(values, float)])
    return holds


def _written_outputs(fields: Fields, heads: Fields) -> Iterator[tuple[str, str, OutputDescription]]:
    """Each with its signature and public alias."""
    config, answer = fields["config"], fields["answer"] or {}
    aliases = config["signature"]["aliases"]
    main = config["output"]["of"] if config["output"]["of"] in heads else next(iter(heads))
    labels_of_heads = fields["signatures"][DEFAULT_SIGNATURE].get("labels", {})
    for name, head in heads.items():
        labels = list(map(str, answer.get("labels", []) if name == main else labels_of_heads.get(name, [])))
        classes = OutputDescription("classes, best first", labels, answer.get("classes") if name == main else None)
        works_on = (head["of"] or name) if name else answer.get("output")
        has_own_scores = works_on == ("scores" if name else aliases.get("scores", "scores"))
        for alias, description in _written_by(head, classes, has_own_scores=has_own_scores).items():
            alias = f"{name}_{alias}" if name else alias
            yield DEFAULT_SIGNATURE, aliases.get(alias, alias), description
        methods = config["signature"]["methods"] if name == main else ()
        if "classify" in methods:
            scores = {"binary": "probabilities", "multi_label": "independent probabilities"}
            yield "classify", "scores", OutputDescription(scores.get(head["kind"], head["scores"]))
            yield "classify", "classes", OutputDescription(f"the {'names' if labels else 'numbers'} of classes")
        if "regress" in methods:
            values = OutputDescription("values", units=[head["scale"], head["offset"]])
            yield "regress", "outputs", OutputDescription("probabilities") if head["kind"] == "binary" else values


def _written_by(head: Fields, classes: OutputDescription, *, has_own_scores: bool) -> dict[str, OutputDescription]:
    """With `has_own_scores`, the model's output is itself called `scores`, and output=raw does not rank it."""
    decisions = OutputDescription("decisions", threshold=head["threshold"])
    match head["kind"]:
        case "raw" if not classes.labels:
            return {}
        case "raw" if has_own_scores:
            return {"classes": replace(classes, holds="classes in the model's order")}
        case "raw" | "top_k":
            return {"classes": classes, "scores": OutputDescription(head["scores"])}
        case "multi_label":
            return {"classes": classes, "scores": OutputDescription("independent probabilities"), "present": decisions}
        case "binary":
            return {
                "prediction": replace(decisions, labels=classes.labels),
                "score": OutputDescription("probabilities"),
            }
        case "regression":
            return {"prediction": OutputDescription("values", classes.labels, units=[head["scale"], head["offset"]])}
        case "embedding":
            pooled = "the first vector" if head["pool"] == "first" else "the mean vector"
            return {"embedding": OutputDescription(f"{pooled}, scaled to length 1", belongs_to_its_weights=True)}
        case "segmentation":
            return {"mask_bytes": replace(classes, holds="masks", threshold=head["threshold"], is_mask=True)}
        case "detection":
            scores = OutputDescription("the scores of boxes")
            return {"classes": replace(classes, holds="the classes of boxes"), "scores": scores}
    raise ValueError(f"format 1 has no head {head['kind']}")
