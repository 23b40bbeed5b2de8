"""Run one op on marked values, and mark its results."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import reduce
from operator import or_

import numpy as np
import tensorflow as tf
from tensorflow.core.framework.node_def_pb2 import NodeDef

from tfserve_export.graph.graph import PASS_THROUGH, Graph
from tfserve_export.graph.network import resource_name
from tfserve_export.graph.nodes import attr, make_node
from tfserve_export.graph.rows import text
from tfserve_export.graph.rows.dense import DENSE, ENTRY_BY_ENTRY
from tfserve_export.graph.rows.lists import LIST_OPS
from tfserve_export.graph.rows.marks import WHOLE_BATCH, Marked, mixes_rows, to_rank
from tfserve_export.graph.rows.sparse import SPARSE, lists_entries
from tfserve_export.graph.rows.step import Kernel, OpRun, kernel_of
from tfserve_export.graph.screen import TABLE

_COPIES = PASS_THROUGH | {"IdentityN", "Enter", "Exit", "NextIteration", "LoopCond", "ReadVariableOp", "Print"}
_WITHOUT_RESULTS = {"NoOp", "Assert", "PrintV2", "ControlTrigger", "DisableCopyOnRead"}
_Key = tuple[int, str]  # a node's graph, and its name


class Operations:
    def __init__(self, weights: Mapping[str, np.ndarray]) -> None:
        self._weights = weights
        self._kernels: dict[_Key, Kernel] = {}
        self._constants: dict[_Key, Marked] = {}
        # What each Shape op saw the first time that it ran: in this run, and in the one before, at another batch size.
        self._shapes: dict[_Key, list[tuple[int, ...]]] = {}
        self._earlier_shapes: dict[_Key, list[tuple[int, ...]]] | None = None

    def end_run(self) -> None:
        self._earlier_shapes, self._shapes = self._shapes, {}

    def apply(self, graph: Graph, node: NodeDef, inputs: Sequence[Marked]) -> Sequence[Marked]:
        key, op = (id(graph), node.name), node.op
        if op in _COPIES:
            return inputs
        if op in _WITHOUT_RESULTS:
            return []
        if op == "Const":
            if key not in self._constants:
                self._constants[key] = Marked.unmarked(tf.make_ndarray(attr(node, "value").tensor))
            return [self._constants[key]]
        if op == "VarHandleOp":
            return [Marked.unmarked(self._weights[resource_name(node)])]
        if op in ("Shape", "ShapeN", "Size", "VariableShape"):
            return self._measured(key, node, inputs)
        if op in text.TOKENISERS:
            return text.tokenised(node, inputs)
        if op in text.NORMALISERS:
            return text.normalised(node, inputs)
        if op in text.HANDLES:
            return [Marked.unmarked(np.zeros(()))]
        if op in LIST_OPS:
            return LIST_OPS[op](*inputs)
        if TABLE.fullmatch(op) or op.startswith(("LookupTableFind", "LookupTableSize")):
            return [_looked_up(node, inputs)]
        if op.startswith("ResourceGather"):  # a handle is its weight here, so a plain gather does
            node, inputs = _plain_gather(node, inputs)
        if key not in self._kernels:
            self._kernels[key] = kernel_of(node)
        kernel = self._kernels[key]
        return _marked(OpRun(node, inputs, kernel([each.value for each in inputs]), kernel))

    def _measured(self, key: _Key, node: NodeDef, inputs: Sequence[Marked]) -> list[Marked]:
        now = self._shapes.setdefault(key, [each.value.shape for each in inputs])
        before = now if self._earlier_shapes is None else self._earlier_shapes.get(key, [()] * len(now))
        results = []
        for tensor, first, earlier in zip(inputs, now, before, strict=True):
            shape = np.array(tensor.value.shape, tf.as_dtype(attr(node, "out_type").type).as_numpy_dtype)
            has_changed = np.not_equal(first, earlier) if len(first) == len(earlier) == len(shape) else True
            marks = np.where(has_changed, WHOLE_BATCH, 0).astype(np.int32) | np.zeros(len(shape), np.int32)
            marks[:1] |= WHOLE_BATCH if mixes_rows(tensor.selected_by) else tensor.selected_by
            if node.op == "Size":
                shape, marks = np.asarray(shape.prod(dtype=shape.dtype)), np.asarray(np.bitwise_or.reduce(marks))
            # An op without a rule may have let all that went into it decide its shape.
            results.append(Marked(shape, marks).depending_on(tensor, tensor.all_marks if tensor.mixed_by else 0))
        return results


def _marked(step: OpRun) -> list[Marked]:
    op, inputs = step.node.op, step.inputs
    selected_by = reduce(or_, (each.selected_by for each in inputs), 0)
    everything = reduce(or_, (each.all_marks for each in inputs), selected_by)
    rule = SPARSE.get(op) or (ENTRY_BY_ENTRY if selected_by else DENSE).get(op)
    marks = rule(step) if rule and everything else None
    if marks is None:
        marks, selections = [np.array(everything, np.int32)] * len(step.results), [0] * len(step.results)
        how = "is not known to keep rows apart"
    else:
        selections = [everything if is_list else 0 for is_list in lists_entries(step)] if op in SPARSE else []
        selections = selections or [_selection_after(step, selected_by)] * len(step.results)
        how = "combines values from different rows"
    cause = next(filter(None, (each.mixed_by for each in inputs)), None) or f"{step.node.name} ({op}) {how}"
    return [
        Marked(value, _fitted(own, value.ndim), selection, cause if mixes_rows(own) else None)
        for value, own, selection in zip(step.results, marks, selections, strict=True)
    ]


def _selection_after(step: OpRun, selected_by: int) -> int:
    """A gather gives as many entries as it has indices, whatever it takes them from."""
    takes_back = step.node.op.startswith("Gather") and step.inputs[1].all_marks
    return step.inputs[1].selected_by if takes_back else selected_by


def _fitted(marks: np.ndarray, rank: int) -> np.ndarray:
    """Give the marks the leading axes that broadcasting would add."""
    return np.reshape(marks, (1,) * (rank - np.ndim(marks)) + np.shape(marks))


def _looked_up(node: NodeDef, inputs: Sequence[Marked]) -> Marked:
    """Tables are not filled, as it does not matter to marks what they hold: every key finds a 1."""
    if not node.op.startswith("LookupTableFind"):
        return Marked.unmarked(np.ones((), np.int64))
    _, keys, default = inputs
    found = np.full(keys.value.shape + default.value.shape, b"1" if default.value.dtype == object else 1)
    return replace(keys, value=found.astype(default.value.dtype), marks=to_rank(keys.marks, found.ndim))


def _plain_gather(node: NodeDef, inputs: Sequence[Marked]) -> tuple[NodeDef, Sequence[Marked]]:
    if node.op == "ResourceGatherNd":
        return make_node(node.name, "GatherNd"), inputs
    shared_axes = attr(node, "batch_dims").i
    return make_node(node.name, "GatherV2", batch_dims=shared_axes), [*inputs, Marked.unmarked(np.array(shared_axes))]
