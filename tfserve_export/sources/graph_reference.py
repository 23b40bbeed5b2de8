"""A graph as its file states it, run by TensorFlow with only its feeds bound.

This shares no code with the cut, the restore or the passes, since it is there to catch their faults.
"""

import copy
from collections.abc import Callable, Container, Iterator, Mapping
from contextlib import closing, contextmanager
from functools import partial
from typing import Any

import numpy as np
import tensorflow as tf
from tensorflow.core.framework.graph_pb2 import GraphDef
from tensorflow.core.framework.node_def_pb2 import NodeDef

from tfserve_export.core.errors import InputError
from tfserve_export.core.paths import literal_prefix
from tfserve_export.core.phrases import counted
from tfserve_export.core.runner import Runner
from tfserve_export.core.tensors import Batch, as_array
from tfserve_export.graph.execute import new_session
from tfserve_export.graph.graph import Graph
from tfserve_export.graph.inline import inline_calls
from tfserve_export.graph.network import resource_identity
from tfserve_export.graph.nodes import all_nodes, as_shape, attr, control_inputs, node_name
from tfserve_export.graph.reference import Nudge, Reference
from tfserve_export.graph.screen import FILE_READERS, TABLE, TABLE_FILLER, VARIABLES, WRITE, path_source, refusals
from tfserve_export.sources.source import SavedAs, Selection, Source

_FAST_DCT_SINCE = 21  # a GraphDef version
_ANNOTATIONS = ("_output_shapes", "_input_shapes", "_XlaMustCompile", "_XlaCompile", "_kernel")
_NUDGE_GROUPS = 16


def graph_references(source: Source, selection: Selection) -> Iterator[Reference]:
    """The references that run the source's own graph, the one with the fewest edits first."""
    tensors = [*selection.inputs.values(), *selection.outputs.values(), *selection.constants, *selection.updates]
    if source.original.graph and all(tensor in source.original.graph for tensor in tensors):
        yield GraphReference(source, source.original.graph, selection, restores_itself=bool(source.original.restore_op))
    yield GraphReference(source, source.graph, selection, restores_itself=False)


class GraphReference(Reference):
    def __init__(self, source: Source, graph: Graph, selection: Selection, *, restores_itself: bool) -> None:
        self.description = source.original.description
        self.edits: list[str] = []
        if source.original.graph and graph is not source.original.graph:
            self.edits.append("its functions were inlined, and its ops given today's names")
        self._graph = graph.copy()
        self._inputs, self._outputs = self._bind(source, selection)
        self._updates, self._carried = list(selection.updates), selection.carried
        self._disarm_updates(selection.must_be_written)
        needed = self._running_nodes()
        self._loaders = [op for op in source.startup.init_ops if op in graph]
        self._restore_op = source.original.restore_op if restores_itself else None
        self._checkpoint = source.location.checkpoint
        self._filename = None
        if restores_itself:
            (self._filename,) = self._feeds_in_place_of({source.original.filename_tensor: tf.string}).values()
        else:
            self._loaders += _table_fillers(self._graph, needed)
        self._prune()
        self._own_files = self._bind_files(source)
        self._prune()
        self._constants = self._feed_large_constants(selection.large_constants)
        self._variables = [node.name for node in self._graph.of_type(*VARIABLES) if node.name in needed]
        self._chosen = self._chosen_values(source, selection)
        self._saved = {} if restores_itself else self._saved_values(source)
        self._state_old_defaults()
        self._graph = copy.deepcopy(self._graph)  # any one node keeps all of the parsed file in memory

    @contextmanager
    def running(self, nudge: Nudge | None = None) -> Iterator[Runner]:
        self._screen()
        with tf.Graph().as_default() as live:
            tf.graph_util.import_graph_def(self._for_this_machine(), name="")
            variables = _Variables(live, self._variables)
        is_channels_first = any(attr(node, "data_format").s == b"NCHW" for node in self._graph.with_bodies())
        with closing(new_session(live, optimize=False, channels_last=is_channels_first)) as session:
            self._load(session, variables)
            constants = self._constants
            if nudge:
                variables.nudge(session, nudge)
                constants = {tensor: nudge(value) for tensor, value in constants.items()}
            state = variables.read(session, self._variables) if self._writes_variables() else {}
            carried = self._carried

            def run(inputs: Batch) -> Batch:
                feeds = constants | {tensor: inputs[alias] for alias, tensor in self._inputs.items()}
                try:
                    if carried:
                        variables.assign(session, carried.values_sent(inputs, state))
                    outputs, _ = session.run((self._outputs, self._updates), feeds)
                    # Copies, since an answer may share its memory with a variable that is about to be put back.
                    answers = {alias: as_array(value).copy() for alias, value in outputs.items()}
                    if carried:
                        answers |= carried.reply(inputs, variables.read(session, list(carried.variables.values())))
                    return answers
                finally:
                    variables.assign(session, state)

            yield run

    # Preparing the graph

    def _bind(self, source: Source, selection: Selection) -> tuple[dict[str, str], dict[str, str]]:
        """Put placeholders and constants in the place of tensors. Returns the tensors to feed and to fetch."""
        graph = self._graph
        types = {tensor: tf.as_dtype(selection.input_types[alias]) for alias, tensor in selection.inputs.items()}
        moves = self._feeds_in_place_of(types)
        for tensor, given in selection.constants.items():
            node = graph[tensor]
            value = np.array(
                given, source.graph.dtype(tensor).as_numpy_dtype if graph.output_types(node) else "float32"
            )
            if node.op.startswith("Placeholder"):
                shape = tf.TensorShape(attr(node, "shape").shape)
                if shape.is_fully_defined() and shape.rank:
                    value = np.full(shape.as_list(), value)
            moves[tensor] = graph.add_const("constant", value, *control_inputs(node))
            graph.reroute({tensor: moves[tensor]})
        outputs = {alias: moves.get(tensor, tensor) for alias, tensor in selection.outputs.items()}
        return {alias: moves[tensor] for alias, tensor in selection.inputs.items()}, outputs

    def _feeds_in_place_of(self, types: dict[str, tf.DType]) -> dict[str, str]:
        """By each tensor, the placeholder that its readers now read."""
        feeds = {
            tensor: self._graph.add(f"feed_{place}", "Placeholder", dtype=dtype, shape=tf.TensorShape(None))
            for place, (tensor, dtype) in enumerate(types.items())
        }
        self._graph.reroute(feeds | {f"^{node_name(tensor)}": f"^{node_name(feed)}" for tensor, feed in feeds.items()})
        return feeds

    def _running_nodes(self) -> set[str]:
        return self._graph.ancestors([*self._outputs.values(), *self._updates])

    def _disarm_updates(self, must_be_written: Container[str]) -> None:
        """Nothing orders the reads of a reference variable and its updates, so a run could see its own."""
        graph = self._graph
        writes = [graph[name] for name in self._running_nodes() if WRITE.fullmatch(graph[name].op)]
        racing = []
        for node in writes:
            variable = graph[graph.outer_origin(node.input[0])]
            if variable.op != "VarHandleOp" and variable.name not in must_be_written and graph.output_types(node):
                racing.append(node)
        for node in racing:
            graph.put_identity(node.name, node.input[0])
        if racing:
            self.edits.append(f"{counted(len(racing), 'variable update')} did not run")
        if self._writes_variables():
            self.edits.append("its variables were put back after each request")

    def _writes_variables(self) -> bool:
        nodes = self._graph.with_bodies(self._running_nodes())
        return any(WRITE.fullmatch(node.op) for node in nodes)

    def _prune(self) -> None:
        ends = [*self._inputs.values(), *self._outputs.values(), *self._loaders, self._restore_op, self._filename]
        self._graph = self._graph.subgraph([*filter(None, ends), *self._updates])

    def _bind_files(self, source: Source) -> set[str]:
        """Point the graph at the model's own copies of the files that it reads. Returns the tensors that name them."""
        graph, own = self._graph, set(filter(None, [self._filename]))
        readers = (node for node in graph.of_type(*FILE_READERS) if not node.op.startswith("Restore"))
        for tensor in {
            *source.startup.assets,
            *(path_source(source.graph, source.graph[node.name]) for node in readers),
        }:
            try:
                file = source.asset(tensor) if tensor in graph else None
            except InputError:  # the export does without it; if this graph cannot, the screen says so
                continue
            if file:
                path = graph.add_const("file", np.array(str(file).encode(), object))
                own.add(path)
                graph.reroute({tensor: path})
        return own

    def _feed_large_constants(self, values: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
        """Importing a graph copies its constants several times over, while a feed is used in place."""
        fed = {name: value for name, value in values.items() if name in self._graph and not self._graph[name].input}
        for name, value in fed.items():
            self._graph.put(name, "Placeholder", dtype=tf.as_dtype(value.dtype), shape=tf.TensorShape(value.shape))
        return {f"{name}:0": value for name, value in fed.items()}

    def _chosen_values(self, source: Source, selection: Selection) -> dict[str, Callable[[], np.ndarray]]:
        """How to read the variables that the graph's own restore would not give the value that the recipe asks for."""
        keys = {name: key for name, key in selection.keys.items() if name in self._variables}
        others = {name: key for name, key in keys.items() if key != source.own_key(name)}
        if others and source.original.graph:
            self.edits.append(f"{counted(len(others), 'variable')} took the value that restore chose")
        return {name: _reader(source, name, key) for name, key in (others if self._restore_op else keys).items()}

    def _saved_values(self, source: Source) -> dict[str, Callable[[], np.ndarray]]:
        """How to read the variables that only training uses. One that was not saved may as well be zero."""
        readers: dict[str, Callable[[], np.ndarray]] = {}
        for name in set(self._variables) - self._chosen.keys():
            node, key = self._graph[name], source.own_key(name)
            shape = [size or 0 for size in as_shape(attr(node, "shape").shape) or ()]
            zeros = partial(np.zeros, shape, tf.as_dtype(attr(node, "dtype").type).as_numpy_dtype)
            readers[name] = _reader(source, name, key) if key else zeros
        return readers

    def _state_old_defaults(self) -> None:
        unstated = [node for node in self._graph.of_type("DecodeJpeg") if "dct_method" not in node.attr]
        if unstated and 0 < self._graph.producer < _FAST_DCT_SINCE:
            for node in unstated:
                self._graph.edit(node.name).attr["dct_method"].s = b"INTEGER_ACCURATE"
            self.edits.append("JPEGs were decoded with the accurate DCT, as its own TensorFlow did")

    # Running it

    def _screen(self) -> None:
        """Every node counts, whether or not anything waits for it: a function may run all of its own."""
        inlined = self._graph.copy()
        inline_calls(inlined, self._graph.nodes)
        refused = refusals(inlined, inlined.nodes, self._own_files)
        if refused:
            raise ValueError(refused[0].message)

    def _for_this_machine(self) -> GraphDef:
        """The graph without device pins, recorded shapes and demands for XLA, which do not say what it computes."""
        proto = self._graph.to_proto()
        for node in all_nodes(proto):
            node.device = ""
        for part in (*all_nodes(proto), *proto.library.function):
            for name in _ANNOTATIONS:
                part.attr.pop(name, None)
        return proto

    def _load(self, session: Any, variables: "_Variables") -> None:
        for name, read in self._saved.items():
            variables.assign(session, {name: read()})
        if self._restore_op and self._checkpoint:
            with literal_prefix(self._checkpoint.prefix) as prefix:
                session.run(self._restore_op, {self._filename: prefix})
        for name, read in self._chosen.items():
            variables.assign(session, {name: read()})
        session.run(self._loaders)


class _Variables:
    """Reads and sets the variables of an imported graph, of either kind."""

    def __init__(self, graph: tf.Graph, names: list[str]) -> None:
        self._reads, self._feeds, self._writes = {}, {}, {}
        for name in names:
            op = graph.get_operation_by_name(name)
            variable, dtype = op.outputs[0], op.get_attr("dtype")
            feed = self._feeds[name] = tf.compat.v1.placeholder(dtype)
            if op.type == "VarHandleOp":
                self._reads[name] = tf.raw_ops.ReadVariableOp(resource=variable, dtype=dtype)
                self._writes[name] = tf.raw_ops.AssignVariableOp(resource=variable, value=feed)
            else:
                self._reads[name] = variable
                self._writes[name] = tf.raw_ops.Assign(ref=variable, value=feed, validate_shape=False).op

    def read(self, session: Any, names: list[str]) -> dict[str, np.ndarray]:
        values = session.run({name: self._reads[name] for name in names})
        return {name: as_array(value).copy() for name, value in values.items()}

    def nudge(self, session: Any, nudge: Nudge) -> None:
        """Nudge every variable, in a few groups: values are copied on their way, and each new run is slow to set up."""
        names = list(self._reads)
        size = len(names) // _NUDGE_GROUPS or 1
        for start in range(0, len(names), size):
            group = names[start : start + size]
            self.assign(session, {name: nudge(value) for name, value in self.read(session, group).items()})

    def assign(self, session: Any, values: Mapping[str, np.ndarray]) -> None:
        if values:
            session.run([self._writes[name] for name in values], {self._feeds[name]: values[name] for name in values})


def _reader(source: Source, node: str, key: str) -> Callable[[], np.ndarray]:
    assert source.store
    read, part = source.store.read, source.variables.saved_as.get(node, SavedAs(node)).part
    dtype = tf.as_dtype(attr(source.graph[node], "dtype").type).as_numpy_dtype
    return lambda: read(key, part).astype(dtype, copy=False)


def _table_fillers(graph: Graph, needed: set[str]) -> list[str]:
    def table_of(filler: NodeDef) -> str:
        return resource_identity(graph[graph.origin(filler.input[0])])

    tables = {resource_identity(graph[name]) for name in needed if TABLE.fullmatch(graph[name].op)}
    fillers = {table_of(node): node.name for node in graph.nodes.values() if TABLE_FILLER.fullmatch(node.op)}
    return [filler for table, filler in fillers.items() if table in tables]
