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
from tfserve_export.config.schema import OptimizeSection
from tfserve_export.core.tensors import Spec
from tfserve_export.data import codec, predict_json
from tfserve_export.graph.batching import Batching
from tfserve_export.graph.build import capture, flat_graph
from tfserve_export.graph.execute import NetworkRunner
from tfserve_export.graph.network import Network
from tfserve_export.passes import first_repairs, passes_for
from tfserve_export.passes.batch.edit import with_free_shapes
from tfserve_export.passes.batch.loop import looped
from tfserve_export.passes.exact import spectral
from tfserve_export.passes.manager import run_passes
from tfserve_export.sources.variables import large_constants, with_weights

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


def blocks(rng, x):
    """Each adds ops that some pass looks for, or that only look like it."""
    depth = x.shape[3]

    def weights(*shape):
        return (rng.standard_normal(shape) / np.sqrt(np.prod(shape[:-1]))).astype("float32")

    def positive(*shape):
        return rng.uniform(0.5, 2, shape).astype("float32")

    def conv(x, size=1, outputs=depth):
        return tf.nn.conv2d(x, weights(size, size, depth, outputs), 1, "SAME")

    def checked():
        with tf.control_dependencies([tf.debugging.check_numerics(x, "")]):
            return tf.identity(x)

    return {
        "batch norm": lambda: v1.nn.fused_batch_norm(
            conv(x, 3), *(positive(depth) for _ in range(4)), is_training=False
        )[0],
        "written-out batch norm": lambda: tf.nn.batch_normalization(
            conv(x), *(tf.constant(positive(depth)) for _ in range(4)), 1e-3
        ),
        "depthwise": lambda: (
            positive(2 * depth) - tf.nn.depthwise_conv2d(x, weights(2, 2, depth, 2), [1] * 4, "SAME") / positive(1)
        ),
        "shared": lambda: (y := conv(x)) * positive(depth) + y,
        "by position": lambda: conv(x) * positive(x.shape[2], 1),
        "divisor": lambda: positive(depth) / (tf.abs(conv(x)) + 1),
        "pool and narrow": lambda: tf.nn.bias_add(
            conv(tf.nn.avg_pool2d(x, 3, 1, "SAME"), 1, depth // 2 + 1), weights(depth // 2 + 1)
        ),
        "max pool and narrow": lambda: conv(tf.nn.max_pool2d(x, 3, 1, "SAME"), 1, depth // 2 + 1),
        "lrn": lambda: tf.nn.lrn(x, 2, 1.5, 0.2, rng.choice([0.5, 0.75, 1.0])),
        "wide kernel": lambda: tf.nn.relu(tf.nn.bias_add(conv(x, rng.integers(4, 6)), weights(depth))),
        "checked": checked,
        "dropout": lambda: v1.nn.dropout(x, v1.placeholder_with_default(1.0, [])),
        "branch": lambda: tf.cond(
            v1.placeholder_with_default(bool(rng.integers(2)), []), lambda: conv(x) * 2, lambda: -x
        ),
        "live branch": lambda: tf.cond(tf.size(x) > 0, lambda: tf.identity(conv(x) * positive(depth)), lambda: -x),
        "loop": lambda: tf.while_loop(lambda i, _: i < 2, lambda i, y: (i + 1, conv(y) * positive(depth)), (0, x))[1],
    }


BLOCKS = list(blocks(None, np.zeros((1, 1, 1, 1))))


def random_network(names, seed, rows=None):
    rng = np.random.default_rng(seed)
    with flat_graph():
        x = y = v1.placeholder(tf.float32, [rows, 6, 5, 4])
        for name in names:
            y = blocks(rng, y)[name]()
        flat = tf.reshape(y, [rows or -1, y.shape[1:].num_elements()])
        z = (
            tf.matmul(flat, rng.standard_normal((3, flat.shape[1])).astype("float32"), transpose_b=True)
            * [1.0, 2.0, 3.0]
            + 1
        )
        network = capture({"x": x}, {"y": y, "z": z}, Network())
    return with_weights(network, {}, large_constants(network, network.nodes))


def answers(network, x):
    with NetworkRunner(network) as run:
        return run({"x": x})


def assert_same(found, expected):
    for alias, values in expected.items():
        np.testing.assert_allclose(found[alias], values, atol=2e-5 * max(np.abs(values).max(), 1), rtol=0)


@pytest.fixture
def spectral_everywhere(monkeypatch):
    monkeypatch.setattr(spectral, "MIN_SAVING", 0)
    monkeypatch.setattr(spectral, "MIN_GAIN", -np.inf)


PASSES = passes_for(OptimizeSection(), {}, max_pixels=1, must_loop=False)


def all_passes(network):
    return run_passes([each for each in PASSES if each.kind == "exact"], network)


@pytest.mark.usefixtures("spectral_everywhere")
@pytest.mark.parametrize("rewrite", [*PASSES, all_passes], ids=lambda each: getattr(each, "name", "all"))
@settings(max_examples=6)
@given(st.permutations(BLOCKS), SEEDS)
def test_a_pass_changes_no_answer_and_leaves_its_argument_alone(rewrite, names, seed):
    network = random_network(names[:8], seed)
    x = np.random.default_rng(seed).standard_normal((spectral.THRESHOLDS[0], 6, 5, 4), "float32")
    expected = answers(network, x)
    before, result = copy.deepcopy(network), rewrite(network)
    assert (network.to_proto(), network.weights.keys()) == (before.to_proto(), before.weights.keys())
    assert (network.repairs, network.optimizations) == ([], [])
    assert_same(answers(result, x), expected)
    assert_same(answers(result, x[:2]), {alias: values[:2] for alias, values in expected.items()})


@pytest.mark.usefixtures("spectral_everywhere")
@pytest.mark.parametrize("poison", [np.nan, np.inf])
@settings(max_examples=6)
@given(st.permutations([name for name in BLOCKS if name != "checked"]), SEEDS)
def test_what_is_not_finite_stays_in_its_row(poison, names, seed):
    network = random_network(["wide kernel", *names[:5]], seed)
    x = np.random.default_rng(seed).standard_normal((spectral.THRESHOLDS[0], 6, 5, 4), "float32")
    expected = {alias: np.delete(values, 3, 0) for alias, values in answers(network, x).items()}
    x[3, 2, 2, 0] = poison
    assert_same({alias: np.delete(values, 3, 0) for alias, values in answers(all_passes(network), x).items()}, expected)


@pytest.mark.usefixtures("spectral_everywhere")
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
    x = np.random.default_rng(seed).standard_normal((count, 6, 5, 4), "float32")
    expected, fixed = answers(random_network(names[:4], seed), x), random_network(names[:4], seed, rows)
    fixed = replace(run_passes(first_repairs(), fixed), batching=Batching(rows))
    assert_same(answers(looped(fixed), x), expected)
    assert_same(answers(with_free_shapes(fixed, {"x": x}), x), expected)


@pytest.mark.usefixtures("spectral_everywhere")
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
    network = spectral.convolve_spectrally(network)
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
