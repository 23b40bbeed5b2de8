"""`output=embedding`: one vector of length 1 for each row."""

import math

import numpy as np
import tensorflow as tf

from tfserve_export.config.heads import EmbeddingSettings
from tfserve_export.core.description import OutputDescription
from tfserve_export.core.errors import InputError
from tfserve_export.core.findings import Finding, ok
from tfserve_export.core.phrases import listing
from tfserve_export.core.questions import Question
from tfserve_export.core.scores import Answer
from tfserve_export.core.tensors import LENGTHS, OWN_MASK, Batch
from tfserve_export.graph.analysis.masks import marks_padding
from tfserve_export.graph.analysis.provenance import channel_axis, has_ancestor, moves_the_last_axis
from tfserve_export.graph.build import Tensors
from tfserve_export.signature.heads.base import Head, HeadSettings, ModelOutputs
from tfserve_export.signature.tokens import MASK_NAMES, REAL, SEGMENT_NAMES, Tokens

_SHORTEST = 1e-12  # a vector of zeros stays one
_POOLS = {"mean": "the mean of the vectors, as sentence-transformers takes it", "first": "that of [CLS], the first"}


class Embedding(Head[EmbeddingSettings]):
    def __init__(self, settings: HeadSettings[EmbeddingSettings], outputs: ModelOutputs) -> None:
        super().__init__(settings)
        self.of = outputs.chosen(self.output.of)
        self._notes: list[Finding] = []
        self._questions: list[Question] = []
        self._mask_output: str | None = None
        shapes = {each[self.of].shape[1:] for each in outputs.answers}
        shape = outputs.answers[0][self.of].shape[1:]
        self._is_channels_first = len(shape) > 1 and self._has_channels_first(outputs, shape)
        self._width = shape[0 if self._is_channels_first else -1] if shape else 1
        is_one_vector = all(math.prod(each) == self._width for each in shapes)
        self._pool = "none" if is_one_vector else self.output.pool or "mean"
        shown = f"{self.of} {outputs.shown(self.of)}"
        if self._pool == "none" and not is_one_vector:
            raise InputError(
                f"output.pool=none needs one vector for each row, but it is {shown}. Set output.pool to mean or first."
            )
        if self._pool == "mean" and len(shape) == 2:
            if not self.output.pool:
                self._questions.append(self._question("pool", f"{shown} has a vector for each step.", _POOLS))
            self._find_padding(outputs)
        used = self.of, self._mask_output, self.of + OWN_MASK
        given = [alias for alias in outputs.answers[0] if alias in used]
        self.consumed = [*given, *(alias + LENGTHS for alias in given)]

    def predict(self, outputs: Tensors) -> Tensors:
        x = outputs[self.of]
        rows = tf.shape(x)[0]
        if self._is_channels_first:
            x = tf.transpose(tf.reshape(x, [rows, self._width, -1]), [0, 2, 1])
        else:
            x = tf.reshape(x, [rows, -1, self._width])
        if self.tokens or self._mask_output:
            real = tf.cast(outputs[self._mask_output], tf.bool) if self._mask_output else outputs[REAL]
            x = tf.where(real[..., tf.newaxis], x, tf.zeros([], x.dtype))
        # Scaled to length 1, a sum is the same as a mean.
        pooled = tf.reduce_sum(x, 1) if self._pool == "mean" else x[:, 0]
        return {"embedding": tf.math.l2_normalize(pooled, 1, epsilon=_SHORTEST**2)}

    def expected_prediction(self, outputs: Batch) -> Batch:
        x = np.moveaxis(outputs[self.of], 1, -1) if self._is_channels_first else outputs[self.of]
        x = x.reshape(len(x), -1, self._width).astype(float)
        real = np.ones(x.shape[:2], bool)
        if self.tokens or self._mask_output:
            real = outputs[self._mask_output or REAL] != 0
        means = [row[own].sum(0) / max(own.sum(), 1) for row, own in zip(x, real, strict=True)]
        pooled = np.array(means) if self._pool == "mean" else x[:, 0]
        return {"embedding": pooled / np.maximum(np.linalg.norm(pooled, axis=1, keepdims=True), _SHORTEST)}

    def describe(self) -> dict[str, OutputDescription]:
        pooled = "the first vector" if self.output.pool == "first" else "the mean vector"
        return {"embedding": OutputDescription(f"{pooled}, scaled to length 1", belongs_to_its_weights=True)}

    def answer(self) -> Answer:
        return Answer("embedding", "neighbour", [])

    def findings(self) -> list[Finding]:
        return super().findings() + self._notes

    def questions(self) -> list[Question]:
        return self._questions

    def _has_channels_first(self, outputs: ModelOutputs, shape: tuple[int, ...]) -> bool:
        if self.output.axis:
            return self.output.axis == "first"
        network, tensor, rank = outputs.network, outputs.network.outputs[self.of], len(shape) + 1
        if axis := channel_axis(network, tensor, rank):
            return axis == 1
        if math.prod(shape[:-1]) > 1 and (len(shape) > 2 or moves_the_last_axis(network, tensor, rank)):
            places = "height, width" if len(shape) > 2 else "steps"
            readings = {"last": f"it is [rows, {places}, channels]", "first": f"it is [rows, channels, {places}]"}
            seen = f"Either axis of {self.of} {outputs.shown(self.of)} could hold the channels."
            self._questions.append(self._question("axis", seen, readings))
        return False

    def _find_padding(self, outputs: ModelOutputs) -> None:
        """What tells the real steps from padding: an input, an output, or the mask that Keras keeps beside one."""
        steps = [(1, each[self.of].shape[2 if self._is_channels_first else 1]) for each in outputs.answers]
        inputs = [alias for alias in outputs.network.inputs if [each[alias] for each in outputs.input_shapes] == steps]
        given = [alias for alias in outputs.answers[0] if [each[alias].shape for each in outputs.answers] == steps]
        if outputs.tokens and outputs.tokens.alias in inputs and not self.output.mask:
            self.tokens = outputs.tokens
            return
        known = [alias for alias in (*given, *inputs) if alias in (self.of + OWN_MASK, *MASK_NAMES)]
        mask = self.output.mask or next(iter(known), None)
        if mask in inputs:
            is_our_padding = outputs.tokens and outputs.tokens.alias == mask
            self.tokens = outputs.tokens if is_our_padding else Tokens(mask, int(_is_1_for_padding(outputs, mask)))
        elif mask in given:
            self._mask_output = mask
        elif mask not in (None, "none"):
            raise InputError(
                f"output.mask must name an input or output with a value for each step: {listing([*inputs, *given])}."
            )
        elif mask is None:
            self._ask_for_mask(outputs, [*inputs, *given])
        if mask in (*inputs, *given):
            padding = self.tokens.padding if self.tokens else 0
            marked = "that the model masks" if mask == self.of + OWN_MASK else f"where {mask} is {padding}"
            self._notes.append(ok("output", f"the mean leaves out the tokens {marked}"))

    def _ask_for_mask(self, outputs: ModelOutputs, in_step: list[str]) -> None:
        if not in_step and not self._knows_of_padding(outputs):
            return
        readings = {alias: f"the steps where {alias} is 0 are padding" for alias in in_step}
        seen = f"The model keeps no mask for {self.of}, whose steps may include padding."
        if not in_step:
            seen += " To leave that out, add its mask or token ids to model.outputs, and name that in output.mask."
        self._questions.append(self._question("mask", seen, readings | {"none": "the mean is over every step"}))

    def _knows_of_padding(self, outputs: ModelOutputs) -> bool:
        """Whether the model pads by itself, looks for empty steps as Keras's Masking does, or may take lengths."""
        network, tensor = outputs.network, outputs.network.outputs[self.of]
        shapes = outputs.input_shapes[0]
        takes_a_count = any(
            "int" in port.dtype and math.prod(shapes[name]) == 1 for name, port in network.inputs.items()
        )
        compares_a_count = takes_a_count and has_ancestor(network, tensor, "Less", "Greater")
        return compares_a_count or has_ancestor(network, tensor, "RaggedTensorToTensor", "Any")


def _is_1_for_padding(outputs: ModelOutputs, mask: str) -> bool:
    """Tried on two rows that differ only in their second half."""
    ports = outputs.network.inputs
    if any(port.dtype == "string" for port in ports.values()):
        return False
    shapes = max(outputs.input_shapes, key=lambda each: each[mask])
    half = shapes[mask][1] // 2
    row = {alias: np.full(shapes[alias], alias not in SEGMENT_NAMES).astype(ports[alias].dtype) for alias in ports}
    row[mask][:, half:] = 0
    other = {alias: values.copy() for alias, values in row.items()}
    for alias, values in other.items():
        if alias not in (mask, *SEGMENT_NAMES) and values.shape[:2] == shapes[mask]:
            values[:, half:] = 2
    return marks_padding(outputs.network, mask, row, other)
