"""`input=tensor`: requests carry the model's own inputs, or with `preprocess`, what its steps take."""

from collections.abc import Mapping, Sequence

import tensorflow as tf

from tfserve_export.config.inputs import TensorSettings
from tfserve_export.config.steps import Normalize, StepSection
from tfserve_export.core.description import RequestDescription
from tfserve_export.core.tensors import Batch, Port, Spec, over_json
from tfserve_export.graph.build import Tensors
from tfserve_export.graph.network import Network
from tfserve_export.graph.variety import Varied
from tfserve_export.signature.inputs.base import Input, InputSettings, SingleInput, chosen_input
from tfserve_export.signature.inputs.pixels import Pixels
from tfserve_export.signature.made_up import plain_rows, varied_rows


def make(settings: InputSettings[TensorSettings], network: Network) -> Input | None:
    ports = network.batched_inputs()
    if not settings.steps:
        return None
    given, steps = settings.given, settings.steps
    has_image_steps = any(step.is_for_images for step in steps)
    into = chosen_input(given, ports, least_rank=3)
    rank = len(ports[into].shape or (None,) * 4)
    has_channels = any(isinstance(step, Normalize) and len(step.mean + step.std) > 2 for step in steps)
    is_like_an_image = rank == 4 or (rank == 3 and not has_channels)  # a window of [steps, channels] is no grey image
    may_be_pixels = is_like_an_image and all(step.keeps_shape for step in steps)
    if has_image_steps or given.image_size or may_be_pixels:
        return Pixels(given, steps, into, network)
    return SteppedTensor(given, steps, into, ports[into])


class OwnTensor(SingleInput):
    """One of the model's inputs as it is, in a type that the REST API can carry."""

    def __init__(self, into: str, port: Port) -> None:
        super().__init__(into, port)
        self.specs = {into: Spec(over_json(port.dtype), port.shape)}

    def convert(self, request: Tensors) -> Tensors:
        return {self.into: tf.cast(request[self.into], self.port.dtype)}

    def expected(self, row: Batch) -> Batch:
        return {self.into: self.port.array(row[self.into])}

    def examples(self) -> Batch:
        return {}

    def variety(self, for_the_model: Mapping[str, Sequence[Varied]]) -> Sequence[Varied]:
        return [Varied(self.as_sent(each.values), each.is_usual) for each in for_the_model[self.into]]

    def as_sent(self, model_inputs: Batch) -> Batch:
        return {self.into: self.specs[self.into].array(model_inputs[self.into])}


class SteppedTensor(SingleInput):
    """One of the model's inputs, as it is before `preprocess`. It has the model's shape, unless `input.shape` says."""

    def __init__(self, given: TensorSettings, steps: Sequence[StepSection], into: str, port: Port) -> None:
        super().__init__(into, port)
        self._steps = steps
        stated = given.shape.get(into) if isinstance(given.shape, dict) else given.shape
        dtype = given.dtype.get(into) if isinstance(given.dtype, dict) else given.dtype
        is_stated = dtype is not None and "dtype" in given.model_fields_set
        self._spec = Spec(
            dtype if dtype and is_stated else over_json(port.dtype), port.shape if stated is None else (None, *stated)
        )
        self.specs = {into: self._spec}

    def convert(self, request: Tensors) -> Tensors:
        return self._after_steps(self._steps, request[self.into])

    def expected(self, row: Batch) -> Batch:
        return self._expected_after_steps(self._steps, row[self.into])

    def examples(self) -> Batch:
        return {self.into: plain_rows(self._spec)}

    def variety(self, for_the_model: Mapping[str, Sequence[Varied]]) -> Sequence[Varied]:
        return varied_rows(self.examples())

    def describe(self) -> RequestDescription:
        return RequestDescription(is_scaled=True)
