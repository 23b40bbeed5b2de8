"""A head's graph code and its twin in NumPy share no helper, in which a fault could hide from parity."""

import sys
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf

import tfserve_export
from support import fails, random, save_model, v1
from tfserve_export.signature.heads.vector import VectorHead
from tfserve_export.stages import plan

NAMES = {"names": ["a", "b", "c"]}
DETECTION = {
    "kind": "detection",
    "box_format": "center_size",
    "activation": "sigmoid",
    "objectness": True,
    "anchors": False,
}
HEADS = {
    "top_k": ([3], {"kind": "top_k"}, NAMES),
    "binary": ([1], {"kind": "binary"}, {"names": ["no", "yes"]}),
    "multi_label": ([3], {"kind": "multi_label"}, NAMES),
    "regression": ([3], {"kind": "regression", "scale": 2}, {}),
    "raw": ([3], {"kind": "raw"}, NAMES),
    "embedding": ([4, 3], {"kind": "embedding", "pool": "mean", "mask": "none"}, {}),
    "segmentation": ([4, 4, 1], {"kind": "segmentation"}, {}),
    "detection": ([9, 8], DETECTION, NAMES),
}


def doubling(shape):
    return save_model(lambda: ({"x": (x := v1.placeholder(tf.float32, [None, *shape]))}, {"y": x * 2}))


def functions_run_by(function, *arguments):
    package, seen = str(Path(tfserve_export.__file__).parent), set()

    def note(frame, event, _):
        if event == "call" and frame.f_code.co_filename.startswith(package):
            seen.add(frame.f_code.co_qualname)

    sys.setprofile(note)
    try:
        function(*arguments)
    finally:
        sys.setprofile(None)
    return seen


class HeadMade(Exception):
    pass


@pytest.mark.parametrize("name", HEADS)
def test_they_run_no_function_in_common(export, monkeypatch, name):
    shape, output, labels = HEADS[name]

    def stop(request, head, **_):
        raise HeadMade(head)

    monkeypatch.setattr(plan, "Interface", stop)
    with pytest.raises(HeadMade) as made:
        export(source=doubling(shape), output=output, labels=labels)
    (head,), y = made.value.args, random(2, *shape)
    in_graph = functions_run_by(head.predict, {"y": tf.constant(y)})
    in_numpy = functions_run_by(head.expected_prediction, {"y": np.array(y)})
    assert in_graph
    assert in_numpy
    assert not in_graph & in_numpy


def test_names_in_a_wrong_order_are_caught(export, monkeypatch):
    monkeypatch.setattr(VectorHead, "names", lambda self, count: tf.constant(self.labels[::-1]))
    with fails("parity.differs", "classes"):
        export("output=top_k", source=doubling([3]), labels=NAMES)
