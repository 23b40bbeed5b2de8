"""Bind the training switches of a source for inference, and refuse a graph in which one is left open."""

from typing import Any

import numpy as np

from tfserve_export.core.errors import InputError
from tfserve_export.core.phrases import listing, recipe_advice
from tfserve_export.core.questions import Question
from tfserve_export.graph.cut import bound
from tfserve_export.graph.network import Network
from tfserve_export.graph.nodes import node_name
from tfserve_export.graph.screen import PIPELINE
from tfserve_export.passes.repair.branches import with_branches_resolved
from tfserve_export.passes.repair.switches import by_effect
from tfserve_export.sources.inspect.candidates import aliases_for
from tfserve_export.sources.source import Endpoints, Source


def stated_switches(network: Network, switches: dict[str, Any]) -> dict[str, Any]:
    """The training switches among the inputs, by alias. No client should have to send a keep_prob."""
    return {alias: switches[port.tensor] for alias, port in network.inputs.items() if port.tensor in switches}


def questions_on_switches(network: Network, stated: dict[str, Any]) -> list[Question]:
    """A flag that turns off no dropout, update or batch statistics may be no training switch at all."""
    read = network.data_ancestors(network.outputs.values())
    flags = {alias: network.inputs[alias].tensor for alias, value in stated.items() if isinstance(value, bool)}
    for alias, tensor in flags.items():
        if node_name(tensor) in read and by_effect(network, tensor) is None:
            seen = (
                f"The input {alias} is named like a training switch, but turns off nothing that only training does. "
                "If clients should send it, name it in model.inputs."
            )
            readings = {f"{{{alias}:{value}}}": f"your program predicts with {value}" for value in ("false", "true")}
            return [Question("model.constants", seen, readings)]
    return []


def saved_switches(network: Network, switches: dict[str, Any], source: Source) -> dict[str, Any]:
    """The switches that are variables, as in TFLearn, and were saved with their value for inference. By tensor."""
    store = source.store
    if store is None:
        return {}
    saved = (tensor for tensor in switches if tensor in network and node_name(tensor) in store.shapes)
    return {tensor: switches[tensor] for tensor in saved if store.read(node_name(tensor), "") == switches[tensor]}


def with_switches_bound(network: Network, stated: dict[str, Any], saved: dict[str, Any]) -> Network:
    network = network.copy()
    network.repairs += [f"Bound the training switch {alias} to {value}." for alias, value in stated.items()]
    network.repairs += [
        f"Bound the training switch {name} to {value}, as it was saved." for name, value in saved.items()
    ]
    values = {network.inputs.pop(alias).tensor: value for alias, value in stated.items()}
    return bound(network, values | saved)


def require_fed(network: Network, endpoints: Endpoints, constants: dict[str, Any], switches: dict[str, Any]) -> None:
    """Refuse placeholders that nothing feeds, and switches whose default selects training."""
    fed = {port.tensor for port in network.inputs.values()}
    trial = with_branches_resolved(bound(network, {name: each for name, each in switches.items() if name not in fed}))
    given = with_branches_resolved(network)

    def is_wrong(tensor: str) -> bool:
        default = network.value(tensor) if tensor in network else None
        return tensor in given if default is None else not np.array_equal(default, switches[tensor])

    to_bind = {tensor: value for tensor, value in switches.items() if tensor not in fed and is_wrong(tensor)}
    paths = trial.ancestors(node.input[0] for node in trial.of_type("ReadFile"))  # of assets, or else refused later
    placeholders = (f"{node.name}:0" for node in trial.of_type("Placeholder") if node.name not in paths)
    unfed = [tensor for tensor in placeholders if tensor not in fed]
    if not to_bind and (not unfed or any(PIPELINE.fullmatch(node.op) for node in trial.nodes.values())):
        return
    fixes: dict[str, dict[str, Any]] = {}
    if unfed:
        fixes["inputs"] = endpoints.inputs | aliases_for(unfed, "extra", taken=endpoints.inputs)
    if to_bind:
        fixes["constants"] = constants | to_bind
    raise InputError(
        f"The outputs need {listing([*unfed, *to_bind])}, which nothing feeds with a value for inference. "
        f"{recipe_advice(fixes)}"
    )
