"""`input=tensor`: requests carry the model's own inputs, or with `preprocess`, plain pixels."""

from collections.abc import Mapping, Sequence

import tensorflow as tf

from tfserve_export.core.tensors import Batch, Port, Spec, over_json
from tfserve_export.graph.build import Tensors
from tfserve_export.graph.network import Network
from tfserve_export.graph.variety import Varied
from tfserve_export.signature.inputs.base import Input, InputSettings, SingleInput, chosen_input
from tfserve_export.signature.inputs.pixels import Pixels


def make(settings: InputSettings, network: Network) -> Input | None:
    ports = network.batched_inputs()
    if not settings.steps:
        return None
    into = chosen_input(settings.given, ports, least_rank=3)
    return Pixels(settings.given, settings.steps, into, network)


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
