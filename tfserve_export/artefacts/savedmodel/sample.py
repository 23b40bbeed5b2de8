"""The sample request that each version carries, with the reply that it should get."""

from pathlib import Path
from typing import Any

import numpy as np

from tfserve_export.artefacts.manifest import read_manifest
from tfserve_export.core import layout
from tfserve_export.core.errors import InputError
from tfserve_export.core.findings import Finding, error, ok
from tfserve_export.core.masks import read_mask
from tfserve_export.core.tensors import Batch
from tfserve_export.core.tolerance import BFLOAT16_SHARE, Tolerance, is_float
from tfserve_export.data import codec
from tfserve_export.data.predict_json import write_predict, write_request

_TIED_PIXELS = 0.001


def write_sample(folder: Path, request: Batch, reply: Batch) -> None:
    (folder / layout.SAMPLE_REQUEST).write_bytes(codec.dumps(write_request(request)) + b"\n")
    write_reply(folder / layout.SAMPLE_REPLY, reply)


def write_reply(file: Path, reply: Batch) -> None:
    file.write_bytes(codec.dumps(write_predict(reply, by_row=True)) + b"\n")


def read_sample_request(folder: Path) -> dict[str, Any]:
    return _read(folder / layout.SAMPLE_REQUEST)


def judge_reply(folder: Path, predictions: Any) -> Finding:
    """Whether a server's `predictions` for the sample request are those that the export gave.

    A version with a LiteRT file has two right replies, since the server's flags choose which file answers.
    """
    manifest = read_manifest(folder)
    verify = manifest.config["verify"] if manifest else {}
    tolerance = Tolerance(**{key: verify[key] for key in ("atol", "rtol") if key in verify})
    in_bfloat16 = bool(manifest and manifest.description.in_bfloat16)
    verdict = _against(folder / layout.SAMPLE_REPLY, predictions, tolerance, is_coarse=in_bfloat16)
    if verdict.level == "ok" or not (folder / layout.LITERT_REPLY).is_file():
        return verdict
    in_int8 = bool(manifest and manifest.config["optimize"]["weights"] == "int8")
    return _against(folder / layout.LITERT_REPLY, predictions, tolerance, is_coarse=in_int8)


def _against(file: Path, predictions: Any, tolerance: Tolerance, *, is_coarse: bool) -> Finding:
    """A model that `is_coarse` computes in bfloat16 or int8."""
    expected = _columns(_read(file)["predictions"])
    floats = {alias: values for alias, values in expected.items() if is_float(values)}
    if is_coarse and floats:
        # Another CPU rounds differently, which can also reorder classes.
        expected, tolerance = floats, Tolerance(atol=tolerance.atol, rtol=BFLOAT16_SHARE)
    try:
        found = _columns(predictions, like=expected)
        masks = [
            alias
            for alias, values in expected.items()
            if values.dtype == object and _is_same_mask(found[alias], values)
        ]
        comparison = tolerance.compare(
            actual=found, expected={alias: expected[alias] for alias in expected.keys() - masks}
        )
    except (ValueError, TypeError, KeyError, AttributeError):
        return error(
            "replay.other-form", f"The reply has another form: {codec.shown(predictions)}", "Is this the right model?"
        )
    if comparison.faults:
        return error(
            "replay.differs",
            f"The server does not answer as the export did: {'; '.join(comparison.faults)}.",
            "Is it serving this version?",
        )
    return ok("replay", f"the reply is the one that the export gave (largest difference {comparison.largest:.1e})")


def _is_same_mask(found: np.ndarray, expected: np.ndarray) -> bool:
    """Another server may compress it differently, and round a few ties the other way."""
    try:
        one, other = (read_mask(codec.to_bytes(each.flat[0])) for each in (found, expected))
    except (ValueError, IndexError, codec.RequestError):
        return False
    return one.shape == other.shape and (one != other).mean() <= _TIED_PIXELS


def _read(file: Path) -> dict[str, Any]:
    if not file.is_file():
        raise InputError(
            f"{file} does not exist. Versions written by tfserve-export have one, "
            "unless the model takes no made-up row and verify.publish_samples is false."
        )
    try:
        return codec.parse_object(file.read_bytes())
    except codec.RequestError as cause:
        raise InputError(f"{file}: {cause}") from cause


def _columns(predictions: list[Any], like: Batch = {}) -> Batch:
    is_named = isinstance(predictions[0], dict) and not codec.is_binary(predictions[0])
    rows = predictions if is_named else [{"the output": each} for each in predictions]
    columns = {
        alias: np.array([row[alias] for row in rows], like[alias].dtype if alias in like else None) for alias in rows[0]
    }
    return {alias: values.astype(object) if values.dtype.kind == "U" else values for alias, values in columns.items()}
