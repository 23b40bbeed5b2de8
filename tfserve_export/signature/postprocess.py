"""`postprocess`: steps between one of the model's outputs and the head."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from tfserve_export.config.heads import HeadSection
from tfserve_export.config.steps import Resize, StepSection
from tfserve_export.core.errors import InputError
from tfserve_export.core.tensors import Batch
from tfserve_export.graph.build import Tensors, capture, embed, flat_graph, placeholders
from tfserve_export.signature.heads.base import ModelOutputs
from tfserve_export.signature.steps import apply_steps, expected_of_steps


@dataclass(frozen=True)
class Postprocess:
    steps: Sequence[StepSection] = ()
    of: str = ""  # the output that they work on

    @classmethod
    def before(cls, head: HeadSection, steps: Sequence[StepSection], outputs: ModelOutputs) -> "Postprocess":
        """Of several heads, the one that is scored gets the steps."""
        if any(isinstance(step, Resize) and step.is_in_8_bits for step in steps):
            raise InputError("postprocess: Pillow and OpenCV resize 8-bit pixels. Use convention: half_pixel.")
        (named, _), *_ = head.by_output()
        return cls(steps, outputs.chosen(named)) if steps else cls()

    def apply(self, outputs: Tensors) -> Tensors:
        return outputs | {self.of: apply_steps(self.steps, outputs[self.of])} if self.steps else outputs

    def expected(self, outputs: Batch) -> Batch:
        if not self.steps:
            return outputs
        rows = outputs[self.of]
        return outputs | {self.of: np.stack([expected_of_steps(self.steps, rows[at, ...]) for at in range(len(rows))])}

    def as_the_head_sees(self, outputs: ModelOutputs) -> ModelOutputs:
        """The steps are evidence of what the output means, and the loss no longer is."""
        if not self.steps:
            return outputs
        with flat_graph():
            inputs = placeholders(outputs.network.inputs)
            results = embed(outputs.network, inputs)
            if results[self.of].shape.rank is None:
                results[self.of].set_shape([None] * outputs.answers[0][self.of].ndim)
            network = capture(inputs, self.apply(results), outputs.network)
        losses = {alias: loss for alias, loss in outputs.losses.items() if alias != self.of}
        return replace(outputs, network=network, answers=list(map(self.expected, outputs.answers)), losses=losses)
