"""From a source and the `model` section to a network that is safe to run."""

from dataclasses import dataclass, replace
from itertools import islice, product
from typing import Any

import numpy as np
from tensorflow.core.framework.node_def_pb2 import NodeDef

from tfserve_export.config.heads import HeadSection
from tfserve_export.config.inputs import InputSection
from tfserve_export.config.model import ModelSection
from tfserve_export.core.errors import CheckFailed, InputError
from tfserve_export.core.findings import Finding, error
from tfserve_export.core.phrases import counted, listing, recipe_advice, yaml_text
from tfserve_export.core.questions import Question
from tfserve_export.core.tensors import LENGTHS
from tfserve_export.graph.analysis import dropout
from tfserve_export.graph.cut import before_binding, bound
from tfserve_export.graph.network import Network
from tfserve_export.graph.nodes import node_name
from tfserve_export.graph.randomness import draws_from_a_moving_seed, stateful_draws
from tfserve_export.graph.screen import PIPELINE, refusals
from tfserve_export.passes.repair.branches import with_branches_resolved
from tfserve_export.passes.repair.dropout import without_disabled_dropout
from tfserve_export.passes.repair.switches import by_effect, serving_values
from tfserve_export.passes.repair.updates import without_updates
from tfserve_export.sources.formats.keras.screen import NeedsCode
from tfserve_export.sources.inspect.candidates import aliases_for, find_candidates, needs_of
from tfserve_export.sources.masks import masks_for_heads
from tfserve_export.sources.source import Endpoints, Source
from tfserve_export.sources.state import State, cut_with_updates, with_state_as_values
from tfserve_export.sources.tables import with_assets_embedded, with_tables_filled
from tfserve_export.sources.weights.variables import with_initial_values, with_variables_initialized

_MOST_CHOICES = 64
_GRAPH_REMEDY = (
    "holds weights but no graph (no .meta file). Give the architecture in model.layers "
    "or model._target_; `tfserve-export init` starts such a recipe."
)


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
    endpoints, notes = _endpoints(source, model, constants)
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
    stated = {} if model.inputs else _stated_switches(network, switches)
    questions = _on_layers_with_several_outputs(source, model) + _on_switches_known_by_name(network, stated)
    network = _with_switches_bound(network, stated, _saved_switches(network, switches, source))
    network = with_variables_initialized(network)
    _require_fed(network, endpoints, constants, switches)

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


def _endpoints(source: Source, model: ModelSection, constants: dict[str, Any]) -> tuple[Endpoints, list[str]]:
    """What the recipe names, else what the file states, else what the graph leaves no doubt about. With notes."""
    notes = []
    if not source.graph.nodes:
        raise InputError(f"{source.location.path} {source.graph_remedy or _GRAPH_REMEDY}")
    if model.signature and model.signature not in source.signatures:
        raise InputError(
            f"model.signature: the source has no signature {model.signature}. It has: {listing(source.signatures)}."
        )
    key = model.signature or next(iter(source.signatures), None)
    stated = source.signature(key)
    if stated.obstacle and not model.inputs:
        raise stated.obstacle
    if len(source.signatures) > 1 and not model.outputs:
        notes.append(f"Took the signature {key}, of {listing(source.signatures)}; model.signature chooses.")
    inputs = {alias: source.tensor("model.inputs", name, key) for alias, name in model.inputs.items()}
    outputs = {alias: source.tensor("model.outputs", name, key) for alias, name in model.outputs.items()}
    outputs = outputs or stated.outputs
    if inputs and source.layers.calls:
        inputs, outputs = _calls_that_connect(source, model, inputs, outputs)
    if len(set(inputs.values())) < len(inputs):
        raise InputError(f"model.inputs names one tensor twice: {yaml_text(model.inputs)}.")
    if not outputs:
        outputs = _only_output(source)
        notes.append(f"The source states no signature; took {listing(outputs.values())} as its output.")
    if not inputs:
        needed = source.graph.ancestors(outputs.values())
        usable = {alias: tensor for alias, tensor in stated.inputs.items() if node_name(tensor) in needed}
        inputs = usable or aliases_for(needs_of(source.graph, outputs.values())[0], "x")
    for alias, tensor in list(inputs.items()):  # padded rows mean nothing without their lengths
        own = next((name for name, each in stated.inputs.items() if each == tensor), "")
        lengths = stated.inputs.get(own + LENGTHS)
        if stated.findings and lengths and lengths not in inputs.values():
            inputs[alias + LENGTHS] = lengths
    inputs = {alias: tensor for alias, tensor in inputs.items() if tensor not in constants}
    return Endpoints(inputs, outputs, findings=stated.findings), notes


def _calls_that_connect(
    source: Source, model: ModelSection, inputs: dict[str, str], outputs: dict[str, str]
) -> tuple[dict[str, str], dict[str, str]]:
    """A layer that is called several times means its last call, unless only another fits what else is named."""
    graph = source.graph

    def options(names: dict[str, str], alias: str, tensor: str) -> list[str]:
        return list(dict.fromkeys([tensor, *reversed(source.layers.calls.get(names.get(alias, ""), []))]))

    def lacks_an_input(fed: tuple[str, ...], tensor: str) -> bool:
        stop = set(map(node_name, fed))
        return any(graph[name].op == "Placeholder" for name in graph.ancestors([tensor], stop) - stop)

    for fed in islice(product(*(options(model.inputs, *each) for each in inputs.items())), _MOST_CHOICES):
        reached = {
            alias: next((each for each in options(model.outputs, alias, tensor) if not lacks_an_input(fed, each)), None)
            for alias, tensor in outputs.items()
        }
        if len(set(fed)) == len(fed) and all(reached.values()):
            return dict(zip(inputs, fed, strict=True)), {alias: each for alias, each in reached.items() if each}
    return inputs, outputs


def _on_layers_with_several_outputs(source: Source, model: ModelSection) -> list[Question]:
    signature, questions = source.signature(model.signature), []
    sides = {"inputs": (model.inputs, signature.inputs), "outputs": (model.outputs, signature.outputs)}
    for side, (named, ports) in sides.items():
        for alias, layer in named.items():
            outputs = [name for name in source.layers.calls if name.rpartition(":")[0] == layer]
            if len(outputs) > 1 and layer not in ports and layer not in source.layers.main_output_first:
                readings = {name: f"from {source.graph.origin(source.layers.calls[name][-1])}" for name in outputs}
                seen = f"The layer {layer} has {len(outputs)} outputs."
                questions.append(Question(f"model.{side}.{alias}", seen, readings))
    return questions


def _refuse_stand_ins(source: Source, network: Network) -> None:
    """A Lambda that the recipe does not state may be cut off, but not served."""
    reached = []
    for name in source.layers.unstated:
        calls = source.layers.calls.get(name)
        if not calls or any(call in network for call in calls):
            reached.append(name)
    if reached:
        raise NeedsCode(reached, {})


def _only_output(source: Source) -> dict[str, str]:
    found = find_candidates(source.graph)
    if found.is_unambiguous:
        return aliases_for(found.outputs, "y")
    raise InputError(
        f"{source.location.path} states no signature. Set model.inputs (candidates: {listing(found.inputs)}) and "
        f"model.outputs (candidates: {listing(found.outputs)}), or let `tfserve-export init` start a recipe."
    )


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


def _stated_switches(network: Network, switches: dict[str, Any]) -> dict[str, Any]:
    """The training switches among the inputs, by alias. No client should have to send a keep_prob."""
    return {alias: switches[port.tensor] for alias, port in network.inputs.items() if port.tensor in switches}


def _on_switches_known_by_name(network: Network, stated: dict[str, Any]) -> list[Question]:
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


def _saved_switches(network: Network, switches: dict[str, Any], source: Source) -> dict[str, Any]:
    """The switches that are variables, as in TFLearn, and were saved with their value for inference. By tensor."""
    store = source.store
    if store is None:
        return {}
    saved = (tensor for tensor in switches if tensor in network and node_name(tensor) in store.shapes)
    return {tensor: switches[tensor] for tensor in saved if store.read(node_name(tensor), "") == switches[tensor]}


def _with_switches_bound(network: Network, stated: dict[str, Any], saved: dict[str, Any]) -> Network:
    network = network.copy()
    network.repairs += [f"Bound the training switch {alias} to {value}." for alias, value in stated.items()]
    network.repairs += [
        f"Bound the training switch {name} to {value}, as it was saved." for name, value in saved.items()
    ]
    values = {network.inputs.pop(alias).tensor: value for alias, value in stated.items()}
    return bound(network, values | saved)


def _require_fed(network: Network, endpoints: Endpoints, constants: dict[str, Any], switches: dict[str, Any]) -> None:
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
        "random", f"Answers would change from call to call: {listing(each.name for each in draws)}.{cause}", remedy
    )


def _require_connected(network: Network) -> None:
    served = network.depends_on_inputs()
    if not served.intersection(map(node_name, network.outputs.values())):
        raise InputError(
            f"No output ({listing(network.outputs)}) depends on an input ({listing(network.inputs)}). "
            "Check model.inputs and model.outputs."
        )
