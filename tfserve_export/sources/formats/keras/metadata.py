"""The losses that Keras 2 notes beside a SavedModel, in keras_metadata.pb or, before 2.5, in the model's own file."""

import json
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from google.protobuf.message import DecodeError
from tensorflow.core.protobuf.meta_graph_pb2 import MetaGraphDef

from tfserve_export.core.scores import Loss
from tfserve_export.graph.graph import Graph
from tfserve_export.sources.formats.keras.losses import losses_by_output, without_tuple_mark
from tfserve_export.sources.formats.signatures import fields_of
from tfserve_export.sources.source import Endpoints

_NODES, _NODE_PATH, _METADATA = 1, 3, 5  # field numbers in Keras's saved_metadata.proto


def saved_losses(folder: Path, meta: MetaGraphDef, graph: Graph, signatures: Iterable[Endpoints]) -> dict[str, Loss]:
    """The losses that Keras 2 noted beside a SavedModel.

    By tensor. A signature may compute anything, so only an output that the model's last layer made has its loss.
    """
    try:
        model = json.loads(_root_metadata(folder, meta))
        name, loss = model["name"], model["training_config"]["loss"]
        layers = _output_layers(model.get("config") or {})
    except (DecodeError, ValueError, LookupError, TypeError):  # it was never compiled, or the notes are damaged
        return {}
    losses = {}
    for signature in signatures:
        scopes = {output: f"/{name}/{layer}/" for output, layer in layers.items()}
        scopes = scopes or dict.fromkeys(_outputs_of_subclass(loss, signature), f"/{name}/")
        by_output = losses_by_output(loss, list(scopes))
        for alias, tensor in signature.outputs.items():
            made_by = [output for output, scope in scopes.items() if scope in f"/{graph.origin(tensor)}"]
            output = made_by[0] if len(made_by) == 1 else alias
            if output in made_by and output in by_output:
                losses[tensor] = by_output[output]
    return losses


def _outputs_of_subclass(loss: Any, signature: Endpoints) -> list[str]:
    """A subclass lists no layers, so only the numbers that Keras gives its outputs tie them to a list of losses."""
    loss = without_tuple_mark(loss)
    return [f"output_{place + 1}" for place in range(len(loss))] if isinstance(loss, list) else list(signature.outputs)


def _root_metadata(folder: Path, meta: MetaGraphDef) -> str | bytes:
    file = folder / "keras_metadata.pb"
    if not file.is_file():
        return str(meta.object_graph_def.nodes[0].user_object.metadata)
    nodes = map(fields_of, fields_of(file.read_bytes())[_NODES])
    return {node[_NODE_PATH][0]: node[_METADATA][0] for node in nodes}[b"root"]


def _output_layers(config: Mapping[str, Any]) -> dict[str, str]:
    """The layer of each output, by the name that a loss knows it by, in the order of a list of losses."""
    outputs = without_tuple_mark(config.get("output_layers"))
    if outputs is None:  # a Sequential model's is its last
        return {layer["config"]["name"]: layer["config"]["name"] for layer in config.get("layers", [])[-1:]}
    if isinstance(outputs, dict):
        return {key: outputs[key][0] for key in sorted(outputs)}
    layers = [outputs[0]] if isinstance(outputs[0], str) else [output[0] for output in outputs]
    # Keras numbers the later outputs of one layer.
    counts = [layers[:place].count(layer) for place, layer in enumerate(layers)]
    return {f"{layer}_{count}" if count else layer: layer for layer, count in zip(layers, counts, strict=True)}
