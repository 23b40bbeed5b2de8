"""What keeps a model from LiteRT, as far as that shows before the converter runs."""

import re
from collections.abc import Collection, Iterator

from tfserve_export.artefacts.base import Servable
from tfserve_export.core.findings import Finding, error
from tfserve_export.core.phrases import listing, size_text
from tfserve_export.core.tensors import DEFAULT_SIGNATURE, Signature
from tfserve_export.graph.xla import XLA_OP

STAY_ON_TENSORFLOW = "Use runtime=tensorflow."
PORT_TYPES = {"float32", "int32", "uint8", "int64", "string", "bool", "int16", "complex64", "int8"}  # the server's
MAX_BYTES = 2_000_000_000  # a flatbuffer's offsets have 31 bits
# LiteRT has none of these, and its converter can crash on the loops around them.
_ON_FILES_AND_TEXT = re.compile(r"(Decode|Encode|Parse|Serialize|String|Unicode)\w+|\w*(Regex|Jpeg)\w*|Substr")


def obstacles(servable: Servable) -> list[Finding]:
    network = servable.network
    on_xla = {node.op for node in network.with_bodies() if XLA_OP.fullmatch(node.op)}
    if on_xla:
        return [missing_ops(on_xla)]
    on_text = {node.op for node in network.with_bodies() if _ON_FILES_AND_TEXT.fullmatch(node.op)}
    findings = [missing_ops(on_text)] if on_text else list(port_faults(servable.signatures[DEFAULT_SIGNATURE]))
    size = sum(each.nbytes for each in network.weights.values())
    if size > MAX_BYTES:
        message = f"The weights take {size_text(size)}, and a LiteRT file holds {size_text(MAX_BYTES)}."
        findings.append(error("litert.too-large", message, STAY_ON_TENSORFLOW))
    return findings


def missing_ops(ops: Collection[str]) -> Finding:
    decoders_first = sorted(ops, key=lambda op: (not op.startswith("Decode"), op))
    remedy = STAY_ON_TENSORFLOW
    if any(op.startswith(("Decode", "StringSplit", "Unicode")) for op in ops):
        remedy = "Have clients decode files and text, and export with input=tensor. Or use runtime=tensorflow."
    return error("litert.missing-ops", f"LiteRT has no built-in op for {listing(decoders_first)}.", remedy)


def port_faults(signature: Signature) -> Iterator[Finding]:
    """The ports that the server cannot carry to or from an interpreter."""
    ports = [*signature.inputs.items(), *signature.outputs.items()]
    odd = [f"{alias} ({port.dtype})" for alias, port in ports if port.dtype not in PORT_TYPES]
    if odd:
        message = f"With LiteRT, the server refuses the type of {listing(odd)}."
        yield error("litert.port-type", message, f"Cast it in the model. Or: {STAY_ON_TENSORFLOW}")
    strings = {alias: port for alias, port in signature.inputs.items() if port.dtype == "string"}
    has_one_each = all(port.shape and set(port.shape[1:]) <= {1} for port in strings.values())
    if len(strings) > 1 or not has_one_each:
        found = listing(f"{alias} ({port})" for alias, port in strings.items())
        message = f"With LiteRT, the server feeds only one string for each row, and this model takes {found}."
        yield error("litert.strings", message, STAY_ON_TENSORFLOW)
