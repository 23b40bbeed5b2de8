"""What a particular platform, or an older server, demands on top of that."""

from collections.abc import Iterator

from tfserve_export.artefacts.savedmodel.read import REEXPORT, SavedModel
from tfserve_export.config.schema import TargetSection
from tfserve_export.config.server_ops import (
    DEFAULT_RELEASE,
    is_released,
    missing_custom_calls,
    missing_text_ops,
    module_support,
    op_table,
    server_release,
)
from tfserve_export.core import layout
from tfserve_export.core.findings import Finding, error, has_errors, ok, warning
from tfserve_export.core.phrases import listing, size_text
from tfserve_export.core.tensors import DEFAULT_SIGNATURE, PREDICT
from tfserve_export.graph import stablehlo
from tfserve_export.graph.extensions import FORESTS, TEXT
from tfserve_export.graph.nodes import all_nodes, attr, explicit_attrs
from tfserve_export.graph.xla import CALL_MODULE

MAX_REQUEST_BYTES = 1_500_000  # of a shared Vertex AI endpoint, and about that of Cloud ML
_CLOUD_ML_BYTES = 500_000_000, 10_000_000_000  # on mls1 machines, and on N1 machines


def platform_rules(saved: SavedModel, target: TargetSection) -> list[Finding]:
    findings = [*_google(saved, target.platform)] if target.platform in ("vertex", "cloud_ml") else []
    if target.platform == "vertex":
        findings += _vertex(saved)
    if target.platform == "cloud_ml":
        findings += _cloud_ml(saved)
    if target.version and not is_released(target.version):
        release = server_release(target.version)
        message = f"TensorFlow Serving has no release {target.version}, so {release} stands in for it."
        findings.append(warning("target.no-such-release", message, f"Name {release} instead."))
    findings += _server_ops(saved, target.version)
    findings += _server_modules(saved, target.version)
    is_special = target.platform != "tf_serving" or target.version
    passed = ok("target", " ".join(filter(None, [target.platform, target.version])))
    return [passed, *findings] if is_special and not has_errors(findings) else findings


def _google(saved: SavedModel, platform: str) -> Iterator[Finding]:
    files = [name for name in layout.GRAPH_FILES if (saved.folder / name).exists()]
    if len(files) > 1 or (platform == "vertex" and files != ["saved_model.pb"]):
        yield error(
            "target.graph-files",
            f"{platform} needs saved_model.pb and no other graph file; found {listing(files)}.",
            REEXPORT,
        )
    for file in (saved.folder / layout.SAMPLE_REQUEST, saved.folder / layout.SAMPLE_REPLY):
        if file.is_file() and file.stat().st_size > MAX_REQUEST_BYTES:
            message = (
                f"{file.name} has {size_text(file.stat().st_size)}, "
                f"and {platform} caps a call at {size_text(MAX_REQUEST_BYTES)}."
            )
            yield warning(
                "target.large-call", message, "Send encoded images (input=jpeg), and reply with output=top_k."
            )
    default = saved.signatures.get(DEFAULT_SIGNATURE)
    if default and default.method != PREDICT:
        yield warning(
            "target.not-predict", f"{platform} calls Predict, but {DEFAULT_SIGNATURE} is {default.method}.", REEXPORT
        )


def _vertex(saved: SavedModel) -> Iterator[Finding]:
    default = saved.signatures.get(DEFAULT_SIGNATURE)
    inputs = default.inputs if default else {}
    wide = [alias for alias, port in inputs.items() if port.dtype in ("int64", "uint64")]
    if wide:
        message = (
            "Vertex AI's predict call turns integers into doubles, "
            f"so values of {listing(wide)} above 2^53 are rounded."
        )
        yield warning("target.wide-integers", message, "Make keys strings (signature.keys), or call rawPredict.")


def _cloud_ml(saved: SavedModel) -> Iterator[Finding]:
    if sum("serve" in tags for tags in saved.tag_sets) > 1:
        yield error("target.several-graphs", "cloud_ml needs exactly one MetaGraph tagged serve.", REEXPORT)
    default = saved.signatures.get(DEFAULT_SIGNATURE)
    unknown = [alias for alias, port in (default.outputs if default else {}).items() if port.shape is None]
    if unknown:
        yield error(
            "target.unknown-rank",
            f"cloud_ml needs an outer dimension, of unknown size, on {listing(unknown)}.",
            REEXPORT,
        )
    size = layout.folder_size(saved.folder)
    exceeded = [limit for limit in _CLOUD_ML_BYTES if size > limit]
    if exceeded:
        message = f"The model has {size_text(size)}; cloud_ml machines take up to {size_text(max(exceeded))}."
        report = error if size > max(_CLOUD_ML_BYTES) else warning
        yield report("target.large-model", message, "Try optimize=int8.")


def _server_ops(saved: SavedModel, version: str | None) -> Iterator[Finding]:
    """The ops and attributes that the server lacks. With no release named this only warns, as it may be a newer one."""
    table = op_table(server_release(version))
    report = error if version else warning
    server = f"A {version if version and is_released(version) else server_release(version)} server"
    nodes = [node for node in all_nodes(saved.meta.graph_def) if node.op not in saved.graph.functions]
    linked = {node.op for node in nodes if TEXT.fullmatch(node.op) or FORESTS.fullmatch(node.op)}  # in no table
    linked -= missing_text_ops(version)
    nodes = [node for node in nodes if node.op not in linked]
    remedy = "Use a newer server (target.version), or build that part from older ops."
    if server_release(version) == DEFAULT_RELEASE:
        remedy = "Build that part from older ops, or serve it with a server built on a newer TensorFlow."
    ops = [f"{node.name} ({node.op})" for node in nodes if node.op not in table]
    if ops:
        yield report("target.missing-op", f"{server} lacks the ops of {listing(ops)}.", remedy)
    attrs = [
        f"{node.name} ({node.op}.{name})"
        for node in nodes
        if node.op in table
        for name in explicit_attrs(node)
        if name not in table[node.op] and not name.startswith("_")
    ]
    if attrs:
        yield report(
            "target.missing-attribute",
            f"{server} would ignore the attributes of {listing(attrs)}, and may answer differently.",
            remedy,
        )


def _server_modules(saved: SavedModel, version: str | None) -> Iterator[Finding]:
    """The modules from JAX that are too new for the server. As with ops, it only warns where no release is named."""
    server, too_new = module_support(version), set()
    served = {name for signature in saved.signatures.values() for name in saved.needed_by(signature)}
    for node in saved.graph.with_bodies(served):
        if node.op != CALL_MODULE:
            continue
        module, call_version = attr(node, "module").s, attr(node, "version").i
        written_for = stablehlo.written_for(module)
        if written_for > server.stablehlo:
            too_new.add(f"StableHLO {stablehlo.dotted(written_for)} (it reads {stablehlo.dotted(server.stablehlo)})")
        if call_version > server.call_version:
            too_new.add(f"version {call_version} of {CALL_MODULE} (it runs {server.call_version})")
        held = stablehlo.contents(module)
        if held:
            too_new |= held.custom_calls & missing_custom_calls(version)
        if held and held.has_dynamic_composites:
            too_new.add("composite ops on a free axis")
    if too_new:
        report = error if version else warning
        yield report(
            "target.module-too-new",
            f"A {server_release(version)} server is too old for the JAX module's {listing(sorted(too_new))}.",
            "Use a newer server (target.version), or an older JAX. An export restates the module where it can.",
        )
