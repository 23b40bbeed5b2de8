"""Seeded property tests: layers against NumPy, passes against the unrewritten graph, and the codec against itself."""

import copy
import itertools
import json
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

import tfserve_export
from support import numpy_layers, save_weights, served, v1
from support.networks import BLOCKS, MAP, answers, assert_same, random_network
from tfserve_export.config.schema import OptimizeSection
from tfserve_export.core.tensors import Spec
from tfserve_export.data import codec, predict_json
from tfserve_export.graph.batching import Batching
from tfserve_export.graph.build import capture, flat_graph
from tfserve_export.graph.network import Network
from tfserve_export.graph.nodes import node_name
from tfserve_export.passes import first_repairs, passes_for
from tfserve_export.passes.batch.edit import with_free_shapes
from tfserve_export.passes.batch.loop import looped
from tfserve_export.passes.exact import spectral, winograd
from tfserve_export.passes.manager import run_passes

pytestmark = pytest.mark.slow

SEEDS = st.integers(0, 2**32 - 1)


def layer(kind, **options):
    return st.fixed_dictionaries({"type": st.just(kind), **options})


ACTIVATION = st.sampled_from([None, *numpy_layers.ACTIVATIONS])
SIDES = st.lists(st.integers(1, 3), min_size=2, max_size=2)
WINDOW = {"kernel": SIDES, "stride": st.integers(1, 2), "bias": st.booleans(), "activation": ACTIVATION}
SAME_SHAPE = st.one_of(
    layer("batch_norm", scale=st.booleans(), center=st.booleans(), activation=ACTIVATION),
    layer("lrn", radius=st.integers(1, 3), alpha=st.just(0.1), beta=st.sampled_from([0.5, 0.6, 0.75])),
    layer("depthwise", kernel=SIDES, dilation=st.integers(1, 2)),
    layer("dropout"),
)
SPATIAL = st.one_of(
    SAME_SHAPE,
    layer("conv", filters=st.integers(1, 5), **WINDOW),
    layer("depthwise", multiplier=st.integers(1, 2), **WINDOW),
    *(layer(kind, size=SIDES, stride=st.integers(1, 2), padding=st.just("same")) for kind in ("max_pool", "avg_pool")),
    layer(
        "residual",
        layers=st.lists(SAME_SHAPE, min_size=1, max_size=2),
        shortcut=st.lists(SAME_SHAPE, max_size=1),
        activation=ACTIVATION,
    ),
)
STACKS = st.tuples(
    layer("conv", filters=st.integers(1, 4), padding=st.sampled_from(["same", "valid"]), **WINDOW),
    st.lists(SPATIAL, max_size=4),
    st.sampled_from(["flatten", "global_avg_pool", "global_max_pool"]).flatmap(layer),
    layer("dense", units=st.integers(1, 4), activation=ACTIVATION),
).map(lambda parts: [parts[0], *parts[1], *parts[2:]])


@settings(max_examples=30)
@given(STACKS, SEEDS)
def test_a_layer_stack_computes_what_numpy_does(stack, seed):
    rng = np.random.default_rng(seed)
    x, reference = rng.standard_normal((3, 7, 8, 2)), numpy_layers.Reference(rng)
    expected = reference.stack(stack, x)
    folder = Path(tempfile.mkdtemp(dir="."))
    recipe = {
        "source": str(save_weights(reference.weights, folder / "ckpt")),
        "input": {"shape": [7, 8, 2]},
        "model": stack,
    }
    Path("recipes").mkdir(exist_ok=True)
    Path("recipes/random.yaml").write_text(json.dumps(recipe))
    result = tfserve_export.export("+recipe=random")
    assert "passes" not in [check.check for check in result.checks]
    np.testing.assert_allclose(served(result.path, x=x)["output"], expected, atol=1e-4, rtol=1e-4)


@pytest.fixture
def small_layers_too(monkeypatch):
    monkeypatch.setattr(spectral, "MIN_SAVING", 0)
    monkeypatch.setattr(spectral, "MIN_GAIN", -np.inf)
    monkeypatch.setattr(winograd, "MIN_SAVING", 0)
    monkeypatch.setattr(winograd, "MIN_CHANNELS", 0)


PASSES = passes_for(OptimizeSection(), {"x": np.ones((1, *MAP), "float32")}, max_pixels=1, must_loop=False)


def all_passes(network):
    return run_passes([each for each in PASSES if each.kind == "exact"], network)


def with_update(network):
    one = network.add_const("one", np.array(1, np.float32))
    counter = network.add_handle("counter", np.array(0, np.float32))
    update = network.add("count", "AssignAddVariableOp", counter, one, dtype=tf.float32)
    network.outputs["y"] = network.add("after", "Identity", network.outputs["y"], f"^{node_name(update)}", T=tf.float32)


def transposed(network, tensor, *order):
    return network.add("Transpose", "Transpose", tensor, network.add_const("order", np.int32(order)), T=tf.float32)


def with_channels_first(network):
    pool = network.of_type("MaxPool")[0]
    attrs = {**pool.attr, "data_format": "NCHW", "ksize": [1, 1, 3, 3]}
    pooled = network.add("pool", "MaxPool", transposed(network, pool.input[0], 0, 3, 1, 2), **attrs)
    network.put_identity(pool.name, transposed(network, pooled, 0, 2, 3, 1))


def with_retired_batch_norm(network):
    norm = network.of_type("FusedBatchNormV3")[0]
    x, gamma, beta, mean, variance = norm.input
    attrs = {"T": tf.float32, "variance_epsilon": norm.attr["epsilon"], "scale_after_normalization": True}
    network.put(norm.name, "BatchNormWithGlobalNormalization", x, mean, variance, beta, gamma, **attrs)


def with_float16(network):
    narrow = network.add("narrow", "Cast", network.outputs["y"], SrcT=tf.float32, DstT=tf.float16)
    copied = network.add("copy", "Identity", narrow, T=tf.float16)
    network.outputs["y"] = network.add("wide", "Cast", copied, SrcT=tf.float16, DstT=tf.float32)


def with_rows_second(network):
    old = network.inputs["x"].tensor
    steps = network.add_input("x", tf.float32, (MAP[0], None, *MAP[1:]))
    network.put_identity(old, transposed(network, steps, 1, 0, 2, 3))
    network.batching = Batching(time_major=frozenset({"x"}))


def with_one_row(network):
    network.reshape_input("x", (1, *MAP))
    network.batching = Batching(rows=1)


def without_batch_axis(network):
    old = network.inputs["x"].tensor
    network.put_identity(old, network.add_reshape("row", network.add_input("x", tf.float32, MAP), 1, *MAP))
    network.batching = Batching(rows=1, unbatched=frozenset({"x"}))


# For each pass, the block that its networks start with, and an edit that the pass must undo.
WORK = {
    "resolve branches": ("branch", None),
    "remove dropout": ("dropout", None),
    "drop updates": ("shared", with_update),
    "clear local attributes": ("pinned", None),
    "put channels last": ("max pool and narrow", with_channels_first),
    "replace retired ops": ("batch norm", with_retired_batch_norm),
    "put rows first": ("shared", with_rows_second),
    "compute in float32": ("shared", with_float16),
    "remove idle ops": ("checked", None),
    "fold constants": ("written-out batch norm", None),
    "remove neutral ops": ("neutral", None),
    "fold scales and shifts": ("batch norm", None),
    "absorb padding": ("padded", None),
    "fold scales forward": ("scaled input", None),
    "pool after projection": ("pool and narrow", None),
    "write out LRN": ("usual lrn", None),
    "pair pixels": ("five wide", None),
    "avoid wrong fusions": ("steep leak", None),
    "edit shapes": ("shared", with_one_row),
    "loop over the front": ("batch norm", without_batch_axis),
    "loop over rows": ("shared", with_one_row),
    "unfuse dense layers": ("dense", None),
    "rearrange attention": ("attention", None),
    "flatten products": ("dense by pixel", None),
    "restate GELU": ("gelu", None),
    "subsample early": ("strided", None),
    "fuse residuals": ("residual", None),
    "convolve spectrally": ("wide kernel", None),
    "convolve in tiles": ("batch norm", None),
}
# These need an image decoder, a Keras loop or a JAX module. `test_a_wrong_pass_is_named` asserts that they fire.
TESTED_ELSEWHERE = {"state the DCT", "guard decoders", "rewrite recurrent loops", "restate modules"}
WITHOUT_CONVOLUTIONS = {"pinned", "neutral", "lrn", "steep leak", "dense", "gelu", "checked", "dropout"}
WITH_CONTROL_FLOW = {"branch", "live branch", "loop", "dropout", "checked"}


def assert_is_faithful(rewrite, network, expected_of, seed):
    """The rewrite changes the network, but neither its argument nor, at any batch size, the answers."""
    x = np.random.default_rng(seed).standard_normal((spectral.THRESHOLDS[0], *MAP), "float32")
    expected = answers(expected_of, x)
    before, result = copy.deepcopy(network), rewrite(network)
    assert not result.computes_as(network), "the pass did not fire"
    assert (network.to_proto(), network.weights.keys()) == (before.to_proto(), before.weights.keys())
    assert (network.repairs, network.optimizations) == ([], [])
    assert_same(answers(result, x), expected)
    assert_same(answers(result, x[:2]), {alias: values[:2] for alias, values in expected.items()})


@pytest.mark.usefixtures("small_layers_too")
@pytest.mark.parametrize("each", [p for p in PASSES if p.name not in TESTED_ELSEWHERE], ids=lambda each: each.name)
@settings(max_examples=3)
@given(st.permutations(BLOCKS), SEEDS)
def test_a_pass_fires_changes_no_answer_and_leaves_its_argument_alone(each, names, seed):
    first, edit = WORK[each.name]
    if first == "dense":
        names = [name for name in names if name in WITHOUT_CONVOLUTIONS]
    if each.has_fallback:  # such a pass may leave control flow to the loop over rows
        names = [name for name in names if name not in WITH_CONTROL_FLOW]
    plain = random_network([first, *names[:6]], seed)
    network = plain.copy()
    if edit:
        edit(network)
        network.prune()
    assert_is_faithful(each, network, plain, seed)


@pytest.mark.usefixtures("small_layers_too")
@settings(max_examples=10)
@given(st.permutations(BLOCKS), SEEDS)
def test_the_exact_passes_together_change_no_answer(names, seed):
    network = random_network(names[:8], seed)
    assert_is_faithful(all_passes, network, network, seed)


@pytest.mark.usefixtures("small_layers_too")
@pytest.mark.parametrize("poison", [np.nan, np.inf])
@settings(max_examples=6)
@given(st.permutations([name for name in BLOCKS if name != "checked"]), SEEDS)
def test_what_is_not_finite_stays_in_its_row(poison, names, seed):
    network = random_network(["wide kernel", *names[:5]], seed)
    x = np.random.default_rng(seed).standard_normal((spectral.THRESHOLDS[0], *MAP), "float32")
    expected = {alias: np.delete(values, 3, 0) for alias, values in answers(network, x).items()}
    x[3, 2, 2, 0] = poison
    assert_same({alias: np.delete(values, 3, 0) for alias, values in answers(all_passes(network), x).items()}, expected)


@pytest.mark.usefixtures("small_layers_too")
@pytest.mark.parametrize(
    ("block", "note"),
    [
        ("checked", "Dropped 1"),
        ("batch norm", "into 2 layers"),
        ("written-out batch norm", "into 2 layers"),
        ("shared", "into 1 layer"),
        ("pool and narrow", "Moved 1"),
        ("wide kernel", "frequency"),
    ],
)
def test_the_passes_do_fire(block, note):
    assert note in " ".join(all_passes(random_network([block], 0)).optimizations)


@settings(max_examples=10)
@given(st.integers(1, 4), st.integers(1, 4), st.sampled_from([5, 9]), st.integers(1, 4), st.booleans())
def test_pairs_of_pixels_convolve_as_single_ones(pairs, rows, taps, channels, has_bias):
    rng = np.random.default_rng(0)
    x, kernel = (
        rng.standard_normal(shape, "float32") for shape in ((2, 3, 2 * pairs, channels), (rows, taps, channels, 3))
    )
    with flat_graph():
        fed = tf.compat.v1.placeholder(tf.float32, (None, *x.shape[1:]))
        y = tf.nn.conv2d(fed, kernel, 1, "SAME")
        network = capture({"x": fed}, {"y": tf.nn.relu(tf.nn.bias_add(y, [1.0, 2, 3]) if has_bias else y)}, Network())
    expected = answers(network, x)
    network = all_passes(network)
    assert "pairs of pixels" in " ".join(network.optimizations)
    assert_same(answers(network, x), expected)


@settings(max_examples=10)
@given(st.permutations(BLOCKS), SEEDS, st.integers(1, 3), st.integers(1, 7))
def test_a_freed_batch_axis_changes_no_answer(names, seed, rows, count):
    x = np.random.default_rng(seed).standard_normal((count, *MAP), "float32")
    expected, fixed = answers(random_network(names[:4], seed), x), random_network(names[:4], seed, rows)
    fixed = replace(run_passes(first_repairs(), fixed), batching=Batching(rows))
    assert_same(answers(looped(fixed), x), expected)
    assert_same(answers(with_free_shapes(fixed, {"x": x}), x), expected)


@pytest.mark.usefixtures("small_layers_too")
@settings(max_examples=40)
@given(st.tuples(st.integers(2, 9), st.integers(2, 9)), st.tuples(st.integers(1, 8), st.integers(4, 8)), st.data())
def test_the_frequency_domain_convolves_as_the_kernel_does(size, taps, data):
    taps, padding = data.draw(st.permutations(taps)), data.draw(st.sampled_from(["SAME", "VALID"]))
    size, rng = size if padding == "SAME" else np.maximum(size, taps), np.random.default_rng(0)
    x, kernel = (rng.standard_normal(shape, "float32") for shape in ((8, *size, 3), (*taps, 3, 2)))
    with flat_graph():
        fed = v1.placeholder(tf.float32, (None, *size, 3))
        network = capture({"x": fed}, {"y": tf.nn.conv2d(fed, kernel, 1, padding)}, Network())
    expected = answers(network, x)
    network = spectral.ConvolveSpectrally.apply(network)
    assert network.batch_thresholds == {len(x)}
    assert_same(answers(network, x), expected)


def tensors(count):
    shapes = arrays.array_shapes(min_dims=0, max_dims=2, max_side=3).map(lambda shape: (count, *shape))
    numbers = st.sampled_from(sorted(codec.JSON_DTYPES - {"string"})).flatmap(
        lambda dtype: arrays.arrays(dtype, shapes)
    )
    return numbers | arrays.arrays(object, shapes, elements=st.binary(max_size=6) | st.text(max_size=6).map(str.encode))


@settings(max_examples=150)
@given(
    st.integers(1, 3).flatmap(
        lambda count: st.dictionaries(st.sampled_from(["a", "é", "b_bytes"]), tensors(count), min_size=1)
    )
)
def test_the_codec_round_trips(batch):
    specs = {
        alias: Spec("string" if values.dtype == object else values.dtype.name, None) for alias, values in batch.items()
    }
    bodies = [
        predict_json.write_request(batch),
        {"instances": predict_json.write_predict(batch, by_row=True)["predictions"]},
        {"inputs": predict_json.write_predict(batch, by_row=False)["outputs"]},
    ]
    for body, alias in itertools.product(bodies, batch):
        found = predict_json.read_predict(codec.parse(codec.dumps(body)), specs).feeds[alias]
        np.testing.assert_array_equal(found, batch[alias], strict=True)


@pytest.mark.parametrize("core", ["1", json.dumps('\\"' + "[{" * 40)])
def test_nesting_is_refused_exactly_past_the_limit(core):
    deepest = "[" * codec.MAX_NESTING + core + "]" * codec.MAX_NESTING
    assert codec.parse(deepest.encode()) == json.loads(deepest)
    with pytest.raises(codec.RequestError, match="levels deep"):
        codec.parse(f'{{"a": {deepest}}}'.encode())
