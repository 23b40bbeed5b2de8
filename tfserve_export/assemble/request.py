"""Everything that a request carries, and how it reaches the model."""

from collections.abc import Mapping, Sequence
from typing import Any

import tensorflow as tf

from tfserve_export.assemble.adapter import Adapter
from tfserve_export.assemble.features import Features
from tfserve_export.assemble.images import EncodedImages, Pixels
from tfserve_export.config.schema import Config
from tfserve_export.errors import InputError
from tfserve_export.graph.build import Tensors
from tfserve_export.phrases import listing
from tfserve_export.tensors import Batch, Port, Spec, row_count


class Request:
    """Inputs under their public aliases: those of an adapter, the model's other inputs, and pass-through keys."""

    def __init__(self, config: Config, ports: Mapping[str, Port]) -> None:
        self.adapter = _adapter(config, ports)
        self.findings = self.adapter.findings if self.adapter else []
        self._aliases = config.signature.aliases
        self._keys = {alias: Spec(dtype, (None,)) for alias, dtype in config.signature.keys.items() if dtype}
        self._adapted = self.adapter.specs if self.adapter else {}
        self._direct = [alias for alias in ports if not self.adapter or alias != self.adapter.into]
        self.own_aliases = [*self._keys, *self._adapted, *self._direct]
        self.keys = [self._public(alias) for alias in self._keys]
        public = [self._public(alias) for alias in self.own_aliases]
        if twice := [alias for alias in public if public.count(alias) > 1]:
            raise InputError(
                f"Two inputs would be called {twice[0]}. Rename one in signature.keys or signature.aliases."
            )

    def specs(self, ports: Mapping[str, Spec]) -> dict[str, Spec]:
        direct = {alias: Spec(over_json(ports[alias].dtype), ports[alias].shape) for alias in self._direct}
        return {self._public(alias): spec for alias, spec in (self._keys | self._adapted | direct).items()}

    def for_model(self, request: Tensors, ports: Mapping[str, Spec]) -> Tensors:
        own = self._own(request)
        direct = {alias: tf.cast(own[alias], ports[alias].dtype) for alias in self._direct}
        return direct | ({self.adapter.into: self.adapter.convert(own)} if self.adapter else {})

    def examples(self) -> Batch:
        """Made-up values for the adapter's inputs. The model's own are found by trial."""
        made_up = self.adapter.examples() if self.adapter else {}
        return {self._public(alias): values for alias, values in made_up.items()}

    def reference(self, request: Batch, names: Sequence[str]) -> Batch:
        """What the model gets from as much of a request as is given, computed without the served graph."""
        own = self._own(request)
        direct = {alias: own[alias] for alias in self._direct if alias in own}
        return direct | ({self.adapter.into: self.adapter.reference(own, names)} if self.adapter else {})

    def completed(self, request: Batch, model_inputs: Batch) -> Batch:
        """A whole request, from part of one and the inputs that the model was tried on."""
        keys = {alias: spec.numbered(range(row_count(model_inputs))) for alias, spec in self._keys.items()}
        direct = {
            alias: model_inputs[alias].astype(over_json(model_inputs[alias].dtype.name)) for alias in self._direct
        }
        return {self._public(alias): values for alias, values in (keys | direct).items()} | request

    def _public(self, alias: str) -> str:
        return self._aliases.get(alias, alias)

    def _own(self, request: Mapping[str, Any]) -> dict[str, Any]:
        return {alias: request[self._public(alias)] for alias in self.own_aliases if self._public(alias) in request}


def over_json(dtype: str) -> str:
    """The nearest type that the REST API can carry."""
    return {"float16": "float32", "bfloat16": "float32", "uint16": "int32"}.get(dtype, dtype)


def _adapter(config: Config, ports: Mapping[str, Port]) -> Adapter | None:
    """None where requests carry the model's own inputs."""
    given = config.input
    if given.kind == "tensor" and not config.preprocess:
        return None
    into = _target(given.into, ports, 3 if given.kind != "dense" else 2)
    if ports[into].dtype == "string":
        if given.kind == "jpeg" and not config.preprocess:
            return None  # the graph decodes by itself
        raise InputError(
            f"The model's input {into} takes bytes, which it decodes by itself. "
            "To preprocess instead, cut it after its decoder with model.inputs."
        )
    kind = {"jpeg": EncodedImages, "tensor": Pixels, "dense": Features}[given.kind]
    return kind(config, into, ports[into])


def _target(into: str | None, ports: Mapping[str, Port], least_rank: int) -> str:
    fitting = [alias for alias, port in ports.items() if len(ports) == 1 or len(port.shape or ()) >= least_rank]
    if into in ports or (into is None and len(fitting) == 1):
        return into or fitting[0]
    raise InputError(
        f"input.into must name the model input that the request is converted for: one of {listing(ports)}."
    )
