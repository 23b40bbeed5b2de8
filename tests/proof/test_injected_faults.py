"""A wrong version of every pass, input kind, head and of the writer is caught before anything wrong is published."""

from dataclasses import replace
from pathlib import Path
from pkgutil import resolve_name

import keras
import numpy as np
import pytest
import tensorflow as tf

from support import (
    FIXTURES,
    ROOT,
    codes,
    fails,
    random,
    rows,
    said,
    save_checkpoint,
    save_frozen,
    save_model,
    served,
    tf1_graph,
    v1,
    variable,
)
from tfserve_export.artefacts.savedmodel import artefact, write
from tfserve_export.config.schema import OptimizeSection
from tfserve_export.config.steps import BUILT_IN
from tfserve_export.graph.build import flat_graph
from tfserve_export.images import orientation
from tfserve_export.passes import passes_for
from tfserve_export.passes.exact import spectral, winograd
from tfserve_export.passes.manager import Pass
from tfserve_export.signature.defaults import Defaults
from tfserve_export.signature.heads import (
    binary,
    detection,
    embedding,
    multi_label,
    raw,
    regression,
    segmentation,
    several,
    tagging,
    top_k,
)
from tfserve_export.signature.inputs import dense, example_features, jpeg, pixels, tensor, text, transformed, wav
from tfserve_export.signature.steps.axes import MeanStep
from tfserve_export.sources import load

W, KERNEL = random(3, 2, seed=1), random(5, 5, 4, 16, seed=2) / 10
ALL_METHODS = "signature.methods=[predict,classify,regress]"
IN_ALL_THREE = "serving_default .* classify .* regress "


def options(group):
    return {file.stem for file in (ROOT / "conf" / group).glob("*.yaml")}


def nothing_is_published():
    return not list(Path().glob("exports/*/[0-9]*"))


# Models on which a pass has work to do


def frozen(build, shape=(None, 3), dtype=tf.float32, producer=None):
    def save():
        file = save_frozen(lambda: tf.identity(build(v1.placeholder(dtype, shape, "x")), "y"))
        graph = v1.GraphDef.FromString(file.read_bytes())
        graph.versions.producer = producer or graph.versions.producer
        for node in graph.node if producer else ():
            node.attr.pop("dct_method", None)
        file.write_bytes(graph.SerializeToString())
        return {"source": file, "model": {"outputs": {"y": "y"}}}

    return save


def on_maps(build):
    return frozen(build, (None, 6, 6, 4))


def decoding(size=8, **options):
    def build(data):
        image = tf.expand_dims(tf.cast(tf.io.decode_jpeg(data, 3), tf.float32), 0)
        return tf.reshape(v1.image.resize_bilinear(image, [size, size]), [1, -1]) @ random(3 * size * size, 16) / 255

    return frozen(build, (), tf.string, **options)


def updating():
    with tf1_graph() as session:
        x, mean = rows(), variable("moving_mean", np.ones(3, "float32"), trainable=False)
        with tf.control_dependencies([v1.assign_sub(mean, tf.reduce_mean(x, 0))]):
            tf.nn.relu(x - variable("offset", W[:, 0]), name="y")
        return {"source": save_checkpoint(session), "model": {"outputs": {"y": "y"}}}


def retired():
    with flat_graph() as graph:
        v1.placeholder(tf.float32, [None, 6, 6, 4], "x")
        for name, value in zip("mvbg", (1, 0.01, 3, 4), strict=True):
            tf.constant(np.full(4, value, "float32"), name=name)
    proto = graph.as_graph_def()
    proto.versions.producer = 8
    node = proto.node.add(name="y", op="BatchNormWithGlobalNormalization", input=list("xmvbg"))
    node.attr["T"].type, node.attr["variance_epsilon"].f = tf.float32.as_datatype_enum, 1e-3
    node.attr["scale_after_normalization"].b = True
    Path("old.pb").write_bytes(proto.SerializeToString())
    return {"source": "old.pb", "input": {"shape": [6, 6, 4]}}


def pinned(x):
    with tf.device("/gpu:0"):
        return tf.nn.relu(x)


def conv(x, size=5, outputs=16, **options):
    return tf.nn.conv2d(x, KERNEL[:size, :size, :, :outputs], 1, "SAME", **options)


# Faults


def swapping(op, other):
    def fault(network):
        for node in network.of_type(op):
            network.edit(node.name).op = other

    return fault


def setting(op, **attrs):
    def fault(network):
        for node in network.of_type(op):
            network.put(node.name, op, *(edge for edge in node.input if edge[0] != "^"), **dict(node.attr) | attrs)

    return fault


def scaling_constants(name, factor):
    def fault(network):
        for node in network.of_type("Const"):
            if name in node.name and network.dtype(node.name) == factor.dtype:
                network.put_const(node.name, np.asarray(network.value(node.name) * factor), *node.input)
        network.weights = {key: value * factor if name in key else value for key, value in network.weights.items()}

    return fault


def mixing_rows(network):
    axis = network.add_const("axis", np.int32([0]))
    network.outputs["y"] = network.add("mixed", "ReverseV2", network.outputs["y"], axis, T=tf.float32, Tidx=tf.int32)


def recurrent():
    steps = keras.Input((5, 3), name="x")
    keras.Model({"x": steps}, {"y": keras.layers.LSTM(4)(steps)}).save("lstm.keras")
    return {"source": "lstm.keras"}


def negating(network):
    network.weights = {name: -value for name, value in network.weights.items()}


RELU_TO_TANH = swapping("Relu", "Tanh")
PASS_FAULTS = {
    "resolve branches": (
        frozen(lambda x: tf.cond(tf.constant(True), lambda: tf.nn.relu(x), lambda: tf.tanh(x))),
        RELU_TO_TANH,
    ),
    "remove dropout": (
        frozen(lambda x: x * tf.floor(1.0 + tf.random.uniform(tf.shape(x)))),
        scaling_constants("Floor", np.float32(0.5)),
    ),
    "drop updates": (updating, swapping("Sub", "AddV2")),
    "state the DCT": (decoding(producer=17), setting("DecodeJpeg", dct_method="INTEGER_FAST")),
    "clear local attributes": (frozen(pinned), swapping("Relu", "Relu6")),  # only large inputs show it
    "restate modules": (lambda: {"source": FIXTURES / "jax/batch_of_1"}, negating),
    "put channels last": (
        frozen(lambda x: tf.nn.relu(conv(x, data_format="NCHW")), (None, 4, 6, 6)),
        RELU_TO_TANH,
    ),
    "replace retired ops": (
        retired,
        scaling_constants("epsilon", np.float32(10)),
    ),
    "put rows first": (
        frozen(lambda x: tf.scan(lambda total, each: total + each, x), (5, None, 3)),
        swapping("AddV2", "Sub"),
    ),
    "compute in float32": (frozen(lambda x: tf.nn.relu(tf.cast(x, tf.float16))), RELU_TO_TANH),
    "remove idle ops": (frozen(lambda x: tf.nn.relu(tf.identity(x))), swapping("Relu", "Abs")),  # only negative ones
    "fold constants": (frozen(lambda x: x @ (tf.constant(W) * 2)), negating),
    "fold scales and shifts": (frozen(lambda x: x @ W * 3 + 1), scaling_constants("bias", np.float32(1.01))),
    "remove neutral ops": (frozen(lambda x: tf.nn.relu(x * 1.0)), RELU_TO_TANH),
    "fold scales forward": (frozen(lambda x: (tf.nn.relu(x) * 2 + 1) @ W), scaling_constants("bias", np.float32(1.01))),
    "absorb padding": (
        on_maps(lambda x: tf.nn.conv2d(tf.pad(x, [[0, 0], [0, 1], [0, 1], [0, 0]]), KERNEL[:3, :3], 2, "VALID")),
        setting("Conv2D", padding="EXPLICIT", explicit_paddings=[0, 0, 1, 0, 1, 0, 0, 0]),
    ),
    "rearrange attention": (
        frozen(lambda x: tf.einsum("btk,bsk->bts", x, tf.tanh(x)) * 0.5, (None, 3, 3)),
        setting("BatchMatMulV2", adj_y=False),
    ),
    "flatten products": (
        frozen(lambda x: tf.einsum("abc,cde->abde", x, KERNEL[0, :3]), (None, 5, 3)),
        scaling_constants("flat/kernel", np.float32(1.01)),
    ),
    "restate GELU": (frozen(lambda x: 0.5 * x * tf.math.erfc(-x * 0.5**0.5)), swapping("Erf", "Tanh")),
    "subsample early": (
        on_maps(lambda x: tf.nn.conv2d(tf.nn.relu(conv(x, 3, 4)), KERNEL[:1, :1], 2, "VALID")),
        RELU_TO_TANH,
    ),
    "fuse residuals": (
        on_maps(lambda x: x + tf.nn.bias_add(conv(x, 3, 4), random(4))),
        setting("Conv2D", dilations=[1, 2, 2, 1]),
    ),
    "unfuse dense layers": (frozen(lambda x: tf.nn.bias_add(x @ W, W[0])), swapping("Sub", "AddV2")),
    "convolve in tiles": (on_maps(lambda x: conv(x, 3)), scaling_constants("winograd/const", np.float32(1.001))),
    "pool after projection": (
        on_maps(lambda x: conv(tf.nn.avg_pool2d(x, 3, 1, "SAME"), 1, 2)),
        swapping("AvgPool", "MaxPool"),
    ),
    "write out LRN": (on_maps(lambda x: tf.nn.lrn(x, 1, 1, 1e-7, 0.5)), scaling_constants("band", np.float32(2))),
    "pair pixels": (on_maps(conv), scaling_constants("pairs/kernel", np.float32(1.01))),
    "avoid wrong fusions": (frozen(lambda x: tf.maximum(2 * x, x)), swapping("Minimum", "Maximum")),
    "edit shapes": (frozen(lambda x: tf.reshape(x, [1, 3]) @ W, (1, 3)), mixing_rows),
    "loop over the front": (frozen(lambda x: tf.reshape(x, [1, 3]) @ W, (3,)), mixing_rows),
    "loop over rows": (frozen(lambda x: x / tf.reduce_max(x), (1, 3)), mixing_rows),
    "convolve spectrally": (
        on_maps(lambda x: conv(x, 4)),
        scaling_constants("spectral/const", np.float32(1.01)),
    ),  # only large batches
    "rewrite recurrent loops": (recurrent, swapping("Tanh", "Softsign")),  # only large batches
    "guard decoders": (decoding(), setting("DecodeJpeg", fancy_upscaling=False)),
    "decode at a reduced scale": (decoding(), scaling_constants("reduced/GreaterEqual", np.int32(1000))),
    "store weights as float16": (decoding(), negating),
    "store weights as int8": (decoding(), negating),
    "compute in bfloat16": (frozen(lambda x: tf.tanh(tf.tanh(x @ W) @ W.T) @ W), negating),
}
LISTED = {
    each.name: (each, weights)
    for weights, compute in (("float16", "float32"), ("int8", "float32"), ("float32", "bfloat16"))
    for each in passes_for(
        OptimizeSection(weights=weights, fast_decode=True, compute=compute), {}, max_pixels=1, must_loop=False
    )
}


@pytest.mark.slow_except(
    "fold scales and shifts", "edit shapes", "avoid wrong fusions", "pair pixels", "compute in bfloat16"
)
@pytest.mark.parametrize("name", LISTED)
def test_a_wrong_pass_is_named(export, monkeypatch, name):
    (listed, weights), (save, fault), run = LISTED[name], PASS_FAULTS[name], Pass.__call__

    def wrongly(self, network):
        result = run(self, network)
        if self.name == name:
            assert not result.computes_as(network), "the pass has no work to do on this model"
            fault(result)
        return result

    monkeypatch.setattr(spectral, "MIN_SAVING", 0)
    monkeypatch.setattr(spectral, "MIN_GAIN", -np.inf)
    if name == "convolve in tiles":
        monkeypatch.setattr(winograd, "MIN_SAVING", 0)
        monkeypatch.setattr(winograd, "MIN_CHANNELS", 0)
    recipe = save()
    if listed.kind == "lossy":
        recipe["optimize"] = {"weights": weights} if "weights" in name else {"fast_decode": True}
    if name.startswith("compute in "):
        recipe["optimize"] = name.removeprefix("compute in ")
    right = export(**recipe, export_dir="right")
    assert "passes.left-out" not in codes(right.checks, "warning")

    monkeypatch.setattr(Pass, "__call__", wrongly)
    if not listed.is_optional:
        with fails("parity.differs" if listed.kind == "lossy" else "parity.network-differs", f'"{name}"'):
            export(**recipe)
        assert nothing_is_published()
        return
    result = export(**recipe)
    assert codes(result.checks, "warning").count("passes.left-out") == 1
    assert f'"{name}"' in said(result.checks, "passes.left-out")
    x = 100 * random(8, *right.signatures["serving_default"]["inputs"]["x"]["shape"][1:])
    np.testing.assert_allclose(served(result.path, x=x)["y"], served(right.path, x=x)["y"], rtol=1e-4, atol=1e-2)


def spoil_weights_after(monkeypatch, pass_name, change):
    run = Pass.__call__

    def wrongly(self, network):
        result = run(self, network)
        return replace(result, weights=change(result.weights)) if self.name == pass_name else result

    monkeypatch.setattr(Pass, "__call__", wrongly)


def test_only_the_wrong_optimisation_is_dropped(export, monkeypatch):
    spoil_weights_after(monkeypatch, "write out LRN", lambda _: {})
    notes = " ".join(export("+recipe=cifar10_jpeg").optimizations)
    assert ("LRN" in notes, "pairs of pixels" in notes, "frequency domain" in notes) == (False, True, True)


@pytest.mark.parametrize("factor", [-1, np.nan])
def test_the_score_is_that_of_the_model_without_the_wrong_pass(export, monkeypatch, factor):
    def scaled(weights):
        return {name: factor * value for name, value in weights.items()}

    spoil_weights_after(monkeypatch, "fold scales and shifts", scaled)
    x = random(20, 3, seed=4)
    table = np.column_stack([x, (x @ W).argmax(1)])
    np.savetxt("samples.csv", table, ["%f", "%f", "%f", "%d"], ",", header="x0,x1,x2,label", comments="")
    recipe = frozen(lambda x: tf.nn.softmax(x @ W * 3))()
    result = export("output=top_k", "verify.samples=samples.csv", "verify.min_accuracy=1", **recipe)
    assert '"fold scales and shifts"' in said(result.checks, "passes.left-out")
    assert result.metrics["accuracy"] == 1


def off_by_a_little(method, before=False):
    """The same graph code, with each float 1% too large."""

    def wrong(self, tensors):
        return larger(method(self, larger(tensors) if before else tensors))

    def larger(tensors):
        return {alias: each * 1.01 if each.dtype.is_floating else each for alias, each in tensors.items()}

    return wrong


def one_value(shape=(None, 3)):
    return frozen(lambda x: tf.reshape(x, [-1, np.prod(shape[1:])]) @ random(np.prod(shape[1:]), 1) / 100, shape)()


def two_columns():
    def build():
        a, b = rows(1, "a"), rows(1, "b")
        return {"a": a, "b": b}, {"y": a - 2 * b}

    return {"source": save_model(build, "columns/1")}


def parsing():
    return frozen(
        lambda x: tf.io.parse_example(x, {"a": tf.io.FixedLenFeature([1], tf.float32)})["a"], (None,), tf.string
    )()


SCALED = {"preprocess": [{"type": "scale", "factor": 0.01}]}
INPUTS = {
    "tensor": [(tensor.OwnTensor, (None, 3), {}), (pixels.Pixels, (None, 4, 4, 3), SCALED)],
    "dense": [
        (dense.Features, (None, 3), {"input": {"mean": 2}}),
        (transformed.TransformedTable, (None, 3), {"input": {"features": ["a"], "categories": {"b": ["x", "y"]}}}),
        (dense.OneValueEach, two_columns, {}),
        (example_features.ExampleFeatures, parsing, {}),
    ],
    "jpeg": [(jpeg.ImageFiles, (None, 4, 4, 3), SCALED)],
    "text": [(text.Text, (None, 6), {"input": {"vocab": "vocab.txt"}})],
    "wav": [(wav.WavFiles, (None, 64), {"input": {"sample_rate": 8000}})],
}


@pytest.mark.slow_except("tensor", "text")
@pytest.mark.parametrize("kind", sorted(options("input")))
def test_a_wrong_input_is_caught_in_every_signature(export, monkeypatch, kind):
    Path("vocab.txt").write_text("\n".join(["[PAD]", "[UNK]", "[CLS]", "[SEP]", *map(str, range(50))]))
    for input_class, model, settings in INPUTS[kind]:
        recipe = model() if callable(model) else one_value(model)
        with monkeypatch.context() as patch:
            patch.setattr(input_class, "convert", off_by_a_little(input_class.convert, before=model is parsing))
            with fails("parity.differs", IN_ALL_THREE):
                export(f"input={kind}", ALL_METHODS, "output.given=logits", **recipe, **settings)
    assert nothing_is_published()


STEPS = {
    "crop": {"size": 6},
    "pad": {"size": 6},
    "resize": {"convention": "tf1"},
    "scale": {"factor": 2},
    "normalize": {"mean": [1, 2, 3]},
    "standardize": {},
    "reverse_channels": {},
    "transpose": {"axes": [1, 0, 2]},
}


def test_every_step_has_a_fault():
    elsewhere = {"decode", "auto", "mel", "mfcc", "mean"}  # below, and in test_wav.py
    assert {kind.model_fields["type"].default for kind in BUILT_IN} == {*elsewhere, *STEPS}


@pytest.mark.slow_except("resize")
@pytest.mark.parametrize("kind", STEPS)
def test_a_wrong_step_is_caught(export, monkeypatch, kind):
    (step,) = (resolve_name(each.code) for each in BUILT_IN if each.model_fields["type"].default == kind)
    apply = step.apply
    monkeypatch.setattr(step, "apply", lambda self, x: apply(self, x)[:, ::-1])
    with fails("parity.differs", "serving_default"):
        export(input="jpeg", preprocess=[{"type": kind, **STEPS[kind]}], **one_value((None, 6, 6, 3)))


def test_a_wrong_mean_is_caught(export, monkeypatch):
    monkeypatch.setattr(MeanStep, "apply", lambda _, x: tf.reduce_mean(x, 1))
    with fails("parity.differs", "serving_default"):
        export("input.shape=[3,3]", preprocess=["mean"], **one_value((None, 3)))


@pytest.mark.slow
def test_a_wrong_decoder_is_caught(export, monkeypatch):
    decoder = jpeg.Decoder
    monkeypatch.setattr(
        jpeg, "Decoder", lambda channels, most, _, *rest, **more: decoder(channels, most, {}, *rest, **more)
    )
    with fails("parity.differs", "serving_default"):
        export("+recipe=cifar10_jpeg")


@pytest.mark.slow
def test_a_wrong_loop_for_upright_jpegs_is_caught(export, monkeypatch):
    right = jpeg.for_each_row_of_two_kinds

    def mirrored(is_usual, *, usual, **rest):
        return right(is_usual, usual=lambda row: tf.reverse(usual(row), [2]), **rest)

    monkeypatch.setattr(jpeg, "for_each_row_of_two_kinds", mirrored)
    with fails("parity.differs", "serving_default"):
        export(input="jpeg", preprocess=[{"type": "decode", "orient": True}], **one_value((None, 6, 6, 3)))


@pytest.mark.slow_except("6")
@pytest.mark.parametrize("wrong", range(2, 9))
def test_a_wrong_orientation_table_is_caught(export, monkeypatch, wrong):
    monkeypatch.setitem(orientation.TURNS, wrong, orientation.TURNS[wrong % 8 + 1])
    with fails("parity.differs", "serving_default"):
        export(input="jpeg", preprocess=[{"type": "decode", "orient": True}], **one_value((None, 6, 6, 3)))
    assert nothing_is_published()


DETECTOR = "output.box_format=corners", "output.anchors=false", "output.objectness=false", "output.activation=sigmoid"
TAGGER = "input=text", "input.tokenizer=vocab.txt", "labels.names=[O,B-A,I-A]", "output.given=logits"
HEADS = {
    "raw": [
        (raw.RawVector, 1, [], ["classify", "regress"]),
        (raw.Labelled, 3, ["labels.names=[a,b,c]"], ["predict", "classify"]),
    ],
    "top_k": [(top_k.TopK, 3, ["output.k=2"], ["predict", "classify"])],
    "binary": [(binary.Binary, 2, [], ["predict", "classify", "regress"])],
    "regression": [(regression.Regression, 1, ["output.scale=3"], ["predict", "classify", "regress"])],
    "multi_label": [(multi_label.MultiLabel, 3, [], ["predict", "classify"])],
    "embedding": [(embedding.Embedding, (2, 3), ["output.pool=mean"], ["predict"])],
    "detection": [(detection.Detection, (9, 6), ["output.k=3", *DETECTOR], ["predict"])],
    "tagging": [(tagging.Tagging, None, TAGGER, ["predict"])],
    "segmentation": [(segmentation.Segmentation, (4, 4, 3), ["output.axis=last"], ["predict"])],
}
HEADS["raw"].append((several.SeveralHeads, 1, ["output.heads.y=binary"], ["predict", "classify", "regress"]))


def giving(shape):
    return frozen(lambda x: tf.reshape(x @ random(3, np.prod(shape)), [-1, *np.atleast_1d(shape)]))()


def tagger():
    Path("vocab.txt").write_text("\n".join(["[PAD]", "[UNK]", "[CLS]", "[SEP]", *map(str, range(50))]))
    return frozen(lambda ids: tf.gather(random(54, 3), ids), (None, 6), tf.int32)()


def mirrored(method):
    return lambda self, outputs: method(self, {"y": outputs["y"][:, :, ::-1]})


@pytest.mark.slow_except("top_k", "embedding")
@pytest.mark.parametrize("kind", sorted(options("output")))
def test_a_wrong_head_is_caught_in_each_signature(export, monkeypatch, kind):
    for head_class, shape, arguments, methods in HEADS[kind]:
        recipe = (giving(shape) if shape else tagger()) | {"signature": {"methods": methods}}
        spoil = mirrored if kind == "segmentation" else off_by_a_little
        for method in methods:
            key = "serving_default" if method == "predict" else method
            with monkeypatch.context() as patch:
                patch.setattr(head_class, method, spoil(getattr(head_class, method)))
                with fails("parity.differs", f"source: {key} .* the writer"):
                    export(f"output={kind}", *arguments, **recipe)
    assert nothing_is_published()


@pytest.mark.parametrize(("head", "width"), [("top_k", 3), ("binary", 1)])
def test_labels_in_the_wrong_order_are_caught(export, monkeypatch, head, width):
    gather = tf.gather
    monkeypatch.setattr(tf, "gather", lambda names, ids: gather(names[::-1], ids))
    with fails("parity.differs", r"\b(classes|label)\b"):
        export(
            f"output={head}",
            labels={"names": ["a", "b", "c"][: max(width, 2)]},
            **frozen(lambda x: x @ random(3, width))(),
        )


@pytest.mark.slow_except("exact")
@pytest.mark.parametrize("optimize", ["exact", "none", "float16"])
def test_a_wrong_writer_is_caught_in_every_signature(export, monkeypatch, optimize):
    def wrongly(servable, *arguments, **options):
        weights = {name: value[::-1].copy() for name, value in servable.network.weights.items()}
        write.write_saved_model(
            replace(servable, network=replace(servable.network, weights=weights)), *arguments, **options
        )

    monkeypatch.setattr(artefact, "write_saved_model", wrongly)
    with fails("parity.differs", IN_ALL_THREE):
        export(f"optimize={optimize}", ALL_METHODS, **one_value((None, 1024)))
    assert nothing_is_published()


def test_a_writer_that_spoils_a_vocabulary_is_caught(export, monkeypatch):
    Path("words.txt").write_text("crimson\nteal\nochre\n")

    def build():
        table = tf.lookup.StaticHashTable(tf.lookup.TextFileInitializer("words.txt", tf.string, -2, tf.int64, -1), -1)
        return {"word": (word := v1.placeholder(tf.string, [None]))}, {"id": table.lookup(word)}

    source = save_model(
        build,
        main_op=v1.tables_initializer,
        assets_collection=lambda: v1.get_collection(v1.GraphKeys.ASSET_FILEPATHS),
    )
    monkeypatch.setattr(write.shutil, "copyfile", lambda _, copy: copy.write_text("teal\ncrimson\nochre\n"))
    with fails("parity.differs", r"\bid\b"):
        export(source=source)


@pytest.mark.parametrize("source", ["sample:wine", FIXTURES / "dense/session_bundle"])
def test_a_wrong_restore_is_caught(export, monkeypatch, source):
    right = load.with_weights
    monkeypatch.setattr(
        load,
        "with_weights",
        lambda network, values, *rest: right(network, {name: -each for name, each in values.items()}, *rest),
    )
    with fails("parity.network-differs"):
        export(source=source)


def test_wrong_defaults_and_wrong_suppression_are_caught(export, monkeypatch):
    monkeypatch.setattr(Defaults, "applied", lambda _, request: request)
    with fails("parity.differs", "serving_default"):
        export("input.defaults.a=3", **two_columns())
    suppress = tf.image.combined_non_max_suppression
    monkeypatch.setattr(
        tf.image, "combined_non_max_suppression", lambda *given, **rest: suppress(*given, **rest | {"iou_threshold": 1})
    )
    with fails("parity.differs", "serving_default"):
        export("output=detection", "output.iou=0.1", *DETECTOR, **giving((9, 6)))


def test_a_small_value_is_not_hidden_by_a_large_one(export, monkeypatch):
    convert = tensor.OwnTensor.convert
    monkeypatch.setattr(tensor.OwnTensor, "convert", lambda *both: {"x": convert(*both)["x"] * [1, 1.01, 1]})
    with fails("parity.differs", r"\by\b"):
        export(**frozen(lambda x: tf.stack([1e6 + x[:, 0], tf.sigmoid(x[:, 1])], 1))())
