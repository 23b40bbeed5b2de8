"""Put the graphs of several signatures into one, in which equal weights exist once."""

import hashlib
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import tensorflow as tf

from tfserve_export.artefacts.base import Servable
from tfserve_export.core.tensors import Port, Signature
from tfserve_export.graph.graph import Graph
from tfserve_export.graph.inline import paste
from tfserve_export.graph.network import SETUP_DONE, Network, resource_name
from tfserve_export.graph.nodes import in_scope


def merged(main: Servable, others: Sequence[Servable]) -> Servable:
    """The tensors of `main` keep their names."""
    if not others:
        return main
    network, signatures = main.network.copy(), dict(main.signatures)
    network.assets = dict(network.assets)
    known = {_digest(value): name for name, value in network.weights.items()}
    for number, other in enumerate(others):
        scope = f"kept_{number}"
        shared = {
            name: known.setdefault(_digest(value), f"{scope}/{name}") for name, value in other.network.weights.items()
        }
        network.weights |= {
            new: other.network.weights[old] for old, new in shared.items() if new not in network.weights
        }
        _add(network, other.network, scope, shared)
        _add(network.setup, other.network.setup, scope, shared)
        if SETUP_DONE in other.network.setup:
            network.run_at_load(f"{scope}/{SETUP_DONE}")
        network.assets |= {f"{scope}/{tensor}": file for tensor, file in other.network.assets.items()}
        signatures |= {key: _in_scope(scope, signature) for key, signature in other.signatures.items()}
    _keep_one_handle_each(network)
    return Servable(network, signatures)


def _add(graph: Graph, other: Graph, scope: str, weights: dict[str, str]) -> None:
    """Tables, and whatever else it shares by name, stay its own."""
    for name in paste(graph, scope, other.nodes.values(), partial(in_scope, scope)):
        resource = resource_name(graph[name])
        if resource:
            graph[name].attr["shared_name"].s = weights.get(resource, f"{scope}/{resource}").encode()
    graph.functions |= other.functions
    graph.producer = min(graph.producer, other.producer)


def _keep_one_handle_each(network: Network) -> None:
    """So that the writer can still make a constant of a small weight."""
    first: dict[str, str] = {}
    for node in (node for node in network.of_type("VarHandleOp") if not node.input):
        handle = first.setdefault(resource_name(node), node.name)
        if handle != node.name:
            network.put(node.name, "Identity", f"{handle}:0", T=tf.resource)


def _in_scope(scope: str, signature: Signature) -> Signature:
    def moved(ports: dict[str, Port]) -> dict[str, Port]:
        return {alias: replace(port, tensor=f"{scope}/{port.tensor}") for alias, port in ports.items()}

    return Signature(signature.method, moved(signature.inputs), moved(signature.outputs))


def _digest(value: np.ndarray) -> tuple[object, ...]:
    data = repr(value.tolist()).encode() if value.dtype == object else value.tobytes()
    return value.dtype.name, value.shape, hashlib.sha256(data).digest()
