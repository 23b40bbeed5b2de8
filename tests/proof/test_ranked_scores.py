"""Ranked scores are compared by class. Where two classes swap places, each rank hardly moves."""

import json
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf

from support import fails, rows, save_model

KERNEL = np.float32(np.eye(1024, 3))
ROW = np.float32(np.eye(1, 1024)[0])  # whose logits are 1, 0 and 0
CHANGE = float(np.ptp(tf.nn.softmax([1.0, 0, 0])))


def with_kernel(kernel, folder):
    Path("rows.jsonl").write_text(json.dumps({"x": ROW.tolist()}))
    source = save_model(lambda: ({"x": (x := rows(1024))}, {"y": x @ kernel}), folder)
    return f"source={source}", "name=m", "output=top_k", "output.k=1"


def test_diff_sees_classes_that_swap(export, cli):
    for version, kernel in enumerate((KERNEL, KERNEL[:, ::-1].copy())):
        export(*with_kernel(kernel, f"source/{version}"))
    report = json.loads(cli("diff", "exports/m/1", "exports/m/2", "--samples", "rows.jsonl", "--json")[1])
    (scores,) = [each for each in report["drift"]["outputs"] if each["old"] == "scores"]
    assert scores["largest"] == pytest.approx(CHANGE)


def test_the_limit_on_lossy_choices_sees_classes_that_swap(export):
    """In float16, the first two logits go from 1.2 and 0.4 to 0 and 1."""
    kernel, row = np.zeros((1024, 3), "float32"), np.zeros(1024)
    kernel[:2, :2], kernel[2, 1] = [[1.0004, 0.9998], [-1, -1]], 0.5
    row[:3] = 3000, 3000, 2
    arguments = with_kernel(kernel, "source")
    Path("rows.jsonl").write_text(json.dumps({"x": row.tolist()}))
    exact, rounded = (tf.nn.softmax(row @ each).numpy() for each in (kernel, kernel.astype("float16")))
    assert abs(exact.max() - rounded.max()) < 0.1 < 0.2 < np.abs(exact - rounded).max()
    with fails("lossy.above-limit"):
        export(*arguments, "optimize=float16", "verify.samples=rows.jsonl", "verify.max_lossy_change=0.2")
