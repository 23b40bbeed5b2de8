"""What every reader returns: a model as its file states it."""

from collections.abc import Callable, Collection, Sequence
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
from tfserve_export.sources.locate import Location
from tfserve_export.sources.store import Store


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


@dataclass
class Source:
    location: Location
    format: str
    graph: Graph = field(default_factory=Graph)  # empty where the file has only weights
    store: Store | None = None
    signatures: dict[str, Endpoints] = field(default_factory=dict)  # the best one first
    layer_calls: dict[str, list[str]] = field(default_factory=dict)  # the tensor that each call of a Keras layer gave
    main_output_first: Collection[str] = ()  # the layers that may give several outputs, of which the first is meant
    saved_as: dict[str, SavedAs] = field(default_factory=dict)  # by variable node; by default, the node's own name
    trainable: set[str] | None = None  # variable nodes; None where the file does not say
    init_ops: list[str] = field(default_factory=list)
    assets: dict[str, str] = field(default_factory=dict)  # the file name that a tensor is fed
    # For an architecture from the recipe: the variable shapes that another input.image_size would give.
    shapes_at: Callable[[int], dict[str, Shape | None]] | None = None
    losses: dict[str, Loss] = field(default_factory=dict)  # by tensor
    masks: dict[str, str] = field(default_factory=dict)  # by tensor: the mask of its steps that Keras keeps beside it
    unstated: dict[str, list[str]] = field(default_factory=dict)  # the calls of Lambda layers that only stand in
    findings: list[Finding] = field(default_factory=list)
    questions: list[Question] = field(default_factory=list)

    # How the source can answer by itself, to be the reference of the proof.
    own_reference: Callable[[Selection], Reference | None] = lambda _: None  # where its framework runs it
    graph_as_saved: Graph | None = None  # before its calls were inlined and its ops respelled
    graph_description: str = "its own graph does"
    restore_op: str | None = None  # of a SavedModel
    filename_tensor: str = ""

    @property
    def has_been_served(self) -> bool:
        """Whether loading the file gives a model with answers of its own, as a training checkpoint does not."""
        return self.location.kind != "checkpoint" or self.format == "session bundle"

    def own_key(self, variable: str) -> str | None:
        """Where in the store the source itself would look for the value of that node."""
        return self.store.key(self.saved_as.get(variable, SavedAs(variable)).name) if self.store else None

    def step(self) -> int | None:
        """From the checkpoint's name, else its global step, else the folder name of a session bundle."""
        steps = [
            self.location.step,
            self.location.checkpoint and self.location.checkpoint.step,
            self.store and self.store.global_step(),
        ]
        if self.location.path.name == "export":
            steps.append(layout.version_number(self.location.folder.name))
        return next((step for step in steps if isinstance(step, int)), None)

    def signature(self, key: str | None) -> Endpoints:
        """By default the best one. Empty where there is none."""
        return self.signatures.get(key or next(iter(self.signatures), ""), Endpoints({}, {}))

    def tensor(self, key: str, name: str, signature: str | None = None) -> str:
        """The tensor that the user means by `name`, in the configuration key `key`.

        A port of the chosen `signature`, on the side that `key` is about, comes before anything else of that name.
        """
        known: dict[str, str] = {}
        for each in reversed(self.signatures.values()):
            known |= each.inputs | each.outputs
        known |= {layer: calls[-1] for layer, calls in self.layer_calls.items() if calls}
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
        if tensor in self.assets:
            name = self.assets[tensor]
        elif (value := self.graph.value(tensor)) is not None and value.dtype == object and value.size == 1:
            name = PureWindowsPath(value.item().decode(errors="replace")).name
        else:
            return None
        folders = [self.location.folder / layout.ASSETS]
        if self.location.kind != "SavedModel":
            folders.append(self.location.folder)
        if file := next(filter(None, (file_within(folder, name) for folder in folders)), None):
            return file
        raise InputError(
            f"The graph reads the file {name}, which is not among the model's own. Put a copy into {folders[0]}."
        )
