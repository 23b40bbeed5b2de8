"""What every TensorFlow Serving demands of a SavedModel, read from its files without running it."""

from collections.abc import Iterator

from tfserve_export.artefacts.savedmodel.read import REEXPORT, SavedModel
from tfserve_export.config.server_ops import ENABLE_XLA
from tfserve_export.core import layout
from tfserve_export.core.findings import Finding, error, has_errors, ok, warning
from tfserve_export.core.phrases import listing
from tfserve_export.core.tensors import CLASSIFY, DEFAULT_SIGNATURE, PREDICT, REGRESS, Signature
from tfserve_export.data.codec import JSON_DTYPES
from tfserve_export.graph.files import init_ops
from tfserve_export.graph.nodes import all_nodes, attr, demands_xla
from tfserve_export.graph.screen import RANDOM, TABLE, TABLE_FILLER, VARIABLES
from tfserve_export.graph.xla import XLA_OP
from tfserve_export.sources.weights.checkpoints import find_checkpoints


def model_rules(saved: SavedModel) -> list[Finding]:
    served = {name for signature in saved.signatures.values() for name in saved.needed_by(signature)}
    findings = [*_files(saved, served), *_signatures(saved), *_nodes(saved, served), *_tables(saved, served)]
    passed = ok("rules", "tags, signatures, batch axes, ops, devices and tables")
    return findings if has_errors(findings) else [passed, *findings]


def _files(saved: SavedModel, served: set[str]) -> Iterator[Finding]:
    if (saved.folder / "export.meta").exists():
        yield error(
            "layout.export-meta",
            "export.meta makes the server take this for a session bundle, and refuse it.",
            "Move it away.",
        )
    if ["serve"] not in saved.tag_sets:
        yield error(
            "tags.no-serve", f"No MetaGraph is tagged exactly [serve]; found {listing(saved.tag_sets)}.", REEXPORT
        )
    checkpoints = find_checkpoints(saved.folder / layout.VARIABLES.parent)
    needs_variables = saved.meta.saver_def.restore_op_name and any(saved.graph[name].op in VARIABLES for name in served)
    missing = []
    if checkpoints:
        missing = checkpoints[0].missing_files()
    elif needs_variables:
        missing = ["variables.index"]
    if missing:
        message = (
            f"variables/ lacks {listing(missing)}. "
            "Without the index a server loads the model, then fails every request."
        )
        yield error("variables.missing", message, "Copy all of the folder, saved_model.pb last.")


def _signatures(saved: SavedModel) -> Iterator[Finding]:
    if DEFAULT_SIGNATURE not in saved.signatures:
        message = (
            f"There is no {DEFAULT_SIGNATURE}, which requests without a signature name use; "
            f"found {listing(saved.signatures)}."
        )
        yield error("signature.no-default", message, REEXPORT)
    for key, signature in saved.signatures.items():
        ports = [(f"input {alias}", port) for alias, port in signature.inputs.items()]
        ports += [(f"output {alias}", port) for alias, port in signature.outputs.items()]
        absent = [name for name, port in ports if port.tensor not in saved.graph]
        if absent:
            yield error(
                "signature.not-dense",
                f"{key}: {listing(absent)} is no dense tensor of the graph.",
                "Serve dense tensors only.",
            )
            continue
        fixed = [f"{name} ({port})" for name, port in ports if port.shape is not None and not port.has_free_batch]
        if fixed:
            # Other signatures may be meant for single calls.
            report = error if key == DEFAULT_SIGNATURE or DEFAULT_SIGNATURE not in saved.signatures else warning
            yield report(
                "batch axis.fixed",
                f"{key}: no free batch axis on {listing(fixed)}, so row requests and batching fail.",
                REEXPORT,
            )
        unknown = [name for name, port in ports if port.shape is None]
        if unknown:
            yield warning("batch axis.unknown-rank", f"{key}: the rank of {listing(unknown)} is unknown.", REEXPORT)
        opaque = [f"{name} ({port.dtype})" for name, port in ports if port.dtype not in JSON_DTYPES]
        if opaque:
            yield warning(
                "signature.not-for-rest",
                f"{key}: the REST API cannot carry {listing(opaque)}.",
                "Use gRPC, or cast in the model.",
            )
        fault = method_fault(signature)
        if fault:
            yield error("signature.wrong-form", f"{key}: {fault}", REEXPORT)
        elif signature.method not in (PREDICT, CLASSIFY, REGRESS):
            yield warning(
                "signature.unknown-method",
                f"{key}: servers before 2.4 refuse the method name {signature.method!r}.",
                REEXPORT,
            )
        unfed = [name for name in sorted(saved.needed_by(signature)) if saved.graph[name].op == "Placeholder"]
        if unfed:
            yield error(
                "signature.unfed",
                f"{key}: its outputs need {listing(unfed)}, which no request can feed.",
                f"{REEXPORT}, with model.constants.",
            )


def method_fault(signature: Signature) -> str | None:
    outputs = {alias: port.dtype for alias, port in signature.outputs.items()}
    inputs = {alias: port.dtype for alias, port in signature.inputs.items()}
    if signature.method in (CLASSIFY, REGRESS) and inputs != {"inputs": "string"}:
        return "Classify and Regress take one string input, called inputs."
    if signature.method == REGRESS and outputs != {"outputs": "float32"}:
        return "Regress gives one float32 output, called outputs."
    known = {alias: dtype for alias, dtype in {"classes": "string", "scores": "float32"}.items() if alias in outputs}
    if signature.method == CLASSIFY and (not known or len(outputs) > 2 or not known.items() <= outputs.items()):
        return "Classify gives classes (string), scores (float32) or both."
    return None if signature.inputs and outputs else "A signature needs an input and an output."


def _nodes(saved: SavedModel, served: set[str]) -> Iterator[Finding]:
    nodes = list(saved.graph.with_bodies(served))
    pins = {node.device for node in saved.meta.graph_def.node} | {node.device for node in nodes}
    foreign = sorted(pin for pin in pins if not _is_local_cpu(pin))
    if foreign:
        yield error(
            "devices.pinned",
            f"Nodes are pinned to {listing(foreign)}, so the model loads only where those exist.",
            REEXPORT,
        )
    compiled = [name for name, function in saved.graph.functions.items() if demands_xla(function.attr)]
    xla_ops = sorted({node.op for node in all_nodes(saved.meta.graph_def) if XLA_OP.fullmatch(node.op)})
    if xla_ops:
        message = f"Only XLA runs {listing(xla_ops)}, and a server starts without it."
        yield warning(
            "ops.needs-xla", message, f"Start the server with {ENABLE_XLA}. Restart one that runs without it."
        )
    elif compiled:
        yield error("ops.xla", f"jit_compile is set on {listing(compiled)}, and servers start without XLA.", REEXPORT)
    random = [node.name for node in nodes if RANDOM.fullmatch(node.op)]
    if random:
        yield warning("random.ops", f"Requests reach the random ops {listing(random, 3)}. Is dropout on?", REEXPORT)
    sliding = (node for node in nodes if "Conv" in node.op or "Pool" in node.op)
    first = [node.name for node in sliding if attr(node, "data_format").s == b"NCHW"]
    if first:
        message = f"{listing(first, 3)} put channels first, which a CPU server runs only with oneDNN."
        yield warning("ops.channels-first", message, "Serve on a GPU, or rebuild the model with channels last.")


def _is_local_cpu(device: str) -> bool:
    parts = set(device.lower().replace("device:", "").split("/"))
    return parts <= {"", "job:localhost", "replica:0", "task:0", "cpu:0", "cpu:*", "cpu"}


def _tables(saved: SavedModel, served: set[str]) -> Iterator[Finding]:
    graph, ops = saved.graph, init_ops(saved.meta)
    if len(ops) > 1:
        yield error("tables.several-init-ops", f"The server runs one init op, but {len(ops)} are listed.", REEXPORT)
    at_load = graph.with_bodies(graph.ancestors(op for op in ops if op in graph) | served)
    tables = [name for name in sorted(served) if TABLE.fullmatch(graph[name].op) and "Mutable" not in graph[name].op]
    is_filled = any(TABLE_FILLER.fullmatch(node.op) or node.op == "InitializeTableFromDataset" for node in at_load)
    if tables and not is_filled:
        yield error(
            "tables.not-filled",
            f"No init op fills {listing(tables)}, so the model loads and then fails its first lookup.",
            REEXPORT,
        )
