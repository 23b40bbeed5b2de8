"""From a source and the `model` section to a network that is safe to run."""

from dataclasses import dataclass, replace
from typing import Any

from tensorflow.core.framework.node_def_pb2 import NodeDef

from tfserve_export.config.heads import HeadSection
from tfserve_export.config.inputs import InputSection
from tfserve_export.config.model import ModelSection
from tfserve_export.core.errors import CheckFailed, InputError
from tfserve_export.core.findings import Finding, error
from tfserve_export.core.phrases import counted, listing, recipe_advice
from tfserve_export.core.questions import Question
from tfserve_export.graph.analysis import dropout
from tfserve_export.graph.cut import before_binding, bound
from tfserve_export.graph.network import Network
from tfserve_export.graph.nodes import node_name
from tfserve_export.graph.randomness import draws_from_a_moving_seed, stateful_draws
from tfserve_export.graph.screen import PIPELINE, refusals
from tfserve_export.passes.repair.branches import with_branches_resolved
from tfserve_export.passes.repair.dropout import without_disabled_dropout
from tfserve_export.passes.repair.switches import serving_values
from tfserve_export.passes.repair.updates import without_updates
from tfserve_export.sources.endpoints import chosen_endpoints, questions_on_layers
from tfserve_export.sources.formats.keras.screen import NeedsCode
from tfserve_export.sources.masks import masks_for_heads
from tfserve_export.sources.source import Endpoints, Source
from tfserve_export.sources.state import State, cut_with_updates, with_state_as_values
from tfserve_export.sources.switches import (
    questions_on_switches,
    require_fed,
    saved_switches,
    stated_switches,
    with_switches_bound,
)
from tfserve_export.sources.tables import with_assets_embedded, with_tables_filled
from tfserve_export.sources.weights.variables import with_initial_values, with_variables_initialized


@dataclass(frozen=True)
class Extract:
    network: Network  # still without its weights
    live: Network  # the part of it that serving runs
    endpoints: Endpoints  # in the source's graph
    constants: dict[str, Any]  # by tensor: those of the recipe, and the training switches that a signature lists
    findings: list[Finding]
    questions: list[Question]
    state: State
    updates: list[str]  # in the source's graph: those of the state that no output waits for
    masks: list[str]  # the aliases of the outputs that only a head reads


def extract(source: Source, model: ModelSection, given: InputSection, output: HeadSection) -> Extract:
    """Cut out the part that the recipe asks for, with its training switches bound and its tables filled."""
    constants = {
        source.tensor("model.constants", name, model.signature): value for name, value in model.constants.items()
    }
    endpoints, notes = chosen_endpoints(source, model, constants)
    masks = masks_for_heads(source, endpoints.inputs, endpoints.outputs, output)
    endpoints = replace(endpoints, outputs=endpoints.outputs | masks)
    whole = source.signature(model.signature).outputs
    network, updates = cut_with_updates(source.graph, endpoints.inputs, endpoints.outputs, whole)
    _refuse_stand_ins(source, network)
    network.repairs = [*source.location.notes, *notes]
    if not model.is_built:
        network.repairs += _describe_pruned(source, network)
        network = _with_given_shapes(network, given, model)
    network = bound(network, constants)
    if constants:
        network.repairs.append(f"Bound {listing(f'{tensor} to {value}' for tensor, value in constants.items())}.")

    switches = serving_values(network)
    stated = {} if model.inputs else stated_switches(network, switches)
    questions = questions_on_layers(source, model) + questions_on_switches(network, stated)
    network = with_switches_bound(network, stated, saved_switches(network, switches, source))
    network = with_variables_initialized(network)
    require_fed(network, endpoints, constants, switches)

    live = with_branches_resolved(network)
    network, state = with_state_as_values(network, _without_seeded_draws(live, constants), model)
    network = with_assets_embedded(network, live, source.graph, source.asset)
    network = with_initial_values(network, source.graph, source.startup.init_ops, source.variables.saved_as)
    network = with_tables_filled(network, live, source.graph, source.asset)
    live = _screened(without_disabled_dropout(with_branches_resolved(network)), constants)
    inputs = {alias: tensor for alias, tensor in endpoints.inputs.items() if alias not in stated}
    constants |= {endpoints.inputs[alias]: value for alias, value in stated.items()}
    return Extract(
        network=network,
        live=live,
        endpoints=Endpoints(inputs, endpoints.outputs),
        constants=constants,
        findings=list(endpoints.findings),
        questions=questions,
        state=state,
        updates=updates,
        masks=list(masks),
    )


def _refuse_stand_ins(source: Source, network: Network) -> None:
    """A Lambda that the recipe does not state may be cut off, but not served."""
    reached = []
    for name in source.layers.unstated:
        calls = source.layers.calls.get(name)
        if not calls or any(call in network for call in calls):
            reached.append(name)
    if reached:
        raise NeedsCode(reached, {})


def _describe_pruned(source: Source, network: Network) -> list[str]:
    gone = [node for name, node in source.graph.nodes.items() if name not in network.nodes]
    kinds = {
        "training ops": any("Apply" in node.op or "gradients" in node.name for node in gone),
        "the input pipeline": any(PIPELINE.fullmatch(node.op) for node in gone),
    }
    named = " and ".join(kind for kind, is_gone in kinds.items() if is_gone)
    return [f"Pruned {named}: {counted(len(gone), 'node')}."] if named else []


def _with_given_shapes(network: Network, given: InputSection, model: ModelSection) -> Network:
    shapes = given.shape
    if shapes is None:
        return network
    network = network.copy()
    by_alias = shapes if isinstance(shapes, dict) else dict.fromkeys(network.inputs, shapes)
    for alias, shape in by_alias.items():
        if alias not in network.inputs:
            raise InputError(f"input.shape: the model has no input {alias}. It has: {listing(network.inputs)}.")
        declared = network.inputs[alias].shape
        is_unbatched = model.batch == "add" or (declared is not None and len(declared) == len(shape))
        network.reshape_input(alias, shape if is_unbatched else (declared[0] if declared else None, *shape))
    return network


def _without_seeded_draws(network: Network, constants: dict[str, Any]) -> Network:
    """Idle dropout is removed, and any other draw from a moving seed refused: it would pass for state, or a weight."""
    network = without_disabled_dropout(network)
    draws = draws_from_a_moving_seed(network)
    if draws:
        raise CheckFailed([_randomness(network, draws, constants)])
    return network


def _screened(network: Network, constants: dict[str, Any]) -> Network:
    """The part that runs once updates are gone, if it is safe and gives the same answer each time."""
    live = without_updates(network)
    findings = refusals(live, live.nodes) + refusals(live.setup, live.setup.nodes, live.assets)
    draws = stateful_draws(live)
    if draws:
        findings.append(_randomness(live, draws, constants))
    if findings:
        raise CheckFailed(findings)
    _require_connected(live)
    return live


def _randomness(network: Network, draws: list[NodeDef], constants: dict[str, Any]) -> Finding:
    masks = {mask.uniform: mask for mask in dropout.masks(network)}
    fixes: dict[str, Any] = {}
    for node in draws:
        if node.name in masks:
            fixes |= dropout.turning_off(network, masks[node.name])
        elif node.name in network:
            fixes[f"{node.name}:0"] = 0.5 if node.op in dropout.UNIFORM else 0
    fixes = {before_binding(tensor): value for tensor, value in fixes.items()}
    remedy = recipe_advice({"constants": constants | fixes}) if fixes else "Save the model in inference mode."
    cause = " Dropout is on." if masks else ""
    return error(
        "random.answers-change",
        f"Answers would change from call to call: {listing(each.name for each in draws)}.{cause}",
        remedy,
    )


def _require_connected(network: Network) -> None:
    served = network.depends_on_inputs()
    if not served.intersection(map(node_name, network.outputs.values())):
        raise InputError(
            f"No output ({listing(network.outputs)}) depends on an input ({listing(network.inputs)}). "
            "Check model.inputs and model.outputs."
        )
