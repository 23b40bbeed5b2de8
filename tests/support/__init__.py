"""Paths, and ways to make and call tiny real models."""

import io
import re
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf
from PIL import Image

from tfserve_export.config.compose import compose
from tfserve_export.core.errors import CheckFailed
from tfserve_export.core.questions import OpenQuestions
from tfserve_export.graph.build import flat_graph
from tfserve_export.passes import first_repairs
from tfserve_export.passes.manager import run_passes
from tfserve_export.sources.load import load

v1 = tf.compat.v1

ROOT = Path(__file__).parents[2]
FIXTURES = ROOT / "tests" / "fixtures"
PUBLIC = ROOT.parent / "shared" / "public"
TEST_IMAGES = PUBLIC / "cifar10_test_images"
needs_public = pytest.mark.skipif(
    not PUBLIC.is_dir(), reason="other people's models and images are not in the repository"
)


def served(folder, key="serving_default", /, **feeds):
    """Ask an export through TensorFlow's own graph-mode loader, which shares no code with the product."""
    with tf.Graph().as_default(), v1.Session() as session:
        signature = v1.saved_model.load(session, ["serve"], str(folder)).signature_def[key]
        assert feeds.keys() == signature.inputs.keys()
        fetches = {alias: info.name for alias, info in signature.outputs.items()}
        return session.run(fetches, {signature.inputs[alias].name: value for alias, value in feeds.items()})


def repaired(*arguments):
    """The source's network, after the repairs that let it run."""
    config = compose(arguments)
    return run_passes(first_repairs(), load(config.source, config.model, config.input, config.restore).network)


def meta_graph(folder):
    from tensorflow.core.protobuf.saved_model_pb2 import SavedModel

    return SavedModel.FromString((Path(folder) / "saved_model.pb").read_bytes()).meta_graphs[0]


def ops_in(folder):
    return [node.op for node in meta_graph(folder).graph_def.node]


def signature_of(export, key="serving_default"):
    sides = export.signatures[key]
    return [
        {alias: (port["dtype"], port["shape"]) for alias, port in sides[side].items()} for side in ("inputs", "outputs")
    ]


def codes(findings, level):
    return [finding.code for finding in findings if finding.level == level]


def said(findings, code):
    """The text of the findings with this code, in which to look for a value. There must be one."""
    texts = [str(finding) for finding in findings if finding.code == code]
    assert texts, f"No {code} among {[finding.code for finding in findings]}"
    return " | ".join(texts)


@contextmanager
def fails(code, naming=""):
    """Expect a failed check with this code. `naming` is a pattern for the values that it must name."""
    with pytest.raises(CheckFailed) as caught:
        yield caught
    assert code in codes(caught.value.findings, "error"), f"{codes(caught.value.findings, 'error')}: {caught.value}"
    assert re.search(naming, said(caught.value.findings, code)), caught.value


def golden(name):
    return np.load(FIXTURES / name / "golden.npz")


def golden_images(reference):
    return [(TEST_IMAGES / name.decode()).read_bytes() for name in reference["files"]]


def made_up_golden(name):
    """The JPEGs that are in the repository, and what an old TensorFlow answered to them."""
    images = [file.read_bytes() for file in sorted(FIXTURES.glob("images/*.jpg"))]
    return images, np.load(FIXTURES / name / "golden_made_up.npz")


def public_golden(name):
    return golden_images(golden(name)), golden(name)


def random(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape).astype("float32")


def picture(height=32, width=32, seed=0):
    blotches = np.random.default_rng(seed).integers(0, 256, (4, 4, 3), "uint8")
    return Image.fromarray(blotches).resize((width, height), Image.Resampling.BILINEAR)


def encoded(image, kind="JPEG", **options):
    stream = io.BytesIO()
    image.save(stream, kind, **options)
    return stream.getvalue()


def save_weights(weights, prefix="run/model.ckpt-7"):
    """A checkpoint with no graph."""
    prefix = Path(prefix).absolute()
    prefix.parent.mkdir(parents=True, exist_ok=True)
    names = list(weights)
    tf.raw_ops.SaveV2(
        prefix=str(prefix), tensor_names=names, shape_and_slices=[""] * len(names), tensors=list(weights.values())
    )
    return prefix.parent


@contextmanager
def tf1_graph():
    """A graph and a session as TensorFlow 1 made them: plain control flow and reference variables."""
    with flat_graph(), v1.variable_scope("", use_resource=False), v1.Session() as session:
        yield session


def variable(name, value, **options):
    return v1.get_variable(name, initializer=value, **options)


def save_checkpoint(session, prefix="run/model.ckpt-7", **options):
    session.run(v1.global_variables_initializer())
    Path(prefix).parent.mkdir(parents=True, exist_ok=True)
    v1.train.Saver(**options).save(session, str(Path(prefix).absolute()))
    return Path(prefix).parent.absolute()


def save_frozen(build, name="frozen.pb"):
    with flat_graph() as graph:
        build()
    # The same graph must give the same file, since versions are compared by the digest of their source.
    Path(name).write_bytes(graph.as_graph_def().SerializeToString(deterministic=True))
    return Path(name).absolute()


def save_model(
    build, folder="theirs/1", key="serving_default", tags=("serve",), method="tensorflow/serving/predict", **options
):
    """A hand-written SavedModel. `build` returns its inputs and outputs; callable options are called in the graph."""
    with tf1_graph() as session:
        sides = [
            {alias: v1.saved_model.build_tensor_info(tensor) for alias, tensor in side.items()} for side in build()
        ]
        if v1.global_variables():
            session.run(v1.global_variables_initializer())
        builder = v1.saved_model.Builder(str(folder))
        signatures = {key: v1.saved_model.build_signature_def(*sides, method)}
        options = {name: value() if callable(value) else value for name, value in options.items()}
        builder.add_meta_graph_and_variables(session, list(tags), signatures, **options)
        builder.save()
    return Path(folder).absolute()


def rows(width=3, name="x"):
    return v1.placeholder(tf.float32, [None, width], name)


def labelled_wine(file="wine.csv"):
    """Labelled samples for the recipe dense_binary."""
    dense = golden("dense")
    header = ",".join([*"abcdefghijklm", "label"])
    np.savetxt(file, np.hstack([dense["x"], dense["label"]]), "%g", ",", header=header, comments="")
    return file


def asked(run, *arguments, **options):
    """The questions that an export ends with, by their keys."""
    with pytest.raises(OpenQuestions) as caught:
        run(*arguments, **options)
    return {question.key: question for question in caught.value.questions}
