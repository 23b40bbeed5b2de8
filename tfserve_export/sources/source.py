"""What every reader returns: a model as its file states it."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path, PureWindowsPath
from typing import Any

import numpy as np

from tfserve_export.core import layout
from tfserve_export.core.errors import InputError
from tfserve_export.core.findings import Finding
from tfserve_export.core.phrases import did_you_mean
from tfserve_export.core.questions import Question
from tfserve_export.core.scores import Loss
from tfserve_export.core.tensors import PREDICT, Shape
from tfserve_export.graph.files import file_within
from tfserve_export.graph.graph import Graph
from tfserve_export.graph.nodes import canonical, output_index
from tfserve_export.graph.reference import Carried, Reference
from tfserve_export.sources.location import Location
from tfserve_export.sources.weights.store import Store


@dataclass(frozen=True)
class Endpoints:
    """Tensors by alias."""

    inputs: dict[str, str]
    outputs: dict[str, str]
    method: str = PREDICT
    findings: Sequence[Finding] = ()  # on the ports that were ragged or sparse
    obstacle: InputError | None = None  # why its inputs cannot be fed
    uneven: Collection[str] = ()  # the tensors that stand for ragged or sparse outputs

    @property
    def tensors(self) -> list[str]:
        return [*self.inputs.values(), *self.outputs.values()]


@dataclass(frozen=True)
class SavedAs:
    name: str
    part: str = ""  # the slice, for one part of a partitioned variable


@dataclass(frozen=True)
class Selection:
    """What a recipe takes from a source, in the source's own names."""

    inputs: dict[str, str]  # tensors, by alias
    input_types: dict[str, str]
    outputs: dict[str, str]
    constants: dict[str, Any]  # by tensor
    keys: dict[str, str]  # where each variable's value is in the store, by node
    large_constants: dict[str, np.ndarray]  # by node; one copy of a frozen graph's weights serves for all
    updates: Sequence[str] = ()  # the ops that a request runs although no output waits for them
    must_be_written: Collection[str] = ()  # the variables whose updates show in a reply
    carried: Carried | None = None
    masks: Collection[str] = ()  # the aliases of the outputs that are another output's mask


@dataclass(frozen=True, kw_only=True)
class SavedVariables:
    """How the variable nodes of a graph relate to its saved weights."""

    saved_as: Mapping[str, SavedAs] = field(default_factory=dict)  # by node; by default, the node's own name
    trainable: Collection[str] | None = None  # None where the file does not say
    # For an architecture from the recipe: the shapes that another input.image_size would give.
    shapes_at: Callable[[int], dict[str, Shape | None]] | None = None


@dataclass(frozen=True, kw_only=True)
class TracedLayers:
    """Where the layers of a Keras model are in the graph that tracing it gave."""

    calls: Mapping[str, list[str]] = field(default_factory=dict)  # the tensor that each call of a layer gave
    main_output_first: Collection[str] = ()  # the layers that may give several outputs, of which the first is meant
    masks: Mapping[str, str] = field(default_factory=dict)  # by tensor: the mask of its steps that Keras keeps
    unstated: Collection[str] = ()  # the Lambda layers that only stand in


@dataclass(frozen=True, kw_only=True)
class Startup:
    """What a graph needs before its first request, apart from its weights."""

    init_ops: Sequence[str] = ()
    assets: Mapping[str, str] = field(default_factory=dict)  # the file name that a tensor is fed


@dataclass(frozen=True, kw_only=True)
class Original:
    """The ways in which a source can answer by itself, to be the reference of the proof."""

    in_framework: Callable[[Selection], Reference | None] = lambda _: None  # where its own framework can run it
    graph: Graph | None = None  # as saved, before its calls were inlined and its ops respelled
    description: str = "its own graph does"  # of running the graph; it ends "The export answers as ..."
    restore_op: str | None = None  # where the saved graph can load its own weights
    filename_tensor: str = ""  # which tells that op where they are


@dataclass(frozen=True, kw_only=True)
class Source:
    location: Location
    format: str
    graph: Graph = field(default_factory=Graph)  # empty where the file has only weights
    store: Store | None = None
    signatures: dict[str, Endpoints] = field(default_factory=dict)  # the best one first
    original: Original = Original()
    variables: SavedVariables = SavedVariables()
    layers: TracedLayers = TracedLayers()
    startup: Startup = Startup()
    losses: Mapping[str, Loss] = field(default_factory=dict)  # by tensor
    questions: Sequence[Question] = ()
    has_been_served: bool = True  # whether loading it gives a model with answers of its own, unlike a checkpoint
    has_served_signatures: bool = False  # whether clients may already call each of its signatures
    graph_remedy: str | None = None  # for a file of weights alone: what this format lacks, and how to give it

    def own_key(self, variable: str) -> str | None:
        """Where in the store the source itself would look for the value of that node."""
        return self.store.key(self.variables.saved_as.get(variable, SavedAs(variable)).name) if self.store else None

    def step(self) -> int | None:
        """The training step: from the checkpoint's name, else its global step, else the folder of a session bundle."""
        steps = [self.location.step, self.store and self.store.global_step()]
        if self.location.path.name == "export":
            steps.append(layout.version_number(self.location.folder.name))
        return next((step for step in steps if isinstance(step, int)), None)

    def signature(self, key: str | None) -> Endpoints:
        """The signature of that key, or by default the best one. It is empty where there is none."""
        return self.signatures.get(key or next(iter(self.signatures), ""), Endpoints({}, {}))

    def tensor(self, key: str, name: str, signature: str | None = None) -> str:
        """The tensor that the user means by `name`, in the configuration key `key`.

        A port of the chosen `signature`, on the side that `key` is about, comes before anything else of that name.
        """
        known: dict[str, str] = {}
        for each in reversed(self.signatures.values()):
            known |= each.inputs | each.outputs
        known |= {layer: calls[-1] for layer, calls in self.layers.calls.items() if calls}
        chosen = self.signature(signature)
        known |= chosen.outputs if key == "model.outputs" else chosen.inputs
        tensor = known.get(name, canonical(name))
        if tensor in self.graph and tensor.rpartition(":")[2].isdigit() and tensor.count(":") == 1:
            node = self.graph[tensor]
            if self.graph.definition(node) is None or output_index(tensor) < len(self.graph.output_types(node)):
                return tensor
            raise InputError(f"{key}: {node.name} is a {node.op} op, which has no output {output_index(tensor)}.")
        hint = did_you_mean(name, [*known, *(f"{node}:0" for node in self.graph.nodes)])
        raise InputError(
            f"{key}: the source has no tensor or layer {name}.{hint} `tfserve-export inspect` lists candidates."
        )

    def asset(self, tensor: str) -> Path | None:
        """The model's own file that a tensor names. Whatever its path, only the model's folder is searched."""
        name = self.startup.assets.get(tensor)
        if name is None:
            value = self.graph.value(tensor)
            if value is None or value.dtype != object or value.size != 1:
                return None
            name = PureWindowsPath(value.item().decode(errors="replace")).name
        folders = self.location.asset_folders
        for folder in folders:
            file = file_within(folder, name)
            if file:
                return file
        raise InputError(
            f"The graph reads the file {name}, which is not among the model's own. Put a copy into {folders[0]}."
        )
