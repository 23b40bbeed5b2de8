"""verify.expected and verify.reference: the replies of the user's own program."""

import base64
import io
import json
import re
import sys
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf
from PIL import Image

from support import encoded, fails, picture, random, rows, said, save_model, v1
from tfserve_export import InputError
from tfserve_export.core.tensors import Spec
from tfserve_export.data.recorded import read_recorded
from tfserve_export.data.records import RecordReader

X, W = random(6, 3), random(3, 3, seed=1)
NAMES = np.array(["cat", "dog", "fox"])
TOP = {"output": {"kind": "top_k", "k": 1}, "labels": {"names": NAMES.tolist()}}


@pytest.fixture
def source():
    return save_model(lambda: ({"x": (x := rows())}, {"y": x @ W}))


@pytest.fixture
def program(monkeypatch):
    def write(text):
        Path("app.py").write_text(f"import numpy as np\nW = np.float32({W.tolist()})\n{text}")
        monkeypatch.delitem(sys.modules, "app", raising=False)
        monkeypatch.syspath_prepend(Path.cwd())
        return "verify.reference=app.predict"

    return write


def recorded(**arrays):
    np.savez("expected.npz", **arrays)
    return "verify.expected=expected.npz"


def best(logits):
    return {"out_classes": NAMES[logits.argmax(1)], "out_scores": tf.nn.softmax(logits).numpy().max(1)}


def test_recorded_replies_that_the_export_gives(export, source):
    result = export(recorded(in_x=X, **best(X @ W)), "optimize=int8", source=source, **TOP)
    assert re.search(r"classes, scores.*expected\.npz.* 6 requests", said(result.checks, "expected"))
    published = b"".join(file.read_bytes() for file in result.path.rglob("*") if file.is_file())
    assert X[0].tobytes() not in published
    assert f"{X[0, 0]:.5f}".encode()[:-1] not in published


@pytest.mark.parametrize(
    ("arrays", "settings", "case", "words"),
    [
        ({"out_y": X @ W * (np.arange(6) != 4)[:, None]}, {}, "differs", r"1 of 6 .*npz\[4\], y\[\d\]"),
        ({"out_y": X @ W.T}, {}, "differs", "the loading"),
        ({"out_y": (X - 1) @ W}, {"input": {"kind": "dense", "mean": 2}}, "differs", "the preprocessing"),
        ({"out_y": tf.sigmoid(X @ W)}, {}, "differs", r"the head.*sigmoid.*\by\b"),
        ({"out_prediction": X @ W * 5 + 2}, {"output": "regression"}, "differs", "5 times.*plus 2"),
        (best(X @ W) | {"out_classes": NAMES[::-1][(X @ W).argmax(1)]}, TOP, "differs", "order of labels"),
        ({"out_y": (X @ W).round(3)}, {}, "differs", "the arithmetic"),
        ({"out_y": X[:, :2]}, {}, "other-form", r"\[3\].*\[2\]"),
    ],
    ids=["one row", "weights", "scaling", "activation", "units", "labels", "rounded", "shape"],
)
def test_a_mismatch_names_the_output_the_example_and_the_stage(export, source, arrays, settings, case, words):
    with fails(f"expected.{case}", words):
        export(recorded(in_x=X, **arrays), source=source, **settings)
    assert not Path("exports/theirs/1").exists()


def test_a_tolerance_of_their_own(export, source):
    assert export(recorded(in_x=X, out_y=(X @ W).round(3)), "verify.own_atol=0.001", source=source).version == 1


READER = RecordReader({"x": Spec("float32", (None, 2)), "id": Spec("int64", (None,))}, ["id"])


@pytest.mark.parametrize(
    "text",
    [
        '{"inputs": {"x": [1, 2]}, "outputs": {"y": 3}}\n{"inputs": {"x": [4, 5]}, "outputs": {"y": 6}}',
        '\ufeff{"inputs": {"x": [[1, 2]]}, "outputs": {"y": [3]}}\r\n\r\n{"inputs": [4, 5], "outputs": {"y": 6}}\r\n',
        '{"inputs": {"x": [[1, 2], [4, 5]]}, "outputs": {"y": [3, 6]}}',
    ],
)
def test_json_lines_with_or_without_a_batch_axis(text):
    Path("expected.jsonl").write_bytes(text.encode())
    found = read_recorded(Path("expected.jsonl"), READER)
    assert [(each.request.values["x"].tolist(), each.reply["y"].item()) for each in found] == [([1, 2], 3), ([4, 5], 6)]


@pytest.mark.parametrize(
    ("arrays", "words"),
    [
        ({"x": X, "y": X}, "needs in_x, in_id, and out_<alias>"),
        ({"in_z": X, "out_y": X}, "has an input z, but the export takes: x, id"),
        ({"in_x": X, "out_y": X}, r"x has shape \[3\], but the model takes \[2\]"),
        ({"in_x": X[:, :2], "out_y": X[:2]}, "every array needs one row for each request"),
        ({"in_x": X[:, :2], "in_id": X[:, 0], "out_y": X}, "id has values that are no int64"),
        ({"in_x": X[:, :2], "out_y": np.array([print] * 6)}, "cannot be read"),
        ({"in_x": X[:0, :2], "out_y": X[:0]}, "holds no requests"),
    ],
)
def test_a_file_that_does_not_fit_is_named(arrays, words):
    recorded(**arrays)
    with pytest.raises(InputError, match=f"verify.expected: .*{words}"):
        read_recorded(Path("expected.npz"), READER)


def test_an_output_that_the_export_lacks_is_named(export, source):
    with pytest.raises(InputError, match="replies with logits, but the export's outputs are: y"):
        export(recorded(in_x=X, out_logits=X @ W), source=source)


def test_their_function_is_called_for_one_row(export, source, program):
    reference = program("def predict(x):\n    return ['cat', 'dog', 'fox'][(x @ W).argmax()]")
    assert re.search(r"classes.*app\.predict", said(export(reference, source=source, **TOP).checks, "own reference"))


def test_a_function_that_differs_only_on_large_values(export, source, program):
    with fails("own reference.differs", r"app\.predict.* x=\["):
        export(program("def predict(x):\n    return {'y': np.clip(x, -20, 20) @ W}"), source=source)


def test_a_function_that_never_answers_is_no_proof(export, source, program):
    with pytest.raises(InputError, match=r"answered none .* raised TypeError.* called with x by name"):
        export(program("def predict(features):\n    return features @ W"), source=source)


def test_files_come_as_bytes_and_masks_may_go_as_classes(export, program):
    source = save_model(lambda: ({"x": (x := v1.placeholder(tf.float32, [None, 6, 8, 3]))}, {"y": x + 0}))
    images = [encoded(picture(6, 8, seed), "PNG") for seed in range(2)]
    masks = [np.array(Image.open(io.BytesIO(each))).argmax(-1).tolist() for each in images]
    lines = [
        {"inputs": {"image_bytes": {"b64": base64.b64encode(image).decode()}}, "outputs": mask}
        for image, mask in zip(images, masks, strict=True)
    ]
    Path("expected.jsonl").write_text("\n".join(map(json.dumps, lines)))
    reference = program(
        "import tensorflow as tf\n"
        "def predict(image_bytes):\n"
        "    return np.argmax(tf.io.decode_png(image_bytes, 3).numpy().reshape(6, 8, 3), -1)"
    )
    arguments = ["input=jpeg", "preprocess=none", "output=segmentation", "verify.expected=expected.jsonl", reference]
    checks = export(*arguments, source=source).checks
    assert re.search(r"mask_bytes.*expected\.jsonl.* 2 requests", said(checks, "expected"))
    assert re.search(r"mask_bytes.*app\.predict", said(checks, "own reference"))
