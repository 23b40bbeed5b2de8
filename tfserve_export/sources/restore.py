"""Read a network's weights, under one EMA policy for every format."""

import re
from collections import Counter
from dataclasses import dataclass, field

import numpy as np
import tensorflow as tf

from tfserve_export.config.model import RestoreSection
from tfserve_export.config.schema import InputSection
from tfserve_export.core.errors import InputError
from tfserve_export.core.findings import Finding, ok, warning
from tfserve_export.core.memory import on_own_pages
from tfserve_export.core.phrases import counted, listing
from tfserve_export.graph.network import Network
from tfserve_export.graph.nodes import as_shape, attr
from tfserve_export.graph.screen import VARIABLES
from tfserve_export.sources.diagnose import ModelVariable, diagnosis
from tfserve_export.sources.source import SavedAs, Source
from tfserve_export.sources.store import VALUE_SUFFIX, Store
from tfserve_export.sources.variables import refuse_nan

_STATISTIC = re.compile(r"moving_(mean|var)|running_(mean|var)")
_AVERAGE = re.compile(r"(?i)/(ema|avg|shadow|\w*average\w*)(_\d+)?")


@dataclass(frozen=True)
class Origin:
    """Where a variable's value came from."""

    key: str
    ema: bool
    shape: list[int]


@dataclass(frozen=True)
class Restored:
    values: dict[str, np.ndarray] = field(default_factory=dict)  # by node
    keys: dict[str, str] = field(default_factory=dict)  # by node
    origins: dict[str, Origin] = field(default_factory=dict)  # by the name that people know
    findings: list[Finding] = field(default_factory=list)


def restore(
    network: Network, source: Source, policy: RestoreSection, given: InputSection, *, is_built: bool
) -> Restored:
    """The values of the network's variables. All names and shapes are compared before any is read."""
    store, variables = source.store, _model_variables(network, source, policy)
    if not variables and policy.ema == "require":
        raise InputError("restore.ema=require, but the source has no variables to average. Use restore.ema=auto.")
    if not variables:
        return Restored(findings=[ok("weights", "constants in the graph")])
    if store is None:
        raise InputError(
            f"The graph has variables ({listing(each.name for each in variables)}), but {source.location.folder} "
            "has no checkpoint of them, and initial weights are never exported. Copy the checkpoint's files there."
        )
    found = {each.node: _key(each, source, store, policy) for each in variables}
    if policy.ema == "auto":
        found |= _read_beside_their_shadows(variables, found, store)
    if faults := diagnosis(variables, found, source, network, policy, given):
        raise InputError("\n".join([f"The model does not fit the weights in {source.location.path}:", *faults]))

    keys, values, origins = {node: key for node, key in found.items() if key}, {}, {}
    for each in variables:
        key = keys[each.node]
        values[each.node] = on_own_pages(store.read(key, each.part).astype(each.dtype, copy=False))
        origins[each.label] = Origin(key, key != store.key(each.name), list(values[each.node].shape))
    refuse_nan({each.label: values[each.node] for each in variables})
    shadows = sum(origin.ema for origin in origins.values())
    findings = [
        ok("weights", f"{counted(len(variables), 'variable')} restored, {shadows} from EMA shadows"),
        *_unused_shadows(variables, keys, values, store, policy),
        *_changed_from_its_signature(variables, keys, values, source, policy),
        *_untrained_statistics(variables, values),
        *_idle_renames(variables, policy),
        *(_left_over(variables, store) if is_built else []),  # a cut graph leaves weights out on purpose
    ]
    return Restored(values, keys, origins, findings)


def _model_variables(network: Network, source: Source, policy: RestoreSection) -> list[ModelVariable]:
    variables = []
    for node in {node.name: node for graph in (network, network.setup) for node in graph.of_type(*VARIABLES)}.values():
        saved = source.saved_as.get(node.name, SavedAs(node.name))
        # A saver made by variables_to_restore() lists each variable under its shadow's name.
        name = node.name if saved.name == node.name + policy.ema_suffix else saved.name
        label = node.name if saved.part or name.endswith(VALUE_SUFFIX) else name
        dtype = tf.as_dtype(attr(node, "dtype").type).as_numpy_dtype
        shape = tuple(map(int, saved.part.split()[:-1])) if saved.part else as_shape(attr(node, "shape").shape)
        is_trainable = node.name in source.trainable if source.trainable is not None else not _STATISTIC.search(label)
        variables.append(
            ModelVariable(node.name, label, name, _renamed(name, policy), shape, dtype, saved.part, is_trainable)
        )
    return variables


def _renamed(name: str, policy: RestoreSection) -> str:
    """`restore.rename` maps a whole name, or a scope if its key ends in a slash."""
    if name in policy.rename:
        return policy.rename[name]
    scopes = [scope for scope in policy.rename if scope.endswith("/") and name.startswith(scope)]
    if scope := max(scopes, key=len, default=None):
        return policy.rename[scope] + name.removeprefix(scope)
    return name if name.endswith(VALUE_SUFFIX) else policy.prefix + name  # an object's key is whole already


def _key(variable: ModelVariable, source: Source, store: Store, policy: RestoreSection) -> str | None:
    raw = store.key(variable.name)
    shadow = store.shadows.get(raw or "") or store.key(variable.name + policy.ema_suffix)
    # Loading a whole Keras model gives its weights. The averages may be of a later epoch, as after early stopping.
    is_left_by_keras = shadow in store.optimizer_averages and source.location.kind != "checkpoint"
    if policy.ema == "never" or (policy.ema == "auto" and is_left_by_keras):
        return raw
    return shadow if policy.ema == "require" and variable.is_trainable else shadow or raw


def _read_beside_their_shadows(
    variables: list[ModelVariable], keys: dict[str, str | None], store: Store
) -> dict[str, str | None]:
    """A graph that reads a shadow by itself has made its own choice, and means the raw value where it reads that."""
    raw = {each.node: store.key(each.name) for each in variables}
    return {node: key for node, key in raw.items() if key and keys[node] != key and keys[node] in raw.values()}


def _unused_shadows(
    variables: list[ModelVariable],
    keys: dict[str, str],
    values: dict[str, np.ndarray],
    store: Store,
    policy: RestoreSection,
) -> list[Finding]:
    unused = {each: store.shadows[keys[each.node]] for each in variables if keys[each.node] in store.shadows}
    averages = {each: key for each, key in unused.items() if key in store.optimizer_averages}
    if differing := sum(
        not np.array_equal(store.read(key, each.part), values[each.node]) for each, key in averages.items()
    ):
        message = f"The optimizer's moving averages differ from {counted(differing, 'weight')}, and went unused."
        return [warning("weights", message, "To serve the averages, set restore.ema=require.")]
    if policy.ema == "never" and len(unused) > len(averages):
        message = f"{counted(len(unused), 'EMA shadow')} in the source went unused."
        return [warning("weights", message, "If the model was evaluated with them, use restore.ema=auto.")]
    if unused or any(keys[each.node] != store.key(each.name) for each in variables):
        return []
    names = [each.name for each in variables]
    endings = {key.removeprefix(name) for name in names for key in store.shapes if key.startswith(f"{name}/")}
    if suffix := next(filter(_AVERAGE.fullmatch, sorted(endings)), None):
        message = f"Variables ending in {suffix} look like EMA shadows, and went unused."
        return [warning("weights", message, f"To use them, set restore.ema_suffix={suffix}.")]
    return []


def _changed_from_its_signature(
    variables: list[ModelVariable],
    keys: dict[str, str],
    values: dict[str, np.ndarray],
    source: Source,
    policy: RestoreSection,
) -> list[Finding]:
    """A SavedModel has been served before, with the values that its own restore op reads."""
    if policy.ema != "auto" or not source.restore_op or source.store is None:
        return []
    changed = 0
    for each in variables:
        own = source.own_key(each.node)
        if own and keys[each.node] == source.store.shadows.get(own):
            changed += not np.array_equal(source.store.read(own, each.part), values[each.node])
    if not changed:
        return []
    message = (
        f"{counted(changed, 'EMA shadow')} took the place of raw weights, "
        "so the export does not answer as the SavedModel's own signature does."
    )
    return [warning("weights", message, "To keep its answers, set restore.ema=never.")]


def _idle_renames(variables: list[ModelVariable], policy: RestoreSection) -> list[Finding]:
    def applies(old: str) -> bool:
        return any(each.own_name.startswith(old) if old.endswith("/") else each.own_name == old for each in variables)

    if idle := [old for old in policy.rename if not applies(old)]:
        return [warning("weights", f"restore.rename: no variable is called {listing(idle)}.", "Check the spelling.")]
    return []


def _left_over(variables: list[ModelVariable], store: Store) -> list[Finding]:
    """Signs that an architecture from the recipe is not the one that was trained."""
    uses = Counter(store.key(each.name) or each.name for each in variables)
    findings = []
    if unused := [
        key.removesuffix(VALUE_SUFFIX) for key in store.model_keys() if store.shapes[key] and key not in uses
    ]:
        message = f"The checkpoint has weights that the model does not use: {listing(unused)}."
        findings.append(warning("weights", message, "Is a layer or a bias missing?"))
    if shared := [key for key, count in uses.items() if count > 1]:
        message = f"More than one variable is read from {listing(shared)}."
        findings.append(warning("weights", message, "Unless they are tied, check their names."))
    return findings


def _untrained_statistics(variables: list[ModelVariable], values: dict[str, np.ndarray]) -> list[Finding]:
    variances = [each for each in variables if (match := _STATISTIC.search(each.label)) and "var" in match[0]]
    if untouched := [each.label for each in variances if (values[each.node] == 1).all()]:
        message = f"Batch-norm statistics still hold their initial values: {listing(untouched, 3)}."
        return [warning("weights", message, "Check that training ran its update ops.")]
    return []
