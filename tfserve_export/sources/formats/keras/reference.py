"""A Keras model, called as its own `predict` would call it. No graph of ours takes part."""

from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np
import tensorflow as tf

from tfserve_export.core.phrases import counted
from tfserve_export.core.runner import Runner
from tfserve_export.core.tensors import OWN_MASK, Batch, as_array
from tfserve_export.graph.analysis.updates import updates_in
from tfserve_export.graph.execute import reason
from tfserve_export.graph.nodes import node_name
from tfserve_export.graph.reference import Carried, Nudge, Reference
from tfserve_export.graph.screen import WRITE
from tfserve_export.sources.formats.keras.trace import Traced
from tfserve_export.sources.keras_internals import mask_of
from tfserve_export.sources.source import Selection
from tfserve_export.sources.weights.store import Store


def keras_reference(traced: Traced, store: Store, description: str, selection: Selection) -> Reference | None:
    """Make Keras itself the reference.

    None where the recipe cuts the model somewhere that Keras has no way to feed or to show.
    """
    own_inputs = {tensor: name for name, tensor in traced.endpoints.inputs.items()}
    own_outputs = {tensor: name for name, tensor in traced.endpoints.outputs.items()}
    calls = ((name, enumerate(tensors)) for name, tensors in traced.layer_calls.items())
    shown = {tensor: (name, call) for name, tensors in calls for call, tensor in tensors if tensor not in own_inputs}
    outputs = {alias: tensor for alias, tensor in selection.outputs.items() if alias not in selection.masks}
    feeds_its_inputs = set(selection.inputs.values()) <= own_inputs.keys() and not selection.constants
    if not feeds_its_inputs or not set(outputs.values()) <= {*own_outputs, *shown}:
        return None
    return KerasReference(
        traced=traced,
        description=description,
        aliases={own_inputs[tensor]: alias for alias, tensor in selection.inputs.items()},
        outputs={alias: own_outputs[tensor] for alias, tensor in outputs.items() if tensor in own_outputs},
        layers={alias: shown[tensor] for alias, tensor in outputs.items() if tensor not in own_outputs},
        chosen={node: store.read(key, "") for node, key in selection.keys.items() if key != node},
        carried=selection.carried,
        masks=selection.masks,
    )


@dataclass
class KerasReference(Reference):
    traced: Traced
    description: str
    aliases: dict[str, str]  # by the name of the model's input
    outputs: dict[str, str]  # the model's own, by alias
    layers: dict[str, tuple[str, int]]  # by alias: the layer whose output is served, and which of its calls
    chosen: dict[str, np.ndarray]  # by variable, where the recipe asks for another value than the model holds
    carried: Carried | None
    masks: Collection[str]  # the aliases of the masks that are served beside their outputs

    def __post_init__(self) -> None:
        graph, variables = self.traced.graph, self.traced.variables
        self._written: list[str] = []
        if any(WRITE.fullmatch(node.op) for node in graph.with_bodies()):
            targets = {node_name(graph.outer_origin(update.input[0])) for update in updates_in(graph)}
            self._written = [name for name, each in variables.items() if name in targets or not each.trainable]
        self.edits = []
        if self.chosen:
            self.edits.append(f"{counted(len(self.chosen), 'variable')} took the value that restore chose")
        if self._written:
            self.edits.append("its variables were put back after each request")
        # `predict` traces a Keras model, and some layers answer otherwise when they are called eagerly.
        # Any other model is traced only for its loops, each step of which takes milliseconds eagerly.
        has_loops = any(node.op.endswith("While") for node in graph.with_bodies())
        self._served = self._called
        if self.traced.caller.layers or has_loops:
            self._served = tf.function(self._called, autograph=False, reduce_retracing=True)

    @contextmanager
    def running(self, nudge: Nudge | None = None) -> Iterator[Runner]:
        values = self.chosen
        if nudge:
            values = {name: nudge(values.get(name, each.numpy())) for name, each in self.traced.variables.items()}
        with self._putting_back(values):
            self._assign(values)
            yield self._answer

    def _answer(self, inputs: Batch) -> Batch:
        tensors = {name: tf.constant(inputs[alias]) for name, alias in self.aliases.items()}
        rows = next((len(each) for each in inputs.values() if each.ndim), 1)
        for name, spec in self.traced.caller.specs.items():
            if name not in tensors:  # what is served does not depend on it
                tensors[name] = tf.zeros([rows, *(size or 1 for size in (spec.shape or ())[1:])], spec.dtype)
        try:
            with self._putting_back(self._written), _without_grappler():
                if self.carried:
                    self._assign(self.carried.values_sent(inputs, self._values(self._written)))
                answers = {alias: as_array(tensor.numpy()) for alias, tensor in self._served(tensors).items()}
                if self.carried:
                    answers |= self.carried.reply(inputs, self._values(self._written))
        except Exception as cause:  # Keras raises whatever its layers do
            raise ValueError(reason(cause)) from cause
        return answers

    def _called(self, inputs: dict[str, tf.Tensor]) -> dict[str, tf.Tensor]:
        called = self.traced.caller.call(inputs)
        answers = {alias: called.outputs[name] for alias, name in self.outputs.items()}
        answers |= {alias: called.by_layer[name][call] for alias, (name, call) in self.layers.items()}
        return answers | {alias: mask_of(answers[alias.removesuffix(OWN_MASK)]) for alias in self.masks}

    def _values(self, names: Iterable[str]) -> dict[str, np.ndarray]:
        return {name: as_array(self.traced.variables[name].numpy()) for name in names}

    def _assign(self, values: Mapping[str, np.ndarray]) -> None:
        for name, value in values.items():
            self.traced.variables[name].assign(value)

    @contextmanager
    def _putting_back(self, names: Iterable[str]) -> Iterator[None]:
        before = self._values(names)
        try:
            yield
        finally:
            self._assign(before)


@contextmanager
def _without_grappler() -> Iterator[None]:
    """TensorFlow's own rewrites of a traced function take time, and some of its fusions change the answers."""
    before = tf.config.optimizer.get_experimental_options().get("disable_meta_optimizer", False)
    tf.config.optimizer.set_experimental_options({"disable_meta_optimizer": True})
    try:
        yield
    finally:
        tf.config.optimizer.set_experimental_options({"disable_meta_optimizer": before})
