"""Read a Keras config as data, and find what in it would run code or open other files."""

import re
from collections.abc import Container, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from tensorflow.core.framework.node_def_pb2 import NodeDef

from tfserve_export.core.errors import CheckFailed
from tfserve_export.core.findings import error
from tfserve_export.core.phrases import listing, recipe_advice
from tfserve_export.graph.screen import is_pure
from tfserve_export.sources.formats.keras.hub_layers import HUB, HUB_ADVICE, is_hub_layer
from tfserve_export.sources.formats.keras.lambdas import entries
from tfserve_export.sources.formats.recipe.user_code import UserCode

TO_FILL_IN = "???"  # which Hydra refuses to leave as it is
_OWN_MODULE = re.compile(r"(keras|tf_keras|builtins)(\.[\w.]+)?")
_CODE = {"Lambda", "__lambda__", "TFSMLayer", "TorchModuleWrapper", "JaxLayer", "FlaxLayer"}
_BUILT_IN = {"Functional", "Sequential", "Model", "TFOpLambda", "SlicingOpLambda", "TensorFlowOpLayer"}
# What a Keras 2 layer made from a plain TensorFlow call may call.
_TENSOR_FUNCTION = re.compile(
    r"(compat\.v1\.)?((math|nn|linalg|image|signal|strings|bitwise|__operators__)\.\w+|argsort|broadcast_to|cast"
    r"|clip_by_\w+|concat|convert_to_tensor|einsum|expand_dims|fill|gather(_nd)?|identity|norm|one_hot|(ones|zeros)(_like)?"
    r"|pad|range|repeat|reshape|reverse|roll|shape|size|slice|sort|split|squeeze|stack|stop_gradient|strided_slice|tensordot"
    r"|tile|transpose|unstack|where|(depth|space|batch)_to_\w+|boolean_mask|floor|ensure_shape|reduce_\w+)"
)


class NeedsCode(CheckFailed):
    """The model cannot be built without Python that only the user has."""

    def __init__(self, lambdas: Sequence[str], classes: Mapping[str, str]) -> None:
        """`classes` gives the module that the file names for each."""
        self.layers = [*(f"{name} (Lambda)" for name in lambdas), *classes]
        # A recipe never gets a module's name from a file, since importing that would run what the file chose.
        packages = (each.partition(".")[0] for each in classes.values())
        modules = {each if each in ("keras_hub", HUB) else TO_FILL_IN for each in packages}
        lines = {"code": sorted(modules), "lambdas": dict.fromkeys(lambdas, TO_FILL_IN)}
        self.recipe_keys = {key: value for key, value in lines.items() if value}
        how = []
        if HUB in modules:
            how.append(HUB_ADVICE)
        if modules - {HUB}:
            how.append("In model.code, name the Python files or modules that define the classes.")
        if lambdas:
            how.append("In model.lambdas, state each function again, as an expression in x or an import path.")
            how.append("If you trust the file, model.trust=true runs what it stores instead.")
        message = f"The model needs Python, and what a file stores is never run: {listing(self.layers, 20)}."
        super().__init__([error("ops.needs-code", message, " ".join([*how, recipe_advice(self.recipe_keys)]))])

    def __reduce__(self) -> tuple[Any, ...]:
        return CheckFailed, (self.findings,)


@dataclass
class Needs:
    objects: dict[str, Any] = field(default_factory=dict)  # the user's, under the names that the config has for them
    classes: dict[str, str] = field(default_factory=dict)  # those of other modules that are missing, with the module
    unknown_layers: dict[str, str] = field(default_factory=dict)  # likely the same, in a file that names no modules


def screened(keras: Any, config: dict[str, Any], code: UserCode, ours: Container[str], *, trust: bool) -> Needs:
    """Refuses what no code of the user's can make safe. `ours` are the names that we supply classes for."""
    needs, unsafe = Needs(), []
    for entry in entries(config):
        kind, module = str(entry["class_name"]), str(entry.get("module") or "")
        settings = entry["config"] if isinstance(entry.get("config"), dict) else {}
        label = f"{settings.get('name', '')} ({kind})".strip()
        name = str(entry.get("config")) if kind == "function" else str(entry.get("registered_name") or kind)
        is_foreign = bool(module) and not _OWN_MODULE.fullmatch(module)
        if isinstance(settings.get("vocabulary"), str):
            unsafe.append(f"{label} reading {settings['vocabulary']}")
        if kind in ours:
            continue
        may_be_theirs = is_foreign or module in ("", "builtins")
        theirs = _theirs(keras, name, module, code) if may_be_theirs else None
        if theirs:
            needs.objects |= {name: theirs} if kind == "function" else {name: theirs, kind: theirs}
        elif trust:
            continue
        elif is_hub_layer(entry):
            needs.classes[label] = HUB
        elif is_foreign or ("module" in entry and not module and "trainable" in settings):
            what = name if kind == "function" else label
            needs.classes[f"{what} from {module}" if module else what] = module
        elif why := _why_unsafe(kind, settings):
            unsafe.append(f"{label}{why}")
        elif "trainable" in settings and not module and kind not in _BUILT_IN and not hasattr(keras.layers, kind):
            needs.unknown_layers[label] = ""
    if unsafe:
        message = f"Loading this file would run Python or open other files: {listing(dict.fromkeys(unsafe))}."
        remedy = "Where you trust it, load it yourself and pass it to export(model=...), or set model.trust=true."
        raise CheckFailed([error("ops.unsafe-layer", message, remedy)])
    return needs


def unknown_names(keras: Any, config: dict[str, Any]) -> list[str]:
    """The classes and functions that a config names and Keras lacks. HDF5 does not say whose they are."""
    names = []
    for entry in entries(config):
        settings = entry["config"] if isinstance(entry.get("config"), dict) else {}
        names += [each for key, each in settings.items() if key.endswith("activation")]
        if str(entry.get("module")).partition(".")[0] not in ("keras", "tf_keras"):
            names.append(entry.get("config") if entry["class_name"] == "function" else entry["class_name"])
    homes = (keras.layers, keras.activations, keras.initializers, keras.regularizers, keras.constraints)
    named = {name for name in names if isinstance(name, str) and not name.startswith("__")} - _BUILT_IN
    return sorted(
        name for name in named if not name.endswith("Policy") and not any(hasattr(home, name) for home in homes)
    )


def _theirs(keras: Any, name: str, module: str, code: UserCode) -> Any:
    """Find the user's object in `model.code`, or among what code that has run already registered with Keras."""
    return code.find(name, module) or keras.saving.get_custom_objects().get(name)


def _why_unsafe(kind: str, settings: dict[str, Any]) -> str:
    """Words to put after the layer's name, or nothing where it is safe."""
    function = str(settings.get("function"))
    if kind in ("TFOpLambda", "SlicingOpLambda") and not _TENSOR_FUNCTION.fullmatch(function):
        return f" calling {function}"
    op = str((settings.get("node_def") or {}).get("op"))
    if kind == "TensorFlowOpLayer" and not is_pure(NodeDef(op=op)):
        return f" running {op}"
    return " with stored code" if kind in _CODE else ""
