"""Which ops may run: those that a stock server has, and that touch nothing outside the model."""

import re
from collections import defaultdict
from collections.abc import Container, Iterable
from dataclasses import replace

from tensorflow.core.framework.node_def_pb2 import NodeDef

from tfserve_export.core.findings import Finding, error, warning
from tfserve_export.core.phrases import listing
from tfserve_export.graph.extensions import TEXT, why_it_cannot_run_here
from tfserve_export.graph.graph import Graph
from tfserve_export.graph.nodes import attr, op_def
from tfserve_export.graph.xla import CALL_MODULE, module_refusal

VARIABLES = ("Variable", "VariableV2", "VarHandleOp")
TABLE = re.compile(r"(Mutable(Dense)?)?HashTable(OfTensors)?(V2)?")
TABLE_FILLER = re.compile(r"(InitializeTable(FromTextFile)?|LookupTableImport)(V2)?")
WRITE = re.compile(
    r"Assign(Add|Sub)?(VariableOp)?|(Resource)?((Sparse)?Apply[A-Z]\w+|CountUpTo)|ResourceScatter\w+|Scatter(Nd)?(Add|Sub|Update)"
)
RANDOM = re.compile(
    r"Random[A-Z]\w+|\w*TruncatedNormal|Multinomial|\w+CandidateSampler|SampleDistorted\w+|Stateful(Uniform|StandardNormal)\w*|Rng\w+"
)
PIPELINE = re.compile(r".*(Queue|Iterator|Dataset|Reader|[Ss]tage|Barrier|RecordInput).*")
PYTHON = re.compile(r".*PyFunc.*")
# The op, and which of its inputs names the file.
FILE_READERS = {
    "ReadFile": 0,
    "Restore": 0,
    "RestoreSlice": 0,
    "RestoreV2": 0,
    "InitializeTableFromTextFile": 1,
    "InitializeTableFromTextFileV2": 1,
}

# Stateful ops are refused unless they are listed, so that a new one is refused by default.
_HARMLESS_STATE = re.compile(
    r"VarHandleOp|Variable(V2|Shape)?|ReadVariableOp|VarIsInitializedOp|DisableCopyOnRead|ResourceGather(Nd)?"
    r"|TemporaryVariable|TensorArray\w*|Stack(Push|Pop|Close)?(V2)?|LookupTable\w+|InitializeTableV2"
    r"|If|While|Case|StatefulPartitionedCall|DeviceIndex|CudnnRNN\w*|StatelessRandomGetAlg"
    r"|Assert|CheckNumerics(V2)?|Print|Empty|DeepCopy|GuaranteeConst|Timestamp"
)
_STATELESS_BUT_HARMFUL = re.compile(
    r"Abort|MatchingFiles|ImmutableConst|GenerateVocabRemapping|Debug\w+|\w*Accumulator\w*|\w*TPU\w*|Kernel\w+|_\w+"
    r"|XlaCustomCall\w*"
)


def refusals(graph: Graph, names: Iterable[str], own_files: Container[str] = ()) -> list[Finding]:
    """Why the named nodes, or the functions that they call, must not run.

    `own_files` are the tensors that will be fed the paths of the model's own files.
    """
    refused: dict[Finding, list[str]] = defaultdict(list)
    for node in graph.with_bodies(names):
        if node.op in graph.functions or _reads_own_file(graph, node, own_files):
            continue
        reason = _reason(node)
        if reason:
            refused[reason].append(f"{node.name} ({node.op})")
    return [_naming(nodes, reason) for reason, nodes in refused.items()]


def is_pure(node: NodeDef) -> bool:
    """Whether running the node does nothing but compute a function of its inputs."""
    definition = op_def(node.op)
    return definition is not None and not definition.is_stateful and not _reason(node)


def unknown_ops(graph: Graph) -> list[Finding]:
    """An op that the server lacks fails the load, even where no signature needs it."""
    lacking = [node for node in _every_node(graph) if graph.definition(node) is None]
    unknown = [f"{node.name} ({node.op})" for node in lacking if not why_it_cannot_run_here(node.op)]
    return [_naming(unknown, _UNKNOWN)] if unknown else []


def ops_of_the_server_alone(graph: Graph) -> list[Finding]:
    """Why a model that a server can load cannot be run here."""
    lacking = defaultdict(list)
    for op in sorted({node.op for node in _every_node(graph)} - graph.functions.keys()):
        why = why_it_cannot_run_here(op)
        if why:
            lacking[why].append(op)
    return [
        warning("load.server-only", f"Could not run it. {problem}: {listing(ops)}.", remedy)
        for (problem, remedy), ops in lacking.items()
    ]


def _every_node(graph: Graph) -> list[NodeDef]:
    return [*graph.nodes.values(), *(node for function in graph.functions.values() for node in function.node_def)]


_CUT_AROUND = "Cut the graph around it with model.inputs or model.outputs, and do that work in the client."
_UNKNOWN = error("ops.unknown", "Op type not registered in stock TensorFlow", _CUT_AROUND)


def _naming(nodes: list[str], reason: Finding) -> Finding:
    return replace(reason, message=f"{reason.message}: {listing(nodes)}.")


def _reason(node: NodeDef) -> Finding | None:
    """Why a node of this kind must not run. The message does not name the node yet."""
    definition = op_def(node.op)
    if definition is None:
        why = why_it_cannot_run_here(node.op)
        return error("ops.server-only", *why) if why else _UNKNOWN
    if PYTHON.fullmatch(node.op):
        return error("ops.python", "Calls Python, which no server has", _CUT_AROUND)
    if PIPELINE.fullmatch(node.op):
        remedy = "Name the tensor that it yields in model.inputs."
        return error("ops.input-pipeline", "Reads from a training input pipeline", remedy)
    if node.op == CALL_MODULE:
        return module_refusal(node)
    if node.op == "PrintV2" and not attr(node, "output_stream").s.startswith(b"file://"):
        return None
    harmless = any(kind.fullmatch(node.op) for kind in (_HARMLESS_STATE, TEXT, TABLE, WRITE, RANDOM))
    has_effects = definition.is_stateful and not harmless
    if has_effects or node.op in FILE_READERS or _STATELESS_BUT_HARMFUL.fullmatch(node.op):
        return error("ops.reaches-outside", "Can reach files or state outside the model", _CUT_AROUND)
    return None


def _reads_own_file(graph: Graph, node: NodeDef, own_files: Container[str]) -> bool:
    at_top_level = graph.nodes.get(node.name) is node
    return node.op in FILE_READERS and at_top_level and path_source(graph, node, own_files) in own_files


def path_source(graph: Graph, reader: NodeDef, fed: Container[str] = ()) -> str:
    """The tensor that gives a file reader its path, looking through copies and through a variable set only once."""
    tensor = reader.input[FILE_READERS[reader.op]]
    for _ in graph.nodes:
        node = graph[tensor]
        if tensor in fed:
            break
        if node.op in ("Identity", "IdentityN", "PlaceholderWithDefault"):
            tensor = node.input[int(tensor.rpartition(":")[2])]
            continue
        assigned = _only_assignment(graph, node) if node.op == "ReadVariableOp" else None
        if not assigned:
            break
        tensor = assigned
    return tensor


def _only_assignment(graph: Graph, read: NodeDef) -> str | None:
    handle = graph[graph.origin(read.input[0])]
    if handle.op != "VarHandleOp":
        return None
    aliases = {
        f"{node.name}:0"
        for node in graph.of_type("VarHandleOp")
        if attr(node, "shared_name") == attr(handle, "shared_name")
    }
    reading = ("ReadVariableOp", "VarIsInitializedOp", "Identity")
    others = [
        node
        for node in graph.nodes.values()
        if node.op not in reading
        and any(not each.startswith("^") and graph.origin(each) in aliases for each in node.input)
    ]
    return others[0].input[1] if [node.op for node in others] == ["AssignVariableOp"] else None
