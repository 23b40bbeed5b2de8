"""Read a network's weights, under one EMA policy for every format."""

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np
import tensorflow as tf

from tfserve_export.config.inputs import InputSection
from tfserve_export.config.model import RestoreSection
from tfserve_export.core.errors import InputError
from tfserve_export.core.findings import Finding, ok, warning
from tfserve_export.core.memory import on_own_pages
from tfserve_export.core.phrases import counted, did_you_mean, listing
from tfserve_export.core.questions import Question
from tfserve_export.graph.network import Network
from tfserve_export.graph.nodes import as_shape, attr
from tfserve_export.graph.screen import VARIABLES
from tfserve_export.sources.source import SavedAs, Source
from tfserve_export.sources.weights.diagnose import ModelVariable, diagnosis
from tfserve_export.sources.weights.shadows import Averaged, why_shadows_look_initial
from tfserve_export.sources.weights.store import VALUE_SUFFIX, Store
from tfserve_export.sources.weights.variables import refuse_nan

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
    questions: list[Question] = field(default_factory=list)


@dataclass(frozen=True)
class _Keys:
    """Where in the store a variable's two values are, if it has them."""

    raw: str | None
    shadow: str | None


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
    _require_renames_apply(source, policy)
    suffix = _shadow_suffix(variables, store, policy)
    saved = {each: _saved_keys(each, source, store, suffix) for each in variables}
    found = {each.node: _chosen_key(each, saved[each], source, policy) for each in variables}
    if policy.ema in ("auto", "prefer"):
        found |= _read_beside_their_shadows(saved, found)
    faults = diagnosis(variables, keys=found, source=source, network=network, policy=policy, given=given)
    if faults:
        raise InputError("\n".join([f"The model does not fit the weights in {source.location.path}:", *faults]))

    keys, values, origins = {node: key for node, key in found.items() if key}, {}, {}
    for each in variables:
        key = keys[each.node]
        values[each.node] = on_own_pages(store.read(key, each.part).astype(each.dtype, copy=False))
        origins[each.label] = Origin(key, key != saved[each].raw, list(values[each.node].shape))
    refuse_nan({each.label: values[each.node] for each in variables})
    shadows = sum(origin.ema for origin in origins.values())
    findings = [
        ok("weights", f"{counted(len(variables), 'variable')} restored, {shadows} from EMA shadows"),
        *_unused_averages(saved, keys=keys, values=values, store=store, policy=policy),
        *_untrained_statistics(variables, values),
    ]
    questions = []
    if policy.ema == "auto" and not source.has_been_served:
        questions += _on_shadows(
            saved,
            keys=keys,
            values=values,
            source=source,
            unusual_suffix=None if suffix == policy.ema_suffix else suffix,
        )
    if is_built:  # a cut graph leaves weights out on purpose
        findings += _tied(variables, store)
        questions += _on_left_over(variables, store, policy)
    return Restored(values=values, keys=keys, origins=origins, findings=findings, questions=questions)


def _model_variables(network: Network, source: Source, policy: RestoreSection) -> list[ModelVariable]:
    variables = []
    for node in {node.name: node for graph in (network, network.setup) for node in graph.of_type(*VARIABLES)}.values():
        saved = source.variables.saved_as.get(node.name, SavedAs(node.name))
        # A saver made by variables_to_restore() lists each variable under its shadow's name.
        name = node.name if saved.name == node.name + policy.ema_suffix else saved.name
        label = node.name if saved.part or name.endswith(VALUE_SUFFIX) else name
        dtype = tf.as_dtype(attr(node, "dtype").type).as_numpy_dtype
        shape = tuple(map(int, saved.part.split()[:-1])) if saved.part else as_shape(attr(node, "shape").shape)
        is_trainable = (
            node.name in source.variables.trainable
            if source.variables.trainable is not None
            else not _STATISTIC.search(label)
        )
        variables.append(
            ModelVariable(
                node=node.name,
                label=label,
                own_name=name,
                name=_renamed(name, policy),
                shape=shape,
                dtype=dtype,
                part=saved.part,
                is_trainable=is_trainable,
            )
        )
    return variables


def _renamed(name: str, policy: RestoreSection) -> str:
    """Apply `restore.rename`, which maps a whole name, or a scope if its key ends in a slash."""
    if name in policy.rename:
        return policy.rename[name]
    scopes = [scope for scope in policy.rename if scope.endswith("/") and name.startswith(scope)]
    scope = max(scopes, key=len, default=None)
    if scope:
        return policy.rename[scope] + name.removeprefix(scope)
    return name if name.endswith(VALUE_SUFFIX) else policy.prefix + name  # an object's key is whole already


def _require_renames_apply(source: Source, policy: RestoreSection) -> None:
    """A misspelt entry would leave its variable with another value than the recipe means."""
    nodes = [node.name for node in source.graph.of_type(*VARIABLES)]
    names = {*nodes, *(saved.name for saved in source.variables.saved_as.values())}

    def applies(old: str) -> bool:
        return any(name.startswith(old) for name in names) if old.endswith("/") else old in names

    idle = [old for old in policy.rename if not applies(old)]
    if idle:
        hint = did_you_mean(idle[0], sorted(names))
        raise InputError(
            f"restore.rename: no variable of the model is called {listing(idle)}.{hint} Correct or remove that entry."
        )


def _shadow_suffix(variables: list[ModelVariable], store: Store, policy: RestoreSection) -> str:
    """The recipe's, unless nothing has that one and another names a moving average."""
    names = {each.name for each in variables}
    if any(store.key(name) in store.shadows or store.key(name + policy.ema_suffix) for name in names):
        return policy.ema_suffix
    parts = (key.rpartition("/") for key in store.shapes)
    endings = sorted({f"/{ending}" for name, _, ending in parts if name in names})
    return next(filter(_AVERAGE.fullmatch, endings), policy.ema_suffix)


def _saved_keys(variable: ModelVariable, source: Source, store: Store, suffix: str) -> _Keys:
    raw = store.key(variable.name)
    shadow = store.shadows.get(raw or "") or store.key(variable.name + suffix)
    # The saver of a MovingAverageOptimizer writes each of the two under the other's name.
    is_swapped = source.variables.saved_as.get(variable.node + suffix) == SavedAs(variable.node)
    return _Keys(shadow, raw) if is_swapped else _Keys(raw, shadow)


def _chosen_key(variable: ModelVariable, saved: _Keys, source: Source, policy: RestoreSection) -> str | None:
    if policy.ema == "never":
        return saved.raw
    if policy.ema == "require" and variable.is_trainable:
        return saved.shadow
    if policy.ema == "auto" and source.has_been_served:
        own = source.own_key(variable.node)
        return own if own and own == saved.shadow else saved.raw or saved.shadow
    return saved.shadow or saved.raw


def _read_beside_their_shadows(saved: dict[ModelVariable, _Keys], found: dict[str, str | None]) -> dict[str, str]:
    """A graph that reads a shadow by itself has made its own choice, and means the raw value where it reads that."""
    read_by_name = {keys.raw for keys in saved.values()}
    return {
        each.node: keys.raw
        for each, keys in saved.items()
        if keys.raw and found[each.node] != keys.raw and found[each.node] in read_by_name
    }


def _on_shadows(
    saved: dict[ModelVariable, _Keys],
    keys: dict[str, str],
    values: dict[str, np.ndarray],
    source: Source,
    unusual_suffix: str | None,
) -> list[Question]:
    """Training keeps shadows in order to serve them, so they are asked about only where something casts doubt."""
    assert source.store
    store = source.store
    raw_keys = {each: own.raw for each, own in saved.items() if own.raw and keys[each.node] == own.shadow}

    def averaged() -> Iterator[Averaged]:  # one raw value in memory at a time
        for each, key in raw_keys.items():
            yield Averaged(each.node, each.label, store.read(key, each.part), values[each.node])

    if all(np.array_equal(each.raw, each.shadow) for each in averaged()):
        return []
    if unusual_suffix:
        seen = f"The checkpoint has values ending in {unusual_suffix}, which may be moving averages of the weights."
    elif any(keys[each.node] in store.optimizer_averages for each in raw_keys):
        seen = "The optimizer's moving averages differ from the weights, which restoring the checkpoint would give."
    elif evidence := why_shadows_look_initial(averaged(), source.graph):
        seen = f"{evidence} Did training run the averaging op, and for long enough?"
    else:
        return []
    has_all = all(own.shadow for each, own in saved.items() if each.is_trainable)
    readings = {
        "never": "serve the weights as training left them",
        "require" if has_all else "prefer": "serve the averages, as the model was evaluated with them",
    }
    return [Question("restore.ema", seen, readings)]


def _unused_averages(
    saved: dict[ModelVariable, _Keys],
    keys: dict[str, str],
    values: dict[str, np.ndarray],
    store: Store,
    policy: RestoreSection,
) -> list[Finding]:
    """The export answers as the source does. Its averages might answer better."""
    if policy.ema != "auto":
        return []
    read = set(keys.values())
    unused = {each: own.shadow for each, own in saved.items() if own.shadow and own.shadow not in read}
    differing = sum(not np.array_equal(store.read(key, each.part), values[each.node]) for each, key in unused.items())
    if not differing:
        return []
    message = f"The export answers as the source does, without the moving averages of {counted(differing, 'weight')}."
    return [warning("weights.unused-averages", message, "To serve the averages instead, set restore.ema=require.")]


def _on_left_over(variables: list[ModelVariable], store: Store, policy: RestoreSection) -> list[Question]:
    """Weights that nothing reads are the sign that an architecture from the recipe is not the one that was trained."""
    used = {store.key(each.name) or each.name for each in variables}

    def is_left_over(key: str) -> bool:
        is_a_slot = key.rpartition("/")[0] in used  # of an optimizer, whatever it calls them
        return bool(store.shapes[key]) and key.startswith(policy.prefix) and key not in used and not is_a_slot

    unused = [key.removesuffix(VALUE_SUFFIX) for key in store.model_keys() if is_left_over(key)]
    if policy.partial or not unused:
        return []
    seen = (
        f"The checkpoint has weights that the model does not use: {listing(unused)}. "
        "If a layer or a bias is missing from the architecture in the recipe, add it there."
    )
    return [Question("restore.partial", seen, {"true": "they belong to a part that is not served"})]


def _tied(variables: list[ModelVariable], store: Store) -> list[Finding]:
    uses = Counter(store.key(each.name) or each.name for each in variables)
    shared = [key for key, count in uses.items() if count > 1]
    if shared:
        return [ok("weights", f"tied, as more than one variable is read from {listing(shared)}")]
    return []


def _untrained_statistics(variables: list[ModelVariable], values: dict[str, np.ndarray]) -> list[Finding]:
    matches = [(each, _STATISTIC.search(each.label)) for each in variables]
    variances = [each for each, match in matches if match and "var" in match[0]]
    untouched = [each.label for each in variances if (values[each.node] == 1).all()]
    if untouched:
        message = f"Batch-norm statistics still hold their initial values: {listing(untouched, 3)}."
        return [warning("weights.untrained-statistics", message, "Check that training ran its update ops.")]
    return []
