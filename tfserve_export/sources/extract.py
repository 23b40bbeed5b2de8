"""From a source and the `model` section to a network that is safe to run."""

from typing import Any

import numpy as np

from tfserve_export.config.schema import Config, Model
from tfserve_export.errors import CheckFailed, InputError
from tfserve_export.findings import Finding, error
from tfserve_export.graph.network import Network
from tfserve_export.graph.nodes import node_name
from tfserve_export.graph.screen import PIPELINE, RANDOM, refusals
from tfserve_export.phrases import counted, listing, recipe_advice, yaml_text
from tfserve_export.rewrite import dropout
from tfserve_export.rewrite.branches import fold_branches
from tfserve_export.rewrite.channels import put_channels_last
from tfserve_export.rewrite.cut import bind, cut
from tfserve_export.rewrite.portable import clear_local_attrs, state_dct_method
from tfserve_export.rewrite.switches import serving_values
from tfserve_export.rewrite.tables import embed_assets, keep_tables
from tfserve_export.rewrite.variables import assume_initialized, drop_side_effects, fold_initialized
from tfserve_export.sources.candidates import aliases_for, find_candidates, needs_of
from tfserve_export.sources.source import Endpoints, Source


def extract(source: Source, config: Config) -> Network:
    notes = list(source.location.notes)
    constants = {source.tensor("model.constants", name): value for name, value in config.model.constants.items()}
    endpoints = _endpoints(source, config.model, constants, notes)
    network = cut(source.graph, endpoints.inputs, endpoints.outputs)
    network.repairs = notes
    if not config.model.is_built and (pruned := _describe_pruned(source, network)):
        notes.append(pruned)
    _apply_shapes(network, config)
    replaced = bind(network, constants)
    if constants:
        notes.append(f"Bound {listing(f'{tensor} to {value}' for tensor, value in constants.items())}.")
    switches = serving_values(network)
    if not config.model.inputs:
        _bind_stated_switches(network, switches)
    _bind_saved_switches(network, switches, source)
    assume_initialized(network)
    _require_fed(network, endpoints, constants, switches)
    if fold_branches(network):
        notes.append("Resolved the conditionals whose condition is constant.")
    embed_assets(network, source.graph, source.asset)
    fold_initialized(network, source.graph, source.init_ops, source.saved_as)
    network.prune()
    keep_tables(network, source.graph, source.asset)
    drop_side_effects(network)
    clear_local_attrs(network)
    state_dct_method(network)
    put_channels_last(network)
    findings = refusals(network, network.nodes) + refusals(network.setup, network.setup.nodes, network.assets)
    if findings := findings + _random_ops(network, constants, replaced):
        raise CheckFailed(findings)
    _require_connected(network)
    return network


def _endpoints(source: Source, model: Model, constants: dict[str, Any], notes: list[str]) -> Endpoints:
    """What the recipe names, else what the file states, else what the graph leaves no doubt about."""
    if not source.graph.nodes:
        raise InputError(
            f"{source.location.path} holds weights but no graph (no .meta file). Give the architecture in model.layers "
            "or model._target_; `tfserve-export init` starts such a recipe."
        )
    if model.signature and model.signature not in source.signatures:
        raise InputError(
            f"model.signature: the source has no signature {model.signature}. It has: {listing(source.signatures)}."
        )
    key = model.signature or next(iter(source.signatures), None)
    stated = source.signatures[key] if key else Endpoints({}, {})
    if len(source.signatures) > 1 and not model.outputs:
        notes.append(f"Took the signature {key}, of {listing(source.signatures)}; model.signature chooses.")
    inputs = {alias: source.tensor("model.inputs", name) for alias, name in model.inputs.items()}
    outputs = {alias: source.tensor("model.outputs", name) for alias, name in model.outputs.items()} or stated.outputs
    if len(set(inputs.values())) < len(inputs):
        raise InputError(f"model.inputs names one tensor twice: {yaml_text(model.inputs)}.")
    if not outputs:
        outputs = _only_output(source)
        notes.append(f"The source states no signature; took {listing(outputs.values())} as its output.")
    if not inputs:
        needed = source.graph.ancestors(outputs.values())
        usable = {alias: tensor for alias, tensor in stated.inputs.items() if node_name(tensor) in needed}
        inputs = usable or aliases_for(needs_of(source.graph, outputs.values())[0], "x")
    return Endpoints({alias: tensor for alias, tensor in inputs.items() if tensor not in constants}, outputs)


def _only_output(source: Source) -> dict[str, str]:
    found = find_candidates(source.graph)
    if found.is_unambiguous:
        return aliases_for(found.outputs, "y")
    raise InputError(
        f"{source.location.path} states no signature. Set model.inputs (candidates: {listing(found.inputs)}) and "
        f"model.outputs (candidates: {listing(found.outputs)}), or let `tfserve-export init` start a recipe."
    )


def _describe_pruned(source: Source, network: Network) -> str | None:
    gone = [node for name, node in source.graph.nodes.items() if name not in network.nodes]
    kinds = {
        "training ops": any("Apply" in node.op or "gradients" in node.name for node in gone),
        "the input pipeline": any(PIPELINE.fullmatch(node.op) for node in gone),
    }
    named = " and ".join(kind for kind, is_gone in kinds.items() if is_gone)
    return f"Pruned {named}: {counted(len(gone), 'node')}." if named else None


def _apply_shapes(network: Network, config: Config) -> None:
    shapes = config.input.shape
    if shapes is None or config.model.is_built:
        return
    by_alias = shapes if isinstance(shapes, dict) else dict.fromkeys(network.inputs, shapes)
    for alias, shape in by_alias.items():
        if alias not in network.inputs:
            raise InputError(f"input.shape: the model has no input {alias}. It has: {listing(network.inputs)}.")
        declared = network.inputs[alias].shape
        is_unbatched = config.model.batch == "add" or (declared is not None and len(declared) == len(shape))
        network.reshape_input(alias, shape if is_unbatched else (declared[0] if declared else None, *shape))


def _bind_stated_switches(network: Network, switches: dict[str, Any]) -> None:
    """A signature may list keep_prob among its inputs. No client should have to send it."""
    for alias, port in list(network.inputs.items()):
        if port.tensor in switches:
            del network.inputs[alias]
            bind(network, {port.tensor: switches[port.tensor]})
            network.repairs.append(f"Bound the training switch {alias} to {switches[port.tensor]}.")


def _bind_saved_switches(network: Network, switches: dict[str, Any], source: Source) -> None:
    """A switch may be a variable, as in TFLearn, and have been saved with its value for inference."""
    for tensor, value in switches.items():
        is_saved = source.store and tensor in network and node_name(tensor) in source.store.shapes
        if source.store and is_saved and source.store.read(node_name(tensor), "") == value:
            bind(network, {tensor: value})
            network.repairs.append(f"Bound the training switch {tensor} to {value}, as it was saved.")


def _require_fed(network: Network, endpoints: Endpoints, constants: dict[str, Any], switches: dict[str, Any]) -> None:
    """Refuse placeholders that nothing feeds, and switches whose default selects training."""
    fed = {port.tensor for port in network.inputs.values()}
    trial = network.copy()
    bind(trial, {tensor: value for tensor, value in switches.items() if tensor not in fed})
    fold_branches(trial)
    given = network.copy()
    fold_branches(given)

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


def _random_ops(network: Network, constants: dict[str, Any], replaced: dict[str, str]) -> list[Finding]:
    live = network.copy()
    dropout.remove_disabled(live)
    # A variable's initial value is not an input of it, so only ops on the way to an output are left.
    nodes = [node for node in live.with_bodies() if RANDOM.fullmatch(node.op)]
    if not nodes:
        return []
    masks = {mask.uniform: mask for mask in dropout.masks(live)}
    fixes: dict[str, Any] = {}
    for node in nodes:
        if node.name in masks:
            fixes |= dropout.turning_off(live, masks[node.name])
        elif node.name in live:
            fixes[f"{node.name}:0"] = 0.5 if node.op == "RandomUniform" else 0
    fixes = {replaced.get(tensor, tensor): value for tensor, value in fixes.items()}
    remedy = recipe_advice({"constants": constants | fixes}) if fixes else "Save the model in inference mode."
    return [error("random", f"Answers would change from call to call: {listing(node.name for node in nodes)}.", remedy)]


def _require_connected(network: Network) -> None:
    served = network.depends_on_inputs()
    if not served.intersection(map(node_name, network.outputs.values())):
        raise InputError(
            f"No output ({listing(network.outputs)}) depends on an input ({listing(network.inputs)}). "
            "Check model.inputs and model.outputs."
        )
