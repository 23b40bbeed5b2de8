"""The output head: from the model's outputs to the reply."""

import math
from typing import Any

import numpy as np
import tensorflow as tf

from tfserve_export.assemble.request import over_json
from tfserve_export.config.schema import Config, Labels
from tfserve_export.errors import InputError
from tfserve_export.findings import Finding, warning
from tfserve_export.graph.build import Tensors
from tfserve_export.graph.graph import PASS_THROUGH
from tfserve_export.graph.network import Network
from tfserve_export.phrases import counted, listing, shape_text
from tfserve_export.tensors import Batch

DEFAULT_K = 5
_HEAD_OF_KEY = {"k": "top_k", "scores": "top_k", "threshold": "binary", "scale": "regression", "offset": "regression"}


class Head:
    """Works on one output of the model, `output.of`. The others pass through."""

    def __init__(self, config: Config, labels: tuple[str, ...], network: Network, answers: Batch) -> None:
        self._output, self._labels = config.output, labels
        is_needed = self._output.kind != "raw" or bool(labels) or config.signature.methods != ("predict",)
        self._of = _main_output(self._output.of, answers, is_needed)
        self._others = set(answers) - {self._of}
        self._width = math.prod(answers[self._of].shape[1:]) if self._of else 0
        self._gives_probabilities = self._output.given == "probabilities"
        if self._output.given == "auto" and self._of:
            self._gives_probabilities = _are_probabilities(network, self._of, answers[self._of])
        self._k = self._output.k or min(DEFAULT_K, self._width)
        if is_needed:
            self._validate(answers)
            self._validate_labels(config.labels)

    def reply(self, outputs: Tensors) -> Tensors:
        outputs = {alias: tf.cast(each, over_json(each.dtype.name)) for alias, each in outputs.items()}
        kind = self._output.kind
        if self._of is None or (kind == "raw" and not self._labels):
            return outputs
        x = self._matrix(outputs)
        if kind == "raw" and self._of == "scores":  # the name is taken, so name the model's scores in their own order
            return outputs | {"classes": self._all_classes(x)}
        if kind == "raw":
            return outputs | self._top_k(x)
        if kind == "top_k":
            head = self._top_k(x)
        elif kind == "binary":
            score = self._positive(x)
            head = {"prediction": score > self._output.threshold, "score": score}
            if self._labels:
                head["label"] = tf.gather(self._names(2), tf.cast(head["prediction"], tf.int32))
        else:
            head = {"prediction": self._value(x)}
        if clash := self._others & head.keys():
            raise InputError(
                f"output={kind} writes {listing(clash)}, which the model also has. Rename it in model.outputs."
            )
        return {alias: each for alias, each in outputs.items() if alias != self._of} | head

    def classification(self, outputs: Tensors) -> Tensors:
        x = tf.cast(self._matrix(outputs), tf.float32)
        if self._output.kind == "top_k":
            best = self._top_k(x)
            return best if self._labels else best | {"classes": tf.as_string(best["classes"])}
        if self._output.kind == "binary" or self._width == 1:
            scores = tf.concat([1 - self._positive(x), self._positive(x)], 1)
        else:
            scores = self._scores(x)
        return {"classes": self._all_classes(scores), "scores": scores}

    def regression(self, outputs: Tensors) -> Tensors:
        x = tf.cast(self._matrix(outputs), tf.float32)
        if self._output.kind != "binary" and self._width != 1:
            raise InputError(
                f"signature.methods: Regress needs one number for each row, but {self._of} has {self._width}."
            )
        return {"outputs": self._positive(x) if self._output.kind == "binary" else self._value(x)}

    def answer(self) -> dict[str, Any] | None:
        """Where in the reply the model's answer is, for scoring it on labelled samples."""
        if self._of is None or (self._output.kind == "raw" and self._width == 1):
            return None
        output, reading = {
            "raw": (self._of, "argmax"),
            "top_k": ("classes", "first"),
            "binary": ("prediction", "first"),
            "regression": ("prediction", "value"),
        }[self._output.kind]
        return {"output": output, "reading": reading, "labels": list(self._labels)}

    def idle_settings(self) -> list[Finding]:
        """A warning and no error, since a recipe's keys stay set when the command line chooses another head."""
        kind = "top_k" if self._output.kind == "raw" and self._labels else self._output.kind
        changed = self._output.model_dump(exclude_defaults=True)
        idle = [f"output.{key}" for key in changed if _HEAD_OF_KEY.get(key, kind) != kind]
        if not idle:
            return []
        return [warning("output", f"output={self._output.kind} makes no use of {listing(idle)}.", "Check the head.")]

    def _validate(self, answers: Batch) -> None:
        kind, width, shape = self._output.kind, self._width, answers[self._of or ""].shape
        if sum(size > 1 for size in shape[1:]) > 1:
            raise InputError(
                f"output={kind} and labels need one vector for each row, "
                f"but {self._of} is {shape_text((None, *shape[1:]))}."
            )
        if kind == "binary" and width > 2:
            raise InputError(
                f"output=binary needs one or two values for each row, but {self._of} has {width}. Use output=top_k."
            )
        if width == 1 and (kind == "top_k" or (kind == "raw" and self._labels)):
            raise InputError(f"{self._of} is one value for each row, so there is nothing to rank. Use output=binary.")
        if kind == "top_k" and self._k > width:
            raise InputError(f"output.k is {self._k}, but the model has {counted(width, 'class')}.")
        if kind == "top_k" and self._output.scores == "logits" and self._gives_probabilities:
            raise InputError(
                f"output.scores=logits, but {self._of} holds probabilities. "
                "Name the tensor before them in model.outputs."
            )
        if kind == "regression" and not {len(self._output.scale), len(self._output.offset)} <= {1, width}:
            raise InputError(f"output.scale and output.offset need one value, or one for each of the {width} outputs.")

    def _validate_labels(self, given: Labels) -> None:
        classes, count = 2 if self._output.kind == "binary" else self._width, len(self._labels)
        if count in (0, classes):
            return
        offset = f"set labels.offset={given.offset + classes - count}."
        remedy = {
            1: f"If the model's class 0 is a background class, {offset} Blank lines are not counted.",
            -1: f"If the first label is a heading, or a background class that the model lacks, {offset}",
        }.get(classes - count, "Give one name for each.")
        raise InputError(
            f"{given.file or 'labels.names'} gives {counted(count, 'label')} ({listing(self._labels, 3)}), "
            f"but the model has {counted(classes, 'class')}. {remedy}"
        )

    def _matrix(self, outputs: Tensors) -> tf.Tensor:
        x = outputs[self._of or ""]
        return x if x.shape.rank == 2 and x.shape[1] == self._width else tf.reshape(x, [-1, self._width])

    def _scores(self, x: tf.Tensor) -> tf.Tensor:
        return x if self._gives_probabilities or self._output.scores == "logits" else tf.nn.softmax(x)

    def _top_k(self, x: tf.Tensor) -> Tensors:
        scores, ids = tf.math.top_k(self._scores(x), min(self._k, self._width))
        return {"classes": tf.gather(self._names(self._width), ids) if self._labels else ids, "scores": scores}

    def _positive(self, x: tf.Tensor) -> tf.Tensor:
        if not self._gives_probabilities:
            x = tf.sigmoid(x) if self._width == 1 else tf.nn.softmax(x)
        return x if self._width == 1 else x[:, 1:]

    def _value(self, x: tf.Tensor) -> tf.Tensor:
        scale, offset = self._output.scale, self._output.offset
        return x if (scale, offset) == ((1,), (0,)) else x * scale + offset

    def _names(self, count: int) -> tf.Tensor:
        """A constant rather than a table, so that nothing needs initialising."""
        return tf.constant(self._labels or [str(index) for index in range(count)])

    def _all_classes(self, scores: tf.Tensor) -> tf.Tensor:
        return tf.tile(self._names(scores.shape[1])[tf.newaxis], [tf.shape(scores)[0], 1])


def _main_output(named: str | None, answers: Batch, is_needed: bool) -> str | None:
    floats = [alias for alias, values in answers.items() if tf.as_dtype(values.dtype).is_floating]
    if named in floats or (named is None and len(floats) == 1):
        return named or floats[0]
    if named or is_needed:
        raise InputError(
            f"output.of must name the float output that the head works on. The model has: {listing(floats)}."
        )
    return None


def _are_probabilities(network: Network, alias: str, values: np.ndarray) -> bool:
    last = network[network.origin(network.outputs[alias], PASS_THROUGH | {"Reshape", "Squeeze", "Cast"})]
    rows = values.reshape(len(values), -1)
    sum_to_one = rows.shape[1] > 1 and (rows >= 0).all() and np.allclose(rows.sum(1), 1, atol=1e-4)
    return last.op in ("Softmax", "Sigmoid") or bool(sum_to_one)
