"""Give a network its weights, under one EMA policy for every format."""

import re
from collections import Counter
from dataclasses import dataclass

import numpy as np
import tensorflow as tf

from tfserve_export.config.schema import Config, Restore
from tfserve_export.errors import CheckFailed, InputError
from tfserve_export.findings import Finding, error, ok, warning
from tfserve_export.graph.network import Network
from tfserve_export.graph.nodes import as_shape, attr
from tfserve_export.graph.screen import VARIABLES
from tfserve_export.memory import on_own_pages
from tfserve_export.phrases import counted, listing
from tfserve_export.rewrite.variables import as_resources, detach_constants
from tfserve_export.sources.diagnose import Wanted, diagnosis
from tfserve_export.sources.source import SavedAs, Source
from tfserve_export.sources.store import VALUE_SUFFIX, Store

_STATISTIC = re.compile(r"moving_(mean|var)|running_(mean|var)")
_AVERAGE = re.compile(r"(?i)/(ema|avg|shadow|\w*average\w*)(_\d+)?")


@dataclass(frozen=True)
class Restored:
    origins: dict[str, dict[str, object]]  # where each variable's value came from
    findings: list[Finding]


def restore(network: Network, source: Source, config: Config) -> Restored:
    """Compare all names and shapes first, and read values only if every one fits."""
    policy, store = config.restore, source.store
    wanted = _wanted(network, source, policy)
    if not wanted and policy.ema == "require":
        raise InputError("restore.ema=require, but the source has no variables, so no shadows. Use restore.ema=auto.")
    if wanted and store is None:
        raise InputError(
            f"The graph has variables ({listing(each.name for each in wanted)}), but {source.location.folder} has no "
            "checkpoint of them, and initial weights are never exported. Copy the checkpoint's files there."
        )
    origins = {}
    findings = [ok("weights", "constants in the graph")]
    if store and wanted:
        keys = {each.node: _key(each, store, policy) for each in wanted}
        if policy.ema == "auto":
            keys |= _read_beside_their_shadows(wanted, keys, store)
        if faults := diagnosis(wanted, keys, source, network, config):
            raise InputError("\n".join([f"The model does not fit the weights in {source.location.path}:", *faults]))
        for each in wanted:
            key = keys[each.node] or ""
            network.weights[each.node] = on_own_pages(store.read(key, each.part).astype(each.dtype, copy=False))
            is_shadow = key != store.key(each.name)
            origins[each.label] = {"key": key, "ema": is_shadow, "shape": list(network.weights[each.node].shape)}
        findings = _shadow_findings(wanted, origins, store, policy) + _untrained_statistics(wanted, network)
        findings += _idle_renames(wanted, policy)
        if config.model.is_built:  # a cut graph leaves weights out on purpose
            findings += _left_over(wanted, store)
    as_resources(network)
    as_resources(network.setup)
    detach_constants(network)
    _refuse_nan(network, {each.node: each.label for each in wanted})
    return Restored(origins, findings)


def _wanted(network: Network, source: Source, policy: Restore) -> list[Wanted]:
    wanted = []
    for node in {node.name: node for graph in (network, network.setup) for node in graph.of_type(*VARIABLES)}.values():
        saved = source.saved_as.get(node.name, SavedAs(node.name))
        # A saver made by variables_to_restore() lists each variable under its shadow's name.
        name = node.name if saved.name == node.name + policy.ema_suffix else saved.name
        label = node.name if saved.part or name.endswith(VALUE_SUFFIX) else name
        dtype = tf.as_dtype(attr(node, "dtype").type).as_numpy_dtype
        shape = tuple(map(int, saved.part.split()[:-1])) if saved.part else as_shape(attr(node, "shape").shape)
        is_trainable = node.name in source.trainable if source.trainable is not None else not _STATISTIC.search(label)
        wanted.append(Wanted(node.name, label, name, _renamed(name, policy), shape, dtype, saved.part, is_trainable))
    return wanted


def _renamed(name: str, policy: Restore) -> str:
    """`restore.rename` maps a whole name, or a scope if its key ends in a slash."""
    if name in policy.rename:
        return policy.rename[name]
    scopes = [scope for scope in policy.rename if scope.endswith("/") and name.startswith(scope)]
    if scope := max(scopes, key=len, default=None):
        return policy.rename[scope] + name.removeprefix(scope)
    return name if name.endswith(VALUE_SUFFIX) else policy.prefix + name  # an object's key is whole already


def _key(variable: Wanted, store: Store, policy: Restore) -> str | None:
    raw = store.key(variable.name)
    shadow = store.shadows.get(raw or "") or store.key(variable.name + policy.ema_suffix)
    if policy.ema == "never":
        return raw
    return shadow if policy.ema == "require" and variable.is_trainable else shadow or raw


def _read_beside_their_shadows(
    wanted: list[Wanted], keys: dict[str, str | None], store: Store
) -> dict[str, str | None]:
    """A graph that reads a shadow by itself has made its own choice, and means the raw value where it reads that."""
    raw = {each.node: store.key(each.name) for each in wanted}
    return {node: key for node, key in raw.items() if key and keys[node] != key and keys[node] in raw.values()}


def _shadow_findings(
    wanted: list[Wanted], origins: dict[str, dict[str, object]], store: Store, policy: Restore
) -> list[Finding]:
    used = sum(bool(origin["ema"]) for origin in origins.values())
    findings = [ok("weights", f"{counted(len(wanted), 'variable')} restored, {used} from EMA shadows")]
    if policy.ema == "never" and (unused := sum(store.key(each.name) in store.shadows for each in wanted)):
        message = f"{counted(unused, 'EMA shadow')} in the source went unused."
        findings.append(warning("weights", message, "If the model was evaluated with them, use restore.ema=auto."))
    elif not used:
        names = [each.name for each in wanted]
        endings = {key.removeprefix(name) for name in names for key in store.shapes if key.startswith(f"{name}/")}
        if suffix := next(filter(_AVERAGE.fullmatch, sorted(endings)), None):
            message = f"Variables ending in {suffix} look like EMA shadows, and went unused."
            findings.append(warning("weights", message, f"To use them, set restore.ema_suffix={suffix}."))
    return findings


def _idle_renames(wanted: list[Wanted], policy: Restore) -> list[Finding]:
    def applies(old: str) -> bool:
        return any(each.own_name.startswith(old) if old.endswith("/") else each.own_name == old for each in wanted)

    if idle := [old for old in policy.rename if not applies(old)]:
        return [warning("weights", f"restore.rename: no variable is called {listing(idle)}.", "Check the spelling.")]
    return []


def _left_over(wanted: list[Wanted], store: Store) -> list[Finding]:
    """Signs that an architecture from the recipe is not the one that was trained."""
    uses = Counter(store.key(each.name) or each.name for each in wanted)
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


def _untrained_statistics(wanted: list[Wanted], network: Network) -> list[Finding]:
    variances = [each for each in wanted if (match := _STATISTIC.search(each.label)) and "var" in match[0]]
    if untouched := [each.label for each in variances if (network.weights[each.node] == 1).all()]:
        message = f"Batch-norm statistics still hold their initial values: {listing(untouched, 3)}."
        return [warning("weights", message, "Check that training ran its update ops.")]
    return []


def _refuse_nan(network: Network, labels: dict[str, str]) -> None:
    floats = {name: value for name, value in network.weights.items() if value.dtype.kind == "f"}
    # min() finds a NaN without a second array of the same size.
    if spoilt := [name for name, value in floats.items() if np.isnan(value.min(initial=0))]:
        message = f"These weights hold NaN: {listing(labels.get(name, name) for name in spoilt)}."
        raise CheckFailed([error("weights", message, "Training diverged; choose an earlier restore.step.")])
