"""A server that prefers the LiteRT file must look to its clients as it would with the SavedModel."""

import re
from collections.abc import Mapping

from tfserve_export.artefacts.litert.flatbuffer import metadata
from tfserve_export.artefacts.litert.load import REEXPORT, LiteRtModel
from tfserve_export.artefacts.litert.obstacles import STAY_ON_TENSORFLOW, port_faults
from tfserve_export.config.server_ops import series, server_release
from tfserve_export.core.findings import Finding, error, ok
from tfserve_export.core.phrases import listing
from tfserve_export.core.tensors import Signature


def litert_rules(model: LiteRtModel, of_the_saved_model: Mapping[str, Signature]) -> list[Finding]:
    findings = [fault for signature in model.signatures.values() for fault in port_faults(signature)]
    if not model.states_its_signature:
        names = listing(alias for each in model.signatures.values() for alias in (*each.inputs, *each.outputs))
        message = f"The file states no signature where the server looks, so its ports would be called {names}."
        return [*findings, error("litert.no-signature", message, REEXPORT)]
    for key, signature in of_the_saved_model.items():
        if key not in model.signatures:
            findings.append(error("litert.lost-signature", f"The file lacks the SavedModel's {key}.", REEXPORT))
        elif _as_clients_see(model.signatures[key]) != _as_clients_see(signature):
            found, wanted = (", ".join(_as_clients_see(each)) for each in (model.signatures[key], signature))
            message = f"{key} has {found}, where the SavedModel has {wanted}."
            findings.append(error("litert.other-ports", message, REEXPORT))
    return findings or [ok("litert", "built-in ops only, and the SavedModel's signature where the server reads it")]


def release_rules(content: bytes, server: str | None) -> list[Finding]:
    """The converter notes the first release of TensorFlow whose kernels can run the file. `server` is the target's."""
    needed = (metadata(content, b"min_runtime_version") or b"").rstrip(b"\0").decode(errors="replace")
    release = server_release(server)
    if not re.fullmatch(r"\d+\.\d+\.\d+", needed) or series(needed) <= series(release):
        return []
    message = f"The file's ops need TensorFlow {needed}, so TensorFlow Serving {release} would not load it."
    return [error("litert.newer-ops", message, f"Name a later server in target.version. Or: {STAY_ON_TENSORFLOW}")]


def _as_clients_see(signature: Signature) -> list[str]:
    sides = {"input": signature.inputs, "output": signature.outputs}
    return [f"{side} {alias} ({ports[alias]})" for side, ports in sides.items() for alias in sorted(ports)]
