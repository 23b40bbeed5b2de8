"""Compare an export's answers with those of its source."""

from typing import Any

import numpy as np

from tfserve_export.compare import Tolerance
from tfserve_export.findings import Finding, error, ok, warning
from tfserve_export.phrases import counted
from tfserve_export.tensors import Batch


def parity(actual: Batch, expected: Batch, tolerance: Tolerance, examples: int) -> Finding:
    comparison = tolerance.compare(actual=actual, expected=expected)
    if comparison.faults:
        return error(
            "parity",
            f"The export does not answer as its source: {'; '.join(comparison.faults)}.",
            "Try optimize=none, and report this as a bug.",
        )
    return ok(
        "parity",
        f"as the source on {counted(examples, 'example')}, largest difference {comparison.largest:.1e}",
    )


def lossy_effect(pairs: list[tuple[Batch, Batch]], answer: dict[str, Any] | None, limit: float | None) -> Finding:
    """How far the lossy choices move the answers. Each pair is a lossy reply and the exact one."""
    change = max(Tolerance().compare(actual=lossy, expected=exact).largest for lossy, exact in pairs)
    message = f"Lossy choices change outputs by up to {change:.2g}"
    if answer and answer["reading"] != "value":
        same = np.concatenate([_best(lossy, answer) == _best(exact, answer) for lossy, exact in pairs])
        message += f", and the best class on {np.count_nonzero(~same)} of {counted(len(same), 'example')}"
    if limit is None:
        return warning("lossy", f"{message}.", "verify.max_lossy_change and verify.min_accuracy set limits.")
    if change <= limit:
        return ok("lossy", message)
    return error("lossy", f"{message}, which is above verify.max_lossy_change, {limit:g}.", "Use optimize=exact.")


def _best(reply: Batch, answer: dict[str, Any]) -> np.ndarray:
    values = reply[answer["output"]]
    rows = values.reshape(len(values), -1)
    return rows.argmax(1) if answer["reading"] == "argmax" else rows[:, 0]
